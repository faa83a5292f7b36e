// A convolution with one filter for each channel. A thread keeps the filters of PACK channels in
// registers, and reads each element under its ROWS by COLUMNS outputs once.
//
// TAPS_DOWN, TAPS_ACROSS, STRIDE_DOWN, STRIDE_ACROSS   the filter's size and strides
// CHANNELS_LAST                                        neighbouring threads take other channels

struct Patches {
    Divisor runs, across, down;
    Index threads;
};

extern "C" __global__ void MAX_THREADS(256)
depthwise(const T* __restrict__ sources, const T* __restrict__ weights, T* outputs, Plane plane,
          Patches patches) {
    Index image = block_index() * blockDim.x + threadIdx.x, channel = 0;
    if (image >= patches.threads) return;
    if (CHANNELS_LAST) channel = take(image, patches.runs) * PACK;
    const Index left = take(image, patches.across) * COLUMNS;
    const Index top = take(image, patches.down) * ROWS;
    if (!CHANNELS_LAST) channel = take(image, patches.runs) * PACK;

    Sum filter[TAPS_DOWN][TAPS_ACROSS][PACK], sums[ROWS][COLUMNS][PACK] = {};
#pragma unroll
    for (int at = 0; at < TAPS_DOWN * TAPS_ACROSS * PACK; at++) {
        const int own = at % PACK, across = at / PACK % TAPS_ACROSS, down = at / PACK / TAPS_ACROSS;
        const Index tap = plane.first_tap + plane.weights.to(channel + own, 0, down, across);
        filter[down][across][own] = widen(weights[tap]);
    }

    constexpr int HEIGHT = (ROWS - 1) * STRIDE_DOWN + TAPS_DOWN;
    constexpr int WIDTH = (COLUMNS - 1) * STRIDE_ACROSS + TAPS_ACROSS;
#pragma unroll
    for (int at = 0; at < HEIGHT * WIDTH; at++) {
        const Index row = top * STRIDE_DOWN - plane.pad_down + at / WIDTH;
        const Index column = left * STRIDE_ACROSS - plane.pad_across + at % WIDTH;
        const T* from = sources + plane.source.to(image, channel, row, column);
        Pack<T, PACK> pack = {};
        if (row < plane.height && column < plane.width)
            pack = read_pack<LOAD_GLOBAL>((Pack<T, PACK>*)from);
#pragma unroll
        for (int sum = 0; sum < ROWS * COLUMNS * PACK; sum++) {
            const int own = sum % PACK, x = sum / PACK % COLUMNS, y = sum / PACK / COLUMNS;
            const u32 down = at / WIDTH - y * STRIDE_DOWN, across = at % WIDTH - x * STRIDE_ACROSS;
            if (down < TAPS_DOWN && across < TAPS_ACROSS)
                sums[y][x][own] += widen(pack.at[own]) * filter[down][across][own];
        }
    }

#pragma unroll
    for (int at = 0; at < ROWS * COLUMNS; at++) {
        const Index row = top + at / COLUMNS, column = left + at % COLUMNS;
        Pack<T, PACK> pack;
#pragma unroll
        for (int own = 0; own < PACK; own++)
            narrow(pack.at[own], sums[at / COLUMNS][at % COLUMNS][own]);
        T* to = outputs + plane.output.to(image, channel, row, column);
        if (row < plane.output_height && column < plane.output_width)
            write_pack<STORE_GLOBAL>((Pack<T, PACK>*)to, pack);
    }
}
