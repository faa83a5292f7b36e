//! How good Fast mode's answer is for problems left out of the store, beside the nearest
//! neighbour's, and what it costs: `cargo bench --bench predict -- [DATA [FIND_DB]]`.

#![expect(clippy::print_stdout, reason = "a benchmark reports by printing")]

mod recorded;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use finddb::{
    Answer, Builder, Config, DeviceChoice, Error, Exhaustive, Failure, FailureKind, FindDb,
    FindMode, Gemm, Problem, Settings, Solver, Solvers, Source,
};
use recorded::{Table, best_ms, describe_costs, mean, timed};

const FOLDS: usize = 10;
const TARGET: f64 = 0.97;

/// A problem with the recorded time of each config, or of each solver.
struct Case<Choice> {
    problem: Problem,
    /// The logarithms of its sizes.
    place: Vec<f32>,
    times: Vec<(Choice, f64)>,
}

impl<Choice: PartialEq> Case<Choice> {
    fn time_of(&self, choice: &Choice) -> Option<f64> {
        self.times.iter().find(|(known, _)| known == choice).map(|(_, ms)| *ms)
    }

    /// The best time over a choice's. No choice, or one that has no time, counts as the slowest.
    fn score(&self, choice: Option<&Choice>) -> f64 {
        let times = || self.times.iter().map(|(_, ms)| *ms);
        let slowest_ms = times().fold(0.0, f64::max);
        best_ms(times().map(Some)) / choice.and_then(|it| self.time_of(it)).unwrap_or(slowest_ms)
    }

    /// The fastest choice, among this problem's, of the nearest problem that has any of them.
    fn neighbours_choice<'a>(&self, known: &[&'a Self]) -> Option<&'a Choice> {
        let (mut nearest, mut least) = (None, f32::INFINITY);
        for other in known {
            let square = self.place.iter().zip(&other.place).map(|(a, b)| (a - b) * (a - b)).sum();
            if square < least
                && let Some((choice, _)) =
                    other.times.iter().find(|it| self.time_of(&it.0).is_some())
            {
                (nearest, least) = (Some(choice), square);
            }
        }
        nearest
    }
}

fn case<Choice>(problem: Problem, sizes: &[u32], mut times: Vec<(Choice, f64)>) -> Case<Choice> {
    times.sort_by(|a, b| a.1.total_cmp(&b.1));
    Case { problem, place: sizes.iter().map(|&size| (size as f32).log2()).collect(), times }
}

#[derive(Default)]
struct Report {
    scores: Vec<f64>,
    neighbours_scores: Vec<f64>,
    unanswered: usize,
    costs_ms: Vec<f64>,
    opens_ms: Vec<f64>,
    readings_ms: Vec<f64>,
    trainings_ms: Vec<f64>,
}

impl Report {
    /// Opens a handle, and has it read and learn the problems like `problem`.
    fn open(&mut self, builder: impl Fn() -> Builder, problem: &Problem) -> Result<FindDb> {
        let fast = Settings::new().mode(FindMode::Fast);
        // This one's training ends with it.
        let (hasty, open_ms) = timed(|| builder().settings(fast.clone()).open());
        let (_, reading_ms) = timed(|| hasty?.find(problem));
        let db = builder().settings(fast.await_training(true)).open()?;
        self.trainings_ms.push(timed(|| db.find(problem)).1);
        self.opens_ms.push(open_ms);
        self.readings_ms.push(reading_ms);
        Ok(db)
    }

    fn ask(&mut self, db: &FindDb, problem: &Problem, only: Settings) -> Result<Option<Answer>> {
        let (answer, cost_ms) = timed(|| db.request(problem).with(&only).find());
        self.costs_ms.push(cost_ms);
        if let Err(Error::NoAnswer { .. }) = answer {
            self.unanswered += 1;
            return Ok(None);
        }
        let answer = answer?;
        ensure!(answer.source() == Source::Predicted && answer.measured() == 0, "{answer:?}");
        Ok(Some(answer))
    }

    /// Returns finddb's score.
    fn print(self, title: &str) -> f64 {
        let geometric = |all: &[f64]| mean(&all.iter().map(|it| it.ln()).collect::<Vec<_>>()).exp();
        let (ours, theirs) = (geometric(&self.scores), geometric(&self.neighbours_scores));
        println!("{title}: {} left out, {} unanswered", self.scores.len(), self.unanswered);
        println!("  finddb {ours:.4}, nearest neighbour {theirs:.4}");
        println!("  a prediction:               {}", describe_costs(self.costs_ms));
        println!("  opening the stores:         {}", describe_costs(self.opens_ms));
        println!("  a handle's first answer:    {}", describe_costs(self.readings_ms));
        println!("  the same, with training:    {}", describe_costs(self.trainings_ms));
        ours
    }
}

fn in_memory() -> Builder {
    FindDb::builder().ignore_environment().in_memory()
}

/// Searches every shape in full, and then predicts each tenth of them from the other nine.
fn shapes(table: &Table, problem_of: fn([u32; 3]) -> finddb::Result<Problem>) -> Result<Report> {
    let mut tables: BTreeMap<[u32; 3], Table> = BTreeMap::new();
    for (row, time_ms) in table {
        let config = Config::new(row.iter().skip(3).map(|(name, value)| (name, value.clone())));
        tables.entry(row.ints(["M", "N", "K"])?).or_default().push((config, *time_ms));
    }
    let space = recorded::space_of(tables.values().next().context("there are no shapes")?)?;
    let (mut cases, mut times) = (Vec::new(), HashMap::new());
    for (sizes, table) in tables {
        let timed: Vec<_> = table.into_iter().filter_map(|(it, ms)| Some((it, ms?))).collect();
        times.insert(problem_of(sizes)?, timed.iter().cloned().collect::<HashMap<_, _>>());
        cases.push(case(problem_of(sizes)?, &sizes, timed));
    }
    fastrand::Rng::with_seed(0).shuffle(&mut cases);

    let times = Arc::new(times);
    let builder = || {
        let times = times.clone();
        let solver = Solver::timed("sgemm", move |problem, config| {
            let failure = || Failure::new(FailureKind::Launch, "as recorded");
            times[problem].get(config).copied().ok_or_else(failure)
        });
        let solvers = Solvers::new().with(solver.space(space.clone()));
        in_memory().device(DeviceChoice::Cpu).solvers(solvers)
    };
    let folder = tempfile::tempdir()?;
    let store = |fold: usize| folder.path().join(format!("{fold}.db"));
    let folds: Vec<Vec<_>> =
        (0..FOLDS).map(|fold| cases.iter().skip(fold).step_by(FOLDS).collect()).collect();
    for (fold, cases) in folds.iter().enumerate() {
        let db = builder().store(store(fold)).settings(Settings::new().evals(1 << 20)).open()?;
        for case in cases {
            db.request(&case.problem).strategy(&Exhaustive).search()?;
        }
    }

    let mut report = Report::default();
    for (fold, left_out) in folds.iter().enumerate() {
        let others = || (0..FOLDS).filter(|&other| other != fold);
        let known: Vec<_> = others().flat_map(|other| folds[other].clone()).collect();
        let builder = || others().map(store).fold(builder(), Builder::system_store);
        let db = report.open(builder, &problem_of([1; 3])?)?;
        for case in left_out {
            let answer = report.ask(&db, &case.problem, Settings::new())?;
            report.scores.push(case.score(answer.as_ref().map(Answer::config)));
            report.neighbours_scores.push(case.score(case.neighbours_choice(&known)));
        }
    }
    Ok(report)
}

/// `None` if the line has no usable time.
fn find_db_case(line: &str) -> Option<Case<&str>> {
    let (key, entries) = line.split_once('=')?;
    let problem: Problem = key.parse().ok()?;
    let times = entries.split(';').filter_map(|entry| {
        // The legacy form starts with the algorithm.
        let is_legacy = entry.starts_with("miopenConvolution");
        let mut fields = entry.split([':', ',']).skip(is_legacy.into());
        Some((fields.next()?, fields.next()?.parse().ok().filter(|&ms: &f64| ms > 0.0)?))
    });
    let times: Vec<_> = times.collect();
    let conv = problem.as_conv()?;
    let [x, w, _] = conv.tensors();
    let sizes = [&x.shape[..], &w.shape, &conv.strides(), &conv.dilations()].concat();
    (!times.is_empty()).then(|| case(problem, &sizes, times))
}

/// Imports nine tenths of a find-db, and predicts the rest among the solvers recorded for each.
fn find_db(path: &Path) -> Result<Report> {
    let text = recorded::read_text(path)?;
    let (mut random, mut kept) = (fastrand::Rng::with_seed(0), String::new());
    // By layout, type and direction: the cases that are kept, and those that are left out.
    let mut kinds: BTreeMap<Vec<&str>, [Vec<_>; 2]> = BTreeMap::new();
    let (mut is_left_out, mut solvers) = (HashMap::new(), HashSet::new());
    for (line, case) in text.lines().filter_map(|line| Some((line, find_db_case(line)?))) {
        let words = line.split(['=', '_']).take(1).flat_map(|stem| stem.split('-'));
        let kind = words.filter(|word| word.starts_with(char::is_alphabetic)).collect();
        // Two spellings of one problem stay together.
        let side = is_left_out.entry(case.problem.clone()).or_insert_with(|| random.u32(..10) == 0);
        if !*side {
            kept.extend([line, "\n"]);
            solvers.extend(case.times.iter().map(|it| it.0));
        }
        kinds.entry(kind).or_default()[usize::from(*side)].push(case);
    }

    let folder = tempfile::tempdir()?;
    let name = path.file_name().context("no file name")?.to_string_lossy();
    let [file, store] = [name.trim_end_matches(".bz2"), "db"].map(|it| folder.path().join(it));
    std::fs::write(&file, kept)?;
    let mut import = Command::new(env!("CARGO_BIN_EXE_finddb"));
    let import = import.arg("--db").arg(&store).args(["db-admin", "import"]).arg(file).output()?;
    ensure!(import.status.success(), "{}", String::from_utf8_lossy(&import.stderr));

    let device: DeviceChoice = name.split('.').next().unwrap_or_default().parse()?;
    let builder = || in_memory().device(device.clone()).system_store(&store);
    let mut report = Report::default();
    for [known, left_out] in kinds.values() {
        let Some(first) = left_out.first() else { continue };
        let (db, known) = (report.open(builder, &first.problem)?, Vec::from_iter(known));
        for case in left_out {
            // A request may not name a solver that the store has never heard of.
            let names = case.times.iter().map(|it| it.0).filter(|name| solvers.contains(name));
            let only = Settings::new().only_solvers(names);
            let answer = report.ask(&db, &case.problem, only)?;
            let solver = answer.and_then(|it| case.times.iter().find(|own| own.0 == it.solver()));
            report.scores.push(case.score(solver.map(|it| &it.0)));
            report.neighbours_scores.push(case.score(case.neighbours_choice(&known)));
        }
    }
    Ok(report)
}

fn main() -> Result<()> {
    let data = recorded::data_folder();
    println!("best time over the picked candidate's (geometric mean), and processor time");
    if let Some(name) = recorded::arguments().get(1) {
        find_db(&data.join("miopen").join(name))?.print(name);
        return Ok(());
    }
    let table = recorded::read_table(&data.join("sgemm/shapes_h100.csv.xz"))?;
    let gemm = |[m, n, k]: [u32; 3]| Gemm::new(m, n, k).try_into();
    let hosts = |[m, n, k]: [u32; 3]| Problem::new("sgemm", [("M", m), ("N", n), ("K", k)]);
    let scores = [
        shapes(&table, gemm)?.print("sgemm shapes as GEMMs"),
        shapes(&table, hosts)?.print("sgemm shapes as a host's own problems"),
        find_db(&data.join("miopen/gfx90a68.HIP.fdb.txt.bz2"))?.print("gfx90a68 find-db"),
    ];
    ensure!(scores.iter().all(|&score| score >= TARGET), "a score is under {TARGET}");
    Ok(())
}
