// The reference GEMM and epilogue, computed by their definition in fp64. One compilation serves all
// types.

// A size of zero marks an operand that the problem does not have. `row`, `column` and `batch` are
// strides in elements.
struct Layout { i64 type, size, row, column, batch; };
enum Activation { NONE, RELU, GELU, SILU, SIGMOID, ABS };
struct Gemm {
    i64 m, n, k, batch, activation;
    Layout a, b, c, d, bias, scale_a, scale_b, scale_c, scale_d, scale_alpha, e, amax;
};
struct Place { i64 row, column, batch; };

INLINE i64 index_of(const Layout& of, Place at) {
    return at.row * of.row + at.column * of.column + at.batch * of.batch;
}

INLINE double get(const void* data, const Layout& of, Place at, double otherwise) {
    return of.size ? as_number(of.type, of.size, load(data, of.size, index_of(of, at))) : otherwise;
}

// The bits of the type's nearest value.
INLINE u64 as_element(u32 type, u32 size, double value) {
    if (type == T_FP64) return same_bits<u64>(value);
    if (type == T_FP32) return same_bits<u32>((float)value);
    if (type == T_FP16) return float_to_half(value);
    if (type == T_BF16) {
        BF16 element;
        narrow(element, value);
        return element.bits;
    }
    if (type == T_INTEGER) {
        double top = size == 1 ? 127 : size == 4 ? 2147483647 : 0x1p62;
        value = value > top ? top : value < -top - 1 ? -top - 1 : value;
        return (i64)(value < 0 ? value - 0.5 : value + 0.5);
    }
    u32 code = 0, largest = type == T_FP8 ? 0x7e : 0x7b;
    while (code < largest && 2 * magnitude(value) > as_number(type, 1, code) + as_number(type, 1, code + 1))
        code++;
    return code | (value < 0) << 7;
}

INLINE void set(void* data, const Layout& of, Place at, double value) {
    if (of.size) store(data, of.size, index_of(of, at), as_element(of.type, of.size, value));
}

INLINE double activate(i64 activation, double x) {
    if (activation == NONE) return x;
    if (activation == RELU) return x < 0 ? 0 : x;
    if (activation == ABS) return magnitude(x);
    // (1 + tanh(u)) / 2 is the sigmoid of 2u.
    double argument = activation == GELU ? 1.5957691216057308 * (x + 0.044715 * x * x * x) : x;
    return (activation == SIGMOID ? 1 : x) / (1 + exp(-argument));
}

#if TILED
// A block of SIDE * SIDE threads makes a tile of TILE * TILE sums, so that each element of A and B
// is read and converted once for TILE products.
constexpr int SIDE = 16, EACH = 4, TILE = SIDE * EACH, DEPTH = 16;
typedef double Slice[DEPTH][TILE + 1];

// Copies DEPTH steps along K of TILE rows of A or columns of B, with zeros beyond the edges.
INLINE void stage(Slice& slice, const void* data, const Layout& of, i64 start, i64 line_step,
                  i64 k_step, i64 lines, i64 depth) {
    for (int at = threadIdx.x; at < DEPTH * TILE; at += SIDE * SIDE) {
        // Neighbouring threads read neighbouring elements.
        bool along_k = k_step < line_step;
        int line = along_k ? at / DEPTH : at % TILE, k = along_k ? at % DEPTH : at / TILE;
        u64 bits = line < lines && k < depth ? load(data, of.size, start + line * line_step + k * k_step) : 0;
        slice[k][line] = as_number(of.type, of.size, bits);
    }
}

template <class Finish> INLINE void each_sum(const void* a, const void* b, const Gemm& p, Finish finish) {
    __shared__ Slice of_a, of_b;
    i64 down = (p.m + TILE - 1) / TILE, across = (p.n + TILE - 1) / TILE;
    int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE;
    for (i64 tile = blockIdx.x; tile < down * across * p.batch; tile += gridDim.x) {
        i64 batch = tile, row = take(batch, down) * TILE, column = take(batch, across) * TILE;
        double sums[EACH][EACH] = {};
        for (i64 k = 0; k < p.k; k += DEPTH) {
            __syncthreads();
            stage(of_a, a, p.a, index_of(p.a, {row, k, batch}), p.a.row, p.a.column, p.m - row, p.k - k);
            stage(of_b, b, p.b, index_of(p.b, {k, column, batch}), p.b.column, p.b.row, p.n - column, p.k - k);
            __syncthreads();
            for (int step = 0; step < DEPTH; step++)
#pragma unroll
                for (int at = 0; at < EACH * EACH; at++)
                    sums[at / EACH][at % EACH] += of_a[step][x + at % EACH * SIDE] * of_b[step][y + at / EACH * SIDE];
        }
        // Indexing the sums by a variable would take them out of registers.
#pragma unroll 1
        for (int at = 0; at < EACH * EACH; at++) {
            double sum = 0;
#pragma unroll
            for (int other = 0; other < EACH * EACH; other++)
                if (other == at) sum = sums[other / EACH][other % EACH];
            Place place = {row + x + at % EACH * SIDE, column + y + at / EACH * SIDE, batch};
            if (place.row < p.m && place.column < p.n) finish(place, sum);
        }
    }
}
#else
// This thread's share of a sum: every blockDim.y-th product.
INLINE double share_of_sum(const void* a, const void* b, const Gemm& p, Place at) {
    i64 k = threadIdx.y, step = blockDim.y, count = (p.k - k + step - 1) / step;
    i64 in_a = index_of(p.a, {at.row, k, at.batch}), in_b = index_of(p.b, {k, at.column, at.batch});
#define IF_BOTH(E) \
    if (p.a.type == T_##E && p.b.type == T_##E) \
        return dot((const E*)a + in_a, step * p.a.column, (const E*)b + in_b, step * p.b.row, count);
    IF_BOTH(FP32) IF_BOTH(FP16) IF_BOTH(BF16)
    double sum = 0;
    for (; k < p.k; k += step)
        sum += get(a, p.a, {at.row, k, at.batch}, 0) * get(b, p.b, {k, at.column, at.batch}, 0);
    return sum;
}

template <class Finish> INLINE void each_sum(const void* a, const void* b, const Gemm& p, Finish finish) {
    FOR_BLOCKS(first, p.m * p.n * p.batch) {
        i64 batch = first + threadIdx.x, row = take(batch, p.m), column = take(batch, p.n);
        Place at = {row, column, batch};
        double sum = column_sum(batch < p.batch ? share_of_sum(a, b, p, at) : 0);
        if (batch < p.batch && threadIdx.y == 0) finish(at, sum);
    }
}
#endif

// A launch with no rows only clears amax.
extern "C" __global__ void reference_gemm(const void* a, const void* b, const void* c, void* d,
                                          const void* bias, const void* scale_a, const void* scale_b,
                                          const void* scale_c, const void* scale_d,
                                          const void* scale_alpha, void* e, void* amax, Gemm p,
                                          double alpha, double beta) {
    if (p.m == 0) set(amax, p.amax, {0, 0, 0}, 0);
    double largest = 0;
    each_sum(a, b, p, [&](Place at, double value) {
        value *= alpha * get(scale_alpha, p.scale_alpha, at, 1);
        value *= get(scale_a, p.scale_a, at, 1) * get(scale_b, p.scale_b, at, 1);
        if (beta != 0) value += beta * get(scale_c, p.scale_c, at, 1) * get(c, p.c, at, 0);
        value += get(bias, p.bias, at, 0);
        set(e, p.e, at, value);
        value = activate(p.activation, value);
        if (magnitude(value) > largest) largest = magnitude(value);
        set(d, p.d, at, value * get(scale_d, p.scale_d, at, 1));
    });
    // Floats that are not negative are ordered as their bits are.
    if (largest > 0 && p.amax.size == 4) atomicMax((u32*)amax, same_bits<u32>((float)largest));
    if (largest > 0 && p.amax.size == 8) atomicMax((u64*)amax, same_bits<u64>(largest));
}
