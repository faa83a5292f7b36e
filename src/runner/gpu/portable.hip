// Element types that compile the same under hipRTC and NVRTC, with no vendor headers.
// The types are named as in keys, so a kernel takes one as a macro: `define("T", data_type)`.

typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

typedef float FP32;
typedef double FP64;
struct FP16 { unsigned short bits; };
struct BF16 { unsigned short bits; };

#define INLINE __device__ inline __attribute__((always_inline))

template <class To, class From> INLINE To same_bits(From from) {
    union { From from; To to; } both = {from};
    return both.to;
}

#if defined(FINDDB_EMULATED)
INLINE float half_to_float(unsigned short bits) {
    u32 sign = (u32)(bits & 0x8000) << 16, rest = (u32)(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00) return same_bits<float>(sign | 0x7f800000 | rest);
    return same_bits<float>(sign | rest) * 0x1p112f;
}
INLINE unsigned short float_to_half(float value) {
    u32 bits = same_bits<u32>(value), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
    if (rest > 0x7f800000) return sign | 0x7e00;
    if (rest >= 0x47800000) return sign | 0x7c00;
    // Adding a half rounds a subnormal to its last place.
    if (rest < 0x38800000) return sign | (same_bits<u32>(same_bits<float>(rest) + 0.5f) & 0x7ff);
    return sign | (rest - 0x38000000 + 0xfff + (rest >> 13 & 1)) >> 13;
}
#elif defined(__CUDA_ARCH__)
INLINE float half_to_float(unsigned short bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}
INLINE unsigned short float_to_half(float value) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#else
INLINE float half_to_float(unsigned short bits) { return same_bits<_Float16>(bits); }
INLINE unsigned short float_to_half(float value) {
    return same_bits<unsigned short>((_Float16)value);
}
#endif

// An element as a number to compute with.
INLINE float widen(FP32 value) { return value; }
INLINE double widen(FP64 value) { return value; }
INLINE float widen(FP16 value) { return half_to_float(value.bits); }
INLINE float widen(BF16 value) { return same_bits<float>((u32)value.bits << 16); }

// Stores a number as an element, rounded to nearest even.
INLINE void narrow(FP32& element, float value) { element = value; }
INLINE void narrow(FP64& element, double value) { element = value; }
INLINE void narrow(FP16& element, float value) { element.bits = float_to_half(value); }
INLINE void narrow(BF16& element, float value) {
    u32 bits = same_bits<u32>(value);
    element.bits = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
