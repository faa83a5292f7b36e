//! `db-admin report`: one HTML page that needs no script and no other file.

mod chart;
mod html;
mod page;
mod study;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;

use self::study::Findings;
use super::filter::FilterFlags;
use super::lines::{counted, outcome};
use super::stores::Stores;
use crate::cli::{Globals, Status};
use crate::store::{each_problem, is_store};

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
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let path = self.file.or(self.output).filter(|path| path.as_os_str() != "-");
        ensure!(path.is_some() || !io::stdout().is_terminal(), "name the page: -o report.html");
        if let Some(path) = &path {
            let is_taken = path.is_file() && is_store(path);
            ensure!(!is_taken, "{} is a store, not a page to replace", path.display());
        }
        let stores = Stores::open(globals)?;
        let filter = self.filter.resolve(globals, &stores.files())?;
        let mut findings = Findings::new(self.top)?;
        each_problem(
            &stores.layers(),
            |key| filter.takes_key(key),
            |key, mut records| {
                records.iter_mut().for_each(|record| filter.narrow(key, record));
                findings.add(key, &records);
                anyhow::Ok(())
            },
        )?;
        findings.keep_top();
        let names = stores.files().into_iter().filter_map(|store| store.path().file_name());
        let names: Vec<_> = names.map(|name| name.to_string_lossy()).collect();
        let page = page::render(&findings, &names.join(", "));

        let Some(path) = path else {
            io::stdout().write_all(page.as_bytes())?;
            return Ok(Status::Done);
        };
        let name = path.display().to_string();
        std::fs::write(&path, page).with_context(|| format!("cannot write {name}"))?;
        let (problems, shown) = (findings.problems, findings.studies.len());
        outcome(
            globals,
            json!({ "file": name, "problems": problems, "shown": shown }),
            format!("{name}: {}", counted(problems, "problem")),
        )?;
        Ok(Status::Done)
    }
}
