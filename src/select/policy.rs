//! What a request does next: a pure function of its settings and of what is stored.

use crate::{Enforce, FindMode, Problem, Settings};

/// What the request asks for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    /// The find mode, which is [`FindMode::Normal`] whenever an enforce action is set.
    pub mode: FindMode,
    pub enforce: Enforce,
    /// The caller asked for a Search.
    pub asked: bool,
}

/// What the stores hold for the solvers that the request admits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct StoredFacts {
    pub winner: Option<Winner>,
    /// At least one solver that this mode would time has a result or a failure.
    pub any_result: bool,
    /// At least one solver that this mode would time has neither a result nor a failure.
    pub any_missing: bool,
    /// Some solver has not been timed by this handle.
    pub any_untimed: bool,
    /// Some solver has no finished Search.
    pub any_unsearched: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Winner {
    MeasuredHere,
    /// The winner has only one local sample, because it clearly lost to a config that has since
    /// been ruled out.
    Unconfirmed,
    /// The winner's row was shipped, imported or measured with another toolchain.
    Inherited,
}

/// What this call has done so far.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Done {
    pub cleaned: bool,
    pub searched: bool,
    pub failed_verification: bool,
    /// A time limit or a signal ended a task early.
    pub cut: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// Answer with the stored winner.
    Use,
    Predict,
    /// Forget the user's rows.
    Clean,
    Measure(Task),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Task {
    /// Time the solvers that this mode would time and that have no result.
    FindMissing,
    /// Time every solver that this handle has not timed.
    FindUntimed,
    /// Re-time the winner.
    Verify,
    /// Time the candidates that lead at other sizes of a range.
    Race,
    SearchUnfinished,
    /// Ignore stored results and supersede them.
    SearchAfresh,
    SearchDynamic {
        short: bool,
    },
}

impl Task {
    pub fn is_search(self) -> bool {
        !matches!(self, Self::FindMissing | Self::FindUntimed | Self::Verify | Self::Race)
    }
}

impl Policy {
    pub fn new(settings: &Settings, problem: &Problem, asked: bool) -> Self {
        let mode = settings.effective_mode(problem.primitive());
        Self { mode, enforce: settings.effective_enforce(), asked }
    }

    /// Whether every call measures, so that there is never a final answer to wait for.
    pub fn always_measures(self) -> bool {
        self.is_afresh() || self.enforce == Enforce::DbClean
    }

    /// Whether only dynamic solvers are timed on a miss.
    pub fn is_dynamic_only(self) -> bool {
        !matches!(self.mode, FindMode::Normal | FindMode::Fast | FindMode::Hybrid)
    }

    /// Whether a stored winner is the answer, whatever else is known.
    pub fn uses_any_winner(self) -> bool {
        self.mode == FindMode::Fast && self.enforce == Enforce::None && !self.asked
    }

    pub fn wants_search(self) -> bool {
        self.asked || matches!(self.enforce, Enforce::Search | Enforce::SearchDbUpdate)
    }

    /// Whether other sizes may answer. They may not if the request is to time its own problem.
    pub fn takes_ranges(self) -> bool {
        self.enforce != Enforce::DbClean && (self.mode != FindMode::Normal || self.wants_search())
    }

    /// Whether a result from elsewhere must be timed again before it answers.
    pub fn verifies(self) -> bool {
        matches!(self.mode, FindMode::TrustVerify | FindMode::TrustVerifyFull)
    }

    pub fn is_afresh(self) -> bool {
        self.enforce == Enforce::SearchDbUpdate || (self.enforce == Enforce::DbUpdate && self.asked)
    }

    pub fn next_step(self, facts: StoredFacts, done: Done) -> Step {
        if self.enforce == Enforce::DbClean && !done.cleaned {
            return Step::Clean;
        }
        if let Some(task) = self.search_task(facts, done).or_else(|| self.mode_task(facts, done)) {
            return Step::Measure(task);
        }
        match (facts.winner, self.mode) {
            (Some(Winner::Unconfirmed), _) if self.wants_search() => Step::Measure(Task::Verify),
            (None, FindMode::Fast) => Step::Predict,
            // A solver that the mode would normally skip is better than no answer.
            (None, _) if facts.any_untimed => Step::Measure(Task::FindUntimed),
            _ => Step::Use,
        }
    }

    fn search_task(self, facts: StoredFacts, done: Done) -> Option<Task> {
        match self.enforce {
            Enforce::DbClean => None,
            _ if done.searched => None,
            _ if self.is_afresh() => Some(Task::SearchAfresh),
            _ => (self.wants_search() && facts.any_unsearched).then_some(Task::SearchUnfinished),
        }
    }

    fn mode_task(self, facts: StoredFacts, done: Done) -> Option<Task> {
        match self.mode {
            FindMode::Normal => facts.any_untimed.then_some(Task::FindUntimed),
            FindMode::Fast => None,
            FindMode::Hybrid | FindMode::DynamicHybrid => {
                facts.any_missing.then_some(Task::FindMissing)
            }
            FindMode::TrustVerify | FindMode::TrustVerifyFull => {
                let is_miss = done.failed_verification || (facts.any_missing && !facts.any_result);
                if is_miss && !done.searched {
                    Some(Task::SearchDynamic { short: self.mode == FindMode::TrustVerify })
                } else if facts.any_missing {
                    Some(Task::FindMissing)
                } else {
                    (facts.winner == Some(Winner::Inherited)).then_some(Task::Verify)
                }
            }
        }
    }
}
