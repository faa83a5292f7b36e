use super::*;
use crate::solver::Body;
use crate::{Backend, Config, Device, GpuProgram, Kernel, Launch, Solver, Solvers, Target};

fn options(list: &str) -> KernelOptions {
    list.parse().unwrap()
}

fn solver() -> Solver<'static> {
    let kernel = Kernel::new("", "f").define("FINDDB_STORE_LOCAL_WIDTH", 1);
    let program = GpuProgram::new([Launch::new(kernel, [1; 3], [1; 3], Vec::new())]);
    Solver::gpu("f", move |_, _, _| Ok(program.clone()))
}

#[test]
fn the_table_is_aligned_and_long_names_overflow() {
    let table = KernelOptions::default().to_string();
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(lines.len(), 29);
    assert_eq!(lines[..2], ["Kernel Options:", "  logLevel:                             Verbose"]);
    assert_eq!(lines[9], "  maxSGPRs:                                 102");
    assert_eq!(lines[20], "  maxConcurrentControlOps:                 none");
    assert_eq!(lines[21], "  dsObserver:                        DSMEMObserver");
    assert_eq!(lines[28], "  favourF8F6F4OverF8MatrixInstruction:      true");
    let table = options("workgroupClusterSize=2x1x1").to_string();
    assert!(table.ends_with("  workgroupClusterSize:                   2x1x1\n"), "{table}");
}

#[test]
fn lifting_the_limits_multiplies_them_once() {
    let mut lifted = options("maxVGPRs=64,noRegisterLimits=true");
    lifted.set("no-register-limits", "on").unwrap();
    let solver = solver().kernel_options(lifted).clone();
    let copy = solver.clone().kernel_options(solver.options).options;
    let limits = RegisterLimits { vector: 640, accumulator: 2560, scalar: 1020 };
    assert_eq!(copy.register_limits(), limits);
    assert_eq!(lifted.changes(), ["maxACCVGPRs=2560", "maxSGPRs=1020", "maxVGPRs=640"]);
    assert_eq!(options(&lifted.changes().join(",")).register_limits(), limits);
}

#[test]
fn every_option_changes_the_fingerprint_and_the_defaults_do_not() {
    let others = "3 2 false true 2x1x1 Debug WeightlessDSMemObserver PreSwizzleScale STrap Swizzle";
    let mut fingerprints = std::collections::HashSet::from([solver().fingerprint()]);
    for (name, _) in KernelOptions::default().rows() {
        let tried = others.split(' ').filter_map(|value| format!("{name}={value}").parse().ok());
        let changed = tried.into_iter().find(|it| *it != KernelOptions::default()).expect(name);
        let changed = solver().kernel_options(changed);
        assert!(fingerprints.insert(changed.fingerprint()), "{name}");
        assert!(solver().differs_only_in_options(changed.fingerprint()));
        let restored = changed.kernel_options(KernelOptions::default());
        assert_eq!(restored.fingerprint(), solver().fingerprint());
    }
    assert!(!solver().differs_only_in_options(solver().version("2").fingerprint()));
}

#[test]
fn options_reach_kernels_as_macros_and_leave_cpu_solvers_alone() {
    let cpu = Solver::cpu("g", |_, _, _| Ok(()));
    let solvers = Solvers::from_iter([solver(), cpu.clone()])
        .with_kernel_options(options("load_global_width=2, dsObserver=weightlessdsmemobserver"));
    assert_eq!(solvers.get("g").unwrap().fingerprint(), cpu.fingerprint());

    let Body::Gpu(build) = &solvers.get("f").unwrap().body else { panic!() };
    let device = Device::new(Backend::Recorded, Target::new("gfx942", 0, ""));
    let program = build(&"f:".parse().unwrap(), &Config::default(), &device).unwrap();
    let values = |name: &str| -> Vec<_> {
        let defines = program.launches[0].kernel.defines.iter();
        defines.filter(|it| it.0 == name).map(|it| it.1.as_str()).collect()
    };
    assert_eq!(values("FINDDB_LOAD_GLOBAL_WIDTH"), ["2"]);
    assert_eq!(values("FINDDB_DS_OBSERVER"), ["1"]);
    assert_eq!(values("FINDDB_MAX_VGPRS"), ["256"]);
    assert_eq!(values("FINDDB_STORE_LOCAL_WIDTH"), ["1"], "a kernel's own macro stays");
}

#[test]
fn bad_options_are_named_and_change_nothing() {
    for (list, cause) in [
        ("maxVGPR=1", "unknown kernel option `maxVGPR`: there are logLevel,"),
        ("maxVGPRs=-1", "maxVGPRs: `-1` is not a whole number"),
        ("maxVGPRs", "is not NAME=VALUE"),
        ("loadLocalWidth=3", "loadLocalWidth is 3, not one of"),
        ("assertOpKind=halt", "not one of NoOp, MemoryViolation, STrap"),
        ("workgroupClusterSize=2x2", "not XxYxZ"),
    ] {
        let mut options = KernelOptions::default();
        let message = options.set_all(list).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(options, KernelOptions::default());
    }
}
