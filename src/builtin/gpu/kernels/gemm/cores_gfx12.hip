// The interface of cores.hip, for RDNA 4. Unlike on RDNA 3, the two halves of a warp hold different
// products of each row, and different halves of the rows of the sums.

constexpr int WARP = 32, DEPTH = 16, HELD = 8;
typedef Pack<T, 8> Fragment;
typedef float Held __attribute__((vector_size(4 * HELD)));

template <int OPERAND, bool ALONG_K> INLINE u32 own_spot(u32 lane) {
    return spot<ALONG_K>(lane % 16, lane / 16 * 8);
}

template <int OPERAND, bool ALONG_K> INLINE Fragment fragment(const char* tile, u32 own) {
    if constexpr (ALONG_K) return read_pack<LOAD_LOCAL>((const Fragment*)(tile + own));
    Fragment gathered;
#pragma unroll
    for (int k = 0; k < 8; k++) gathered.at[k] = *(const T*)moved(tile, own, spot<false>(0, k));
    return gathered;
}

#define MULTIPLY(Element, Number, instruction)                                           \
    INLINE void multiply(Element, float* sums, const Fragment& a, const Fragment& b) {   \
        typedef Number Factors __attribute__((vector_size(sizeof(Fragment))));           \
        Held held;                                                                       \
        _Pragma("unroll") for (int at = 0; at < HELD; at++) held[at] = sums[at];         \
        held = instruction(same_bits<Factors>(a), same_bits<Factors>(b), held);          \
        _Pragma("unroll") for (int at = 0; at < HELD; at++) sums[at] = held[at];         \
    }
MULTIPLY(FP16, _Float16, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12)
MULTIPLY(BF16, short, __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12)

INLINE u32 held_row(int at, u32 lane) { return lane / 16 * 8 + at; }
INLINE u32 held_column(int, u32 lane) { return lane % 16; }
