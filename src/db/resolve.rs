//! Serves a request that missed the cache: it reads, decides and measures until there is an answer.

mod ranges;

use std::sync::Arc;
use std::time::Instant;

use super::background::{Background, Job};
use super::cache::Key;
use super::journal::CallJournal;
use super::range::{Known, Work};
use super::search_plan::FindContext;
use super::single_flight::FlightGuard;
use super::{Request, task};
use crate::predict::guess;
use crate::record::{Record, Wanted};
use crate::runner::Runner;
use crate::search::Stop;
use crate::search::strategy::ModelBased;
use crate::select::policy::{Done, Policy, Step, Task, Winner};
use crate::select::query::Query;
use crate::select::ranking::Ranking;
use crate::select::status::FindStatus;
use crate::select::{no_answer, verdict};
use crate::store::{Depth, SyncThread, Tally};
use crate::{Answer, Backend, Enforce, Error, FailureKind, FindMode, Result};

/// Each task settles a candidate for good, so only a store full of failing rows gets this far.
const MAX_TASKS: usize = 64;

/// One call that missed the cache.
struct Call<'c> {
    request: &'c Request<'c>,
    query: Query<'c>,
    policy: Policy,
    key: Key,
    stop: Stop<'c>,
    journal: CallJournal<'c>,
    depth: Depth,
    done: Done,
    tasks: usize,
    /// This is cleared once measuring has turned out to be impossible.
    runner: Option<&'c dyn Runner>,
    flight: Option<FlightGuard<'c>>,
    /// The thread that measures in place of this call, if there is one.
    background: Option<&'c Background>,
    /// This is set once the call has been counted as a miss.
    tally: Option<Tally>,
    /// Whether this call repeats inconclusive checks, once that has been decided.
    is_recheck_due: Option<bool>,
    /// The range that may answer, with the problem's size.
    range: Option<(Arc<Known>, u32)>,
    /// What the call is to measure, if it serves another call that tunes a range.
    work: Option<&'c Work>,
}

pub(super) fn resolve(request: &Request<'_>, key: Key) -> Result<Answer> {
    let shared = &*request.db.shared;
    let settings = request.effective_settings();
    let query = request.query(&settings)?;
    let mut policy = match shared.layers.is_frozen {
        true => Policy { mode: FindMode::Fast, enforce: Enforce::None, asked: false },
        false => Policy::new(&settings, request.problem, key.asked),
    };
    let runner = shared.device.runner();
    if runner.is_none() && policy.asked {
        let cause = match query.device.backend {
            Backend::Recorded => "is only a recorded target",
            _ => "was opened before a fork",
        };
        return Err(Error::NoDevice(format!("{} {cause}: it cannot measure", query.device.name)));
    }
    if runner.is_none() && policy.enforce == Enforce::DbClean {
        // A handle that cannot measure could not replace the rows that it would forget.
        policy.enforce = Enforce::None;
    }
    let may_defer = runner.is_some() && !policy.always_measures();
    let background = request.background(&settings).filter(|_| may_defer);
    let time_left = shared.budget_usage.time_left(&settings.values);
    let deadline = time_left.and_then(|time| Instant::now().checked_add(time));
    let (stop, runner) =
        (Stop { deadline, cancel: request.cancel }, runner.filter(|_| background.is_none()));
    let mut call = Call { background, ..Call::new(request, query, policy, key, stop, runner) };
    if let Some(family) = request.family(&query)?.filter(|_| policy.takes_ranges()) {
        call.range = Some((call.tune_range(&family)?, family.size));
    }
    call.run()
}

impl<'c> Call<'c> {
    fn new(
        request: &'c Request<'c>,
        query: Query<'c>,
        policy: Policy,
        key: Key,
        stop: Stop<'c>,
        runner: Option<&'c dyn Runner>,
    ) -> Self {
        Self {
            request,
            query,
            policy,
            key,
            stop,
            journal: CallJournal::new(&request.db.shared, query, request.listener),
            depth: Depth::Summary,
            done: Done::default(),
            tasks: 0,
            runner,
            flight: None,
            background: None,
            tally: None,
            is_recheck_due: None,
            range: None,
            work: None,
        }
    }

    fn run(&mut self) -> Result<Answer> {
        loop {
            if let Some(answer) = self.step()? {
                return Ok(answer);
            }
        }
    }

    fn may_measure(&self) -> Result<bool> {
        let evals = self.request.db.shared.budget_usage.evals_left(&self.query.settings.values);
        Ok(self.runner.is_some()
            && !self.stop.is_due()
            && evals > 0
            && !self.request.is_capturing()?)
    }

    /// Reads the rows afresh and does the one thing that they call for. `None` asks for another step.
    ///
    /// Every answer is derived from rows that were read after the call's last write, so no result
    /// passes from one step to the next but through the store. The loop ends because each `None`
    /// uses something up: the switches to all rows and to plain timing, the single-flight lock and
    /// the clean happen once each, and tasks are capped. The cache's stamp is taken before the read,
    /// so a concurrent write voids whatever this step caches.
    fn step(&mut self) -> Result<Option<Answer>> {
        let (shared, mut query) = (&*self.request.db.shared, self.query);
        let stamp = shared.cache.stamp(self.key.problem);
        let records = self.read()?;
        let ranking = Ranking::new(&query, &records);
        // An edit may have changed only the kernels of configs that a summary leaves out.
        let hides_programs = |it: &Record| {
            it.abridged && it.measurements.iter().any(|row| row.terms().program.is_some())
        };
        // What to try after a failure depends on all the configs that have failed.
        let hides_failures =
            |it: &Record| it.abridged && it.measurements.iter().any(|row| row.failure.is_some());
        if ranking.needs_all_rows
            || (ranking.winner().is_none() && records.iter().any(hides_failures))
            || (self.policy.wants_search() && records.iter().any(hides_programs))
        {
            self.depth = Depth::Whole;
            return Ok(None);
        }
        if self.tasks == 0
            && let Some(answer) = self.answer_from_range(&query, &ranking)
        {
            return Ok(Some(answer));
        }
        let awaits_a_check = ranking.awaits_a_check() && !self.policy.uses_any_winner();
        if awaits_a_check && self.runner.is_some() {
            let is_due = || shared.budget_usage.is_recheck_due(query.problem);
            query.accepts_inconclusive =
                self.journal.saw_inconclusive || !*self.is_recheck_due.get_or_insert_with(is_due);
        }
        if ranking.winner().is_none() {
            self.note_miss(&records)?;
        }
        let tally = self.tally.clone().filter(|_| ranking.winner().is_none());
        let was_timed =
            |solver: &crate::Solver| shared.budget_usage.was_timed(query.problem, solver);
        let status = FindStatus::new(&query, self.policy, &records, &ranking, was_timed)?;
        let context = FindContext {
            query: &query,
            shared: &self.request.db.shared,
            records: &records,
            ranking: &ranking,
            status: &status,
            strategy: self.request.strategy.unwrap_or(&ModelBased),
            turn: self.request.turn,
            is_in_range: self.range.is_some() || self.work.is_some(),
            work: self.work,
        };

        let step = match (self.work.filter(|it| !it.contenders.is_empty()), self.tasks) {
            (None, _) => self.policy.next_step(status.facts, self.done),
            (_, 0) => Step::Measure(Task::Race),
            _ => Step::Use,
        };
        let is_recorded = query.device.backend == Backend::Recorded;
        let mut is_final = true;
        let answer = match step {
            Step::Clean | Step::Measure(_) if self.act(step, &context)? => return Ok(None),
            Step::Use => ranking.answer(),
            _ if ranking.winner().is_some() => ranking.answer(),
            Step::Measure(_) if is_recorded => None,
            _ => {
                let awaits_training = query.settings.values.await_training == Some(true);
                let guess = guess::predict(
                    &context.for_prediction(),
                    awaits_training && step == Step::Predict,
                )?;
                is_final = guess.is_final;
                guess.answer
            }
        };
        let answer = answer.ok_or_else(|| no_answer::explain(&query, &ranking))?;

        if let (Step::Measure(_), Some(background)) = (step, self.background) {
            let answer = answer.provisional(true);
            let (problem, settings) = (query.problem.clone(), query.settings.clone());
            if background.add(&self.request.db.shared, Job { key: self.key, problem, settings }) {
                shared.cache.insert(self.key, stamp, answer.clone(), tally);
            }
            return Ok(Some(answer));
        }
        // Only what the same request would give again without doing anything may be cached.
        match self.policy.next_step(status.facts, Done::default()) {
            _ if !is_final || (awaits_a_check && !is_recorded) => {}
            // A range may have more to do than this size shows.
            _ if self.work.is_some() || (self.range.is_some() && self.done.cut) => {}
            Step::Clean => {}
            Step::Measure(_) if !is_recorded => {}
            _ => shared.cache.insert(self.key, stamp, answer.clone(), tally),
        }
        let winner = ranking.winner().and_then(|pick| pick.row);
        let is_fresh = winner.is_some_and(|row| self.journal.wrote(row));
        let is_deferred = matches!(step, Step::Measure(_)) && !is_recorded;
        let answer = answer.provisional(is_deferred || awaits_a_check || self.done.cut);
        Ok(Some(answer.after_measuring(self.journal.measured, is_fresh)))
    }

    /// Counts a host's look-up that has found no winner. In strict replay it is an error.
    fn note_miss(&mut self, records: &[Record]) -> Result<()> {
        let (layers, query) = (self.request.db.layers(), self.query);
        if layers.is_frozen {
            let reason =
                format!("strict replay, and no stored result for {} fits", query.device.name);
            return Err(Error::NoAnswer { problem: query.problem.key().to_owned(), reason });
        }
        let is_hosts = !self.policy.asked && self.request.db.background.is_some();
        if is_hosts && self.tally.is_none() && !self.done.cleaned {
            let wanted = Wanted {
                problem: query.problem.key().to_owned(),
                device: query.target.bare(),
                workspace_limit: query.settings.values.workspace_bound(),
                deterministic: query.deterministic,
            };
            let passed_over = wanted.offers(records);
            self.tally = Some(layers.user.note_miss(wanted, passed_over));
        }
        Ok(())
    }

    fn read(&self) -> Result<Vec<Record>> {
        let layers = &self.request.db.shared.layers;
        let mut records = layers.records(self.query.problem.key(), self.depth)?;
        if self.done.cleaned && self.runner.is_some() {
            // The Find after a clean is at default configs, not at shipped ones.
            for record in &mut records[1..] {
                record.measurements.retain(|row| row.failure == Some(FailureKind::Wrong));
            }
        }
        Ok(records)
    }

    /// Takes a step that writes. Returns false if it cannot, so that the call answers as it is.
    fn act(&mut self, step: Step, context: &FindContext<'_, '_>) -> Result<bool> {
        let (shared, query) = (&*self.request.db.shared, context.query);
        if step != Step::Clean && (self.tasks >= MAX_TASKS || !self.may_measure()?) {
            return Ok(false);
        }
        if self.flight.is_none() {
            // Another thread or host may have done the work meanwhile, so the rows are read again.
            self.flight = shared.single_flight.acquire(self.key.problem, self.stop);
            shared.layers.sync_thread.iter().for_each(SyncThread::receive_or_warn);
            shared.layers.user.adopt_aborts()?;
            self.query.measuring_since = self.flight.as_ref().map(|_| shared.layers.new_id());
            self.depth = Depth::Whole;
            return Ok(self.flight.is_some());
        }
        let (Step::Measure(task), Some(runner)) = (step, self.runner) else {
            shared.budget_usage.forget(query.problem);
            shared.decide(
                query.problem,
                Vec::from_iter(verdict::clean(query, &context.records[0])),
            )?;
            self.done.cleaned = true;
            return Ok(true);
        };

        let failures = context.ranking.entries.iter().flat_map(|entry| entry.failures());
        let crashes =
            failures.filter(|(row, is_local)| *is_local && row.failure == Some(FailureKind::Crash));
        self.journal.crashed = crashes
            .filter_map(|(row, _)| Some((row.solver.clone(), row.config.clone()?)))
            .collect();
        let start = Instant::now();
        let may_guess = !self.policy.asked && self.policy.enforce == Enforce::None;
        let (outcome, has_given_up) = self.stop.limit_waits(may_guess, || {
            task::carry_out(task, context, shared, runner, &mut self.journal, self.stop)
        });
        shared.budget_usage.note_time(start.elapsed());
        let may_time_plainly = query.in_model.is_some_and(|it| it.covers_by_default(query.problem));
        if may_time_plainly && matches!(outcome, Err(Error::TooBig { .. })) {
            // The problem may still fit without the copies of its weights.
            self.query = Query { in_model: None, target: &self.query.device.target, ..self.query };
            self.journal.query = self.query;
            return Ok(true);
        }
        self.tasks += 1;
        self.done.searched |= task.is_search();
        match outcome {
            Ok(report) => {
                let is_inherited = context.status.facts.winner == Some(Winner::Inherited);
                self.done.failed_verification |=
                    task == Task::Verify && is_inherited && !report.is_verified;
                // The short Search is meant to end by its clock, and nothing continues it.
                self.done.cut |= report.is_cut && !matches!(task, Task::SearchDynamic { .. });
            }
            Err(error) if has_given_up => {
                log::warn!("{} is answered without measuring: {error}", query.problem);
                (self.runner, self.done.cut) = (None, true);
            }
            // A host that has filled the device still gets what is stored.
            Err(error @ Error::TooBig { .. }) if self.can_answer_unmeasured(context) => {
                log::warn!("{} is answered without measuring: {error}", query.problem);
                self.runner = None;
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn can_answer_unmeasured(&self, context: &FindContext<'_, '_>) -> bool {
        context.ranking.winner().is_some()
            && !self.policy.asked
            && self.policy.enforce == Enforce::None
    }
}
