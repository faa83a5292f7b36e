//! Times runs by events on the device.

use std::cell::RefCell;

use fastrand::Rng;

use super::Scope;
use super::checker::Checker;
use crate::runner::gpu::GpuError;
use crate::runner::gpu::driver::Event;

/// A sample lasts at least this long, so that the overhead of its events is negligible.
const MIN_SAMPLE_MS: f32 = 0.2;
const MAX_RUNS: usize = 64;
/// If a sample needs this many runs, they may be shorter than the host's launch overhead.
const LAUNCH_BOUND_RUNS: usize = 6;
/// An upper estimate of the device cycles that pass while the host launches one run.
const LAUNCH_CYCLES: u64 = 30_000;

/// A closure that puts work on the stream.
pub(super) type Work<'a> = &'a dyn Fn() -> Result<(), GpuError>;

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
    ) -> Result<Vec<f32>, GpuError> {
        let events = self.events(cx, 2 * count)?;
        for pair in events.chunks(2) {
            prepare()?;
            record(cx, &pair[0])?;
            run()?;
            record(cx, &pair[1])?;
        }
        cx.finish()?;
        events.chunks(2).map(|pair| Ok(pair[1].milliseconds_since(&pair[0])?)).collect()
    }

    /// Takes `count` samples with no wait between them. A short run is repeated within each.
    pub fn back_to_back(
        &mut self,
        cx: &Scope<'_>,
        checker: &Checker,
        count: usize,
        expected_ms: f32,
        run: Work<'_>,
    ) -> Result<Vec<f32>, GpuError> {
        let runs = runs_for(expected_ms);
        let samples = self.batches(cx, checker, count, runs, run)?;
        // `expected_ms` may come from a cold run, which can be many times slower.
        let better_runs = runs_for(samples.iter().copied().fold(f32::INFINITY, f32::min));
        if better_runs > 2 * runs || (runs..better_runs).contains(&(LAUNCH_BOUND_RUNS - 1)) {
            self.batches(cx, checker, count, better_runs, run)
        } else {
            Ok(samples)
        }
    }

    fn batches(
        &mut self,
        cx: &Scope<'_>,
        checker: &Checker,
        count: usize,
        runs: usize,
        run: Work<'_>,
    ) -> Result<Vec<f32>, GpuError> {
        if runs == 1 {
            return self.singly(cx, count, &|| Ok(()), run);
        }
        let lead_in = runs.div_ceil(4);
        if runs >= LAUNCH_BOUND_RUNS {
            // The stall lets the host queue every run first. Otherwise the host would be what is
            // timed.
            checker.stall(cx, LAUNCH_CYCLES * (count * (1 + lead_in + runs)) as u64)?;
        }
        let random = RefCell::new(self.random.fork());
        let repeat = |times| (0..times).try_for_each(|_| run());
        // The placement of blocks can change a short kernel's time by over a tenth, and it repeats
        // from run to run. Each sample therefore randomises it, then warms the caches again.
        let prepare =
            || checker.reshuffle(cx, &mut random.borrow_mut()).and_then(|()| repeat(lead_in));
        let samples = self.singly(cx, count, &prepare, &|| repeat(runs))?;
        Ok(samples.into_iter().map(|ms| ms / runs as f32).collect())
    }

    fn events(&mut self, cx: &Scope<'_>, count: usize) -> Result<&[Event], GpuError> {
        while self.events.len() < count {
            self.events.push(Event::new(cx.entered, true)?);
        }
        Ok(&self.events[..count])
    }
}

fn record(cx: &Scope<'_>, event: &Event) -> Result<(), GpuError> {
    // SAFETY: the scope's stream is alive.
    Ok(unsafe { event.record(cx.stream.handle()) }?)
}

pub(super) fn runs_for(run_ms: f32) -> usize {
    ((MIN_SAMPLE_MS / run_ms).ceil() as usize).clamp(1, MAX_RUNS)
}
