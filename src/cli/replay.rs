//! `finddb replay`: the Search of `tune`, with a table standing in for the device.

use std::collections::HashMap;
use std::fs::File;
use std::iter::zip;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use rayon::prelude::*;
use serde_json::json;

use super::flags::StrategyName;
use super::lines::Lines;
use super::{Globals, Status, output};
use crate::tune::ReplayTable;
use crate::units::figure;
use crate::{
    Config, DeviceChoice, Error, Explorer, Failure, FailureKind, FindDb, Hint, Problem, Progress,
    Settings, Solver, Solvers, Space, Start, Strategy,
};

#[derive(Args)]
pub(super) struct Replay {
    /// CSV with a column for each parameter, then `time_ms` and perhaps `status`
    table: PathBuf,
    /// Rows to measure
    #[arg(long, default_value_t = 100, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    evals: u64,
    /// Run this many seeds
    #[arg(long, default_value_t = 1, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100_000))]
    seeds: u32,
    /// The first seed
    #[arg(long, default_value_t = 0, value_name = "N")]
    seed: u32,
    /// Tables of the same kernel from elsewhere, which the Search may read in full
    #[arg(long, num_args = 1.., value_name = "TABLE")]
    warm_start: Vec<PathBuf>,
    /// How to choose the next config
    #[arg(long, value_enum, default_value_t)]
    strategy: StrategyName,
}

/// A strategy with hints that no store holds.
struct Warmed {
    strategy: &'static dyn Strategy,
    hints: Vec<Hint>,
}

impl Strategy for Warmed {
    fn start(&self, start: Start<'_>) -> crate::Result<Box<dyn Explorer>> {
        self.strategy.start(start.with_hints(&self.hints))
    }
}

/// Each config's row number, and its time or failure.
type Rows = HashMap<Config, (usize, Result<f64, FailureKind>)>;

impl Replay {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let table = read(&self.table)?;
        let space = table.space().with_context(|| self.table.display().to_string())?;
        let rows: Rows =
            table.results().enumerate().map(|(at, (config, it))| (config, (at, it))).collect();
        let hint = |path: &PathBuf| {
            Ok(Hint::new(read(path)?.results().map(|(config, outcome)| (config, outcome.ok()))))
        };
        let hints = self.warm_start.iter().map(hint).collect::<Result<_>>()?;
        let strategy = Warmed { strategy: self.strategy.strategy(), hints };

        let seeds: Vec<u64> = (self.seed.into()..).take(self.seeds as usize).collect();
        let search = |&seed: &u64| search(&space, &rows, &strategy, self.evals, seed);
        let runs = seeds.par_iter().map(search).collect::<Result<Vec<_>>>()?;

        let optimum = rows.values().filter_map(|(_, outcome)| outcome.ok()).reduce(f64::min);
        let score = |best_ms: Option<f64>| optimum.zip(best_ms).map_or(0.0, |(a, b)| a / b);
        let mut lines = Lines::new(globals);
        for (seed, (order, best_ms)) in seeds.iter().zip(&runs) {
            let score = score(*best_ms);
            let json = json!({ "seed": seed, "rows": order, "best_ms": best_ms, "score": score });
            let cells = [
                seed.to_string(),
                order.len().to_string(),
                figure(*best_ms),
                format!("{score:.4}"),
            ];
            lines.add("", &json, || {
                zip([">seed", ">measured", ">best (ms)", ">of optimum"], cells).collect()
            })?;
        }
        lines.finish("")?;
        if !globals.json {
            let total: f64 = runs.iter().map(|(_, best_ms)| score(*best_ms)).sum();
            output::line(format_args!("mean: {:.4} of the optimum", total / runs.len() as f64))?;
        }
        Ok(if runs.iter().all(|(_, best)| best.is_some()) { Status::Done } else { Status::Gaps })
    }
}

fn read(path: &Path) -> Result<ReplayTable> {
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
    Ok(ReplayTable::read(&name, file)?)
}

/// The rows that one Search measured, in order, and the best time among them.
fn search(
    space: &Space,
    rows: &Rows,
    strategy: &dyn Strategy,
    evals: u64,
    seed: u64,
) -> Result<(Vec<usize>, Option<f64>)> {
    // A table names no default, so the strategy's own first choice stands in.
    let first = strategy.start(Start::new(space, seed))?.propose()?.unwrap_or_default();
    let measure = |_: &Problem, config: &Config| {
        let outcome = rows.get(config).map_or(Err(FailureKind::Launch), |(_, outcome)| *outcome);
        outcome.map_err(|kind| Failure::new(kind, "as recorded"))
    };
    let solver = Solver::timed("table", measure).space(space.clone().with_default(first));
    let solvers = Solvers::new().with(solver);

    let measured = std::cell::RefCell::new(Vec::new());
    let listener = |progress: Progress<'_>| {
        let mut measured = measured.borrow_mut();
        if progress.measured > measured.len() {
            measured.extend(rows.get(progress.config).copied());
        }
    };
    let builder = FindDb::builder().ignore_environment().in_memory().device(DeviceChoice::Cpu);
    let db =
        builder.solvers(Solvers::new()).settings(Settings::new().evals(evals).seed(seed)).open()?;
    let problem = Problem::new("replay", [("rows", rows.len())])?;
    match db.request(&problem).among(&solvers).strategy(strategy).on_progress(&listener).search() {
        Ok(_) | Err(Error::NoAnswer { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    let measured = measured.into_inner();
    let best_ms = measured.iter().filter_map(|(_, outcome)| outcome.ok()).reduce(f64::min);
    Ok((measured.into_iter().map(|(row, _)| row).collect(), best_ms))
}
