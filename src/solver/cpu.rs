//! The buffers that a CPU solver works on.

use std::any::type_name;

use bytemuck::{Pod, PodCastError};

use crate::error::{Error, Result, invalid, require};

/// A problem's buffers in main memory, as bytes.
///
/// Inputs and outputs each keep the harness's order. So a forward convolution reads `x` and `w`,
/// backward-data reads `w` and `y`, backward-weights reads `x` and `y`, and a GEMM reads A and B.
///
/// ```
/// # fn main() -> finddb::Result<()> {
/// let (x, mut y) = ([1.0f32, 2.0], [0.0f32; 2]);
/// let mut buffers = finddb::CpuBuffers::new().with_input(&x).with_output(&mut y);
/// buffers.take_output::<f32>(0)?.copy_from_slice(buffers.input(0)?);
/// assert_eq!(y, x);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CpuBuffers<'a> {
    /// The buffers that are only read.
    pub inputs: Vec<&'a [u8]>,
    /// The buffers that are written.
    pub outputs: Vec<&'a mut [u8]>,
    /// Scratch memory with arbitrary contents and alignment.
    pub workspace: &'a mut [u8],
}

impl<'a> CpuBuffers<'a> {
    /// No buffers yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a buffer that is only read.
    #[must_use]
    pub fn with_input<T: Pod>(mut self, input: &'a [T]) -> Self {
        self.inputs.push(bytemuck::cast_slice(input));
        self
    }

    /// Adds a buffer that is written.
    #[must_use]
    pub fn with_output<T: Pod>(mut self, output: &'a mut [T]) -> Self {
        self.outputs.push(bytemuck::cast_slice_mut(output));
        self
    }

    /// Sets the scratch memory.
    #[must_use]
    pub fn with_workspace<T: Pod>(self, workspace: &'a mut [T]) -> Self {
        Self { workspace: bytemuck::cast_slice_mut(workspace), ..self }
    }

    /// An input as elements of `T`.
    pub fn input<T: Pod>(&self, index: usize) -> Result<&'a [T]> {
        let bytes = self.inputs.get(index).ok_or_else(|| invalid!("there is no input {index}"))?;
        bytemuck::try_cast_slice(bytes).map_err(|error| unfit::<T>("input", index, error))
    }

    /// Takes an output as elements of `T`, and leaves an empty one in its place.
    pub fn take_output<T: Pod>(&mut self, index: usize) -> Result<&'a mut [T]> {
        let bytes =
            self.outputs.get_mut(index).ok_or_else(|| invalid!("there is no output {index}"))?;
        bytemuck::try_cast_slice_mut(std::mem::take(bytes))
            .map_err(|error| unfit::<T>("output", index, error))
    }

    /// Takes `count` elements from the front of the workspace. Bytes before the first aligned
    /// address are skipped, so a solver should ask for `align_of::<T>()` extra bytes.
    pub fn take_workspace<T: Pod>(&mut self, count: usize) -> Result<&'a mut [T]> {
        let (skipped, left) =
            (self.workspace.as_ptr().align_offset(align_of::<T>()), self.workspace.len());
        let needed = count.saturating_mul(size_of::<T>()).saturating_add(skipped);
        require!(needed <= left, "the workspace has {left} bytes left, but {needed} are needed");
        let (taken, rest) = std::mem::take(&mut self.workspace).split_at_mut(needed);
        self.workspace = rest;
        bytemuck::try_cast_slice_mut(&mut taken[skipped..])
            .map_err(|error| unfit::<T>("workspace", 0, error))
    }
}

fn unfit<T>(what: &str, index: usize, error: PodCastError) -> Error {
    let (name, alignment) = (type_name::<T>(), align_of::<T>());
    match error {
        PodCastError::TargetAlignmentGreaterAndInputNotAligned => {
            invalid!("{what} {index} is not aligned to the {alignment} bytes that {name} needs")
        }
        _ => invalid!("{what} {index} does not hold a whole number of {name}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfit_view_says_why() {
        let words = [0u32; 3];
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        let buffers = CpuBuffers::new().with_input(&bytes[1..5]).with_input(&bytes[..6]);
        for (index, cause) in
            ["aligned to the 4 bytes", "whole number of f32", "no input 2"].iter().enumerate()
        {
            assert!(buffers.input::<f32>(index).unwrap_err().to_string().contains(cause));
        }
    }

    #[test]
    fn the_workspace_is_carved_at_aligned_addresses() {
        let mut words = [0u32; 4];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        let mut buffers = CpuBuffers::new().with_workspace(&mut bytes[1..]);
        buffers.take_workspace::<u32>(2).unwrap().fill(7);
        assert!(buffers.take_workspace::<u32>(2).is_err());
        buffers.take_workspace::<u32>(1).unwrap().fill(9);
        assert_eq!(words, [0, 7, 7, 9]);
    }
}
