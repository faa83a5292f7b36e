// Hopper's asynchronous instructions, under the names that finddb's persistent kernel gives them.
//
// Loads happen at once, and products and stores only when they are waited for, so a kernel that
// reuses shared memory too soon gets wrong results. There are no clusters.
#pragma once

#define __grid_constant__
// The kernel shuffles only values that a warp agrees on.
#define __shfl_sync(mask, value, lane) (value)

namespace emulated {

template <class Condition> void yield_until(Condition is_met) {
    for (int tries = 0; !is_met(); tries++) {
        if (tries == 100000) __builtin_trap();
        emulated_machine.meet_block();
    }
}

struct NamedBarrier { unsigned arrived, phase; };
// The first 16 are the kernel's, and each warp has one of the others.
inline NamedBarrier named_barriers[16 + kMaxThreads / 32];

struct MBarrier {
    int bytes;
    unsigned char arrivals, pending, parity;

    void count(int arrived, int expected_bytes) {
        pending -= arrived, bytes += expected_bytes;
        if (pending == 0 && bytes == 0) pending = arrivals, parity ^= 1;
    }
};
inline MBarrier& mbarrier(unsigned at) { return *(MBarrier*)(emulated_dynamic_shared + at); }

inline char* swizzled(unsigned at) { return emulated_dynamic_shared + (at ^ at / 128 % 8 * 16); }

// A copy between a box and a tensor. `at` is where it starts, and `tap` is added to every pixel.
struct Copy {
    unsigned box;
    TensorMap map;
    int at[5], tap[3];

    void run(bool is_load) {
        for (int line = 0; line < map.lines; line++, next_line()) {
            bool is_inside = true;
            char* start = map.start;
            for (int axis = 1; axis < map.rank; axis++) {
                const unsigned coordinate = at[axis] + (axis < 4 ? tap[axis - 1] : 0);
                is_inside &= coordinate < map.sizes[axis];
                start += coordinate * map.strides[axis - 1];
            }
            for (unsigned byte = 0; byte < 128; byte++) {
                char& shared = *swizzled(box + 128 * line + byte);
                const long along = long(at[0]) * map.element_size + byte;
                const bool exists = is_inside && along < long(map.sizes[0]) * map.element_size;
                if (is_load) shared = exists ? start[along] : 0;
                else if (exists) start[along] = shared;
            }
        }
    }

    void next_line() {
        if (map.rank == 4) return void(at[2]++);
        for (int axis = 0; axis < 3; axis++) {
            at[1 + axis] += map.steps[axis];
            if (at[1 + axis] < int(map.sizes[1 + axis]) + map.upper[axis]) return;
            at[1 + axis] = map.lower[axis];
        }
        at[4]++;
    }
};

template <class Map> Copy tiled(unsigned box, const Map& map, const unsigned* at) {
    return {box, (const TensorMap&)map, {int(at[0]), int(at[1]), int(at[2]), int(at[3])}};
}
template <class Map> Copy im2col(unsigned box, const Map& map, int channel, const unsigned* at) {
    return {box, (const TensorMap&)map, {channel, int(at[0]), int(at[1]), int(at[2]), int(at[3])}};
}
inline void load(Copy copy, unsigned barrier) {
    copy.run(true);
    mbarrier(barrier).count(0, -128 * copy.map.lines);
}

// A thread's unfinished work, in the groups that it was committed in.
template <class Work> struct Queue {
    static constexpr unsigned kLength = 64;
    Work work[kLength];
    unsigned group[kLength], first, end, groups;

    void add(Work more) {
        if (end - first == kLength) __builtin_trap();
        work[end % kLength] = more, group[end++ % kLength] = groups;
    }
    template <class Run> void finish_but(unsigned left, Run run) {
        while (first != end && group[first % kLength] + left < groups) run(work[first++ % kLength]);
    }
};

struct Product {
    float* sums;
    unsigned long long a, b;
};
inline Queue<Product> products[kMaxThreads];
inline Queue<Copy> stores[kMaxThreads];

// An element of the matrix that a wgmma descriptor with a 128-byte swizzle describes.
inline unsigned short element(unsigned long long descriptor, bool along_k, int row, int k) {
    const auto field = [&](int bit) { return unsigned(descriptor >> bit) % (1 << 14) * 16; };
    const int line = along_k ? row : k, along = along_k ? k : row;
    const unsigned at = line / 8 * field(32) + line % 8 * 128 + along / 64 * field(16) + along % 64 * 2;
    return *(unsigned short*)swizzled(field(0) + at);
}

template <class Element> void multiply(const Product& product) {
    const int top = rank() / 32 % 4 * 16 + rank() % 32 / 4, left = rank() % 4 * 2;
    const auto read = [](auto... where) { return widen(Element{element(where...)}); };
    for (int k = 0; k < 16; k++) {
        const float a[] = {read(product.a, A_ALONG_K, top, k), read(product.a, A_ALONG_K, top + 8, k)};
        for (int at = 0; at < SPAN / 2; at++)
            product.sums[at] += a[at / 2 % 2] * read(product.b, B_ALONG_K, at / 4 * 8 + left + at % 2, k);
    }
}

}  // namespace emulated

inline unsigned shared_address(const void* at) { return (const char*)at - emulated_dynamic_shared; }
inline bool is_elected() { return emulated::rank() % 32 == 0; }
template <int> void shrink_registers() {}
template <int> void grow_registers() {}
inline void publish_to_copies() {}
template <class Map> void prefetch_map(const Map&) {}

inline void pass(unsigned name, unsigned threads) {
    auto& barrier = emulated::named_barriers[name];
    if (++barrier.arrived == threads) barrier = {0, barrier.phase + 1};
}
inline void meet(unsigned name, unsigned threads) {
    const unsigned phase = emulated::named_barriers[name].phase;
    pass(name, threads);
    emulated::yield_until([&] { return emulated::named_barriers[name].phase != phase; });
}
inline void meet_own_warp() { meet(16 + emulated::rank() / 32, 32); }

inline void make_barrier(unsigned at, unsigned char arrivals) {
    emulated::mbarrier(at) = {0, arrivals, arrivals, 0};
}
inline void arrive(unsigned at) { emulated::mbarrier(at).count(1, 0); }
inline void arrive_in_block(unsigned, unsigned) { __builtin_trap(); }
inline void arrive_expecting(unsigned at, unsigned bytes) { emulated::mbarrier(at).count(1, bytes); }
inline void wait_for_phase(unsigned at, unsigned parity) {
    emulated::yield_until([&] { return emulated::mbarrier(at).parity != parity; });
}

template <bool, class Map>
void load_tiled(unsigned to, const Map& map, unsigned barrier, const unsigned* at) {
    emulated::load(emulated::tiled(to, map, at), barrier);
}
template <bool, class Map>
void load_im2col(unsigned to, const Map& map, unsigned barrier, const unsigned* tap, const unsigned* pixel) {
    auto copy = emulated::im2col(to, map, tap[0], pixel);
    for (int axis = 0; axis < 3; axis++) copy.tap[axis] = tap[1 + axis] % 32;
    emulated::load(copy, barrier);
}
template <class Map> void store_tiled(unsigned from, const Map& map, const unsigned* at) {
    emulated::stores[emulated::rank()].add(emulated::tiled(from, map, at));
}
template <class Map> void store_im2col(unsigned from, const Map& map, unsigned channel, const unsigned* pixel) {
    emulated::stores[emulated::rank()].add(emulated::im2col(from, map, channel, pixel));
}
inline void end_group_of_stores() { emulated::stores[emulated::rank()].groups++; }
template <int GROUPS> void wait_for_stores_but() {
    emulated::stores[emulated::rank()].finish_but(GROUPS, [](auto& copy) { copy.run(false); });
}

inline void begin_products() {}
inline void start_product(float* sums, unsigned long long a, unsigned long long b) {
    emulated::products[emulated::rank()].add({sums, a, b});
}
inline void end_group_of_products() { emulated::products[emulated::rank()].groups++; }
template <int GROUPS> void wait_for_groups_but(float*) {
    emulated::products[emulated::rank()].finish_but(GROUPS, emulated::multiply<T>);
    meet_own_warp();
}

template <class Element> unsigned pair_of(Element, float low, float high) {
    Element pair[2];
    narrow(pair[0], low), narrow(pair[1], high);
    return pair[0].bits | pair[1].bits << 16;
}
inline void write_matrices(unsigned row, const unsigned* pairs) {
    static unsigned rows[emulated::kMaxThreads];
    const unsigned lane = emulated::rank() % 32, *const own_warp = rows + emulated::rank() - lane;
    rows[emulated::rank()] = row;
    meet_own_warp();
    for (int matrix = 0; matrix < 4; matrix++)
        ((unsigned*)(emulated_dynamic_shared + own_warp[8 * matrix + lane / 4]))[lane % 4] = pairs[matrix];
    meet_own_warp();
}
