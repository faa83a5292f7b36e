//! `finddb problems`, `finddb space`, `finddb kernel-options` and `finddb solvers`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::flags::KernelFlags;
use super::inputs::Workloads;
use super::{Globals, Status, output};
use crate::Solver;
use crate::gemm::ProblemFactory;
use crate::tune::{Call, Workload};

pub(super) fn problems(globals: &Globals, inputs: &Workloads) -> Result<Status> {
    for Call { problem, count, .. } in inputs.read()?.calls {
        if globals.json {
            let (key, primitive) = (problem.key(), problem.primitive());
            output::json(&json!({ "problem": key, "primitive": primitive, "calls": count }))?;
        } else {
            output::input_line(problem)?;
        }
    }
    Ok(Status::Done)
}

#[derive(Args)]
pub(super) struct Space {
    /// A kernel.toml or a T1 file
    spec: PathBuf,
}

impl Space {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        for (problem, count) in crate::KernelSpec::count_configs(&self.spec)? {
            if globals.json {
                output::json(&json!({ "problem": problem.key(), "configs": count }))?;
            } else {
                let count = count.map_or("too many to count".to_owned(), |it| it.to_string());
                output::line(format_args!("{problem} {count}"))?;
            }
        }
        Ok(Status::Done)
    }
}

pub(super) fn kernel_options(globals: &Globals, flags: &KernelFlags) -> Result<Status> {
    let options = flags.options(&globals.builder())?;
    if globals.json {
        let typed = |text: String| serde_json::from_str(&text).unwrap_or(json!(text));
        let rows = options.rows().into_iter().map(|(name, text)| (name, typed(text)));
        output::json(&rows.collect::<serde_json::Value>())?;
    } else {
        options.to_string().lines().try_for_each(output::line)?;
    }
    Ok(Status::Done)
}

#[derive(Args)]
pub(super) struct Solvers {
    /// List only the solvers that take a problem of this input
    #[arg(value_name = "INPUT")]
    input: Option<PathBuf>,
}

impl Solvers {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let workload = Workload::read(self.input.as_slice(), &ProblemFactory::new())?;
        let db = workload.configure(globals.builder())?.open()?;
        let takes_part = |solver: &&Solver| match self.input {
            Some(_) => {
                workload.calls.iter().any(|it| solver.is_applicable(&it.problem, db.device()))
            }
            None => solver.needs_gpu() == db.device().is_gpu(),
        };
        let solvers = db.solvers().iter().filter(takes_part);
        if globals.json {
            for solver in solvers {
                output::json(&json!({
                    "solver": solver.name(),
                    "number": solver.number(),
                    "dynamic": solver.is_dynamic(),
                    "deterministic": solver.is_deterministic(),
                }))?;
            }
        } else {
            let yes = |on| if on { "yes" } else { "no" }.to_owned();
            let row = |it: &Solver| {
                let number = it.number().to_string();
                vec![it.name().to_owned(), number, yes(it.is_dynamic()), yes(it.is_deterministic())]
            };
            output::table(&["solver", ">number", "dynamic", "deterministic"], solvers.map(row))?;
        }
        Ok(Status::Done)
    }
}
