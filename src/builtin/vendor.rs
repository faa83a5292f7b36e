//! Wraps the GPU vendor's GEMM library as a solver, so that the library itself is always among the
//! candidates.

use crate::gemm::{Activation, Along, Feature, Operand};
use crate::runner::gpu::vendor_library_version;
use crate::solver::{VendorActivation, VendorGemm, VendorMatrix};
use crate::{Backend, Config, DataType, Error, Gemm, GpuProgram, Problem, Result, Solver, Space};

/// The parameter that picks from the library's list of algorithms.
const ALGORITHM: &str = "ALGORITHM";
/// The parameter that ties a config to one release, since another may list other algorithms.
const VERSION: &str = "VERSION";
/// The parameter that gives the workspace, in MiB.
const WORKSPACE: &str = "WORKSPACE";

struct GemmLibrary {
    name: &'static str,
    backend: Backend,
    features: &'static [Feature],
    algorithms: u64,
    /// This must increase whenever an index comes to mean another algorithm, which retires the
    /// stored times.
    list_version: u8,
    workspaces: &'static [u64],
}

const LIBRARIES: [GemmLibrary; 2] = {
    use Feature::{Activation, Bias, Fp64, MixedTypes, SeparateD};
    [
        GemmLibrary {
            name: "GemmCublasLt",
            backend: Backend::Cuda,
            features: &[Fp64, MixedTypes, SeparateD, Bias, Activation],
            algorithms: 48,
            list_version: 1,
            workspaces: &[32, 0],
        },
        GemmLibrary {
            name: "GemmRocblas",
            backend: Backend::Hip,
            features: &[Fp64, MixedTypes, SeparateD],
            algorithms: 256,
            list_version: 1,
            // Given no workspace, rocBLAS would allocate its own.
            workspaces: &[32],
        },
    ]
};

pub(super) fn solvers() -> impl Iterator<Item = Solver<'static>> {
    LIBRARIES.into_iter().map(|library| {
        let GemmLibrary { name, backend, features, algorithms, list_version, workspaces } = library;
        let program = move |problem: &Problem, config: &Config| {
            let inapplicable =
                || Error::Invalid(format!("the solver does not apply to `{problem}`"));
            let call = call(problem, features).ok_or_else(inapplicable)?;
            let (algorithm, workspace) = (config.int(ALGORITHM)?, workspace(config)?);
            Ok(GpuProgram::by_vendor(VendorGemm { algorithm, workspace, ..call }))
        };
        Solver::gpu(name, move |problem, config, _| program(problem, config))
            .version([list_version])
            .workspace(|_, config| workspace(config).map(VendorGemm::unaligned))
            .applies(move |problem, device| {
                // The library is slow to load, so it is checked last.
                device.backend == backend
                    && call(problem, features).is_some()
                    && vendor_library_version(backend).is_some()
            })
            .space_with(move |_, _| {
                Space::new()
                    .param(VERSION, vendor_library_version(backend))
                    .param(ALGORITHM, 0..algorithms)
                    .param(WORKSPACE, workspaces.iter().copied())
                    .restrict("WORKSPACE > 0 or ALGORITHM < 2")
            })
    })
}

fn workspace(config: &Config) -> Result<u64> {
    Ok(u64::from(config.int::<u16>(WORKSPACE)?) << 20)
}

/// Returns the library's default call, if the library supports the problem.
fn call(problem: &Problem, features: &[Feature]) -> Option<VendorGemm> {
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
        sizes: [gemm.m, gemm.n, gemm.k, gemm.batch],
        transposes: [gemm.transpose_a, gemm.transpose_b],
        matrices,
        scalars: [gemm.alpha, gemm.beta],
        tf32: gemm.tf32,
        bias: gemm.buffer_of(Operand::Bias),
        activation,
        algorithm: 0,
        workspace: 0,
    })
}

fn matrix(gemm: &Gemm, operand: Operand) -> Option<VendorMatrix> {
    let matrix = gemm.matrix(operand).filter(|it| i32::try_from(it.leading).is_ok())?;
    let (data_type, leading, stride) = (matrix.data_type, matrix.leading, matrix.stride);
    Some(VendorMatrix { buffer: gemm.buffer_of(operand)?, data_type, leading, stride })
}
