// Copies a range of a contraction's A into plain matrices, with zeros for the padding.
// Their columns run along k if A_ALONG_K, else along m. A thread writes one row of RUN columns.
extern "C" __global__ void MAX_THREADS(256)
im2col(const T* __restrict__ a, T* matrices, Shape shape, Place origin, Index leading,
       Index batch_step) {
    __shared__ Index offsets[256], windows[256];
    const Axis &fast = A_ALONG_K ? shape.k : shape.m, &slow = A_ALONG_K ? shape.m : shape.k;
    const Index rows = fast.end - fast.first, columns = slow.end - slow.first;
    const u32 width = blockDim.y * RUN, thread = threadIdx.y * blockDim.x + threadIdx.x;
    const Index down = (rows + blockDim.x - 1) / blockDim.x, across = (columns + width - 1) / width;
    const Index row = block_index() % down * blockDim.x + threadIdx.x;
    const Index first_column = block_index() / down % across * width;
    const Index batch = block_index() / down / across;
    if (batch >= shape.batch.count.size) return;

    if (thread < width && first_column + thread < columns) {
        Place place = advance(Place(), slow, slow.first + first_column + thread);
        offsets[thread] = place.at[A];
        windows[thread] = place.at[WINDOW];
    }
    __syncthreads();
    if (row >= rows) return;

    const Place place = advance(advance(origin, shape.batch, batch), fast, fast.first + row);
    T elements[RUN] = {};
#pragma unroll
    for (u32 at = 0; at < RUN; at++) {
        u32 column = threadIdx.y * RUN + at;
        if (first_column + column < columns && in_window(shape, place.at[WINDOW] + windows[column]))
            elements[at] = a[place.at[A] + offsets[column]];
    }
#pragma unroll
    for (u32 at = 0; at < RUN; at++) {
        Index column = first_column + threadIdx.y * RUN + at;
        if (column < columns) matrices[batch * batch_step + column * leading + row] = elements[at];
    }
}
