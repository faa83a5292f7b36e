// The same device under the names of CUDA's driver API and NVRTC. Calls are logged by HIP's names.
#pragma once
#include "modules.h"
#include "rtc.h"

namespace {

constexpr int kInvalidValue = 1, kInvalidContext = 201, kStartsEarly = 6;
constexpr size_t kSharedWithoutAsking = 48 << 10;
int primary_context, retained;
thread_local int contexts_pushed;

}  // namespace

#define FORWARD(name, to, parameters, ...) \
    extern "C" int name parameters { return to(__VA_ARGS__); }
#define IN_CONTEXT(name, to, parameters, ...)                                                  \
    extern "C" int name parameters {                                                           \
        if (!contexts_pushed) return complain(__func__, "no current context"), kInvalidContext; \
        return to(__VA_ARGS__);                                                                \
    }

FORWARD(cuInit, hipInit, (unsigned flags), flags)
FORWARD(cuDeviceGetCount, hipGetDeviceCount, (int* count), count)
FORWARD(cuDeviceGet, hipDeviceGet, (int* device, int ordinal), device, ordinal)
FORWARD(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char* id, int length, int device), id, length, device)
FORWARD(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, (hipStreamCaptureMode* mode), mode)
IN_CONTEXT(cuMemGetInfo_v2, hipMemGetInfo, (size_t* free, size_t* total), free, total)
IN_CONTEXT(cuMemAlloc_v2, hipMalloc, (void** memory, size_t size), memory, size)
IN_CONTEXT(cuMemFree_v2, hipFree, (void* memory), memory)
IN_CONTEXT(cuMemsetD8Async, hipMemsetD8Async, (void* to, unsigned char value, size_t size, hipStream_t on), to, value, size, on)
IN_CONTEXT(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync, (void* to, void* from, size_t size, hipStream_t on), to, from, size, on)
IN_CONTEXT(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, (void* to, void* from, size_t size, hipStream_t on), to, from, size, on)
IN_CONTEXT(cuStreamCreate, hipStreamCreateWithFlags, (hipStream_t* stream, unsigned flags), stream, flags)
IN_CONTEXT(cuStreamDestroy_v2, hipStreamDestroy, (hipStream_t stream), stream)
IN_CONTEXT(cuStreamQuery, hipStreamQuery, (hipStream_t stream), stream)
IN_CONTEXT(cuStreamSynchronize, hipStreamSynchronize, (hipStream_t stream), stream)
IN_CONTEXT(cuStreamIsCapturing, hipStreamIsCapturing, (hipStream_t stream, hipStreamCaptureStatus* status), stream, status)
IN_CONTEXT(cuEventCreate, hipEventCreateWithFlags, (hipEvent_t* event, unsigned flags), event, flags)
IN_CONTEXT(cuEventDestroy_v2, hipEventDestroy, (hipEvent_t event), event)
IN_CONTEXT(cuEventRecord, hipEventRecord, (hipEvent_t event, hipStream_t stream), event, stream)
IN_CONTEXT(cuEventQuery, hipEventQuery, (hipEvent_t event), event)
IN_CONTEXT(cuEventElapsedTime, hipEventElapsedTime, (float* ms, hipEvent_t start, hipEvent_t stop), ms, start, stop)
IN_CONTEXT(cuModuleLoadData, hipModuleLoadData, (hipModule_t* module, const void* image), module, image)
IN_CONTEXT(cuModuleGetGlobal_v2, hipModuleGetGlobal, (void** start, size_t* size, hipModule_t module, const char* name), start, size, module, name)
IN_CONTEXT(cuModuleUnload, hipModuleUnload, (hipModule_t module), module)
IN_CONTEXT(cuFuncGetAttribute, hipFuncGetAttribute, (int* value, hipFunction_attribute which, hipFunction_t of), value, which, of)
IN_CONTEXT(cuLaunchKernel, hipModuleLaunchKernel,
           (hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
            unsigned bz, unsigned shared, hipStream_t stream, void** arguments, void** extra),
           function, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra)

FORWARD(nvrtcVersion, hiprtcVersion, (int* major, int* minor), major, minor)
FORWARD(nvrtcCreateProgram, hiprtcCreateProgram,
        (hiprtcProgram* program, const char* source, const char* name, int count, const char** headers, const char** names),
        program, source, name, count, headers, names)
FORWARD(nvrtcDestroyProgram, hiprtcDestroyProgram, (hiprtcProgram* program), program)
FORWARD(nvrtcAddNameExpression, hiprtcAddNameExpression, (hiprtcProgram program, const char* name), program, name)
FORWARD(nvrtcCompileProgram, hiprtcCompileProgram, (hiprtcProgram program, int count, const char** options), program, count, options)
FORWARD(nvrtcGetLoweredName, hiprtcGetLoweredName, (hiprtcProgram program, const char* name, const char** lowered), program, name, lowered)
FORWARD(nvrtcGetProgramLogSize, hiprtcGetProgramLogSize, (hiprtcProgram program, size_t* size), program, size)
FORWARD(nvrtcGetProgramLog, hiprtcGetProgramLog, (hiprtcProgram program, char* log), program, log)
FORWARD(nvrtcGetCUBINSize, hiprtcGetCodeSize, (hiprtcProgram program, size_t* size), program, size)
FORWARD(nvrtcGetCUBIN, hiprtcGetCode, (hiprtcProgram program, char* code), program, code)

extern "C" {

const char* nvrtcGetErrorString(hiprtcResult status) { return hiprtcGetErrorString(status); }

int cuGetErrorName(hipError_t status, const char** name) {
    *name = hipGetErrorName(status);
    return 0;
}

int cuDriverGetVersion(int* version) {
    CALL();
    *version = 13000;
    return 0;
}

int cuDeviceGetName(char* name, int length, int) {
    CALL();
    snprintf(name, length, "Emulated GPU");
    return 0;
}

int cuDeviceTotalMem_v2(size_t* bytes, int) {
    CALL();
    *bytes = total_memory();
    return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
    CALL();
    size_t capability = 90;
    sscanf(setting("arch", "").c_str(), "sm_%zu", &capability);
    const std::map<int, size_t> values = {
        {1, kMaxThreads}, {8, kSharedWithoutAsking}, {10, 32}, {16, number_setting("units", 2)},
        {38, number_setting("cache", 4096)}, {75, capability / 10}, {76, capability % 10}, {97, shared_limit()}};
    REQUIRE(values.count(attribute));
    *value = values.at(attribute);
    return 0;
}

int cuDevicePrimaryCtxRetain(void** context, int) {
    CALL();
    if (retained++ == 0) track("context", &primary_context);
    *context = &primary_context;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int) {
    BEGIN();
    REQUIRE(retained > 0);
    if (--retained == 0) untrack(&primary_context);
    return injected;
}

int cuCtxPushCurrent_v2(void* context) {
    CALL();
    REQUIRE(is_live("context", context));
    ++contexts_pushed;
    append(state.ledger, "+pushed context");
    return 0;
}

int cuCtxPopCurrent_v2(void** context) {
    BEGIN();
    REQUIRE(contexts_pushed > 0);
    --contexts_pushed;
    append(state.ledger, "-pushed context");
    *context = &primary_context;
    return injected;
}

int cuModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
    if (const int status = hipModuleGetFunction(function, module, name)) return status;
    (*function)->dynamic_shared_limit = kSharedWithoutAsking - std::min(kSharedWithoutAsking, module->static_shared);
    return 0;
}

int cuFuncSetAttribute(hipFunction_t function, int attribute, int value) {
    CALL(to_string(value));
    REQUIRE(is_live("function", function) && attribute == 8);
    REQUIRE(value + function->module->static_shared <= shared_limit());
    function->dynamic_shared_limit = value;
    return 0;
}

struct LaunchConfig {
    unsigned grid[3], block[3], shared;
    hipStream_t stream;
    const unsigned (*attributes)[18];
    unsigned attribute_count;
};

// Launches never overlap, and blocks run one at a time, so there are no clusters.
int cuLaunchKernelEx(const LaunchConfig* config, hipFunction_t function, void** arguments, void** extra) {
    const auto& [grid, block, shared, stream, attributes, count] = *config;
    for (unsigned at = 0; at < count; ++at)
        if (attributes[at][0] != kStartsEarly) return hipErrorNotSupported;
    return cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], shared,
                          stream, arguments, extra);
}

static int encode_map(emulated::TensorMap* map, int type, int rank, char* start, const size_t* sizes,
                      const size_t* strides, int width, int lines, int swizzle) {
    REQUIRE(size_t(map) % 64 == 0 && size_t(start) % 16 == 0 && width << type == 128 && swizzle == 3);
    *map = {.start = start, .element_size = 1 << type, .rank = rank, .lines = lines};
    for (int axis = 0; axis < rank; ++axis) {
        REQUIRE(sizes[axis] > 0 && (axis == 0 || strides[axis - 1] % 16 == 0));
        map->sizes[axis] = sizes[axis];
        if (axis > 0) map->strides[axis - 1] = strides[axis - 1];
    }
    return 0;
}

int cuTensorMapEncodeTiled(emulated::TensorMap* map, int type, int rank, char* start, const size_t* sizes,
                           const size_t* strides, const int* box, const int*, int, int swizzle, int, int) {
    REQUIRE(rank == 4 && box[1] == 1 && box[3] == 1);
    return encode_map(map, type, rank, start, sizes, strides, box[0], box[2], swizzle);
}

int cuTensorMapEncodeIm2col(emulated::TensorMap* map, int type, int rank, char* start, const size_t* sizes,
                            const size_t* strides, const int* lower, const int* upper, int channels,
                            int pixels, const int* steps, int, int swizzle, int, int) {
    REQUIRE(rank == 5);
    const int status = encode_map(map, type, rank, start, sizes, strides, channels, pixels, swizzle);
    for (int axis = 0; axis < 3; ++axis) {
        REQUIRE(std::min(lower[axis], upper[axis]) >= -16 && std::max(lower[axis], upper[axis]) < 16);
        REQUIRE(steps[1 + axis] <= 8 && lower[axis] < int(sizes[1 + axis]) + upper[axis]);
        map->lower[axis] = lower[axis], map->upper[axis] = upper[axis], map->steps[axis] = steps[1 + axis];
    }
    return status;
}

int cuFuncGetParamInfo(hipFunction_t function, size_t index, size_t* offset, size_t* size) {
    CALL();
    REQUIRE(is_live("function", function));
    const size_t* sizes = function->entry.parameter_sizes;
    for (size_t at = 0; at <= index; ++at)
        if (!sizes[at]) return kInvalidValue;
    *offset = 0;
    *size = sizes[index];
    return 0;
}
}
