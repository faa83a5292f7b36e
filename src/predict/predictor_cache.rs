//! Builds predictors from the stores, trains them and caches them.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::model_cache::StoreScan;
use super::{PredictionContext, configs_tried};
use crate::hash::stable_hash;
use crate::os::lock;
use crate::predict::model::{Observation, Predictor, PredictorBuilder, family, kind};
use crate::record::{Group, Measurement, Record};
use crate::select::query::Query;
use crate::store::{Counted, Layers};
use crate::{FailureKind, Problem, Result};

/// Above this many rows, each combination of direction, layout and type gets its own predictor, so
/// that a request reads only a part of a large store.
const MAX_MIXED_ROWS: usize = 50_000;
/// Above this many rows, a predictor uses an evenly spaced sample of the problems, which bounds its
/// memory and training time.
const MAX_ROWS: usize = 250_000;
/// A predictor learns from at most this many problems of one kind that were measured into the user
/// store. A host adds one with each new shape, and a guess takes time in proportion to their number.
const MAX_MEASURED: usize = 1 << 13;
/// At most this many kinds are remembered as having no rows.
const MAX_UNKNOWN_KINDS: usize = 1024;
/// Up to this many rows are cheap enough to reread after every change. Larger stores wait for the
/// backoff.
const FEW_ROWS: usize = 2000;
/// With more rows than this, a device learns only from its own, so that its siblings' rows cannot
/// crowd them out of the sample. The number is a judgement.
const ENOUGH_OWN_ROWS: usize = 10_000;
/// The number of problems read at a time, so that look-ups can use the store between batches.
const BATCH: usize = 256;

/// What the stores hold of one primitive on this device, and on its siblings if that is little.
#[derive(Default)]
pub(crate) struct PredictorCache {
    /// Each store's problems to learn from, with their row counts.
    census: Vec<Vec<Counted>>,
    /// The rows of all problems, including those that the census leaves out.
    rows: usize,
    /// The models by problem kind. A model of all kinds has the empty name.
    models: HashMap<String, Arc<TrainedModel>>,
    /// The kinds that have no rows, and so use the model of all kinds.
    unknown_kinds: HashSet<String>,
    scan: Option<StoreScan>,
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
    /// Returns the model for the context's problem, and whether the model is final: trained, and up
    /// to date with the stores.
    pub fn model_for(
        context: &PredictionContext<'_, '_>,
        awaits_training: bool,
    ) -> Result<(Arc<TrainedModel>, bool)> {
        let (layers, query) = (context.layers, context.query);
        let slot = context.models.predictors.slot(query);
        let mut cache = lock(&slot.content);
        cache.is_outdated |= !slot.take_written().is_empty();
        let mut is_behind = match &cache.scan {
            Some(scan) => cache.is_outdated || scan.is_behind(layers)?,
            None => true,
        };
        if is_behind && (cache.rows <= FEW_ROWS || cache.may_rescan()) {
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
        let mut scan = StoreScan::begin(layers)?;
        let census_of = |with_siblings: bool| -> Result<_> {
            let (mut census, mut rows) = (Vec::new(), 0);
            for (layer, store) in layers.iter().enumerate() {
                let mut sample = Sample::default();
                store.census(
                    |target| {
                        query.is_same_device(target) || (with_siblings && query.is_sibling(target))
                    },
                    |name| query.admits_unregistered() || query.solvers.get(name).is_some(),
                    |key| family(key) == family(query.problem.key()),
                    |counted| {
                        rows += counted.rows as usize;
                        sample.add(counted, layer == 0);
                    },
                )?;
                census.push(sample.finish());
            }
            Ok((census, rows))
        };
        let ((mut census, mut rows), mut has_siblings) = (census_of(false)?, false);
        for store in layers.iter() {
            has_siblings |= store.targets()?.iter().any(|target| query.is_sibling(target));
        }
        if has_siblings && rows <= ENOUGH_OWN_ROWS {
            (census, rows) = census_of(true)?;
        }
        scan.end();
        Ok(Self { census, rows, scan: Some(scan), ..Self::default() })
    }

    fn may_rescan(&self) -> bool {
        let trainings = self.models.values().map(|it| it.training.get().copied());
        let elapsed = |(scan, training): (&StoreScan, _)| scan.backoff_elapsed(training);
        self.scan.as_ref().zip(trainings.sum()).is_some_and(elapsed)
    }

    /// Returns the model for the query's kind of problem, and whether this call built it.
    fn model(&mut self, layers: &Layers, query: &Query<'_>) -> Result<(Arc<TrainedModel>, bool)> {
        let key = query.problem.key();
        let is_alike = |it: &Counted| kind(&it.key).eq(kind(key));
        let mut name = if self.rows > MAX_MIXED_ROWS { kind_name(key) } else { String::new() };
        if self.unknown_kinds.contains(&name) {
            name.clear();
        } else if !name.is_empty()
            && !self.models.contains_key(&name)
            && !self.census.iter().flatten().any(is_alike)
        {
            if self.unknown_kinds.len() >= MAX_UNKNOWN_KINDS {
                self.unknown_kinds.clear();
            }
            self.unknown_kinds.insert(std::mem::take(&mut name));
        }
        if let Some(known) = self.models.get(&name) {
            return Ok((known.clone(), false));
        }
        let start = Instant::now();
        let mut problems: Vec<(&Counted, usize)> = Vec::new();
        for (layer, census) in self.census.iter().enumerate() {
            problems.extend(census.iter().map(|counted| (counted, layer)));
        }
        problems.retain(|(it, _)| name.is_empty() || is_alike(it));
        let max_rows = if name.is_empty() { MAX_MIXED_ROWS } else { MAX_ROWS };
        problems.sort_by_key(|(counted, _)| &counted.key);
        let step = rows_of(problems.iter().map(|it| it.0)).div_ceil(max_rows).max(1);
        let sample: Vec<_> = problems.chunk_by(|a, b| a.0.key == b.0.key).step_by(step).collect();

        let model = Arc::new(TrainedModel::read(layers, query, &sample)?);
        self.models.insert(name, model.clone());
        self.scan.iter_mut().for_each(|scan| scan.add(start.elapsed()));
        Ok((model, true))
    }
}

/// The problems of one store that a predictor learns from.
#[derive(Default)]
struct Sample {
    /// Those that were imported or shipped, whose number no host adds to.
    given: Vec<Counted>,
    /// The others, by kind.
    measured: HashMap<String, Vec<Counted>>,
}

impl Sample {
    fn add(&mut self, counted: Counted, is_in_user_store: bool) {
        if counted.has_imported || !is_in_user_store {
            return self.given.push(counted);
        }
        let alike = self.measured.entry(kind_name(&counted.key)).or_default();
        alike.push(counted);
        if alike.len() >= 2 * MAX_MEASURED {
            Self::thin(alike);
        }
    }

    /// Keeps the problems with the most rows, so that a Search outlasts any number of Finds. Among
    /// equals a hash decides, which samples evenly and alike in each census.
    fn thin(alike: &mut Vec<Counted>) {
        if alike.len() > MAX_MEASURED {
            alike.sort_by_cached_key(|it| (Reverse(it.rows), stable_hash([&*it.key]) as u64));
            alike.truncate(MAX_MEASURED);
        }
    }

    fn finish(mut self) -> Vec<Counted> {
        self.measured.values_mut().for_each(Self::thin);
        self.given.extend(self.measured.into_values().flatten());
        self.given
    }
}

fn kind_name(key: &str) -> String {
    kind(key).flat_map(|word| [word, "-"]).collect()
}

fn rows_of<'c>(problems: impl Iterator<Item = &'c Counted>) -> usize {
    problems.map(|it| it.rows as usize).sum()
}

impl TrainedModel {
    /// Reads the rows into an untrained model. Each item of `problems` lists the layers that hold
    /// one problem.
    fn read(layers: &Layers, query: &Query<'_>, problems: &[&[(&Counted, usize)]]) -> Result<Self> {
        let (mut builder, mut wrong) = (PredictorBuilder::default(), HashSet::default());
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
                let is_sibling = groups.iter().any(|it| query.is_sibling(&it.shared.target));
                let was_searched = was_searched(&records, &groups);
                builder.add(&problem, &observations(query, &groups), was_searched, is_sibling);
            }
        }
        Ok(Self { predictor: builder.finish(), wrong, training: OnceLock::new() })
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

/// Whether any of a problem's groups comes from a Search. A Find times two configs of a solver at
/// most, and an import may hold only a winner.
pub(super) fn was_searched(records: &[Record], groups: &[Group<'_>]) -> bool {
    groups.iter().any(|it| it.shared.imported || configs_tried(records, it) > 2)
}

/// Returns one device's groups of rows for the current versions of the solvers that may answer. The
/// device is the request's if that has any, or else the sibling that is closest in size.
pub(super) fn current_groups<'r>(query: &Query<'_>, records: &'r [Record]) -> Vec<Group<'r>> {
    let has_own_rows = query.has_own_rows(records);
    let counts = |row: &Measurement| {
        query.learns_from(row) && !(has_own_rows && query.is_other_product(row))
    };
    let groups = records.iter().flat_map(|record| record.groups_of(counts));
    let groups = groups.filter(|Group { shared, .. }| {
        (query.is_same_device(&shared.target) || query.is_sibling(&shared.target))
            && query.solvers.get(&shared.solver).map_or(query.admits_unregistered(), |solver| {
                [0, solver.fingerprint()].contains(&shared.fingerprint)
            })
    });
    let mut groups: Vec<_> = groups.collect();
    let gap = |Group { shared, .. }: &Group<'_>| {
        let units = shared.target.units;
        query.is_sibling(&shared.target).then(|| (units.abs_diff(query.target.units), units))
    };
    let least = groups.iter().map(gap).min();
    groups.retain(|group| Some(gap(group)) == least);
    groups
}

pub(super) fn observations(query: &Query<'_>, groups: &[Group<'_>]) -> Vec<Observation> {
    let has_times = groups.iter().any(|group| !group.timed.is_empty());
    let mut observations = Vec::new();
    for group in groups {
        // MIOpen keeps a time and its config in separate files, so they are joined here. An
        // unregistered solver's config cannot be checked against a new problem, and is left out.
        let is_registered = query.solvers.get(&group.shared.solver).is_some();
        let own =
            groups.iter().filter(|it| is_registered && it.shared.solver == group.shared.solver);
        let untimed_config = own.flat_map(|it| &it.untimed).find_map(|row| row.config.as_ref());
        let timed = group.timed.iter().filter_map(|it| Some((it.row, it.row.cost()?)));
        // An imported config with no time was a winner, so any placeholder time marks it as the
        // best.
        let untimed = group.untimed.iter().filter(|_| is_registered && !has_times);
        let failed = group.failed.iter().filter(|row| row.disqualifies());
        let rows = timed.chain(untimed.map(|&row| (row, 1.0)));
        let rows = rows.chain(failed.map(|&row| (row, f64::INFINITY)));
        observations.extend(rows.map(|(row, time_ms)| Observation {
            solver: row.solver.clone(),
            config: row.config.as_ref().or(untimed_config).cloned(),
            time_ms,
            workspace: row.workspace,
            deterministic: row.deterministic,
        }));
    }
    observations
}

#[test]
fn a_crowd_of_finds_displaces_no_search_no_rare_kind_and_nothing_given() {
    let mut sample = Sample::default();
    sample.add(Counted::example("op:n=0", 24, false), true);
    sample.add(Counted::example("op:n=1,type=rare", 1, false), true);
    sample.add(Counted::example("op:n=2", 1, true), true);
    sample.add(Counted::example("op:n=3", 1, false), false);
    for size in 4..3 * MAX_MEASURED {
        sample.add(Counted::example(&format!("op:n={size}"), 2, false), true);
    }
    let kept = sample.finish();
    assert_eq!(kept.len(), MAX_MEASURED + 3);
    assert_eq!(kept.iter().filter(|it| it.rows != 2).count(), 4);
}
