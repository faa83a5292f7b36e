//! The figures of a report.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use itertools::Itertools;

use super::fleet::Fleet;
use crate::admin::archive::{Archive, Best, rows};
use crate::admin::gain;
use crate::outcome::median;
use crate::record::{Measurement, Record, stored_text};
use crate::{Answer, Backend, Config, Device, FailureKind, Target};

/// With fewer imported configs than this, their median says nothing.
const MIN_FOR_MEDIAN: usize = 5;

/// The totals of all problems, and the studies of the top ones.
#[derive(Default)]
pub(super) struct Findings {
    pub studies: Vec<Study>,
    /// How many studies there were, before [`keep_top`](Self::keep_top).
    pub studied: usize,
    pub fleet: Fleet,
    pub problems: usize,
    pub candidates: usize,
    /// The gains over a measured baseline, which leaves out those over a median.
    pub gains: Vec<f64>,
    pub failures: BTreeMap<(Arc<str>, FailureKind), Failures>,
}

/// The failures of one kind and solver.
pub(super) struct Failures {
    pub count: usize,
    pub problem: String,
    pub example: Measurement,
}

/// One problem on one device.
pub(super) struct Study {
    pub key: String,
    pub device: Target,
    pub winner: Option<Answer>,
    pub baseline: Option<(Baseline, f64)>,
    /// A ban or a pin on the winning solver may have kept the baseline out of the running.
    is_overruled: bool,
    /// Each candidate once, in the order in which they were first tried.
    pub trials: Vec<Trial>,
}

/// Which config of the winning solver a gain is over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Baseline {
    Default,
    /// The solver is not at hand, but a Search starts with its default.
    First,
    /// Imported results name no default.
    Median,
}

pub(super) struct Trial {
    /// The row that speaks for the candidate.
    pub row: Measurement,
    /// Under an objective, this is the time that the candidate needs for the winner's work.
    pub time_ms: Option<f64>,
}

/// How the times of one solver's configs vary with one parameter.
pub(super) struct Effect {
    pub parameter: String,
    /// Numbers in rising order, then the rest.
    pub levels: Vec<Level>,
}

/// The timed configs that have one value of a parameter.
pub(super) struct Level {
    pub value: String,
    pub count: usize,
    pub best_ms: f64,
    pub median_ms: f64,
}

impl Findings {
    pub fn add(&mut self, archive: &Archive, key: &str, records: &[Record]) {
        let bests = archive.bests(records);
        self.problems += usize::from(!bests.is_empty());
        self.fleet.add(archive, key, records);
        let current = archive.current(records);
        for Best { device, answer: winner, is_outdated, .. } in bests {
            let ms_per_cost = winner.as_ref().and_then(|it| Some(it.time_ms()? / it.cost()?));
            let rows = if is_outdated { records } else { &current };
            let trials = trials(&device, rows, ms_per_cost.unwrap_or(1.0));
            let solver = winner.as_ref().map(Answer::solver);
            let mut rules = records.iter().flat_map(|record| &record.rules);
            let is_overruled = rules.any(|(_, rule)| Some(&*rule.solver) == solver);
            let key = key.to_owned();
            let mut study = Study { key, device, winner, baseline: None, is_overruled, trials };
            study.baseline = Self::baseline(archive, &study);
            self.count(&study);
            // Another tool's winners come with no trace of its search.
            if study.baseline.is_some() || study.trials.iter().any(|it| !it.row.imported) {
                self.studied += 1;
                self.studies.push(study);
            }
        }
    }

    /// Leaves the studies with the largest gains, and then those with the most candidates.
    pub fn keep_top(&mut self, top: usize) {
        let gain = |study: &Study| study.gain().unwrap_or(0.0);
        (self.studies)
            .sort_by(|a, b| gain(b).total_cmp(&gain(a)).then(b.trials.len().cmp(&a.trials.len())));
        self.studies.truncate(top);
    }

    fn count(&mut self, study: &Study) {
        self.candidates += study.trials.len();
        let is_measured = study.baseline.is_some_and(|(kind, _)| kind != Baseline::Median);
        self.gains.extend(study.gain().filter(|_| is_measured));
        for Trial { row, .. } in &study.trials {
            let Some(kind) = row.failure else { continue };
            let first = || Failures { count: 0, problem: study.key.clone(), example: row.clone() };
            self.failures.entry((row.solver.clone(), kind)).or_insert_with(first).count += 1;
        }
    }

    fn baseline(archive: &Archive, study: &Study) -> Option<(Baseline, f64)> {
        let solver = study.winner.as_ref()?.solver();
        let own = || study.trials.iter().filter(|trial| *trial.row.solver == *solver);
        let Some(first) = own().find(|trial| !trial.row.imported) else {
            let mut times: Vec<_> = own().filter_map(|trial| trial.time_ms).collect();
            let median = median(&mut times)?;
            return (times.len() >= MIN_FOR_MEDIAN).then_some((Baseline::Median, median));
        };
        let default = archive.known.get(solver).and_then(|solver| {
            let device = Device::new(Backend::Recorded, study.device.clone());
            let config = solver.space_for(&study.key.parse().ok()?, &device).default_config();
            let text = Some(stored_text(&config.ok()?));
            own().find(|trial| !trial.row.imported && trial.row.config == text)
        });
        match default {
            Some(default) => Some((Baseline::Default, default.time_ms?)),
            None => Some((Baseline::First, first.time_ms?)),
        }
    }
}

fn trials(device: &Target, records: &[Record], ms_per_cost: f64) -> Vec<Trial> {
    fn candidate(row: &Measurement) -> impl Eq + std::hash::Hash {
        (&row.target, &row.solver, row.fingerprint, row.imported, &row.config)
    }
    let is_here =
        |row: &&Measurement| (&row.target.arch, row.target.units) == (&device.arch, device.units);
    let mut speakers = HashMap::new();
    for group in records.iter().flat_map(Record::groups).filter(|it| is_here(&it.shared)) {
        let rows = group.untimed.into_iter().chain(group.failed);
        let rows = rows.chain(group.timed.iter().map(|standing| standing.row));
        speakers.extend(rows.map(|row| (candidate(row), row)));
    }

    let mut rows: Vec<_> = rows(records).filter(is_here).collect();
    let mut starts = HashMap::new();
    for row in &rows {
        let start = starts.entry(row.id.run).or_insert(row.date);
        *start = row.date.min(*start);
    }
    rows.sort_by_key(|row| (starts[&row.id.run], row.id));
    let firsts = rows.into_iter().filter_map(|row| speakers.remove(&candidate(row)));
    let time =
        |row: &Measurement| Some(row.cost()? * row.terms().score.map_or(1.0, |_| ms_per_cost));
    firsts.map(|row| Trial { row: row.clone(), time_ms: time(row) }).collect()
}

impl Study {
    pub fn time_ms(&self) -> Option<f64> {
        self.winner.as_ref()?.time_ms()
    }

    pub fn gain(&self) -> Option<f64> {
        Some(gain::ratio(self.baseline?.1, self.time_ms()?, !self.is_overruled))
    }

    /// Fastest first.
    pub fn solvers(&self) -> Vec<&str> {
        let time = |trial: &Trial| trial.time_ms.unwrap_or(f64::INFINITY);
        let trials = self.trials.iter().sorted_by(|a, b| time(a).total_cmp(&time(b)));
        trials.map(|it| &*it.row.solver).unique().collect()
    }

    /// The parameters that took several values, the weightiest first.
    pub fn effects(&self, solver: &str) -> Vec<Effect> {
        let mut times: BTreeMap<String, BTreeMap<String, Vec<f64>>> = BTreeMap::new();
        for Trial { row, time_ms } in self.trials.iter().filter(|it| *it.row.solver == *solver) {
            let (Some(text), Some(ms)) = (&row.config, time_ms) else { continue };
            for (name, value) in Config::from_text(text).iter() {
                let levels = times.entry(name.to_owned()).or_default();
                levels.entry(value.to_string()).or_default().push(*ms);
            }
        }
        times.retain(|_, levels| levels.len() > 1);
        let effects = times.into_iter().map(Effect::new);
        effects.sorted_by(|a, b| b.weight().total_cmp(&a.weight())).collect()
    }
}

impl Effect {
    fn new((parameter, times): (String, BTreeMap<String, Vec<f64>>)) -> Self {
        let level = |(value, mut times): (_, Vec<f64>)| Level {
            value,
            count: times.len(),
            best_ms: times.iter().copied().fold(f64::INFINITY, f64::min),
            median_ms: median(&mut times).unwrap_or_default(),
        };
        let mut levels: Vec<_> = times.into_iter().map(level).collect();
        let number = |level: &Level| level.value.parse().unwrap_or(f64::INFINITY);
        levels.sort_by(|a, b| f64::total_cmp(&number(a), &number(b)));
        Self { parameter, levels }
    }

    /// How much slower the best config is with the worst value than with the best.
    pub fn weight(&self) -> f64 {
        let bests = || self.levels.iter().map(|level| level.best_ms);
        bests().fold(0.0, f64::max) / bests().fold(f64::INFINITY, f64::min)
    }
}
