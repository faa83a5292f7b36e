//! Times runs by events on the device.

use std::cell::RefCell;

use fastrand::Rng;

use super::Scope;
use super::checker::Checker;
use super::cold::Rotation;
use crate::runner::gpu::GpuResult;
use crate::runner::gpu::driver::{Event, Graph};

/// A sample lasts at least this long, so that the overhead of its events is negligible.
const MIN_SAMPLE_MS: f32 = 0.2;
const MAX_RUNS: usize = 64;
/// If a sample needs this many runs, they may be shorter than the host's launch overhead.
const LAUNCH_BOUND_RUNS: usize = 6;
/// An upper estimate of the device cycles that pass while the host launches one run.
const LAUNCH_CYCLES: u64 = 30_000;
/// A run is given at least this share of the time that it and its spacer take, whatever the noise.
const MIN_OWN_SHARE: f32 = 0.1;

/// Under load, an H100 lowers its clock after 40 ms, and the clock has settled after 200.
const SETTLING_MS: f32 = 200.0;
const TIMED_LOAD_MS: f32 = 300.0;
const MIN_LOAD_ROUNDS: usize = 5;
/// A round is about this short, so that all its candidates run at the same clock.
const LOAD_ROUND_MS: f32 = 20.0;

/// How candidates take turns under an unbroken load.
#[derive(Debug, Clone, Copy, bincode::Encode, bincode::Decode)]
pub(crate) struct Rounds {
    /// The runs of a candidate in one turn.
    runs: usize,
    /// The rounds that are not timed, and those that follow.
    settling: usize,
    timed: usize,
}

impl Rounds {
    /// Plans for candidates that take `ms` for one run each.
    pub fn new(ms: f32) -> Self {
        let runs = ((LOAD_ROUND_MS / ms).ceil() as usize).clamp(1, MAX_RUNS);
        let filling = |total: f32| (total / LOAD_ROUND_MS.max(runs as f32 * ms)).ceil() as usize;
        let (settling, timed) = (filling(SETTLING_MS), filling(TIMED_LOAD_MS).max(MIN_LOAD_ROUNDS));
        Self { runs, settling, timed }
    }

    /// How often each candidate runs.
    pub fn total_runs(self) -> usize {
        self.runs * (self.settling + self.timed)
    }
}

/// A closure that puts work on the stream.
pub(super) type Work<'a> = &'a dyn Fn() -> GpuResult;

/// How the runs of one sample follow each other.
#[derive(Clone, Copy)]
pub(super) enum Pace<'a> {
    BackToBack,
    /// Each follows another kernel, as in a model.
    Spaced {
        as_graph: bool,
        weights: Option<&'a Rotation>,
        /// A run that takes no copy of the weights.
        warm_up: Work<'a>,
    },
}

pub(super) struct Timer {
    events: Vec<Event>,
    random: Rng,
}

impl Default for Timer {
    fn default() -> Self {
        Self { events: Vec::new(), random: Rng::with_seed(0) }
    }
}

impl Timer {
    /// Times `count` single runs, each after an untimed `prepare`, and waits for them once.
    pub fn singly(
        &mut self,
        cx: &Scope<'_>,
        count: usize,
        prepare: Work<'_>,
        run: Work<'_>,
    ) -> GpuResult<Vec<f32>> {
        self.in_turns(cx, count, &[[prepare, run]])
    }

    /// Like [`singly`](Self::singly), for `count` rounds of several preparations and runs.
    fn in_turns(
        &mut self,
        cx: &Scope<'_>,
        count: usize,
        turns: &[[Work<'_>; 2]],
    ) -> GpuResult<Vec<f32>> {
        let events = self.events(cx, 2 * count * turns.len())?;
        for (pair, [prepare, run]) in events.chunks(2).zip(turns.iter().cycle()) {
            prepare()?;
            record(cx, &pair[0])?;
            run()?;
            record(cx, &pair[1])?;
        }
        cx.finish()?;
        events.chunks(2).map(|pair| Ok(pair[1].milliseconds_since(&pair[0])?)).collect()
    }

    /// Times the `runs` in turns, round after round, and waits for them once.
    pub fn under_load(
        &mut self,
        cx: &Scope<'_>,
        rounds: Rounds,
        runs: &[impl Fn() -> GpuResult],
    ) -> GpuResult<Vec<f32>> {
        let turns = Vec::from_iter(runs.iter().map(|run| move || repeat(rounds.runs, run)));
        let turns = Vec::from_iter(turns.iter().map(|it| -> [Work<'_>; 2] { [&|| Ok(()), it] }));
        let times = self.in_turns(cx, rounds.settling + rounds.timed, &turns)?;
        Ok(times[rounds.settling * runs.len()..].iter().map(|ms| ms / rounds.runs as f32).collect())
    }

    /// Takes `count` samples with no wait between them. A short run is repeated within each.
    pub fn repeatedly(
        &mut self,
        cx: &Scope<'_>,
        checker: &Checker,
        (count, expected_ms): (usize, f32),
        pace: Pace<'_>,
        run: Work<'_>,
    ) -> GpuResult<Vec<f32>> {
        let runs = runs_for(expected_ms);
        let samples = self.batches(cx, checker, [count, runs], pace, run)?;
        // `expected_ms` may come from a cold run, which can be many times slower.
        let better_runs = runs_for(samples.iter().copied().fold(f32::INFINITY, f32::min));
        if better_runs > 2 * runs || (runs..better_runs).contains(&(LAUNCH_BOUND_RUNS - 1)) {
            self.batches(cx, checker, [count, better_runs], pace, run)
        } else {
            Ok(samples)
        }
    }

    fn batches(
        &mut self,
        cx: &Scope<'_>,
        checker: &Checker,
        [count, runs]: [usize; 2],
        pace: Pace<'_>,
        run: Work<'_>,
    ) -> GpuResult<Vec<f32>> {
        if runs == 1 {
            return self.singly(cx, count, &|| Ok(()), run);
        }
        // The placement of blocks can change a short kernel's time by over a tenth, and it repeats
        // from run to run. Each sample therefore randomises it, then warms the caches again.
        let random = RefCell::new(self.random.fork());
        let reshuffle = || checker.reshuffle(cx, &mut random.borrow_mut());
        // A stall lets the host queue every run first. Otherwise the host would be what is timed.
        let head_start = |launches: usize| match runs >= LAUNCH_BOUND_RUNS {
            true => checker.stall(cx, LAUNCH_CYCLES * (count * launches) as u64),
            false => Ok(()),
        };

        let Pace::Spaced { as_graph, weights, warm_up } = pace else {
            let lead_in = runs.div_ceil(4);
            head_start(1 + lead_in + runs)?;
            let prepare = || reshuffle().and_then(|()| repeat(lead_in, run));
            let samples = self.singly(cx, count, &prepare, &|| repeat(runs, run))?;
            return Ok(samples.into_iter().map(|ms| ms / runs as f32).collect());
        };

        let runs = weights.map_or(runs, |it| it.whole_rounds(runs));
        let spacer = || checker.spacer(cx);
        let layers = || {
            weights.inspect(|it| it.rewind());
            repeat(runs, &|| spacer().and_then(|()| run()))
        };
        let spacers = || repeat(runs, &spacer);
        let prepare = || {
            weights.map_or(Ok(()), |it| it.evict(cx, checker, runs))?;
            reshuffle().and_then(|()| warm_up())
        };
        let mut time = |layers: Work<'_>, spacers: Work<'_>| {
            self.in_turns(cx, count, &[[&prepare, layers], [&|| Ok(()), spacers]])
        };
        let times = if as_graph {
            let layers = Graph::capture(cx.entered, cx.stream, layers)?;
            let spacers = Graph::capture(cx.entered, cx.stream, spacers)?;
            // SAFETY: the caller holds the programs and the buffers of its work.
            let replay = |graph: &Graph| GpuResult::Ok(unsafe { graph.launch(cx.stream) }?);
            // A graph's first launch uploads it, and gives the host its head start.
            replay(&spacers).and_then(|()| replay(&layers))?;
            time(&|| replay(&layers), &|| replay(&spacers))?
        } else {
            head_start(3 + 2 * runs)?;
            time(&layers, &spacers)?
        };
        let own = |pair: &[f32]| (pair[0] - pair[1]).max(MIN_OWN_SHARE * pair[0]) / runs as f32;
        Ok(times.chunks(2).map(own).collect())
    }

    fn events(&mut self, cx: &Scope<'_>, count: usize) -> GpuResult<&[Event]> {
        while self.events.len() < count {
            self.events.push(Event::new(cx.entered, true)?);
        }
        Ok(&self.events[..count])
    }
}

fn repeat(times: usize, work: Work<'_>) -> GpuResult {
    (0..times).try_for_each(|_| work())
}

fn record(cx: &Scope<'_>, event: &Event) -> GpuResult {
    // SAFETY: the scope's stream is alive.
    Ok(unsafe { event.record(cx.stream.handle()) }?)
}

pub(super) fn runs_for(run_ms: f32) -> usize {
    ((MIN_SAMPLE_MS / run_ms).ceil() as usize).clamp(1, MAX_RUNS)
}
