//! The INPUT arguments: files, `-`, keys and driver commands.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::factory_flags::FactoryFlags;
use crate::Problem;
use crate::gemm::ProblemFactory;
use crate::tune::{Call, Workload};

const HELP: &str = "A file of keys or commands, a log, a table of shapes, a Tensile .yaml or .ini, \
    a kernel's or program's spec, `-`, or one key or quoted command";

/// Inputs that the factory's flags may change, or take the place of.
#[derive(Args)]
pub(super) struct Workloads {
    #[arg(required_unless_present = "problem-size", value_name = "INPUT", help = HELP)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    factory: FactoryFlags,
}

impl Workloads {
    pub fn read(&self) -> Result<Workload> {
        Ok(Workload::read(&self.inputs, &self.factory.0)?)
    }

    /// Reads the distinct problems, in order.
    pub fn problems(&self) -> Result<Vec<Problem>> {
        Ok(distinct_calls(self.read()?).into_iter().map(|call| call.problem).collect())
    }
}

/// Reads the distinct problems of optional INPUT arguments, unless there are no such arguments.
pub(super) fn read_if_any(inputs: &[PathBuf]) -> Result<Option<Vec<Problem>>> {
    let calls = distinct_calls(Workload::read(inputs, &ProblemFactory::new())?);
    Ok((!inputs.is_empty()).then(|| calls.into_iter().map(|call| call.problem).collect()))
}

/// Returns one call for each problem, with the counts added up.
pub(super) fn distinct_calls(mut workload: Workload) -> Vec<Call> {
    workload.calls.iter_mut().for_each(|call| call.workspace_limit = None);
    workload.distinct().calls
}
