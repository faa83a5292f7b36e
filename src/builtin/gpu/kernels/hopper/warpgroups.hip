// Hopper's engine. A warpgroup of 128 threads has the matrix cores multiply 64 rows by all BN
// columns asynchronously, straight from shared memory.
#if ENGINE == ENGINE_wgmma

constexpr int DOWN = BM / 64 / (THREADS / 128), HELD = BN / 2;
// The rounds that may still be multiplying when the next begins.
constexpr int LAG = STAGES > 3;

// The columns of one instruction. The assembler wants it to fit an even share of the registers.
#define SPAN (BN == 256 && THREADS == 384 ? 128 : BN)

// The tests' emulator has its own version of these instructions.
#ifndef FINDDB_EMULATED
#define NAME_OF_FP16 "f16"
#define NAME_OF_BF16 "bf16"
#define JOINED(first, second) first##second
#define NAME_OF(type) JOINED(NAME_OF_, type)

#define TEN(tens) "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" \
    #tens "6,%" #tens "7,%" #tens "8,%" #tens "9,"
#define BOUND_4(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
#define BOUND_16(at) BOUND_4(at), BOUND_4(at + 4), BOUND_4(at + 8), BOUND_4(at + 12)
#define BOUND_32(at) BOUND_16(at), BOUND_16(at + 16)
#define THIRTY TEN() TEN(1) TEN(2)
#define SIXTY THIRTY TEN(3) TEN(4) TEN(5)
#if SPAN == 8
#define SIZE "m64n8k16"
#define OPERANDS "{%0,%1,%2,%3}, %4, %5, 1, 1, 1, %6, %7;"
#define BOUND BOUND_4(0)
#elif SPAN == 16
#define SIZE "m64n16k16"
#define OPERANDS "{%0,%1,%2,%3,%4,%5,%6,%7}, %8, %9, 1, 1, 1, %10, %11;"
#define BOUND BOUND_4(0), BOUND_4(4)
#elif SPAN == 32
#define SIZE "m64n32k16"
#define OPERANDS "{" TEN() "%10,%11,%12,%13,%14,%15}, %16, %17, 1, 1, 1, %18, %19;"
#define BOUND BOUND_16(0)
#elif SPAN == 64
#define SIZE "m64n64k16"
#define OPERANDS "{" THIRTY "%30,%31}, %32, %33, 1, 1, 1, %34, %35;"
#define BOUND BOUND_32(0)
#elif SPAN == 128
#define SIZE "m64n128k16"
#define OPERANDS "{" SIXTY "%60,%61,%62,%63}, %64, %65, 1, 1, 1, %66, %67;"
#define BOUND BOUND_32(0), BOUND_32(32)
#elif SPAN == 192
#define SIZE "m64n192k16"
#define OPERANDS "{" SIXTY TEN(6) TEN(7) TEN(8) \
    "%90,%91,%92,%93,%94,%95}, %96, %97, 1, 1, 1, %98, %99;"
#define BOUND BOUND_32(0), BOUND_32(32), BOUND_32(64)
#else
#define SIZE "m64n256k16"
#define OPERANDS "{" SIXTY TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) \
    "%120,%121,%122,%123,%124,%125,%126,%127}, %128, %129, 1, 1, 1, %130, %131;"
#define BOUND BOUND_32(0), BOUND_32(32), BOUND_32(64), BOUND_32(96)
#endif

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void start_product(float* sums, u64 a, u64 b) {
    asm volatile("wgmma.mma_async.sync.aligned." SIZE ".f32." NAME_OF(T) "." NAME_OF(T) " " OPERANDS
                 : BOUND : "l"(a), "l"(b), "n"(A_ALONG_K ? 0 : 1), "n"(B_ALONG_K ? 0 : 1));
}
INLINE void end_group_of_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <int GROUPS> INLINE void wait_for_groups_but(float* sums) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(GROUPS) : "memory");
    // Keeps the compiler from reading a sum before the wait.
#pragma unroll
    for (int at = 0; at < (GROUPS > 0 ? 0 : SUMS); at++)
        asm volatile("" : "+f"(sums[at]) :: "memory");
}
#endif

// Builds a wgmma matrix descriptor: a 128-byte swizzle, groups of 8 lines, and BK lines from one
// block of 64 rows to the next.
INLINE u64 descriptor(const char* start) {
    const u64 layout = 1ull << 62 | (u64)(8 * LINE / 16) << 32 | (u64)(BK * LINE / 16) << 16;
    return layout | shared_address(start) / 16 % (1 << 14);
}

struct Sums {
    float at[SUMS];

    INLINE static u32 first_row() { return threadIdx.x % THREADS / 128 * DOWN * 64; }
    INLINE static u32 row(int at) {
        const u32 own = threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4;
        return first_row() + at / HELD * 64 + own + at / 2 % 2 * 8;
    }
    INLINE static u32 column(int at) { return at % HELD / 4 * 8 + threadIdx.x % 4 * 2 + at % 2; }

    INLINE void add_products(const char* stage) {
        // The shuffle shows the compiler that the descriptor is uniform across the warp.
        const u32 first = __shfl_sync(~0u, first_row(), 0);
        const u64 a = descriptor(stage + first * LINE), b = descriptor(stage + A_BYTES);
        begin_products();
#pragma unroll
        for (int k = 0; k < BK; k += 16)
#pragma unroll
            for (int m = 0; m < DOWN; m++)
#pragma unroll
                for (int n = 0; n < BN; n += SPAN)
                    start_product(at + m * HELD + n / 2, a + spot<A_ALONG_K>(m * 64, k) / 16,
                                  b + spot<B_ALONG_K>(n, k) / 16);
        end_group_of_products();
    }

    template <int ROUNDS> INLINE void wait_for_products_but() { wait_for_groups_but<ROUNDS>(at); }
};

#endif
