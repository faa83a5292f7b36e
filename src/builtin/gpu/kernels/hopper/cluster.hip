// Thread block clusters and programmatic dependent launch, which NVIDIA has since Hopper. On other
// devices a cluster is one block, and launches do not overlap.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900

// Nothing may read or write global memory before this.
INLINE void wait_for_last_launch() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
INLINE void let_next_launch_start() { asm volatile("griddepcontrol.launch_dependents;"); }
// A prefetch is safe before the wait, because every write passes through the L2 cache.
INLINE void prefetch(const void* at) { asm volatile("prefetch.global.L2 [%0];" :: "l"(at)); }

INLINE void meet_cluster() {
    asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
// Keeps a block's shared memory alive until the whole cluster is done with it. The barrier is
// relaxed, so it waits for no stores.
INLINE void leave_cluster() {
    asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;"
                 ::: "memory");
}

// Maps an address in this block's shared memory to the same address in block `rank` of the cluster.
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
