//! Why a look-up gives the answer that it does, or none. Nothing here measures or writes.

mod assessment;
mod nearest;
mod obstacle;
mod origins;
mod range;

use serde::{Serialize, Serializer};

pub(super) use assessment::Assessment;
pub use nearest::{Difference, Nearest};
pub use origins::Origin;
pub(super) use range::Ranges;

use super::{Store, json};
use crate::{Answer, Problem, Result};

/// What a look-up would make of one problem, and why.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The problem's key.
    pub problem: String,
    /// The winner among the stored rows.
    #[serde(flatten, serialize_with = "json::answer")]
    pub answer: Option<Answer>,
    /// Whether a pin has chosen the answer.
    pub pinned: bool,
    /// The declared range whose other sizes give the answer, such as `n=1..4096`.
    pub range: Option<String>,
    /// What the first look-up of a process would do, in words.
    pub next_step: String,
    /// The solvers that apply, best first.
    pub solvers: Vec<Standing>,
    /// The candidates that would have won if nothing stood in their way, fastest first.
    pub passed_over: Vec<Standing>,
    /// The most alike problem that has rows, if this one has none on the device.
    pub nearest: Option<Nearest>,
    /// Each setting that bears on the look-up, by its name.
    #[serde(serialize_with = "as_map")]
    pub settings: Vec<(&'static str, Origin)>,
    /// Whether any row of the problem was made on this device.
    #[serde(skip)]
    pub has_rows: bool,
}

/// A solver's candidate, and what keeps it from answering.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// The solver's name.
    pub solver: String,
    /// The config's text, if there is a candidate.
    pub config: Option<String>,
    /// The candidate's time.
    pub time_ms: Option<f64>,
    /// What stands in its way, as a word such as `ban` or `workspace`.
    pub cause: Option<&'static str>,
    /// The same, as a phrase for people.
    pub message: Option<String>,
}

impl Standing {
    fn new(
        solver: &str,
        config: Option<String>,
        time_ms: Option<f64>,
        obstacle: Option<obstacle::Obstacle>,
    ) -> Self {
        let (cause, message) = obstacle.map(|it| (it.cause, it.message)).unzip();
        Self { solver: solver.to_owned(), config, time_ms, cause, message }
    }
}

impl Store {
    /// Explains each problem on the builder's device, under its settings.
    pub fn explain(&self, problems: &[Problem]) -> Result<Vec<Explanation>> {
        let (stores, archive) = (self.read_or_warn()?, self.archive()?);
        let db = self.handle(self.builder.clone(), &stores.files())?;
        let (places, mut explanations) = (origins::of_places(self, &db), Vec::new());
        let mut ranges = Ranges::new(&stores, &archive);
        for problem in problems {
            let found =
                Assessment::new(&db, &mut ranges, problem, &stores.records(problem.key())?)?;
            let settings = origins::of_settings(&self.given, db.settings(), problem)?;
            let settings = [settings, places.to_vec()].concat();
            explanations.push(Explanation { settings, ..found.explanation });
        }
        let unknown = problems
            .iter()
            .zip(&mut explanations)
            .filter(|(_, it)| !it.has_rows && it.range.is_none());
        let (asked, unknown): (Vec<_>, Vec<_>) = unknown.unzip();
        let found = nearest::nearest(&asked, &db.device().target, &stores.files())?;
        unknown.into_iter().zip(found).for_each(|(it, nearest)| it.nearest = nearest);
        Ok(explanations)
    }
}

fn as_map<S: Serializer>(pairs: &[(&str, Origin)], to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(pairs.iter().map(|(name, origin)| (name, origin)))
}
