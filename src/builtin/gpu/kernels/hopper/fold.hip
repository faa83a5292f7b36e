// Copies a tensor so that each pixel holds the channels of several rows, with zeros for the padding
// and for what a pixel lacks. A thread moves RUN elements of the copy. See fold.rs.
//
// UNFOLDS   the elements move back from the copy to the tensor

struct Shape {
    Divisor runs, across, down, channels;
    Index threads, rows, stride, top, left, height, width;
    Index image_step, channel_step, row_step, column_step;
};

extern "C" __global__ void MAX_THREADS(256) fold(T* tensor, Pack<T, RUN>* copy, Shape shape) {
    const Index thread = block_index() * blockDim.x + threadIdx.x;
    Index image = thread, row = take(image, shape.runs) * RUN;
    const Index column = take(image, shape.across) - shape.left;
    const Index top = take(image, shape.down) * shape.stride - shape.top;
    const Index first = image * shape.image_step + column * shape.column_step;
    Index channel = take(row, shape.channels);
    wait_for_last_launch();
    let_next_launch_start();
    if (thread >= shape.threads) return;
    Pack<T, RUN> pack = UNFOLDS ? read_pack<LOAD_GLOBAL>(copy + thread) : Pack<T, RUN>();
#pragma unroll
    for (int at = 0; at < RUN; at++) {
        const Index offset = first + (top + row) * shape.row_step + channel * shape.channel_step;
        if (row < shape.rows && top + row < shape.height && column < shape.width) {
            if (UNFOLDS) tensor[offset] = pack.at[at];
            else pack.at[at] = tensor[offset];
        }
        if (++channel == shape.channels.size) channel = 0, row++;
    }
    if (!UNFOLDS) write_pack<STORE_GLOBAL>(copy + thread, pack);
}
