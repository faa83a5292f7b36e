//! Chooses the few sizes of a range that get a Search, and not just a race.

use super::Family;
use crate::select::query::Query;
use crate::select::range::RangeTable;

/// Below the two largest, searched sizes are at least this factor apart.
const SPACING: u32 = 8;
/// A round size that beats a smaller odd one by this factor must be running other code.
const ROUND_GAIN: f64 = 1.1;
/// This many of a size's configs are drawn in search of one that another size does not allow.
const DRAWS: usize = 64;

/// Returns the sizes that are searched whatever their times turn out to be.
///
/// These are odd sizes, since they share their code with most others. The top gets two, because a
/// poor config costs the most time there. The largest round size and the first size join them if
/// they allow configs that those Searches would not meet.
pub(super) fn planned(family: &Family, query: &Query<'_>, table: &RangeTable) -> Vec<u32> {
    let mut odd: Vec<u32> = Vec::new();
    for &size in table.grid.iter().rev().filter(|&it| it / table.domain.unit % 2 == 1) {
        if odd.len() < 2 || size <= odd[odd.len() - 1] / SPACING {
            odd.push(size);
        }
    }
    let bottom = odd.last().zip(table.grid.first()).map(|(&odd, &first)| [odd, first]);
    let pairs = top_pair(table).into_iter().chain(bottom);
    let special = pairs.filter(|&it| allows_more(family, query, it)).map(|[_, size]| size);
    special.chain(odd).collect()
}

/// Returns the largest round size if it is faster than tiles can explain, as it is if only its
/// loads are aligned. Other configs may then lead at all the round sizes.
pub(super) fn unlike_odd_sizes(table: &RangeTable) -> Option<u32> {
    let [odd, round] = top_pair(table)?;
    let cost = |size| table.sound(size).next().map(|it| it.cost);
    (ROUND_GAIN * cost(round)? < cost(odd)?).then_some(round)
}

/// Returns the largest round size of the grid, after the odd size before it.
fn top_pair(table: &RangeTable) -> Option<[u32; 2]> {
    let units = |size: u32| size / table.domain.unit;
    let mut pairs = table.grid.windows(2).rev().map(|it| [it[0], it[1]]);
    pairs.find(|it| units(it[0]) % 2 == 1 && units(it[1]).is_power_of_two())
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
