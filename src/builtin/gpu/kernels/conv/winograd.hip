// The transforms of Winograd's F(2x2, 3x3). Between them, a patch of 2 by 2 outputs takes 16
// products for each pair of channels, in place of 36. Transformed values form 16 matrices.

// A chunk of the patches, which are the matrices' rows. Its rows from `count` on are zero.
struct Patches {
    Divisor across, down, rows;
    Index first, count, channels;
};

// One thread's patch and channel.
struct Patch {
    Index image, channel, top, left, element;
    bool exists;
};

INLINE Patch own_patch(const Patches& patches) {
    const Index element = block_index() * blockDim.x + threadIdx.x;
    Index channel = element;
    const Index row = take(channel, patches.rows);
    Index image = patches.first + row;
    const Index left = 2 * take(image, patches.across), top = 2 * take(image, patches.down);
    return {image, channel, top, left, element, row < patches.count};
}

INLINE Sum source_term(int at, Sum a, Sum b, Sum c, Sum d) {
    return at == 0 ? a - c : at == 1 ? b + c : at == 2 ? c - b : b - d;
}
INLINE Sum filter_term(int at, Sum a, Sum b, Sum c) {
    return at == 0 ? a : at == 1 ? (a + c + b) / 2 : at == 2 ? (a + c - b) / 2 : c;
}
INLINE Sum output_term(int at, Sum a, Sum b, Sum c, Sum d) {
    return at == 0 ? a + b + c : b - c - d;
}

extern "C" __global__ void MAX_THREADS(256)
winograd_source(const T* __restrict__ source, T* matrices, Plane plane, Patches patches) {
    const Patch patch = own_patch(patches);
    if (patch.channel >= patches.channels) return;
    Sum rows[4][4];
#pragma unroll
    for (int y = 0; y < 4; y++) {
        Sum line[4];
#pragma unroll
        for (int x = 0; x < 4; x++) {
            const Index row = patch.top - plane.pad_down + y;
            const Index column = patch.left - plane.pad_across + x;
            const bool exists = patch.exists && row < plane.height && column < plane.width;
            line[x] = exists ? source[plane.source.to(patch.image, patch.channel, row, column)] : 0;
        }
#pragma unroll
        for (int x = 0; x < 4; x++) rows[x][y] = source_term(x, line[0], line[1], line[2], line[3]);
    }
#pragma unroll
    for (int at = 0; at < 16; at++) {
        const Sum* line = rows[at % 4];
        matrices[at * patches.channels * patches.rows.size + patch.element] =
            source_term(at / 4, line[0], line[1], line[2], line[3]);
    }
}

extern "C" __global__ void MAX_THREADS(256)
winograd_weights(const T* __restrict__ weights, T* matrices, Plane plane, Divisor filters,
                 Index count) {
    const Index element = block_index() * blockDim.x + threadIdx.x;
    if (element >= count) return;
    Index channel = element;
    const Index filter = take(channel, filters);
    Sum rows[4][3];
#pragma unroll
    for (int y = 0; y < 3; y++) {
        Sum line[3];
#pragma unroll
        for (int x = 0; x < 3; x++)
            line[x] = weights[(Index)(plane.first_tap + plane.weights.to(filter, channel, y, x))];
#pragma unroll
        for (int x = 0; x < 4; x++) rows[x][y] = filter_term(x, line[0], line[1], line[2]);
    }
#pragma unroll
    for (int at = 0; at < 16; at++) {
        const Sum* line = rows[at % 4];
        matrices[at * count + element] = filter_term(at / 4, line[0], line[1], line[2]);
    }
}

extern "C" __global__ void MAX_THREADS(256)
winograd_output(const T* __restrict__ matrices, T* output, Plane plane, Patches patches) {
    const Patch patch = own_patch(patches);
    if (patch.channel >= patches.channels || !patch.exists) return;
    Sum rows[2][4];
#pragma unroll
    for (int y = 0; y < 4; y++) {
        Sum line[4];
#pragma unroll
        for (int x = 0; x < 4; x++)
            line[x] = matrices[(4 * y + x) * patches.channels * patches.rows.size + patch.element];
#pragma unroll
        for (int x = 0; x < 2; x++) rows[x][y] = output_term(x, line[0], line[1], line[2], line[3]);
    }
#pragma unroll
    for (int at = 0; at < 4; at++) {
        const Index row = patch.top + at / 2, column = patch.left + at % 2;
        const Sum* line = rows[at % 2];
        if (row < plane.output_height && column < plane.output_width)
            output[plane.output.to(patch.image, patch.channel, row, column)] =
                output_term(at / 2, line[0], line[1], line[2], line[3]);
    }
}
