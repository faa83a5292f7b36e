//! One size's turn in the job of a range. It times what has compiled, and then gives way to other
//! sizes, so that the compilers and the device work at the same time.

use std::time::Duration;

use super::{POLL_INTERVAL, Pipeline, best_cost};
use crate::Result;
use crate::record::stored_text;
use crate::search::budget::{Ending, RangeTurn};

/// A host need not start its compilers for a wait of no time at all.
const GLANCE: Duration = Duration::from_micros(1);
/// Together, the sizes announce this many times as many configs as the host has lanes. Those that
/// have compiled lie idle until their size's next turn.
const OVERBOOKING: f64 = 1.4;

impl Pipeline<'_, '_, '_> {
    /// Leaves the candidates that are still compiling with their solvers' searches.
    pub(super) fn take_turn(&mut self, turn: RangeTurn) -> Result<Ending> {
        for search in 0..self.searches.len() {
            for it in std::mem::take(&mut self.searches[search].compiling) {
                if self.searches[search].taken.insert(stored_text(&it.config)) {
                    self.submit(search, it, false, false);
                }
            }
        }
        loop {
            let is_late = self.is_late();
            if self.is_cut(is_late) {
                return Ok(Ending::Cut);
            }
            // Each later turn gets a result, or the sizes would go round without end.
            let must_wait =
                !self.queue.is_empty() && (is_late || (!turn.is_first && self.runs.is_empty()));
            if let Some(next) = self.take_compiled(if must_wait { POLL_INTERVAL } else { GLANCE }) {
                self.measure(next)?;
            } else if !must_wait && !self.propose_one(turn)? {
                return Ok(self.give_way(turn));
            }
        }
    }

    /// Returns false if the turn has no more to propose.
    fn propose_one(&mut self, turn: RangeTurn) -> Result<bool> {
        let lanes = OVERBOOKING * self.evaluator.bench.lanes() as f64 / turn.sizes as f64;
        // A race that has no time yet explores in its next turn.
        let may_propose = self.spent < self.budget.evals
            && (self.queue.iter().filter(|it| !it.required).count() as f64) < lanes
            && (!turn.is_race || best_cost(self.searches).is_finite());
        let chosen = if may_propose { self.choose(false, false)? } else { None };
        let Some((search, _)) = chosen else { return Ok(false) };
        if let Some(it) = self.searches[search].propose(self.problem, self.workspace_limit)? {
            self.submit(search, it, false, false);
        }
        Ok(true)
    }

    /// A Search does not stay open for its last few compilations, since a race can time those.
    fn give_way(&mut self, turn: RangeTurn) -> Ending {
        if self.evaluator.has_skipped {
            return Ending::Cut;
        }
        for it in &self.queue {
            self.searches[it.search].compiling.push(it.submitted.candidate.clone());
        }
        let results: u64 = self.searches.iter().map(|it| it.results).sum();
        let are_last = self.is_spent() && 4 * self.queue.len() as u64 <= results;
        let is_over = self.queue.is_empty()
            || turn.is_race
            || (are_last && self.queue.iter().all(|it| !it.required));
        if is_over { Ending::Count } else { Ending::Deferred }
    }
}
