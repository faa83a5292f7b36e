// Sums in fp64, shared out among a block's threads.

// Removes the fastest-varying axis from a flat index, and returns its coordinate.
INLINE i64 take(i64& index, i64 size) {
    i64 rest = index / size, taken = index - rest * size;
    index = rest;
    return taken;
}

template <class E> INLINE double dot(const E* a, i64 a_step, const E* b, i64 b_step, i64 count) {
    double sum = 0;
    for (i64 at = 0; at < count; at++) sum += (double)widen(a[at * a_step]) * widen(b[at * b_step]);
    return sum;
}

// A block has a column of threads for each output. This returns the column's sum in its first
// thread.
INLINE double column_sum(double share) {
    __shared__ double shares[256];
    if (blockDim.y == 1) return share;
    __syncthreads();
    shares[threadIdx.y * blockDim.x + threadIdx.x] = share;
    __syncthreads();
    if (threadIdx.y == 0)
        for (u32 row = 1; row < blockDim.y; row++) share += shares[row * blockDim.x + threadIdx.x];
    return share;
}

#define FOR_BLOCKS(first, outputs) \
    for (i64 first = (i64)blockIdx.x * blockDim.x; first < (outputs); \
         first += (i64)gridDim.x * blockDim.x)
