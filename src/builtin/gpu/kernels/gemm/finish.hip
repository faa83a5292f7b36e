// Adds up `slices` packed partial results, always in the same order, and applies the epilogue.
// A column of a block's threads shares each element. With no slices, this only scales C.
extern "C" __global__ void MAX_THREADS(256)
finish(const Sum* __restrict__ partials, OUT* c, Shape shape, Place origin, Index slices,
       EPILOGUE_PARAMETERS) {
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

    Index batch = index / shape.m.end;
    const Index column = take(batch, shape.n.count);
    const Cell cell = {index % shape.m.end, column, batch};
    const Place place = advance(advance(origin, shape.m, cell.row), shape.n, column);
    Epilogue epilogue = {c, EPILOGUE_ARGUMENTS};
    epilogue.put<true>(advance(place, shape.batch, batch).at[C], cell, Pack<Sum, 1>{{sum}});
    epilogue.close();
}
