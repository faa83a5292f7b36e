// Copies a tensor so that its channels come last, with zeros for the channels that it lacks.
// A thread moves RUN channels of one position, and its neighbours take the next positions.

struct Shape {
    Divisor positions, runs;
    Index threads, channels, image_step, channel_step, position_step;
};

extern "C" __global__ void MAX_THREADS(256)
repack(const T* __restrict__ source, Pack<T, RUN>* copy, Shape shape) {
    Index image = block_index() * blockDim.x + threadIdx.x;
    if (image >= shape.threads) return;
    const Index position = take(image, shape.positions), run = take(image, shape.runs);
    const Index first = image * shape.image_step + position * shape.position_step;
    Pack<T, RUN> pack = {};
#pragma unroll
    for (int at = 0; at < RUN; at++) {
        const Index channel = run * RUN + at;
        if (channel < shape.channels) pack.at[at] = source[first + channel * shape.channel_step];
    }
    const Index place = (image * shape.positions.size + position) * shape.runs.size + run;
    write_pack<STORE_GLOBAL>(copy + place, pack);
}
