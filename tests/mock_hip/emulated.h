// What the test library and the kernels it compiles share.
#pragma once

namespace emulated {

constexpr unsigned kMaxThreads = 1024;
constexpr unsigned kMaxSharedBytes = 227 << 10;

struct Triple {
    unsigned x, y, z;
};

// The registers of the thread that is running. Each module has its own.
struct Machine {
    Triple thread, block, block_size, grid_size;
    int warp_size;
    double delay_ms;
    void (*meet_block)();
    void (*meet_warp)();
    // The cycles that have passed in this launch. Only reading the clock makes them pass.
    unsigned long long cycles;
};

// What stands in for a `CUtensorMap`. Its lines have 128 bytes, and are swizzled.
struct TensorMap {
    char* start;
    // finddb clears a bit of this word.
    unsigned long flags;
    unsigned long strides[4];
    unsigned sizes[5];
    int element_size, rank, lines;
    signed char lower[3], upper[3], steps[3];
};

struct Entry {
    void (*run)(void** arguments);
    // Ends with a zero.
    const __SIZE_TYPE__* parameter_sizes;
};

}  // namespace emulated
