//! A solver's kernels and launches must not change without a look at its `REVISION`.

use super::*;
use crate::builtin::gpu::solvers;
use crate::hash::stable_hash;
use crate::solver::Body;
use crate::{Backend, Target};

/// Each solver's name and the digest of its programs.
const DIGESTS: &[(&str, u64)] = &[];

/// The source without its comments and layout, which change no code.
fn without_comments(source: &str) -> String {
    let lines = source.lines().map(|line| line.split("//").next().unwrap_or(line));
    lines.flat_map(str::split_whitespace).collect()
}

/// A hash of what the solver launches for a few configs of each problem, on both vendors' GPUs.
fn digest(solver: &Solver<'_>, problems: &[Problem]) -> u64 {
    let Body::Gpu(plan) = &solver.body else { panic!("{solver:?} has no kernels") };
    let mut programs = Vec::new();
    for (arch, units) in [("gfx90a", 104), ("gfx1030", 36), ("sm_90", 132)] {
        let device = Device::new(Backend::Recorded, Target::new(arch, units, ""));
        for problem in problems.iter().filter(|it| solver.is_applicable(it, &device)) {
            for config in configs(solver, problem, &device, 2) {
                let mut program = plan(problem, &config, &device).unwrap();
                for launch in &mut program.launches {
                    launch.kernel.source = without_comments(&launch.kernel.source).into();
                }
                programs
                    .push(bincode::encode_to_vec(program, bincode::config::standard()).unwrap());
            }
        }
    }
    assert!(!programs.is_empty(), "{solver:?} applies to none of the problems");
    stable_hash(programs) as u64
}

#[test]
fn a_change_to_kernels_or_launches_is_noticed() {
    let problems = [chosen_problems(), streamed_problems(), skinny_problems()].concat();
    let solvers = solvers();
    let digests: Vec<_> = solvers.iter().map(|it| (it.name(), digest(it, &problems))).collect();
    let changed: Vec<_> = digests.iter().filter(|it| !DIGESTS.contains(it)).collect();
    assert!(
        changed.is_empty(),
        "These solvers launch something new. Give each a new REVISION, unless its results and \
         times cannot differ. Then put these entries in DIGESTS: {changed:?}"
    );
}
