// The engine in which each warp multiplies WM rows by WN columns on the matrix cores.
#if ENGINE == ENGINE_mma || ENGINE == ENGINE_mfma || ENGINE == ENGINE_wmma

// A warp reads the fewest fragments if its part is nearly square.
constexpr int AREA = SUMS * WARP, WM = AREA >= 2048 ? 64 : least(32, AREA / 16);
constexpr int WN = least(AREA / WM, BN);
constexpr int DOWN = AREA / WN / 16, ACROSS = WN / 16;
constexpr int LAG = 0;

struct Sums {
    float at[SUMS];

    INLINE static u32 lane() { return threadIdx.x % WARP; }
    INLINE static u32 first_row() { return threadIdx.x / WARP / (BN / WN) * DOWN * 16; }
    INLINE static u32 first_column() { return threadIdx.x / WARP % (BN / WN) * WN; }
    INLINE static u32 row(int at) {
        return first_row() + at / HELD / ACROSS * 16 + held_row(at % HELD, lane());
    }
    INLINE static u32 column(int at) {
        return first_column() + at / HELD % ACROSS * 16 + held_column(at % HELD, lane());
    }

    template <int OPERAND, bool ALONG_K, int COUNT>
    INLINE static void read(Fragment (&fragments)[COUNT], const char* tile, u32 first, int k) {
        const u32 own = moved(own_spot<OPERAND, ALONG_K>(lane()), spot<ALONG_K>(first, 0));
#pragma unroll
        for (int at = 0; at < COUNT; at++) {
            const u32 by = spot<ALONG_K>(at * 16, k);
            fragments[at] = fragment<OPERAND, ALONG_K>(tile + by / LINE * LINE, own ^ by % LINE);
        }
    }

    INLINE void add_products(const char* stage) {
#pragma unroll
        for (int k = 0; k < BK; k += DEPTH) {
            Fragment a[DOWN], b[ACROSS];
            read<A, A_ALONG_K>(a, stage, first_row(), k);
            read<B, B_ALONG_K>(b, stage + A_BYTES, first_column(), k);
#pragma unroll
            for (int m = 0; m < DOWN; m++)
#pragma unroll
                for (int n = 0; n < ACROSS; n++)
                    multiply(T(), at + (m * ACROSS + n) * HELD, a[m], b[n]);
        }
    }

    template <int> INLINE void wait_for_products_but() {}
};

#endif
