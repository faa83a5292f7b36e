//! PyTorch TunableOp's results and untuned files.
//!
//! A solution's number means something only to the build that the validators name, so they are
//! the toolchain: `PT_VERSION=2.9.1,GCN_ARCH_NAME=gfx1100,...`.

mod signature;
mod writer;

use std::collections::BTreeMap;

use itertools::join;

use signature::Signature;
pub(crate) use writer::ResultsWriter;

use super::Format;
use super::output::Output;
use super::sink::{Key, Sink};
use super::traits::{Probe, Reader};
use crate::Target;
use crate::error::{Result, invalid, require};
use crate::formats::text::{Input, cells};
use crate::problem::excerpt;
use crate::record::Measurement;

const UNNAMED: &str = "problems that TunableOp cannot name";
const VERSION: &str = "PT_VERSION";
const ARCH: &str = "GCN_ARCH_NAME";
/// How solutions' names start, in PyTorch's letter case.
const SOLUTIONS: [&str; 7] = [
    "Gemm_Hipblaslt_NN_",
    "Gemm_Hipblaslt_NT_",
    "Gemm_Hipblaslt_TN_",
    "Gemm_Hipblaslt_TT_",
    "Gemm_Hipblaslt_",
    "Gemm_Rocblas_",
    "Default",
];

/// The problem of a row's first two cells.
pub(crate) fn problem(operation: &str, parameters: &str) -> Result<crate::Problem> {
    Signature::new(operation.trim(), parameters.trim())?.problem()
}

/// Whether parameters that end a file with no line end are whole. Those of today's PyTorch end in
/// the leading dimensions, and one that lost a digit is too small for a GEMM.
pub(crate) fn is_whole(parameters: &str, problem: &crate::Problem) -> bool {
    parameters.to_ascii_lowercase().contains("_ld_") && problem.as_gemm().is_some()
}

pub(crate) struct ResultsReader;

impl Reader for ResultsReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        let [first, _, ..] = &line.cells[..] else { return None };
        let is_operation = first.contains("tunableop_") && !first.contains([' ', '.']);
        (first == "validator" || is_operation).then_some(1)
    }

    fn slot(&self, row: &Measurement) -> Option<String> {
        Some(format!("{} {}", row.target.toolchain, row.message()))
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let (mut validators, mut has_times) = (BTreeMap::new(), false);
        sink.each_line(input, |sink, line, text| {
            let separator = cells::separator_of(text);
            let cells =
                cells::split(text, separator).ok_or_else(|| invalid!("a quote is not closed"))?;
            let cell = |at: usize| cells.get(at).map_or("", |cell| cell.trim());
            if cell(0).eq_ignore_ascii_case("Validator") {
                let (name, value) = (cell(1).to_ascii_uppercase(), cell(2));
                let is_plain =
                    !name.is_empty() && !name.contains([',', '=']) && !value.contains(',');
                require!(cells.len() > 2 && is_plain, "a validator is `Validator,KEY,VALUE`");
                if validators.insert(name, value.to_owned()).is_some_and(|it| it != value) {
                    let what =
                        "validators that replace an earlier value for all rows, as in PyTorch";
                    sink.remark(line, what);
                }
                sink.skip(line, "validators, kept as the toolchain");
                return Ok(());
            }

            let signature = Signature::new(cell(0), cell(1))?;
            let problem = signature.problem()?;
            if cell(2).is_empty() || cell(2).starts_with("BLAS_PARAMS") {
                require!(validators.is_empty(), "the result names no solution");
                if sink.is_cut_after_records() && cells.len() == 2 && !is_whole(cell(1), &problem) {
                    sink.skip_cut(line);
                } else {
                    sink.untuned(line, &problem, Format::TunableOpUntuned);
                }
                return Ok(());
            }
            let has_time = !cell(3).is_empty() && !cell(3).starts_with("BLAS_PARAMS");
            // A truncated solution number would name another kernel.
            require!(
                has_time || !has_times || !sink.may_be_cut,
                "the last line has no time and no end, so it is cut short"
            );
            has_times |= has_time;
            if !has_time && sink.is_cut_after_records() && cell(2) != "Default" {
                sink.skip_cut(line);
                return Ok(());
            }
            // With no time, only its name tells a solution from a remark on an untuned problem.
            let solution = respell(cell(2));
            let is_solution = has_time || solution == "Default" || solution.starts_with("Gemm_");
            require!(is_solution, "`{}` is not the name of a solution", excerpt(&solution));
            let key = format!("{},{}", signature.operation, signature.parameters);
            let row = Measurement {
                solver: solution.into(),
                time_ms: has_time.then(|| cells::number("time", cell(3), separator)).transpose()?,
                note: Format::TunableOp.note(&key),
                ..Measurement::default()
            };
            if problem.as_gemm().is_none() {
                sink.remark(line, "results that no GEMM key expresses, kept as `tunableop:op=...`");
            }
            sink.record(line, problem.key(), Key::FirstWins(&key), vec![row])
        })?;

        let arch = validators.get(ARCH).and_then(|name| name.split(':').next());
        let arch = arch.unwrap_or_default().to_ascii_lowercase();
        let pairs = validators.remove_entry(VERSION).into_iter().chain(validators);
        let toolchain = join(pairs.map(|(name, value)| format!("{name}={value}")), ",");
        sink.set_target(Target::new(arch, 0, toolchain));
        Ok(())
    }
}

fn respell(solution: &str) -> String {
    let respelt = SOLUTIONS.iter().find_map(|known| {
        let (start, rest) = solution.split_at_checked(known.len())?;
        start.eq_ignore_ascii_case(known).then(|| format!("{known}{rest}"))
    });
    respelt.unwrap_or_else(|| solution.to_owned())
}

/// An untuned file is written from the misses, by [`write_untuned`].
pub(crate) fn no_writer() -> Result<ResultsWriter> {
    Err(invalid!("an untuned file holds no measurements"))
}

/// Returns a problem's line in an untuned file, or what kind of problem has none.
pub(crate) fn untuned_line(problem: &crate::Problem) -> Result<String, &'static str> {
    let signature = Signature::of(problem).ok_or(UNNAMED)?;
    match signature.is_tunable_offline() {
        true => Ok(format!("{},{}", signature.operation, signature.parameters)),
        false => Err("problems that PyTorch cannot tune offline"),
    }
}

/// Writes the problems that have a signature, and returns the file's usual name.
pub(crate) fn write_untuned<'k>(
    keys: impl IntoIterator<Item = &'k str>,
    out: &mut Output,
) -> Result<String> {
    for key in keys {
        match key.parse().map_or(Err(UNNAMED), |problem| untuned_line(&problem)) {
            Ok(line) => {
                writeln!(out, "{line}")?;
                out.count(1);
            }
            Err(why) => out.summary.left_out.add(why, 1).such_as(key),
        }
    }
    Ok("tunableop_untuned0.csv".to_owned())
}
