// A contraction in tiles. A block computes BM by BN of C, BK products at a time, and each of its
// threads keeps TM by TN sums in registers.
//
// OUT                    the type of C: T, or Sum for partial sums
// PADDED                 some of A lies outside its window and counts as zero
// A_ALONG_K, B_ALONG_K   neighbouring threads load along k, not along m or n
// A_PACK, B_PACK         elements in one load: 1 or 4
// STORE                  how C is written

#define PACKS_ALONG_M 0
#define PACKS_ALONG_N 1
#define SINGLY 2
#define ATOMICALLY 3

constexpr int M_THREADS = BM / TM, N_THREADS = BN / TN, THREADS = M_THREADS * N_THREADS;

// Splitting k into digits is costly, so a block does it once for all its threads, and fills half of
// a ring buffer of offsets at a time. Every block has at least RING / 2 threads.
constexpr int RING = 128;
struct alignas(16) Step { Index a, b, window, exists; };

// Returns the offset of line `k` in a shared tile. The padding keeps transposing stores free of
// bank conflicts. If a and b have no bit in common, the offset of a + b is the sum of their
// offsets.
__host__ INLINE constexpr int line(int width, int k) { return k * (width + 4) + k / 8 * 8; }

// Keeps a number in a register. NVRTC would otherwise recompute it for every use.
INLINE int opaque(int number) {
#ifdef __CUDA_ARCH__
    asm("" : "+r"(number));
#endif
    return number;
}

constexpr int A_TILE = line(BM, BK), BOTH_TILES = A_TILE + line(BN, BK);

// Loaded elements stay packed in words until they are needed, so that unpacking does not stall on
// the load.
template <int COUNT> struct Loaded { typedef Pack<u32, COUNT * sizeof(T) / 4> Bits; };
template <> struct Loaded<1> { typedef Pack<T, 1> Bits; };

// One thread's share in moving tiles of an operand, through registers, to shared memory.
// A row is a value of m for A, and of n for B.
template <int OPERAND, int WIDTH, int PACK, bool ALONG_K> struct Loader {
    typedef typename Loaded<PACK>::Bits Bits;
    static constexpr int ROW_PACK = ALONG_K ? 1 : PACK, K_PACK = ALONG_K ? PACK : 1;
    static constexpr int ROW_PACKS = WIDTH / ROW_PACK, K_PACKS = BK / K_PACK;
    static constexpr int K_LANES = least(K_PACKS, ALONG_K ? 8 : THREADS / least(ROW_PACKS, 32));
    static constexpr int ROW_LANES = least(ROW_PACKS, THREADS / K_LANES);
    static constexpr int ROWS = ROW_PACKS / ROW_LANES, KS = K_PACKS / K_LANES;

    Index offsets[ROWS], windows[ROWS];
    Bits loaded[KS][ROWS];

    INLINE static bool idle() {
        return ROW_LANES * K_LANES < THREADS && threadIdx.x >= ROW_LANES * K_LANES;
    }
    INLINE static u32 first_row() {
        return (ALONG_K ? threadIdx.x / K_LANES : threadIdx.x % ROW_LANES) * ROW_PACK;
    }
    INLINE static u32 first_k() {
        return (ALONG_K ? threadIdx.x % K_LANES : threadIdx.x / ROW_LANES) * K_PACK;
    }

    // Rows past the end repeat the last one. Their sums are never stored.
    template <class Rows> INLINE void aim(Place origin, const Rows& rows, Index first, Index end) {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            Index index = first + first_row() + row * ROW_LANES * ROW_PACK;
            Place place = advance(origin, rows, least(index, end - ROW_PACK));
            offsets[row] = place.at[OPERAND];
            windows[row] = place.at[WINDOW];
        }
    }

    INLINE void load(const T* source, const Shape& shape, const Step* steps) {
        if (idle()) return;
#pragma unroll
        for (int k = 0; k < KS; k++) {
            const Step step = steps[first_k() + k * K_LANES * K_PACK];
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                bool exists = step.exists;
                if (OPERAND == A && PADDED) exists &= in_window(shape, windows[row] + step.window);
                Index offset = offsets[row] + (OPERAND == A ? step.a : step.b);
                loaded[k][row] = Bits();
                if (exists) loaded[k][row] = read_pack<LOAD_GLOBAL>((Bits*)(source + offset));
            }
        }
    }

    INLINE void share(Sum* tile) const {
        if (idle()) return;
        tile += line(WIDTH, first_k()) + first_row();
#pragma unroll
        for (int k = 0; k < KS; k++)
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                Pack<T, PACK> elements = same_bits<Pack<T, PACK>>(loaded[k][row]);
                Pack<Sum, PACK> values;
                Sum* to = tile + line(WIDTH, k * K_LANES * K_PACK) + row * ROW_LANES * ROW_PACK;
#pragma unroll
                for (int at = 0; at < PACK; at++) {
                    values.at[at] = widen(elements.at[at]);
                    if (ALONG_K) to[line(WIDTH, at)] = values.at[at];
                }
                if (!ALONG_K) write_pack<STORE_LOCAL>((Pack<Sum, PACK>*)to, values);
            }
    }
};

// Fills half of the ring with the offsets of k, starting at `first + done`.
INLINE void fill_ring(Step* ring, const Shape& shape, Index first, Index done, Index end) {
    if (threadIdx.x >= RING / 2) return;
    Index k = first + done + threadIdx.x;
    Place place = advance(Place(), shape.k, k < end ? k : 0);
    ring[done % RING + threadIdx.x] = Step{place.at[A], place.at[B], place.at[WINDOW], k < end};
}

// One thread's sums. It owns runs of four rows and four columns, spread over the tile.
struct Sums {
    Sum at[TM][TN];

    // Threads that are one or two apart read the same words, which halves shared memory traffic.
    static constexpr int M_LANES = least(M_THREADS, 8);
    INLINE static u32 m_lane() {
        return threadIdx.x / 2 % M_LANES + threadIdx.x / (M_LANES * N_THREADS) * M_LANES;
    }
    INLINE static u32 n_lane() {
        return threadIdx.x % 2 + threadIdx.x / (2 * M_LANES) % (N_THREADS / 2) * 2;
    }
    INLINE static u32 row(int m, u32 lane = m_lane()) {
        return (m / 4 * M_THREADS + lane) * 4 + m % 4;
    }
    INLINE static u32 column(int n, u32 lane = n_lane()) {
        return (n / 4 * N_THREADS + lane) * 4 + n % 4;
    }

    // The pointers are to this thread's first runs in the two tiles.
    INLINE void add_products(const Pack<Sum, 4>* a_runs, const Pack<Sum, 4>* b_runs) {
#pragma unroll
        for (int k = 0; k < BK; k++) {
            Pack<Sum, 4> a[TM / 4], b[TN / 4];
#pragma unroll
            for (int m = 0; m < TM / 4; m++)
                a[m] = read_pack<LOAD_LOCAL>(a_runs + line(BM, k) / 4 + m * M_THREADS);
#pragma unroll
            for (int n = 0; n < TN / 4; n++)
                b[n] = read_pack<LOAD_LOCAL>(b_runs + line(BN, k) / 4 + n * N_THREADS);
#pragma unroll
            for (int m = 0; m < TM; m++)
#pragma unroll
                for (int n = 0; n < TN; n++) at[m][n] += a[m / 4].at[m % 4] * b[n / 4].at[n % 4];
        }
    }
};

// A block's tile of C.
struct Output {
    OUT* c;
    Place origin;
    Index first_row, first_column;
    Sum alpha, beta;

    template <int COUNT> INLINE void put(Index offset, const Sum (&sums)[COUNT]) const {
#if STORE == ATOMICALLY
        atomicAdd(c + offset, alpha * sums[0]);
#else
        Pack<OUT, COUNT> pack = {};
        if (beta != 0) pack = read_pack<LOAD_GLOBAL>((const Pack<OUT, COUNT>*)(c + offset));
#pragma unroll
        for (int at = 0; at < COUNT; at++)
            narrow(pack.at[at], alpha * sums[at] + beta * widen(pack.at[at]));
        write_pack<STORE_GLOBAL>((Pack<OUT, COUNT>*)(c + offset), pack);
#endif
    }

    INLINE void store_packs(const Shape& shape, const Sums& sums) const {
        constexpr int DOWN = STORE == PACKS_ALONG_M, ACROSS = !DOWN;
#pragma unroll
        for (int m = 0; m < TM; m += DOWN ? 4 : 1) {
            Index row = first_row + Sums::row(m);
            if (row >= shape.m.end) return;
            Place place = advance(origin, shape.m, row);
#pragma unroll
            for (int n = 0; n < TN; n += ACROSS ? 4 : 1) {
                Index column = first_column + Sums::column(n);
                Sum run[4];
#pragma unroll
                for (int at = 0; at < 4; at++) run[at] = sums.at[m + at * DOWN][n + at * ACROSS];
                if (column < shape.n.count.size) put(advance(place, shape.n, column).at[C], run);
            }
        }
    }

    // Columns are staged in shared memory, so that the global stores coalesce.
    INLINE void store_singly(const Shape& shape, const Sums& sums, Sum* stage) const {
        constexpr int ROW_LANES = least(BM, THREADS), COLUMN_LANES = THREADS / ROW_LANES;
        const u32 own_row = threadIdx.x % ROW_LANES;
        Place places[BM / ROW_LANES];
#pragma unroll
        for (int row = 0; row < BM; row += ROW_LANES)
            places[row / ROW_LANES] =
                advance(origin, shape.m, least<Index>(first_row + own_row + row, shape.m.end - 1));
#pragma unroll
        for (int n = 0; n < TN; n++) {
#pragma unroll
            for (int m = 0; m < TM; m++) stage[Sums::n_lane() * BM + Sums::row(m)] = sums.at[m][n];
            __syncthreads();
#pragma unroll 1
            for (u32 lane = threadIdx.x / ROW_LANES; lane < N_THREADS; lane += COLUMN_LANES) {
                Index column = first_column + Sums::column(n, lane);
#pragma unroll
                for (int row = 0; row < BM; row += ROW_LANES) {
                    const Sum sum[] = {stage[lane * BM + own_row + row]};
                    if (first_row + own_row + row < shape.m.end && column < shape.n.count.size)
                        put(advance(places[row / ROW_LANES], shape.n, column).at[C], sum);
                }
            }
            __syncthreads();
        }
    }
};

// Each of `count` slices sums `depth` products, and writes `c_step` further into C than the last.
struct Split { Index count, depth, c_step; };

// NVRTC uses as many registers as it may, so the launch bounds state the wanted occupancy: the most
// threads that leave registers for the sums and for the rows that a thread loads.
#ifdef __CUDA_ARCH__
constexpr bool MANY_ROWS = sizeof(Sums) == 256 && BK == 8 && BM + BN > THREADS && THREADS < 256;
constexpr int RESIDENT = sizeof(Sums) > 256 || WIDE ? 256 : MANY_ROWS ? 384 : 512;
#define BOUNDS __launch_bounds__(THREADS, RESIDENT / THREADS)
#else
#define BOUNDS MAX_THREADS(THREADS)
#endif

extern "C" __global__ void BOUNDS tile(const T* __restrict__ a, const T* __restrict__ b, OUT* c,
                                       Shape given, Place origin, Split split, Sum alpha,
                                       Sum beta) {
    static_assert(THREADS >= RING / 2 && N_THREADS * BM <= 2 * BOTH_TILES, "the tile is unfit");
    __shared__ Pack<Sum, 4> storage[2 * BOTH_TILES / 4];
    __shared__ Step ring[RING];
    Sum* const tiles = (Sum*)storage;
    const Shape shape = SHAPE_OR(given);

    // Blocks that run together share rows of A, which is the larger operand in a convolution.
    const Index across = (shape.n.count.size + BN - 1) / BN;
    const Index down = (shape.m.end - shape.m.first + BM - 1) / BM;
    const Index first_column = block_index() % across * BN;
    const Index first_row = shape.m.first + block_index() / across % down * BM;
    Index slice = block_index() / across / down;
    origin = advance(origin, shape.batch, take(slice, shape.batch.count));
    if (slice >= split.count) return;
    origin.at[C] += slice * split.c_step;
    const Index first = least(shape.k.first + slice * split.depth, shape.k.end);
    const Index end = least(first + split.depth, shape.k.end);

    Loader<A, BM, A_PACK, A_ALONG_K> a_loader;
    Loader<B, BN, B_PACK, B_ALONG_K> b_loader;
    a_loader.aim(origin, shape.m, first_row, shape.m.end);
    b_loader.aim(origin, shape.n, first_column, shape.n.count.size);
    fill_ring(ring, shape, first, 0, end);
    __syncthreads();
    a_loader.load(a, shape, ring);
    b_loader.load(b, shape, ring);

    // The tiles are double-buffered, so one barrier per round is enough.
    Sums sums = {};
    const int a_runs = opaque(Sums::row(0)), b_runs = opaque(A_TILE + Sums::column(0));
#pragma unroll 1
    for (Index done = 0; done < end - first; done += BK) {
        Sum* buffer = tiles + (int)(done / BK % 2) * BOTH_TILES;
        a_loader.share(buffer);
        b_loader.share(buffer + A_TILE);
        const Index next = done + BK;
        if (next % (RING / 2) == 0) fill_ring(ring, shape, first, next, end);
        __syncthreads();
        if (next < end - first) {
            a_loader.load(a, shape, ring + next % RING);
            b_loader.load(b, shape, ring + next % RING);
        }
        sums.add_products((Pack<Sum, 4>*)(buffer + a_runs), (Pack<Sum, 4>*)(buffer + b_runs));
    }

    const Output output = {c, origin, first_row, first_column, alpha, beta};
#if STORE == PACKS_ALONG_M || STORE == PACKS_ALONG_N
    output.store_packs(shape, sums);
#else
    __syncthreads();
    output.store_singly(shape, sums, tiles);
#endif
}
