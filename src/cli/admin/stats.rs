//! `db-admin stats`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use serde_json::{Map, Value as Json, json};

use super::filter::{Filter, FilterFlags, operation_of};
use super::stores::Stores;
use crate::cli::{Globals, Status, output};
use crate::record::{Measurement, Rows, RuleKind};
use crate::store::{FORMAT, pages};

#[derive(Args)]
pub(in crate::cli) struct Stats {
    #[command(flatten)]
    filter: FilterFlags,
}

#[derive(Default)]
struct Count {
    problems: usize,
    measurements: usize,
    failures: usize,
    /// The number of the last problem that was counted.
    last_problem: usize,
}

#[derive(Default)]
struct Tally {
    problems_seen: usize,
    all: Count,
    imported: usize,
    retracted: usize,
    bans: usize,
    pins: usize,
    devices: BTreeMap<String, Count>,
    operations: BTreeMap<String, Count>,
    solvers: BTreeMap<String, Count>,
}

impl Stats {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let stores = Stores::open(globals)?;
        let files = stores.files();
        let filter = self.filter.resolve(globals, &files)?;
        let mut tally = Tally::default();
        for page in pages(&files, |key| filter.takes_key(key)) {
            page?.into_iter().for_each(|(key, layers)| tally.add(&key, layers, &filter));
        }
        let sizes = files.iter().map(|it| (it.path().display().to_string(), it.bytes()));
        let sizes: Vec<_> = sizes.collect();
        if globals.json { tally.print_json(&sizes) } else { tally.print_tables(&sizes) }?;
        Ok(Status::Done)
    }
}

impl Count {
    fn add(&mut self, problem: usize, row: &Measurement) {
        self.problems += usize::from(std::mem::replace(&mut self.last_problem, problem) != problem);
        self.measurements += 1;
        self.failures += usize::from(row.failure.is_some());
    }

    fn json(&self) -> Json {
        json!({
            "problems": self.problems,
            "measurements": self.measurements,
            "failures": self.failures,
        })
    }
}

impl Tally {
    fn add(&mut self, key: &str, layers: Vec<Rows>, filter: &Filter) {
        self.problems_seen += 1;
        let problem = self.problems_seen;
        for rows in layers {
            let stored = rows.measurements.iter().filter(|row| filter.takes_row(row)).count();
            let mut record = rows.into_record();
            filter.narrow(key, &mut record);
            self.retracted += stored - record.measurements.len();
            for (_, rule) in &record.rules {
                *if rule.kind == RuleKind::Ban { &mut self.bans } else { &mut self.pins } += 1;
            }
            for row in &record.measurements {
                self.all.add(problem, row);
                self.imported += usize::from(row.imported);
                self.devices.entry(row.target.device_name()).or_default().add(problem, row);
                self.operations.entry(operation_of(key).into()).or_default().add(problem, row);
                self.solvers.entry(row.solver.to_string()).or_default().add(problem, row);
            }
        }
    }

    fn totals(&self) -> [(&'static str, usize); 7] {
        [
            ("problems", self.all.problems),
            ("measurements", self.all.measurements),
            ("failures", self.all.failures),
            ("imported", self.imported),
            ("retracted", self.retracted),
            ("bans", self.bans),
            ("pins", self.pins),
        ]
    }

    fn breakdowns(&self) -> [(&'static str, &BTreeMap<String, Count>); 3] {
        [("device", &self.devices), ("operation", &self.operations), ("solver", &self.solvers)]
    }

    fn print_json(&self, sizes: &[(String, u64)]) -> std::io::Result<()> {
        let mut line = Map::new();
        line.extend(self.totals().map(|(name, count)| (name.to_owned(), count.into())));
        for (what, counts) in self.breakdowns() {
            let counts = counts.iter().map(|(name, count)| (name.clone(), count.json()));
            line.insert(format!("{what}s"), counts.collect::<Map<_, _>>().into());
        }
        let file = |(path, bytes): &_| json!({ "path": path, "bytes": bytes, "format": FORMAT });
        line.insert("stores".to_owned(), sizes.iter().map(file).collect());
        output::json(&line.into())
    }

    fn print_tables(&self, sizes: &[(String, u64)]) -> std::io::Result<()> {
        for (path, bytes) in sizes {
            output::line(format_args!("{path} ({})", output::bytes(*bytes)))?;
        }
        for (name, count) in self.totals() {
            output::line(format_args!("{name:<14}{count}"))?;
        }
        for (what, counts) in self.breakdowns().into_iter().filter(|(_, it)| !it.is_empty()) {
            let row = |(name, count): (&String, &Count)| {
                let counts = [count.problems, count.measurements, count.failures];
                [name.clone()].into_iter().chain(counts.map(|it| it.to_string())).collect()
            };
            output::line("")?;
            output::table(
                &[what, ">problems", ">measurements", ">failures"],
                counts.iter().map(row),
            )?;
        }
        Ok(())
    }
}
