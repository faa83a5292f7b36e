//! MIOpen's dash key, such as `64-56-56-3x3-64-56-56-32-1x1-1x1-1x1-0-NCHW-FP32-F`.

use std::fmt::Write;

use super::conv::three_axes;
use super::{Conv, ConvDescriptor, DataType, Direction, Layout, parse_number, set_once};
use crate::error::{Result, invalid, require};

/// Each layout's name in 2D and in 3D.
const LAYOUTS: [(Layout, [&str; 2]); 5] = [
    (Layout::Nchw, ["NCHW", "NCDHW"]),
    (Layout::Nhwc, ["NHWC", "NDHWC"]),
    (Layout::Chwn, ["CHWN", "CDHWN"]),
    (Layout::NchwVector, ["NCHWc", "NCDHWc"]),
    (Layout::ChwnVector, ["CHWNc", "CDHWNc"]),
];
const DIRECTIONS: [(Direction, &str); 3] =
    [(Direction::Forward, "F"), (Direction::BackwardData, "B"), (Direction::BackwardWeights, "W")];
const CAST_SUFFIXES: [&str; 3] = ["ci", "cw", "co"];

/// Puts the tensors in a key's order: in, filter, out. In the backward directions, "in" is `y`.
fn key_order<T>([x, w, y]: [T; 3], direction: Direction) -> [T; 3] {
    if direction == Direction::Forward { [x, w, y] } else { [y, w, x] }
}

pub(super) fn write(conv: &Conv) -> String {
    let ConvDescriptor { pads, strides, dilations, groups, tf32, .. } = &conv.descriptor;
    let dims = pads.len();
    let tensors = key_order(conv.tensors, conv.direction);
    let [input, filter, output] = tensors.map(|tensor| tensor.shape);

    let mut key = String::with_capacity(96);
    let fields: [(&[u32], char); 10] = [
        (&input[1..2], '-'),
        (&input[5 - dims..], '-'),
        (&filter[5 - dims..], 'x'),
        (&output[1..2], '-'),
        (&output[5 - dims..], '-'),
        (&input[..1], '-'),
        (pads, 'x'),
        (strides, 'x'),
        (dilations, 'x'),
        (&[conv.bias.into()], '-'),
    ];
    for (numbers, separator) in fields {
        for (at, number) in numbers.iter().enumerate() {
            // Writing to a string cannot fail.
            let _ = write!(key, "{number}");
            key.push(if at + 1 < numbers.len() { separator } else { '-' });
        }
    }
    let all_nchw = tensors.iter().all(|tensor| tensor.layout == Layout::Nchw);
    for tensor in &tensors[..if all_nchw { 1 } else { 3 }] {
        let known = LAYOUTS.iter().filter(|(layout, _)| *layout == tensor.layout);
        key.extend(known.flat_map(|(_, names)| [names[dims - 2], "-"]));
    }
    let types = tensors.map(|tensor| tensor.data_type);
    key.extend(types[..if types == [types[0]; 3] { 1 } else { 3 }].iter().map(|it| it.name()));
    let direction = DIRECTIONS.iter().filter(|(direction, _)| *direction == conv.direction);
    key.extend(direction.flat_map(|(_, letter)| ["-", letter]));
    if *groups != 1 {
        key += &format!("_g{groups}");
    }
    for (suffix, tensor) in CAST_SUFFIXES.iter().zip(tensors) {
        key.extend(tensor.cast.map(|cast| format!("_{suffix}{cast}")));
    }
    if *tf32 && types.contains(&DataType::F32) {
        key += "_tf32";
    }
    key
}

pub(super) fn parse(key: &str) -> Result<Conv> {
    let key = key.to_ascii_lowercase();
    let mut parts = key.split('_');
    let mut fields = Vec::with_capacity(20);
    fields.extend(parts.next().unwrap_or_default().split(['-']));
    require!(!fields.contains(&""), "the key has an empty or negative field");
    let dims = if fields.get(4).is_some_and(|field| field.contains('x')) { 3 } else { 2 };
    let (count, [short, long]) = (fields.len(), [2 * dims + 11, 2 * dims + 13]);
    let fits = count == short || count == long;
    require!(fits, "a {dims}D convolution key has {short} or {long} fields, not {count}");
    let (input, rest) = fields.split_at(dims + 1);
    let (filter, (output, rest)) = (rest[0], rest[1..].split_at(dims + 1));
    let [batch, pads, strides, dilations, bias, layouts @ .., types, letter] = rest else {
        return Err(invalid!("the convolution key is too short"));
    };

    let list = |what, text: &str| -> Result<[u32; 3]> {
        let count = 1 + text.bytes().filter(|&byte| byte == b'x').count();
        require!(count == dims, "{what} `{text}` must have {dims} parts");
        axes(what, text.split(['x']))
    };
    let batch = parse_number("batch size", batch)?;
    let shape = |fields: &[&str]| -> Result<[u32; 5]> {
        let sizes = axes("size", fields[1..].iter().copied())?;
        let [depth, height, width] = three_axes(&sizes[..dims], 1);
        Ok([batch, parse_number("channel count", fields[0])?, depth, height, width])
    };
    let direction = DIRECTIONS.iter().find(|(_, known)| known.eq_ignore_ascii_case(letter));
    let (direction, _) = *direction.ok_or_else(|| invalid!("unknown direction `{letter}`"))?;
    let mut descriptor = ConvDescriptor::new(
        &list("pad", pads)?[..dims],
        &list("stride", strides)?[..dims],
        &list("dilation", dilations)?[..dims],
    );
    let (mut casts, mut groups) = ([None; 3], None);
    for suffix in parts {
        let cast = CAST_SUFFIXES.iter().position(|known| suffix.starts_with(known));
        match (suffix, cast, suffix.strip_prefix('g')) {
            ("tf32" | "cxtf32", ..) => descriptor.tf32 = true,
            (_, Some(tensor), _) => set_once(&mut casts[tensor], suffix[2..].parse()?, suffix)?,
            (_, _, Some(count)) => {
                set_once(&mut groups, parse_number("group count", count)?, suffix)?
            }
            _ => return Err(invalid!("unknown key suffix `_{suffix}`")),
        }
    }
    descriptor.groups = groups.unwrap_or(1);
    descriptor.validate()?;

    let [x, _, y] = key_order([shape(input)?, [0; 5], shape(output)?], direction);
    let [depth, height, width] = three_axes(&list("filter size", filter)?[..dims], 1);
    let w = [y[1], x[1] / descriptor.groups, depth, height, width];
    let mut conv = Conv::of_shapes([x, w, y], descriptor).with_direction(direction);
    require!(matches!(*bias, "0" | "1"), "the bias field is `{bias}`, not 0 or 1");
    conv.bias = *bias == "1";
    let types = parse_types(types)?;
    for (at, tensor) in key_order(conv.tensors.each_mut(), direction).into_iter().enumerate() {
        tensor.layout = parse_layout(layouts[at % layouts.len()], dims)?;
        (tensor.data_type, tensor.cast) = (types[at % types.len()], casts[at]);
    }
    conv.validate().map(|()| conv)
}

/// Parses up to three numbers.
fn axes<'t>(what: &str, texts: impl Iterator<Item = &'t str>) -> Result<[u32; 3]> {
    let mut numbers = [0; 3];
    for (number, text) in numbers.iter_mut().zip(texts) {
        *number = parse_number(what, text)?;
    }
    Ok(numbers)
}

pub(super) fn parse_layout(name: &str, dims: usize) -> Result<Layout> {
    let known = LAYOUTS.iter().find(|(_, names)| names[dims - 2].eq_ignore_ascii_case(name));
    let unknown = || invalid!("unknown {dims}D layout `{}`", name.to_ascii_uppercase());
    known.map(|(layout, _)| *layout).ok_or_else(unknown)
}

/// Parses one type for all tensors, or three type names with no separator.
fn parse_types(text: &str) -> Result<Vec<DataType>> {
    let (mut types, mut rest) = (Vec::new(), text);
    while let Some((data_type, after)) = DataType::split_prefix(rest) {
        types.push(data_type);
        rest = after;
    }
    require!(rest.is_empty() && matches!(types.len(), 1 | 3), "unknown data type `{text}`");
    Ok(types)
}
