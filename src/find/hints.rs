//! What the stores know that can warm a Search up.

use super::lineup::Scene;
use super::survey::Prospect;
use crate::record::{Group, Record};
use crate::{Config, Hint, Result};

/// The solver's results on this problem under other targets and fingerprints, most alike first.
/// A Search that starts `afresh` ignores what this device has measured.
pub(super) fn gather(
    scene: &Scene<'_, '_>,
    prospect: &Prospect<'_, '_>,
    afresh: bool,
) -> Result<Vec<Hint>> {
    let own = prospect.entry.groups.iter().filter(|it| it.is_local || afresh);
    let own: Vec<_> = own.map(|it| it.group.shared.id).collect();
    let mut groups: Vec<_> = scene.records.iter().flat_map(Record::groups).collect();
    groups
        .retain(|it| *it.shared.solver == *prospect.solver.name() && !own.contains(&it.shared.id));
    groups.sort_by_key(|it| !scene.query.is_same_device(&it.shared.target));
    Ok(groups.iter().map(hint).collect())
}

fn hint(group: &Group<'_>) -> Hint {
    let rows = group.timed.iter().map(|it| it.row).chain(group.failed.iter().copied());
    Hint::new(
        rows.filter_map(|row| Some((Config::from_text(row.config.as_deref()?), row.usable_time()))),
    )
}
