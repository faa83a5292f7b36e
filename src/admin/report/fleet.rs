//! The figures of a report by device, toolchain and solver, which imported results have too.

use std::collections::{BTreeMap, BTreeSet};

use crate::admin::archive::{Archive, rows, without};
use crate::admin::inspect::diff::USUAL_THRESHOLD;
use crate::admin::{Comparison, Diff};
use crate::record::Record;
use crate::{Answer, Target};

/// How many problems are listed for their winner's lead.
const MAX_LEADS: usize = 20;

/// The results on each device under each toolchain, which is called a release here.
#[derive(Default)]
pub(super) struct Fleet {
    pub releases: BTreeMap<Target, Release>,
    /// The figures for each pair of releases that have timed the same problems.
    pub pairs: BTreeMap<(Target, Target), Comparison>,
    /// The problems whose winner is furthest ahead of the next solver, the furthest first.
    pub leads: Vec<Lead>,
}

#[derive(Default)]
pub(super) struct Release {
    pub problems: usize,
    pub measurements: usize,
    /// The problems for which several solvers have a config and none has a time.
    pub undecided: usize,
    /// The runs that its imported rows came in.
    pub imports: BTreeSet<u64>,
    pub last_date: Option<i64>,
    pub solvers: BTreeMap<String, Share>,
}

/// What one solver means to a release.
#[derive(Default)]
pub(super) struct Share {
    /// The problems that it can answer.
    pub offers: usize,
    pub wins: usize,
    /// The wins for which no other solver has an answer.
    pub alone: usize,
    /// The runner-up's time over this solver's, for each of its wins that has both.
    pub leads: Vec<f64>,
}

pub(super) struct Lead {
    pub key: String,
    pub device: String,
    pub winner: Answer,
    pub ratio: f64,
}

impl Fleet {
    pub fn add(&mut self, archive: &Archive, key: &str, records: &[Record]) {
        let release_of = |it: &Target| Target::new(&it.arch, it.units, &it.toolchain);
        let targets: BTreeSet<_> = rows(records).map(|row| &row.target).collect();
        let targets: BTreeSet<_> = targets.into_iter().map(|it| release_of(it)).collect();
        let mut timed: Vec<(&Target, Answer)> = Vec::new();
        for target in &targets {
            let own =
                without(records, |row| targets.len() > 1 && release_of(&row.target) != *target);
            let release = self.releases.entry(target.clone()).or_default();
            release.problems += 1;
            for row in rows(&own) {
                release.measurements += 1;
                release.imports.extend(row.imported.then_some(row.id.run));
                release.last_date = release.last_date.max(row.date);
            }
            let Some(winner) = archive.best(&target.bare(), &own).answer else { continue };
            if let Some(ratio) = release.count(&winner) {
                let (key, device) = (key.to_owned(), target.device_name());
                let at = self.leads.partition_point(|it| it.ratio >= ratio);
                self.leads.insert(at, Lead { key, device, winner: winner.clone(), ratio });
                self.leads.truncate(MAX_LEADS);
            }
            if winner.time_ms().is_some() {
                for (other, old) in &timed {
                    let pair = [Some(old.clone()), Some(winner.clone())];
                    let diff = Diff::new(key, String::new(), pair, USUAL_THRESHOLD);
                    self.pairs.entry(((*other).clone(), target.clone())).or_default().count(&diff);
                }
                timed.push((target, winner));
            }
        }
    }
}

impl Release {
    /// Counts a problem's ranking, and returns the runner-up's time over the winner's.
    fn count(&mut self, winner: &Answer) -> Option<f64> {
        for solver in winner.ranking() {
            self.solvers.entry(solver.to_owned()).or_default().offers += 1;
        }
        let (share, runner_up) = (self.solvers.get_mut(winner.solver())?, winner.runner_up());
        if winner.time_ms().is_none() && runner_up.is_some() {
            self.undecided += 1;
            return None;
        }
        share.wins += 1;
        share.alone += usize::from(runner_up.is_none());
        let ratio = runner_up?.cost()? / winner.cost()?;
        share.leads.push(ratio);
        Some(ratio)
    }
}
