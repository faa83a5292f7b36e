use std::collections::HashSet;

use super::*;

/// Twelve parameters of ten values.
fn trillion() -> Space {
    ('a'..='l').fold(Space::new(), |space, name| space.param(&name.to_string(), 1..=10))
}

fn refusal(space: &Space) -> String {
    space.default_config().unwrap_err().to_string()
}

fn distinct_draws(space: &Space, draws: usize) -> usize {
    let mut sampler = Sampler::new(space, 7).unwrap();
    let points: HashSet<Point> = (0..draws).map(|_| sampler.draw(space).unwrap()).collect();
    assert!(points.iter().all(|point| space.allows(point).unwrap()));
    points.len()
}

#[test]
fn pruning_changes_no_answer() {
    let space = Space::new()
        .restrict("d % a == 0 and b < c")
        .param("a", 0..5)
        .param("free", ["x", "y"])
        .param("b", 0..4)
        .param("c", 0..4)
        .param("d", 0..7)
        .restrict("a > 0 or b + c > 9")
        .restrict_with(|config| Ok(config.int::<i32>("d")? != 4));
    let all = (0..1120).map(|n| vec![n / 224, n / 112 % 2, n / 28 % 4, n / 7 % 4, n % 7]);
    let allowed: Vec<Point> = all.filter(|point| space.allows(point).unwrap()).collect();
    assert_eq!(allowed.len(), 2 * 6 * (6 + 3 + 3 + 1));
    assert_eq!(space.count(), Ok(Some(156)));
    assert_eq!(space.list(156), Ok(Some(allowed)));
    assert_eq!(space.list(155), Ok(None));
}

#[test]
fn an_error_that_nothing_guards_is_raised() {
    let space = Space::new().param("a", [1, 0]).param("b", [4]).restrict("b % a == 0 and a > 0");
    let message = "division by zero at column 3 of `b % a == 0 and a > 0`, with b = 4, a = 0";
    assert_eq!(space.count().unwrap_err().to_string(), message);
}

#[test]
fn an_unknown_name_is_reported_with_the_known_ones() {
    let space = Space::new().param("BM", [1]).param("BN", [1]).restrict("BM < bn");
    let message = "unknown name `bn` at column 6 of `BM < bn`; the names are: BM, BN";
    assert_eq!(refusal(&space), message);
    assert!(!space.contains(&Config::new([("BM", 1), ("BN", 1)])));
}

#[test]
fn an_empty_space_names_the_restriction_that_emptied_it() {
    let space = trillion().restrict("k > 5").restrict("k * l < 6").restrict("a > 1");
    assert!(refusal(&space).starts_with("the space is empty: restriction `k * l < 6`"));
    assert_eq!(space.count(), Ok(Some(0)));
    assert!(refusal(&Space::new().restrict("1 > 2")).contains("`1 > 2`"));
    let closed = Space::new().param("a", [1]).restrict("a").restrict_with(|_| Ok(false));
    assert!(refusal(&closed).contains("restriction 2 (a closure)"));
}

#[test]
fn the_search_for_a_default_gives_up() {
    let space = trillion().restrict("a + b + c + d + e + f + g + h + i + j + k + l == 0");
    assert!(refusal(&space).contains("k + l == 0` allows none of the first"));
}

#[test]
fn a_huge_space_is_counted_and_sampled() {
    let space = trillion().restrict("a == l");
    assert_eq!(space.count(), Ok(Some(100_000_000_000)));
    assert_eq!(space.list(1000), Ok(None));
    assert_eq!(distinct_draws(&space, 500), 500);
}

#[test]
fn tight_restrictions_are_sampled() {
    for restriction in [
        "a == l == 9 and b == k + 8 and c * d == j and e == f + 7 and g * h == 49",
        "a * b * c * d * e * f * g * h * i * j * k * l <= 64",
        "a + b + c + d + e + f + g + h + i + j + k + l > 90",
    ] {
        let space = trillion().restrict(restriction);
        assert!(space.contains(&space.default_config().unwrap()));
        assert!(distinct_draws(&space, 100) > 80, "{restriction}");
    }
}

#[test]
fn a_repeated_value_counts_once() {
    assert_eq!(Space::new().param("a", [1, 2, 2, 1]).param("b", ["x", "x"]).count(), Ok(Some(2)));
}

#[test]
fn a_table_holds_its_rows_only() {
    let rows = [[8, 1], [2, 3], [8, 3], [2, 3]].map(|row| row.map(Value::from).to_vec());
    let space = Space::from_rows(&["a", "b"], &rows).unwrap();
    assert_eq!(space.count(), Ok(Some(3)));
    assert_eq!(space.default_config().unwrap().to_string(), "a=2,b=3");
    assert!(space.contains(&Config::new([("a", 8), ("b", 1)])));
    assert!(!space.contains(&Config::new([("a", 2), ("b", 1)])));
    assert!(Space::from_rows(&["a"], &rows).is_err());
}

#[test]
fn a_block_size_can_be_tied_to_the_tiles() {
    let tiles = [16, 32, 64, 128, 256];
    let space = Space::new()
        .param("block_size_x", [64, 128, 256, 512, 1024])
        .param("BM", tiles)
        .param("BN", tiles)
        .param("BK", [8, 16, 32])
        .param("TM", [2, 4, 8])
        .param("TN", [2, 4, 8])
        .param("PAD", [0, 4])
        .param("UNROLL", [1, 8])
        .param("INTERLEAVE", [0, 1])
        .restrict("BK * (BM + PAD + BN) * 4 <= 49152")
        .restrict("block_size_x == (BM // TM) * (BN // TN)");
    assert_eq!(space.count(), Ok(Some(3_784)));
}
