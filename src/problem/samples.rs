//! Seeded random problems of every kind that the built-in solvers run, for tests.

use fastrand::Rng;

use super::gemm::{Activation, Along, Bias, Scale, Storage};
use super::{Conv, ConvDescriptor, DataType, Direction, Gemm, Layout, Problem};

pub(crate) const TYPES: [DataType; 3] = [DataType::F32, DataType::F16, DataType::Bf16];
pub(crate) const DIRECTIONS: [Direction; 3] =
    [Direction::Forward, Direction::BackwardData, Direction::BackwardWeights];

pub(crate) fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// Returns a small convolution. Some are transposed, or have a filter wider than the padded input.
pub(crate) fn conv(random: &mut Rng) -> Conv {
    let dims = pick(random, &[2, 2, 3]);
    let largest = if dims == 2 { 20 } else { 7 };
    let mut axes = |choices: &[u32]| -> Vec<u32> {
        // Square filters are the common case, and some solvers require them.
        let (shared, is_square) = (pick(random, choices), random.bool());
        (0..dims).map(|_| if is_square { shared } else { pick(random, choices) }).collect()
    };
    let descriptor =
        ConvDescriptor::new(&axes(&[0, 0, 1, 3]), &axes(&[1, 1, 2, 3]), &axes(&[1, 1, 1, 2]));
    let (filter, output_pads) = (axes(&[1, 1, 2, 3, 3, 5]), axes(&[0, 1]));
    let sizes: Vec<u32> = (0..dims).map(|_| random.u32(1..=largest)).collect();
    let groups = pick(random, &[1, 1, 2, 5]);
    let [inputs, outputs] = [(); 2].map(|()| pick(random, &[1, 2, 3, 8, 19]));
    let x = [vec![random.u32(1..=3), groups * inputs], sizes].concat();
    let descriptor = descriptor.groups(groups);
    let conv = if random.u8(..4) == 0 {
        Conv::transposed(
            &x,
            &[vec![groups * inputs, outputs], filter].concat(),
            descriptor,
            &output_pads,
        )
    } else {
        Conv::new(&x, &[vec![groups * outputs, inputs], filter].concat(), descriptor)
    };
    let [x, w, y] = [(); 3].map(|()| pick(random, &[Layout::Nchw, Layout::Nhwc]));
    let conv = conv.unwrap().with_layouts(x, w, y).with_data_type(pick(random, &TYPES));
    conv.with_direction(pick(random, &DIRECTIONS))
}

/// Returns a small GEMM. Some have gaps, a broadcast input or interleaved outputs.
pub(crate) fn gemm(random: &mut Rng) -> Gemm {
    let [m, n, k] = [150, 150, 700].map(|large| {
        let largest = pick(random, &[3, 40, large]);
        random.u32(1..=largest)
    });
    let mut gemm = Gemm::new(m, n, k)
        .with_batch(pick(random, &[1, 1, 2, 3]))
        .with_transposes(random.bool(), random.bool())
        .with_data_type(pick(random, &TYPES))
        .with_scalars(pick(random, &[1.0, 1.0, -1.5, 0.0]), pick(random, &[0.0, 0.0, 1.0, 0.25]));
    let leading = gemm.matrices().map(|matrix| matrix.rows + pick(random, &[0, 0, 3]));
    gemm = gemm.with_leading(leading);
    let [a, b, c] = gemm.matrices().map(|matrix| matrix.stride + pick(random, &[0, 0, 5]));
    match random.u8(..6) {
        0 => gemm.with_strides([0, b, c]),
        1 => gemm.with_leading([leading[0], leading[1], 3 * u64::from(m)]).with_strides([
            a,
            b,
            m.into(),
        ]),
        _ => gemm.with_strides([a, b, c]),
    }
}

/// A small GEMM with any mix of types, a separate D and the epilogue that the reference computes.
pub(crate) fn fused_gemm(random: &mut Rng) -> Gemm {
    use Activation::{Abs, Gelu, Relu, Sigmoid, Silu};
    let mut gemm = gemm(random);
    let (rows, longest) = (u64::from(gemm.m), u64::from(gemm.m.max(gemm.n)));
    let maybe = |random: &mut Rng| {
        let leading = Some(rows + pick(random, &[0, 0, 2]));
        Some(Storage { leading, ..Storage::of(pick(random, &TYPES)) }).filter(|_| random.bool())
    };
    gemm.c.data_type = pick(random, &[None, Some(DataType::F32)]);
    (gemm.d, gemm.epilogue.e) = (maybe(random), maybe(random));
    let (epilogue, alongs) = (&mut gemm.epilogue, [None, Some(Along::M), Some(Along::N)]);
    epilogue.bias = pick(random, &alongs).map(|along| Bias {
        along,
        stride: pick(random, &[0, longest]),
        ..Bias::new(pick(random, &TYPES))
    });
    epilogue.scale_alpha = pick(random, &alongs);
    [epilogue.scale_c, epilogue.scale_d] = [random.bool(), random.bool()];
    epilogue.amax = random.bool().then_some(DataType::F32);
    let [a, b] = [(); 2].map(|()| pick(random, &[Scale::None, Scale::Scalar, Scale::Vector]));
    let activation = pick(random, &[Activation::None, Relu, Gelu, Silu, Sigmoid, Abs]);
    gemm.with_scales(a, b).with_activation(activation)
}

/// Returns a fused GEMM, or sometimes a group of them.
pub(crate) fn fused(random: &mut Rng) -> Problem {
    match pick(random, &[0, 0, 0, 1, 3]) {
        0 => fused_gemm(random).try_into(),
        count => Problem::grouped((0..count).map(|_| fused_gemm(random))),
    }
    .unwrap()
}

/// A convolution or a GEMM.
pub(crate) fn problem(random: &mut Rng) -> Problem {
    if random.u8(..3) == 0 { gemm(random).try_into() } else { conv(random).try_into() }.unwrap()
}

/// A convolution for each number of axes, direction and type, then a GEMM for each type and pair
/// of transposes. Between them, the convolutions are grouped or not and transposed or not in each
/// direction, and have every mix of layouts.
pub(crate) fn of_every_kind(random: &mut Rng) -> Vec<Problem> {
    let convs = (0..18).map(|at| {
        let [direction, data_type, depth] = [at % 3, at / 3 % 3, at / 9];
        let (grouped, transposed) = (at / 3 % 2 == 1, at / 6 == 1);
        let is_wanted = |conv: &Conv| {
            conv.descriptor().spatial_dims() == 2 + depth
                && (conv.descriptor().groups > 1) == grouped
                && conv.swapped == transposed
        };
        let conv = std::iter::repeat_with(|| conv(random)).find(is_wanted).unwrap();
        let [x, w, y] = [1, 2, 4].map(|bit| [Layout::Nchw, Layout::Nhwc][at / bit % 2]);
        let conv = conv.with_layouts(x, w, y).with_data_type(TYPES[data_type]);
        conv.with_direction(DIRECTIONS[direction]).try_into().unwrap()
    });
    let mut problems: Vec<Problem> = convs.collect();
    while problems.len() < 30 {
        let (at, gemm) = (problems.len(), gemm(random));
        if [gemm.transpose_a, gemm.transpose_b] == [at % 2 == 1, at % 4 > 1] {
            problems.push(gemm.with_data_type(TYPES[at % 3]).try_into().unwrap());
        }
    }
    problems
}

/// Returns the text with a few characters dropped, or replaced by ones that are likely to break a
/// parser.
pub(crate) fn mangle(random: &mut Rng, text: &str) -> String {
    let pieces = [
        "",
        "",
        "0",
        "-",
        "x",
        "_",
        " ",
        ":",
        "=",
        "%",
        "#",
        "\"",
        "é",
        "2147483647",
        "18446744073709551615",
    ];
    let mut characters: Vec<String> = text.chars().map(String::from).collect();
    for _ in 0..random.u8(1..4) {
        let at = random.usize(..characters.len());
        characters[at] = pick(random, &pieces).into();
    }
    characters.concat()
}
