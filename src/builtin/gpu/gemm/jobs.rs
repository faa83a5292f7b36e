//! A problem as the pipelined kernel takes it: contractions, each with its buffers and epilogue.

use super::contraction::{A, B, C, Contraction, FastAxis};
use super::epilogue::KernelEpilogue;
use super::lowering::{self, Lowered, MAX_LAUNCHES};
use super::tiled::worth_tiling;
use crate::builtin::gpu::code::{LaunchPlan, clear};
use crate::gemm::{Feature, Operand};
use crate::{Arg, DataType, Gemm, Launch, Problem};

const FEATURES: [Feature; 10] = [
    Feature::RowStep,
    Feature::Grouped,
    Feature::Fp64,
    Feature::MixedTypes,
    Feature::SeparateD,
    Feature::Bias,
    Feature::Activation,
    Feature::Scales,
    Feature::E,
    Feature::Amax,
];

/// The bytes in the widest load or store.
pub(crate) const WIDEST: u64 = 16;

/// The axis and width of an operand's vector accesses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct VectorAccess {
    pub along: FastAxis,
    /// The number of elements in one load or store.
    pub pack: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct GemmJob {
    pub part: Contraction,
    pub inputs: [Arg; 2],
    pub epilogue: KernelEpilogue,
    /// The accesses to A, B and C.
    pub accesses: [VectorAccess; 3],
}

impl GemmJob {
    pub fn new(part: Contraction, inputs: [Arg; 2], epilogue: KernelEpilogue) -> Self {
        let access = |operand, along, element: DataType| VectorAccess {
            along,
            pack: part.widest_pack(operand, along, WIDEST / element.size()),
        };
        let element = part.types.element;
        let a = access(A, part.a_along, element);
        let c = access(C, part.c_along(), epilogue.result_type);
        Self { accesses: [a, access(B, part.b_along(), element), c], part, inputs, epilogue }
    }
}

pub(crate) struct GemmJobs {
    /// The launches that must come first, and the workspace that they fill.
    pub start: LaunchPlan,
    /// There is at least one job.
    pub all: Vec<GemmJob>,
}

impl GemmJobs {
    /// Returns `None` if the kernel cannot run the problem, or if its tiles would be nearly empty.
    pub fn of(problem: &Problem) -> Option<Self> {
        if problem.as_conv().is_some() {
            return worth_tiling(problem).map(|it| Self::of_lowered(&it));
        }
        let members = problem.gemms();
        let is_supported = (1..=MAX_LAUNCHES).contains(&(members.len() as u64))
            && problem.unsupported_feature(&FEATURES).is_none()
            && members.iter().all(has_supported_types);
        is_supported.then_some(())?;
        let (mut jobs, mut first) = (Self { start: LaunchPlan::default(), all: Vec::new() }, 0);
        for gemm in members {
            jobs.start.launches.extend(clear_amax(gemm, first));
            let (inputs, epilogue) =
                ([first, first + 1].map(Arg::Buffer), KernelEpilogue::of(gemm, first)?);
            jobs.all.push(GemmJob::new(lowering::product(gemm)?, inputs, epilogue));
            first += gemm.operands().count();
        }
        Some(jobs)
    }

    pub fn of_lowered(lowered: &Lowered) -> Self {
        let [a, b, c] = lowered.operands();
        let epilogue = KernelEpilogue::plain(c, lowered.main().types.element, lowered.scalars);
        let job = |part: &Contraction| {
            GemmJob::new(part.clone(), [a.clone(), b.clone()], epilogue.clone())
        };
        Self { start: lowered.start(), all: lowered.parts.iter().map(job).collect() }
    }
}

/// Whether the kernel supports these types. A and B share their load code, and amax needs an atomic
/// maximum on at least 32 bits.
fn has_supported_types(gemm: &Gemm) -> bool {
    let [a, b, _] = gemm.matrices();
    a.data_type == b.data_type && gemm.epilogue.amax.is_none_or(|it| it.size() >= 4)
}

fn clear_amax(gemm: &Gemm, first: usize) -> Option<Launch> {
    Some(clear(Arg::Buffer(first + gemm.buffer_of(Operand::Amax)?), gemm.epilogue.amax?, 1))
}
