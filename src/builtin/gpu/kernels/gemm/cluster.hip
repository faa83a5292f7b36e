// What NVIDIA has since Hopper: blocks that read each other's shared memory, and launches that
// start before the last one has ended. Elsewhere a cluster is one block, and launches take turns.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900

// Nothing may read or write global memory before this.
INLINE void wait_for_last_launch() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
INLINE void let_next_launch_start() { asm volatile("griddepcontrol.launch_dependents;"); }
// Safe before the wait, since every write passes through this cache.
INLINE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" :: "l"(at)); }

INLINE void meet_cluster() {
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
// Keeps a block's shared memory alive until all are done with it, but waits for no stores.
INLINE void leave_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"
                 ::: "memory");
}

// The same place in the shared memory of another block.
template <class Element> INLINE const Element* in_block(u32 rank, const Element* own) {
    const Element* other;
    asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(rank));
    return other;
}

#else

INLINE void wait_for_last_launch() {}
INLINE void let_next_launch_start() {}
INLINE void prefetch(const void*) {}
INLINE void meet_cluster() { __syncthreads(); }
INLINE void leave_cluster() {}
template <class Element> INLINE const Element* in_block(u32, const Element* own) { return own; }

#endif
