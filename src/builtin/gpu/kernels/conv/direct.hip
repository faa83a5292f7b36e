// Forward or backward-data convolution with no shared memory. A thread computes ROWS rows of one
// column for FILTERS output channels, and visits only the taps that reach them.
//
// BACKWARD        the source is y and the output x, not the reverse
// CHANNELS_LAST   neighbouring threads take neighbouring channels, not columns
// UNROLL          the loops are short and of constant length

struct Axis {
    Divisor threads, stride;
    Index outputs, sources, taps, pad, dilation;
    // These are strides in memory.
    Index output_step, source_step, tap_step;
    // An output has at most `visits` taps, `tap_skip` apart, whose sources are `source_skip` apart.
    Index visits, tap_skip, source_skip;
};

struct Shape {
    Axis depth, height, width;
    // In backward-data, a thread's rows are a stride apart so that they share taps. The `phases`
    // interleave to cover every row.
    Divisor phases, filter_runs, groups;
    Index threads, channels, filters;
    Index source_image, source_channel, output_image, output_channel;
    Index weight_group, weight_filter, weight_channel;
};

struct Visit { Index tap, source; };

INLINE Visit first_visit(const Axis& axis, Index output) {
    if (!BACKWARD) return Visit{0, output * axis.stride.size - axis.pad};
    Index source = output + axis.pad, phase = take(source, axis.stride);
    if (axis.dilation == 1 || axis.stride.size == 1) return Visit{phase, source};
    for (Index tap = 0; tap < least(axis.taps, axis.tap_skip); tap++) {
        Index back = tap * axis.dilation;
        if (take(back, axis.stride) == phase) return Visit{tap, source - back};
    }
    return Visit{axis.taps, 0};
}

INLINE Visit later(const Axis& axis, Visit first, Index visits) {
    return Visit{first.tap + visits * axis.tap_skip, first.source + visits * axis.source_skip};
}

#if UNROLL
#define TAP_LOOP _Pragma("unroll")
#define CHANNEL_LOOP _Pragma("unroll")
#else
#define TAP_LOOP _Pragma("unroll 1")
#define CHANNEL_LOOP _Pragma("unroll 2")
#endif

struct Sums {
    Sum at[ROWS][FILTERS];
    // Where this thread's image and group start in the source, and its filters in the weights.
    Index source, filters[FILTERS];

    INLINE void add_tap(const T* sources, const T* weights, const Shape& shape, Visit d, Visit h,
                        Visit w) {
        const Axis &depth = shape.depth, &height = shape.height, &width = shape.width;
        if (BACKWARD && (d.tap >= depth.taps || h.tap >= height.taps || w.tap >= width.taps))
            return;
        const Index tap = d.tap * depth.tap_step + h.tap * height.tap_step + w.tap * width.tap_step;
        const Index column = source + d.source * depth.source_step + w.source * width.source_step;
        const bool column_exists = (d.source < depth.sources) & (w.source < width.sources);
        CHANNEL_LOOP
        for (Index channel = 0; channel < shape.channels; channel++) {
            Sum weight[FILTERS];
#pragma unroll
            for (int filter = 0; filter < FILTERS; filter++)
                weight[filter] =
                    widen(weights[filters[filter] + tap + channel * shape.weight_channel]);
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                // The load is unconditional, so that the compiler can share it between unrolled
                // taps.
                Index line = h.source + row * (BACKWARD ? 1 : height.stride.size);
                bool exists = column_exists & (line < height.sources);
                Index offset = exists ? column + line * height.source_step : 0;
                Sum value = widen(sources[offset + channel * shape.source_channel]);
#pragma unroll
                for (int filter = 0; filter < FILTERS; filter++)
                    at[row][filter] += (exists ? value : 0) * weight[filter];
            }
        }
    }
};

extern "C" __global__ void MAX_THREADS(256)
direct(const T* __restrict__ sources, const T* __restrict__ weights, T* outputs, Shape given) {
    const Shape shape = SHAPE_OR(given);
    const Axis &depth = shape.depth, &height = shape.height, &width = shape.width;
    Index image = block_index() * blockDim.x + threadIdx.x, run = 0, group = 0;
    if (image >= shape.threads) return;
    if (CHANNELS_LAST) run = take(image, shape.filter_runs), group = take(image, shape.groups);
    const Index column = take(image, width.threads), phase = take(image, shape.phases);
    const Index spacing = BACKWARD ? height.stride.size : 1;
    const Index first_row = take(image, height.threads) * ROWS * spacing + phase;
    const Index plane = take(image, depth.threads);
    if (!CHANNELS_LAST) run = take(image, shape.filter_runs), group = take(image, shape.groups);
    if (first_row >= height.outputs) return;

    Sums sums = {};
    sums.source = image * shape.source_image + group * shape.channels * shape.source_channel;
#pragma unroll
    for (int filter = 0; filter < FILTERS; filter++) {
        Index existing = run * FILTERS + filter;
        if (shape.filters % FILTERS != 0) existing = least(existing, shape.filters - 1);
        sums.filters[filter] = group * shape.weight_group + existing * shape.weight_filter;
    }
    const Visit d = first_visit(depth, plane), h = first_visit(height, first_row);
    const Visit w = first_visit(width, column);
    TAP_LOOP
    for (Index i = 0; i < depth.visits; i++) {
        TAP_LOOP
        for (Index j = 0; j < height.visits; j++) {
            TAP_LOOP
            for (Index k = 0; k < width.visits; k++)
                sums.add_tap(sources, weights, shape, later(depth, d, i), later(height, h, j),
                             later(width, w, k));
        }
    }

    const Index first = image * shape.output_image + plane * depth.output_step +
                        (group * shape.filters + run * FILTERS) * shape.output_channel +
                        column * width.output_step;
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        Index line = first_row + row * spacing;
        if (line >= height.outputs) return;
#pragma unroll
        for (int filter = 0; filter < FILTERS; filter++)
            if (run * FILTERS + filter < shape.filters)
                narrow(outputs[first + line * height.output_step + filter * shape.output_channel],
                       sums.at[row][filter]);
    }
}
