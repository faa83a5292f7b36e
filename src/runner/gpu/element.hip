// Elements whose type is known only at run time. checker.rs has the same numbers for the types.

enum Type { T_FP32, T_FP16, T_BF16, T_FP64, T_INTEGER, T_FP8, T_BF8 };

// Sizes are the same for every thread, so these branches cost next to nothing.
INLINE u64 load(const void* data, u32 size, u64 at) {
    if (size == 4) return ((const u32*)data)[at];
    if (size == 2) return ((const unsigned short*)data)[at];
    if (size == 8) return ((const u64*)data)[at];
    return ((const unsigned char*)data)[at];
}

INLINE void store(void* data, u32 size, u64 at, u64 bits) {
    if (size == 4) ((u32*)data)[at] = bits;
    else if (size == 2) ((unsigned short*)data)[at] = bits;
    else if (size == 8) ((u64*)data)[at] = bits;
    else ((unsigned char*)data)[at] = bits;
}

INLINE i64 as_integer(u64 bits, u32 size) { return (i64)(bits << (64 - 8 * size)) >> (64 - 8 * size); }

INLINE double as_number(u32 type, u32 size, u64 bits) {
    if (type == T_FP32) return same_bits<float>((u32)bits);
    if (type == T_BF16) return same_bits<float>((u32)bits << 16);
    if (type == T_FP64) return same_bits<double>(bits);
    if (type == T_INTEGER) return (double)as_integer(bits, size);
    if (type != T_FP8) return half_to_float(type == T_BF8 ? bits << 8 : bits);
    if ((bits & 0x7f) == 0x7f) return same_bits<float>(0x7fc00000u);
    return half_to_float((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256.0f;
}

INLINE double magnitude(double value) { return value < 0 ? -value : value; }
