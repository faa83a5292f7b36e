// Adds up `slices` packed partial results, always in the same order, and applies the epilogue.
// A column of a block's threads shares each RUN elements. With no slices, this only scales C.
extern "C" __global__ void MAX_THREADS(256)
finish(const Pack<Sum, RUN>* partials, OUT* c, Shape shape, Place origin, Index slices,
       EPILOGUE_PARAMETERS) {
    __shared__ Pack<Sum, RUN> shares[256];
    const Index count = shape.m.end / RUN * shape.n.count.size * shape.batch.count.size;
    const Index index = block_index() * blockDim.x + threadIdx.x;
    Pack<Sum, RUN> sum = {};
    const auto add = [&](Pack<Sum, RUN> more) {
#pragma unroll
        for (int at = 0; at < RUN; at++) sum.at[at] += more.at[at];
    };
    wait_for_last_launch();
    let_next_launch_start();
    if (index < count) {
#pragma unroll 4
        for (Index slice = threadIdx.y; slice < slices; slice += blockDim.y)
            add(read_pack<LOAD_GLOBAL>(partials + (slice * count + index)));
    }
    if (blockDim.y > 1) {
        write_pack<STORE_LOCAL>(shares + threadIdx.y * blockDim.x + threadIdx.x, sum);
        __syncthreads();
    }
    if (index >= count || threadIdx.y > 0) return;
    for (u32 row = 1; row < blockDim.y; row++)
        add(read_pack<LOAD_LOCAL>(shares + row * blockDim.x + threadIdx.x));

    Index batch = index * RUN / shape.m.end;
    const Index column = take(batch, shape.n.count);
    const Cell cell = {index * RUN % shape.m.end, column, batch};
    const Place place = advance(advance(origin, shape.m, cell.row), shape.n, column);
    Epilogue epilogue = {c, EPILOGUE_ARGUMENTS};
    epilogue.put<true>(advance(place, shape.batch, batch).at[C], cell, sum);
    epilogue.close();
}
