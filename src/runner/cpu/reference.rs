//! The CPU reference: plain sums in f64, rounded once. It shares no code with any solver.

use rayon::prelude::*;

use super::gemm_reference;
use super::memory::filled;
use crate::error::{Result, invalid, require};
use crate::os::stop::Stop;
use crate::problem::element;
use crate::{Conv, ConvTensor, CpuBuffers, Direction, Problem};

#[cfg(test)]
pub(super) fn compute(problem: &Problem, buffers: CpuBuffers<'_>) -> Result<()> {
    compute_until(Stop::default(), problem, buffers)
}

/// Computes the right outputs. A large problem takes minutes, so this fails once `stop` is due.
pub(super) fn compute_until(
    stop: Stop<'_>,
    problem: &Problem,
    buffers: CpuBuffers<'_>,
) -> Result<()> {
    if !problem.gemms().is_empty() {
        return gemm_reference::compute(problem.gemms(), buffers, stop);
    }
    let conv = problem.as_conv();
    let conv = conv.ok_or_else(|| invalid!("there is no built-in reference for `{problem}`"))?;
    let CpuBuffers { inputs, mut outputs, .. } = buffers;
    let ([first, second], [output]) = (&inputs[..], &mut outputs[..]) else {
        return Err(invalid!("the built-in reference takes two inputs and one output"));
    };
    convolve(conv, [first, second], output, stop)
}

/// Lets `sum` fill each chunk of `values`, given its number, unless the stop comes first.
pub(super) fn fill_chunks(
    values: &mut [f64],
    length: usize,
    stop: Stop<'_>,
    sum: impl Fn(usize, &mut [f64]) + Sync,
) -> Result<()> {
    let chunks = values.par_chunks_mut(length).enumerate();
    chunks.try_for_each(|(number, chunk)| stop.require_time().map(|()| sum(number, chunk)))
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(sums: &mut [f64], scale: f64, values: &[f64]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}

/// A pixel's place along N, D, H and W.
type Pixel = [i64; 4];

/// A tensor in f64, with each pixel's channels side by side.
struct Dense {
    tensor: ConvTensor,
    channels: usize,
    values: Vec<f64>,
}

impl Dense {
    fn zeros(tensor: ConvTensor, stop: Stop<'_>) -> Result<Self> {
        stop.require_time()?;
        let values = filled(tensor.elements(), 0.0)?;
        Ok(Self { tensor, channels: tensor.shape[1] as usize, values })
    }

    fn read(tensor: ConvTensor, bytes: &[u8], stop: Stop<'_>) -> Result<Self> {
        let mut dense = Self::zeros(tensor, stop)?;
        fill_chunks(&mut dense.values, dense.channels, stop, |number, values| {
            for (value, at) in values.iter_mut().zip(stored_at(&tensor, number)) {
                *value = element::get(tensor.data_type, bytes, at);
            }
        })?;
        Ok(dense)
    }

    fn write(&self, bytes: &mut [u8]) {
        for (number, values) in self.values.chunks(self.channels).enumerate() {
            for (&value, at) in values.iter().zip(stored_at(&self.tensor, number)) {
                element::set(self.tensor.data_type, bytes, at, value);
            }
        }
    }

    /// A pixel's channels, or `None` if the pixel lies outside the tensor.
    fn at(&self, pixel: Pixel) -> Option<&[f64]> {
        let mut number = 0;
        for (place, extent) in pixel.into_iter().zip(extents(&self.tensor)) {
            number = (0..extent).contains(&place).then(|| number * extent + place)?;
        }
        Some(&self.values[number as usize * self.channels..][..self.channels])
    }

    fn pixels(&self) -> impl Iterator<Item = (Pixel, &[f64])> {
        let numbered = self.values.chunks(self.channels).enumerate();
        numbered.map(|(number, values)| (pixel(&self.tensor, number), values))
    }

    /// Lets `sum` add up each pixel's channels.
    fn fill(mut self, stop: Stop<'_>, sum: impl Fn(Pixel, &mut [f64]) + Sync) -> Result<Self> {
        let sum = |number, sums: &mut [f64]| sum(pixel(&self.tensor, number), sums);
        fill_chunks(&mut self.values, self.channels, stop, sum)?;
        Ok(self)
    }
}

fn extents(tensor: &ConvTensor) -> [i64; 4] {
    [0, 2, 3, 4].map(|axis| tensor.shape[axis].into())
}

fn pixel(tensor: &ConvTensor, number: usize) -> Pixel {
    let ([_, d, h, w], number) = (extents(tensor), number as i64);
    [number / (d * h * w), number / (h * w) % d, number / w % h, number % w]
}

/// Where a pixel's channels lie in the tensor's own layout.
fn stored_at(tensor: &ConvTensor, number: usize) -> impl Iterator<Item = usize> + use<> {
    let [n, c, d, h, w] = tensor.strides().unwrap_or_default().map(|stride| stride as usize);
    let places = pixel(tensor, number).into_iter().zip([n, d, h, w]);
    (places.map(|(place, stride)| place as usize * stride).sum()..).step_by(c)
}

fn convolve(
    conv: &Conv,
    [first, second]: [&[u8]; 2],
    output: &mut [u8],
    stop: Stop<'_>,
) -> Result<()> {
    require!(conv.plain_type().is_some(), "the built-in reference takes only plain convolutions");
    let [x, w, y] = *conv.tensors();
    let [pads, strides, dilations] =
        [conv.pads(), conv.strides(), conv.dilations()].map(|axes| axes.map(i64::from));
    let taps =
        (0..w.spatial().iter().map(|&size| size as usize).product()).map(|tap| pixel(&w, tap));
    let taps: Vec<Pixel> = taps.collect();
    // The pixel of `x` that a pixel of `y` sees through a tap, and the other way round.
    let offset = |tap: Pixel, axis: usize| tap[axis] * dilations[axis - 1] - pads[axis - 1];
    let source = |at: Pixel, tap: Pixel| {
        let [d, h, w] = [1, 2, 3].map(|axis| at[axis] * strides[axis - 1] + offset(tap, axis));
        [at[0], d, h, w]
    };
    let target = |at: Pixel, tap: Pixel| {
        let [d, h, w] = [1, 2, 3].map(|axis| (at[axis] - offset(tap, axis)) / strides[axis - 1]);
        Some([at[0], d, h, w]).filter(|&target| source(target, tap) == at)
    };
    // The channels of `x` that a filter reads.
    let (width, group_filters) =
        (w.shape[1] as usize, (w.shape[0] / conv.descriptor().groups) as usize);
    let group =
        |filter: usize| filter / group_filters * width..(filter / group_filters + 1) * width;
    let weights = |filter: usize, tap: usize| {
        let start = (filter * taps.len() + tap) * width;
        start..start + width
    };

    let result = match conv.direction() {
        Direction::Forward => {
            let (x, w) = (Dense::read(x, first, stop)?, Dense::read(w, second, stop)?);
            Dense::zeros(y, stop)?.fill(stop, |at, sums| {
                for (number, &tap) in taps.iter().enumerate() {
                    let Some(x) = x.at(source(at, tap)) else { continue };
                    for (filter, sum) in sums.iter_mut().enumerate() {
                        *sum += dot(&x[group(filter)], &w.values[weights(filter, number)]);
                    }
                }
            })
        }
        Direction::BackwardData => {
            let (w, y) = (Dense::read(w, first, stop)?, Dense::read(y, second, stop)?);
            Dense::zeros(x, stop)?.fill(stop, |at, sums| {
                for (number, &tap) in taps.iter().enumerate() {
                    let Some(y) = target(at, tap).and_then(|target| y.at(target)) else { continue };
                    for (filter, &y) in y.iter().enumerate() {
                        add_scaled(&mut sums[group(filter)], y, &w.values[weights(filter, number)]);
                    }
                }
            })
        }
        Direction::BackwardWeights => {
            let (x, y) = (Dense::read(x, first, stop)?, Dense::read(y, second, stop)?);
            Dense::zeros(w, stop)?.fill(stop, |tap, sums| {
                let filter = tap[0] as usize;
                for (at, y) in y.pixels() {
                    let Some(x) = x.at(source(at, tap)) else { continue };
                    add_scaled(sums, y[filter], &x[group(filter)]);
                }
            })
        }
    };
    result?.write(output);
    Ok(())
}
