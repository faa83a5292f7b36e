//! Packs a block of a matrix into panels. A panel is a few interleaved lines, in the order that the
//! micro-kernel reads them. Panels with a suitable layout can be read in place instead.

use std::ops::Range;

use super::input::InputBuffer;
use super::simd::{prefetch, transpose};
use super::view::{Run, View};

/// Returns the floats from one panel to the next. The padding keeps panels out of each other's
/// cache sets, and absorbs what [`Block::pack_along_depth`] writes past the end.
pub(super) fn panel_pitch(width: usize, depth: usize) -> usize {
    (width * depth).next_multiple_of(16) + 16
}

/// A part of one matrix of a view.
pub(super) struct Block<'a> {
    pub input: InputBuffer<'a>,
    pub view: &'a View,
    pub batch: usize,
    pub lines: Range<usize>,
    pub depth: Range<usize>,
}

/// A few lines of a matrix. A value lies at `line * line_step + step * depth_step`.
#[derive(Clone, Copy)]
pub(super) struct Panel<'a> {
    pub values: &'a [f32],
    pub line_step: usize,
    pub depth_step: usize,
}

/// Which blocks are read in place. Doing so saves a copy, but may cost cache misses.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum InPlace {
    Never,
    /// Blocks whose lines are contiguous, so that one vector load covers several.
    Adjacent,
    Strided,
}

impl InPlace {
    pub fn takes(self, line_step: usize) -> bool {
        self == Self::Strided || (self == Self::Adjacent && line_step == 1)
    }
}

/// A block's panels: the first `in_place` lie in the input, and the others are packed.
pub(super) struct Panels<'a> {
    input: Panel<'a>,
    in_place: usize,
    packed: &'a [f32],
    width: usize,
    pitch: usize,
}

impl<'a> Panels<'a> {
    #[inline(always)]
    pub fn get(&self, number: usize) -> Panel<'a> {
        let Self { input, packed, width, pitch, .. } = *self;
        match number.checked_sub(self.in_place) {
            Some(at) => Panel { values: &packed[at * pitch..], line_step: 1, depth_step: width },
            None => Panel { values: &input.values[number * width * input.line_step..], ..input },
        }
    }
}

impl<'a> Block<'a> {
    /// Packs the panels that are not read in place. A partial last panel is always packed, because
    /// the micro-kernel would otherwise read past the matrix.
    pub fn panels(
        mut self,
        width: usize,
        in_place: InPlace,
        packed: &'a mut [f32],
        rows: &mut [f32],
    ) -> Panels<'a> {
        let input = self.in_place(in_place);
        let in_place = input.map_or(0, |_| self.lines.len() / width);
        self.lines.start += in_place * width;
        self.pack(width, packed, rows);
        let input = input.unwrap_or(Panel { values: &[], line_step: 0, depth_step: 0 });
        Panels { input, in_place, packed, width, pitch: panel_pitch(width, self.depth.len()) }
    }

    fn in_place(&self, wanted: InPlace) -> Option<Panel<'a>> {
        let InputBuffer::F32(values) = self.input else { return None };
        let [start, line_step, depth_step] =
            self.view.strided_part(self.batch, self.lines.clone(), self.depth.clone())?;
        wanted.takes(line_step).then(|| Panel { values: &values[start..], line_step, depth_step })
    }

    /// Packs panels of `width` lines, and pads the last with zeros. `rows` is scratch memory for
    /// four lines, or for one value of every line if that is more.
    fn pack(&self, width: usize, panels: &mut [f32], rows: &mut [f32]) {
        if self.depth.is_empty() || self.lines.is_empty() {
            return;
        }
        if self.view.reads_along_depth() {
            return self.pack_along_depth(width, panels, rows);
        }
        // With a constant width, a copy compiles to a few instructions instead of a call.
        match width {
            4 => self.pack_across_lines::<4>(panels, rows),
            6 => self.pack_across_lines::<6>(panels, rows),
            8 => self.pack_across_lines::<8>(panels, rows),
            12 => self.pack_across_lines::<12>(panels, rows),
            16 => self.pack_across_lines::<16>(panels, rows),
            24 => self.pack_across_lines::<24>(panels, rows),
            32 => self.pack_across_lines::<32>(panels, rows),
            48 => self.pack_across_lines::<48>(panels, rows),
            64 => self.pack_across_lines::<64>(panels, rows),
            _ => self.pack_along_depth(width, panels, rows),
        }
    }

    fn pack_across_lines<const WIDTH: usize>(&self, panels: &mut [f32], row: &mut [f32]) {
        let (view, pitch) = (self.view, panel_pitch(WIDTH, self.depth.len()));
        let runs: Vec<Run> = view.lines.runs(self.lines.clone()).collect();
        let origin = view.origin(self.batch);
        let mut previous = None;
        view.depth.places(self.depth.clone()).enumerate().for_each(|(step, place)| {
            let values = self.input.row(view, origin + place, &runs, row);
            if let Some(previous) = previous.replace(values.as_ptr()) {
                read_ahead(values, previous);
            }
            let (whole, rest) = values.as_chunks::<WIDTH>();
            for (panel, values) in whole.iter().enumerate() {
                panels[panel * pitch + step * WIDTH..][..WIDTH].copy_from_slice(values);
            }
            if !rest.is_empty() {
                let last = &mut panels[whole.len() * pitch + step * WIDTH..][..WIDTH];
                last.fill(0.0);
                last[..rest.len()].copy_from_slice(rest);
            }
        });
    }

    /// Packs four lines at a time. If the width is not a multiple of four, the last group
    /// overwrites the first group's slots, so the groups are written in reverse order.
    fn pack_along_depth(&self, width: usize, panels: &mut [f32], rows: &mut [f32]) {
        let (view, depth) = (self.view, self.depth.len());
        let runs: Vec<Run> = view.depth.runs(self.depth.clone()).collect();
        let origin = view.origin(self.batch);
        let starts = self.lines.clone().step_by(width);
        for (start, panel) in starts.zip(panels.chunks_mut(panel_pitch(width, depth))) {
            let end = self.lines.end.min(start + width);
            for lane in (0..width).step_by(4).rev() {
                let mut places = view.lines.places(start + lane..end);
                let mut rest = &mut *rows;
                let lines = [(); 4].map(|()| {
                    let row = rest.split_off_mut(..depth).unwrap_or_default();
                    let Some(place) = places.next() else {
                        row.fill(0.0);
                        return &*row;
                    };
                    self.input.row(view, origin + place, &runs, row)
                });
                interleave(lines, &mut panel[lane..], width);
            }
        }
    }
}

/// Prefetches a later row if rows lie a page or more apart, which defeats the hardware prefetcher.
fn read_ahead(row: &[f32], previous: *const f32) {
    const PAGE: usize = 4096;
    const LINE: usize = 16;
    let distance = row.as_ptr().addr().saturating_sub(previous.addr());
    if distance >= PAGE {
        let rows_ahead = if row.len() > 256 { 4 } else { 8 };
        let later = row.as_ptr().wrapping_byte_add(distance.wrapping_mul(rows_ahead));
        (0..row.len()).step_by(LINE).for_each(|at| prefetch(later.wrapping_add(at)));
    }
}

/// Interleaves four lines into a panel, with `width` floats from one step to the next.
fn interleave(lines: [&[f32]; 4], panel: &mut [f32], width: usize) {
    let [a, b, c, d] = lines.map(|line| line.as_chunks::<4>().0);
    let mut at = 0;
    let mut put = |values: [f32; 4]| {
        panel[at..at + 4].copy_from_slice(&values);
        at += width;
    };
    for (((a, b), c), d) in a.iter().zip(b).zip(c).zip(d) {
        let [first, second, third, fourth] = transpose([*a, *b, *c, *d]);
        put(first);
        put(second);
        put(third);
        put(fourth);
    }
    (4 * a.len()..lines[0].len()).for_each(|step| put(lines.map(|line| line[step])));
}
