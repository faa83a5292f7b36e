//! The hash that may be stored, and a stand-in for what cannot be hashed.

use std::sync::atomic::{AtomicU64, Ordering};

/// A hash that is the same in every process and release, so it may be stored.
pub(crate) fn stable_hash<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> u128 {
    let mut hasher = twox_hash::XxHash3_128::new();
    for part in parts {
        // The length keeps ["ab", "c"] apart from ["a", "bc"].
        hasher.write(&(part.as_ref().len() as u64).to_le_bytes());
        hasher.write(part.as_ref());
    }
    hasher.finish_128()
}

/// Returns a new number that looks like a hash. It stands for a closure, and must not be stored.
pub(crate) fn unique_in_process() -> u64 {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    twox_hash::XxHash3_64::oneshot(&COUNT.fetch_add(1, Ordering::Relaxed).to_le_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hash_keeps_part_boundaries() {
        assert_ne!(stable_hash(["ab", "c"]), stable_hash(["a", "bc"]));
    }

    #[test]
    fn the_hash_is_that_of_the_lengths_and_parts_in_a_row() {
        for length in (0..1100).chain([100_000]) {
            let part: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
            let whole = [&u64::to_le_bytes(length), &part[..]].concat().repeat(2);
            assert_eq!(stable_hash([&part, &part]), twox_hash::XxHash3_128::oneshot(&whole));
        }
    }
}
