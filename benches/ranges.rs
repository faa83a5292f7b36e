//! 200 random sizes of a tuned range, beside a Search of each: `cargo bench --bench ranges [SEEDS]`.
//!
//! The GEMM is simulated, so the true time of every config is known. Its tiles run in waves on 132
//! compute units, each config has an efficiency of its own, and each run has 2% of noise. A size's
//! own Search measures 60 candidates.

#![expect(clippy::print_stdout, reason = "a benchmark reports by printing")]

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Mutex;

use finddb::{
    Config, DeviceChoice, FindDb, Gemm, Problem, Result, Settings, Solver, Solvers, Space,
};

const LAST: u32 = 4096;
const SIZES: usize = 200;
/// The `n` and `k` of each range, whose `m` varies.
const LAYERS: [(u32, u32); 3] = [(4096, 4096), (11008, 4096), (768, 3072)];

fn true_ms(problem: &Problem, config: &Config, seed: u64) -> Result<f64> {
    let Gemm { m, n, k, .. } = problem.gemms()[0];
    let [bm, bn, bk, split, stages] =
        config.ints::<u32, 5>(["BM", "BN", "BK", "SPLIT", "STAGES"])?;
    let luck = foldhash::quality::FixedState::with_seed(seed).hash_one([bm, bn, bk, stages]) % 100;
    let resident = (200_000 / (4 * (bm + bn) * bk * stages)).min(32_768 / (bm * bn)).clamp(1, 4);
    let blocks = (m.div_ceil(bm) * n.div_ceil(bn) * split).div_ceil(132);
    let hidden = f64::from(stages * resident.min(blocks) * bk);
    let step = f64::from(bk * (bm * bn + 24 * (bm + bn))) * (1.0 + 12.0 / hidden);
    let steps = f64::from(blocks * (k.div_ceil(bk * split) + stages));
    let sums = f64::from(split - 1) * (0.0005 + f64::from(m) * f64::from(n) * 3e-9);
    Ok(0.004 + sums + steps * step * 5e-9 * (1.0 + 0.0015 * luck as f64))
}

/// What a way of tuning has cost.
#[derive(Default)]
struct Spent {
    run_ms: f64,
    compiled: HashSet<Config>,
}

/// Returns the true time at each size, the candidates, run time and compiled configs that it took,
/// and the number of winners.
fn tune(problems: &[Problem], settings: Settings, seed: u64) -> Result<(Vec<f64>, [f64; 4])> {
    let state = Mutex::new((fastrand::Rng::with_seed(seed), Spent::default()));
    let solver = Solver::timed("tiled", |problem, config| {
        let (noise, spent) = &mut *state.lock().unwrap();
        let ms = true_ms(problem, config, seed)? * (0.98 + 0.04 * noise.f64());
        spent.run_ms += ms;
        spent.compiled.insert(config.clone());
        Ok(ms)
    });
    let tiles = [32, 16, 64, 128, 256];
    let space = Space::new().param("BM", tiles).param("BN", tiles).param("BK", [8, 16, 32, 64]);
    let space =
        space.param("SPLIT", [1, 2, 4, 8]).param("STAGES", 1..=4).restrict("BM * BN <= 32768");
    let solvers = Solvers::new().with(solver.space(space));
    let builder = FindDb::builder().ignore_environment().in_memory().device(DeviceChoice::Cpu);
    let db = builder.settings(settings.seed(seed)).open()?;
    let (mut times, mut measured, mut winners) = (Vec::new(), 0, HashSet::new());
    for problem in problems {
        let answer = db.request(problem).among(&solvers).search()?;
        times.push(true_ms(problem, answer.config(), seed)?);
        measured += answer.measured();
        winners.insert(answer.config().clone());
    }
    let parts = db.request(&problems[0]).among(&solvers).boundaries()?;
    if !parts.is_empty() {
        winners = parts.into_iter().map(|it| it.2).collect();
    }
    let spent = &state.lock().unwrap().1;
    Ok((times, [measured as f64, spent.run_ms, spent.compiled.len() as f64, winners.len() as f64]))
}

fn main() -> Result<()> {
    let seeds = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(3);
    println!(
        "| n x k | Sizes | Seed | Speed | Worst size | Candidates | Run time | Configs compiled | Winners |"
    );
    println!("{}|", "|---".repeat(9));
    for ((n, k), is_even, seed) in itertools::iproduct!(LAYERS, [true, false], 0..seeds) {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = |share: f64| match is_even {
            true => 1 + (share * f64::from(LAST)) as u32,
            false => f64::from(LAST).powf(share) as u32,
        };
        let problems = (0..SIZES).map(|_| Gemm::new(size(random.f64()), n, k).try_into());
        let problems = problems.collect::<Result<Vec<Problem>>>()?;
        let (each, theirs) = tune(&problems, Settings::new().evals(60), seed)?;
        let (ranged, ours) = tune(&problems, Settings::new().range("m", 1..=LAST), seed)?;
        let speeds = each.iter().zip(ranged).map(|(each, ranged)| each / ranged);
        let mean = (speeds.clone().map(f64::ln).sum::<f64>() / SIZES as f64).exp();
        let (worst, spread) =
            (speeds.fold(1.0, f64::min), if is_even { "even" } else { "logarithmic" });
        let costs =
            [0, 1, 2, 3].map(|at| format!("{:.0}, 1/{:.1}", ours[at], theirs[at] / ours[at]));
        println!(
            "| {n} x {k} | {spread} | {seed} | {mean:.3} | {worst:.2} | {} |",
            costs.join(" | ")
        );
    }
    Ok(())
}
