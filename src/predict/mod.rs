//! Guesses and warm starts from the results of other problems.

pub(crate) mod guess;
pub(crate) mod hints;
mod model;
mod model_cache;
mod predictor_cache;

use self::model_cache::ModelCache;
use self::predictor_cache::PredictorCache;
use crate::Problem;
use crate::record::Record;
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
