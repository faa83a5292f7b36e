// Stands in for <hip/hip_bf16.h>, which hipRTC does not have built in and PyTorch's wheels lack.
// A kernel that needs more of it is compiled again with the installed header.
#define FINDDB_INLINE __device__ inline __attribute__((always_inline))

struct __hip_bfloat16 {
    unsigned short __x;

    __hip_bfloat16() = default;
    // This rounds to nearest even.
    FINDDB_INLINE __hip_bfloat16(float value) {
        const unsigned bits = __builtin_bit_cast(unsigned, value);
        __x = value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    FINDDB_INLINE operator float() const { return __builtin_bit_cast(float, (unsigned)__x << 16); }
};

struct alignas(4) __hip_bfloat162 {
    __hip_bfloat16 x, y;
};

#define FINDDB_OPERATOR(op, name)                                                                   \
    FINDDB_INLINE __hip_bfloat16 name(__hip_bfloat16 a, __hip_bfloat16 b) {                         \
        return (float)a op (float)b;                                                                \
    }                                                                                               \
    FINDDB_INLINE __hip_bfloat162 name##2(__hip_bfloat162 a, __hip_bfloat162 b) {                   \
        return {name(a.x, b.x), name(a.y, b.y)};                                                    \
    }                                                                                               \
    FINDDB_INLINE __hip_bfloat16 operator op(__hip_bfloat16 a, __hip_bfloat16 b) { return name(a, b); } \
    FINDDB_INLINE __hip_bfloat162 operator op(__hip_bfloat162 a, __hip_bfloat162 b) { return name##2(a, b); } \
    FINDDB_INLINE __hip_bfloat16& operator op##=(__hip_bfloat16& a, __hip_bfloat16 b) { return a = a op b; } \
    FINDDB_INLINE __hip_bfloat162& operator op##=(__hip_bfloat162& a, __hip_bfloat162 b) { return a = a op b; }
FINDDB_OPERATOR(+, __hadd)
FINDDB_OPERATOR(-, __hsub)
FINDDB_OPERATOR(*, __hmul)
FINDDB_OPERATOR(/, __hdiv)
#undef FINDDB_OPERATOR

FINDDB_INLINE __hip_bfloat16 operator-(__hip_bfloat16 a) { return a.__x ^= 0x8000, a; }
FINDDB_INLINE __hip_bfloat16 __hfma(__hip_bfloat16 a, __hip_bfloat16 b, __hip_bfloat16 c) {
    return __builtin_fmaf(a, b, c);
}
FINDDB_INLINE __hip_bfloat162 __hfma2(__hip_bfloat162 a, __hip_bfloat162 b, __hip_bfloat162 c) {
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
FINDDB_INLINE float __bfloat162float(__hip_bfloat16 value) { return value; }
FINDDB_INLINE __hip_bfloat16 __float2bfloat16(float value) { return value; }
FINDDB_INLINE float2 __bfloat1622float2(__hip_bfloat162 pair) { return make_float2(pair.x, pair.y); }
FINDDB_INLINE __hip_bfloat162 __float22bfloat162_rn(float2 pair) { return {(float)pair.x, (float)pair.y}; }
FINDDB_INLINE float __low2float(__hip_bfloat162 pair) { return pair.x; }
FINDDB_INLINE float __high2float(__hip_bfloat162 pair) { return pair.y; }
#undef FINDDB_INLINE
