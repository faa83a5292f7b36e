//! `db-admin import` and `export`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::filter::FilterFlags;
use crate::Problem;
use crate::admin::{ExportOptions, Exported, Format, ImportOptions, Imported};
use crate::cli::lines::counted;
use crate::cli::{Globals, output, progress};

#[derive(Args)]
#[command(after_help = "--device files the rows under that device, whatever the files say.")]
pub(in crate::cli) struct Import {
    /// Files (plain, bz2, gz or xz), folders, or `-`. Either all are imported or none
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The format [default: told from each file's content]
    #[arg(long, ignore_case = true, value_parser = format_parser())]
    format: Option<Format>,
    /// List the lines that cannot be read, and import the rest
    #[arg(long)]
    skip_bad_lines: bool,
    /// The problem of a tuner's results [default: KERNEL:size=SIZE]
    #[arg(long, value_name = "KEY")]
    problem: Option<Problem>,
    /// The solver of a tuner's results [default: the kernel's name]
    #[arg(long, value_name = "NAME")]
    solver: Option<String>,
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    let names = PossibleValuesParser::new(Format::ALL.iter().map(|it| it.name()));
    names.try_map(|name| name.to_ascii_lowercase().parse::<Format>())
}

impl Import {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let Self { files, format, skip_bad_lines, problem, solver } = self;
        let device = globals.device.clone();
        let options = ImportOptions { format, device, problem, solver, skip_bad_lines };
        let all = globals.store()?.import(&files, &options)?;
        for imported in &all {
            if globals.json { output::json(imported) } else { print_imported(imported) }?;
        }
        if all.len() > 1 && !globals.json && !globals.quiet {
            let [entries, added] = [|it: &Imported| it.entries, |it: &Imported| it.added]
                .map(|count| all.iter().map(count).sum::<u64>());
            let files = all.len();
            progress::note(format_args!("in all {files} files, {entries} entries: {added} added"));
        }
        Ok(())
    }
}

fn contents(records: u64, entries: u64) -> String {
    let noun = if entries == 1 { "entry" } else { "entries" };
    format!("{}, {entries} {noun}", counted(records as usize, "record"))
}

fn print_imported(it: &Imported) -> io::Result<()> {
    let Imported { file, format, records, entries, added, .. } = it;
    let others = [
        (it.known, "already there"),
        (it.retracted, "deleted since an earlier import (see `db-admin history`)"),
        (it.untuned, "untuned (`db-admin misses` lists them)"),
        (it.repeats, "repeats"),
    ];
    let others = others.into_iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
    let joint = if it.devices.is_empty() { "" } else { " for " };
    output::line(format_args!("{file}: {format}{joint}{}", it.devices.join(", ")))?;
    output::line(format_args!("  {}: {added} added{others}", contents(*records, *entries)))?;
    it.details.iter().try_for_each(|detail| output::line(format_args!("  {detail}")))
}

#[derive(Args)]
pub(in crate::cli) struct Export {
    #[arg(long, ignore_case = true, value_parser = format_parser())]
    format: Format,
    /// A file (.gz, .bz2 and .xz compress it), `-`, or a folder, in which the file gets the name
    /// that its tool expects
    #[arg(long, short, value_name = "FILE", default_value = ".")]
    output: PathBuf,
    /// Replace a file of that name in the folder
    #[arg(long)]
    force: bool,
    /// Leave out zero, negative and infinite times
    #[arg(long)]
    usable_only: bool,
    /// The parameters of a tuner's file, in its order
    #[arg(long, value_delimiter = ',', value_name = "NAME,...")]
    parameters: Vec<String>,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Export {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let Self { format, output: to, force, usable_only, parameters, filter } = self;
        let filter = filter.filter(globals);
        let options = ExportOptions { filter, usable_only, parameters, force };
        let is_stdout = to == Path::new("-");
        if !(is_stdout || to.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())) {
            let exported = globals.store()?.export(format, to, &options)?;
            match globals.json {
                true => output::json(&exported)?,
                false => export_lines(&exported, &exported.file).try_for_each(output::line)?,
            }
            return Ok(());
        }
        // A pipe or a device cannot be replaced, so it gets a copy of the finished file.
        let folder = crate::admin::listed_temporary_file(tempfile::tempdir)?;
        let exported = globals.store()?.export(format, folder.path().join("export"), &options)?;
        let mut file = File::open(&exported.file)?;
        // A reader may take its time, and Ctrl-C meanwhile must leave nothing behind.
        drop(folder);
        match is_stdout {
            true => io::copy(&mut file, &mut io::stdout())?,
            false => io::copy(&mut file, &mut File::create(to)?)?,
        };
        export_lines(&exported, "-").map(output::printable).for_each(progress::note);
        Ok(())
    }
}

fn export_lines(it: &Exported, name: &str) -> impl Iterator<Item = String> {
    let Exported { expected_name, records, entries, .. } = it;
    let more = match it.more_files.len() {
        0 => String::new(),
        1 => format!(" and {}", it.more_files[0]),
        count => format!(" and {count} more files"),
    };
    let mut lines = vec![format!("{name}{more}: {}", contents(*records, *entries))];
    lines.extend(it.details.iter().map(|detail| format!("  {detail}")));
    if it.is_name_fixed && !name.contains(expected_name) {
        lines.push(format!("  note: its tool looks for it under the name {expected_name}"));
    }
    lines.into_iter()
}
