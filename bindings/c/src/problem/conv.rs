//! Convolutions, to and from their C struct.

use std::mem::offset_of;

use finddb::{Conv, ConvDescriptor, DataType, Direction, Layout, Problem, Result};

use super::finddb_problem;
use super::types::{DATA_TYPES, Numbering, finddb_data_type, read_types, write_types};
use crate::boundary::{create, fill, given, growable, invalid};
use crate::status::finddb_status;

/// The values of a `direction` field.
#[repr(C)]
pub enum finddb_direction {
    FINDDB_FORWARD = 0,
    FINDDB_BACKWARD_DATA = 1,
    FINDDB_BACKWARD_WEIGHTS = 2,
}

const DIRECTIONS: Numbering<Direction> = Numbering(
    "direction",
    &[Direction::Forward, Direction::BackwardData, Direction::BackwardWeights],
);

/// The values of a `layouts` field. In 3D each layout has a D before its H.
#[repr(C)]
pub enum finddb_layout {
    /// The field `channels_last` decides.
    FINDDB_LAYOUT_DEFAULT = 0,
    FINDDB_NCHW = 1,
    FINDDB_NHWC = 2,
    FINDDB_CHWN = 3,
    /// These two have vectors of channels.
    FINDDB_NCHW_VECTOR = 4,
    FINDDB_CHWN_VECTOR = 5,
}

const LAYOUTS: Numbering<Option<Layout>> = {
    use Layout::*;
    Numbering(
        "layout",
        &[None, Some(Nchw), Some(Nhwc), Some(Chwn), Some(NchwVector), Some(ChwnVector)],
    )
};

/// A convolution over packed tensors. Its buffers are x, w and y.
#[repr(C)]
#[derive(Default)]
pub struct finddb_conv {
    pub struct_size: usize,
    /// This is 2 or 3. The arrays below are filled from the front.
    pub spatial_dims: u32,
    /// The input's sizes are N, C, (D,) H, W, whatever the layout.
    pub x: [u32; 5],
    /// The weights' sizes are K, C / groups, (D,) H, W.
    pub w: [u32; 5],
    pub pads: [u32; 3],
    /// In strides, dilations and groups, 0 stands for 1.
    pub strides: [u32; 3],
    pub dilations: [u32; 3],
    pub groups: u32,
    /// A finddb_direction.
    pub direction: u32,
    /// A finddb_data_type.
    pub data_type: u32,
    /// The next three fields are flags, which are on unless they are 0.
    pub channels_last: u32,
    pub deterministic: u32,
    pub tf32: u32,
    /// The output's sizes. Leave them 0, or else they must be those that the other fields imply.
    pub y: [u32; 5],
    /// A finddb_layout for each of x, w and y.
    pub layouts: [u32; 3],
    /// If this flag is on, x, w and y have the types in `data_types`, and `data_type` is ignored.
    pub mixed_types: u32,
    pub data_types: [u32; 3],
    /// If this flag is on, the convolution is transposed, and w is C, K / groups, (D,) H, W. The
    /// problem is then the ordinary convolution that does the same work, whose x is this y. Getters
    /// describe that one, and plans take its buffers: your y, w and x.
    pub transposed: u32,
    pub output_pads: [u32; 3],
    /// If this flag is on, y's (D,) H and W need not be those that the other fields imply. A getter
    /// sets it where they are not, as after an output pad that is no less than the stride.
    pub explicit_y: u32,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_conv(
    conv: *const finddb_conv,
    out: *mut *mut finddb_problem,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        create(out, || {
            let conv = growable(conv, offset_of!(finddb_conv, tf32), "conv")?.read()?;
            Problem::try_from(conv).map(Into::into)
        })
    }
}

/// Describes a convolution, with every size, stride and layout spelled out. Set `out->struct_size`
/// first. It fails for other problems, and for a key with cast types or a bias.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_problem_get_conv(
    problem: Option<&finddb_problem>,
    out: *mut finddb_conv,
) -> finddb_status {
    let describe = || {
        let problem = &given(problem, "problem")?.problem;
        let conv = problem.as_conv();
        let conv = conv.ok_or_else(|| invalid(format!("{problem} is not a convolution")))?;
        let usual = conv.clone().with_layouts(Layout::Nchw, Layout::Nchw, Layout::Nchw);
        if usual.with_data_type(DataType::F32).plain_type().is_none() {
            return Err(invalid(format!(
                "a finddb_conv cannot hold the casts or bias of {problem}"
            )));
        }
        finddb_conv::of(conv)
    };
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { fill(out, describe) }
}

impl finddb_conv {
    fn read(&self) -> Result<Conv> {
        let dims @ 2..=3 = self.spatial_dims as usize else {
            return Err(invalid(format!("spatial_dims is {}, not 2 or 3", self.spatial_dims)));
        };
        let [strides, dilations] = [self.strides, self.dilations].map(|it| it.map(|n| n.max(1)));
        let descriptor =
            ConvDescriptor::new(&self.pads[..dims], &strides[..dims], &dilations[..dims])
                .groups(self.groups.max(1))
                .deterministic(self.deterministic != 0)
                .tf32(self.tf32 != 0);
        let (x, w) = (&self.x[..dims + 2], &self.w[..dims + 2]);
        let (conv, output) = match (self.transposed, self.output_pads) {
            (0, [0, 0, 0]) => (Conv::new(x, w, descriptor)?, 2),
            (0, _) => return Err(invalid("output_pads is set, but transposed is not")),
            (_, pads) => (Conv::transposed(x, w, descriptor, &pads[..dims])?, 0),
        };
        let conv = match (self.explicit_y, self.transposed) {
            (0, _) => conv,
            (_, 0) => conv.with_output_size(&self.y[2..dims + 2])?,
            _ => return Err(invalid("explicit_y and transposed are both set")),
        };
        let implied = sizes(conv.tensors()[output].shape, dims);
        if self.y != [0; 5] && self.y != implied {
            let (y, implied) = (&self.y[..dims + 2], &implied[..dims + 2]);
            return Err(invalid(format!("y is {y:?}, but the other sizes imply {implied:?}")));
        }
        let usual = if self.channels_last == 0 { Layout::Nchw } else { Layout::Nhwc };
        let layout = |at: usize| LAYOUTS.value(self.layouts[at]).map(|it| it.unwrap_or(usual));
        let types @ [x, w, y] = read_types(self.data_type, self.mixed_types, self.data_types)?;
        // The types that only GEMMs have would make a key that cannot be read back.
        let only_for_gemms = &DATA_TYPES.1[finddb_data_type::FINDDB_FP8_FNUZ as usize..];
        if let Some(odd) = types.iter().find(|it| only_for_gemms.contains(it)) {
            return Err(invalid(format!("a convolution cannot have the type {odd}")));
        }
        Ok(conv.with_direction(DIRECTIONS.value(self.direction)?).with_types(x, w, y).with_layouts(
            layout(0)?,
            layout(1)?,
            layout(2)?,
        ))
    }

    fn of(conv: &Conv) -> Result<Self> {
        let (descriptor, tensors) = (conv.descriptor(), conv.tensors());
        let dims = descriptor.spatial_dims();
        let [x, w, y] = tensors.map(|it| sizes(it.shape, dims));
        let (data_type, mixed_types, data_types) = write_types(tensors.map(|it| it.data_type))?;
        let layout = |at: usize| LAYOUTS.number(Some(tensors[at].layout));
        let implied = Conv::new(&x[..dims + 2], &w[..dims + 2], descriptor.clone());
        let is_implied = implied.is_ok_and(|it| it.tensors()[2].shape == tensors[2].shape);
        Ok(Self {
            explicit_y: (!is_implied).into(),
            spatial_dims: dims as u32,
            x,
            w,
            y,
            pads: from_the_front(&descriptor.pads),
            strides: from_the_front(&descriptor.strides),
            dilations: from_the_front(&descriptor.dilations),
            groups: descriptor.groups,
            direction: DIRECTIONS.number(conv.direction())?,
            data_type,
            channels_last: tensors.iter().all(|it| it.layout == Layout::Nhwc).into(),
            deterministic: descriptor.deterministic.into(),
            tf32: descriptor.tf32.into(),
            layouts: [layout(0)?, layout(1)?, layout(2)?],
            mixed_types,
            data_types,
            ..Self::default()
        })
    }
}

/// Drops the depth from the N, C, D, H, W of a 2D tensor.
fn sizes(shape: [u32; 5], dims: usize) -> [u32; 5] {
    from_the_front(&[&shape[..2], &shape[5 - dims..]].concat())
}

fn from_the_front<const N: usize>(values: &[u32]) -> [u32; N] {
    std::array::from_fn(|at| values.get(at).copied().unwrap_or(0))
}
