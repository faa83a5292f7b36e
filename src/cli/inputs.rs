//! Reads the INPUT arguments: files, `-`, keys and driver commands.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;

use crate::Problem;
use crate::formats::problem_list;

#[derive(Args)]
pub(super) struct Inputs {
    /// A file of keys or MIOpenDriver commands, a log, `-`, or one key or quoted command
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
}

impl Inputs {
    /// Every problem, in order, repeats included. All are read before anything is opened or
    /// measured, so that a mistake on the last line changes nothing.
    pub fn read(&self) -> Result<Vec<Problem>> {
        let lists = self.inputs.iter().enumerate().map(|(at, input)| read_one(input, at + 1));
        Ok(lists.collect::<Result<Vec<_>>>()?.concat())
    }
}

/// The problems of the `position`th INPUT.
pub(super) fn read_one(input: &Path, position: usize) -> Result<Vec<Problem>> {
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
