// The reference convolution, computed by its definition in fp64. T is the elements' type.

// Extents and strides along N, C, D, H and W.
struct Tensor {
    i64 size[5], stride[5];

    INLINE i64 at(i64 n, i64 c, i64 d, i64 h, i64 w) const {
        return n * stride[0] + c * stride[1] + d * stride[2] + h * stride[3] + w * stride[4];
    }
    INLINE i64 positions() const { return size[2] * size[3] * size[4]; }
    INLINE i64 elements() const { return size[0] * size[1] * positions(); }
};

struct Conv {
    Tensor x, w, y;
    i64 pad[3], stride[3], dilation[3], groups;

    // Where in x the tap reads for this position of y, or -1 if that is outside.
    INLINE i64 input(int axis, i64 output, i64 tap) const {
        i64 input = output * stride[axis] + tap * dilation[axis] - pad[axis];
        return input >= 0 && input < x.size[2 + axis] ? input : -1;
    }
    // The position of y for which the tap reads this one of x, or -1 if there is none.
    INLINE i64 output(int axis, i64 input, i64 tap) const {
        i64 distance = input + pad[axis] - tap * dilation[axis], output = distance / stride[axis];
        bool exists = distance >= 0 && output * stride[axis] == distance;
        return exists && output < y.size[2 + axis] ? output : -1;
    }
};

extern "C" __global__ void reference_forward(const T* x, const T* w, T* y, Conv p) {
    i64 channels = p.w.size[1], filters = p.w.size[0] / p.groups;
    FOR_BLOCKS(first, p.y.elements()) {
        i64 n = first + threadIdx.x;
        if (n >= p.y.elements()) return;
        i64 ow = take(n, p.y.size[4]), oh = take(n, p.y.size[3]), od = take(n, p.y.size[2]);
        i64 k = take(n, p.y.size[1]), c = k / filters * channels;
        double sum = 0;
        for (i64 fd = 0; fd < p.w.size[2]; fd++)
            for (i64 fh = 0; fh < p.w.size[3]; fh++)
                for (i64 fw = 0; fw < p.w.size[4]; fw++) {
                    i64 id = p.input(0, od, fd), ih = p.input(1, oh, fh), iw = p.input(2, ow, fw);
                    if (id < 0 || ih < 0 || iw < 0) continue;
                    sum += dot(x + p.x.at(n, c, id, ih, iw), p.x.stride[1],
                               w + p.w.at(k, 0, fd, fh, fw), p.w.stride[1], channels);
                }
        narrow(y[p.y.at(n, k, od, oh, ow)], sum);
    }
}

extern "C" __global__ void reference_backward_data(T* x, const T* w, const T* y, Conv p) {
    i64 channels = p.w.size[1], filters = p.w.size[0] / p.groups;
    FOR_BLOCKS(first, p.x.elements()) {
        i64 n = first + threadIdx.x;
        if (n >= p.x.elements()) return;
        i64 iw = take(n, p.x.size[4]), ih = take(n, p.x.size[3]), id = take(n, p.x.size[2]);
        i64 c = take(n, p.x.size[1]), k = c / channels * filters, in_group = c % channels;
        double sum = 0;
        for (i64 fd = 0; fd < p.w.size[2]; fd++) {
            i64 od = p.output(0, id, fd);
            for (i64 fh = 0; od >= 0 && fh < p.w.size[3]; fh++) {
                i64 oh = p.output(1, ih, fh);
                for (i64 fw = 0; oh >= 0 && fw < p.w.size[4]; fw++) {
                    i64 ow = p.output(2, iw, fw);
                    if (ow < 0) continue;
                    sum += dot(y + p.y.at(n, k, od, oh, ow), p.y.stride[1],
                               w + p.w.at(k, in_group, fd, fh, fw), p.w.stride[0], filters);
                }
            }
        }
        narrow(x[p.x.at(n, c, id, ih, iw)], sum);
    }
}

extern "C" __global__ void reference_backward_weights(const T* x, T* w, const T* y, Conv p) {
    i64 channels = p.w.size[1], filters = p.w.size[0] / p.groups;
    FOR_BLOCKS(first, p.w.elements()) {
        i64 k = first + threadIdx.x;
        bool exists = k < p.w.elements();
        i64 in_group = take(k, channels);
        i64 fw = take(k, p.w.size[4]), fh = take(k, p.w.size[3]), fd = take(k, p.w.size[2]);
        i64 c = k / filters * channels + in_group;
        double sum = 0;
        for (i64 at = threadIdx.y; exists && at < p.y.positions(); at += blockDim.y) {
            i64 od = at, ow = take(od, p.y.size[4]), oh = take(od, p.y.size[3]);
            i64 id = p.input(0, od, fd), ih = p.input(1, oh, fh), iw = p.input(2, ow, fw);
            if (id < 0 || ih < 0 || iw < 0) continue;
            sum += dot(x + p.x.at(0, c, id, ih, iw), p.x.stride[0],
                       y + p.y.at(0, k, od, oh, ow), p.y.stride[0], p.x.size[0]);
        }
        sum = column_sum(sum);
        if (exists && threadIdx.y == 0) narrow(w[p.w.at(k, in_group, fd, fh, fw)], sum);
    }
}
