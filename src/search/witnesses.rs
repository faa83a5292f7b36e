//! Chooses the configs that are heard where there is no reference.

use crate::check::WITNESSES;
use crate::solver::Candidate;
use crate::space::Point;
use crate::{Device, Problem, Solver, Space};

/// Some witnesses may fail to run, so there are spares.
pub(super) const MAX_CHOSEN: usize = WITNESSES + 3;
/// A solver's witnesses are picked from a space of at most this many configs, or this many draws.
const POOL: usize = 64;

/// Returns each solver's default config in order, and then other configs of each solver in turn.
/// All are of the variant of `like`.
pub(super) fn choose<'a>(
    solvers: impl Iterator<Item = &'a Solver<'a>>,
    like: &Candidate<'a>,
    problem: &Problem,
    device: &Device,
    may_run: &dyn Fn(&Candidate<'_>) -> bool,
) -> Vec<Candidate<'a>> {
    let (mut ranked, variant) = (Vec::new(), like.variant());
    for solver in solvers.filter(|it| it.is_applicable(problem, device)) {
        let space = solver.space_for(problem, device).fixing(&variant);
        let candidates = spread(&space).filter_map(|point| {
            let config = space.config_at(&point);
            let workspace = solver.workspace_for(problem, &config).ok()?;
            Some(Candidate { solver, config, workspace }).filter(|it| may_run(it))
        });
        ranked.extend(candidates.take(MAX_CHOSEN).enumerate());
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut chosen: Vec<_> = ranked.into_iter().map(|it| it.1).take(MAX_CHOSEN).collect();
    // If no other can run, the candidate must still not be compared with another variant.
    if !variant.is_empty() && !chosen.iter().any(|it| it.is(like)) {
        chosen.push(like.clone());
    }
    chosen
}

/// The default, and then always the config that is least like those before it. Neighbours tend to
/// share their faults, and to split a sum in the same way.
fn spread(space: &Space) -> impl Iterator<Item = Point> {
    let mut pool = space.sample(POOL);
    let (mut next, mut chosen) = (space.default_point().ok(), Vec::new());
    std::iter::from_fn(move || {
        let point = next.take()?;
        pool.retain(|other| *other != point);
        chosen.push(point.clone());
        // More differing parameters count first, and larger steps break ties.
        let distance = |a: &Point, b: &Point| {
            let steps = a.iter().zip(b).map(|(a, b)| u64::from(a.abs_diff(*b)));
            (steps.clone().filter(|&step| step > 0).count(), steps.sum::<u64>())
        };
        let nearest = |point: &&Point| chosen.iter().map(|other| distance(point, other)).min();
        next = pool.iter().max_by_key(nearest).cloned();
        Some(point)
    })
}
