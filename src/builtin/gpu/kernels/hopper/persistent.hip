// A contraction whose blocks stay resident and take tile after tile. One warpgroup has the TMA load
// the inputs, while the others multiply them and hand finished sums back to it. See persistent.rs.
//
// THREADS                         the threads of a team, which computes one tile
// TEAMS                           with 2, one team stores its tile while the other multiplies
// SLOTS                           the boxes of results that a warpgroup may have on their way out
// A_SHARED, B_SHARED              the two blocks of a cluster each load half of this input for both
// A_IM2COL, B_IM2COL, C_IM2COL    the operand's lines are the pixels of an image
// GAPS                            each box of the result has gaps beside it, which get zeros

// Every copy moves a box of 64 lines.
constexpr int BOX = 64, BOX_BYTES = BOX * LINE;
constexpr int CLUSTER = A_SHARED || B_SHARED ? 2 : 1, CONSUMERS = TEAMS * THREADS;
constexpr int FIRST_SLOT = STAGES * STAGE_BYTES;
constexpr int ZEROS = FIRST_SLOT + CONSUMERS / 128 * SLOTS * BOX_BYTES;
constexpr int FIRST_BARRIER = ZEROS + GAPS * BOX_BYTES;

// Turns indices into a tensor map's coordinates. `inner` runs along a line. See boxes.rs.
struct Walk {
    Axis axis;
    Place origin;

    INLINE Place at(Index index) const { return advance(origin, axis, index); }
};
struct Operand {
    Walk inner, outer;
    Index batch_step;
};

// A cluster takes one of `count` pieces at a time. They are `down` by `across` in each of the batch
// and in each slice, which sums `depth` products.
struct Work {
    Divisor down, pieces, batch;
    Index across, count, depth, k;
    Operand a, b, c;
    Walk gaps;
};

struct Tile {
    Index row, column, batch, layer, first, end;

    // Concurrent blocks fill a band of columns, so that they reuse A and B in the L2 cache.
    INLINE Tile(const Work& work, Index number) {
        constexpr Index BAND = 2048 / BN / (1 + A_SHARED);
        const Index within = take(number, work.pieces), rank = blockIdx.x % CLUSTER;
        Index columns = within;
        take(columns, work.down);
        const Index left = columns / BAND * BAND, width = least(BAND, work.across - left);
        const Index rest = within - left * work.down.size, down = rest / width;
        const Index across = left + rest - down * width;
        row = (B_SHARED ? 2 * down + rank : down) * BM;
        column = (A_SHARED ? 2 * across + rank : across) * BN;
        layer = number;
        batch = take(number, work.batch);
        first = number * work.depth;
        end = least(first + work.depth, work.k);
    }
};

// A position in the ring of stages. Each has a barrier for being full and one for being empty.
struct Ring {
    u32 shared, stage, parity;

    INLINE u32 full() const { return shared + FIRST_BARRIER + 16 * stage; }
    INLINE u32 empty() const { return full() + 8; }
    INLINE void step() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
    INLINE void skip(u32 rounds) {
        parity ^= (stage + rounds) / STAGES % 2;
        stage = (stage + rounds) % STAGES;
    }
};

INLINE Place operator+(Place place, const Place& other) {
#pragma unroll
    for (int at = 0; at < 4; at++) place.at[at] += other.at[at];
    return place;
}

// Two warps load each input, and `half` says which of them this is.
template <int OPERAND, int WIDTH, bool ALONG_K, bool IM2COL, bool SHARED>
INLINE void produce(Ring ring, const TensorMap& map, const Work& work, u32 half) {
    constexpr int BOXES = WIDTH / BOX, LOADERS = SHARED ? 4 : 2, OWN = (BOXES - 1) / LOADERS + 1;
    const Operand& operand = OPERAND == A ? work.a : work.b;
    const Walk& rows = ALONG_K ? operand.outer : operand.inner;
    const u32 first = SHARED ? 2 * half + blockIdx.x % 2 : half;
    const bool leads = OPERAND == A && half == 0;
    if (first >= BOXES && !leads) return;
    for (Index number = blockIdx.x / CLUSTER; number < work.count; number += gridDim.x / CLUSTER) {
        const Tile tile(work, number);
        // Boxes past the end repeat the last one. Their sums are never stored.
        Place places[OWN];
#pragma unroll
        for (int own = 0; own < OWN; own++) {
            const Index row = (OPERAND == A ? tile.row : tile.column) +
                              (first + own * LOADERS) * BOX;
            places[own] = rows.at(least(row, (rows.axis.end - 1) / BOX * BOX));
            places[own].at[3] += tile.batch * operand.batch_step;
        }
#pragma unroll 1
        for (Index k = tile.first; k < tile.end; k += BK, ring.step()) {
            const Place step = (ALONG_K ? operand.inner : operand.outer).at(k);
            wait_for_phase(ring.empty(), ring.parity ^ 1);
            if (leads) arrive_expecting(ring.full(), STAGE_BYTES);
#pragma unroll
            for (int own = 0; own < OWN; own++) {
                const u32 box = first + own * LOADERS;
                const u32 to =
                    ring.shared + ring.stage * STAGE_BYTES + (OPERAND == A ? 0 : A_BYTES);
                const Place &inner = ALONG_K ? step : places[own];
                const Place &outer = ALONG_K ? places[own] : step;
                if (box >= BOXES) break;
                if constexpr (IM2COL)
                    load_im2col<SHARED>(to + box * BOX_BYTES, map, ring.full(), inner.at, outer.at);
                else
                    load_tiled<SHARED>(to + box * BOX_BYTES, map, ring.full(), (inner + outer).at);
            }
        }
    }
}

// Writes a warpgroup's sums for one box of the result, in the swizzle that the TMA expects.
template <class Out> INLINE void fill_box(char* box, const float* sums, float alpha) {
    const u32 lane = threadIdx.x % 32, top = threadIdx.x / 32 % 4 * 16;
    if constexpr (sizeof(Out) == 2) {
        const u32 own = (top + lane % 16) * LINE + (lane / 16 ^ lane % 8) * 16;
#pragma unroll
        for (int part = 0; part < 4; part++, sums += 8) {
            u32 pairs[4];
#pragma unroll
            for (int at = 0; at < 4; at++)
                pairs[at] = pair_of(Out(), alpha * sums[2 * at], alpha * sums[2 * at + 1]);
            write_matrices(shared_address(box) + (own ^ part * 32), pairs);
        }
    } else {
        const u32 own = (top + lane / 4) * LINE + (lane % 4 * 8 ^ lane / 4 * 16);
#pragma unroll
        for (int at = 0; at < 8; at++) {
            const Pack<float, 2> pair = {{alpha * sums[2 * at], alpha * sums[2 * at + 1]}};
            char* const to = box + (own ^ at / 2 * 32) + at % 2 * 8 * LINE;
            write_pack<STORE_LOCAL>((Pack<float, 2>*)to, pair);
        }
    }
}

INLINE void store_box(u32 from, const TensorMap& map, Place inner, Place outer) {
    if (C_IM2COL) store_im2col(from, map, inner.at[0], outer.at);
    else store_tiled(from, map, (inner + outer).at);
}

INLINE void consume(Ring ring, char* shared, const TensorMap& map, const Work& work, float alpha) {
    constexpr int COLUMNS = LINE / sizeof(OUT), FIRST_TURN = 8;
    const u32 group = __shfl_sync(~0u, threadIdx.x / 128, 0), team = group / (THREADS / 128);
    // Each of a warpgroup's first threads stores one of its boxes.
    const u32 own = threadIdx.x % 128, top = group % (THREADS / 128) * DOWN * BOX;
    const auto release = [](u32 empty) {
        if (threadIdx.x % 32 >= CLUSTER) return;
        if (CLUSTER == 1) arrive(empty);
        else arrive_in_block(threadIdx.x % 32, empty);
    };
    u32 slot = 0, turn = 0;
    for (Index number = blockIdx.x / CLUSTER; number < work.count; number += gridDim.x / CLUSTER) {
        const Tile tile(work, number);
        if (TEAMS > 1 && turn++ % 2 != team) {
            ring.skip((tile.end - tile.first + BK - 1) / BK);
            continue;
        }
        // A parity tells only two phases apart, so a team must not look at the ring too early.
        if (TEAMS > 1 && turn > 1) meet(FIRST_TURN + team, CONSUMERS);
        Sums sums = {};
        sums.wait_for_products_but<0>();
        Index k = tile.first;
        u32 last = 0;
#pragma unroll 1
        do {
            wait_for_phase(ring.full(), ring.parity);
            sums.add_products(shared + ring.stage * STAGE_BYTES);
            sums.wait_for_products_but<1>();
            if (k > tile.first) release(last);
            last = ring.empty();
            ring.step();
        } while ((k += BK) < tile.end);
        if (TEAMS > 1 && number + gridDim.x / CLUSTER < work.count)
            pass(FIRST_TURN + (team ^ 1), CONSUMERS);
        const auto row = [&](u32 box) { return tile.row + top + box * COLUMNS / BN * BOX; };
        const auto column = [&](u32 box) { return tile.column + box * COLUMNS % BN; };
        const Place inner = work.c.inner.at(column(own));
        Place outer = work.c.outer.at(row(own));
        outer.at[3] += tile.layer * work.c.batch_step;
        sums.wait_for_products_but<0>();
        release(last);

#pragma unroll
        for (u32 box = 0; box < DOWN * BN / COLUMNS; box++) {
            if (row(box) >= work.c.outer.axis.end || column(box) >= work.c.inner.axis.end) continue;
            char* const from = shared + FIRST_SLOT + (group * SLOTS + slot++ % SLOTS) * BOX_BYTES;
            if (own < 32) wait_for_stores_but<SLOTS - 1>();
            meet(1 + group, 128);
            fill_box<OUT>(from, sums.at + box * COLUMNS / 2, alpha);
            publish_to_copies();
            meet(1 + group, 128);
            if (own == box) store_box(shared_address(from), map, inner, outer);
#pragma unroll 1
            for (Index gap = 1; GAPS && own == box && gap < work.gaps.axis.end; gap++)
                store_box(ring.shared + ZEROS, map, inner + work.gaps.at(gap), outer);
            if (own < 32) end_group_of_stores();
        }
    }
    if (own < 32) wait_for_stores_but<0>();
}

extern "C" __global__ void __launch_bounds__(CONSUMERS + 128, 1)
persistent(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
           const __grid_constant__ TensorMap c, const __grid_constant__ Work work, float alpha) {
    extern __shared__ __attribute__((aligned(1024))) char shared[];
    const Ring ring = {shared_address(shared), 0, 0};
    if (threadIdx.x < STAGES) {
        const Ring own = {ring.shared, threadIdx.x, 0};
        make_barrier(own.full(), 1);
        make_barrier(own.empty(), CLUSTER * THREADS / 32);
    }
    for (u32 at = threadIdx.x; GAPS && at < BOX_BYTES / 8; at += blockDim.x)
        ((u64*)(shared + ZEROS))[at] = 0;
    publish_to_copies();
    if (threadIdx.x == 32) prefetch_map(a), prefetch_map(b), prefetch_map(c);
    if (CLUSTER > 1) meet_cluster();
    else __syncthreads();
    wait_for_last_launch();
    let_next_launch_start();

    // With three warpgroups of consumers, an even share of the registers would not hold their sums.
    const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp >= CONSUMERS / 32) {
        if (CONSUMERS == 384) shrink_registers<32>();
        if (is_elected()) {
            if (warp % 4 < 2)
                produce<A, BM, A_ALONG_K, A_IM2COL, A_SHARED>(ring, a, work, warp % 2);
            else
                produce<B, BN, B_ALONG_K, B_IM2COL, B_SHARED>(ring, b, work, warp % 2);
        }
        __syncwarp();
        if (CLUSTER > 1) leave_cluster();
    } else {
        if (CONSUMERS == 384) grow_registers<160>();
        consume(ring, shared, c, work, alpha);
        __syncwarp();
        if (CLUSTER > 1) leave_cluster();
    }
}
