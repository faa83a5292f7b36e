// A GEMM with so few columns that reading A is nearly all of its time. A block takes BM rows, all
// the columns, and a slice of k. The blocks of a cluster then add up their slices.
//
// PAIRS    the pairs of tiles in one stage, which share a barrier
// C_PACK   the rows of the result that may move in one access

constexpr int ROUND = PAIRS * BK, ROUND_BYTES = PAIRS * STAGE_BYTES, PITCH = BM + 4;
typedef Pack<T, 16 / sizeof(T)> Piece;

// An input's strides. `across` is the stride of its non-contiguous index.
struct Input { Index across, batch; };
// A block covers `depth` values of k. It prefetches the first `early` of them before the previous
// launch has ended, and lets the next launch start when twice that many remain.
struct Work {
    Index m, n, k, depth, early;
    Input a, b;
    Cell c;
};

// One thread's share of an operand's tiles. Rows past the end are not loaded, and their sums are
// never stored. With so few warps in a block, every instruction here adds to a round's time.
template <int WIDTH, bool ALONG_K> struct Pieces {
    static constexpr int AT_ONCE = THREADS / 8, LINES = (WIDTH + AT_ONCE - 1) / AT_ONCE;
    const T* sources[LINES];
    Index k_step, rows;

    INLINE static u32 along() { return threadIdx.x % 8 * (16 / sizeof(T)); }
    INLINE static u32 row_of(int line) {
        return ALONG_K ? threadIdx.x / 8 + line * AT_ONCE : along() + line * AT_ONCE / BK * BK;
    }
    INLINE static u32 k_of(int line) {
        return ALONG_K ? along() : threadIdx.x / 8 + line * AT_ONCE % BK;
    }

    INLINE Pieces(const T* source, Index across, Index rows, Index first)
        : k_step(ALONG_K ? 1 : across), rows(rows) {
#pragma unroll
        for (int line = 0; line < LINES; line++) {
            const Index down = row_of(line) * (ALONG_K ? across : 1);
            sources[line] = source + (Index)(down + (first + k_of(line)) * k_step);
        }
    }

    // Calls `visit` with each of a round's pieces: its address, its byte offset in shared memory,
    // and whether it is within the `left` remaining values of k. It then advances to the next
    // round.
    template <class Visit> INLINE void each(Index left, Visit visit) {
#pragma unroll
        for (int line = 0; line < LINES; line++) {
#pragma unroll
            for (int pair = 0; pair < PAIRS; pair++)
                if (row_of(line) < rows)
                    visit(sources[line] + pair * BK * k_step, line * AT_ONCE * LINE + pair * STAGE_BYTES,
                          pair * BK + k_of(line) < left);
            sources[line] += ROUND * k_step;
        }
    }

    template <bool IS_WHOLE> INLINE void load(char* tile, Index left) {
        char* const own = tile + spot<ALONG_K>(row_of(0), k_of(0));
        each(left, [&](const T* from, int to, bool is_left) {
            const bool exists = IS_WHOLE || is_left;
            if constexpr (HAS_ASYNC_COPY) {
                start_copy<sizeof(Piece)>(own + to, from, exists);
            } else {
                const Piece piece = exists ? read_pack<LOAD_GLOBAL>((const Piece*)from) : Piece();
                write_pack<STORE_LOCAL>((Piece*)(own + to), piece);
            }
        });
    }
};

INLINE void add_up(Sums& sums, char* shared, Pieces<BM, A_ALONG_K> a, Pieces<BN, true> b,
                   Index depth, Index lead) {
    constexpr int AHEAD = STAGES - 1 - LAG;
    Index loaded = 0, done = 0;
    u32 filling = 0, reading = 0;
    const auto next = [](u32 stage) {
        return stage == (STAGES - 1) * ROUND_BYTES ? 0 : stage + ROUND_BYTES;
    };
    const auto load = [&] {
        if (loaded + ROUND <= depth) {
            a.load<true>(shared + filling, ROUND);
            b.load<true>(shared + filling + A_BYTES, ROUND);
        } else if (loaded < depth) {
            a.load<false>(shared + filling, depth - loaded);
            b.load<false>(shared + filling + A_BYTES, depth - loaded);
        }
        end_group_of_copies();
        loaded += ROUND;
        filling = next(filling);
    };

#pragma unroll 1
    for (int round = 0; round < AHEAD; round++) load();
    sums.wait_for_products_but<0>();
#pragma unroll 1
    do {
        if (done + lead >= depth) let_next_launch_start();
        wait_for_copies_but<AHEAD - 1>();
#if ENGINE == ENGINE_wgmma
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncthreads();
#else
        __syncthreads();
        load();
#endif
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++)
            sums.add_products(shared + reading + pair * STAGE_BYTES);
        if (ENGINE == ENGINE_wgmma) load();
        sums.wait_for_products_but<LAG * PAIRS>();
        reading = next(reading);
    } while ((done += ROUND) < depth);
    sums.wait_for_products_but<0>();
    let_next_launch_start();
    __syncthreads();
}

// Adds up one position of every slice's tile, always in the same order.
INLINE Pack<Sum, C_PACK> total(const Sum* place, u32 slices) {
    const auto* own = (const Pack<Sum, C_PACK>*)place;
    if (slices == 1) return read_pack<LOAD_LOCAL>(own);
    Pack<Sum, C_PACK> sum = {};
#pragma unroll 4
    for (u32 slice = 0; slice < slices; slice++) {
        const auto part = read_pack<LOAD_LOCAL>(in_block(slice, own));
#pragma unroll
        for (int at = 0; at < C_PACK; at++) sum.at[at] += part.at[at];
    }
    return sum;
}

// The grid's axes are slices, tiles and batch. The slices of one tile form a cluster.
extern "C" __global__ void MAX_THREADS(THREADS)
skinny(const T* a, const T* b, OUT* c, Work work, EPILOGUE_PARAMETERS) {
    extern __shared__ __attribute__((aligned(1024))) char shared[];
    const u32 slice = blockIdx.x, slices = gridDim.x;
    const Index top = (Index)blockIdx.y * BM, batch = blockIdx.z, rows = work.m - top;
    const Index first = slice * work.depth, depth = least(work.depth, work.k - first);
    a += (Index)(batch * work.a.batch + top * (A_ALONG_K ? work.a.across : 1));
    const Pieces<BM, A_ALONG_K> a_pieces(a, work.a.across, rows, first);
    const Pieces<BN, true> b_pieces(b + batch * work.b.batch, work.b.across, work.n, first);

    auto ahead = a_pieces;
#pragma unroll 1
    for (Index k = 0; k < least(depth, work.early); k += ROUND)
        ahead.each(depth - k, [](const T* from, int, bool exists) {
            if (exists) prefetch(from);
        });
    wait_for_last_launch();
    Sums sums = {};
    add_up(sums, shared, a_pieces, b_pieces, depth, 2 * work.early);

    Sum* const tile = (Sum*)shared;
#pragma unroll
    for (int at = 0; at < SUMS; at++) tile[Sums::column(at) * PITCH + Sums::row(at)] = sums.at[at];
    if (slices > 1) meet_cluster();
    else __syncthreads();

    Epilogue epilogue = {c, EPILOGUE_ARGUMENTS};
    constexpr int RUNS = BM / C_PACK;
#pragma unroll 1
    for (u32 run = slice * THREADS + threadIdx.x; run < RUNS * work.n; run += slices * THREADS) {
        const u32 row = run % RUNS * C_PACK, column = run / RUNS;
        if (row >= rows) continue;
        const Cell cell = {top + row, column, batch};
        const Index offset = cell.row * work.c.row + column * work.c.column + batch * work.c.batch;
        epilogue.put<true>(offset, cell, total(tile + column * PITCH + row, slices));
    }
    epilogue.close();
    if (slices > 1) leave_cluster();
}
