// This goes before cores.hip on gfx908, whose bf16 instruction takes half as many products as that
// of later CDNA.

template <class Factors, class Sums> INLINE Sums multiply_in_halves(Factors a, Factors b, Sums sums) {
    typedef short Pair __attribute__((vector_size(4)));
    sums = __builtin_amdgcn_mfma_f32_16x16x8bf16((Pair{a[0], a[1]}), (Pair{b[0], b[1]}), sums, 0, 0, 0);
    return __builtin_amdgcn_mfma_f32_16x16x8bf16((Pair{a[2], a[3]}), (Pair{b[2], b[3]}), sums, 0, 0, 0);
}
#undef __builtin_amdgcn_mfma_f32_16x16x16bf16_1k
// cores.hip passes both factors as one macro argument.
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(factors, sums, ...) multiply_in_halves(factors, sums)

