// The engine that needs no matrix cores: each thread multiplies TM rows by TN columns.
//
// UNROLL   the runs of products that one pass of the loop spells out
#if ENGINE == ENGINE_lanes

constexpr int TN = SUMS >= 64 ? 8 : 4, TM = SUMS / TN;
constexpr int M_THREADS = BM / TM, N_THREADS = BN / TN;
// RUN is both the width of a read from shared memory and the step along k.
constexpr int RUN = sizeof(T) > 4 ? 2 : 4;
constexpr int LAG = 0;

// A thread's COUNT rows of one operand, for RUN products. LANES threads share the tile's rows.
template <int COUNT, int LANES, bool ALONG_K> struct Factors {
    Pack<T, RUN> runs[COUNT];

    INLINE static constexpr u32 row(int at, u32 lane) {
        return ALONG_K ? at * LANES + lane : (at / RUN * LANES + lane) * RUN + at % RUN;
    }

    INLINE void read(const char* tile, u32 lane, u32 k) {
        const u32 own = spot<ALONG_K>(row(0, lane), 0), first = own ^ k * sizeof(T);
#pragma unroll
        for (int at = 0; at < COUNT; at++) {
            const u32 by = ALONG_K ? spot<true>(row(at, 0), 0)
                                   : spot<false>(row(at / RUN * RUN, 0), at % RUN);
            const char* from = ALONG_K ? moved(tile, first, by) : tile + own + k * LINE + by;
            runs[at] = read_pack<LOAD_LOCAL>((const Pack<T, RUN>*)from);
        }
    }

    INLINE Sum get(int at, int k) const {
        return widen(ALONG_K ? runs[at].at[k] : runs[at / RUN * RUN + k].at[at % RUN]);
    }
};

struct Sums {
    typedef Factors<TM, M_THREADS, A_ALONG_K> OfA;
    typedef Factors<TN, N_THREADS, B_ALONG_K> OfB;
    Sum at[SUMS];

    // Threads that are one or two apart read the same words, which halves shared memory traffic.
    static constexpr int M_LANES = least(M_THREADS, 8);
    INLINE static u32 m_lane() {
        return threadIdx.x / 2 % M_LANES + threadIdx.x / (M_LANES * N_THREADS) * M_LANES;
    }
    INLINE static u32 n_lane() {
        return threadIdx.x % 2 + threadIdx.x / (2 * M_LANES) % (N_THREADS / 2) * 2;
    }
    INLINE static u32 row(int at) { return OfA::row(at % TM, m_lane()); }
    INLINE static u32 column(int at) { return OfB::row(at / TM, n_lane()); }

    INLINE void add_products(const char* stage) {
        constexpr int TOGETHER = UNROLL;
#pragma unroll TOGETHER
        for (u32 first = 0; first < BK; first += RUN) {
            OfA a;
            OfB b;
            a.read(stage, m_lane(), first);
            b.read(stage + A_BYTES, n_lane(), first);
#pragma unroll
            for (int k = 0; k < RUN; k++)
#pragma unroll
                for (int n = 0; n < TN; n++)
#pragma unroll
                    for (int step = 0; step < TM; step++) {
                        // The serpentine order reuses one operand register between consecutive
                        // multiply-adds.
                        const int m = n % 2 ? TM - 1 - step : step;
                        at[n * TM + m] += a.get(m, k) * b.get(n, k);
                    }
        }
    }

    template <int> INLINE void wait_for_products_but() {}
};

#endif
