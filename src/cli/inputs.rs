//! Reads the INPUT arguments: files, `-`, keys and driver commands.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;

use super::Globals;
use crate::formats::{problem_list, spec};
use crate::{Builder, DeviceChoice, KernelSpec, Problem, Solvers, paths};

#[derive(Args)]
pub(super) struct Inputs {
    /// A file of keys or MIOpenDriver commands, a log, a kernel's spec, `-`, or one key or quoted command
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
}

impl Inputs {
    /// Every problem, in order, repeats included. All are read before anything is opened or
    /// measured, so that a mistake on the last line changes nothing.
    pub fn read(&self) -> Result<Vec<Problem>> {
        Ok(read_all(&self.inputs)?.0)
    }

    /// The same, and a builder whose solvers include the kernels of the specs.
    pub fn read_with_builder(&self, globals: &Globals) -> Result<(Vec<Problem>, Builder)> {
        read_with_builder(&self.inputs, globals)
    }
}

pub(super) fn read_with_builder(
    inputs: &[PathBuf],
    globals: &Globals,
) -> Result<(Vec<Problem>, Builder)> {
    let ((problems, specs), mut builder) = (read_all(inputs)?, globals.builder());
    if !specs.is_empty() {
        let solvers = specs.iter().map(KernelSpec::solvers);
        builder = builder.solvers(solvers.fold(Solvers::built_in(), Solvers::with_all));
        // Falling back on the CPU would hide why there is no GPU.
        if globals.device.is_none() && paths::variable("FINDDB_DEVICE").is_none() {
            builder = builder.device(DeviceChoice::Gpu);
        }
    }
    Ok((problems, builder))
}

fn read_all(inputs: &[PathBuf]) -> Result<(Vec<Problem>, Vec<KernelSpec>)> {
    let (mut problems, mut specs) = (Vec::new(), Vec::new());
    for (at, input) in inputs.iter().enumerate() {
        if spec::is_spec(input) {
            let spec = KernelSpec::open(input)?;
            problems.extend_from_slice(spec.problems());
            specs.extend(Some(spec).filter(|_| !inputs[..at].contains(input)));
        } else {
            problems.extend(read_list(input, at + 1)?);
        }
    }
    log::debug!("read the inputs");
    Ok((problems, specs))
}

/// The problems of the `position`th INPUT.
pub(super) fn read_one(input: &Path, position: usize) -> Result<Vec<Problem>> {
    if spec::is_spec(input) {
        return Ok(KernelSpec::open(input)?.problems().to_vec());
    }
    read_list(input, position)
}

fn read_list(input: &Path, position: usize) -> Result<Vec<Problem>> {
    let text = input.to_string_lossy();
    if text == "-" {
        return Ok(problem_list::read("<stdin>", io::stdin().lock())?);
    }
    if !input.exists() && is_literal(&text) {
        return Ok(problem_list::read(&format!("<argument {position}>"), text.as_bytes())?);
    }
    let file = File::open(input).with_context(|| format!("cannot read {text}"))?;
    Ok(problem_list::read(&text, file)?)
}

/// Whether an argument that names no file was meant as a key or a command.
fn is_literal(text: &str) -> bool {
    let lower = text.trim().to_ascii_lowercase();
    let is_key = lower.contains(':')
        || lower.starts_with("gemm-")
        || (lower.starts_with(|c: char| c.is_ascii_digit()) && lower.matches('-').count() > 3);
    let has_extension = Path::new(text).extension().is_some() && !text.contains('=');
    lower.contains(" -") || lower.contains("miopendriver ") || (is_key && !has_extension)
}
