// Stands in for <hip/hip_runtime.h> beside the installed libraries. hipRTC leaves out the host's
// API, which rocPRIM names in inline host functions. No kernel calls those, so declarations do.
#if __has_include(<algorithm>) && __has_include(<stddef.h>)
#include <algorithm>
#endif

enum hipError_t { hipSuccess = 0, hipErrorInvalidValue = 1, hipErrorUnknown = 999 };
enum hipDeviceAttribute_t { hipDeviceAttributeWarpSize };
enum hipMemcpyKind { hipMemcpyDeviceToHost = 2 };
typedef struct ihipStream_t* hipStream_t;
struct hipDeviceProp_t {
    char gcnArchName[256];
    int warpSize, multiProcessorCount;
};
#define hipStreamLegacy ((hipStream_t)1)
#define hipStreamPerThread ((hipStream_t)2)

hipError_t hipGetDevice(int*);
hipError_t hipGetDeviceProperties(hipDeviceProp_t*, int);
hipError_t hipDeviceGetAttribute(int*, hipDeviceAttribute_t, int);
hipError_t hipGetLastError();
hipError_t hipMemcpyAsync(void*, const void*, size_t, hipMemcpyKind, hipStream_t);
hipError_t hipMemcpyWithStream(void*, const void*, size_t, hipMemcpyKind, hipStream_t);
hipError_t hipStreamSynchronize(hipStream_t);
int hipGetStreamDeviceId(hipStream_t);
