// Backward-weights convolution. A piece of w is PATCH by PATCH taps of one input channel, for
// FILTERS filters. A block takes PIECES of them, and its THREADS share the positions of y.
//
// OUT   the type of w: T, or Sum for partial sums

struct Axis {
    Divisor outputs, patches;
    Index inputs, taps, pad, stride, dilation;
    // These are strides in memory.
    Index x_step, w_step, y_step;

    INLINE Index input(Index output, Index tap) const {
        return output * stride + tap * dilation - pad;
    }
};

struct Shape {
    Axis depth, height, width;
    Divisor channels, filter_runs, groups, blocks;
    Index filters, pieces, positions, w_elements;
    Index x_image, x_channel, w_filter, w_channel, y_image, y_channel;
};

struct Piece { Index channel, first_filter, group, d, h, w; };

constexpr int SHARERS = THREADS / PIECES, TAPS = PATCH * PATCH;

INLINE void add_position(Sum (&sums)[FILTERS][TAPS], const T* x, const T* y, const Shape& shape,
                         const Piece& piece, Index image) {
    const Axis &depth = shape.depth, &height = shape.height, &width = shape.width;
    const Index ow = take(image, width.outputs), oh = take(image, height.outputs);
    const Index od = take(image, depth.outputs), id = depth.input(od, piece.d);
    const Index y_at =
        image * shape.y_image + od * depth.y_step + oh * height.y_step + ow * width.y_step;
    const Index x_at = image * shape.x_image + id * depth.x_step +
                       (piece.group * shape.channels.size + piece.channel) * shape.x_channel;
    Sum gradients[FILTERS];
#pragma unroll
    for (int filter = 0; filter < FILTERS; filter++) {
        Index existing = least<Index>(piece.first_filter + filter, shape.filters - 1);
        Index channel = piece.group * shape.filters + existing;
        gradients[filter] = widen(y[y_at + channel * shape.y_channel]);
    }
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) {
        Index ih = height.input(oh, piece.h + tap / PATCH);
        Index iw = width.input(ow, piece.w + tap % PATCH);
        bool exists = (id < depth.inputs) & (ih < height.inputs) & (iw < width.inputs);
        Sum value = widen(x[exists ? x_at + ih * height.x_step + iw * width.x_step : 0]);
#pragma unroll
        for (int filter = 0; filter < FILTERS; filter++)
            sums[filter][tap] += (exists ? value : 0) * gradients[filter];
    }
}

// Reduces across the block, and leaves each piece's totals in the slots of its first thread.
INLINE void add_shares(Sum (&shares)[TAPS][THREADS], const Sum (&sums)[TAPS]) {
    __syncthreads();
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) shares[tap][threadIdx.x] = sums[tap];
    __syncthreads();
#pragma unroll 1
    for (u32 half = THREADS / 2; half >= PIECES; half /= 2) {
        if (threadIdx.x < half) {
#pragma unroll
            for (int tap = 0; tap < TAPS; tap++)
                shares[tap][threadIdx.x] += shares[tap][threadIdx.x + half];
        }
        __syncthreads();
    }
}

// Each of the `slices` sums `length` positions into its own copy of w.
extern "C" __global__ void MAX_THREADS(THREADS)
direct_weights(const T* __restrict__ x, OUT* w, const T* __restrict__ y, Shape given, Index slices,
               Index length) {
    __shared__ Sum shares[TAPS][THREADS];
    const Shape shape = SHAPE_OR(given);
    const Axis &depth = shape.depth, &height = shape.height, &width = shape.width;
    const u32 own = threadIdx.x % PIECES, sharer = threadIdx.x / PIECES;
    Index slice = block_index(), index = take(slice, shape.blocks) * PIECES + own;
    if (slice >= slices) return;
    const bool exists = index < shape.pieces;
    index = least(index, shape.pieces - 1);
    Piece piece;
    piece.channel = take(index, shape.channels);
    piece.first_filter = take(index, shape.filter_runs) * FILTERS;
    piece.group = take(index, shape.groups);
    piece.w = take(index, width.patches) * PATCH;
    piece.h = take(index, height.patches) * PATCH;
    piece.d = take(index, depth.patches);

    Sum sums[FILTERS][TAPS] = {};
    const Index end = least((slice + 1) * length, shape.positions);
#pragma unroll 2
    for (Index position = slice * length + sharer; position < end; position += SHARERS)
        add_position(sums, x, y, shape, piece, position);

    const Index first = slice * shape.w_elements + piece.channel * shape.w_channel +
                        (piece.group * shape.filters + piece.first_filter) * shape.w_filter +
                        piece.d * depth.w_step;
#pragma unroll
    for (int filter = 0; filter < FILTERS; filter++) {
        add_shares(shares, sums[filter]);
#pragma unroll 1
        for (u32 tap = sharer; tap < TAPS; tap += SHARERS) {
            Index row = piece.h + tap / PATCH, column = piece.w + tap % PATCH;
            Index at =
                first + filter * shape.w_filter + row * height.w_step + column * width.w_step;
            if (exists && piece.first_filter + filter < shape.filters && row < height.taps &&
                column < width.taps)
                narrow(w[at], shares[tap][own]);
        }
    }
}
