//! Reads the INPUT arguments: files, `-`, keys and driver commands.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::Globals;
use super::factory_flags::FactoryFlags;
use super::specs::Specs;
use crate::formats::spec;
use crate::formats::workload::{self, Call, Workload};
use crate::gemm::ProblemFactory;
use crate::settings::TimingOptions;
use crate::{Builder, Problem};

const HELP: &str = "A file of keys or commands, a log, a table of shapes, a Tensile .yaml or .ini, \
    a kernel's or program's spec, `-`, or one key or quoted command";

#[derive(Args)]
pub(super) struct Inputs {
    #[arg(required = true, value_name = "INPUT", help = HELP)]
    inputs: Vec<PathBuf>,
}

impl Inputs {
    /// Every problem, in order, repeats included.
    pub fn read(&self) -> Result<Vec<Problem>> {
        Ok(problems(read_all(&self.inputs, &ProblemFactory::new())?.0.calls))
    }
}

/// Inputs that the factory's flags may change, or take the place of.
#[derive(Args)]
pub(super) struct Workloads {
    #[arg(required_unless_present = "problem-size", value_name = "INPUT", help = HELP)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    factory: FactoryFlags,
}

impl Workloads {
    pub fn read_with_specs(&self) -> Result<(Vec<Call>, Specs)> {
        read_with_specs(&self.inputs, &self.factory.0)
    }

    pub fn read(&self) -> Result<Vec<Call>> {
        Ok(read_all(&self.inputs, &self.factory.0)?.0.calls)
    }
}

pub(super) fn read_with_builder(
    inputs: &[PathBuf],
    globals: &Globals,
) -> Result<(Vec<Problem>, Builder)> {
    let (workload, specs) = read_all(inputs, &ProblemFactory::new())?;
    Ok((problems(workload.calls), specs.builder(globals, &globals.stage(None)?)))
}

fn problems(calls: Vec<Call>) -> Vec<Problem> {
    calls.into_iter().map(|call| call.problem).collect()
}

pub(super) fn read_with_specs(
    inputs: &[PathBuf],
    flags: &ProblemFactory,
) -> Result<(Vec<Call>, Specs)> {
    let (Workload { calls, mut timings, .. }, mut specs) = read_all(inputs, flags)?;
    timings.dedup();
    match timings[..] {
        [timing] if timing != TimingOptions::default() => specs.timing = Some(timing),
        [] | [_] => {}
        _ => log::warn!(
            "the inputs ask for several ways of timing, and a run has one: \
             choose with --icache-flush and --rotating"
        ),
    }
    Ok((calls, specs))
}

/// All are read before anything is opened or measured, so that a mistake on the last line changes
/// nothing.
fn read_all(inputs: &[PathBuf], flags: &ProblemFactory) -> Result<(Workload, Specs)> {
    let (mut all, mut specs) = (Workload::default(), Specs::default());
    for (at, input) in inputs.iter().enumerate() {
        if spec::is_spec(input) {
            all.calls.extend(specs.add(input)?.into_iter().map(Call::from));
        } else {
            let workload = read_list(input, at + 1, flags)?;
            all.calls.extend(workload.calls);
            all.timings.extend(workload.timings);
            all.took_options |= workload.took_options;
            all.took_sizes |= workload.took_sizes;
        }
    }
    if !all.took_sizes && !flags.texts("problem-size").is_empty() {
        all.add_factory(flags)?;
        all.remarks.iter().for_each(|remark| log::warn!("{remark}"));
    }
    ensure!(
        all.took_options || *flags == ProblemFactory::new(),
        "no input takes the factory's flags: they need --problem-size, a Tensile file or bare sizes"
    );
    log::debug!("read the inputs");
    Ok((all, specs))
}

/// The problems of the `position`th INPUT.
pub(super) fn read_one(input: &Path, position: usize) -> Result<Vec<Problem>> {
    if spec::is_spec(input) {
        return Specs::default().add(input);
    }
    Ok(problems(read_list(input, position, &ProblemFactory::new())?.calls))
}

fn read_list(input: &Path, position: usize, flags: &ProblemFactory) -> Result<Workload> {
    let text = input.to_string_lossy();
    let (name, source): (String, Box<dyn Read + '_>) = if text == "-" {
        ("<stdin>".into(), Box::new(io::stdin().lock()))
    } else if !input.exists() && is_literal(&text) {
        (format!("<argument {position}>"), Box::new(text.as_bytes()))
    } else {
        let file = File::open(input).with_context(|| format!("cannot read {text}"))?;
        (text.to_string(), Box::new(file))
    };
    let workload = workload::read(&name, source, flags)?;
    workload.remarks.iter().for_each(|remark| log::warn!("{name}: {remark}"));
    Ok(workload)
}

/// Whether an argument that names no file was meant as a key or a command.
fn is_literal(text: &str) -> bool {
    let lower = text.trim().to_ascii_lowercase();
    let is_key = lower.contains(':')
        || lower.starts_with("gemm-")
        || (lower.starts_with(|c: char| c.is_ascii_digit()) && lower.matches('-').count() > 3);
    let has_extension = Path::new(text).extension().is_some() && !text.contains('=');
    lower.contains(" -")
        || lower.contains("tunableop_") && lower.contains(',')
        || lower.contains("miopendriver ")
        || (is_key && !has_extension)
}
