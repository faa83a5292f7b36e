// Zeroes `count` elements, sixteen bytes to a thread.
extern "C" __global__ void clear(T* elements, Index count) {
    constexpr int PACK = 16 / sizeof(T);
    const Index first = (block_index() * blockDim.x + threadIdx.x) * PACK;
    if (first + PACK <= count)
        write_pack<STORE_GLOBAL>((Pack<u32, 4>*)(elements + first), {});
    else
        for (Index at = first; at < count; at++) elements[at] = T();
}
