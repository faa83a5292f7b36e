//! One HTML page about a store, which needs no script and no other file.

mod chart;
mod fleet;
mod fleet_page;
mod html;
mod page;
mod study;

use std::path::Path;

use self::study::Findings;
use super::{Filter, Store};
use crate::error::{Result, invalid, require};
use crate::store::{each_problem, is_store};

/// A page of devices, toolchains, solvers, gains, Searches and failures.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The whole page.
    pub html: String,
    /// How many problems its totals count.
    pub problems: usize,
    /// How many problems it shows in detail.
    pub shown: usize,
}

impl Report {
    /// Writes the page to a file. It refuses to replace a store.
    pub fn save(&self, path: &Path) -> Result<()> {
        let name = path.display();
        require!(!(path.is_file() && is_store(path)), "{name} is a store, not a page to replace");
        std::fs::write(path, &self.html).map_err(|error| invalid!("cannot write {name}: {error}"))
    }
}

impl Store {
    /// Makes a report that shows the `top` problems with the largest gains.
    pub fn report(&self, filter: &Filter, top: usize) -> Result<Report> {
        let stores = self.read()?;
        let filter = self.select(filter, &stores.files())?;
        let (archive, mut findings) = (self.archive()?, Findings::default());
        let wanted = |key: &str| filter.takes_key(key);
        each_problem(&stores.layers(), wanted, |key, mut records| -> Result<()> {
            records.iter_mut().for_each(|record| filter.narrow(key, record));
            findings.add(&archive, key, &records);
            if findings.studies.len() / 2 > top {
                findings.keep_top(top);
            }
            Ok(())
        })?;
        findings.keep_top(top);
        let names = stores.files().into_iter().filter_map(|store| store.path().file_name());
        let names = itertools::join(names.map(|it| it.display()), ", ");
        let html = page::render(&findings, &stores.imports()?, &names);
        Ok(Report { html, problems: findings.problems, shown: findings.studies.len() })
    }
}
