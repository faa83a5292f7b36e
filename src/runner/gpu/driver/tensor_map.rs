//! Encodes tensor maps, which hold an address and so are made anew for each launch.

use std::ffi::{c_uint, c_void};

use super::gpu::Extension;
use super::{CallError, Called, Function, written};
use crate::solver::{Lines, TensorMap};

/// `CUtensorMap`.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct EncodedMap([u64; TensorMap::BYTES / 8]);

impl Function {
    /// Makes the argument that describes a tensor at this address.
    pub fn encode(&self, map: &TensorMap, address: *mut c_void) -> Called<EncodedMap> {
        const SWIZZLE_128_BYTES: c_uint = 3;
        const FETCH_128_BYTES: c_uint = 2;
        let gpu = self.gpu();
        let Extension::Cuda(.., Some(cuda)) = &gpu.extension else {
            return Err(CallError::missing("cuTensorMapEncodeTiled"));
        };
        let TensorMap { element_size, offset, axes, lines } = map;
        // The unsigned integers of 1, 2 and 4 bytes are the types 0, 1 and 2.
        let (element, rank) = (element_size.ilog2(), axes.len() as c_uint);
        let start = address.wrapping_byte_add((offset * element_size) as usize);
        let (sizes, steps): (Vec<_>, Vec<_>) =
            axes.iter().map(|&[size, stride]| (size, stride * element_size)).unzip();
        let [width, height] =
            [TensorMap::LINE_BYTES / element_size, TensorMap::BOX_LINES].map(|it| it as c_uint);
        let (shape, strides) = (sizes.as_ptr(), steps[1..].as_ptr());
        // SAFETY: the out-parameter is valid, and each array is as long as the rank demands.
        let mut encoded: EncodedMap = written(|to: *mut EncodedMap| unsafe {
            match lines {
                Lines::Tiled => cuda.tiled_map(
                    to.cast(),
                    element,
                    rank,
                    start,
                    shape,
                    strides,
                    [width, 1, height, 1].as_ptr(),
                    [1; 4].as_ptr(),
                    0,
                    SWIZZLE_128_BYTES,
                    FETCH_128_BYTES,
                    0,
                ),
                Lines::Im2col { lower, upper, strides: [w, h, d] } => cuda.im2col_map(
                    to.cast(),
                    element,
                    rank,
                    start,
                    shape,
                    strides,
                    lower.as_ptr(),
                    upper.as_ptr(),
                    width,
                    height,
                    [1, *w, *h, *d, 1].as_ptr(),
                    0,
                    SWIZZLE_128_BYTES,
                    FETCH_128_BYTES,
                    0,
                ),
            }
        })?;
        // Drivers up to CUDA 13.1 set a bit that is wrong for a tensor of under 128 KiB. NVIDIA's
        // CUTLASS clears it in the same way.
        let last: u64 = sizes.iter().zip(&steps).map(|(size, step)| (size - 1) * step).sum();
        // SAFETY: the out-parameter is valid.
        let version = || written(|it| unsafe { gpu.driver.version(it) });
        if last + element_size < 128 << 10 && version()? <= 13010 {
            encoded.0[1] &= !(1 << 21);
        }
        Ok(encoded)
    }
}
