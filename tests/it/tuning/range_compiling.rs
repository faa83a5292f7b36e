//! The job of a range compiles little, and measures other sizes while a host compiles.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use finddb::{
    Config, DeviceChoice, Fault, FindDb, Measurer, Problem, Settings, Solver, Solvers, Space,
};

const EVALS: usize = 30;

/// A config's tile and twin.
type Parts = [u32; 2];

/// A host with a simulated clock and a compiler for every kernel. A check takes 10 ms.
#[derive(Clone)]
struct Host {
    time_ms: fn(u32, Parts) -> f64,
    compile_ms: fn(Parts) -> u64,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    now_ms: u64,
    idle_ms: u64,
    /// When each kernel is compiled. Aligned sizes have their own.
    kernels: HashMap<(bool, Parts), u64>,
    announced: HashSet<(u32, Parts)>,
    checked: HashSet<(u32, Parts)>,
}

fn parts(problem: &Problem, config: &Config) -> (u32, Parts) {
    (problem.fields().unwrap().int("tokens").unwrap(), config.ints(["tile", "twin"]).unwrap())
}

fn tiled_ms(tokens: u32, [tile, twin]: Parts) -> f64 {
    let luck = (twin * 37 + tile * 11) % 23;
    (f64::from(tokens) / f64::from(tile) + 3.0 * f64::from(tile)) * (1.0 + 0.01 * f64::from(luck))
}

impl Measurer for Host {
    fn lanes(&self) -> usize {
        16
    }

    fn announce(&self, problem: &Problem, config: &Config) {
        let (log, (tokens, parts)) = (&mut *self.log.lock().unwrap(), parts(problem, config));
        let done_ms = log.now_ms + (self.compile_ms)(parts);
        log.kernels.entry((tokens % 16 == 0, parts)).or_insert(done_ms);
        log.announced.insert((tokens, parts));
    }

    fn wait(&self, problem: &Problem, configs: &[&Config], timeout: Duration) -> Option<usize> {
        let log = &mut *self.log.lock().unwrap();
        let waits = configs.iter().map(|config| {
            let (tokens, parts) = parts(problem, config);
            log.kernels[&(tokens % 16 == 0, parts)].saturating_sub(log.now_ms)
        });
        let (at, wait_ms) = waits.enumerate().min_by_key(|it| it.1).unwrap();
        let waited_ms = wait_ms.min(timeout.as_millis() as u64);
        log.now_ms += waited_ms;
        log.idle_ms += waited_ms;
        (waited_ms == wait_ms).then_some(at)
    }

    fn check(&self, problem: &Problem, config: &Config) -> Result<bool, Fault> {
        let (log, (tokens, parts)) = (&mut *self.log.lock().unwrap(), parts(problem, config));
        log.idle_ms += log.kernels[&(tokens % 16 == 0, parts)].saturating_sub(log.now_ms);
        log.now_ms = log.now_ms.max(log.kernels[&(tokens % 16 == 0, parts)]) + 10;
        log.checked.insert((tokens, parts));
        Ok(true)
    }

    fn sample(&self, problem: &Problem, config: &Config, count: usize) -> Result<Vec<f32>, Fault> {
        let (tokens, parts) = parts(problem, config);
        Ok(vec![(self.time_ms)(tokens, parts) as f32; count])
    }
}

fn sized(tokens: u32) -> Problem {
    Problem::new("scan", [("tokens", tokens)]).unwrap()
}

fn space() -> Space {
    Space::new().param("tile", 1..=50).param("twin", 0..40)
}

impl Host {
    fn new(time_ms: fn(u32, Parts) -> f64, compile_ms: fn(Parts) -> u64) -> Self {
        Self { time_ms, compile_ms, log: Arc::default() }
    }

    fn solver(&self) -> Solver<'static> {
        Solver::measured_by("tiled", self.clone()).space(space())
    }

    /// Tunes the range, and returns the handle with what the host has done.
    fn tune(&self, solver: Solver<'static>, settings: Settings) -> (FindDb, Log) {
        let builder = FindDb::builder().ignore_environment().in_memory().device(DeviceChoice::Cpu);
        let builder = builder.settings(settings.range("tokens", 1..=4096).evals(EVALS as u64));
        let db = builder.solvers(Solvers::new().with(solver)).open().unwrap();
        assert!(!db.request(&sized(100)).search().unwrap().is_provisional());
        (db, std::mem::take(&mut self.log.lock().unwrap()))
    }
}

fn searched(log: &Log) -> Vec<u32> {
    let mut counts = BTreeMap::<_, usize>::new();
    log.checked.iter().for_each(|it| *counts.entry(it.0).or_default() += 1);
    counts.into_iter().filter(|it| it.1 >= EVALS).map(|it| it.0).collect()
}

#[test]
fn only_a_few_odd_sizes_get_a_search_and_all_sizes_prefer_compiled_configs() {
    let host = Host::new(tiled_ms, |_| 300);
    let [shared, separate] =
        [true, false].map(|it| host.tune(host.solver().dynamic(it), Settings::new()).1);
    assert_eq!(searched(&shared), [11, 191, 1535, 4095]);
    let [shared, separate] = [shared, separate].map(|it| it.kernels.len());
    assert!(10 * shared < 9 * separate, "{shared} kernels against {separate}");
}

#[test]
fn a_size_with_other_code_or_other_configs_gets_a_search_too() {
    let aligned =
        |tokens, parts| tiled_ms(tokens, parts) / if tokens % 16 == 0 { 2.0 } else { 1.0 };
    let [plain, aligned] = [tiled_ms, aligned].map(|it| Host::new(it, |_| 300));
    let restricted = |text| plain.solver().space(space().restrict(text));
    let cases = [
        (&aligned, aligned.solver(), 4096),
        (&plain, restricted("twin < 30 or tokens % 16 == 0"), 4096),
        (&plain, restricted("twin < 30 or tokens == 1"), 1),
    ];
    for (host, solver, size) in cases {
        let mut sizes = searched(&host.tune(solver, Settings::new()).1);
        sizes.retain(|it| ![11, 191, 1535, 4095].contains(it));
        assert_eq!(sizes, [size]);
    }
}

#[test]
fn other_sizes_are_measured_while_a_config_compiles() {
    let host = Host::new(tiled_ms, |_| 300);
    // A Search with a patience takes no turns.
    let [(db, turns), (_, none)] =
        [Settings::new(), Settings::new().patience(1000)].map(|it| host.tune(host.solver(), it));
    assert!(3 * turns.idle_ms < none.idle_ms, "{} ms against {}", turns.idle_ms, none.idle_ms);
    assert_eq!(turns.announced, turns.checked);
    assert_eq!(db.request(&sized(1535)).search().unwrap().measured(), 0);
}

#[test]
fn a_straggler_holds_up_no_other_size_and_still_wins_at_all_of_them() {
    const SLOW: Parts = [7, 0];
    let time_ms = |tokens, parts| if parts == SLOW { 1.0 } else { tiled_ms(tokens, parts) };
    let host = Host::new(time_ms, |parts| if parts == SLOW { 5000 } else { 0 });
    let space = Space::new().param("tile", 1..=20).param("twin", [0]);
    let (db, log) = host.tune(host.solver().space(space), Settings::new());
    // Its two kernels compile one after the other.
    assert!(log.idle_ms < 8000, "{} ms", log.idle_ms);
    for tokens in [1, 100, 512, 3000, 4096] {
        assert_eq!(parts(&sized(tokens), db.find(&sized(tokens)).unwrap().config()).1, SLOW);
    }
}

#[test]
fn a_race_finds_a_variant_of_its_leader_that_is_fast_only_between_the_searched_sizes() {
    fn time_ms(tokens: u32, [tile, twin]: Parts) -> f64 {
        let is_rewarded = twin == 1 && (1025..2048).contains(&tokens);
        let factor = if is_rewarded { 0.8 } else { 1.0 + f64::from(twin) };
        f64::from(tokens) * factor * (1.0 + 0.3 * f64::from(tile.abs_diff(2)))
    }
    let host = Host::new(time_ms, |_| 300);
    let space = Space::new().param("tile", 1..=50).param("twin", 0..2);
    let (db, _) = host.tune(host.solver().space(space), Settings::new());
    let answers =
        [700, 1400, 3000].map(|it| parts(&sized(it), db.find(&sized(it)).unwrap().config()));
    assert_eq!(answers, [(700, [2, 0]), (1400, [2, 1]), (3000, [2, 0])]);
}

#[test]
fn a_size_whose_contenders_all_fail_after_compiling_gets_a_search() {
    let time_ms = |tokens, parts: Parts| match tokens == 1024 && parts[0] > 3 {
        true => f64::NAN,
        false => tiled_ms(tokens, parts),
    };
    let host = Host::new(time_ms, |_| 300);
    let (db, log) = host.tune(host.solver(), Settings::new());
    assert!(searched(&log).contains(&1024), "{:?}", searched(&log));
    assert!(db.find(&sized(1024)).unwrap().time_ms().is_some());
}
