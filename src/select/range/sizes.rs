//! The sizes at which a range is measured. They follow from its ends and its restrictions alone,
//! so every process looks for rows in the same places.

use itertools::Itertools;

use crate::arithmetic::gcd;
use crate::problem::SizeRange;

/// This many sizes are tried in search of the next one that can run.
const MAX_PROBES: usize = 512;

/// The sizes of a range that the solvers can run: the multiples of `unit` between two ends. What
/// is said of round and odd sizes goes by their count of units.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Domain {
    first: u32,
    last: u32,
    pub unit: u32,
}

impl Domain {
    pub fn declared(range: &SizeRange) -> Self {
        Self { first: range.first, last: range.last, unit: 1 }
    }

    /// Narrows a declared domain by trying sizes. Restrictions of other kinds than bounds and
    /// multiples leave holes in it.
    pub fn narrowed(self, can_run: impl Fn(u32) -> bool) -> Self {
        let below =
            |size: u32, lowest: u32| (lowest..size).rev().take(MAX_PROBES).find(|&it| can_run(it));
        let grid = self.grid();
        let mut known = Vec::from_iter(grid.iter().copied().filter(|&it| can_run(it)));
        // The sizes that can run may end above the last of those, or all lie between two.
        let highest = known.last().copied().unwrap_or(self.first);
        let mut gaps = grid.windows(2).rev().take_while(|it| it[0] >= highest);
        known.extend(gaps.find_map(|it| below(it[1], it[0] + 1)));
        let Some(&top) = known.last() else { return self };
        known.extend(below(top, self.first));
        let unit = known.iter().fold(0, |unit, &it| gcd(unit, it));
        // It takes a count of units that can run and one that cannot, and closes in on the edge.
        let edge = |mut inside: u64, mut outside: u64| {
            while inside.abs_diff(outside) > 1 {
                let middle = inside.midpoint(outside);
                *if can_run(middle as u32 * unit) { &mut inside } else { &mut outside } = middle;
            }
            inside as u32 * unit
        };
        let units = |size: u32| u64::from(size / unit);
        let bottom = known.iter().fold(top, |bottom, &it| bottom.min(it));
        Self {
            first: edge(units(bottom), units(self.first - 1)),
            last: edge(units(top), units(self.last) + 1),
            unit,
        }
    }

    /// Returns the ends, the size before the last, the powers of two, and an odd size between each
    /// two of those. Round sizes thus take turns with sizes that no tile divides.
    pub fn grid(self) -> Vec<u32> {
        let (first, last) = (self.first / self.unit, self.last / self.unit);
        let inner = (0..u32::BITS).map(|power| 1 << power).chain([last - 1]);
        let sizes = inner.filter(|it| (first..last).contains(it)).chain([first, last]);
        let sizes = sizes.sorted().dedup().collect_vec();
        let odd = sizes.windows(2).filter_map(|pair| between(pair[0], pair[1]));
        odd.chain(sizes.iter().copied()).sorted().map(|it| it * self.unit).collect()
    }

    pub fn between(self, low: u32, high: u32) -> Option<u32> {
        between(low / self.unit, high / self.unit).map(|it| it * self.unit)
    }
}

/// Compilers such as Triton build other code for these sizes.
pub(crate) fn is_aligned(size: u32) -> bool {
    size.is_multiple_of(16)
}

/// Returns the size before the roundest one between two others. Times rise in steps after round
/// sizes, so it stands for the sizes below it. It is odd, so no tile or vector fits it by luck.
fn between(low: u32, high: u32) -> Option<u32> {
    let mut multiples =
        (1..u32::BITS).rev().map(|it| (u64::from(low) + 2).next_multiple_of(1 << it));
    let round = multiples.find(|&it| it < u64::from(high));
    round.map(|it| it as u32 - 1).or((high - low > 1).then(|| low + 1))
}

/// Returns how far a size lies from `low` towards `high`, from 0 to 1. It goes by the largest tile
/// whose count changes on each side, and not by distance: 1025 is more like 1279 than like 1024.
pub(super) fn share(low: u32, size: u32, high: u32) -> f64 {
    let step =
        |a: u32, b: u32| ((a - 1) ^ (b - 1)).checked_ilog2().map_or(0.0, |it| 4f64.powi(it as i32));
    let [before, after] = [step(low, size), step(size, high)];
    if before > 0.0 { before / (before + after) } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_has_both_ends_and_awkward_sizes_between_the_round_ones() {
        let grid = |text: &str| Domain::declared(&text.parse().unwrap()).grid();
        assert_eq!(grid("n=6..100"), [6, 7, 8, 11, 16, 23, 32, 47, 64, 95, 99, 100]);
        assert_eq!(grid("n=24..28"), [24, 25, 27, 28]);
        assert_eq!(grid("n=1..1"), [1]);
        assert_eq!(grid("n=1..4294967295").len(), 65);
    }

    #[test]
    fn a_domain_narrows_to_the_bounds_and_multiples_that_can_run() {
        let narrowed = |can_run: fn(u32) -> bool| {
            let it = Domain::declared(&"n=1..4000".parse().unwrap()).narrowed(can_run);
            [it.first, it.last, it.unit]
        };
        assert_eq!(narrowed(|n| (100..3000).contains(&n)), [100, 2999, 1]);
        assert_eq!(narrowed(|n| n % 7 == 0 && n > 100), [105, 3997, 7]);
        assert_eq!(narrowed(|n| n % 1024 == 0), [1024, 3072, 1024]);
        assert_eq!(narrowed(|n| n % 500 == 0), [500, 4000, 500]);
        assert_eq!(narrowed(|n| (140..=180).contains(&n)), [140, 180, 1]);
        assert_eq!(narrowed(|n| n % 48 == 0 && n < 1000), [48, 960, 48]);
        assert_eq!(narrowed(|n| n == 1 || n % 64 == 0), [1, 3968, 1]);
        assert_eq!(narrowed(|_| false), [1, 4000, 1]);
    }

    #[test]
    fn a_size_is_like_the_neighbour_that_needs_as_many_tiles() {
        assert_eq!(
            [(1024, 1535), (1279, 1535), (6, 8)].map(|it| between(it.0, it.1)),
            [1279, 1407, 7].map(Some)
        );
        assert_eq!([1023, 1279].map(|it| share(1023, it, 1279)), [0.0, 1.0]);
        assert!(share(1023, 1024, 1279) < 0.01 && share(1023, 1025, 1279) > 0.95);
    }
}
