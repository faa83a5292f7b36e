// A contraction in tiles, with loads running several stages ahead of any of the engines.
//
// C_DOWN, C_PACK   the result's neighbours run along m, and how many may move in one access
// STREAM           blocks take even shares of all tiles' products: 1 by number, 2 from a queue

// A finished tile is staged in shared memory, so that the global stores coalesce.
constexpr int FAST = C_DOWN ? BM : BN, SLOW = C_DOWN ? BN : BM, PITCH = FAST + (C_DOWN ? 4 : 8);
constexpr int TILE_BYTES = -least<int>(-STAGES * STAGE_BYTES, -SLOW * PITCH * (int)sizeof(Sum));

struct Tile {
    Place origin;
    Index row, column, batch;
};

// Maps a block to its tile. Concurrent blocks fill a band of columns, so that they reuse A and B in
// the L2 cache.
INLINE Tile tile_numbered(const Shape& shape, Place origin, Index number) {
    constexpr Index BAND = 8;
    const Index across = (shape.n.count.size + BN - 1) / BN;
    const Index down = (shape.m.end - shape.m.first + BM - 1) / BM;
    const Index batch = number / across / down, within = number - batch * across * down;
    const Index first = within / down / BAND * BAND, width = least(BAND, across - first);
    const Index rest = within - first * down;
    return {advance(origin, shape.batch, batch), shape.m.first + rest / width * BM,
            (first + rest % width) * BN, batch};
}

INLINE void add_up(Sums& sums, char* shared, const T* a, const T* b, const Shape& shape,
                   const Tile& tile, Index first, Index end) {
    constexpr int AHEAD = STAGES - 1 - LAG;
    const Products products = {(Step*)(shared + TILE_BYTES), first, end};
    Loader<A, BM, A_PACK, A_ALONG_K> a_loader;
    Loader<B, BN, B_PACK, B_ALONG_K> b_loader;
    a_loader.aim(tile.origin, shape.m, tile.row, shape.m.end);
    b_loader.aim(tile.origin, shape.n, tile.column, shape.n.count.size);

    Index loaded = 0;
    u32 filling = 0, reading = 0;
    const auto next = [](u32 stage) {
        return stage == (STAGES - 1) * STAGE_BYTES ? 0 : stage + STAGE_BYTES;
    };
    const auto start_loading = [&] {
        if (loaded < end - first) {
            if (loaded % Products::HALF == 0) products.describe(shape, loaded + Products::HALF);
            a_loader.start(shared + filling, a, shape, products, loaded);
            b_loader.start(shared + filling + A_BYTES, b, shape, products, loaded);
        }
        end_group_of_copies();
    };
    const auto finish_loading = [&] {
        if (loaded < end - first) {
            a_loader.finish(shared + filling);
            b_loader.finish(shared + filling + A_BYTES);
        }
        loaded += BK;
        filling = next(filling);
    };

    products.describe(shape, 0);
#pragma unroll 1
    for (int round = 0; round < AHEAD; round++) {
        if (!PLAIN_K) __syncthreads();
        start_loading();
        finish_loading();
    }
    // After a round's barrier, the stage to be read is full, and no thread still reads the stage to
    // be filled next. The loop is a do-while because k is never empty, which lets the compiler
    // overlap Hopper's asynchronous multiplies.
    sums.wait_for_products_but<0>();
    Index done = 0;
#pragma unroll 1
    do {
        wait_for_copies_but<AHEAD - 1>();
#if ENGINE == ENGINE_wgmma
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
        sums.add_products(shared + reading);
        start_loading();
#else
        __syncthreads();
        start_loading();
        sums.add_products(shared + reading);
#endif
        finish_loading();
        sums.wait_for_products_but<LAG>();
        reading = next(reading);
    } while ((done += BK) < end - first);
    sums.wait_for_products_but<0>();
    __syncthreads();
}

INLINE void store(const Sums& sums, Sum* shared, const Shape& shape, const Tile& tile,
                  Epilogue& epilogue) {
#pragma unroll
    for (int at = 0; at < SUMS; at++) {
        const u32 row = Sums::row(at), column = Sums::column(at);
        shared[C_DOWN ? column * PITCH + row : row * PITCH + column] = sums.at[at];
    }
    __syncthreads();
    constexpr int FAST_LANES = least(FAST / C_PACK, THREADS), SLOW_LANES = THREADS / FAST_LANES;
#pragma unroll 1
    for (u32 fast = threadIdx.x % FAST_LANES * C_PACK; fast < FAST; fast += FAST_LANES * C_PACK)
#pragma unroll 2
        for (u32 slow = threadIdx.x / FAST_LANES; slow < SLOW; slow += SLOW_LANES) {
            const Index row = tile.row + (C_DOWN ? fast : slow);
            const Index column = tile.column + (C_DOWN ? slow : fast);
            const Place place = advance(advance(tile.origin, shape.m, row), shape.n, column);
            const Sum* from = shared + slow * PITCH + fast;
            const auto run = read_pack<LOAD_LOCAL>((const Pack<Sum, C_PACK>*)from);
            if (row < shape.m.end && column < shape.n.count.size)
                epilogue.put<C_DOWN>(place.at[C], {row, column, tile.batch}, run);
        }
}

// Without STREAM, each of `slices` sums `depth` products and writes `c_step` further into C.
// With it, the first `whole` tiles are a unit of work each, and so is each `share` of the rounds
// of the others.
struct Work { Index tiles, slices, depth, c_step, whole, share, units; };

#if STREAM
// Broadcasts thread 0's number to the whole block.
INLINE u32 told(u32* shared, u32 number) {
    __syncthreads();
    if (threadIdx.x == 0) *shared = number;
    __syncthreads();
    number = *shared;
    __syncthreads();
    return number;
}

// The stream-K fix-up. It stores this share's partial sums for the tile that spans rounds `begin`
// to `end`. The last share to arrive adds them all up in a fixed order, and returns true. No block
// waits for another, so blocks may run in any order.
INLINE bool gather(Sums& sums, u32* shared, Sum* partials, u32* arrivals, Index share, Index own,
                   Index begin, Index end) {
    const auto slot = [&](Index number) {
        const bool began_in_earlier_tile = number * share < begin;
        return partials + (u64)(2 * number + began_in_earlier_tile) * BM * BN + threadIdx.x;
    };
#pragma unroll
    for (int at = 0; at < SUMS; at++) slot(own)[at * THREADS] = sums.at[at];
    __threadfence();
    __syncthreads();
    const Index first = begin / share, last = (end - 1) / share;
    if (told(shared, threadIdx.x == 0 ? atomicAdd(arrivals, 1u) : 0) != last - first) return false;
    __threadfence();
    sums = {};
#pragma unroll 1
    for (Index number = first; number <= last; number++)
#pragma unroll
        for (int at = 0; at < SUMS; at++)
            sums.at[at] += ((volatile Sum*)slot(number))[at * THREADS];
    return true;
}
#endif

// NVRTC uses as many registers as it may, so the launch bounds state the wanted occupancy.
#ifdef __CUDA_ARCH__
constexpr bool IS_CROWDED = WIDE || least(A_PACK, B_PACK) * sizeof(T) < 4;
constexpr int REGISTERS = sizeof(Sums) / 4 + (IS_CROWDED ? 128 : 64);
constexpr int RESIDENT = least(65536 / THREADS / REGISTERS, (220 << 10) / TILE_BYTES);
#define BOUNDS __launch_bounds__(THREADS, RESIDENT > 0 ? RESIDENT : 1)
#else
#define BOUNDS MAX_THREADS(THREADS)
#endif

// `counters` holds the queue's head, then the arrival count of each shared tile. All start at zero.
extern "C" __global__ void BOUNDS pipeline(const T* __restrict__ a, const T* __restrict__ b, OUT* c,
                                           Sum* partials, u32* counters, Shape shape, Place origin,
                                           Work work, EPILOGUE_PARAMETERS) {
    extern __shared__ __attribute__((aligned(1024))) char shared[];
    Epilogue epilogue = {c, EPILOGUE_ARGUMENTS};
#if !STREAM
    const Index slice = block_index() / work.tiles;
    if (slice >= work.slices) return;
    origin.at[C] += slice * work.c_step;
    const Tile tile = tile_numbered(shape, origin, block_index() - slice * work.tiles);
    const Index first = least(shape.k.first + slice * work.depth, shape.k.end);
    Sums sums = {};
    add_up(sums, shared, a, b, shape, tile, first, least(first + work.depth, shape.k.end));
    store(sums, (Sum*)shared, shape, tile, epilogue);
#else
    const Index rounds = work.depth / BK, skipped = work.whole * rounds;
    for (Index unit = block_index(); unit < work.units;) {
        const Index own = unit - work.whole;
        Index at = unit < work.whole ? unit * rounds : skipped + own * work.share;
        const Index length = unit < work.whole ? rounds : work.share;
        const Index end = least(at + length, work.tiles * rounds);
        while (at < end) {
            const Index number = at / rounds, begin = number * rounds;
            const Index stop = least(end, begin + rounds);
            const Tile tile = tile_numbered(shape, origin, number);
            Sums sums = {};
            const Index last = least((stop - begin) * BK, shape.k.end);
            add_up(sums, shared, a, b, shape, tile, (at - begin) * BK, last);
            if (stop - at == rounds ||
                gather(sums, (u32*)shared, partials, counters + 1 + (number - work.whole),
                       work.share, own, begin - skipped, begin - skipped + rounds))
                store(sums, (Sum*)shared, shape, tile, epilogue);
            __syncthreads();
            at = stop;
        }
        if (STREAM == 1) break;
        unit = gridDim.x + told((u32*)shared, threadIdx.x == 0 ? atomicAdd(counters, 1u) : 0);
    }
#endif
    epilogue.close();
}
