//! Kernels that include the usual headers, with the vendors' real compilers.

use std::path::PathBuf;

use super::compilers::{with_real_compiler, with_real_compiler_at};
use super::*;
use crate::runner::gpu::GpuError;
use crate::runner::gpu::compile::Urgency;
use crate::{FailureKind, Includes};

/// The headers of a kernel, and a body that needs them. Each body sets `x[0]` to 6, given a block
/// of 64 threads and `x[1] == 3`.
type Case = (&'static str, &'static str);

const ON_BOTH: &[Case] = &[
    ("", "uint32_t a = x[1]; int8_t b = 2; uint c = INFINITY > M_PI + INT_MAX; x[0] = a * b * c;"),
    ("stdint.h", "x[0] = uint64_t(x[1]) * (INT32_MAX / 1000000000);"),
    ("cstdint", "x[0] = std::int64_t(x[1]) * sizeof(std::uint16_t);"),
    ("math.h float.h", "x[0] = fminf(sqrtf(12 * x[1]), FLT_MAX) * rintf(M_SQRT2);"),
    (
        "cmath cstdio cstdlib cassert climits",
        "assert(x != NULL); x[0] = std::floor(2.1f * x[1]) * (CHAR_BIT / 8) + offsetof(dim3, x);",
    ),
    CPP_LIBRARY,
    ("cuda_runtime.h cuda.h vector_types.h", "x[0] = make_float2(2 * x[1], 0).x;"),
    ("cuda_fp16.h", "__half h = __float2half(x[1]); x[0] = __half2float(__hadd(h, h));"),
    (
        "hip/hip_runtime.h hip/hip_fp16.h",
        "__half2 h = __float2half2_rn(x[1]); x[0] = __low2float(__hadd2(h, h));",
    ),
    (
        "hip/hip_bf16.h",
        "__hip_bfloat16 h = __float2bfloat16(x[1]); x[0] = __bfloat162float(h + h);",
    ),
    ("hip/hip_bfloat16.h", "hip_bfloat16 h(x[1]); x[0] = float(h + h);"),
    (
        "hip/hip_cooperative_groups.h",
        "auto block = cooperative_groups::this_thread_block(); block.sync(); \
         x[0] = x[1] * block.size() / 32;",
    ),
];

const ON_NVIDIA: &[Case] = &[
    ("cuda_bf16.h", "__nv_bfloat16 h = __float2bfloat16(x[1]); x[0] = __bfloat162float(h + h);"),
    (
        "mma.h",
        "using namespace nvcuda::wmma; fragment<accumulator, 16, 16, 16, float> sums; \
         fill_fragment(sums, 2 * x[1]); x[0] = sums.x[0];",
    ),
    ("cooperative_groups.h", "x[0] = x[1] * cooperative_groups::this_thread_block().size() / 32;"),
    ("cuda/std/cstdint stdint.h", "x[0] = cuda::std::uint64_t(x[1]) * uint64_t(2);"),
    (
        "cub/cub.cuh",
        "using Sum = cub::BlockReduce<float, 64>; __shared__ Sum::TempStorage room; \
         float sum = Sum(room).Sum(x[1]); if (threadIdx.x == 0) x[0] = sum / 32;",
    ),
];

const CPP_LIBRARY: Case = (
    "type_traits limits algorithm array",
    "std::conditional_t<std::is_same_v<int, int>, float, int> low = \
     std::numeric_limits<float>::lowest(); std::array<float, 2> pair{low, 3 * x[1]}; \
     x[0] = std::min(std::max(pair[0], pair[1]), std::clamp(x[1], 6.f, 7.f));",
);

const ROCPRIM: Case = (
    "rocprim/rocprim.hpp",
    "using Sum = rocprim::block_reduce<float, 64>; __shared__ Sum::storage_type room; \
     float sum; Sum().reduce(x[1], sum, room); if (threadIdx.x == 0) x[0] = sum / 32;",
);

fn kernel_of((headers, body): &Case) -> Kernel {
    let lines = headers.split_whitespace().map(|name| format!("#include <{name}>\n"));
    Kernel::new(
        format!("{}__global__ void f(float* x) {{ {body} }}", String::from_iter(lines)),
        "f",
    )
}

fn compile(runner: &GpuRunner, kernel: &Kernel) -> Result<(), GpuError> {
    runner.pool.request(kernel, Urgency::Needed).code().map(drop)
}

fn compiles_all<'a>(runner: &GpuRunner, cases: impl IntoIterator<Item = &'a Case>) {
    let failures = cases.into_iter().filter_map(|case| {
        // Debian has HIP's headers in /usr/include, where they would hide a missing stand-in.
        let needs_system = [CPP_LIBRARY.0, ROCPRIM.0].contains(&case.0);
        let kernel = match runner.session.info.architecture.starts_with("gfx") && !needs_system {
            true => kernel_of(case).option("-nostdlibinc"),
            false => kernel_of(case),
        };
        compile(runner, &kernel).err().map(|error| format!("{}: {error:?}", case.0))
    });
    assert_eq!(failures.collect::<Vec<_>>(), [""; 0]);
}

/// A kernel's own declarations, macros and files come before the stand-ins, and errors keep their lines.
fn leaves_the_kernel_its_own(runner: &GpuRunner) {
    let own =
        "typedef short uint8_t;\nstatic_assert(sizeof(uint8_t) == 2);\n__global__ void f() {}";
    compile(runner, &Kernel::new(own, "f")).unwrap();

    // The compilers' own headers use these names too.
    let mut short = kernel_of(&("", "x[0] = Index(T * U * V * n);")).define("Index", "uint32_t");
    for name in ["T", "U", "V", "n"] {
        short = short.define(name, 2);
    }
    compile(runner, &short).unwrap();

    let dir = tempfile::tempdir().unwrap();
    let forced = dir.path().join("forced.h");
    std::fs::write(&forced, "static_assert(TILE == 8);\n").unwrap();
    let kernel = kernel_of(&("", "")).define("TILE", 8).option("-include");
    compile(runner, &kernel.option(forced.to_str().unwrap())).unwrap();

    std::fs::write(dir.path().join("math.h"), "#define OWN 1\n").unwrap();
    let kernel = kernel_of(&("math.h", "x[0] = OWN;"));
    let includes = Includes::scan(&kernel.source, [dir.path()]).unwrap();
    compile(runner, &kernel.includes(includes)).unwrap();

    let result = compile(runner, &kernel_of(&("math.h", "uint32_t a = unheard_of;")));
    let Err(GpuError::Candidate(Failure { kind: FailureKind::Compile, message, .. })) = result
    else {
        panic!("{result:?}")
    };
    let has_line = ["kernel.hip(2)", "kernel.hip:2:"].iter().any(|it| message.contains(it));
    assert!(has_line && message.contains("unheard_of"), "{message}");
}

#[test]
#[ignore = "needs NVRTC in FINDDB_TEST_NVRTC_DIR, with CUDA's headers from pip"]
fn nvrtc_finds_the_usual_headers() {
    with_real_compiler("sm_90", |runner| {
        compiles_all(&runner, ON_BOTH.iter().chain(ON_NVIDIA));
        leaves_the_kernel_its_own(&runner);
    });
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR, and rocPRIM"]
fn hiprtc_finds_the_usual_headers() {
    with_real_compiler("gfx942:sramecc+:xnack-", |runner| {
        compiles_all(&runner, ON_BOTH.iter().chain([&ROCPRIM]));
        leaves_the_kernel_its_own(&runner);
    });
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR, and rocPRIM"]
fn hiprtc_finds_the_cpp_library_where_rocm_is_a_package_of_the_system() {
    with_real_compiler_at("/usr", "gfx942", |runner| {
        compiles_all(&runner, [&CPP_LIBRARY, &ROCPRIM])
    });
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR, and the header of ROCm 7 in FINDDB_TEST_HIP7_DIR"]
fn hiprtc_finds_the_usual_headers_with_the_built_in_header_of_rocm_7() {
    with_real_compiler("gfx942:sramecc+:xnack-", |runner| {
        // hipRTC takes `hiprtc_runtime.h` from the working directory in place of its own.
        let dir =
            std::env::var_os("FINDDB_TEST_HIP7_DIR").expect("FINDDB_TEST_HIP7_DIR is not set");
        std::env::set_current_dir(PathBuf::from(dir)).unwrap();
        let only_in_7 = ("", "__hip_internal::size_t six = 6; x[0] = six;");
        compiles_all(&runner, ON_BOTH.iter().chain([&only_in_7]));
    });
}

/// Checks kernels against one that writes 6.
fn writes_six(runner: &GpuRunner, launches: Vec<Launch>) -> Vec<Result<(), Failure>> {
    let program = |launch: Launch| {
        let prepare = launch_with(kernel_of(&("", "x[1] = 3;")));
        GpuProgram::new([prepare, launch])
    };
    let reference = Reference::Gpu(program(launch_with(kernel_of(&("", "x[0] = 6;")))));
    let buffers = vec![Buffer::new(Role::Output, DataType::F32, 2)];
    let solvers: Vec<_> = launches
        .into_iter()
        .map(|launch| Solver::gpu("six", move |_, _, _| Ok(program(launch.clone()))))
        .collect();
    check_with(runner, Harness::new(buffers, reference, Tolerance::new(0.0, 0.0)), &solvers)
}

fn launch_with(kernel: Kernel) -> Launch {
    Launch::new(kernel, [1; 3], [64, 1, 1], vec![Arg::Buffer(0)])
}

#[test]
#[ignore = "needs an NVIDIA GPU and its toolkit"]
fn kernels_with_the_usual_headers_run_needs_gpu() {
    let cases: Vec<_> = ON_BOTH.iter().chain(ON_NVIDIA).collect();
    let launches = cases.iter().map(|case| launch_with(kernel_of(case))).collect();
    for (case, result) in cases.iter().zip(writes_six(&real_runner(), launches)) {
        result.unwrap_or_else(|failure| panic!("{}: {failure}", case.0));
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU since Hopper, and its toolkit"]
fn a_hosts_kernel_reads_the_shared_memory_of_its_cluster_needs_gpu() {
    let body = "auto cluster = cooperative_groups::this_cluster(); __shared__ float own; \
        own = x[1] * cluster.block_rank(); cluster.sync(); \
        if (blockIdx.x == 0) x[0] = 2 * *cluster.map_shared_rank(&own, cluster.num_blocks() - 1); \
        cluster.sync();";
    let kernel = kernel_of(&("cooperative_groups.h", body));
    let launch = Launch::new(kernel, [2, 1, 1], [64, 1, 1], vec![Arg::Buffer(0)]);
    let results = writes_six(&real_runner(), vec![launch.clone().cluster(2), launch]);
    assert_eq!(results[0], Ok(()));
    assert_eq!(results[1].as_ref().unwrap_err().kind, FailureKind::Wrong);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn clusters_that_cannot_run_fail_only_their_candidate() {
    let mock = MockHip::default();
    let launch = |blocks| {
        let kernel = kernel_of(&("", "x[0] = 6;"));
        Launch::new(kernel, [4, 1, 1], [64, 1, 1], vec![Arg::Buffer(0)]).cluster(blocks)
    };
    let results = writes_six(&mock.runner(), [1, 2, 3, 0].map(launch).into());
    let kinds: Vec<_> = results.iter().map(|it| it.as_ref().err().map(|it| it.kind)).collect();
    use FailureKind::{Launch as Refused, Limit};
    assert_eq!(kinds, [None, Some(Limit), Some(Refused), Some(Refused)], "{results:?}");
}
