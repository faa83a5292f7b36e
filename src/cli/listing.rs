//! `finddb problems`, `finddb space`, `finddb kernel-options` and `finddb solvers`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use super::flags::KernelFlags;
use super::inputs::Workloads;
use super::lines::outcome;
use super::{Globals, output};
use crate::Solver;
use crate::gemm::ProblemFactory;
use crate::tune::{Call, Workload};

pub(super) fn problems(globals: &Globals, inputs: &Workloads) -> Result<()> {
    for Call { problem, count, .. } in inputs.read()?.calls {
        if globals.json {
            let (key, primitive) = (problem.key(), problem.primitive());
            output::json(&json!({ "problem": key, "primitive": primitive, "calls": count }))?;
        } else {
            output::input_line(problem)?;
        }
    }
    Ok(())
}

pub(super) fn space(globals: &Globals, spec: &Path) -> Result<()> {
    for (problem, count) in crate::KernelSpec::count_configs(spec)? {
        let json = json!({ "problem": problem.key(), "configs": count });
        let count = count.map_or("too many to count".to_owned(), |it| it.to_string());
        outcome(globals, &json, format!("{problem} {count}"))?;
    }
    Ok(())
}

pub(super) fn kernel_options(globals: &Globals, flags: &KernelFlags) -> Result<()> {
    let options = flags.options(&globals.builder())?;
    if globals.json {
        let typed = |text: String| serde_json::from_str(&text).unwrap_or(json!(text));
        let rows = options.rows().into_iter().map(|(name, text)| (name, typed(text)));
        output::json(&rows.collect::<serde_json::Value>())?;
    } else {
        options.to_string().lines().try_for_each(output::line)?;
    }
    Ok(())
}

pub(super) fn solvers(globals: &Globals, input: Option<PathBuf>) -> Result<()> {
    let workload = Workload::read(input.as_slice(), &ProblemFactory::new())?;
    let db = workload.configure(globals.builder())?.open()?;
    let takes_part = |solver: &&Solver| match input {
        Some(_) => workload.calls.iter().any(|it| solver.is_applicable(&it.problem, db.device())),
        None => solver.needs_gpu() == db.device().is_gpu(),
    };
    let (yes, mut rows) = (|on| if on { "yes" } else { "no" }.to_owned(), Vec::new());
    for solver in db.solvers().iter().filter(takes_part) {
        let (name, number) = (solver.name(), solver.number());
        let (dynamic, deterministic) = (solver.is_dynamic(), solver.is_deterministic());
        rows.push(vec![name.to_owned(), number.to_string(), yes(dynamic), yes(deterministic)]);
        if globals.json {
            output::json(&json!({
                "solver": name, "number": number, "dynamic": dynamic, "deterministic": deterministic,
            }))?;
        }
    }
    if !globals.json {
        output::table(&["solver", ">number", "dynamic", "deterministic"], rows)?;
    }
    Ok(())
}
