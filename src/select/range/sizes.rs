//! The sizes at which a range is measured. They follow from its ends alone, so every process
//! looks for rows in the same places.

use itertools::Itertools;

use crate::problem::SizeRange;

/// Returns the ends, the size before the last, the powers of two, and a prime between each two of
/// those. Round sizes thus take turns with sizes that no tile divides.
pub(crate) fn grid(SizeRange { first, last, .. }: &SizeRange) -> Vec<u32> {
    let inner = (0..u32::BITS).map(|power| 1 << power).chain([last - 1]);
    let sizes = inner.filter(|it| (first..last).contains(&it)).chain([*first, *last]);
    let sizes = sizes.sorted().dedup().collect_vec();
    let primes = sizes.windows(2).filter_map(|pair| between(pair[0], pair[1]));
    primes.chain(sizes.iter().copied()).sorted().collect()
}

/// Returns a size near the geometric mean of two others, and a prime if one lies between them.
pub(crate) fn between(low: u32, high: u32) -> Option<u32> {
    let mean = (u64::from(low) * u64::from(high)).isqrt().max(u64::from(low) + 1) as u32;
    let is_prime = |size: &u32| (2..=size.isqrt()).all(|factor| !size.is_multiple_of(factor));
    let mut nearest_first = (mean..high).interleave((low + 1..mean).rev());
    nearest_first.find(is_prime).or((mean < high).then_some(mean))
}

pub(super) fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_has_both_ends_and_awkward_sizes_between_the_round_ones() {
        let grid = |text: &str| grid(&text.parse().unwrap());
        assert_eq!(grid("n=6..100"), [6, 7, 8, 11, 16, 23, 32, 43, 64, 79, 99, 100]);
        assert_eq!(grid("n=24..28"), [24, 25, 27, 28]);
        assert_eq!(grid("n=1..1"), [1]);
        assert_eq!(grid("n=1..4294967295").len(), 65);
    }
}
