//! Look-up latency, beside a `RwLock<HashMap>` in the same run: `cargo bench --bench lookup`.

#![expect(clippy::print_stdout, reason = "a benchmark reports by printing")]

use std::collections::HashMap;
use std::hint::black_box;
use std::path::Path;
use std::sync::{Barrier, RwLock};
use std::time::Instant;

use finddb::{
    DeviceChoice, Exhaustive, FindDb, Gemm, Problem, Result, Settings, Solver, Solvers, Space,
};

const PROBLEMS: u32 = 1000;
const LOOKUPS: usize = 1_000_000;

fn open(store: &Path) -> Result<FindDb> {
    let space = Space::new().param("X", 0..100).param("Y", 0..100);
    let solver = |name| {
        Solver::timed(name, |_, config| {
            let [x, y]: [u32; 2] = config.ints(["X", "Y"])?;
            Ok(1.0 + f64::from((x * 37 + y * 101 + 500) % 9973))
        })
        .deterministic(true)
    };
    let solvers = Solvers::new().with(solver("Tiled").space(space)).with(solver("Direct"));
    let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu);
    builder.store(store).solvers(solvers).open()
}

fn problem(number: u32) -> Result<Problem> {
    Gemm::new(64 + number, 4096, 1024).with_batch(12).try_into()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Nanoseconds a call, while each of `threads` threads goes round the problems.
fn warm_ns(threads: usize, problems: &[Problem], look_up: impl Fn(&Problem) + Sync) -> f64 {
    let barrier = Barrier::new(threads);
    let one_thread = || {
        problems.iter().for_each(&look_up);
        barrier.wait();
        let start = Instant::now();
        problems.iter().cycle().take(LOOKUPS).for_each(|problem| look_up(black_box(problem)));
        start.elapsed().as_secs_f64() * 1e9 / LOOKUPS as f64
    };
    std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(one_thread)).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).fold(0.0, f64::max)
    })
}

fn warm(store: &Path) -> Result<()> {
    let db = open(store)?;
    let problems = (0..PROBLEMS).map(problem).collect::<Result<Vec<_>>>()?;
    let filters = Settings::new().workspace_limit(1 << 20).deterministic(true);
    let filters = filters.only_solvers(["Tiled", "Direct"]);
    let entry = |problem: &Problem| Ok((problem.key().to_owned(), db.find(problem)?.time_ms()));
    let map: RwLock<HashMap<String, _>> =
        RwLock::new(problems.iter().map(entry).collect::<Result<_>>()?);

    println!("warm hit over {PROBLEMS} problems, with three filters, ns a call on each thread");
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for threads in (0..).map(|power| 1 << power).take_while(|&threads| threads <= cores) {
        let ours = |it: &Problem| _ = black_box(db.request(it).with(&filters).find().unwrap());
        let theirs = |it: &Problem| _ = black_box(map.read().unwrap()[it.key()]);
        let round = |_| (warm_ns(threads, &problems, ours), warm_ns(threads, &problems, theirs));
        let (ours, theirs) = (0..5).map(round).unzip();
        let (ours, theirs) = (median(ours), median(theirs));
        println!("  {threads:3} threads: finddb {ours:6.1}, RwLock<HashMap> {theirs:6.1}");
    }
    Ok(())
}

/// Microseconds to open a store, and for the handle's first look-up.
fn cold_us(store: &Path) -> Result<(f64, f64)> {
    let (problem, start) = (problem(0)?, Instant::now());
    let db = open(store)?;
    let opened = start.elapsed();
    assert_eq!(db.find(&problem)?.measured(), 0);
    Ok((opened.as_secs_f64() * 1e6, (start.elapsed() - opened).as_secs_f64() * 1e6))
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let stores = ["10 measurements", "10000 measurements", "1000 problems"];
    let paths = stores.map(|name| folder.path().join(name));
    warm(&paths[2])?;

    for (path, evals) in paths.iter().zip([10, 10_000]) {
        let db = open(path)?.scoped(&Settings::new().evals(evals));
        let answer = db.request(&problem(0)?).strategy(&Exhaustive).search()?;
        assert!(answer.measured() as u64 >= evals);
    }
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..301 {
        for (path, times) in paths.iter().zip(&mut times) {
            times.push(cold_us(path)?);
        }
    }
    println!("a new handle, µs");
    for (store, times) in stores.iter().zip(times) {
        let (opens, firsts) = times.into_iter().unzip();
        println!("  {store:>18}: open {:6.1}, first look-up {:6.1}", median(opens), median(firsts));
    }
    Ok(())
}
