//! A solver's kernels and launches must not change without a look at its `REVISION`.

use super::*;
use crate::builtin::gpu::solvers;
use crate::hash::stable_hash;
use crate::solver::Body;
use crate::{Backend, Target};

/// Each solver's name and the digest of its programs.
const DIGESTS: &[(&str, u64)] = &[
    ("ConvImplicitGemm", 10417365146852418452),
    ("ConvImplicitGemmSpecialised", 10491241437760525181),
    ("ConvImplicitGemmSplitK", 15869201531430152869),
    ("ConvImplicitGemmAtomic", 15023412129669923423),
    ("GemmTiled", 214761431051507711),
    ("GemmTiledSpecialised", 291398216847320972),
    ("GemmSplitK", 16228948655361294583),
    ("GemmSplitKAtomic", 9437129128224894422),
    ("ConvPipelined", 3539207745067031007),
    ("ConvPipelinedSplitK", 7964770861736464035),
    ("GemmPipelined", 8681428184225976006),
    ("GemmPipelinedSplitK", 7289951767549892530),
    ("GemmStreamK", 16418803271918551332),
    ("ConvIm2colGemm", 1522855975033928422),
    ("ConvDirect", 7514491862503103002),
    ("ConvDirectSpecialised", 10851273984888635387),
    ("ConvDepthwise", 12419240091922052022),
    ("Conv1x1", 11621721745442454028),
    ("ConvChannelsLast", 16669832299730099949),
    ("ConvWinograd", 6375228117097721957),
    ("GemmSkinny", 16906636388551926742),
];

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
