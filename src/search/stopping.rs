//! Weighs what a proposal may gain against the time that it takes, so that a Search with no count
//! of its own ends when the gain left is not worth the time.

use std::time::Duration;

use super::evaluator::Evaluator;
use super::solver_search::SolverSearch;
use super::strategy::expected_improvement;
use crate::runner::Readiness;
use crate::solver::Candidate;
use crate::{Problem, Result};

/// A proposal must promise this gain, times its cost as a share of the time spent so far. The price
/// is relative, so that slow compilers and long kernels get winners as good as quick ones do.
const GAIN_PER_DOUBLING: f64 = 0.02;
/// This much is added to the seconds spent, so that the first proposals are not priced out.
const HEAD_START: f64 = 1.0;
/// A Search that can use up its count in this many seconds does so. A warm one gets less, since it
/// is usually one of many.
const CHEAP_COLD: f64 = 2.0;
const CHEAP_WARM: f64 = 0.1;
/// A model that has seen fewer configs than this knows too little to end a Search.
const MIN_COLD: u64 = 20;
const MIN_WARM: u64 = 8;
/// This many seconds are added to each cost, for the proposal itself and for storing its result.
const LEAST_COST: f64 = 0.001;
/// Until a solver has a model, the logarithm of its next time is taken to lie this far from its
/// best. The narrow spread is for a best that a cost model or a hint has chosen.
const WIDE_SPREAD: f32 = 0.7;
const NARROW_SPREAD: f32 = 0.15;
/// The spread that remains once it has a model. A built-in solver also has a cost model.
const DOUBT: f32 = 0.15;
const BUILT_IN_DOUBT: f32 = 0.025;
/// The last few compilations are given up once they have taken this many times the usual time.
const STRAGGLER_FACTOR: u32 = 2;
pub(super) const MIN_STRAGGLER: Duration = Duration::from_secs(1);

/// Which of its problem's turns in a list a Search is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Turn {
    #[default]
    Only,
    /// The Search times what is compiled, and leaves the compilers working for its last turn.
    First,
    Last,
}

/// What a Search needs to know to decide for itself when to end.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Thrift {
    pub turn: Turn,
    pub race: Option<Race>,
}

/// What stands for the Search once this device has searched a problem of nearly the same size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Race {
    Full,
    /// A host's call is waiting, so only the likeliest few are timed, and none of them twice.
    Short,
}

impl Race {
    /// How many configs it tries besides the defaults.
    pub fn proposals(self) -> u64 {
        match self {
            Self::Full => 12,
            Self::Short => 3,
        }
    }
}

/// The candidate that a solver would propose next.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Offer {
    NotWorthwhile,
    Compiled,
    /// It must be compiled first, or nothing is known of its code.
    Other,
}

/// What the Search has spent, and the state of its queue.
pub(super) struct Prices {
    pub thrift: Thrift,
    pub is_warm: bool,
    /// Seconds on the bench so far, and for each further candidate.
    pub spent: f64,
    pub run: f64,
    pub lanes: usize,
    /// How long ago the latest compilation that the Search waits for began, if there is one. A new
    /// one puts off the end of the Search by as much.
    pub youngest: Option<Duration>,
    /// How many more candidates the count allows.
    pub left: u64,
    /// How many candidates have been measured or proposed, in this call or earlier.
    pub tried: u64,
    pub solvers: u64,
    pub best: f64,
    /// No candidate may wait for a compiler.
    pub only_compiled: bool,
}

impl Prices {
    /// The seconds that a candidate adds to the Search.
    fn cost(&self, readiness: Readiness, may_compile: bool) -> f64 {
        match readiness {
            Readiness::Underway | Readiness::Missing(_) if self.only_compiled => f64::INFINITY,
            Readiness::Missing(_) if !may_compile => f64::INFINITY,
            Readiness::Missing(time) => {
                let delay = self.youngest.map_or(time, |age| age.min(time)).as_secs_f64();
                self.run + time.as_secs_f64() / self.lanes as f64 + delay
            }
            _ => self.run,
        }
    }

    /// Has a solver choose its next proposal by gain for cost, and judges that choice. `pending` of
    /// its proposals have no result yet.
    pub fn offer<'a>(
        &self,
        evaluator: &mut Evaluator<'a, '_>,
        search: &mut SolverSearch<'a>,
        (problem, workspace_limit): (&Problem, u64),
        pending: u64,
    ) -> Result<Offer> {
        // Without the favourite's code, what is compiled may be no more than the witnesses.
        if self.thrift.race.is_some()
            && let Some(favourite) = search.favourite.take()
            && matches!(evaluator.bench.readiness(&favourite), Readiness::Missing(_))
        {
            search.shares_code = Some(false);
        }
        let mut prefer = |search: &mut SolverSearch<'a>, cost: &dyn Fn(Readiness) -> f64| {
            let mut readiness = |it: &Candidate<'a>| evaluator.bench.readiness(it);
            let relative = |seconds| (seconds + LEAST_COST) / (self.run + LEAST_COST);
            let preferred =
                search.prefer(problem, workspace_limit, &mut |it| relative(cost(readiness(it))));
            preferred.map(|it| it.as_ref().map(readiness))
        };
        // A solver that compiles each size into its code has nothing compiled to race.
        if self.thrift.race.is_some() && search.shares_code.is_none() {
            let cheapest = prefer(search, &|it| self.cost(it, false))?;
            search.shares_code = Some(!matches!(cheapest, Some(Readiness::Missing(_))));
        }
        let may_compile = search.shares_code != Some(true) && self.thrift.turn != Turn::Last;
        let cost = |it| self.cost(it, may_compile);
        let judge = |search: &mut SolverSearch<'a>, readiness| match readiness {
            None => Offer::Other,
            Some(it) if !self.is_worthwhile(search, it, cost(it), pending) => Offer::NotWorthwhile,
            Some(Readiness::Ready) => Offer::Compiled,
            Some(_) => Offer::Other,
        };
        let is_new = |it| matches!(it, Readiness::Missing(_));
        let preferred = prefer(search, &cost)?;
        let offer = judge(search, preferred);
        if offer != Offer::NotWorthwhile
            || preferred.is_some_and(is_new)
            || !may_compile
            || self.only_compiled
        {
            return Ok(offer);
        }
        let novelty = prefer(search, &|it| if is_new(it) { self.run } else { f64::INFINITY })?;
        Ok(judge(search, novelty))
    }

    fn is_worthwhile(
        &self,
        search: &mut SolverSearch<'_>,
        readiness: Readiness,
        cost: f64,
        pending: u64,
    ) -> bool {
        if self.thrift.race == Some(Race::Short) {
            return self.tried < self.solvers + Race::Short.proposals() + search.failures;
        }
        let (allowance, least) =
            if self.is_warm { (CHEAP_WARM, MIN_WARM) } else { (CHEAP_COLD, MIN_COLD) };
        if self.spent + cost * self.left as f64 <= allowance {
            return true;
        }
        let is_race_over =
            self.thrift.race.is_some_and(|it| self.tried >= self.solvers + it.proposals())
                && self.best.is_finite();
        let least_gain = GAIN_PER_DOUBLING * cost / (self.spent + HEAD_START);
        cost.is_finite()
            && !is_race_over
            && (self.tried < least || self.gain(search, readiness, pending) >= least_gain)
    }

    /// The share of the best time that a solver's next proposal is expected to save.
    fn gain(&self, search: &mut SolverSearch<'_>, readiness: Readiness, pending: u64) -> f64 {
        let explorer = search.explorer.as_mut().filter(|_| self.best.is_finite());
        let Some(explorer) = explorer else { return 1.0 };
        let modelled = explorer.expected_gain(self.best).filter(|gain| gain.is_finite());
        let own = search.best_cost(u64::MAX);
        let lead = if own.is_finite() { (self.best / own).ln() as f32 } else { 0.0 };
        // Each blind try raises the bar for the next, and narrows the gap that is left.
        let blind = |spread, tries: u64| {
            f64::from(expected_improvement(lead, spread)) / ((1 + tries) as f64).powi(2)
        };
        let is_built_in = search.solver.is_built_in;
        let Some(modelled) = modelled else {
            let is_informed = is_built_in || (search.is_warm && search.results > 1);
            return blind(if is_informed { NARROW_SPREAD } else { WIDE_SPREAD }, pending);
        };
        // Hints share their blind spots, which a list would hand down from problem to problem. So
        // a model is never believed in full, least of all about code that no problem has tried.
        let tries = match readiness {
            Readiness::Missing(_) => search.novelties,
            _ => search.results + pending,
        };
        modelled.max(blind(if is_built_in { BUILT_IN_DOUBT } else { DOUBT }, tries))
    }
}

/// Whether to give up on the compilations that are left, which have taken `ages`. `waits` holds how
/// long each measured candidate took to get its turn.
pub(super) fn are_stragglers(ages: &[Duration], waits: &mut [Duration]) -> bool {
    if ages.is_empty() || 4 * ages.len() > waits.len() {
        return false;
    }
    let usual = *waits.select_nth_unstable(waits.len() / 2).1;
    ages.iter().all(|&age| age > MIN_STRAGGLER.max(STRAGGLER_FACTOR * usual))
}
