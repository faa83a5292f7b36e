// Stands in for the framework, which owns the device's memory and the stream.
#pragma once
#include <finddb.h>

#include <stdexcept>
#include <string>
#include <vector>

#ifdef WITH_CUDA
// The driver's few functions are declared here, so that no CUDA toolkit is needed.
extern "C" {
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuMemAlloc_v2(void **memory, size_t bytes);
int cuMemFree_v2(void *memory);
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t bytes, void *stream);
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t bytes, void *stream);
int cuStreamCreate(void **stream, unsigned flags);
int cuStreamSynchronize(void *stream);
int cuStreamDestroy_v2(void *stream);
}
#define GPU(hip, cuda) cuda
#else
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define GPU(hip, cuda) hip
#endif

class Framework {
public:
    Framework() {
        must(GPU(hipInit, cuInit)(0));
#ifdef WITH_CUDA
        void *context;
        must(cuDevicePrimaryCtxRetain(&context, 0));
        must(cuCtxPushCurrent_v2(context));
#endif
        const unsigned non_blocking = 1;
        must(GPU(hipStreamCreateWithFlags, cuStreamCreate)(&stream_, non_blocking));
    }
    Framework(const Framework &) = delete;
    ~Framework() {
        for (void *memory : allocations_) (void)GPU(hipFree, cuMemFree_v2)(memory);
        (void)GPU(hipStreamDestroy, cuStreamDestroy_v2)(stream_);
    }

    void *stream() const { return stream_; }

    finddb_buffer upload(std::vector<float> values) {
        finddb_buffer to = {nullptr, values.size() * sizeof(float)};
        must(GPU(hipMalloc, cuMemAlloc_v2)(&to.data, to.bytes));
        allocations_.push_back(to.data);
        must(GPU(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2)(to.data, values.data(), to.bytes,
                                                           stream_));
        must(GPU(hipStreamSynchronize, cuStreamSynchronize)(stream_));
        return to;
    }

    std::vector<float> download(finddb_buffer from) {
        std::vector<float> to(from.bytes / sizeof(float));
        must(GPU(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2)(to.data(), from.data, from.bytes,
                                                           stream_));
        must(GPU(hipStreamSynchronize, cuStreamSynchronize)(stream_));
        return to;
    }

private:
    static void must(int status) {
        if (status != 0) throw std::runtime_error("the GPU gave error " + std::to_string(status));
    }

    GPU(hipStream_t, void *) stream_;
    std::vector<void *> allocations_;
};
