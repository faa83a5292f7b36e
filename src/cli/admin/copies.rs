//! `db-admin backup`, `pack` and `report`, which each write one file.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;

use super::filter::FilterFlags;
use crate::admin::PackOptions;
use crate::cli::Globals;
use crate::cli::lines::{counted, outcome};
use crate::cli::output::bytes;

#[derive(Args)]
pub(in crate::cli) struct Destination {
    /// The file to write
    #[arg(value_name = "FILE", required_unless_present = "output")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, short, value_name = "FILE", conflicts_with = "file")]
    output: Option<PathBuf>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl Destination {
    fn path(&self) -> Result<&Path> {
        self.file.as_deref().or(self.output.as_deref()).context("name the file to write")
    }
}

pub(super) fn backup(globals: &Globals, destination: &Destination) -> Result<()> {
    let backup = globals.store()?.backup(destination.path()?, destination.force)?;
    outcome(globals, &backup, format!("{}: {}", backup.file, bytes(backup.bytes)))
}

#[derive(Args)]
pub(in crate::cli) struct Pack {
    #[command(flatten)]
    destination: Destination,
    /// Leave out the times that cannot win, except for each solver's four best, which guide new shapes
    #[arg(long)]
    no_losers: bool,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Pack {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let Self { destination, no_losers, filter } = self;
        let options =
            PackOptions { filter: filter.filter(globals), no_losers, force: destination.force };
        let pack = globals.store()?.pack(destination.path()?, &options)?;
        let (problems, rows) =
            (counted(pack.problems, "problem"), counted(pack.measurements, "measurement"));
        let text = format!("{}: {problems}, {rows}, {}", pack.file, bytes(pack.bytes));
        outcome(globals, &pack, text)
    }
}

#[derive(Args)]
pub(in crate::cli) struct Report {
    /// The page to write [default: standard output]
    #[arg(value_name = "FILE")]
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, short, value_name = "FILE", conflicts_with = "file")]
    output: Option<PathBuf>,
    /// How many problems to show, those with the largest gain. The totals count all
    #[arg(long, value_name = "N", default_value_t = 200)]
    top: usize,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Report {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let path = self.file.or(self.output).filter(|path| path.as_os_str() != "-");
        ensure!(path.is_some() || !io::stdout().is_terminal(), "name the page: -o report.html");
        let report = globals.store()?.report(&self.filter.filter(globals), self.top)?;
        let Some(path) = path else {
            return Ok(io::stdout().write_all(report.html.as_bytes())?);
        };
        report.save(&path)?;
        let name = path.display().to_string();
        let json = json!({ "file": name, "problems": report.problems, "shown": report.shown });
        outcome(globals, &json, format!("{name}: {}", counted(report.problems, "problem")))
    }
}
