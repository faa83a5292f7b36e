//! Progress and warnings, on standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, MultiProgress, ProgressBar, ProgressState, ProgressStyle};

use super::Globals;
use super::output::printable;
use super::table;
use crate::units::figure;
use crate::{FailureKind, Problem, Progress};

/// All bars are drawn through this, so that a message can suspend them.
static SCREEN: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A budget and the seconds in a debug log count from this moment.
pub(super) static START: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Prints a message. There is nowhere to report it if that fails.
pub(super) fn note(message: impl Display) {
    let width = table::width(io::stderr());
    let lines: Vec<_> =
        message.to_string().lines().map(|it| table::wrap(&printable(it), width)).collect();
    let _ = beside_bar(|| writeln!(io::stderr(), "{}", lines.join("\n")));
}

pub(super) fn beside_bar<T>(print: impl FnOnce() -> T) -> T {
    SCREEN.suspend(print)
}

struct Warnings;

impl log::Log for Warnings {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &log::Record<'_>) {
        let label = if record.level() <= log::Level::Warn { "warning" } else { "note" };
        if log::max_level() >= log::Level::Debug {
            note(format_args!("{:7.3} {label}: {}", START.elapsed().as_secs_f64(), record.args()));
        } else {
            note(format_args!("{label}: {}", record.args()));
        }
    }

    fn flush(&self) {}
}

/// Shows the library's warnings, or as much of its log as `FINDDB_LOG` asks for.
pub(super) fn show_warnings() {
    LazyLock::force(&START);
    let level = std::env::var("FINDDB_LOG").ok().and_then(|level| level.parse().ok());
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(level.unwrap_or(log::LevelFilter::Warn));
    }
}

/// Draws a bar on a terminal. In a log file, it prints a line for each problem that was measured.
pub(super) struct Bar {
    bar: ProgressBar,
    prints_lines: bool,
    /// Some problem is waiting for another turn, so the run will use up its budget.
    has_unfinished: Arc<AtomicBool>,
}

impl Bar {
    pub fn new(globals: &Globals, problems: usize, budget: Option<Duration>) -> Self {
        let has_unfinished = Arc::new(AtomicBool::new(false));
        let is_drawn = !globals.quiet && io::stderr().is_terminal();
        let mut bar = ProgressBar::hidden();
        bar.set_length(problems as u64);
        if is_drawn {
            let template = "{elapsed_precise} [{bar:24}] {pos}/{len} {left} {wide_msg}";
            let style = ProgressStyle::with_template(template).expect("the template is valid");
            let unfinished = has_unfinished.clone();
            let left = move |state: &ProgressState, to: &mut dyn std::fmt::Write| {
                let pace = (state.pos() > 0).then(|| state.eta());
                let budget = budget.map(|it| it.saturating_sub(START.elapsed()));
                if let Some(left) = time_left(pace, budget, unfinished.load(Ordering::Relaxed)) {
                    let _ = write!(to, "{:#} left", HumanDuration(left));
                }
            };
            bar = SCREEN.add(bar);
            bar.set_style(style.progress_chars("=> ").with_key("left", left));
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        Self { bar, prints_lines: !globals.quiet && !is_drawn, has_unfinished }
    }

    pub fn start(&self, problem: &Problem) {
        self.bar.set_message(printable(problem));
    }

    pub fn update(&self, problem: &Problem, progress: Progress<'_>) {
        let Progress { solver, config, outcome, measured, .. } = progress;
        let shown = match outcome {
            Ok(time_ms) => format!("{} ms", figure(Some(time_ms))),
            Err(failure) => {
                let cause = failure.to_string();
                // Most spaces reach past the device's limits, which is no news.
                let level = if failure.kind == FailureKind::Limit {
                    log::Level::Info
                } else {
                    log::Level::Warn
                };
                let first_line = cause.lines().next().unwrap_or("");
                log::log!(level, "{problem}: {solver} {config}: {first_line}");
                failure.kind.name().to_owned()
            }
        };
        log::debug!("{problem}: {solver} {config}: {shown}");
        self.bar.set_message(printable(format_args!("#{measured} {solver} {shown}  {problem}")));
    }

    /// Counts a problem as done. `summary` is `None` if nothing was measured for it.
    pub fn advance(&self, summary: Option<String>) {
        self.bar.inc(1);
        self.report(summary);
    }

    /// Prints a line on a turn in a log file, and counts nothing.
    pub fn report(&self, summary: Option<String>) {
        if let Some(summary) = summary.filter(|_| self.prints_lines) {
            let (done, all) = (self.bar.position(), self.bar.length().unwrap_or(0));
            note(format_args!("[{done}/{all}] {summary}"));
        }
    }

    /// Shows how many problems other processes have done.
    pub fn show(&self, done: usize, state: String) {
        if self.prints_lines
            && (self.bar.position(), self.bar.message()) != (done as u64, state.clone())
        {
            note(format_args!("[{done}/{}] {state}", self.bar.length().unwrap_or(0)));
        }
        self.bar.set_position(done as u64);
        self.bar.set_message(state);
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }

    /// Notes that a problem will get another turn if the budget allows.
    pub fn expect_more_turns(&self) {
        self.has_unfinished.store(true, Ordering::Relaxed);
    }
}

/// `pace` is the estimate from the problems so far, and `budget` is what is left of the budget.
fn time_left(
    pace: Option<Duration>,
    budget: Option<Duration>,
    has_unfinished: bool,
) -> Option<Duration> {
    pace.filter(|_| budget.is_none() || !has_unfinished).into_iter().chain(budget).min()
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_follows_the_budget() {
        let [short, long] = [10, 600].map(|it| Some(Duration::from_secs(it)));
        assert_eq!(time_left(long, short, false), short);
        assert_eq!(time_left(short, long, false), short);
        assert_eq!(time_left(short, long, true), long);
        assert_eq!([time_left(None, long, false), time_left(short, None, true)], [long, short]);
    }
}
