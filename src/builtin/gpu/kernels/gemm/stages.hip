// Loads tiles of A and B into shared memory, several stages ahead of their use.
//
// BM, BN, THREADS, STAGES   a block's tile, its threads, and the pairs of tiles that it holds
// ENGINE                    what multiplies the tiles
// PADDED                    some of A lies outside its window and counts as zero
// PLAIN_K                   k has one digit, so that no table of steps is needed
// A_ALONG_K, B_ALONG_K      an operand's neighbours lie along k, not along m or n
// A_PACK, B_PACK            the neighbours that may move in one access

#define ENGINE_lanes 0
#define ENGINE_mma 1
#define ENGINE_wgmma 2
#define ENGINE_mfma 3
#define ENGINE_wmma 4

// A tile consists of 128-byte lines, each contiguous along the same index as in global memory. A
// line holds BK values of k for one row, or BK rows for one k. A row is a value of m or n.
constexpr int LINE = 128, BK = LINE / sizeof(T);
constexpr int A_BYTES = BM * LINE, STAGE_BYTES = (BM + BN) * LINE;

// Returns an element's byte offset in a tile. An XOR swizzle permutes the 16-byte chunks over each
// eight lines, which avoids bank conflicts.
template <bool ALONG_K> INLINE constexpr u32 spot(u32 row, u32 k) {
    const u32 line = ALONG_K ? row : row / BK * BK + k, byte = (ALONG_K ? k : row % BK) * sizeof(T);
    return line * LINE + (ALONG_K || ENGINE != ENGINE_lanes ? byte ^ line % 8 * 16 : byte);
}

// Returns the swizzled offset of a sum of two coordinates that have no bit in common, given the
// offset of each.
INLINE u32 moved(u32 from, u32 by) { return (from ^ by % LINE) + by / LINE * LINE; }
// This overload adds to a pointer, so that constant lines become the instruction's immediate
// offset.
template <class Byte> INLINE Byte* moved(Byte* tile, u32 from, u32 by) {
    return tile + (from ^ by % LINE) + by / LINE * LINE;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
constexpr bool HAS_ASYNC_COPY = true;
INLINE u32 shared_address(const void* at) { return (u32)__cvta_generic_to_shared(at); }
// Starts an asynchronous copy, which writes zeros if the source does not exist.
template <int BYTES> INLINE void start_copy(void* to, const void* from, bool exists) {
    const u32 size = exists ? BYTES : 0;
    if constexpr (BYTES > 4 * least(LOAD_GLOBAL, STORE_LOCAL)) {
        start_copy<BYTES / 2>(to, from, exists);
        start_copy<BYTES / 2>((char*)to + BYTES / 2, (const char*)from + BYTES / 2, exists);
    } else if constexpr (BYTES == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                     :: "r"(shared_address(to)), "l"(from), "r"(size));
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;"
                     :: "r"(shared_address(to)), "l"(from), "r"(size), "n"(BYTES));
    }
}
INLINE void end_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int GROUPS> INLINE void wait_for_copies_but() {
    asm volatile("cp.async.wait_group %0;" :: "n"(GROUPS) : "memory");
}
#else
constexpr bool HAS_ASYNC_COPY = false;
template <int BYTES> INLINE void start_copy(void*, const void*, bool) {}
INLINE void end_group_of_copies() {}
template <int GROUPS> INLINE void wait_for_copies_but() {}
#endif

struct alignas(16) Step { Index a, b, window, exists; };

// The range of k from `first` to `end`. Splitting k into digits is costly, so a block does it once
// for all its threads, and fills half of a ring buffer of offsets at a time.
struct Products {
    static constexpr int HALF = 128;
    Step* ring;
    Index first, end;

    INLINE void describe(const Shape& shape, Index done) const {
        if (PLAIN_K || threadIdx.x >= HALF) return;
        const Index k = first + done + threadIdx.x;
        const Place place = advance(Place(), shape.k, k < end ? k : 0);
        const Step step = {place.at[A], place.at[B], place.at[WINDOW], k < end};
        ring[done % (2 * HALF) + threadIdx.x] = step;
    }

    // `done` is a multiple of BK, and `more` is less than BK.
    INLINE Step step(const Shape& shape, Index done, u32 more) const {
        if (!PLAIN_K) return (ring + done % (2 * HALF))[more];
        const Index k = first + done + more;
        const Place place = advance(Place(), shape.k.digits[3], k);
        return {place.at[A], place.at[B], place.at[WINDOW], k < end};
    }
};

// One thread's share in moving an operand's tiles. Without asynchronous copies, a tile waits in
// registers while an earlier one is multiplied.
template <int OPERAND, int WIDTH, int PACK, bool ALONG_K> struct Loader {
    static constexpr int BYTES = PACK * sizeof(T);
    static constexpr bool IS_ASYNC = HAS_ASYNC_COPY && BYTES >= 4;
    typedef typename Words<BYTES>::Bits Bits;
    static constexpr int ROW_PACK = ALONG_K ? 1 : PACK, K_PACK = ALONG_K ? PACK : 1;
    static constexpr int ROW_PACKS = WIDTH / ROW_PACK, K_PACKS = BK / K_PACK;
    static constexpr int K_LANES = ALONG_K ? least(K_PACKS, 16) : THREADS / least(ROW_PACKS, 32);
    static constexpr int ROW_LANES = THREADS / K_LANES;
    static constexpr int ROWS = ROW_PACKS / ROW_LANES, KS = K_PACKS / K_LANES;

    Index offsets[ROWS], windows[ROWS];
    Bits waiting[KS][ROWS];

    INLINE static u32 first_row() {
        return (ALONG_K ? threadIdx.x / K_LANES : threadIdx.x % ROW_LANES) * ROW_PACK;
    }
    INLINE static u32 first_k() {
        return (ALONG_K ? threadIdx.x % K_LANES : threadIdx.x / ROW_LANES) * K_PACK;
    }
    INLINE static Bits* place_in(char* tile, int row, int k) {
        const u32 by = spot<ALONG_K>(row * ROW_LANES * ROW_PACK, k * K_LANES * K_PACK);
        return (Bits*)moved(tile, spot<ALONG_K>(first_row(), first_k()), by);
    }

    // Rows past the end repeat the last one. Their sums are never stored.
    template <class Rows> INLINE void aim(Place origin, const Rows& rows, Index first, Index end) {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const Index index = first + first_row() + row * ROW_LANES * ROW_PACK;
            const Place place = advance(origin, rows, least(index, end - ROW_PACK));
            offsets[row] = place.at[OPERAND];
            windows[row] = place.at[WINDOW];
        }
    }

    INLINE void start(char* tile, const T* source, const Shape& shape, const Products& products,
                      Index done) {
#pragma unroll
        for (int k = 0; k < KS; k++) {
            const Step step = products.step(shape, done, first_k() + k * K_LANES * K_PACK);
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                bool exists = step.exists;
                if (OPERAND == A && PADDED) exists &= in_window(shape, windows[row] + step.window);
                const T* from = source + (Index)(offsets[row] + (OPERAND == A ? step.a : step.b));
                if constexpr (IS_ASYNC) {
                    start_copy<BYTES>(place_in(tile, row, k), from, exists);
                } else {
                    waiting[k][row] = Bits();
                    if (exists) waiting[k][row] = read_pack<LOAD_GLOBAL>((const Bits*)from);
                }
            }
        }
    }

    INLINE void finish(char* tile) const {
#pragma unroll
        for (int k = 0; k < (IS_ASYNC ? 0 : KS); k++)
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                write_pack<STORE_LOCAL>(place_in(tile, row, k), waiting[k][row]);
    }
};

// Each engine has a thread's `Sums`, of which number `at` belongs to `row(at)` and `column(at)`.
constexpr int SUMS = BM * BN / THREADS;
