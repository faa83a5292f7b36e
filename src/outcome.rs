//! What came of trying one candidate: a timing or a failure.

use std::fmt;

use crate::Error;

/// How a candidate failed. The numbers are stored.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode,
)]
#[non_exhaustive]
pub enum FailureKind {
    /// It did not compile, or the compiler crashed.
    Compile = 1,
    /// It asks for more threads, registers or shared memory than the device has.
    Limit = 2,
    /// It could not be started, or reported an error.
    Launch = 3,
    /// Its output was wrong, or it wrote outside its buffers.
    Wrong = 4,
    /// It faulted or panicked.
    Crash = 5,
    /// It ran past the time limit.
    Timeout = 6,
    /// Its workspace could not be allocated.
    Memory = 7,
}

impl FailureKind {
    /// Each kind with its name, in the order of their numbers.
    pub(crate) const NAMED: [(Self, &str); 7] = [
        (Self::Compile, "compile"),
        (Self::Limit, "limit"),
        (Self::Launch, "launch"),
        (Self::Wrong, "wrong"),
        (Self::Crash, "crash"),
        (Self::Timeout, "timeout"),
        (Self::Memory, "memory"),
    ];

    /// The word for this kind in tables and JSON.
    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize - 1].1
    }

    /// Whether the failure may be transient, so that another try could succeed.
    pub(crate) fn may_pass(self) -> bool {
        matches!(self, Self::Timeout | Self::Memory)
    }
}

/// What the check of a candidate's output showed.
#[derive(Debug, Clone, Default, PartialEq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct Check {
    /// The output was compared, and the comparison could have failed.
    pub checked: bool,
    /// There was an output to compare, but the comparison could not have failed. The default config
    /// then answers until a later call can tell.
    pub inconclusive: bool,
    /// The largest absolute and the largest relative error, if they were measured. Either may be
    /// infinite, and neither is NaN.
    pub errors: Option<(f64, f64)>,
    /// The names of the written buffers that were not compared element by element.
    pub uncompared: Vec<String>,
    /// Whether repeated runs gave the same bits, if that was tried.
    pub same_bits: Option<bool>,
}

// The errors are never NaN.
impl Eq for Check {}

impl Check {
    /// A check of which only [`checked`](Self::checked) is known.
    pub fn new(checked: bool) -> Self {
        Self { checked, ..Self::default() }
    }

    /// Adds the largest absolute and relative error of one more output or run.
    pub fn add_errors(&mut self, (absolute, relative): (f64, f64)) {
        let (a, r) = self.errors.unwrap_or_default();
        self.errors = Some((a.max(absolute), r.max(relative)));
    }
}

/// A candidate's failure. It rules out only that candidate, and is stored like a time.
#[derive(Debug, Clone, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct Failure {
    /// How it failed.
    pub kind: FailureKind,
    /// The details.
    pub message: String,
    /// What the check showed, if it found the output wrong.
    pub check: Option<Box<Check>>,
}

impl Failure {
    /// A failure of the given kind.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), check: None }
    }

    /// The failure of an output that `check` found wrong.
    pub fn wrong(message: impl Into<String>, check: Check) -> Self {
        Self { check: Some(check.into()), ..Self::new(FailureKind::Wrong, message) }
    }

    /// The words with which a message says that temporary files cannot be written.
    pub(crate) const NO_TEMPORARY_FILES: &str = "cannot write to the temporary directory";

    /// Whether the message shows that the machine or the user's set-up is at fault, and not the
    /// candidate. Such a failure is never stored.
    pub(crate) fn is_environmental(&self) -> bool {
        // These are the words of the C library, shells, CUDA, and the compilers' front ends.
        const SIGNS: &[&str] = &[
            Failure::NO_TEMPORARY_FILES,
            "No space left on device",
            "no storage space",
            "Disk quota exceeded",
            "exit status: 127",
            "busy or unavailable",
            "(SIGTERM)",
            "Read-only file system",
            "Too many open files",
            "No such file or directory",
            "' file not found",
            "cannot open source file",
            "could not open source file",
            "unknown argument",
            "unrecognized option",
            "unrecognized command-line option",
            "ERROR_INVALID_OPTION",
        ];
        matches!(self.kind, FailureKind::Compile | FailureKind::Launch | FailureKind::Crash)
            && SIGNS.iter().any(|sign| self.message.contains(sign))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind.name(), self.message)
    }
}

impl std::error::Error for Failure {}

/// Lets a solver's body use `?` on config look-ups.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(FailureKind::Launch, error.to_string())
    }
}

/// Why a candidate gave no time.
#[derive(Debug)]
#[non_exhaustive]
pub enum Fault {
    /// The candidate is to blame. The failure is stored and the work goes on.
    Candidate(Failure),
    /// Nothing more can be measured.
    Fatal {
        /// What the request fails with.
        error: Error,
        /// The failure to store for the candidate, if the candidate caused the fault.
        culprit: Option<Failure>,
    },
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Candidate(failure)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Fatal { error, culprit: None }
    }
}

/// The mean and spread of a candidate's samples, without their high outliers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Estimate {
    pub time_ms: f64,
    /// The standard deviation of the samples that were kept.
    pub spread_ms: f64,
}

impl Estimate {
    /// Interruptions only add time, so only high samples are dropped: those more than three robust
    /// standard deviations above the median. Returns `None` if no sample is usable.
    pub fn of(samples: &[f32]) -> Option<Self> {
        let mut kept: Vec<f64> =
            samples.iter().map(|&ms| f64::from(ms)).filter(|&ms| is_usable(ms)).collect();
        let middle = median(&mut kept)?;
        let mut deviations: Vec<f64> = kept.iter().map(|ms| (ms - middle).abs()).collect();
        // This factor turns the median absolute deviation into a normal distribution's standard
        // deviation.
        let robust_deviation = 1.4826 * median(&mut deviations)?;
        kept.retain(|&ms| ms <= middle + 3.0 * robust_deviation);

        let count = kept.len() as f64;
        let time_ms = kept.iter().sum::<f64>() / count;
        let squares: f64 = kept.iter().map(|ms| (ms - time_ms).powi(2)).sum();
        Some(Self { time_ms, spread_ms: (squares / (count - 1.0).max(1.0)).sqrt() })
    }
}

/// Whether a time can be ranked. Zero, negative and infinite ones never win.
pub(crate) fn is_usable(time_ms: f64) -> bool {
    time_ms.is_finite() && time_ms > 0.0
}

pub(crate) fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some((upper + values[(values.len() - 1) / 2]) / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_high_outlier_is_dropped() {
        let estimate = Estimate::of(&[1.0, 1.25, 0.75, 1.0, 40.0]).unwrap();
        assert_eq!(estimate.time_ms, 1.0);
        assert!((estimate.spread_ms - 0.204).abs() < 0.001);
    }

    #[test]
    fn unusable_samples_give_no_time() {
        assert_eq!(Estimate::of(&[0.0, -1.0, f32::NAN, f32::INFINITY]), None);
    }
}
