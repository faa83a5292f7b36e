// Fills and checks buffers. All operations share one kernel, so that a cold start compiles only
// once.
// checker.rs has the same numbers for the operations.

enum Operation {
    FILL_RANDOM, FILL_PATTERN, CHECK_RANDOM, CHECK_PATTERN, CHECK_COPY, REDUCE, READ, STALL, REDUCE_RANDOM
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

// The results of a reduction: the fields of check::Summary and check::Difference as doubles, and
// then two words. The three from ABSOLUTE are maxima. checker.rs reads them in this order.
enum Field {
    WRITTEN, FINITE, SUM, SQUARES, MAGNITUDE, UNLIKE, COUNT, ERROR_SUM, ERROR_DOT, ERROR_SQUARES,
    WANTED_SQUARES, CHANGE, ABSOLUTE, RELATIVE, SHARE, FIELDS, CHECKSUM = FIELDS, FIRST_OFF
};
#define HIGHEST_MASK -9e3
#define MAX_REDUCING_THREADS 256

// Results start as zero, so the lowest index is kept as the highest complement.
INLINE void note_index(u64* result, u64 at) {
    if (~at > *(volatile u64*)result) atomicMax(result, ~at);
}

// This must match Summary::of_updates.
INLINE void add_value(double* fields, double first, double value) {
    fields[WRITTEN] += 1;
    if (value - value != 0) return;
    fields[FINITE] += 1;
    fields[SUM] += value;
    fields[SQUARES] += value * value;
    if (value > HIGHEST_MASK) fields[MAGNITUDE] += magnitude(value);
    const double change = first - first == 0 ? value - first : value;
    fields[CHANGE] += change * change;
}

// This must match Difference::pair and Difference::of. It returns whether the element is outside
// the tolerance.
INLINE bool add_error(double* fields, double got, double wanted, double error, bool is_one_sided,
                      double allowed) {
    const double size = magnitude(error);
    if (error - error != 0 || (is_one_sided && size > allowed)) {
        const bool is_alike = error - error != 0 && (got == wanted || (got != got && wanted != wanted));
        if (!is_alike) fields[UNLIKE] += 1;
        return !is_alike;
    }
    // A product is compared first, since a division is slow and seldom needed.
    if (size > fields[ABSOLUTE]) fields[ABSOLUTE] = size;
    if (size > fields[RELATIVE] * magnitude(wanted)) fields[RELATIVE] = size / magnitude(wanted);
    if (size > fields[SHARE] * allowed) fields[SHARE] = size / allowed;
    if (wanted > HIGHEST_MASK) {
        fields[COUNT] += 1;
        fields[ERROR_SUM] += error;
        fields[ERROR_DOT] += error * wanted;
        fields[ERROR_SQUARES] += error * error;
        fields[WANTED_SQUARES] += wanted * wanted;
    }
    return size > allowed;
}

// Joins the fields of a block's threads, so that only one atomic a block reaches each result.
// Every thread of the block must call this.
INLINE void publish(const double* fields, u64 checksum, u64* result) {
    __shared__ u64 parts[MAX_REDUCING_THREADS];
    // Only this copy is indexed at run time, so the fields themselves stay in registers.
    volatile u64 own[FIELDS + 1];
#pragma unroll
    for (int field = 0; field < FIELDS; ++field) own[field] = same_bits<u64>(fields[field]);
    own[CHECKSUM] = checksum;
#pragma unroll 1
    for (int field = 0; field <= CHECKSUM; ++field) {
        parts[threadIdx.x] = own[field];
        __syncthreads();
        if (threadIdx.x == 0) {
            // Doubles that are not negative have the order of their bits.
            u64 bits = 0;
            double sum = 0;
#pragma unroll 1
            for (u32 thread = 0; thread < blockDim.x; ++thread) {
                const u64 part = parts[thread];
                if (field < ABSOLUTE) sum += same_bits<double>(part);
                else if (field == CHECKSUM) bits += part;
                else if (part > bits) bits = part;
            }
            if (field < ABSOLUTE) atomicAdd((double*)result + field, sum);
            else if (field == CHECKSUM) atomicAdd(result + field, bits);
            else atomicMax(result + field, bits);
        }
        __syncthreads();
    }
}

// `word` is the seed, the pattern or the cycles to stall for, and `copy` takes the pattern's place
// if it is given. A check notes the first element that fails. A reduction takes an element that
// still has its pattern or random value to be unwritten, and compares with `wanted` if it is given.
extern "C" __global__ void finddb_checker(u32 operation, u32 type, u32 size, void* data, u64 count,
                                          u64 word, const void* copy, const void* wanted,
                                          double absolute, double relative, u64* result) {
    if (operation == STALL) {
        // RDNA 3's clock has only 20 bits, so the steps between readings are added up.
        for (u64 waited = 0, last = clock64(), now; waited < word; last = now)
            now = clock64(), waited += (now - last) & 0xfffff;
        return;
    }
    const bool reduces = operation == REDUCE || operation == REDUCE_RANDOM;
    const bool is_random = operation == FILL_RANDOM || operation == CHECK_RANDOM || operation == REDUCE_RANDOM;
    double fields[FIELDS] = {};
    u64 checksum = 0, first_off = ~0ull, stride = (u64)gridDim.x * blockDim.x;
    // A cold start waits for this kernel to compile, so its loops are not unrolled.
#pragma unroll 1
    for (u64 at = (u64)blockIdx.x * blockDim.x + threadIdx.x; at < count; at += stride) {
        const u64 made = is_random ? random_element(type, size, mix(word, at)) : copy ? load(copy, size, at) : word;
        if (operation <= FILL_PATTERN) {
            store(data, size, at, made);
            continue;
        }
        const u64 bits = load(data, size, at);
        if (operation == READ) {
            *result = same_bits<u64>(as_number(type, size, bits));
        } else if (!reduces) {
            if (bits != made) return note_index(result, at);
        } else {
            checksum += mix(mix(bits, 0), at);
            const double got = as_number(type, size, bits);
            if (bits != made) add_value(fields, as_number(type, size, made), got);
            if (!wanted) continue;
            const u64 wanted_bits = load(wanted, size, at);
            if (bits == made && wanted_bits == made) continue;
            const double right = as_number(type, size, wanted_bits);
            // Large integers that differ can be equal as doubles.
            const double error = type == T_INTEGER && got == right && bits != wanted_bits ? 1 : got - right;
            const double allowed = absolute + relative * magnitude(right);
            const bool is_off = add_error(fields, got, right, error, bits == made || wanted_bits == made, allowed);
            if (is_off && at < first_off) first_off = at;
        }
    }
    if (!reduces) return;
    if (first_off != ~0ull) note_index(result + FIRST_OFF, first_off);
    publish(fields, checksum, result);
}
