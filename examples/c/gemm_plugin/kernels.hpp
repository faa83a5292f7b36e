// Two releases of the plug-in's kernel. Each computes a TILE by TILE part of C = A * B in a block,
// and needs TILE to divide m, n and k.
#pragma once

struct Kernel {
    const char *version;
    const char *source;
};

inline const Kernel first_kernel = {"1.0", R"(
__global__ void sgemm(const float *a, const float *b, float *c, unsigned m, unsigned k) {
    const size_t row = blockIdx.x * TILE + threadIdx.x, column = blockIdx.y * TILE + threadIdx.y;
    float sum = 0;
    for (size_t at = 0; at < k; at++) sum += a[row + at * m] * b[at + column * k];
    c[row + column * m] = sum;
})"};

// The upgrade stages its operands in shared memory.
inline const Kernel second_kernel = {"2.0", R"(
__global__ void sgemm(const float *a, const float *b, float *c, unsigned m, unsigned k) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    const unsigned x = threadIdx.x, y = threadIdx.y;
    const size_t row = blockIdx.x * TILE + x, column = blockIdx.y * TILE + y;
    float sum = 0;
    for (size_t start = 0; start < k; start += TILE) {
        left[y][x] = a[row + (start + y) * m];
        right[y][x] = b[start + x + column * k];
        __syncthreads();
        for (int at = 0; at < TILE; at++) sum += left[at][x] * right[y][at];
        __syncthreads();
    }
    c[row + column * m] = sum;
})"};
