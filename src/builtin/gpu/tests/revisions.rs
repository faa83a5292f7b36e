//! A solver's kernels and launches must not change without a look at its `REVISION`.

use super::*;
use crate::builtin::gpu::solvers;
use crate::hash::stable_hash;
use crate::solver::Body;
use crate::{Backend, Target};

/// Each solver's name and the digest of its programs.
const DIGESTS: &[(&str, u64)] = &[
    ("ConvImplicitGemm", 1379526263736802824),
    ("ConvImplicitGemmSpecialised", 7375506138456965836),
    ("ConvImplicitGemmSplitK", 1522928446851917664),
    ("ConvImplicitGemmAtomic", 6036061124845108462),
    ("GemmTiled", 11919315905948593649),
    ("GemmTiledSpecialised", 16898701360185931223),
    ("GemmSplitK", 7621860194643930322),
    ("GemmSplitKAtomic", 5888884634139436636),
    ("ConvPipelined", 1608090480098651034),
    ("ConvPipelinedSplitK", 15882748268751173323),
    ("GemmPipelined", 8182125087306742176),
    ("GemmPipelinedSplitK", 1941041226286795820),
    ("GemmStreamK", 13059526403447457779),
    ("ConvIm2colGemm", 9423795454792733141),
    ("ConvDirect", 18079182342032568548),
    ("ConvDirectSpecialised", 5558491970252908989),
    ("ConvDepthwise", 8587541171087674477),
    ("Conv1x1", 12058375706250492501),
    ("ConvChannelsLast", 8597827893758229876),
    ("ConvWinograd", 17219831148509124678),
    ("GemmSkinny", 15232109389594156839),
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
