// The softmax of each row of x. LANES threads share a row, and a block takes ROWS rows.
// KEEP_ROW keeps the row in shared memory between the passes.
extern __shared__ float shared[];

template <int LANES, class Combine>
__device__ float across_row(float* lanes, float own, Combine combine) {
    lanes[threadIdx.x] = own;
    __syncthreads();
    for (int half = LANES / 2; half > 0; half /= 2) {
        if (threadIdx.x < half) lanes[threadIdx.x] = combine(lanes[threadIdx.x], lanes[threadIdx.x + half]);
        __syncthreads();
    }
    const float result = lanes[0];
    __syncthreads();
    return result;
}

template <int LANES, int ROWS>
__global__ void softmax(float* __restrict__ y, const float* __restrict__ x, int rows, int columns) {
    constexpr int unroll = UNROLL;
    const size_t row = (size_t)blockIdx.x * ROWS + threadIdx.y;
    // Threads past the last row stay for the barriers.
    const int end = row < rows ? columns : 0;
    float* lanes = shared + threadIdx.y * LANES;
    float* kept = shared + ROWS * LANES + threadIdx.y * columns;
    x += row * columns;
    y += row * columns;

    float top = -3e38f, sum = 0;
#pragma unroll unroll
    for (int at = threadIdx.x; at < end; at += LANES) {
        if (KEEP_ROW) kept[at] = x[at];
        top = fmaxf(top, x[at]);
    }
    top = across_row<LANES>(lanes, top, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll unroll
    for (int at = threadIdx.x; at < end; at += LANES) sum += expf((KEEP_ROW ? kept[at] : x[at]) - top);
    sum = across_row<LANES>(lanes, sum, [](float a, float b) { return a + b; });
#pragma unroll unroll
    for (int at = threadIdx.x; at < end; at += LANES) y[at] = expf((KEEP_ROW ? kept[at] : x[at]) - top) / sum;
}

// The reference: a thread for each row.
__global__ void softmax_plain(float* y, const float* x, int rows, int columns) {
    const size_t row = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    double sum = 0;
    for (int at = 0; at < columns; ++at) sum += exp((double)x[row * columns + at]);
    for (int at = 0; at < columns; ++at) y[row * columns + at] = exp((double)x[row * columns + at]) / sum;
}
