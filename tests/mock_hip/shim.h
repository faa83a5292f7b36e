// What HIP source needs in order to compile for the host. Like the real run-time compilers, it
// brings no standard header.
#pragma once
#include "emulated.h"

#define FINDDB_EMULATED 1
#define __global__
#define __device__
#define __host__
#define __constant__ __attribute__((visibility("default")))
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
// Blocks run one at a time, and a module's thread-local size tells how much it declares.
#define __shared__ thread_local

typedef __SIZE_TYPE__ size_t;

extern "C" {
__attribute__((visibility("default"))) emulated::Machine emulated_machine;
__attribute__((visibility("default"), aligned(128))) char emulated_dynamic_shared[emulated::kMaxSharedBytes];
}

#define threadIdx (emulated_machine.thread)
#define blockIdx (emulated_machine.block)
#define blockDim (emulated_machine.block_size)
#define gridDim (emulated_machine.grid_size)
#define warpSize (emulated_machine.warp_size)

inline void __syncthreads() { emulated_machine.meet_block(); }
inline void __syncwarp(unsigned = 0) { emulated_machine.meet_warp(); }
inline void __threadfence() {}
// The clock has 20 bits, as on RDNA 3.
inline long long clock64() { return (emulated_machine.cycles += 50000) & 0xfffff; }
// Sets the time that events report: the sum of these calls, in place of the time really taken.
// After an infinite one, no work of this process ever finishes.
inline void emulated_delay(double milliseconds) { emulated_machine.delay_ms += milliseconds; }

#define VECTORS(name, T)                                                       \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                         \
    struct alignas(4 * sizeof(T) < 16 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float)
VECTORS(double, double)
VECTORS(int, int)
VECTORS(uint, unsigned)
VECTORS(short, short)
VECTORS(ushort, unsigned short)
VECTORS(uchar, unsigned char)
#undef VECTORS

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
template <class T> T __ldg(const T* at) { return *at; }
template <class A, class B> auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }

extern "C" {
float fmaf(float, float, float), fabsf(float), fminf(float, float), fmaxf(float, float);
float sqrtf(float), expf(float), logf(float), tanhf(float), sinf(float), cosf(float);
float floorf(float), ceilf(float), rintf(float), powf(float, float), erff(float);
double fma(double, double, double), fabs(double), sqrt(double), exp(double), log(double);
}
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }

// Threads switch only at barriers, so plain updates are atomic.
#define ATOMIC(name, result)                                \
    template <class T, class V> T name(T* at, V operand) {  \
        const T old = *at, value = operand;                 \
        *at = result;                                       \
        return old;                                         \
    }
ATOMIC(atomicAdd, old + value)
ATOMIC(atomicMin, min(old, value))
ATOMIC(atomicMax, max(old, value))
ATOMIC(atomicOr, old | value)
ATOMIC(atomicExch, value)
#undef ATOMIC
template <class T> T atomicCAS(T* at, T expected, T value) {
    return atomicExch(at, *at == expected ? value : *at);
}

namespace emulated {

inline unsigned rank() {
    return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}

// The `value` of the thread `lane` places into this thread's group of `width`.
template <class T> T exchange(T value, unsigned lane, unsigned width) {
    static T posted[kMaxThreads];
    posted[rank()] = value;
    __syncwarp();
    if (lane < width) value = posted[rank() / width * width + lane];
    __syncwarp();
    return value;
}

template <size_t... I> struct Indices {};

// The driver copies an argument's bytes, so they need not be aligned.
template <class P> P argument(const void* bytes) {
    struct Bytes { char at[sizeof(P)]; };
    return __builtin_bit_cast(P, *static_cast<const Bytes*>(bytes));
}

template <class... P, size_t... I>
void call(void (*kernel)(P...), void** arguments, Indices<I...>) {
    kernel(argument<P>(arguments[I])...);
}

template <auto kernel, class... P> Entry entry(void (*)(P...)) {
    static const size_t sizes[] = {sizeof(P)..., 0};
    auto run = [](void** arguments) {
        call(kernel, arguments, Indices<__integer_pack(sizeof...(P))...>{});
    };
    return {run, sizes};
}

}  // namespace emulated

template <class T> T __shfl(T value, int lane, int width = warpSize) {
    return emulated::exchange(value, lane % width, width);
}
template <class T> T __shfl_down(T value, unsigned by, int width = warpSize) {
    return emulated::exchange(value, emulated::rank() % width + by, width);
}
template <class T> T __shfl_down_sync(unsigned, T value, unsigned by, int width = warpSize) {
    return __shfl_down(value, by, width);
}
template <class T> T __shfl_xor(T value, int mask, int width = warpSize) {
    return emulated::exchange(value, emulated::rank() % width ^ mask, width);
}

// AMD's matrix instructions, with the layouts that its ISA manuals give.
namespace emulated {

inline float number(float x) { return x; }
inline float number(_Float16 x) { return x; }
inline float number(short bfloat) { return __uint_as_float((unsigned)bfloat << 16); }

// Each 16 lanes hold further products of the 16 rows, or on RDNA 3 the same ones again.
template <class Factors, class Sums> Sums multiply(Factors a, Factors b, Sums sums, bool is_rdna3) {
    static Factors posted[2][kMaxThreads];
    posted[0][rank()] = a, posted[1][rank()] = b;
    __syncwarp();
    const unsigned lane = rank() % warpSize, first = rank() - lane;
    for (unsigned at = 0; at < sizeof sums / 4; at++)
        for (unsigned part = first; part < first + (is_rdna3 ? 16 : warpSize); part += 16) {
            const unsigned row = is_rdna3 ? 2 * at + lane / 16 : lane / 16 * (sizeof sums / 4) + at;
            const Factors &x = posted[0][part + row], &y = posted[1][part + lane % 16];
            for (unsigned k = 0; k < sizeof x / sizeof x[0]; k++) sums[at] += number(x[k]) * number(y[k]);
        }
    __syncwarp();
    return sums;
}

typedef float OneFloat __attribute__((vector_size(4)));

}  // namespace emulated

#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(...) multiply_on_rdna(__VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(...) multiply_on_rdna(__VA_ARGS__)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(...) emulated::multiply(__VA_ARGS__, false)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(...) emulated::multiply(__VA_ARGS__, false)
#define __builtin_amdgcn_mfma_f32_16x16x8bf16(...) multiply_on_cdna(__VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(...) multiply_on_cdna(__VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(...) multiply_on_cdna(__VA_ARGS__)
#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, ...) \
    multiply_on_cdna(emulated::OneFloat{a}, emulated::OneFloat{b}, __VA_ARGS__)
template <class F, class S> S multiply_on_rdna(F a, F b, S sums) { return emulated::multiply(a, b, sums, true); }
template <class F, class S> S multiply_on_cdna(F a, F b, S sums, int, int, int) {
    return emulated::multiply(a, b, sums, false);
}
