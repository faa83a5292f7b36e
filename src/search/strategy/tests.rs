use std::collections::HashSet;

use super::*;

const STRATEGIES: [&dyn Strategy; 2] = [&Exhaustive, &Random];

fn small_space() -> Space {
    Space::new().param("x", 1..=12).param("y", 1..=12).param("t", ["a", "b"]).restrict("x % y != 1")
}

fn huge_space() -> Space {
    let digits = ('a'..='l').fold(Space::new(), |all, name| all.param(&name.to_string(), 0..10));
    digits.restrict("a + b == l").restrict("c != d")
}

/// A bowl around 7 in every parameter. Configs whose first value is 3 fail.
fn time_of(config: &Config) -> Option<f64> {
    let numbers: Vec<f64> = config.iter().filter_map(|(_, value)| value.as_float()).collect();
    let distance: f64 = numbers.iter().map(|number| (number - 7.0).powi(2)).sum();
    (numbers.first() != Some(&3.0)).then_some(1.0 + distance / 10.0)
}

/// The first `most` proposals, each observed when `in_flight` are out.
fn run(strategy: &dyn Strategy, start: Start<'_>, in_flight: usize, most: usize) -> Vec<Config> {
    let mut explorer = strategy.start(start).unwrap();
    let mut proposed: Vec<Config> = Vec::new();
    while proposed.len() < most {
        let Some(config) = explorer.propose().unwrap() else { break };
        proposed.push(config);
        if let Some(oldest) = proposed.len().checked_sub(in_flight).map(|at| &proposed[at]) {
            explorer.observe(oldest, time_of(oldest));
        }
    }
    proposed
}

fn assert_distinct_members(space: &Space, configs: &[Config]) {
    assert!(configs.iter().all(|config| space.contains(config)));
    assert_eq!(configs.iter().collect::<HashSet<_>>().len(), configs.len());
}

#[test]
fn every_config_is_proposed_once() {
    for space in [small_space(), Space::new(), Space::new().param("only", [1])] {
        for (strategy, in_flight) in STRATEGIES.into_iter().flat_map(|s| [(s, 1), (s, 16)]) {
            let proposed = run(strategy, Start::new(&space, 1), in_flight, usize::MAX);
            assert_eq!(Some(proposed.len() as u64), space.count().unwrap());
            assert_distinct_members(&space, &proposed);
        }
    }
}

#[test]
fn an_observed_config_is_not_proposed() {
    let space = Space::new().param("x", [1, 2]);
    for strategy in STRATEGIES {
        let mut explorer = strategy.start(Start::new(&space, 0)).unwrap();
        explorer.observe(&Config::new([("x", 1)]), Some(1.0));
        explorer.observe(&Config::new([("stranger", 1)]), Some(1.0));
        assert_eq!(explorer.propose().unwrap(), Some(Config::new([("x", 2)])));
        assert_eq!(explorer.propose().unwrap(), None);
    }
}

#[test]
fn the_seed_decides_the_proposals() {
    for space in [small_space(), huge_space()] {
        for &strategy in &STRATEGIES[1..] {
            let with_seed = |seed| run(strategy, Start::new(&space, seed), 4, 40);
            assert_eq!(with_seed(1), with_seed(1));
            assert_ne!(with_seed(1), with_seed(2));
        }
    }
}

#[test]
fn a_huge_space_is_explored_without_listing_it() {
    let space = huge_space();
    for strategy in STRATEGIES {
        let proposed = run(strategy, Start::new(&space, 1), 4, 60);
        assert_eq!(proposed.len(), 60);
        assert_distinct_members(&space, &proposed);
    }
}

#[test]
fn an_empty_space_is_refused() {
    let space = small_space().restrict("x > 12");
    for strategy in STRATEGIES {
        let error = strategy.start(Start::new(&space, 0)).err().unwrap();
        assert!(error.to_string().contains("`x > 12`"), "{error}");
    }
}
