// Runs a grid on the calling thread: one block at a time, each of its threads on a fiber.
#pragma once
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <algorithm>

#include "emulated.h"
#include "state.h"

#ifndef __x86_64__
#error "the fibers are written for x86-64"
#endif

// Saves the registers that calls preserve and the stack pointer, and resumes another stack.
extern "C" __attribute__((visibility("hidden"))) void switch_stack(void** save, void* resume);
asm(R"(
    .pushsection .text
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
    .popsection
)");

namespace {

using emulated::kMaxThreads;
using emulated::Machine;

// The odd part spreads the stacks over the cache's sets.
constexpr size_t kStackBytes = (128 << 10) + 320;

enum class Waiting { kNo, kForWarp, kForBlock, kFinished };

struct Fiber {
    void* stack;
    Waiting waiting;
    emulated::Triple index;
};

Fiber fibers[kMaxThreads];
Fiber* running;
void* scheduler_stack;
void (*kernel_body)(void**);
void** kernel_arguments;

void wait_as(Waiting waiting) {
    running->waiting = waiting;
    switch_stack(&running->stack, scheduler_stack);
}

void fiber_main() {
    kernel_body(kernel_arguments);
    wait_as(Waiting::kFinished);
}

void* new_stack(unsigned slot) {
    static char* stacks = static_cast<char*>(mmap(nullptr, kStackBytes * kMaxThreads,
        PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    void** top = reinterpret_cast<void**>(stacks + kStackBytes * (slot + 1));
    top[-2] = reinterpret_cast<void*>(fiber_main);
    return top - 8;
}

// Runs a warp until each of its threads has finished or waits for the block. Says if any waits.
bool run_warp(Machine& machine, Fiber* first, Fiber* end, unsigned& stacks_in_use) {
    bool waits_for_block = false;
    for (bool first_pass = true, again = true; again; first_pass = false) {
        again = false;
        for (running = first; running != end; ++running) {
            if (running->waiting == Waiting::kFinished) continue;
            if (running->waiting == Waiting::kForBlock && !first_pass) continue;
            const bool starts = running->waiting == Waiting::kNo;
            if (starts) running->stack = new_stack(stacks_in_use);
            machine.thread = running->index;
            switch_stack(&scheduler_stack, running->stack);
            stacks_in_use += starts && running->waiting != Waiting::kFinished;
            again |= running->waiting == Waiting::kForWarp;
            waits_for_block |= running->waiting == Waiting::kForBlock;
        }
    }
    return waits_for_block;
}

void run_block(Machine& machine) {
    unsigned threads = 0, stacks_in_use = 0;
    for (unsigned z = 0; z < machine.block_size.z; ++z)
        for (unsigned y = 0; y < machine.block_size.y; ++y)
            for (unsigned x = 0; x < machine.block_size.x; ++x)
                fibers[threads++] = {nullptr, Waiting::kNo, {x, y, z}};
    for (bool unfinished = true; unfinished;) {
        unfinished = false;
        for (unsigned first = 0; first < threads; first += machine.warp_size) {
            const unsigned end = std::min(threads, first + machine.warp_size);
            unfinished |= run_warp(machine, fibers + first, fibers + end, stacks_in_use);
        }
    }
}

thread_local sigjmp_buf* on_fault;
struct sigaction earlier_handlers[NSIG];

void handle_fault(int signal, siginfo_t* info, void* context) {
    if (on_fault) siglongjmp(*on_fault, 1);
    const struct sigaction& earlier = earlier_handlers[signal];
    if (earlier.sa_flags & SA_SIGINFO) return earlier.sa_sigaction(signal, info, context);
    sigaction(signal, &earlier, nullptr);
}

bool catch_faults() {
    struct sigaction action = {};
    action.sa_sigaction = handle_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    for (int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE})
        sigaction(signal, &action, &earlier_handlers[signal]);
    return true;
}

struct Span {
    void* start;
    size_t size;
};

// Returns false if the kernel faulted. Shared memory starts each block full of NaNs.
bool run_grid(Machine& machine, void (*body)(void**), void** arguments, Span fixed, Span dynamic) {
    [[maybe_unused]] static const bool installed = catch_faults();
    sigjmp_buf escape;
    if (sigsetjmp(escape, 0)) return on_fault = nullptr, false;
    on_fault = &escape;
    kernel_body = body;
    kernel_arguments = arguments;
    machine.meet_block = [] { wait_as(Waiting::kForBlock); };
    machine.meet_warp = [] { wait_as(Waiting::kForWarp); };
    for (unsigned z = 0; z < machine.grid_size.z; ++z)
        for (unsigned y = 0; y < machine.grid_size.y; ++y)
            for (unsigned x = 0; x < machine.grid_size.x; ++x) {
                for (Span shared : {fixed, dynamic})
                    if (shared.size) memset(shared.start, 0xff, shared.size);
                machine.block = {x, y, z};
                run_block(machine);
            }
    on_fault = nullptr;
    return true;
}

}  // namespace
