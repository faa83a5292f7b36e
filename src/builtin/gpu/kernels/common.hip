// Definitions that every solver's kernel starts with.
//
// T      the elements' type
// WIDE   indices have 64 bits; otherwise every count is below 2^31
// SHAPE  if defined, the kernel's Shape as a list of constants, which replaces the argument

// Offsets are unsigned and wrap around. A negative stride is stored as a large one, and a single
// comparison checks both bounds.
#if WIDE
typedef u64 Index;
#else
typedef u32 Index;
#endif

typedef decltype(widen(T())) Sum;

#ifdef SHAPE
#define SHAPE_OR(argument) {SHAPE}
#else
#define SHAPE_OR(argument) argument
#endif

// Without this attribute, AMD's compiler takes more scalar registers than the kernel options allow.
#ifdef __AMDGCN__
#define MAX_THREADS(count) \
    __launch_bounds__(count) __attribute__((amdgpu_num_sgpr(FINDDB_MAX_SGPRS)))
#else
#define MAX_THREADS(count) __launch_bounds__(count)
#endif

template <class Number>
__host__ INLINE constexpr Number least(Number a, Number b) { return a < b ? a : b; }

// A size with the multiplier and shift that divide by it.
struct Divisor { Index size, multiplier, shift; };

// Divides `index` in place and returns the remainder, which is the fastest axis of a flat index.
INLINE Index take(Index& index, const Divisor& by) {
#if WIDE || defined(SHAPE)
    Index rest = index / by.size;
#else
    Index rest = (u32)((u64)(2 * index) * by.multiplier >> 32) >> by.shift;
#endif
    Index taken = index - rest * by.size;
    index = rest;
    return taken;
}

// Returns the block's flat index. A grid is folded into three dimensions to fit the device's
// limits, and may have a few surplus blocks.
INLINE Index block_index() {
    return ((Index)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
}

// A vector of contiguous elements that move in one access. COUNT is a power of two.
template <class Element, int COUNT>
struct alignas(sizeof(Element) * COUNT < 16 ? sizeof(Element) * COUNT : 16) Pack {
    Element at[COUNT];
};

// A pack's bits as whole words. The compiler would move a pack of 16-bit elements one by one.
template <int BYTES> struct Words { typedef Pack<u32, BYTES / 4> Bits; };
template <> struct Words<2> { typedef unsigned short Bits; };

// The access widths from the kernel options, in words. Narrow accesses are volatile, because the
// compiler would otherwise merge them.
constexpr int LOAD_GLOBAL = FINDDB_LOAD_GLOBAL_WIDTH, STORE_GLOBAL = FINDDB_STORE_GLOBAL_WIDTH;
constexpr int LOAD_LOCAL = FINDDB_LOAD_LOCAL_WIDTH, STORE_LOCAL = FINDDB_STORE_LOCAL_WIDTH;
template <int WIDTH> struct Part { typedef u64 Bits; };
template <> struct Part<1> { typedef u32 Bits; };

template <int WIDTH, class Elements> INLINE Elements read_pack(const Elements* from) {
    if constexpr (WIDTH >= 4 || sizeof(Elements) < 4 * WIDTH) {
        return same_bits<Elements>(*(const typename Words<sizeof(Elements)>::Bits*)from);
    } else {
        typedef typename Part<WIDTH>::Bits Bits;
        Pack<Bits, sizeof(Elements) / sizeof(Bits)> pieces;
#pragma unroll
        for (u32 at = 0; at < sizeof(Elements) / sizeof(Bits); at++)
            pieces.at[at] = ((const volatile Bits*)from)[at];
        return same_bits<Elements>(pieces);
    }
}

template <int WIDTH, class Elements> INLINE void write_pack(Elements* to, Elements elements) {
    if constexpr (WIDTH >= 4 || sizeof(Elements) < 4 * WIDTH) {
        typedef typename Words<sizeof(Elements)>::Bits Bits;
        *(Bits*)to = same_bits<Bits>(elements);
    } else {
        typedef typename Part<WIDTH>::Bits Bits;
        const auto pieces = same_bits<Pack<Bits, sizeof(Elements) / sizeof(Bits)>>(elements);
#pragma unroll
        for (u32 at = 0; at < sizeof(Elements) / sizeof(Bits); at++)
            ((volatile Bits*)to)[at] = pieces.at[at];
    }
}
