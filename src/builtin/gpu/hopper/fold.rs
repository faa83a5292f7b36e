//! Makes a convolution with few channels fit the TMA, whose lines hold 64 of them.
//!
//! A copy of `x` gathers the rows of one stride into each pixel. The pixels under a row of the
//! filter are then contiguous, and count as the channels of a filter that is one tap wide. The
//! lines of neighbouring positions overlap, so the copy is hardly larger than `x`.

use super::boxes::Products;
use crate::builtin::gpu::code::{FOLD, THREADS, aligned, divisor, launch};
use crate::builtin::gpu::conv::geometry::{ConvGeometry, Slide};
use crate::{Arg, Direction, Launch};

/// With more channels than this, a line is half full without folding.
const MAX_CHANNELS: u64 = 24;
/// The elements that a thread moves. A pixel of the copy has a multiple of this many.
const RUN: u64 = 8;

/// Returns `None` if the convolution gains nothing by folding, or cannot be folded.
pub(super) fn folded(given: &ConvGeometry) -> Option<Products> {
    let [depth, height, width] = given.slides;
    let can_fold = given.direction != Direction::BackwardData
        && given.channels <= MAX_CHANNELS
        && width.taps > 1
        && [height.dilation, width.dilation, depth.inputs, depth.taps, depth.outputs] == [1; 5]
        && depth.pad == 0;
    can_fold.then_some(())?;
    let rows = height.stride.min(height.taps);
    let (pixel, taps) = ((rows * given.channels).next_multiple_of(RUN), height.taps.div_ceil(rows));
    let (down, across) =
        (height.outputs + taps - 1, (width.outputs - 1) * width.stride + width.taps);
    let sizes = [[given.images, down, across], [given.filters, taps, width.taps]];

    let mut conv = given.clone();
    let plain =
        |inputs, taps, outputs| Slide { inputs, taps, outputs, pad: 0, stride: 1, dilation: 1 };
    conv.slides[1] = plain(down, taps, height.outputs);
    conv.slides[2] = plain(width.outputs, 1, width.outputs);
    conv.channels = width.taps * pixel;
    conv.put_channels_last(1);
    conv.elements[0] =
        sizes[0].into_iter().try_fold(pixel, u64::checked_mul).filter(|&it| it < 1 << 40)?;
    conv.steps[0] = [down * across * pixel, 1, 0, across * pixel, width.stride * pixel];

    let filter_offset = aligned(conv.elements[0] * conv.types.element.size());
    let memory = [Arg::Workspace(0), Arg::Workspace(filter_offset), Arg::Buffer(2)];
    let mut products = Products::of_conv(&conv, &memory)?;
    let copy = |tensor: usize, unfolds: bool| -> Launch {
        let (threads, [_, down, across]) = (conv.elements[tensor] / RUN, sizes[tensor]);
        let types = given.types.counting(conv.elements[tensor]);
        let [_, _, _, tall, wide] = given.sizes(tensor);
        let [image_step, channel_step, _, row_step, column_step] = given.steps[tensor];
        let [top, left] = if tensor == 0 { [height.pad, width.pad] } else { [0, 0] };
        let mut shape = [pixel / RUN, across, down, given.channels].map(divisor).concat();
        shape.extend([threads, rows, height.stride, top, left, tall, wide]);
        shape.extend([image_step, channel_step, row_step, column_step]);
        let args = vec![Arg::Buffer(tensor), memory[tensor].clone(), types.indices(&shape)];
        let kernel = types.kernel(&FOLD).define("RUN", RUN).define("UNFOLDS", u8::from(unfolds));
        launch(kernel, threads.div_ceil(THREADS), [THREADS, 1], args).starting_early()
    };
    products.start.reserve(filter_offset + conv.elements[1] * conv.types.element.size());
    products.start.launches.push(copy(0, false));
    match given.direction {
        Direction::Forward => products.start.launches.push(copy(1, false)),
        _ => products.end = Some(copy(1, true)),
    }
    Some(products)
}
