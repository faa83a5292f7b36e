//! The CPU runner.

mod bench;
mod compare;
mod exclusive;
mod gemm_reference;
mod machine;
mod memory;
#[cfg(test)]
pub(crate) mod oracle;
#[cfg(test)]
pub(crate) mod pytorch;
mod reference;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use exclusive::exclusive;
#[cfg(feature = "fuzzing")]
pub(crate) use machine::fuzz;

use super::{BoxedBench, Runner};
use crate::error::{Result, require};
use crate::os::catch_panic;
use crate::solver::CpuFn;
use crate::{Buffer, Config, CpuBuffers, Device, Error, Harness, Problem, Role};

/// Checks and times [`Solver::cpu`](crate::Solver::cpu) solvers on this machine.
pub(crate) struct CpuRunner {
    device: Device,
}

impl CpuRunner {
    pub fn new() -> Self {
        Self { device: machine::device() }
    }

    #[cfg(test)]
    pub fn with_toolchain(toolchain: &str) -> Self {
        let mut device = machine::device();
        device.target.toolchain = toolchain.into();
        Self { device }
    }
}

impl Runner for CpuRunner {
    fn device(&self) -> &Device {
        &self.device
    }

    fn bench<'a>(&'a self, problem: &'a Problem, harness: Harness) -> Result<BoxedBench<'a>> {
        Ok(Box::new(bench::CpuBench::new(problem, harness)?))
    }
}

/// Runs a solver on the host's own buffers, which may be longer than `expected` says.
pub(crate) fn run(
    solver: &CpuFn<'_>,
    problem: &Problem,
    config: &Config,
    expected: &[Buffer],
    workspace_needed: u64,
    mut buffers: CpuBuffers<'_>,
) -> Result<()> {
    let (inputs, outputs): (Vec<_>, Vec<_>) =
        expected.iter().partition(|buffer| buffer.role == Role::Input);
    for (what, wanted, given) in [
        ("input", inputs.len(), buffers.inputs.len()),
        ("output", outputs.len(), buffers.outputs.len()),
    ] {
        require!(given == wanted, "`{problem}` takes {wanted} {what} buffers, not {given}");
    }
    for (at, (given, wanted)) in buffers.inputs.iter_mut().zip(inputs).enumerate() {
        *given = &given[..fitting_length("input", at, given, wanted)?];
    }
    for (at, (given, wanted)) in buffers.outputs.iter_mut().zip(outputs).enumerate() {
        let length = fitting_length("output", at, given, wanted)?;
        *given = &mut std::mem::take(given)[..length];
    }
    let workspace = buffers.workspace.len() as u64;
    require!(
        workspace >= workspace_needed,
        "the workspace has {workspace} bytes, but {workspace_needed} are needed"
    );
    exclusive::with_threads(|| catch_panic(|| solver(problem, config, buffers)))?
        .unwrap_or_else(|panic| Err(Error::Device(format!("the solver {panic}"))))
}

fn fitting_length(what: &str, at: usize, given: &[u8], wanted: &Buffer) -> Result<usize> {
    let (length, needed, size) = (given.len() as u64, wanted.bytes(), wanted.data_type.size());
    require!(length >= needed, "{what} {at} has {length} bytes, but {needed} are needed");
    require!(
        needed == 0 || (given.as_ptr().addr() as u64).is_multiple_of(size),
        "{what} {at} is not aligned to the {size} bytes that {} needs",
        wanted.data_type
    );
    Ok(needed as usize)
}
