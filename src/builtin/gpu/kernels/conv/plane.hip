// A forward convolution in two dimensions with no dilation. See plane.rs.

// A tensor's strides. For the weights, `image` is the stride between output channels.
struct Steps {
    Index image, channel, row, column;

    INLINE Index to(Index images, Index channels, Index rows, Index columns) const {
        return images * image + channels * channel + rows * row + columns * column;
    }
};

struct Plane {
    Index height, width, output_height, output_width, pad_down, pad_across, first_tap;
    Steps source, weights, output;
};
