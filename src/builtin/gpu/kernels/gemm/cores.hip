// Both vendors' matrix cores behind one interface: a warp of WARP threads adds DEPTH products to
// 16 by 16 sums, of which each thread holds HELD.
//
// Fragment                    a thread's part of 16 rows by DEPTH products
// own_spot<OPERAND, ALONG_K>  where in a tile a thread's part of the first fragment starts
// fragment<OPERAND, ALONG_K>  reads the fragment whose part starts at a spot
// multiply, held_row, held_column

#if ENGINE == ENGINE_mma

constexpr int WARP = 32, DEPTH = 32 / sizeof(T), HELD = 8;
// A fragment is four matrices of 8 rows by 16 bytes. B's are ordered by k first, because one
// instruction takes 8 of its rows.
struct Fragment { u32 at[4]; };

template <int OPERAND, bool ALONG_K>
INLINE constexpr u32 spot_in_matrix(u32 matrix, u32 row, u32 k) {
    const u32 lower = OPERAND == A ? matrix % 2 : matrix / 2;
    const u32 later = OPERAND == A ? matrix / 2 : matrix % 2;
    return spot<ALONG_K>(lower * 8 + row, later * DEPTH / 2 + k);
}

template <int OPERAND, bool ALONG_K> INLINE u32 own_spot(u32 lane) {
    if (!ALONG_K && sizeof(T) == 4) return spot<false>(lane / 4, lane % 4);
    return spot_in_matrix<OPERAND, ALONG_K>(lane / 8, ALONG_K * (lane % 8), !ALONG_K * (lane % 8));
}

template <int OPERAND, bool ALONG_K> INLINE Fragment fragment(const char* tile, u32 own) {
    Fragment f;
    if constexpr (ALONG_K) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                     : "r"(shared_address(tile + own)));
    } else if constexpr (sizeof(T) == 2) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                     : "r"(shared_address(tile + own)));
    } else {
#pragma unroll
        for (int at = 0; at < 4; at++)
            f.at[at] = *(const u32*)moved(tile, own, spot_in_matrix<OPERAND, false>(at, 0, 0));
    }
    return f;
}

#define MULTIPLY(Element, instruction)                                                          \
    INLINE void multiply(Element, float* sums, const Fragment& a, const Fragment& b) {          \
        _Pragma("unroll") for (int half = 0; half < 2; half++, sums += 4)                       \
            asm("mma.sync.aligned." instruction                                                 \
                " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"              \
                : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                    \
                : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[2 * half]),  \
                  "r"(b.at[2 * half + 1]));                                                     \
    }
MULTIPLY(FP16, "m16n8k16.row.col.f32.f16.f16.f32")
MULTIPLY(BF16, "m16n8k16.row.col.f32.bf16.bf16.f32")
MULTIPLY(FP32, "m16n8k8.row.col.f32.tf32.tf32.f32")

INLINE u32 held_row(int at, u32 lane) { return lane / 4 + at / 2 % 2 * 8; }
INLINE u32 held_column(int at, u32 lane) { return at / 4 * 8 + lane % 4 * 2 + at % 2; }

#elif ENGINE == ENGINE_mfma || ENGINE == ENGINE_wmma

// A thread holds OWN consecutive values of k for one row. On RDNA, the two halves of a warp hold
// the same fragment.
constexpr bool IS_CDNA = ENGINE == ENGINE_mfma;
constexpr int WARP = IS_CDNA ? 64 : 32, HELD = 256 / WARP;
constexpr int OWN = IS_CDNA ? 8 / sizeof(T) : 16, DEPTH = IS_CDNA ? 4 * OWN : 16;
typedef Pack<T, OWN> Fragment;

template <int OPERAND, bool ALONG_K> INLINE u32 own_spot(u32 lane) {
    return spot<ALONG_K>(lane % 16, IS_CDNA ? lane / 16 * OWN : 0);
}

template <int OPERAND, bool ALONG_K> INLINE Fragment fragment(const char* tile, u32 own) {
    constexpr int RUN = ALONG_K ? least(OWN, 8) : 1;
    Pack<Pack<T, RUN>, OWN / RUN> runs;
#pragma unroll
    for (int k = 0; k < OWN; k += RUN)
        runs.at[k / RUN] =
            read_pack<LOAD_LOCAL>((const Pack<T, RUN>*)moved(tile, own, spot<ALONG_K>(0, k)));
    return same_bits<Fragment>(runs);
}

typedef float Held __attribute__((vector_size(4 * HELD)));
typedef _Float16 Halves __attribute__((vector_size(sizeof(Fragment))));
typedef short Shorts __attribute__((vector_size(sizeof(Fragment))));

#define FACTORS(Type) same_bits<Type>(a), same_bits<Type>(b)

#if ENGINE == ENGINE_wmma
INLINE Held product(FP16, Held sums, Fragment a, Fragment b) {
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(FACTORS(Halves), sums);
}
INLINE Held product(BF16, Held sums, Fragment a, Fragment b) {
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(FACTORS(Shorts), sums);
}
INLINE u32 held_row(int at, u32 lane) { return 2 * at + lane / 16; }
#else
INLINE Held product(FP16, Held sums, Fragment a, Fragment b) {
    return __builtin_amdgcn_mfma_f32_16x16x16f16(FACTORS(Halves), sums, 0, 0, 0);
}
INLINE Held product(BF16, Held sums, Fragment a, Fragment b) {
    return __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(FACTORS(Shorts), sums, 0, 0, 0);
}
INLINE Held product(FP32, Held sums, Fragment a, Fragment b) {
    typedef float Floats __attribute__((vector_size(8)));
    const Floats x = same_bits<Floats>(a), y = same_bits<Floats>(b);
#if TF32 && defined(__gfx942__)
    return __builtin_amdgcn_mfma_f32_16x16x8_xf32(x, y, sums, 0, 0, 0);
#else
    sums = __builtin_amdgcn_mfma_f32_16x16x4f32(x[0], y[0], sums, 0, 0, 0);
    return __builtin_amdgcn_mfma_f32_16x16x4f32(x[1], y[1], sums, 0, 0, 0);
#endif
}
INLINE u32 held_row(int at, u32 lane) { return lane / 16 * 4 + at; }
#endif
INLINE u32 held_column(int, u32 lane) { return lane % 16; }

INLINE void multiply(T element, float* sums, const Fragment& a, const Fragment& b) {
    Held held;
#pragma unroll
    for (int at = 0; at < HELD; at++) held[at] = sums[at];
    held = product(element, held, a, b);
#pragma unroll
    for (int at = 0; at < HELD; at++) sums[at] = held[at];
}

#endif
