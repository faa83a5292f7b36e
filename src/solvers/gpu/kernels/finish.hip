// C = alpha * (the sum of `slices` packed partial results) + beta * C, always in the same order.
// A column of a block's threads shares each element. With no slices, this only scales C.
extern "C" __global__ void __launch_bounds__(256)
finish(const Sum* __restrict__ partials, T* c, Shape shape, Place origin, Index slices, Sum alpha,
       Sum beta) {
    __shared__ Sum shares[256];
    const Index count = shape.m.end * shape.n.count.size * shape.batch.count.size;
    const Index index = block_index() * blockDim.x + threadIdx.x;
    Sum sum = 0;
    if (index < count) {
#pragma unroll 4
        for (Index slice = threadIdx.y; slice < slices; slice += blockDim.y)
            sum += partials[slice * count + index];
    }
    if (blockDim.y > 1) {
        shares[threadIdx.y * blockDim.x + threadIdx.x] = sum;
        __syncthreads();
    }
    if (index >= count || threadIdx.y > 0) return;
    for (u32 row = 1; row < blockDim.y; row++) sum += shares[row * blockDim.x + threadIdx.x];

    Index rest = index / shape.m.end;
    Place place = advance(origin, shape.m, index % shape.m.end);
    place = advance(place, shape.n, take(rest, shape.n.count));
    T& element = c[advance(place, shape.batch, rest).at[C]];
    narrow(element, beta == 0 ? alpha * sum : alpha * sum + beta * widen(element));
}
