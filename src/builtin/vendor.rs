//! Wraps the GPU vendors' GEMM libraries as solvers, so that each library itself is always among
//! the candidates.

use std::sync::Arc;

use super::gpu::inapplicable;
use crate::gemm::{Activation, Along, Feature, Operand};
use crate::runner::gpu::InstalledLibrary;
use crate::solver::{VendorActivation, VendorGemm, VendorLibrary, VendorMatrix};
use crate::{Backend, Config, DataType, Device, Gemm, GpuProgram, Problem, Result, Solver, Space};

/// The parameter that picks from cuBLASLt's list of algorithms, and how far that list may go.
const ALGORITHM: &str = "ALGORITHM";
const ALGORITHMS: u64 = 48;
/// The parameter that gives the workspace, in MiB.
const WORKSPACE: &str = "WORKSPACE";
/// PyTorch gives the libraries at least this many MiB, so an exported solution runs there too.
const USUAL_WORKSPACE: u64 = 32;

#[derive(Clone, Copy)]
struct GemmLibrary {
    kind: VendorLibrary,
    backend: Backend,
    features: &'static [Feature],
    /// This must increase whenever a config comes to mean another algorithm, which retires the
    /// stored times.
    list_version: u8,
}

const LIBRARIES: [GemmLibrary; 3] = {
    use Feature::{Activation, Bias, Fp64, MixedTypes, SeparateD};
    [
        GemmLibrary {
            kind: VendorLibrary::CublasLt,
            backend: Backend::Cuda,
            features: &[Fp64, MixedTypes, SeparateD, Bias, Activation],
            list_version: 1,
        },
        GemmLibrary {
            kind: VendorLibrary::Rocblas,
            backend: Backend::Hip,
            features: &[Fp64, MixedTypes, SeparateD],
            list_version: 2,
        },
        GemmLibrary {
            kind: VendorLibrary::HipblasLt,
            backend: Backend::Hip,
            features: &[Fp64, MixedTypes, SeparateD, Bias, Activation],
            list_version: 1,
        },
    ]
};

pub(super) fn solvers() -> impl Iterator<Item = Solver<'static>> {
    LIBRARIES.into_iter().map(|library| {
        Solver::gpu(library.kind.solver(), move |problem, config, device| {
            library.program(problem, config, device)
        })
        .version([library.list_version])
        .workspace(|_, config| workspace(config).map(VendorGemm::unaligned))
        .applies(move |problem, device| {
            library.call(problem, device).is_some_and(|(installed, call)| {
                library.backend == Backend::Cuda || !installed.solutions(&call).is_empty()
            })
        })
        .space_with(move |problem, device| library.space(problem, device))
    })
}

impl GemmLibrary {
    /// Returns the library and its default call, if it is installed and supports the problem.
    fn call(
        self,
        problem: &Problem,
        device: &Device,
    ) -> Option<(Arc<InstalledLibrary>, VendorGemm)> {
        (device.backend == self.backend).then_some(())?;
        let call = call(problem, self)?;
        // The library is slow to load, so it is checked last.
        let installed = InstalledLibrary::find(self.kind, device)?;
        let call = VendorGemm { file: installed.file.clone(), ..call };
        Some((installed, call))
    }

    fn space(self, problem: &Problem, device: &Device) -> Space {
        let Some((installed, call)) = self.call(problem, device) else {
            return Space::new().restrict_with(|_| Ok(false));
        };
        let space = Space::new().param(VendorLibrary::VERSION, [installed.version.clone()]);
        if self.backend == Backend::Cuda {
            return space
                .param(ALGORITHM, 0..ALGORITHMS)
                .param(WORKSPACE, [USUAL_WORKSPACE, 0])
                .restrict("WORKSPACE > 0 or ALGORITHM < 2");
        }
        // Given no workspace, rocBLAS would allocate its own.
        space
            .param(VendorLibrary::SOLUTION, installed.solutions(&call).iter().copied())
            .param(WORKSPACE, [USUAL_WORKSPACE])
    }

    fn program(self, problem: &Problem, config: &Config, device: &Device) -> Result<GpuProgram> {
        let (_, call) = self.call(problem, device).ok_or_else(|| inapplicable(problem))?;
        let name = if self.backend == Backend::Cuda { ALGORITHM } else { VendorLibrary::SOLUTION };
        let (algorithm, workspace) = (config.int(name)?, workspace(config)?);
        Ok(GpuProgram::by_vendor(VendorGemm { algorithm, workspace, ..call }))
    }
}

fn workspace(config: &Config) -> Result<u64> {
    Ok(u64::from(config.int::<u16>(WORKSPACE)?) << 20)
}

/// Returns the library's default call, with no file yet, if the library supports the problem.
fn call(problem: &Problem, library: GemmLibrary) -> Option<VendorGemm> {
    let features = library.features;
    let gemm = problem.as_gemm().filter(|_| problem.unsupported_feature(features).is_none())?;
    let [a, b, c, d] =
        [Operand::A, Operand::B, Operand::C, gemm.result()].map(|it| matrix(gemm, it));
    let matrices @ [a, b, c, d] = [a?, b?, c?, d?];
    let is_widened = a.data_type.size() == 2 && d.data_type == DataType::F32;
    let has_usual_types = a.data_type == b.data_type
        && c.data_type == d.data_type
        && (a.data_type == d.data_type || is_widened);
    let has_usual_bias = gemm
        .epilogue
        .bias
        .is_none_or(|bias| (bias.data_type, bias.along, bias.stride) == (d.data_type, Along::M, 0));
    let activation = match gemm.epilogue.activation {
        Activation::None => VendorActivation::None,
        Activation::Relu => VendorActivation::Relu,
        Activation::Gelu => VendorActivation::Gelu,
        _ => return None,
    };
    (has_usual_types && has_usual_bias).then(|| VendorGemm {
        library: library.kind,
        file: Default::default(),
        sizes: [gemm.m, gemm.n, gemm.k, gemm.batch],
        transposes: [gemm.transpose_a, gemm.transpose_b],
        matrices,
        scalars: [gemm.alpha, gemm.beta],
        tf32: gemm.tf32,
        bias: gemm.buffer_of(Operand::Bias),
        activation,
        algorithm: 0,
        workspace: USUAL_WORKSPACE << 20,
    })
}

fn matrix(gemm: &Gemm, operand: Operand) -> Option<VendorMatrix> {
    let matrix = gemm.matrix(operand).filter(|it| i32::try_from(it.leading).is_ok())?;
    let (data_type, leading, stride) = (matrix.data_type, matrix.leading, matrix.stride);
    Some(VendorMatrix { buffer: gemm.buffer_of(operand)?, data_type, leading, stride })
}
