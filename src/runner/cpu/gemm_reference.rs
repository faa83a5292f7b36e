//! The reference for a GEMM or a group of GEMMs, with the whole epilogue computed in f64.

use rayon::prelude::*;

use super::memory::filled;
use super::reference::fill_chunks;
use crate::error::{Result, invalid};
use crate::gemm::Operand;
use crate::os::stop::Stop;
use crate::problem::element;
use crate::{CpuBuffers, Gemm, Matrix};

/// How many products are computed between two looks at the clock.
const CHUNK: usize = 64;

/// Computes each GEMM of a group. `buffers` holds each member's operands in turn.
pub(super) fn compute(members: &[Gemm], buffers: CpuBuffers<'_>, stop: Stop<'_>) -> Result<()> {
    let (mut inputs, mut outputs) = (buffers.inputs.into_iter(), buffers.outputs.into_iter());
    for gemm in members {
        let mut operands = GemmBuffers { read: Vec::new(), written: Vec::new() };
        for (operand, matrix) in gemm.operands() {
            let missing = || invalid!("the built-in reference has no buffer for {operand:?}");
            if gemm.writes(operand) {
                operands.written.push((operand, matrix, outputs.next().ok_or_else(missing)?));
            } else {
                operands.read.push((operand, matrix, inputs.next().ok_or_else(missing)?));
            }
        }
        multiply(gemm, operands, stop)?;
    }
    Ok(())
}

/// A row, a column and a matrix of the batch.
type Coordinates = [usize; 3];

fn index(matrix: &Matrix, [row, column, batch]: Coordinates) -> usize {
    row * matrix.step as usize + column * matrix.leading as usize + batch * matrix.stride as usize
}

struct GemmBuffers<'a> {
    read: Vec<(Operand, Matrix, &'a [u8])>,
    written: Vec<(Operand, Matrix, &'a mut [u8])>,
}

impl GemmBuffers<'_> {
    fn get(&self, operand: Operand, coordinates: Coordinates) -> Option<f64> {
        let read = self.read.iter().map(|(operand, matrix, bytes)| (*operand, matrix, &**bytes));
        let written = self.written.iter().map(|(operand, matrix, it)| (*operand, matrix, &**it));
        let (_, matrix, bytes) = read.chain(written).find(|(other, ..)| *other == operand)?;
        Some(element::get(matrix.data_type, bytes, index(matrix, coordinates)))
    }

    fn set(&mut self, operand: Operand, coordinates: Coordinates, value: f64) {
        if let Some((_, matrix, bytes)) = self.written.iter_mut().find(|it| it.0 == operand) {
            element::set(matrix.data_type, bytes, index(matrix, coordinates), value);
        }
    }
}

fn multiply(gemm: &Gemm, mut operands: GemmBuffers<'_>, stop: Stop<'_>) -> Result<()> {
    let [m, n, k] = [gemm.m, gemm.n, gemm.k].map(|size| size as usize);
    let (mut products, mut largest) = (filled((m * n) as u64, 0.0)?, 0f64);
    for batch in 0..gemm.batch as usize {
        // The `count` vectors of length `k` that an input holds, as its columns or as its rows.
        let vectors = |operand: Operand, count: usize, are_columns: bool| {
            let mut values = filled((count * k) as u64, 0.0)?;
            values.par_chunks_mut(k).enumerate().for_each(|(number, vector)| {
                for (at, value) in vector.iter_mut().enumerate() {
                    let (row, column) = if are_columns { (at, number) } else { (number, at) };
                    *value = operands.get(operand, [row, column, batch]).unwrap_or(f64::NAN);
                }
            });
            Result::<_>::Ok(values)
        };
        let rows = vectors(Operand::A, m, gemm.transpose_a)?;
        let columns = vectors(Operand::B, n, !gemm.transpose_b)?;
        let compute = |at: usize, product: &mut f64| {
            let (row, column) = (&rows[at % m * k..][..k], &columns[at / m * k..][..k]);
            let coordinates = [at % m, at / m, batch];
            let factor = |operand| operands.get(operand, coordinates).unwrap_or(1.0);
            let scales = [Operand::ScaleAlpha, Operand::ScaleA, Operand::ScaleB].map(factor);
            let sum: f64 = row.iter().zip(column).map(|(a, b)| a * b).sum();
            *product = gemm.alpha * scales.iter().product::<f64>() * sum;
            if gemm.beta != 0.0 {
                *product += gemm.beta * factor(Operand::ScaleC) * factor(Operand::C);
            }
            *product += operands.get(Operand::Bias, coordinates).unwrap_or(0.0);
        };
        fill_chunks(&mut products, CHUNK, stop, |number, chunk| {
            (number * CHUNK..).zip(chunk).for_each(|(at, product)| compute(at, product));
        })?;
        let scale = operands.get(Operand::ScaleD, [0; 3]).unwrap_or(1.0);
        for (at, &value) in products.iter().enumerate() {
            let coordinates = [at % m, at / m, batch];
            let activated = gemm.epilogue.activation.apply(value).unwrap_or(f64::NAN);
            largest = largest.max(activated.abs());
            operands.set(Operand::E, coordinates, value);
            operands.set(gemm.result(), coordinates, scale * activated);
        }
    }
    operands.set(Operand::Amax, [0; 3], largest);
    Ok(())
}
