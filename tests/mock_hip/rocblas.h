// rocBLAS as its documentation has it, in fp32. Its fastest solution is number 600.
#pragma once
#include <random>

#include "runtime.h"

namespace {

struct RocblasHandle {
    hipStream_t stream = nullptr;
    bool atomics = true;
    int math = 0;
    size_t workspace = 0;
};

constexpr int kFloat = 151, kPlain = 111, kTransposed = 112, kFastest = 600;

// The real libraries list their solutions in the order of the heap, which differs between processes.
std::vector<int> shuffled(std::vector<int> solutions) {
    std::shuffle(solutions.begin(), solutions.end(), std::mt19937(getpid()));
    return solutions;
}

std::vector<int> rocblas_solutions() {
    std::vector<int> solutions = {-7, kFastest};
    for (size_t index = 1; index + 2 <= number_setting("solutions", 3); ++index) solutions.push_back(index);
    return shuffled(solutions);
}

struct Matrix {
    const float* start;
    long leading, stride;
    int op = kPlain;
    float at(int batch, int row, int column) const {
        return start[batch * stride + (op == kPlain ? row + column * leading : column + row * leading)];
    }
};

// D = alpha A B + beta C + bias, which takes 1 ms with the fastest solution and 2 ms with another.
void multiply(hipStream_t on, int solution, int m, int n, int k, int batches, float alpha, Matrix a, Matrix b,
              float beta, Matrix c, Matrix d, const float* bias = nullptr, bool relu = false) {
    for (int batch = 0; batch < batches; batch++)
        for (int column = 0; column < n; column++)
            for (int row = 0; row < m; row++) {
                float sum = 0;
                for (int at = 0; at < k; at++) sum += a.at(batch, row, at) * b.at(batch, at, column);
                sum = alpha * sum + (beta ? beta * c.at(batch, row, column) : 0) + (bias ? bias[row] : 0);
                const_cast<float*>(d.start)[batch * d.stride + row + column * d.leading] = relu && sum < 0 ? 0 : sum;
            }
    ihipStream_t* stream = resolve(on);
    occupy(stream, false);
    stream->clock_ms += solution == kFastest ? 1 : 2;
}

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
    const string arch = setting("arch", "gfx90a");
    const string kernels = "/rocblas/library/TensileLibrary_lazy_" + arch.substr(0, arch.find(':')) + ".dat";
    if (access((home() + kernels).c_str(), F_OK)) fputs("rocBLAS error: no kernels for this GPU\n", stderr), abort();
    *handle = track("rocblas", new RocblasHandle);
    return 0;
}

int rocblas_destroy_handle(RocblasHandle* handle) {
    RELEASE("rocblas", handle);
    delete handle;
    return injected;
}

int rocblas_set_atomics_mode(RocblasHandle* handle, int mode) { return handle->atomics = mode, 0; }

int rocblas_set_math_mode(RocblasHandle* handle, int mode) { return handle->math = mode, 0; }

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
    const std::vector<int> solutions = rocblas_solutions();
    if (list) std::copy_n(solutions.begin(), std::min<size_t>(*size, solutions.size()), list);
    else *size = solutions.size();
    return 0;
}

int rocblas_gemm_strided_batched_ex(GEMM_PARAMETERS, int index, unsigned) {
    DEVICE_CALL(to_string(index) + (handle->math == 1 ? " xf32" : ""));
    REQUIRE_GEMM;
    REQUIRE(!handle->atomics && handle->workspace > 0);
    const std::vector<int> solutions = rocblas_solutions();
    REQUIRE(algo == 0 ? index == 0 : std::count(solutions.begin(), solutions.end(), index));
    multiply(handle->stream, index, m, n, k, batch, *alpha, {a, lda, stride_a, op_a}, {b, ldb, stride_b, op_b}, *beta,
             {c, ldc, stride_c}, {d, ldd, stride_d});
    return 0;
}

}
