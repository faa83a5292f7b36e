//! The evaluator's checks: a candidate's first run, and the repeated runs of a leader.

use super::evaluator::{Evaluator, Submitted};
use super::judge::{Judge, QUORUM};
use super::witnesses;
use crate::error::invalid;
use crate::runner::{BenchRouter, Observed};
use crate::solver::check::CONTENDER_RECHECKS;
use crate::solver::{Body, Candidate, CompareFn};
use crate::{Check, Config, Device, Failure, FailureKind, Fault, Result, Solver, Solvers};

/// A data race that shows in one run of three escapes this many more runs once in a thousand times.
const WINNER_RECHECKS: usize = 16;
/// A run this long makes checks costly, and a data race escapes the fewer runs once in 40 times.
const SLOW_WINNER_MS: f64 = 100.0;
const SLOW_WINNER_RECHECKS: usize = 8;
/// With this many compilers, one can be spared for a witness that may not be needed.
const MANY_LANES: usize = 8;

/// Where witnesses come from.
pub(crate) struct WitnessSource<'a, 'j> {
    pub solvers: &'a Solvers<'a>,
    pub device: &'a Device,
    /// This is false for a candidate that is banned, or known to crash or hang.
    pub may_run: &'j dyn Fn(&Candidate<'_>) -> bool,
    /// In a range, the default's word alone would rule the others out at every size.
    pub needs_majority: bool,
}

/// What is known of the candidates that must give the same output.
#[derive(Default)]
pub(super) struct Group<'a> {
    /// Closures are never compared with the device's solvers.
    is_for_device: bool,
    variant: Config,
    /// This is set by the first run that has outputs.
    judge: Option<Judge<'a>>,
    chosen: Option<Vec<Candidate<'a>>>,
    /// The first of the chosen witnesses, as far as they have been submitted.
    submitted: Vec<Submitted<'a>>,
}

/// What a candidate's first run showed, with the hash of each output that was compared.
pub(super) struct Passed {
    pub check: Check,
    bits: Vec<u64>,
    /// How many runs have been checked since the first.
    rechecks: usize,
    /// The times of the checking runs, in milliseconds, until they are taken as samples.
    pub times: Vec<f32>,
}

fn bits_of(outputs: &[Observed]) -> Vec<u64> {
    outputs.iter().filter(|it| it.compare != crate::Compare::Nothing).map(|it| it.bits).collect()
}

impl<'a> Evaluator<'a, '_> {
    pub(super) fn hook(&self) -> Option<&'a CompareFn<'a>> {
        self.witness_source.as_ref()?.solvers.compare_hook()
    }

    fn group_of(&mut self, candidate: &Candidate<'_>) -> usize {
        let (is_for_device, variant) =
            (BenchRouter::is_for_device(candidate.solver), candidate.variant());
        let is_it = |it: &Group<'_>| it.is_for_device == is_for_device && it.variant == variant;
        self.groups.iter().position(is_it).unwrap_or_else(|| {
            self.groups.push(Group { is_for_device, variant, ..Group::default() });
            self.groups.len() - 1
        })
    }

    /// Starts to compile the witnesses that a candidate's check is sure to need. Nothing is timed
    /// before they are heard, so a bench with many compilers also starts a straggler's stand-in.
    pub(super) fn summon_witnesses(&mut self, submitted: &Submitted<'a>) {
        let candidate = &submitted.candidate;
        if candidate.solver.needs_gpu() && self.bench.of(submitted.id).lacks_reference() {
            let spares = usize::from(self.bench.lanes() >= MANY_LANES);
            self.witness(candidate, QUORUM + spares - 1);
        }
    }

    /// Returns a witness of a candidate's kind by its position, and submits it if need be.
    pub(super) fn witness(&mut self, like: &Candidate<'a>, at: usize) -> Option<Submitted<'a>> {
        let (group, source) = (self.group_of(like), self.witness_source.as_ref()?);
        let chosen = self.groups[group].chosen.get_or_insert_with(|| {
            let has_outputs =
                |it: &&Solver<'_>| !matches!(it.body, Body::Timed(_) | Body::Measured(_));
            // The request's filters are ignored, so that every request hears the same witnesses.
            let solvers = source.solvers.iter().filter(has_outputs);
            let is_for_device = BenchRouter::is_for_device(like.solver);
            let solvers = solvers.filter(|it| BenchRouter::is_for_device(it) == is_for_device);
            witnesses::choose(solvers, like, self.problem, source.device, source.may_run)
        });
        let wanted: Vec<_> = chosen.iter().take(at + 1).cloned().collect();
        for candidate in wanted.into_iter().skip(self.groups[group].submitted.len()) {
            let submitted = self.load(candidate);
            self.groups[group].submitted.push(submitted);
        }
        self.groups[group].submitted.get(at).cloned()
    }

    /// Has the bench keep a witness's outputs. Returns whether it ran and has any.
    pub(super) fn adopt(&mut self, witness: &Submitted<'a>) -> Result<bool> {
        let adopted = self.attempt(witness, |bench| bench.adopt(witness.id));
        let is_adopted = self.unless_fatal(witness, adopted)?.unwrap_or(false);
        if BenchRouter::is_for_device(witness.candidate.solver) {
            self.adopted_group = is_adopted.then(|| self.group_of(&witness.candidate));
        }
        Ok(is_adopted)
    }

    /// Returns a witness's outputs, unless it fails to run or has none.
    pub(super) fn testimony(&mut self, witness: &Submitted<'a>) -> Result<Option<Vec<Observed>>> {
        let outputs = self.observe(witness);
        Ok(self.unless_fatal(witness, outputs)?.ok().filter(|it| !it.is_empty()))
    }

    fn observe(&mut self, submitted: &Submitted<'a>) -> Result<Vec<Observed>, Fault> {
        let at = self.group_of(&submitted.candidate);
        let Group { is_for_device, judge, .. } = &self.groups[at];
        // The bench keeps one output at a time, which may be that of another variant.
        if *is_for_device
            && self.adopted_group != Some(at)
            && let Some(witness) = judge.as_ref().and_then(|it| it.adopted.clone())
            && !self.adopt(&witness)?
        {
            return Err(invalid!("{}: {} ran only once", self.problem, witness.candidate).into());
        }
        self.attempt(submitted, |bench| bench.observe(submitted.id))
    }

    /// Runs a candidate, and on the first occasion settles what its kind is compared with.
    fn observe_settled(&mut self, submitted: &Submitted<'a>) -> Result<Vec<Observed>, Fault> {
        let Submitted { id, candidate } = submitted;
        let (group, mut outputs) = (self.group_of(candidate), self.observe(submitted)?);
        while self.groups[group].judge.is_none() && !outputs.is_empty() {
            let mut judge = Judge::default();
            if self.bench.of(*id).lacks_reference() {
                judge = self.hear(candidate)?;
                outputs = self.observe(submitted)?;
            }
            let compared = outputs.iter().filter(|it| it.compare != crate::Compare::Nothing);
            let is_weak =
                compared.filter(|it| it.comparison.is_some()).any(|it| !it.is_informative());
            let shows_nothing = !outputs.iter().any(Observed::is_informative);
            // Another variant's verdicts rest on the inputs as they are.
            let is_first = self.groups.iter().all(|it| it.judge.is_none() || it.variant.is_empty());
            // The inputs that can be replaced run out, so the loop ends.
            if is_weak && is_first && self.bench.of(*id).randomise(shows_nothing)? {
                outputs = self.observe(submitted)?;
            } else {
                self.groups[group].judge = Some(judge);
            }
        }
        Ok(outputs)
    }

    fn judge(
        &mut self,
        candidate: &Candidate<'_>,
        outputs: &mut [Observed],
    ) -> Result<Check, Failure> {
        let group = self.group_of(candidate);
        match &self.groups[group].judge {
            Some(judge) => judge.verdict(candidate, outputs, self.hook()),
            None => Ok(Check::default()),
        }
    }

    /// Runs a candidate for the first time and checks its output.
    pub(super) fn check(&mut self, submitted: &Submitted<'a>) -> Result<Check, Fault> {
        let Submitted { id, candidate } = submitted;
        if let Some(passed) = self.passed.get(id) {
            return Ok(passed.check.clone());
        }
        let (check, bits) = if matches!(candidate.solver.body, Body::Measured(_)) {
            (self.attempt(submitted, |bench| bench.first_run(*id))?, Vec::new())
        } else {
            let mut outputs = self.observe_settled(submitted)?;
            (self.judge(candidate, &mut outputs)?, bits_of(&outputs))
        };
        let times = Vec::from_iter(self.bench.of(*id).observed_ms(*id));
        self.passed.insert(*id, Passed { check: check.clone(), bits, rechecks: 0, times });
        Ok(check)
    }

    /// Checks a candidate that may answer. If its author has not said whether it is deterministic,
    /// repeated runs show that.
    pub(super) fn check_contender(&mut self, submitted: &Submitted<'a>) -> Result<Check, Fault> {
        let is_declared = submitted.candidate.solver.declared_deterministic().is_some();
        self.recheck(submitted, if is_declared { 0 } else { CONTENDER_RECHECKS })
    }

    /// Checks a would-be winner often enough that a data race shows.
    pub(super) fn check_winner(
        &mut self,
        submitted: &Submitted<'a>,
        time_ms: f64,
    ) -> Result<Check, Fault> {
        let rechecks = match submitted.candidate.solver.is_built_in {
            true => CONTENDER_RECHECKS,
            false if time_ms > SLOW_WINNER_MS => SLOW_WINNER_RECHECKS,
            false => WINNER_RECHECKS,
        };
        self.recheck(submitted, rechecks)
    }

    /// Checks a candidate until `rechecks` runs have followed its first. Returns what all of them
    /// have shown together.
    fn recheck(&mut self, submitted: &Submitted<'a>, rechecks: usize) -> Result<Check, Fault> {
        let (Submitted { id, candidate }, mut check) = (submitted, self.check(submitted)?);
        let Some(passed) = self.passed.get(id).filter(|it| it.rechecks < rechecks) else {
            return Ok(check);
        };
        let (first_bits, runs) = (passed.bits.clone(), rechecks - passed.rechecks);
        let (mut same_bits, mut times) = (None, Vec::new());
        if matches!(candidate.solver.body, Body::Measured(_)) {
            same_bits = self
                .attempt(submitted, |bench| bench.recheck(*id, runs))
                .map_err(in_a_later_run)?;
        }
        for _ in (0..runs).filter(|_| !first_bits.is_empty()) {
            let mut outputs = self.observe(submitted).map_err(in_a_later_run)?;
            times.extend(self.bench.of(*id).observed_ms(*id));
            let later = self.judge(candidate, &mut outputs);
            let later = later.map_err(|failure| in_a_later_run(failure.into()))?;
            later.errors.into_iter().for_each(|errors| check.add_errors(errors));
            same_bits = Some(same_bits != Some(false) && bits_of(&outputs) == first_bits);
        }
        check.same_bits = check.same_bits.into_iter().chain(same_bits).min();
        self.passed.insert(*id, Passed { check: check.clone(), bits: first_bits, rechecks, times });
        Ok(check)
    }
}

fn in_a_later_run(mut fault: Fault) -> Fault {
    if let Fault::Candidate(Failure { kind: FailureKind::Wrong, message, .. }) = &mut fault {
        *message += ", though an earlier run was right";
    }
    fault
}
