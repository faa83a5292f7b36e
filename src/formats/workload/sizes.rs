//! The items of Tensile's `ProblemSizes`.

use std::str::FromStr;

use itertools::join;

use super::blas;
use crate::error::{Error, Result};
use crate::formats::text::node::{Content, Node};
use crate::gemm::ProblemFactory;
use crate::gemm::factory::too_many;

/// One size, as a factory's options spell it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Size {
    /// M, N, batch and K.
    pub sizes: [u64; 4],
    /// The strides of A, B, C and D.
    pub strides: [String; 4],
    pub count: u64,
}

/// What the problem type says about its sizes.
#[derive(Clone, Copy)]
pub(super) struct Form {
    /// If this is `None`, the length of each item tells whether it has a batch size.
    pub is_batched: Option<bool>,
    pub transposes: [bool; 2],
}

/// Returns the sizes of the ranges, then the exact sizes, each with its item. `skip` gets the error
/// of each item that cannot be read, and more than `room` sizes is such an error.
pub(super) fn read<'n>(
    list: &'n Node,
    form: Form,
    room: usize,
    remarks: &mut Vec<String>,
    mut skip: impl FnMut(Error) -> Result<()>,
) -> Result<Vec<(Size, &'n Node)>> {
    let (mut ranged, mut exact, mut has_min_stride) = (Vec::new(), Vec::new(), false);
    for item in list.as_list()? {
        for (kind, value) in item.entries().or_else(|error| skip(error).map(|()| &[][..]))? {
            let room = room.saturating_sub(ranged.len() + exact.len());
            if room == 0 {
                return Err(item.error(too_many()));
            }
            let outcome = match &*kind.to_ascii_lowercase() {
                "range" => range(value, form, room)
                    .map(|sizes| ranged.extend(sizes.into_iter().map(|size| (size, item)))),
                "exact" => read_exact(value, form).map(|size| exact.push((size, item))),
                "minstride" if !std::mem::replace(&mut has_min_stride, true) => {
                    remarks
                        .push("MinStride only sizes Tensile's buffers, and has no effect".into());
                    Ok(())
                }
                _ => Err(item.error("expected Exact, Range or one MinStride")),
            };
            outcome.or_else(&mut skip)?;
        }
    }
    ranged.append(&mut exact);
    Ok(ranged)
}

fn number<T: FromStr>(node: &Node) -> Result<T> {
    blas::number("the value", node.text()?).map_err(|cause| node.error(cause))
}

pub(super) fn numbers<T: FromStr>(list: &Node) -> Result<Vec<T>> {
    list.as_list()?.iter().map(number).collect()
}

impl Form {
    /// How many of an item's `length` entries are sizes.
    fn indices(self, length: usize) -> usize {
        if self.is_batched.unwrap_or(!matches!(length, 3 | 7)) { 4 } else { 3 }
    }

    /// The sizes, and perhaps ldd, ldc, lda and ldb.
    fn size(self, numbers: &[u64], place: &Node) -> Result<Size> {
        let indices = self.indices(numbers.len());
        let (sizes, leading) = match numbers.split_at_checked(indices) {
            Some((&[m, n, k], rest @ ([] | [_, _, _, _]))) => ([m, n, 1, k], rest),
            Some((&[m, n, batch, k], rest @ ([] | [_, _, _, _]))) => ([m, n, batch, k], rest),
            _ => {
                let sizes = if indices == 4 { "M, N, batch, K" } else { "M, N, K" };
                let cause = format!("expected [{sizes}], and perhaps ldd, ldc, lda, ldb");
                return Err(place.error(cause));
            }
        };
        let ([m, n, _, k], [a, b]) = (sizes, self.transposes);
        let least = [(2, if a { k } else { m }), (3, if b { n } else { k }), (1, m), (0, m)];
        let strides = least.map(|(at, least)| {
            leading.get(at).map_or("-1".to_owned(), |&it| format!("-1,{}", it.max(least)))
        });
        Ok(Size { sizes, strides, count: 1 })
    }
}

/// Reads a list of sizes, or a map that may also give strides and a count.
fn read_exact(map: &Node, form: Form) -> Result<Size> {
    if !matches!(map.content, Content::Table(_)) {
        return form.size(&numbers(map)?, map);
    }
    let sizes = map.get_any_case("sizes").ok_or_else(|| map.error("Exact has no `sizes`"))?;
    let mut size = form.size(&numbers(sizes)?, sizes)?;
    for (key, value) in map.entries()? {
        let key = key.to_ascii_lowercase();
        match ["stridesa", "stridesb", "stridesc", "stridesd"].iter().position(|it| *it == key) {
            Some(_) if value.as_list()?.is_empty() => {}
            Some(at) => size.strides[at] = join(numbers::<i64>(value)?, ","),
            None if key == "count" => size.count = number(value)?,
            None => value.require(
                key == "sizes",
                "Exact takes only sizes, stridesA to stridesD and count",
            )?,
        }
    }
    Ok(size)
}

enum Entry {
    Values(Vec<u64>),
    /// The entry repeats the size at this index.
    Copy(usize),
}

fn range(list: &Node, form: Form, room: usize) -> Result<Vec<Size>> {
    let mut entries = list.as_list()?.iter().map(entry).collect::<Result<Vec<_>>>()?;
    let indices = form.indices(entries.len());
    let too_long = format_args!("a Range has {indices} sizes, and at most 4 more entries");
    list.require(entries.len() <= indices + 4, too_long)?;
    entries.resize_with(entries.len().max(indices), || Entry::Copy(0));
    entries.resize_with(indices + 4, || Entry::Values(vec![0]));
    let length = |entry: &Entry| match entry {
        Entry::Values(values) => values.len(),
        Entry::Copy(_) => 1,
    };
    let count = entries.iter().map(length).fold(1, usize::saturating_mul);
    list.require(count <= room, too_many())?;
    let size = |mut number: usize| {
        let own = entries.iter().map(|entry| {
            let Entry::Values(values) = entry else { return None };
            let value = values[number % values.len()];
            number /= values.len();
            Some(value)
        });
        let own: Vec<_> = own.collect();
        let numbers = entries.iter().zip(&own).map(|(entry, value)| match entry {
            Entry::Copy(index) => own.get(*index).copied().flatten(),
            Entry::Values(_) => *value,
        });
        let misplaced =
            "a bare number copies that index, which must be a list: write a size as [n]";
        form.size(&numbers.collect::<Option<Vec<_>>>().ok_or_else(|| list.error(misplaced))?, list)
    };
    (0..count).map(size).collect()
}

fn entry(node: &Node) -> Result<Entry> {
    if !matches!(node.content, Content::List(_)) {
        return number(node).map(Entry::Copy);
    }
    let forms = "expected [size], [lo, hi], [lo, step, hi] or [lo, step, grow, hi]";
    let (mut value, mut step, growth, last) = match numbers::<u32>(node)?[..] {
        [only] => return Ok(Entry::Values(vec![only.into()])),
        [first, last] => (first, first, 0, last),
        [first, step, last] => (first, step, 0, last),
        [first, step, growth, last] => (first, step, growth, last),
        _ => return Err(node.error(forms)),
    };
    node.require(step > 0, "the step is zero")?;
    let empty = format_args!("the range starts above its end, {last}, and so has no size");
    node.require(value <= last, empty)?;
    let mut values = vec![value.into()];
    while let Some(next) = value.checked_add(step).filter(|&it| it <= last) {
        if values.len() >= ProblemFactory::MAX_PROBLEMS {
            return Err(node.error(too_many()));
        }
        (value, step) = (next, step.saturating_add(growth));
        values.push(value.into());
    }
    Ok(Entry::Values(values))
}
