// Empties the instruction cache of the compute unit that it runs on.

#define FOUR(code) code code code code

extern "C" __global__ void finddb_flush(float one) {
#if defined(__CUDA_ARCH__)
    // NVIDIA has no instruction for this, so 256 KiB of other code evict the cache's contents.
    float value = one;
    FOUR(FOUR(FOUR(FOUR(FOUR(asm volatile(FOUR(FOUR("fma.rn.f32 %0, %0, %1, %1;")) : "+f"(value) : "f"(one));)))))
    if (value < 0) __trap();
#elif !defined(FINDDB_EMULATED)
    // The invalidation takes sixteen wait states to complete.
    asm volatile("s_icache_inv\n" FOUR(FOUR("s_nop 0\n")));
#endif
}
