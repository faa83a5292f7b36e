//! Reads the stores into predictors, and has them trained.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::PredictionContext;
use super::model_cache::Reading;
use crate::os::lock;
use crate::predict::model::{Lessons, Predictor, Timing, family, kind};
use crate::record::{Group, Record};
use crate::select::query::Query;
use crate::store::{Counted, Layers};
use crate::{FailureKind, Problem, Result};

/// Beyond this many rows, each direction, layout and type is read and learnt by itself.
const MAX_MIXED_ROWS: usize = 50_000;
/// Beyond this many, a predictor learns from an even sample of the problems.
const MAX_ROWS: usize = 250_000;
/// So few rows are read again after every change. More are not until the last reading has rested.
const FEW_ROWS: usize = 2000;
/// How many problems are read at a time, so that look-ups get their turn at the store.
const BATCH: usize = 256;

/// What the stores hold of one primitive on this device.
#[derive(Default)]
pub(crate) struct PredictorCache {
    /// For each store.
    census: Vec<Vec<Counted>>,
    rows: usize,
    /// By the kind of their problems. One that mixes kinds has an empty name.
    models: HashMap<String, Arc<TrainedModel>>,
    reading: Option<Reading>,
    /// This handle has written since the census.
    is_outdated: bool,
}

/// A predictor, and what it must not suggest.
pub(crate) struct TrainedModel {
    pub predictor: Predictor,
    /// The solvers and configs that gave a wrong output on any problem.
    wrong: HashSet<(Arc<str>, Option<Arc<str>>)>,
    /// How long the training took, once it is over.
    training: OnceLock<Duration>,
}

impl PredictorCache {
    /// The adviser for the scene's problem, and whether it has had its last word: it is trained,
    /// and knows all that the stores hold.
    pub fn consult(
        context: &PredictionContext<'_, '_>,
        awaits_training: bool,
    ) -> Result<(Arc<TrainedModel>, bool)> {
        let (layers, query) = (context.layers, context.query);
        let slot = context.models.predictors.slot(query);
        let mut cache = lock(&slot.content);
        cache.is_outdated |= !slot.take_written().is_empty();
        let mut is_behind = match &cache.reading {
            Some(reading) => cache.is_outdated || reading.is_behind(layers)?,
            None => true,
        };
        if is_behind && (cache.rows <= FEW_ROWS || cache.has_rested()) {
            (*cache, is_behind) = (Self::count(layers, query)?, false);
        }
        let (model, is_new) = cache.model(layers, query)?;
        drop(cache);
        if awaits_training || model.predictor.is_empty() {
            model.train(|| true);
        } else if is_new {
            let own = model.clone();
            let train = move || own.train(|| Arc::strong_count(&own) > 1);
            if let Err(error) = thread::Builder::new().name("finddb-training".into()).spawn(train) {
                log::warn!("cannot start a thread to train the predictor: {error}");
            }
        }
        let is_final = !is_behind && model.training.get().is_some();
        Ok((model, is_final))
    }

    fn count(layers: &Layers, query: &Query<'_>) -> Result<Self> {
        let mut reading = Reading::begin(layers)?;
        let census = layers.iter().map(|store| {
            store.census(
                |target| query.is_same_device(target),
                |name| query.admits_unregistered() || query.solvers.get(name).is_some(),
                |key| family(key) == family(query.problem.key()),
            )
        });
        let census = census.collect::<Result<Vec<_>>>()?;
        reading.end();
        let rows = rows_of(census.iter().flatten());
        Ok(Self { census, rows, reading: Some(reading), ..Self::default() })
    }

    fn has_rested(&self) -> bool {
        let trainings = self.models.values().map(|it| it.training.get().copied());
        let rested = |(reading, training): (&Reading, _)| reading.has_rested_from(training);
        self.reading.as_ref().zip(trainings.sum()).is_some_and(rested)
    }

    /// Also says whether it was made just now.
    fn model(&mut self, layers: &Layers, query: &Query<'_>) -> Result<(Arc<TrainedModel>, bool)> {
        let own_kind = || kind(query.problem.key()).filter(|_| self.rows > MAX_MIXED_ROWS);
        let name: String = own_kind().flat_map(|word| [word, "-"]).collect();
        if let Some(known) = self.models.get(&name) {
            return Ok((known.clone(), false));
        }
        let start = Instant::now();
        let mut problems: Vec<(&Counted, usize)> = Vec::new();
        for (layer, census) in self.census.iter().enumerate() {
            problems.extend(census.iter().map(|counted| (counted, layer)));
        }
        let is_alike = |(it, _): &(&Counted, _)| kind(&it.key).eq(own_kind());
        let mut most_rows = MAX_MIXED_ROWS;
        if !name.is_empty() && problems.iter().any(is_alike) {
            problems.retain(is_alike);
            most_rows = MAX_ROWS;
        }
        problems.sort_by_key(|(counted, _)| &counted.key);
        let step = rows_of(problems.iter().map(|it| it.0)).div_ceil(most_rows).max(1);
        let sample: Vec<_> = problems.chunk_by(|a, b| a.0.key == b.0.key).step_by(step).collect();

        let model = Arc::new(TrainedModel::read(layers, query, &sample)?);
        self.models.insert(name, model.clone());
        self.reading.iter_mut().for_each(|reading| reading.add(start.elapsed()));
        Ok((model, true))
    }
}

fn rows_of<'c>(problems: impl Iterator<Item = &'c Counted>) -> usize {
    problems.map(|it| it.rows as usize).sum()
}

impl TrainedModel {
    /// Each of `problems` lists the layers that have it.
    fn read(layers: &Layers, query: &Query<'_>, problems: &[&[(&Counted, usize)]]) -> Result<Self> {
        let (mut lessons, mut wrong) = (Lessons::default(), HashSet::default());
        for batch in problems.chunks(BATCH) {
            let mut records = Vec::new();
            for (layer, store) in layers.iter().enumerate() {
                let own = batch.iter().copied().flatten().filter(|it| it.1 == layer);
                records.push(store.records_of(own.map(|it| it.0))?.into_iter());
            }
            for copies in batch {
                let records: Vec<_> = copies.iter().filter_map(|it| records[it.1].next()).collect();
                let Ok(problem) = copies[0].0.key.parse::<Problem>() else { continue };
                let groups = current_groups(query, &records);
                let failed = groups.iter().flat_map(|group| &group.failed);
                let bad = failed.filter(|row| row.failure == Some(FailureKind::Wrong));
                wrong.extend(bad.map(|row| (row.solver.clone(), row.config.clone())));
                // A Find times two configs of a solver at most. An import may hold only a winner.
                let is_search = |it: &Group<'_>| it.shared.imported || it.timed.len() > 2;
                lessons.add(&problem, &timings(query, &groups), groups.iter().any(is_search));
            }
        }
        Ok(Self { predictor: lessons.finish(), wrong, training: OnceLock::new() })
    }

    fn train(&self, is_wanted: impl Fn() -> bool) {
        self.training.get_or_init(|| {
            let start = Instant::now();
            self.predictor.train(is_wanted);
            start.elapsed()
        });
    }

    pub fn was_wrong(&self, solver: &Arc<str>, config: Option<Arc<str>>) -> bool {
        !self.wrong.is_empty() && self.wrong.contains(&(solver.clone(), config))
    }
}

/// The rows of this device, of solvers that may answer, as they are today.
fn current_groups<'r>(query: &Query<'_>, records: &'r [Record]) -> Vec<Group<'r>> {
    let groups = records.iter().flat_map(Record::groups);
    let groups = groups.filter(|Group { shared, .. }| {
        query.is_same_device(&shared.target)
            && query.solvers.get(&shared.solver).map_or(query.admits_unregistered(), |solver| {
                [0, solver.fingerprint()].contains(&shared.fingerprint)
            })
    });
    groups.collect()
}

fn timings(query: &Query<'_>, groups: &[Group<'_>]) -> Vec<Timing> {
    let has_times = groups.iter().any(|group| !group.timed.is_empty());
    let mut timings = Vec::new();
    for group in groups {
        // MIOpen keeps a time and its config in separate files. Another tool's config cannot be
        // checked against a new problem, so that one is left out.
        let is_registered = query.solvers.get(&group.shared.solver).is_some();
        let own =
            groups.iter().filter(|it| is_registered && it.shared.solver == group.shared.solver);
        let loose_config = own.flat_map(|it| &it.untimed).find_map(|row| row.config.as_ref());
        let timed = group.timed.iter().filter_map(|it| Some((it.row, it.row.usable_time()?)));
        // A config that came without a time won somewhere, and any time says so.
        let untimed = group.untimed.iter().filter(|_| is_registered && !has_times);
        let failed = group.failed.iter().filter(|row| row.disqualifies());
        let rows = timed.chain(untimed.map(|&row| (row, 1.0)));
        let rows = rows.chain(failed.map(|&row| (row, f64::INFINITY)));
        timings.extend(rows.map(|(row, time_ms)| Timing {
            solver: row.solver.clone(),
            config: row.config.as_ref().or(loose_config).cloned(),
            time_ms,
            workspace: row.workspace,
            deterministic: row.deterministic,
        }));
    }
    timings
}
