//! The sizes at which a range is measured. They follow from its ends alone, so every process
//! looks for rows in the same places.

use itertools::Itertools;

use crate::problem::SizeRange;

/// Returns the ends, the size before the last, the powers of two, and an odd size between each two
/// of those. Round sizes thus take turns with sizes that no tile divides.
pub(crate) fn grid(SizeRange { first, last, .. }: &SizeRange) -> Vec<u32> {
    let inner = (0..u32::BITS).map(|power| 1 << power).chain([last - 1]);
    let sizes = inner.filter(|it| (first..last).contains(&it)).chain([*first, *last]);
    let sizes = sizes.sorted().dedup().collect_vec();
    let odd = sizes.windows(2).filter_map(|pair| between(pair[0], pair[1]));
    odd.chain(sizes.iter().copied()).sorted().collect()
}

/// Returns the size before the roundest one between two others. Times rise in steps after round
/// sizes, so it stands for the sizes below it. It is odd, so no tile or vector fits it by luck.
pub(crate) fn between(low: u32, high: u32) -> Option<u32> {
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
        let grid = |text: &str| grid(&text.parse().unwrap());
        assert_eq!(grid("n=6..100"), [6, 7, 8, 11, 16, 23, 32, 47, 64, 95, 99, 100]);
        assert_eq!(grid("n=24..28"), [24, 25, 27, 28]);
        assert_eq!(grid("n=1..1"), [1]);
        assert_eq!(grid("n=1..4294967295").len(), 65);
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
