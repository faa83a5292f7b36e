//! How many measurements a Search needs on recorded spaces, beside Kernel Tuner's recorded scores,
//! and what a proposal costs: `cargo bench --bench replay -- [DATA [SEEDS]]`.

#![expect(clippy::print_stdout, reason = "a benchmark reports by printing")]

mod recorded;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use finddb::{Config, Hint, ModelBased, Space, Start, Strategy};
use recorded::{Table, best_ms, describe_costs, mean, timed};

const COUNTS: [usize; 3] = [25, 50, 100];
/// Kernel Tuner's best strategy on these spaces.
const RIVAL: &str = "adaptive_tabu_greywolf";
/// How many proposals are timed in each space.
const PROPOSALS: usize = 400;

/// A mean score for each of [`COUNTS`].
type Scores = [f64; 3];

/// One kernel's times on one GPU.
struct Recording {
    name: String,
    path: PathBuf,
    table: Table,
}

impl Recording {
    fn read(path: PathBuf) -> Result<Self> {
        let name = path.file_name().context("no file name")?.to_string_lossy();
        let name = name.trim_end_matches(".csv.xz").to_owned();
        Ok(Self { name, table: recorded::read_table(&path)?, path })
    }

    fn siblings<'a>(&self, all: &'a [Self]) -> Vec<&'a Self> {
        let kernel = self.name.split('_').next();
        let same_kernel = all.iter().filter(|it| it.name.split('_').next() == kernel);
        same_kernel.filter(|it| it.name != self.name).collect()
    }

    /// Runs the command, and scores the rows that it says it measured.
    fn replay(&self, strategy: &str, hints: &[&Self], seeds: usize) -> Result<Scores> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_finddb"));
        command.args(["--json", "replay"]).arg(&self.path).args(["--strategy", strategy]);
        command.args(["--evals", &COUNTS[2].to_string(), "--seeds", &seeds.to_string()]);
        if !hints.is_empty() {
            command.arg("--warm-start").args(hints.iter().map(|it| &it.path));
        }
        let output = command.output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

        let optimum_ms = best_ms(self.table.iter().map(|row| row.1));
        let score = |line: &str| {
            let mut line: serde_json::Value = serde_json::from_str(line)?;
            let rows: Vec<usize> = serde_json::from_value(line["rows"].take())?;
            ensure!(rows.iter().collect::<HashSet<_>>().len() == COUNTS[2], "rows are repeated");
            let found_ms = |count| best_ms(rows[..count].iter().map(|&row| self.table[row].1));
            Ok(COUNTS.map(|count| optimum_ms / found_ms(count)))
        };
        let lines = String::from_utf8(output.stdout)?;
        Ok(mean_scores(&lines.lines().map(score).collect::<Result<Vec<_>>>()?))
    }
}

fn mean_scores(scores: &[Scores]) -> Scores {
    std::array::from_fn(|at| mean(&scores.iter().map(|it| it[at]).collect::<Vec<_>>()))
}

fn rivals_scores(baseline: &str, space: &str) -> Result<Scores> {
    let prefix = format!("{space},{RIVAL},");
    let line = baseline.lines().find_map(|line| line.strip_prefix(&prefix));
    let cells = line.with_context(|| format!("no baseline for {space}"))?.split(',').skip(1);
    let scores = cells.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    scores.first_chunk().copied().context("a line of the baseline is too short")
}

fn print_line(name: &str, columns: &[Scores]) {
    let cells = columns.iter().map(|[a, b, c]| format!("   {a:.3} {b:.3} {c:.3}"));
    println!("{name:20}{}", cells.collect::<String>());
}

/// Returns the mean scores, cold and warm.
fn compare(all: &[Recording], data: &Path, seeds: usize) -> Result<[Scores; 2]> {
    let baseline = recorded::read_text(&data.join("spaces/baseline.csv"))?;
    println!("share of the optimum after {COUNTS:?} measurements, over {seeds} seeds");
    let titles = ["cold", "warm: other GPUs", "warm: one other", "random", "Kernel Tuner"];
    println!("{:20}{}", "", titles.map(|title| format!("{title:>20}")).concat());
    // Hints leave little to chance.
    let warm_seeds = seeds.div_ceil(10);
    let mut lines = Vec::new();
    for recording in all {
        let siblings = recording.siblings(all);
        let from_one = |one| recording.replay("model", one, warm_seeds);
        let line = [
            recording.replay("model", &[], seeds)?,
            recording.replay("model", &siblings, warm_seeds)?,
            mean_scores(&siblings.chunks(1).map(from_one).collect::<Result<Vec<_>>>()?),
            recording.replay("random", &[], seeds)?,
            rivals_scores(&baseline, &recording.name)?,
        ];
        print_line(&recording.name, &line);
        lines.push(line);
    }
    let column = |at: usize| mean_scores(&lines.iter().map(|line| line[at]).collect::<Vec<_>>());
    let means: [Scores; 5] = std::array::from_fn(column);
    print_line("mean", &means);

    let sgemm = Recording::read(data.join("sgemm/sgemm2048_h100.csv.xz"))?;
    print_line(&sgemm.name, &[sgemm.replay("model", &[], seeds)?]);
    Ok([means[0], means[1]])
}

/// What it takes to make each proposal and to learn its result.
fn costs_ms(start: Start<'_>, time_of: impl Fn(&Config) -> Option<f64>) -> Result<Vec<f64>> {
    let mut explorer = ModelBased.start(start)?;
    let step = |_| {
        let (config, proposing_ms) = timed(|| explorer.propose());
        let config = config?.context("the space is used up")?;
        let time_ms = time_of(&config);
        Ok(proposing_ms + timed(|| explorer.observe(&config, time_ms)).1)
    };
    (0..PROPOSALS).map(step).collect()
}

fn time_proposals(all: &[Recording]) -> Result<()> {
    let (mut cold, mut warm) = (Vec::new(), Vec::new());
    for recording in all {
        let space = recorded::space_of(&recording.table)?;
        let times: HashMap<_, _> = recording.table.iter().cloned().collect();
        let siblings = recording.siblings(all).into_iter();
        let hints: Vec<_> = siblings.map(|it| Hint::new(it.table.clone())).collect();
        cold.extend(costs_ms(Start::new(&space, 0), |config| times[config])?);
        warm.extend(costs_ms(Start::new(&space, 0).with_hints(&hints), |config| times[config])?);
    }
    let huge = ('a'..='l').fold(Space::new(), |all, name| all.param(&name.to_string(), 1..=10));
    let bowl = |config: &Config| {
        let numbers = config.iter().filter_map(|(_, value)| value.as_float());
        Some(1.0 + numbers.map(|number| (number - 7.0).powi(2)).sum::<f64>())
    };
    let huge = costs_ms(Start::new(&huge, 0), bowl)?;
    println!("processor time for each of the first {PROPOSALS} proposals");
    for (name, costs_ms) in [("cold", cold), ("warm", warm), ("10^12 configs", huge)] {
        println!("  {name:>14}: {}", describe_costs(costs_ms));
    }
    Ok(())
}

fn main() -> Result<()> {
    let data = recorded::data_folder();
    let seeds = recorded::arguments().get(1).map_or(Ok(30), |word| word.parse())?;
    let folder = data.join("spaces");
    let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.to_string_lossy().ends_with(".csv.xz"));
    paths.sort();
    let all = paths.into_iter().map(Recording::read).collect::<Result<Vec<_>>>()?;

    let [cold, warm] = compare(&all, &data, seeds)?;
    time_proposals(&all)?;
    ensure!(cold[1] >= 0.935 && cold[2] >= 0.972, "cold is under 0.935 at 50 or 0.972 at 100");
    ensure!(warm[0] >= 0.955, "warm is under 0.955 at 25");
    Ok(())
}
