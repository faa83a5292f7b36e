//! Register limits and resources, on the code objects of the vendors' real compilers.

use super::compilers::with_real_compiler;
use super::*;
use crate::record::Resources;
use crate::runner::Runner;
use crate::runner::gpu::GpuError;
use crate::runner::gpu::compile::Urgency;
use crate::{FailureKind, Fault, KernelOptions};

/// Keeps `LIVE` values alive. With `SPILL` it indexes them by a variable, which registers cannot do.
const HOARDER: &str = r#"
static_assert(FINDDB_LOAD_GLOBAL_WIDTH == 8, "options come as macros");
extern "C" __global__ void __launch_bounds__(64) hoard(volatile float* x, int n) {
    __shared__ float tile[512];
    float live[LIVE];
#pragma unroll
    for (int at = 0; at < LIVE; at++) live[at] = x[threadIdx.x + 64 * at];
    tile[threadIdx.x] = live[0];
    __syncthreads();
    if (SPILL) live[n] += live[threadIdx.x];
#ifdef __gfx942__
    asm volatile("v_accvgpr_write_b32 a19, 0\n s_mov_b32 s49, 0" ::: "a19", "s49");
#endif
#pragma unroll
    for (int at = 0; at < LIVE; at++) x[threadIdx.x + 64 * at] = live[at] * tile[n];
}"#;

fn hoarder(live: u32, spill: bool, options: &str) -> Solver<'static> {
    let kernel = Kernel::new(HOARDER, "hoard").define("LIVE", live).define("SPILL", spill);
    let launch = Launch::new(kernel, [1; 3], [64, 1, 1], vec![Arg::Buffer(0), 1.into()]);
    let options: KernelOptions = options.parse().unwrap();
    Solver::gpu("hoard", move |_, _, _| Ok(GpuProgram::new([launch.clone().shared_memory(100)])))
        .kernel_options(options)
}

fn admitted(runner: &GpuRunner, solver: &Solver<'_>) -> Result<Resources, String> {
    let candidate = candidate(solver, &problem(), Config::default());
    let compiling = runner.compile_candidate(&problem(), &candidate, Urgency::Needed).unwrap();
    match compiling.compiled() {
        Ok(_) => Ok(compiling.resources().unwrap()),
        Err(GpuError::Candidate(failure)) if failure.kind == FailureKind::Limit => {
            Err(failure.message)
        }
        Err(other) => panic!("{other:?}"),
    }
}

/// Gives what the kernel uses under lifted limits. `reserved` is the vendor's own shared memory.
fn holds_kernels_to_the_vector_limit(runner: &GpuRunner, reserved: u32) -> Resources {
    let used = admitted(runner, &hoarder(80, false, "maxVGPRs=32,noRegisterLimits=1")).unwrap();
    assert!((80..128).contains(&used.registers), "{used:?}");
    assert_eq!((used.shared_memory, used.spill_bytes), (2048 + 100 + reserved, 0));
    let at_most = |limit: u32| hoarder(80, false, &format!("maxVGPRs={limit}"));
    assert_eq!(admitted(runner, &at_most(used.registers)), Ok(used));
    assert!(admitted(runner, &at_most(used.registers - 1)).is_err());

    // The emulated driver could not load this code: the refusal comes before it sees any.
    let (problem, low) = (problem(), at_most(32));
    let refusal = format!("hoard uses {} vector registers, and maxVGPRs is 32", used.registers);
    let mut bench = runner.bench(&problem, harness()).unwrap();
    bench.submit(0, candidate(&low, &problem, Config::default()));
    let Err(Fault::Candidate(failure)) = bench.first_run(0) else { panic!("it was not refused") };
    assert_eq!(failure, Failure::new(FailureKind::Limit, refusal));

    let spilt = admitted(runner, &hoarder(300, true, "")).unwrap();
    assert!(spilt.spill_bytes >= 1200, "{spilt:?}");
    used
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn a_gfx942_code_object_is_refused_under_low_limits_and_accepted_with_limits_lifted() {
    with_real_compiler("gfx942:sramecc+:xnack-", |runner| {
        let used = holds_kernels_to_the_vector_limit(&runner, 0);
        assert_eq!((used.accumulators, used.scalars), (20, 50));
        for (option, cause) in [
            ("maxACCVGPRs=19", "20 accumulator registers, and maxACCVGPRs is 19"),
            ("maxSGPRs=49", "50 scalar registers, and maxSGPRs is 49"),
        ] {
            let message = admitted(&runner, &hoarder(80, false, option)).unwrap_err();
            assert_eq!(message, format!("hoard uses {cause}"));
        }
    });
}

#[test]
#[ignore = "needs NVRTC in FINDDB_TEST_NVRTC_DIR"]
fn a_cubin_is_held_to_the_register_limit() {
    with_real_compiler("sm_90", |runner| _ = holds_kernels_to_the_vector_limit(&runner, 1024));
}
