// rocBLAS as its documentation has it, in fp32, with three solutions. The second is the fastest.
#pragma once
#include "runtime.h"

namespace {

struct RocblasHandle {
    hipStream_t stream = nullptr;
    bool atomics = true;
    size_t workspace = 0;
};

constexpr int kSolutions[] = {-7, 41, 600};
constexpr int kFloat = 151, kPlain = 111, kTransposed = 112;

}  // namespace

#define GEMM_PARAMETERS                                                                          \
    RocblasHandle *handle, int op_a, int op_b, int m, int n, int k, const float *alpha,          \
        const float *a, int a_type, int lda, long stride_a, const float *b, int b_type, int ldb, \
        long stride_b, const float *beta, const float *c, int c_type, int ldc, long stride_c,    \
        float *d, int d_type, int ldd, long stride_d, int batch, int compute_type, int algo
#define REQUIRE_GEMM                                                                              \
    REQUIRE(is_live("rocblas", handle) && a && b && c && d && (c != d || ldc == ldd));            \
    REQUIRE((op_a == kPlain || op_a == kTransposed) && (op_b == kPlain || op_b == kTransposed));  \
    for (int type : {a_type, b_type, c_type, d_type, compute_type}) REQUIRE(type == kFloat)

extern "C" {

const char* rocblas_status_to_string(int) { return "rocblas_status_internal_error"; }

int rocblas_get_version_string(char* buffer, size_t size) {
    CALL();
    snprintf(buffer, size, "%s", setting("rocblas_version", "4.3.0").c_str());
    return 0;
}

int rocblas_create_handle(RocblasHandle** handle) {
    DEVICE_CALL();
    *handle = track("rocblas", new RocblasHandle);
    return 0;
}

int rocblas_destroy_handle(RocblasHandle* handle) {
    RELEASE("rocblas", handle);
    delete handle;
    return injected;
}

int rocblas_set_atomics_mode(RocblasHandle* handle, int mode) { return handle->atomics = mode, 0; }

int rocblas_set_stream(RocblasHandle* handle, hipStream_t stream) {
    REQUIRE(is_stream(stream));
    return handle->stream = stream, 0;
}

int rocblas_set_workspace(RocblasHandle* handle, void* workspace, size_t size) {
    REQUIRE(is_allocated(workspace, size) && size_t(workspace) % 256 == 0);
    return handle->workspace = size, 0;
}

int rocblas_gemm_strided_batched_ex_get_solutions(GEMM_PARAMETERS, unsigned, int* list, int* size) {
    DEVICE_CALL();
    REQUIRE_GEMM;
    if (list) std::copy_n(kSolutions, std::min(*size, 3), list);
    else *size = 3;
    return 0;
}

int rocblas_gemm_strided_batched_ex(GEMM_PARAMETERS, int index, unsigned) {
    DEVICE_CALL(to_string(index));
    REQUIRE_GEMM;
    REQUIRE(!handle->atomics && handle->workspace > 0);
    REQUIRE(algo == 0 ? index == 0 : std::count(kSolutions, kSolutions + 3, index));
    for (; batch--; a += stride_a, b += stride_b, c += stride_c, d += stride_d)
        for (int column = 0; column < n; column++)
            for (int row = 0; row < m; row++) {
                float sum = 0;
                for (int at = 0; at < k; at++)
                    sum += a[op_a == kPlain ? row + at * lda : at + row * lda] *
                           b[op_b == kPlain ? at + column * ldb : column + at * ldb];
                d[row + column * ldd] = *alpha * sum + (*beta ? *beta * c[row + column * ldc] : 0);
            }
    ihipStream_t* stream = resolve(handle->stream);
    occupy(stream, false);
    stream->clock_ms += index == kSolutions[1] ? 1 : 2;
    return 0;
}

}
