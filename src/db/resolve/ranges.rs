//! The part of a call that tunes the range of its problem, or answers from it.

use std::sync::Arc;

use super::Call;
use crate::db::cache::Key;
use crate::db::range::{Family, Known, Schedule, Work};
use crate::select::policy::Policy;
use crate::select::query::Query;
use crate::select::ranking::Ranking;
use crate::store::{Depth, SyncThread};
use crate::{Answer, Error, Result};

impl Call<'_> {
    /// Measures what the range lacks, if the call asks for a Search, and returns what is then known.
    pub(super) fn tune_range(&mut self, family: &Family) -> Result<Arc<Known>> {
        let (shared, query, key) = (&*self.request.db.shared, self.query, self.key);
        let tunes = self.policy.wants_search()
            && self.runner.is_some()
            && query.solvers.iter().all(|it| !it.has_fixed_inputs || query.exclusion(it).is_some());
        let known = family.known(shared, &query, key, tunes)?;
        // A size that only a Find has measured would otherwise keep its default.
        let own = known.table.sizes.get(&family.size).filter(|it| it.has_rows && it.is_unsearched);
        let lagging = own.map(|_| family.size);
        if !tunes || (known.is_tuned && lagging.is_none() && !self.policy.is_afresh()) {
            return Ok(known);
        }

        // Another thread or host may have done the work meanwhile, so the rows are read again.
        let _flight = shared.single_flight.acquire(family.key(key).problem, self.stop);
        shared.layers.sync_thread.iter().for_each(SyncThread::receive_or_warn);
        let mut table = family.known(shared, &query, key, true)?.table.clone();
        let mut schedule = Schedule::new(family, &query, &table, self.policy.is_afresh());
        while let Some((size, work)) =
            schedule.next(&table).or_else(|| schedule.work_at(&table, lagging?))
        {
            if !self.may_measure()? {
                self.done.cut = true;
                break;
            }
            self.measure_size(family, size, &work)?;
            let read = |key: &str| shared.layers.records(key, Depth::Whole);
            table = family.extended(&query, &read, table, [size])?;
            schedule.end_turn(&table, size, work);
        }
        if self.journal.measured > 0 && !known.table.is_spanned() {
            // Sizes that were answered from their own rows until now may yield to the range.
            shared.cache.invalidate_all();
        }
        let Known { table, stamp, .. } = &*family.known(shared, &query, key, true)?;
        let known = Known { table: table.clone(), stamp: *stamp, is_tuned: !self.done.cut };
        Ok(family.keep(shared, key, known))
    }

    /// Makes a call of its own for one size, within this call's limits.
    fn measure_size(&mut self, family: &Family, size: u32, work: &Work) -> Result<()> {
        let Some(problem) = family.at(size) else { return Ok(()) };
        let (query, policy) = (self.query.about(&problem), Policy { asked: true, ..self.policy });
        let key = Key { problem: problem.key_hash(), ..self.key };
        let mut call = Call::new(self.request, query, policy, key, self.stop, self.runner);
        (call.work, call.journal.measured) = (Some(work), self.journal.measured);
        // A size that has left candidates compiling is answered in a later turn.
        while work.left.borrow().is_empty() {
            match call.step() {
                Ok(None) => continue,
                Ok(Some(answer)) => self.done.cut |= answer.is_provisional(),
                Err(Error::NoAnswer { .. }) => {}
                Err(error) => return Err(error),
            }
            break;
        }
        self.runner = self.runner.filter(|_| call.runner.is_some());
        self.journal.measured = call.journal.measured;
        Ok(())
    }

    /// Another tool's solver is not lent, because it cannot say whether it suits this size.
    pub(super) fn answer_from_range(&self, query: &Query, ranking: &Ranking) -> Option<Answer> {
        let (known, size) = self.range.as_ref()?;
        let answer = known.table.hit(query, self.policy, ranking, *size);
        let answer = answer.filter(|it| query.solvers.get(it.solver()).is_some())?;
        if !self.done.cut && !self.policy.always_measures() {
            self.request.db.shared.cache.insert(self.key, known.stamp, answer.clone(), None);
        }
        Some(answer.provisional(self.done.cut).after_measuring(self.journal.measured, false))
    }
}
