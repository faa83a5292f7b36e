//! Works out which version of each solver will ship, so that no other version's rows count.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::{Itertools, join};

use super::Store;
use super::archive::{finalists, rows, without};
use crate::error::{Result, invalid, require};
use crate::predict::family;
use crate::record::{Measurement, Record};
use crate::store::{Store as File, each_problem};
use crate::{Solver, Solvers, Target};

/// Tells the rows of the version that will ship from those of other versions. That version is the
/// one at hand, or else the one that the caller has named, or else the newest in the stores.
pub(super) struct Shipping {
    at_hand: Solvers<'static>,
    named: HashSet<String>,
    /// The other versions of the solvers that are not at hand.
    outdated: HashSet<VersionId>,
}

/// A family of problems, a solver and the part of its fingerprint that kernel options leave alone.
/// Solvers of two families may have one name and nothing else in common.
type VersionId = (String, String, u32);

/// What the stores show of one version of a solver.
#[derive(Default)]
struct Version {
    label: Option<String>,
    devices: BTreeSet<Target>,
    first_date: Option<i64>,
    /// The numbers of problems that it has rows for, and of those where another has replaced it.
    problems: usize,
    replaced: usize,
}

impl Store {
    /// Names the version of a solver that will ship, as the host gives it to
    /// [`Solver::version`]. [`coverage`](Self::coverage), [`stale`](Self::stale) and
    /// [`prune`](Self::prune) need this only for a solver that the builder lacks.
    #[must_use]
    pub fn solver_version(mut self, solver: &str, version: &str) -> Self {
        self.versions.push((solver.to_owned(), version.to_owned()));
        self
    }

    pub(super) fn shipping(&self, files: &[&File]) -> Result<Shipping> {
        let at_hand = self.known_solvers();
        let mut stored: Vec<(String, u32)> = Vec::new();
        for file in files.iter().rev() {
            stored.extend(file.fingerprints()?.into_iter().map(|it| (it.0, version_of(it.1))));
        }
        let mut named = HashMap::new();
        for (label, version) in &self.versions {
            let mut names = stored.iter().map(|it| &it.0);
            let name = names.find(|name| Solver::is_called(name, label));
            let name = name.ok_or_else(|| invalid!("the stores have no versions of `{label}`"))?;
            require!(at_hand.get(name).is_none(), "{name} is at hand, so its version is known");
            named.insert(name.clone(), &**version);
        }
        let is_in_doubt = |(name, version): &&(String, u32)| {
            let has_another = || stored.iter().any(|it| it.0 == *name && it.1 != *version);
            at_hand.get(name).is_none() && (named.contains_key(name) || has_another())
        };
        let in_doubt: HashSet<&str> = stored.iter().filter(is_in_doubt).map(|it| &*it.0).collect();
        let versions = survey(files, &in_doubt)?;

        // Dates have whole seconds, so two more clues break ties. The last is the order in which
        // the versions first reached a store.
        let recency = |id: &VersionId, it: &Version| {
            let arrival = stored.iter().position(|it| (&it.0, it.1) == (&id.1, id.2));
            (it.replaced < it.problems, it.first_date, it.replaced == 0, arrival)
        };
        let may_ship =
            |id: &VersionId, it: &Version| named.get(&id.1).is_none_or(|name| it.is(id, name));
        let mut outdated = HashSet::new();
        for (id, version) in &versions {
            // Builds for two devices may each have a version of their own.
            let is_replaced = versions.iter().any(|(other_id, other)| {
                (&other_id.0, &other_id.1) == (&id.0, &id.1)
                    && may_ship(other_id, other)
                    && recency(other_id, other) > recency(id, version)
                    && !other.devices.is_disjoint(&version.devices)
            });
            outdated.extend((is_replaced || !may_ship(id, version)).then(|| id.clone()));
        }
        for (name, wanted) in &named {
            let own = || versions.iter().filter(|(id, _)| id.1 == *name);
            if !own().any(|(id, it)| may_ship(id, it)) {
                let labels: BTreeSet<_> = own().map(|it| it.1.label.as_deref()).collect();
                let labels = join(labels.iter().map(|it| it.unwrap_or("one with no name")), ", ");
                log::warn!("{name} has no rows of version {wanted}: the stores have {labels}");
            }
        }
        Ok(Shipping { at_hand, named: named.into_keys().collect(), outdated })
    }
}

impl Shipping {
    /// Whether a row of this problem is from a version that will not ship.
    pub fn is_outdated(&self, key: &str, row: &Measurement) -> bool {
        row.fingerprint != 0
            && match self.at_hand.get(&row.solver) {
                Some(solver) => !solver.differs_only_in_options(row.fingerprint),
                None => !self.outdated.is_empty() && self.outdated.contains(&id_of(key, row)),
            }
    }

    /// Whether a solver's version is known, and not merely inferred from the stores.
    pub fn is_certain(&self, solver: &str) -> bool {
        self.at_hand.get(solver).is_some() || self.named.contains(solver)
    }

    /// Returns a problem's records without the rows that are outdated.
    pub fn current<'r>(&self, key: &str, records: &'r [Record]) -> Cow<'r, [Record]> {
        without(records, |row| self.is_outdated(key, row))
    }
}

impl Version {
    /// Whether the host called this version `label`. A row of format 1 shows that only by its
    /// fingerprint.
    fn is(&self, id: &VersionId, label: &str) -> bool {
        let labelled = || Solver::new("", |_, _| ()).version(label).fingerprint();
        self.label.as_deref() == Some(label) || version_of(labelled()) == id.2
    }
}

fn version_of(fingerprint: u64) -> u32 {
    (fingerprint >> 32) as u32
}

fn id_of(key: &str, row: &Measurement) -> VersionId {
    (family(key).to_owned(), row.solver.to_string(), version_of(row.fingerprint))
}

/// Reads every problem, unless there is no solver to ask about.
fn survey(files: &[&File], solvers: &HashSet<&str>) -> Result<HashMap<VersionId, Version>> {
    let mut versions: HashMap<VersionId, Version> = HashMap::new();
    if solvers.is_empty() {
        return Ok(versions);
    }
    let visit = |key: &str, records: Vec<Record>| -> Result<()> {
        let finalists = finalists(&records);
        let rows =
            rows(&records).filter(|row| row.fingerprint != 0 && solvers.contains(&*row.solver));
        let listed: Vec<_> = rows.clone().filter(|row| finalists.contains(&row.id)).collect();
        for (id, rows) in rows.into_group_map_by(|row| id_of(key, row)) {
            // A version that only failed is no finalist, and yet may be the newer one.
            let has_a_time = rows.iter().any(|row| row.failure.is_none());
            let last_date = rows.iter().map(|row| row.date).max().flatten();
            let mut rivals = listed.iter().filter(|row| *row.solver == id.1);
            let is_replaced = !rows.iter().any(|row| finalists.contains(&row.id))
                && rivals.any(|it| it.date > last_date || (it.date == last_date && has_a_time));
            let version = versions.entry(id).or_default();
            version.problems += 1;
            version.replaced += usize::from(is_replaced);
            for row in rows {
                version.label = version.label.take().or_else(|| row.terms().version.clone());
                version.devices.insert(row.target.bare());
                version.first_date = version.first_date.into_iter().chain(row.date).min();
            }
        }
        Ok(())
    };
    each_problem(files, |_| true, visit)?;
    Ok(versions)
}
