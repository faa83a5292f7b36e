//! What the inputs add to a handle.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::Globals;
use crate::formats::spec::CommandSpec;
use crate::os::paths;
use crate::runner::program::ProgramRunner;
use crate::settings::TimingOptions;
use crate::{Builder, DeviceChoice, KernelSpec, Problem, Solvers};

/// The specs among the inputs, and the way of timing that the others ask for.
#[derive(Default)]
pub(super) struct Specs {
    pub paths: Vec<PathBuf>,
    pub timing: Option<TimingOptions>,
    kernels: Vec<KernelSpec>,
    commands: Vec<Arc<CommandSpec>>,
}

impl Specs {
    /// Reads a spec, and gives its problems.
    pub fn add(&mut self, path: &Path) -> Result<Vec<Problem>> {
        let is_new = !self.paths.iter().any(|known| known == path);
        self.paths.extend(is_new.then(|| path.to_owned()));
        if let Some(spec) = CommandSpec::open(path)? {
            let problems = spec.problems().to_vec();
            self.commands.extend(is_new.then(|| Arc::new(spec)));
            return Ok(problems);
        }
        let spec = KernelSpec::open(path)?;
        let problems = spec.problems().to_vec();
        self.kernels.extend(is_new.then_some(spec));
        Ok(problems)
    }

    /// A builder whose solvers include those of the specs.
    pub fn builder(&self, globals: &Globals, stage: &ProgramRunner) -> Builder {
        let mut builder = globals.builder();
        if let Some(timing) = self.timing {
            builder = builder.icache_flush(timing.icache_flush).rotating_buffers(timing.rotating);
        }
        if !self.paths.is_empty() {
            let kernels = self.kernels.iter().map(KernelSpec::solvers);
            let solvers = kernels.fold(Solvers::built_in(), Solvers::with_all);
            let commands = self.commands.iter().map(|spec| spec.solver(stage.clone()));
            builder = builder.solvers(commands.fold(solvers, Solvers::with));
        }
        // Falling back on the CPU would hide why there is no GPU.
        let is_named = globals.device.is_some() || paths::variable("FINDDB_DEVICE").is_some();
        if self.kernels.is_empty() || is_named {
            builder
        } else {
            builder.device(DeviceChoice::Gpu)
        }
    }
}
