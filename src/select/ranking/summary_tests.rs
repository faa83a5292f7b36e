//! A summary is only an optimisation, so it must never change an answer.

use fastrand::Rng;

use super::*;
use crate::record::samples::{CONFIGS, SOLVERS, Writer};
use crate::store::{ALL_PROBLEMS, Batches, Depth, Store};
use crate::{Backend, Device, Problem, Settings, Solvers, Target, Tolerance};

const KEY: &str = "p:n=1";

/// Fills a store by every path that writes or drops a summary.
fn fill(store: &Store, seed: u64, rarity: u32) {
    for step in 0..6 {
        let mut writer = Writer::new(seed * 10 + step, rarity);
        let rows = writer.measurements(15);
        if writer.random.bool() {
            store.append(KEY, &rows).unwrap();
        } else {
            Batches::new(store).append(&[(KEY.to_owned(), rows)]).unwrap();
        }
        let key = if writer.random.u32(..12) == 0 { ALL_PROBLEMS } else { KEY };
        match writer.random.u32(..3) {
            0 => store.append(key, &writer.decision(&store.rows(key).unwrap())).unwrap(),
            1 => _ = store.sweep(std::time::Duration::ZERO).unwrap(),
            _ => {}
        }
    }
}

/// Returns some of the solvers. They may offer fewer configs or need more workspace than when the
/// rows were written.
fn solvers(random: &mut Rng) -> Solvers<'static> {
    let mut solvers = Solvers::new();
    for name in SOLVERS {
        let configs = if random.u32(..5) == 0 { CONFIGS / 2 } else { CONFIGS };
        let step = if random.u32(..5) == 0 { 150 } else { 100 };
        let solver = Solver::timed(name, |_, _| Ok(1.0))
            .space(Space::new().param("n", 0..configs))
            .workspace(move |_, config| Ok(config.int::<u64>("n")? % 4 * step));
        let solver =
            if random.u32(..3) == 0 { solver } else { solver.deterministic(random.bool()) };
        solvers = if random.u32(..4) == 0 { solvers } else { solvers.with(solver) };
    }
    solvers
}

fn settings(random: &mut Rng) -> Settings {
    let only = SOLVERS.into_iter().filter(|_| random.u32(..4) == 0);
    let settings = Settings::new().only_solvers(only).deterministic(random.u32(..5) == 0);
    let tolerance = Tolerance::new(f64::from(random.u8(..3)), 0.0);
    let settings = if random.u32(..6) == 0 { settings.tolerance(tolerance) } else { settings };
    settings.workspace_limit(random.u64(..5) * 100)
}

/// Returns the answer and everything else that the policy reads from a ranking.
fn outcome(ranking: &Ranking<'_, '_>) -> impl PartialEq + std::fmt::Debug + use<> {
    let entries = ranking.entries.iter().map(|entry| {
        let best = entry.best.as_ref().map(|it| (it.choice.clone(), it.is_local, it.pin));
        (entry.name.clone(), entry.has_result, entry.lapsed.len(), best)
    });
    (ranking.answer(), entries.collect::<Vec<_>>())
}

#[test]
fn the_winner_from_a_summary_is_the_winner_from_all_rows() {
    let problem: Problem = KEY.parse().unwrap();
    let (mut settled, mut doubted) = (0, 0);
    for seed in 0..350 {
        let mut random = Rng::with_seed(seed);
        let stores = Vec::from_iter((0..random.u64(1..3)).map(|layer| {
            let store = Store::in_memory().unwrap();
            fill(&store, seed * 2 + layer, [3, 8, 40, 400][seed as usize % 4]);
            store
        }));
        let [summaries, wholes] = [Depth::Summary, Depth::Whole]
            .map(|depth| Vec::from_iter(stores.iter().map(|it| it.record(KEY, depth).unwrap())));
        for _ in 0..40 {
            let backend = if random.bool() { Backend::Hip } else { Backend::Recorded };
            let product = ["", "MI210"][random.usize(..2)].to_owned();
            let device = Device::new(backend, Target { product, ..Writer::home() });
            let (solvers, settings) = (solvers(&mut random), settings(&mut random));
            let query = Query::new(&problem, &device, &solvers, &settings);
            let quick = Ranking::new(&query, &summaries);
            if quick.needs_all_rows {
                doubted += 1;
                continue;
            }
            assert_eq!(outcome(&quick), outcome(&Ranking::new(&query, &wholes)), "seed {seed}");
            settled +=
                usize::from(summaries.iter().any(|it| it.abridged) && quick.winner().is_some());
        }
    }
    assert!(settled > 500 && doubted > 1000, "{settled} settled, {doubted} doubted");
}
