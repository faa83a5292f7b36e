//! A solver's kernels and launches must not change without a look at its `REVISION`.

use super::*;
use crate::builtin::gpu::solvers;
use crate::hash::stable_hash;
use crate::solver::Body;
use crate::{Backend, Target};

/// Each solver's name and the digest of its programs.
const DIGESTS: &[(&str, u64)] = &[
    ("ConvImplicitGemm", 6919782232771476844),
    ("ConvImplicitGemmSpecialised", 4856543521404417242),
    ("ConvImplicitGemmSplitK", 9113793190755449854),
    ("ConvImplicitGemmAtomic", 4369857016363053476),
    ("GemmTiled", 6998063002064319643),
    ("GemmTiledSpecialised", 16077063587371652304),
    ("GemmSplitK", 8756716015532711243),
    ("GemmSplitKAtomic", 10984631822588719071),
    ("ConvPipelined", 13587628466321035810),
    ("ConvPipelinedSplitK", 5959345136041282468),
    ("GemmPipelined", 5298510063055702703),
    ("GemmPipelinedSplitK", 10154384334431432234),
    ("GemmStreamK", 6911938301294732528),
    ("ConvIm2colGemm", 12648522596320430108),
    ("ConvDirect", 12248662586145325067),
    ("ConvDirectSpecialised", 1275266505169919649),
    ("ConvDepthwise", 6924385823630629088),
    ("Conv1x1", 16977544669201957858),
    ("ConvChannelsLast", 15014962494236934776),
    ("ConvWinograd", 9998615980774225548),
    ("GemmSkinny", 15046208434321394353),
    ("ConvPersistent", 9542648913601397117),
    ("GemmPersistent", 10634154597955014021),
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
    let mapped = hopper::mapped_problems().into_iter().step_by(3).collect();
    let problems = [chosen_problems(), streamed_problems(), skinny_problems(), mapped].concat();
    let solvers = solvers();
    let digests: Vec<_> = solvers.iter().map(|it| (it.name(), digest(it, &problems))).collect();
    let changed: Vec<_> = digests.iter().filter(|it| !DIGESTS.contains(it)).collect();
    assert!(
        changed.is_empty(),
        "These solvers launch something new. Give each a new REVISION, unless its results and \
         times cannot differ. Then put these entries in DIGESTS: {changed:?}"
    );
}
