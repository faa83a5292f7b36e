// Scales, activates and stores finished sums. See epilogue.rs.
//
// OUT     the type of the result
// FUSED   a GEMM has more than alpha and beta. Then OLD, BIAS, ALPHA_SCALE, A_SCALE, B_SCALE,
//         C_SCALE, D_SCALE, AUXILIARY and AMAX are each a type or Absent. ACTIVATION is a function.

// The coordinates of an element of the result.
struct Cell { Index row, column, batch; };

#ifndef FUSED

#define EPILOGUE_PARAMETERS Sum alpha, Sum beta
#define EPILOGUE_ARGUMENTS alpha, beta

struct Epilogue {
    OUT* result;
    Sum alpha, beta;

    // Stores contiguous elements, which run down a column if DOWN, and otherwise along a row.
    template <bool DOWN, int COUNT> INLINE void put(Index offset, Cell, Pack<Sum, COUNT> sums) {
        Pack<OUT, COUNT> pack, *to = (Pack<OUT, COUNT>*)(result + offset);
#pragma unroll
        for (int at = 0; at < COUNT; at++) sums.at[at] *= alpha;
        if (beta != 0) {
            pack = read_pack<LOAD_GLOBAL>(to);
#pragma unroll
            for (int at = 0; at < COUNT; at++) sums.at[at] += beta * widen(pack.at[at]);
        }
#pragma unroll
        for (int at = 0; at < COUNT; at++) narrow(pack.at[at], sums.at[at]);
        write_pack<STORE_GLOBAL>(to, pack);
    }

    INLINE void close() {}
};

#else

struct Absent {};

INLINE float exponential(float x) { return expf(x); }
INLINE double exponential(double x) { return exp(x); }

INLINE Sum none_of(Sum x) { return x; }
INLINE Sum relu_of(Sum x) { return x < 0 ? 0 : x; }
INLINE Sum abs_of(Sum x) { return x < 0 ? -x : x; }
INLINE Sum sigmoid_of(Sum x) { return 1 / (1 + exponential(-x)); }
INLINE Sum silu_of(Sum x) { return x * sigmoid_of(x); }
// (1 + tanh u) / 2 is the sigmoid of 2u.
INLINE Sum gelu_of(Sum x) {
    return x * sigmoid_of((Sum)1.5957691216057308 * (x + (Sum)0.044715 * x * x * x));
}

// An operand seen as a matrix of the result's sizes. A broadcast operand has strides of zero.
template <class Element> struct View {
    Element* elements;
    Cell steps;

    INLINE Element& at(Cell cell) const {
        const Index within = cell.row * steps.row + cell.column * steps.column;
        return elements[cell.batch * steps.batch + within];
    }
    INLINE Sum get(Cell cell, Sum) const { return widen(at(cell)); }
    INLINE void set(Cell cell, Sum value) const { narrow(at(cell), value); }
};
template <> struct View<Absent> {
    Absent* elements;
    Cell steps;

    INLINE Sum get(Cell, Sum otherwise) const { return otherwise; }
    INLINE void set(Cell, Sum) const {}
};

// An atomic maximum. Non-negative floats have the same order as their bits read as integers.
INLINE void raise_to(Absent*, Sum) {}
INLINE void raise_to(FP32* most, float value) {
    if (value > *(volatile float*)most) atomicMax((u32*)most, same_bits<u32>(value));
}
INLINE void raise_to(FP64* most, double value) {
    if (value > *(volatile double*)most) atomicMax((u64*)most, same_bits<u64>(value));
}

struct ViewSteps { Cell of[8]; };

#define EPILOGUE_PARAMETERS                                                                       \
    Sum alpha, Sum beta, OLD *old, BIAS *bias, ALPHA_SCALE *alpha_scale, A_SCALE *a_scale,        \
        B_SCALE *b_scale, C_SCALE *c_scale, D_SCALE *d_scale, AUXILIARY *auxiliary, AMAX *amax,   \
        ViewSteps steps
#define EPILOGUE_ARGUMENTS                                                                        \
    alpha, beta, {old, steps.of[0]}, {bias, steps.of[1]}, {alpha_scale, steps.of[2]},             \
        {a_scale, steps.of[3]}, {b_scale, steps.of[4]}, {c_scale, steps.of[5]},                   \
        {d_scale, steps.of[6]}, {auxiliary, steps.of[7]}, amax, 0

struct Epilogue {
    OUT* result;
    Sum alpha, beta;
    View<OLD> old;
    View<BIAS> bias;
    View<ALPHA_SCALE> alpha_scale;
    View<A_SCALE> a_scale;
    View<B_SCALE> b_scale;
    View<C_SCALE> c_scale;
    View<D_SCALE> d_scale;
    View<AUXILIARY> auxiliary;
    AMAX* amax;
    Sum largest;

    template <bool DOWN, int COUNT>
    INLINE void put(Index offset, Cell first, Pack<Sum, COUNT> sums) {
        Pack<OUT, COUNT> pack;
#pragma unroll
        for (int at = 0; at < COUNT; at++) {
            const Cell cell = {first.row + DOWN * at, first.column + !DOWN * at, first.batch};
            const Sum inputs_scale = a_scale.get(cell, 1) * b_scale.get(cell, 1);
            const Sum scale = alpha_scale.get(cell, 1) * inputs_scale;
            const Sum added = beta * c_scale.get(cell, 1) * old.get(cell, 0) + bias.get(cell, 0);
            const Sum value = alpha * scale * sums.at[at] + added, activated = ACTIVATION(value);
            auxiliary.set(cell, value);
            largest = abs_of(activated) > largest ? abs_of(activated) : largest;
            narrow(pack.at[at], d_scale.get(cell, 1) * activated);
        }
        write_pack<STORE_GLOBAL>((Pack<OUT, COUNT>*)(result + offset), pack);
    }

    INLINE void close() { raise_to(amax, largest); }
};

#endif
