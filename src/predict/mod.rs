//! Guesses and warm starts from the results of other problems.

pub(crate) mod guess;
pub(crate) mod hints;
mod model;
mod model_cache;
mod predictor_cache;
mod priors;

#[cfg(feature = "formats")]
pub(crate) use self::model::family;
use self::model_cache::ModelCache;
use self::predictor_cache::PredictorCache;
use crate::Problem;
use crate::record::{Group, Record};
use crate::select::query::Query;
use crate::select::ranking::Ranking;
use crate::select::status::FindStatus;
use crate::store::Layers;

/// The indexes and predictors that a handle has built from its stores, kept between requests.
#[derive(Default)]
pub(crate) struct Models {
    relatives: ModelCache<hints::ProblemIndex>,
    predictors: ModelCache<PredictorCache>,
}

impl Models {
    /// Notes that the handle has changed a problem's rows. Returns whether guesses may change.
    pub fn note_written(&self, problem: &Problem) -> bool {
        self.relatives.note(problem);
        self.predictors.note(problem)
    }
}

/// The stores to learn from, and what they hold for the problem that was asked about.
#[derive(Clone, Copy)]
pub(crate) struct PredictionContext<'a, 'r> {
    pub layers: &'r Layers,
    pub models: &'r Models,
    pub query: &'r Query<'a>,
    pub records: &'r [Record],
    pub ranking: &'r Ranking<'a, 'r>,
    pub status: &'r FindStatus<'a, 'r>,
}

/// Returns how many configs a group's winner was chosen from. A pack or a pruned store may have kept
/// only the winner of a Search, but its verdict still has the count.
fn configs_tried(records: &[Record], group: &Group<'_>) -> usize {
    let row = group.shared;
    let verdicts = records.iter().flat_map(|record| &record.verdicts).map(|(_, verdict)| verdict);
    let searches = verdicts.filter(|it| it.target == *row.target).flat_map(|it| &it.searches);
    let own =
        searches.filter(|it| (&*it.solver, it.fingerprint) == (&*row.solver, row.fingerprint));
    own.map(|search| search.results as usize).fold(group.timed.len(), usize::max)
}
