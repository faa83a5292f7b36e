//! Chooses the few sizes of a range that get a Search, and not just a race.

use super::Family;
use crate::select::query::Query;
use crate::select::range::RangeTable;

/// From the top down, searched sizes are at least these factors apart. The last one repeats.
const SPACINGS: [u32; 3] = [2, 8, 16];
/// This many of a size's configs are drawn in search of one that another size does not allow.
const DRAWS: usize = 64;

/// Returns the sizes that are searched whatever their times turn out to be.
///
/// These are odd sizes, since they share their code with most others. They lie closest at the top,
/// where a poor config costs the most time. The largest round size and the first size join them if
/// they allow configs that those Searches would not meet.
pub(super) fn planned(family: &Family, query: &Query<'_>, table: &RangeTable) -> Vec<u32> {
    let mut odd: Vec<u32> = Vec::new();
    for &size in table.grid.iter().rev().filter(|&it| it / table.domain.unit % 2 == 1) {
        let spacing = || SPACINGS[odd.len().min(SPACINGS.len()) - 1];
        // A size of one often has code of its own, so it stands for no other.
        if odd.last().is_none_or(|it| (2..=it / spacing()).contains(&size)) {
            odd.push(size);
        }
    }
    let bottom = odd.last().zip(table.grid.first()).map(|(&odd, &first)| [odd, first]);
    let pairs = table.top_pair().into_iter().chain(bottom);
    let special = pairs.filter(|&it| allows_more(family, query, it)).map(|[_, size]| size);
    special.chain(odd).collect()
}

/// Returns the largest round size if it runs faster code, as it does if only its loads are aligned.
/// Other configs may then lead at all the aligned sizes.
pub(super) fn unlike_odd_sizes(table: &RangeTable) -> Option<u32> {
    table.top_pair().filter(|_| table.favours_aligned).map(|[_, round]| round)
}

/// Whether the second size allows a config that the first does not.
fn allows_more(family: &Family, query: &Query<'_>, sizes: [u32; 2]) -> bool {
    let [Some(one), Some(other)] = sizes.map(|it| family.at(it)) else { return false };
    let runs_both = |solver: &&_| {
        [&one, &other].iter().all(|problem| query.about(problem).exclusion(solver).is_none())
    };
    query.solvers.iter().filter(runs_both).any(|solver| {
        let [one, other] = [&one, &other].map(|it| solver.space_for(it, query.device));
        other.sample(DRAWS).iter().any(|it| !one.contains(&other.config_at(it)))
    })
}
