//! What opening and syncing cost as 1,000 writers fill a shared directory, beside a new host that
//! must read it all: `cargo bench --bench segments`.

#![expect(clippy::print_stdout, reason = "a benchmark reports by printing")]

use std::path::Path;
use std::time::Instant;

use finddb::{DeviceChoice, Exhaustive, FindDb, Problem, Result, Settings, Solver, Solvers, Space};

/// The table has a line after so many writers, from the last [`WINDOW`] of them.
const REPORTS: [u32; 3] = [50, 250, 1000];
const WINDOW: u32 = 40;
/// Each writer is a job on one of these, and tunes one problem with [`CONFIGS`] configs.
const NODES: u32 = 8;
const CONFIGS: i64 = 60;

fn open(root: &Path, node: &str) -> Result<FindDb> {
    let solver = Solver::timed("Tiled", |_, config| Ok(1.0 + f64::from(config.int::<u32>("X")?)));
    let solvers = Solvers::new().with(solver.space(Space::new().param("X", 0..CONFIGS)));
    let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu).solvers(solvers);
    let builder = builder.settings(Settings::new().evals(u64::MAX));
    builder.store(root.join(node)).shared_dir(root.join("shared")).open()
}

/// A primitive of its own, so that no Search spends its time on hints from the others.
fn problem(writer: u32) -> Result<Problem> {
    Problem::new(&format!("kernel{writer}"), [("size", 1)])
}

/// Milliseconds, and the kilobytes that this thread read from the directory and its own store.
fn cost<T>(body: impl FnOnce() -> Result<T>) -> Result<(T, [f64; 2])> {
    let bytes_read = || -> f64 {
        let io = std::fs::read_to_string("/proc/thread-self/io").unwrap_or_default();
        io.split_whitespace().nth(1).and_then(|it| it.parse().ok()).unwrap_or(f64::NAN)
    };
    let (before, start) = (bytes_read(), Instant::now());
    let value = body()?;
    Ok((value, [start.elapsed().as_secs_f64() * 1e3, (bytes_read() - before) / 1e3]))
}

fn medians(costs: &[[f64; 2]]) -> String {
    let [ms, kilobytes] = [0, 1].map(|at| {
        let mut values: Vec<_> = costs.iter().map(|it| it[at]).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    });
    format!("{ms:.2} ms, {kilobytes:.0} kB")
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    let running = open(root, "running.db")?;
    let mut costs: [Vec<[f64; 2]>; 4] = Default::default();
    println!(
        "| Writers | Segments | Sync, one writer is new | Sync, nothing new \
         | Open, one writer is new | Open, nothing new | Open on a new host |\n{}|",
        "|---".repeat(7)
    );
    for writer in 1..=REPORTS[REPORTS.len() - 1] {
        let db = open(root, &format!("{}.db", writer % NODES))?;
        db.request(&problem(writer)?).strategy(&Exhaustive).search()?;
        drop(db);

        costs[0].push(cost(|| running.sync())?.1);
        costs[1].push(cost(|| running.sync())?.1);
        costs[2].push(cost(|| open(root, "restarted.db"))?.1);
        costs[3].push(cost(|| open(root, "restarted.db"))?.1);
        if REPORTS.contains(&writer) {
            let (newcomer, whole) = cost(|| open(root, &format!("new-{writer}.db")))?;
            for db in [&newcomer, &open(root, "running.db")?, &open(root, "restarted.db")?] {
                for writer in 1..=writer {
                    assert_eq!(db.find(&problem(writer)?)?.measured(), 0);
                }
            }
            let segments = std::fs::read_dir(root.join("shared")).unwrap().count() - 1;
            let cells = costs.each_ref().map(|it| medians(&it[(writer - WINDOW) as usize..]));
            println!("| {writer} | {segments} | {} | {} |", cells.join(" | "), medians(&[whole]));
        }
    }
    Ok(())
}
