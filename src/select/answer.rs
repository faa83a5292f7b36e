//! What a look-up returns.

use std::fmt;
use std::sync::Arc;

use crate::record::Terms;
use crate::{Config, Target};

/// Where an answer came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// This call timed the winner.
    Measured,
    /// The user store.
    User,
    /// A system store.
    System,
    /// A row from another toolchain.
    Stale,
    /// A guess from other problems' results.
    Predicted,
    /// A solver's default config, with nothing known about it.
    Default,
}

impl Source {
    /// Whether the answer was chosen with no result for its problem.
    #[inline]
    pub fn is_guess(self) -> bool {
        matches!(self, Self::Predicted | Self::Default)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Measured => "measured",
            Self::User => "user",
            Self::System => "system",
            Self::Stale => "stale",
            Self::Predicted => "predicted",
            Self::Default => "default",
        })
    }
}

/// A candidate that may answer a request, with its time and where that time came from.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Choice {
    pub solver: Arc<str>,
    pub config: Config,
    pub time_ms: Option<f64>,
    pub workspace: u64,
    pub checked: bool,
    pub source: Source,
    pub terms: Option<Arc<Terms>>,
    /// The target of the row, if that came from another tool's file.
    pub imported: Option<Arc<Target>>,
}

impl Choice {
    /// A candidate that has no row.
    pub fn unmeasured(solver: Arc<str>, config: Config, workspace: u64, source: Source) -> Self {
        Self {
            solver,
            config,
            time_ms: None,
            workspace,
            checked: false,
            source,
            terms: None,
            imported: None,
        }
    }

    /// Estimates the memory of the choice, with what it points to and the allocator's overhead.
    fn bytes(&self) -> usize {
        let terms = self.terms.as_deref().map_or(0, |it| {
            let texts = [&it.version, &it.kernel_options, &it.extras].into_iter().flatten();
            size_of::<Terms>() + texts.map(String::len).sum::<usize>()
        });
        size_of::<Self>() + 96 + self.solver.len() + self.config.bytes() + terms
    }

    /// What the choice is ranked by, lowest first.
    #[cfg(feature = "formats")]
    pub fn cost(&self) -> Option<f64> {
        self.time_ms.map(|ms| Terms::of(&self.terms).cost(ms))
    }
}

/// The winner for one problem and request. Clones are cheap.
#[derive(Debug, Clone, PartialEq)]
pub struct Answer {
    /// The winner and the runners-up. A cache holds many answers, so they keep no spare capacity.
    shared: Arc<(Choice, Box<[Choice]>)>,
    source: Source,
    measured: usize,
    provisional: bool,
}

impl Answer {
    /// The answer whose winner is the first of `ranked`, if there is one.
    pub(crate) fn new(ranked: impl IntoIterator<Item = Choice>) -> Option<Self> {
        let mut ranked = ranked.into_iter();
        let choice = ranked.next()?;
        Some(Self {
            source: choice.source,
            measured: 0,
            provisional: false,
            shared: Arc::new((choice, ranked.collect())),
        })
    }

    /// Returns this answer as the call that did the measuring reports it.
    pub(crate) fn after_measuring(self, measured: usize, timed_the_winner: bool) -> Self {
        let source = if timed_the_winner { Source::Measured } else { self.source };
        Self { source, measured, ..self }
    }

    pub(crate) fn provisional(self, provisional: bool) -> Self {
        Self { provisional, ..self }
    }

    /// Returns a copy with its own reference count.
    pub(crate) fn unshared(&self) -> Self {
        Self { shared: Arc::new((*self.shared).clone()), ..*self }
    }

    /// Estimates the memory that the answer keeps alive.
    pub(crate) fn bytes(&self) -> usize {
        self.shared.0.bytes() + self.shared.1.iter().map(Choice::bytes).sum::<usize>()
    }

    /// The winning solver's name.
    pub fn solver(&self) -> &str {
        &self.shared.0.solver
    }

    /// The winning config.
    pub fn config(&self) -> &Config {
        &self.shared.0.config
    }

    /// The winner's time in milliseconds. A guess has none.
    pub fn time_ms(&self) -> Option<f64> {
        self.shared.0.time_ms
    }

    /// The value of the winner's objective, if its spec ranks by something other than time.
    pub fn objective(&self) -> Option<f64> {
        Some(Terms::of(&self.shared.0.terms).score?.value)
    }

    #[cfg(feature = "formats")]
    pub(crate) fn cost(&self) -> Option<f64> {
        self.shared.0.cost()
    }

    /// The bytes of workspace that the winner needs.
    pub fn workspace(&self) -> u64 {
        self.shared.0.workspace
    }

    /// Whether the winner's output passed a check that holds for this request.
    pub fn checked(&self) -> bool {
        self.shared.0.checked
    }

    /// The written buffers that the check did not compare element by element, such as scratch.
    pub fn uncompared(&self) -> &[String] {
        Terms::of(&self.shared.0.terms).uncompared.as_deref().unwrap_or_default()
    }

    /// Where the answer came from.
    pub fn source(&self) -> Source {
        self.source
    }

    /// If the winner came from another tool's file, the build of that tool, such as
    /// `MIOpen HIP.3_5_2`. The text is empty if the file named none. A library's solution numbers
    /// hold only for the build that chose them.
    pub fn build(&self) -> Option<&str> {
        self.shared.0.imported.as_ref().map(|target| &*target.toolchain)
    }

    /// How many candidates this call tried, failures included.
    pub fn measured(&self) -> usize {
        self.measured
    }

    /// Whether there is more to measure, because a limit or a signal ended the measuring early,
    /// because it continues in the background, or because this call's inputs could not show a
    /// fault. Repeating the request resumes it.
    pub fn is_provisional(&self) -> bool {
        self.provisional
    }

    /// The solvers that could serve the request, best first.
    pub fn ranking(&self) -> impl Iterator<Item = &str> {
        [&self.shared.0].into_iter().chain(&self.shared.1).map(|it| &*it.solver)
    }

    /// The answer of the next solver in the [`ranking`](Self::ranking), with its own best config,
    /// time and workspace.
    pub fn runner_up(&self) -> Option<Self> {
        let next = Self::new(self.shared.1.iter().cloned())?;
        Some(Self { measured: self.measured, provisional: self.provisional, ..next })
    }
}
