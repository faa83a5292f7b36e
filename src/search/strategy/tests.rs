use std::collections::HashSet;

use super::*;
use crate::ModelBased;

const STRATEGIES: [&dyn Strategy; 3] = [&Exhaustive, &Random, &ModelBased];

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

/// Returns the first `most` proposals. The oldest is observed whenever `in_flight` are pending.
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

fn bowl() -> Space {
    ["x", "y", "z"].into_iter().fold(Space::new(), |space, name| space.param(name, 1..=16))
}

fn best_time(configs: &[Config]) -> f64 {
    configs.iter().filter_map(time_of).fold(f64::INFINITY, f64::min)
}

#[test]
fn the_model_finds_the_bottom_of_a_bowl() {
    for (seed, in_flight) in [(0, 1), (1, 1), (2, 16), (3, 16)] {
        let proposed = run(&ModelBased, Start::new(&bowl(), seed), in_flight, 100);
        assert_eq!(best_time(&proposed), 1.0, "seed {seed}");
    }
}

#[test]
fn the_model_climbs_in_a_huge_space() {
    let best_of = |strategy| best_time(&run(strategy, Start::new(&huge_space(), 5), 4, 150));
    let (model, random) = (best_of(&ModelBased), best_of(&Random));
    assert!(model < 0.7 * random, "{model} against {random}");
}

#[test]
fn the_model_steers_clear_of_failures() {
    let space = bowl();
    let mut explorer = ModelBased.start(Start::new(&space, 0)).unwrap();
    let mut failures = 0;
    for _ in 0..60 {
        let config = explorer.propose().unwrap().unwrap();
        // Three quarters of the space fail.
        let time_ms = time_of(&config).filter(|_| config.int::<i32>("y").unwrap() <= 4);
        failures += usize::from(time_ms.is_none());
        explorer.observe(&config, time_ms);
    }
    assert!(failures < 25, "{failures}");
}

/// Results from a version of the bowl that had no `z`, one more parameter and a wider `x`.
fn older_version(time_of: impl Fn(&Config) -> Option<f64>) -> Hint {
    let pairs = (1..=20).flat_map(|x| (1..=16).map(move |y| [("x", x), ("y", y)]));
    Hint::new(pairs.map(|[x, y]| (Config::new([x, y, ("gone", 1)]), time_of(&Config::new([x, y])))))
}

#[test]
fn a_hint_from_an_older_version_is_followed() {
    let unusable =
        Hint::new([(Config::from_text("7,8"), Some(1.0)), (Config::new([("x", 1)]), None)]);
    let hints = [unusable, older_version(time_of)];
    let proposed = run(&ModelBased, Start::new(&bowl(), 0).with_hints(&hints), 1, 30);
    assert_eq!(proposed[0].to_string(), "x=7,y=7,z=1");
    assert_eq!(best_time(&proposed), 1.0);
}

#[test]
fn a_misleading_hint_is_outgrown() {
    let hints = [older_version(|config| time_of(config).map(f64::recip))];
    let proposed = run(&ModelBased, Start::new(&bowl(), 0).with_hints(&hints), 1, 100);
    assert_eq!(best_time(&proposed), 1.0);
}

#[test]
fn expected_gain_falls_with_knowledge_and_with_a_faster_rival() {
    let space = bowl();
    let mut explorer = ModelBased.start(Start::new(&space, 0)).unwrap();
    assert_eq!(explorer.expected_gain(1.0), None);
    let proposed = run(&ModelBased, Start::new(&space, 0), 1, 100);
    let mut gains_after = |count: usize| {
        proposed[..count].iter().for_each(|config| explorer.observe(config, time_of(config)));
        let best_ms = best_time(&proposed[..count]);
        [best_ms, best_ms / 2.0].map(|best_ms| explorer.expected_gain(best_ms).unwrap())
    };
    let ([early, outclassed], [late, _]) = (gains_after(10), gains_after(100));
    assert!(
        early < 1.0 && early > 2.0 * late && early > 2.0 * outclassed,
        "{early} {late} {outclassed}"
    );
}
