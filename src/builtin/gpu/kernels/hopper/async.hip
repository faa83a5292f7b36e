// Hopper's tensor memory accelerator (TMA), and the barriers that order its copies. Addresses are
// those of the shared memory window. The tests' emulator has its own version of each function.

struct alignas(64) TensorMap { u64 opaque[16]; };

#ifndef FINDDB_EMULATED

// Chooses one thread of the warp, in a way that lets the compiler use the warp's uniform registers.
INLINE bool is_elected() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

template <int COUNT> INLINE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(COUNT));
}
template <int COUNT> INLINE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(COUNT));
}

// Named barriers, at which only `threads` of the block meet. `pass` arrives without waiting.
INLINE void meet(u32 name, u32 threads) {
    asm volatile("bar.sync %0, %1;" :: "r"(name), "r"(threads) : "memory");
}
INLINE void pass(u32 name, u32 threads) {
    asm volatile("bar.arrive %0, %1;" :: "r"(name), "r"(threads) : "memory");
}

// A phase of an mbarrier ends when it has had its arrivals, and the bytes that it expects.
INLINE void make_barrier(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
                 :: "r"(barrier), "r"(arrivals) : "memory");
}
INLINE void arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory");
}
INLINE void arrive_in_block(u32 rank, u32 barrier) {
    asm volatile("{ .reg .u32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }"
                 :: "r"(barrier), "r"(rank) : "memory");
}
INLINE void arrive_expecting(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(barrier), "r"(bytes) : "memory");
}
// A phase that never ends is a fault, and must not hang the device. The tries last seconds.
INLINE void wait_for_phase(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred p; .reg .u32 tries; mov.u32 tries, 0;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra ended;\n"
                 "add.u32 tries, tries, 1; setp.lt.u32 p, tries, 1 << 20; @p bra again; trap;\n"
                 "ended: }"
                 :: "r"(barrier), "r"(parity) : "memory");
}

// Makes this thread's writes to shared memory visible to the TMA.
INLINE void publish_to_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void prefetch_map(const TensorMap& map) {
    asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory");
}

// Each load has a multicast form, which fills the same place in both blocks of a cluster.
#define LOAD(rank, mode, operands, mask, ...)                                                     \
    if constexpr (TO_BOTH)                                                                        \
        asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode                  \
                     ".mbarrier::complete_tx::bytes.multicast::cluster " operands ", " mask ";"   \
                     :: __VA_ARGS__, "h"((unsigned short)3) : "memory");                          \
    else                                                                                          \
        asm volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode                  \
                     ".mbarrier::complete_tx::bytes " operands ";" :: __VA_ARGS__ : "memory")
#define FOUR(at) "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3])

template <bool TO_BOTH>
INLINE void load_tiled(u32 to, const TensorMap& map, u32 barrier, const u32* at) {
    LOAD("4d", "", "[%0], [%1, {%3,%4,%5,%6}], [%2]", "%7", "r"(to), "l"(&map), "r"(barrier),
         FOUR(at));
}
// `tap` is a channel and the offsets along W, H and D. `pixel` is W, H, D and an image.
template <bool TO_BOTH>
INLINE void load_im2col(u32 to, const TensorMap& map, u32 barrier, const u32* tap,
                        const u32* pixel) {
    const unsigned short w = tap[1], h = tap[2], d = tap[3];
    LOAD("5d", ".im2col", "[%0], [%1, {%3,%4,%5,%6,%7}], [%2], {%8,%9,%10}", "%11", "r"(to),
         "l"(&map), "r"(barrier), "r"(tap[0]), FOUR(pixel), "h"(w), "h"(h), "h"(d));
}

INLINE void store_tiled(u32 from, const TensorMap& map, const u32* at) {
    asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2,%3,%4,%5}], [%0];"
                 :: "r"(from), "l"(&map), FOUR(at) : "memory");
}
INLINE void store_im2col(u32 from, const TensorMap& map, u32 channel, const u32* pixel) {
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.im2col_no_offs.bulk_group "
                 "[%1, {%2,%3,%4,%5,%6}], [%0];"
                 :: "r"(from), "l"(&map), "r"(channel), FOUR(pixel) : "memory");
}
INLINE void end_group_of_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Waits until the stores have read their shared memory.
template <int GROUPS> INLINE void wait_for_stores_but() {
    asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(GROUPS) : "memory");
}

// Rounds two numbers into one word, the first in its low half.
INLINE u32 pair_of(FP16, float low, float high) {
    u32 pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
INLINE u32 pair_of(BF16, float low, float high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// A warp writes four matrices of 8 by 8. Each thread names one row, and holds a pair of each.
INLINE void write_matrices(u32 row, const u32* pairs) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
                 :: "r"(row), FOUR(pairs) : "memory");
}

#endif
