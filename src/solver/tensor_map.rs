//! A tensor as the copy engine of NVIDIA's GPUs since Hopper, the TMA, sees it.

use crate::DataType;

/// Each copy moves a box of lines between a tensor and shared memory, where they are swizzled.
/// Loads give zeros outside the tensor, and stores leave those elements out.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct TensorMap {
    pub element_size: u64,
    /// The elements between the argument's address and the tensor.
    pub offset: u64,
    /// The size and the stride of each axis, in elements. Lines run along the first.
    pub axes: Vec<[u64; 2]>,
    pub lines: Lines,
}

/// Where the lines of a box come from.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) enum Lines {
    /// There are four axes, and the lines are neighbours along the third.
    Tiled,
    /// The axes are C, W, H, D and N, and the lines are consecutive positions of a filter. Along W,
    /// H and D, those run in `strides` from `lower` to the last pixel plus `upper`.
    Im2col { lower: [i32; 3], upper: [i32; 3], strides: [u32; 3] },
}

impl TensorMap {
    pub const LINE_BYTES: u64 = 128;
    pub const BOX_LINES: u64 = 64;
    /// The size of the kernel's parameter.
    pub const BYTES: usize = 128;

    /// Returns `None` if the TMA cannot address such a tensor.
    pub fn new(element: DataType, offset: u64, axes: &[[u64; 2]], lines: Lines) -> Option<Self> {
        let element_size = element.size();
        let is_aligned = |count: u64| {
            count < (1 << 40) / element_size && (count * element_size).is_multiple_of(16)
        };
        // An axis of size one may have any stride, so it gets one that is allowed.
        let strided = |&[size, stride]: &[u64; 2]| [size, if size == 1 { 16 } else { stride }];
        let axes: Vec<_> = axes.iter().map(strided).collect();
        let has_corners = match &lines {
            Lines::Tiled => true,
            Lines::Im2col { lower, upper, strides } => {
                lower.iter().chain(upper).all(|corner| (-16..16).contains(corner))
                    && strides.iter().all(|&stride| stride <= 8)
            }
        };
        let fits = has_corners
            && axes[0][1] == 1
            && [offset, axes[0][0]].into_iter().all(is_aligned)
            && axes[1..].iter().all(|&[_, stride]| stride > 0 && is_aligned(stride))
            && axes.iter().all(|&[size, _]| size < 1 << 30);
        fits.then_some(Self { element_size, offset, axes, lines })
    }
}
