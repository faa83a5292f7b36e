// A stand-in for libamdhip64, libhiprtc, librocblas, libhipblaslt, libcuda and libnvrtc that runs
// kernels on the host. mod.rs builds it, and lists its settings.
#include "cuda_names.h"
#include "hipblaslt.h"
#include "host_calls.h"
#include "modules.h"
#include "rocblas.h"
#include "rtc.h"
#include "runtime.h"
