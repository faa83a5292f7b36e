//! A winner, ready to run on a host's own buffers.

use std::fmt;
use std::sync::Arc;

use super::{Opened, cpu};
use crate::error::{Result, invalid};
use crate::solver::{Body, CpuFn};
use crate::{Buffer, Config, CpuBuffers, Problem, Solver};

/// A compiled winner, from [`Request::plan`](crate::Request::plan). Keep it and run it often.
pub struct Plan<'a> {
    problem: Problem,
    config: Config,
    buffers: Vec<Buffer>,
    workspace: u64,
    code: Code<'a>,
}

enum Code<'a> {
    Cpu(Arc<CpuFn<'a>>),
}

impl<'a> Plan<'a> {
    pub(crate) fn new(
        device: &Opened,
        problem: &Problem,
        solver: &Solver<'a>,
        config: &Config,
        buffers: Vec<Buffer>,
    ) -> Result<Self> {
        let code = match (&solver.body, device) {
            (Body::Cpu(run), Opened::Cpu(_)) => Code::Cpu(run.clone()),
            _ => {
                let device = &device.device().name;
                return Err(invalid!("finddb cannot run {} on {device}", solver.name()));
            }
        };
        let workspace = solver.workspace_for(problem, config)?;
        Ok(Self { problem: problem.clone(), config: config.clone(), buffers, workspace, code })
    }

    /// The buffers that a run takes, in order.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The bytes of workspace that a run takes.
    pub fn workspace(&self) -> u64 {
        self.workspace
    }

    /// Runs a CPU solver. Buffers that are missing or too short are an error.
    pub fn run(&self, buffers: CpuBuffers<'_>) -> Result<()> {
        let Code::Cpu(run) = &self.code;
        cpu::run(&**run, &self.problem, &self.config, &self.buffers, self.workspace, buffers)
    }
}

impl fmt::Debug for Plan<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({}, {})", self.problem, self.config)
    }
}
