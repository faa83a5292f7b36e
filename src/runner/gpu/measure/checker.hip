// Fills and checks buffers. All operations share one kernel, so that a cold start compiles only
// once.
// checker.rs has the same numbers for the operations.

enum Operation {
    FILL_RANDOM, FILL_PATTERN, CHECK_RANDOM, CHECK_PATTERN, COMPARE, CHECKSUM, READ, STALL
};

// Returns output number `at` of SplitMix64 for this seed.
INLINE u64 mix(u64 seed, u64 at) {
    u64 bits = seed + (at + 1) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    return bits ^ bits >> 31;
}

// Returns the bits of a random value from -1 to 1.
INLINE u64 random_element(u32 type, u32 size, u64 noise) {
    if (type == T_INTEGER) return ((u64)((u32)noise % 3) - 1) & (~0ull >> (64 - 8 * size));
    if (type == T_FP64) return same_bits<u64>((double)((i64)noise >> 11) * 0x1p-52);
    float value = (float)((int)noise >> 8) * 0x1p-23f;
    if (type == T_FP32) return same_bits<u32>(value);
    if (type == T_BF16) {
        BF16 element;
        narrow(element, value);
        return element.bits;
    }
    // The 8-bit types are truncated from fp16. FP8's exponent bias is smaller by eight.
    u32 half = float_to_half(type == T_FP8 ? value * 0x1p-8f : value);
    return type == T_FP16 ? half : type == T_BF8 ? half >> 8 : (half >> 8 & 0x80) | (half >> 7 & 0x7f);
}

// This must match Tolerance::accepts.
INLINE bool agrees(u32 type, u32 size, u64 got_bits, u64 wanted_bits, double absolute, double relative) {
    if (got_bits == wanted_bits) return true;
    double got = as_number(type, size, got_bits), wanted = as_number(type, size, wanted_bits);
    if (wanted - wanted != 0) return got != got && wanted != wanted;
    double error = magnitude(got - wanted);
    // Large integers that differ can be equal as doubles.
    if (type == T_INTEGER && error < 1) error = 1;
    return error <= absolute + relative * magnitude(wanted);
}

// `word` is the seed, the pattern or the cycles to stall for. A check lowers `result` to the index
// of the first element that fails.
extern "C" __global__ void finddb_checker(u32 operation, u32 type, u32 size, void* data, u64 count,
                                          u64 word, const void* wanted, double absolute,
                                          double relative, u64* result) {
    if (operation == STALL) {
#ifndef FINDDB_EMULATED
        for (const u64 start = clock64(); clock64() - start < word;) {}
#endif
        return;
    }
    u64 sum = 0, stride = (u64)gridDim.x * blockDim.x;
    for (u64 at = (u64)blockIdx.x * blockDim.x + threadIdx.x; at < count; at += stride) {
        bool is_random = operation == FILL_RANDOM || operation == CHECK_RANDOM;
        u64 made = is_random ? random_element(type, size, mix(word, at)) : word;
        if (operation <= FILL_PATTERN) {
            store(data, size, at, made);
            continue;
        }
        u64 bits = load(data, size, at);
        if (operation == CHECKSUM) {
            sum += mix(mix(bits, 0), at);
        } else if (operation == READ) {
            *result = same_bits<u64>(as_number(type, size, bits));
        } else if (operation == COMPARE ? !agrees(type, size, bits, load(wanted, size, at), absolute, relative)
                                        : bits != made) {
            if (at < *(volatile u64*)result) atomicMin(result, at);
            return;
        }
    }
    if (sum) atomicAdd(result, sum);
}
