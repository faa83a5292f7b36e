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

struct Entry {
    void (*run)(void** arguments);
    // Ends with a zero.
    const __SIZE_TYPE__* parameter_sizes;
};

}  // namespace emulated
