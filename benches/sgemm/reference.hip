// C = A * B in row-major order, with a thread for each element.
__global__ void product(float* c, const float* a, const float* b, int m, int n, int k) {
    const size_t column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= m || column >= n) return;
    float sum = 0;
    for (size_t at = 0; at < k; ++at) sum += a[row * k + at] * b[at * n + column];
    c[row * n + column] = sum;
}
