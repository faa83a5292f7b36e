//! Winners among stored rows alone, for any device and with no hardware.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use crate::record::{Measurement, Record, RowId};
use crate::select::query::Query;
use crate::select::ranking::Ranking;
use crate::{Answer, Backend, Device, Problem, Result, Settings, Solvers, Target};

/// Ranks rows as a look-up on a recorded target does, without building any solver's space.
pub(crate) struct Archive {
    /// The solvers whose current versions are at hand.
    pub known: Solvers<'static>,
    /// Only registered solvers look at the problem, so any problem will do here.
    problem: Problem,
}

/// The best that is stored for one problem on one device.
pub(crate) struct Best {
    pub device: Target,
    /// `None` if every candidate failed or is banned.
    pub answer: Option<Answer>,
    pub row: Option<RowId>,
    pub is_pinned: bool,
    /// Only earlier versions of the solvers have an answer, so a look-up would miss.
    pub is_outdated: bool,
}

impl Archive {
    pub fn new(known: Solvers<'static>) -> Result<Self> {
        Ok(Self { known, problem: "any:".parse()? })
    }

    /// The best for each device that has rows.
    pub fn bests(&self, records: &[Record]) -> Vec<Best> {
        let devices: BTreeSet<_> =
            rows(records).map(|it| (&it.target.arch, it.target.units)).collect();
        let best = |(arch, units): (&String, _)| self.best(&Target::new(arch, units, ""), records);
        devices.into_iter().map(best).collect()
    }

    pub fn best(&self, device: &Target, records: &[Record]) -> Best {
        let best = self.rank(device, &self.current(records));
        if best.answer.is_some() {
            return best;
        }
        let earlier = self.rank(device, records);
        Best { is_outdated: earlier.answer.is_some(), ..earlier }
    }

    /// The records without their [`outdated`](Self::outdated) rows.
    pub fn current<'r>(&self, records: &'r [Record]) -> Cow<'r, [Record]> {
        let outdated = self.outdated(records);
        without(records, |row| outdated.contains(&row.id))
    }

    /// The rows of solvers that have changed since. If a solver is not at hand, its
    /// current version is taken to be the one that the device's verdicts name.
    pub fn outdated(&self, records: &[Record]) -> HashSet<RowId> {
        fn solver_on_device(row: &Measurement) -> (&str, &str, u32) {
            (&row.solver, &row.target.arch, row.target.units)
        }
        let finalists = finalists(records);
        let mut named: HashMap<_, Vec<u64>> = HashMap::new();
        for row in rows(records).filter(|row| row.fingerprint != 0 && finalists.contains(&row.id)) {
            named.entry(solver_on_device(row)).or_default().push(row.fingerprint);
        }
        let is_current = |row: &Measurement| match self.known.get(&row.solver) {
            Some(solver) => solver.differs_only_in_options(row.fingerprint),
            None => {
                named.get(&solver_on_device(row)).is_none_or(|it| it.contains(&row.fingerprint))
            }
        };
        let outdated = rows(records).filter(|row| row.fingerprint != 0 && !is_current(row));
        outdated.map(|row| row.id).collect()
    }

    fn rank(&self, target: &Target, records: &[Record]) -> Best {
        let device = Device::new(Backend::Recorded, target.clone());
        let (no_solvers, settings) = (Solvers::new(), Settings::new());
        let query = Query::new(&self.problem, &device, &no_solvers, &settings);
        let ranking = Ranking::new(&query, records);
        let winner = ranking.winner();
        Best {
            device: target.clone(),
            answer: ranking.answer(),
            row: winner.and_then(|pick| pick.row).map(|row| row.id),
            is_pinned: winner.is_some_and(|pick| pick.pin.is_some()),
            is_outdated: false,
        }
    }
}

/// Returns the records without the unwanted rows. They are copied only if there are any.
pub(super) fn without(
    records: &[Record],
    is_unwanted: impl Fn(&Measurement) -> bool,
) -> Cow<'_, [Record]> {
    let mut kept = Cow::Borrowed(records);
    if rows(records).any(&is_unwanted) {
        kept.to_mut().iter_mut().for_each(|it| it.measurements.retain(|row| !is_unwanted(row)));
    }
    kept
}

/// The rows that a verdict lists.
pub(super) fn finalists(records: &[Record]) -> HashSet<RowId> {
    let verdicts = records.iter().flat_map(|record| &record.verdicts);
    verdicts.flat_map(|(_, verdict)| &verdict.finalists).map(|it| it.row).collect()
}

/// The measurements of all the layers.
pub(super) fn rows(records: &[Record]) -> impl Iterator<Item = &Measurement> + Clone {
    records.iter().flat_map(|record| &record.measurements)
}
