//! The perf-db's key: 24 fields joined by `x`, with no output size and only one layout. A
//! 25th field marks TF32.

use itertools::join;

use crate::{Direction, Problem};

/// A problem that has an X key.
pub(super) struct Reading {
    pub problem: Problem,
    /// Whether the input size is a guess, since other sizes give the same key.
    pub is_guess: bool,
}

pub(super) fn has_shape(key: &str) -> bool {
    split_tf32(key).0.split(['x', 'X']).count() == 24
}

/// Returns a key's first 24 fields, and whether the mark of TF32 follows them.
pub(super) fn split_tf32(key: &str) -> (&str, bool) {
    let parts = key.rsplit_once(['x', 'X']).filter(|(_, last)| last.eq_ignore_ascii_case("TF32"));
    parts.map_or((key, false), |(start, _)| (start, true))
}

/// The problem whose [`write`] gives this key, in any letter case.
pub(super) fn read(key: &str) -> Option<Reading> {
    let (start, is_tf32) = split_tf32(key);
    let fields: Vec<&str> = start.split(['x', 'X']).collect();
    let [numbers @ .., layout, data_type, direction] = &fields[..] else { return None };
    let numbers = numbers.iter().map(|it| it.parse::<i32>().ok().map(i64::from));
    let numbers: [i64; 21] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let [dims @ (2 | 3), channels, .., bias, groups] = numbers else { return None };
    let (out_channels, batch) = (numbers[8], numbers[9]);
    // Depth comes last here, and first in a dash key.
    let axes = |at: usize| [2, 0, 1].map(|axis| numbers[at + axis])[3 - dims as usize..].to_vec();
    let [input, filter, pads, strides, dilations] = [2, 5, 10, 13, 16].map(axes);
    if strides.iter().any(|&stride| stride < 1) {
        return None;
    }

    let is_forward = direction.eq_ignore_ascii_case("F");
    let output = (0..input.len()).map(|axis| {
        let (size, stride) = (i128::from(input[axis]), i128::from(strides[axis]));
        let margin = i128::from(dilations[axis] * (filter[axis] - 1) + 1 - 2 * pads[axis]);
        if is_forward {
            return ((size - margin) / stride + 1).max(1);
        }
        // In a backward pass, `stride` different input sizes give this output size. We assume the
        // one that the stride divides exactly, as is usual in networks.
        let least = stride * (size - 1) + margin;
        if (least..least + stride).contains(&(stride * size)) {
            stride * size
        } else {
            least.max(1)
        }
    });
    let dash_key = format!(
        "{channels}-{}-{}-{out_channels}-{}-{batch}-{}-{bias}-{layout}-{data_type}-{direction}_g{groups}",
        join(&input, "-"),
        join(&filter, "x"),
        join(output, "-"),
        join([&pads, &strides, &dilations].map(|list| join(list, "x")), "-"),
    );
    let problem: Problem = (dash_key + if is_tf32 { "_tf32" } else { "" }).parse().ok()?;
    let is_guess = !is_forward && strides.iter().any(|&stride| stride > 1);
    write(&problem)?.eq_ignore_ascii_case(key).then_some(Reading { problem, is_guess })
}

pub(super) fn write(problem: &Problem) -> Option<String> {
    let conv = problem.as_conv()?;
    let [x, w, y] = conv.tensors();
    let (input, output) = if conv.direction() == Direction::Forward { (x, y) } else { (y, x) };
    let dims = conv.descriptor().spatial_dims();
    let sizes = |[depth, height, width]: [u32; 3]| format!("{height}x{width}x{depth}");
    let steps =
        |[depth, height, width]: [u32; 3]| sizes([depth * u32::from(dims == 3), height, width]);

    // The names are the dash key's: they follow its numbers and its bias.
    let fields: Vec<&str> = problem.key().split('_').next()?.split('-').collect();
    let [bias, layout, ..] = fields.get(2 * dims + 7..)? else { return None };
    let [.., data_type, direction] = fields[..] else { return None };
    let tf32 = if problem.key().ends_with("_tf32") { "xTF32" } else { "" };
    Some(format!(
        "{dims}x{}x{}x{}x{}x{}x{}x{bias}x{}x{layout}x{data_type}x{direction}{tf32}",
        input.shape[1],
        sizes(input.spatial()),
        sizes(w.spatial()),
        output.shape[1],
        input.shape[0],
        [conv.pads(), conv.strides(), conv.dilations()].map(steps).join("x"),
        conv.descriptor().groups,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn x_keys_give_dash_keys() {
        for (x_key, dash_key, is_guess) in [
            (
                "3x8x9x10x4x3x3x3x16x2x1x1x0x1x1x1x1x1x1x0x1xNCDHWxBF16xF",
                "8-4-9-10-3x3x3-16-2-9-10-2-0x1x1-1x1x1-1x1x1-0-NCDHW-BF16-F",
                false,
            ),
            (
                "2x64x112x112x1x7x7x1x3x256x3x3x0x2x2x0x1x1x0x0x1xNHWCxFP32xW",
                "64-112-112-7x7-3-224-224-256-3x3-2x2-1x1-0-NHWC-NHWC-NHWC-FP32-W",
                true,
            ),
            (
                "2x8x17x17x1x3x3x1x8x1x0x0x0x2x2x0x1x1x0x0x4xNCHWxFP16xB",
                "8-17-17-3x3-8-35-35-1-0x0-2x2-1x1-0-NCHW-FP16-B_g4",
                true,
            ),
        ] {
            let reading = read(x_key).unwrap();
            assert_eq!((reading.problem.key(), reading.is_guess), (dash_key, is_guess));
        }
    }

    #[test]
    fn a_key_that_would_not_come_back_gives_no_problem() {
        assert!(read("2x8x17x17x1x3x3x1x8x1x0x0x0x2x2x1x1x1x1x0x4xNCHWxFP16xB").is_none());
    }
}
