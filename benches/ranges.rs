//! 200 random sizes of a tuned range, beside a Search of each: `cargo bench --bench ranges [SEEDS]`.
//!
//! The GEMM is simulated, so the true time of every config is known. Its tiles run in waves on 132
//! compute units, each config has an efficiency of its own, and each run has 2% of noise. A size's
//! own Search measures 60 candidates. The clock is simulated too, with about the costs that a Triton
//! matmul has for compiling, checking and timing.

#![expect(clippy::print_stdout, reason = "a benchmark reports by printing")]

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use finddb::{
    Config, DeviceChoice, Fault, FindDb, Gemm, Measurer, Problem, Result, Settings, Solver,
    Solvers, Space,
};

const COMPILERS: usize = 16;
/// The model has the times of an fp32 kernel, which this brings to those of fp16.
const TENSOR_CORE_GAIN: f64 = 16.0;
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
    Ok((0.004 + sums + steps * step * 5e-9 * (1.0 + 0.0015 * luck as f64)) / TENSOR_CORE_GAIN)
}

/// A host that compiles and times configs on a simulated clock.
#[derive(Clone)]
struct Host(Arc<Mutex<Machine>>);

struct Machine {
    seed: u64,
    noise: fastrand::Rng,
    now_ms: f64,
    /// When each compiler is next idle, and when each kernel is compiled.
    idle_ms: [f64; COMPILERS],
    compiled_ms: HashMap<(Config, u32), f64>,
    /// The problem whose arguments the host holds, and whether it has run on them yet.
    problem: Option<Problem>,
    has_run: bool,
}

impl Machine {
    /// Returns when a config is compiled for this problem, and has a compiler start on it if need be.
    fn compiled_ms(&mut self, problem: &Problem, config: &Config) -> f64 {
        // Triton compiles a kernel apart for a size of one, and for the multiples of 16.
        let m = problem.gemms()[0].m;
        let key = (config.clone(), if m == 1 { 1 } else { 2 * u32::from(m.is_multiple_of(16)) });
        *self.compiled_ms.entry(key).or_insert_with(|| {
            let [bm, bn] = config.ints::<u32, 2>(["BM", "BN"]).unwrap();
            let idle = self.idle_ms.iter_mut().min_by(|a, b| a.total_cmp(b)).unwrap();
            self.now_ms += 3.5;
            *idle = idle.max(self.now_ms) + 200.0 + f64::from(bm * bn) / 60.0;
            *idle
        })
    }

    /// Runs a config `count` times, each of which also costs the host `overhead_ms`.
    fn run(&mut self, of: (&Problem, &Config), count: usize, overhead_ms: f64) -> Result<Vec<f32>> {
        let set_up_ms = if std::mem::replace(&mut self.has_run, true) { 0.0 } else { 8.0 };
        let ms = true_ms(of.0, of.1, self.seed)?;
        self.now_ms = self.compiled_ms(of.0, of.1).max(self.now_ms + set_up_ms);
        self.now_ms += count as f64 * (overhead_ms + ms);
        Ok((0..count).map(|_| (ms * (0.98 + 0.04 * self.noise.f64())) as f32).collect())
    }
}

impl Measurer for Host {
    fn lanes(&self) -> usize {
        COMPILERS + 4
    }

    fn announce(&self, problem: &Problem, config: &Config) {
        let machine = &mut *self.0.lock().unwrap();
        let is_new = machine.problem.replace(problem.clone()).as_ref() != Some(problem);
        machine.has_run &= !is_new;
        machine.now_ms += if is_new { 5.5 } else { 0.5 };
        machine.compiled_ms(problem, config);
    }

    fn wait(&self, problem: &Problem, configs: &[&Config], timeout: Duration) -> Option<usize> {
        let machine = &mut *self.0.lock().unwrap();
        let end_ms = machine.now_ms + timeout.as_secs_f64() * 1e3;
        let ready = configs.iter().map(|it| machine.compiled_ms(problem, it).max(machine.now_ms));
        let (at, ready_ms) = ready.enumerate().min_by(|a, b| a.1.total_cmp(&b.1))?;
        machine.now_ms = ready_ms.min(end_ms);
        (ready_ms <= end_ms).then_some(at)
    }

    fn check(&self, problem: &Problem, config: &Config) -> Result<bool, Fault> {
        self.0.lock().unwrap().run((problem, config), 1, 1.2)?;
        Ok(true)
    }

    fn recheck(&self, of: &Problem, config: &Config, runs: usize) -> Result<Option<bool>, Fault> {
        self.0.lock().unwrap().run((of, config), runs, 0.25)?;
        Ok(Some(true))
    }

    fn sample(&self, problem: &Problem, config: &Config, count: usize) -> Result<Vec<f32>, Fault> {
        Ok(self.0.lock().unwrap().run((problem, config), count, 0.45)?)
    }
}

/// Returns the true time at each size, the candidates, seconds and compiled kernels that it took,
/// and the number of winners.
fn tune(problems: &[Problem], settings: Settings, seed: u64) -> Result<(Vec<f64>, [f64; 4])> {
    let (noise, (now_ms, idle_ms, compiled_ms, problem)) =
        (fastrand::Rng::with_seed(seed), Default::default());
    let machine = Machine { seed, noise, now_ms, idle_ms, compiled_ms, problem, has_run: false };
    let host = Host(Arc::new(Mutex::new(machine)));
    let solver = Solver::measured_by("tiled", host.clone());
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
    let Machine { now_ms, compiled_ms, .. } = &*host.0.lock().unwrap();
    Ok((times, [measured as f64, now_ms / 1e3, compiled_ms.len() as f64, winners.len() as f64]))
}

fn main() -> Result<()> {
    let seeds = std::env::args().find_map(|word| word.parse().ok()).unwrap_or(3);
    println!(
        "| n x k | Sizes | Seed | Speed | Worst size | Candidates | Seconds | Kernels compiled | Winners |"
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
