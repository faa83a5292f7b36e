//! The vendors' real compilers, beside an emulated driver that reports the architecture.
//!
//! Each test has a process of its own: hipRTC compiles one kernel at a time in a process, and
//! cannot share one with the libraries of another release.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::own_process::in_own_process;
use super::*;
use crate::gemm::StreamK;
use crate::os::signal_stack;
use crate::problem::samples::{self, DIRECTIONS};
use crate::runner::Runner;
use crate::runner::gpu::compile::{Compiler, Urgency};
use crate::runner::gpu::driver::Vendor;
use crate::runner::gpu::measure::{checker_kernel, flush_program};
use crate::runner::gpu::{GpuError, reference};
use crate::solver::Body;
use crate::{Conv, ConvDescriptor, Device, Error, FailureKind, Gemm, Layout};

const ELF_AMD_GPU: u16 = 224;
const ELF_CUDA: u16 = 190;

pub(super) fn with_real_compiler(architecture: &str, test: impl FnOnce(GpuRunner)) {
    // hipRTC searches this root's headers even under `-nostdlibinc`, so it must have none.
    with_real_compiler_at("/nonexistent", architecture, test);
}

/// The same, with `root` as the place where HIP is said to be installed.
pub(super) fn with_real_compiler_at(root: &str, architecture: &str, test: impl FnOnce(GpuRunner)) {
    let file = |variable, name| {
        let dir = std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"));
        Some(PathBuf::from(dir).join(name))
    };
    in_own_process([("HIP_PATH", root), ("ROCM_PATH", root)], || {
        let mock = MockHip::default();
        mock.set("arch", architecture).set("units", 100);
        let mut locations = mock.locations();
        let choice = if architecture == "sm_90" {
            locations.nvrtc = file("FINDDB_TEST_NVRTC_DIR", "libnvrtc.so.13");
            DeviceChoice::Cuda(0)
        } else {
            locations.hiprtc = file("FINDDB_TEST_HIP_DIR", "libhiprtc.so");
            DeviceChoice::Hip(0)
        };
        test(GpuRunner::open_at(&choice, &options(), &locations).unwrap());
    });
}

/// Problems of every kind, one in fp64, and some that need 64-bit indices.
fn problems() -> Vec<Problem> {
    let mut problems = samples::of_every_kind(&mut Rng::with_seed(8));
    problems.push(Gemm::new(512, 512, 512).with_data_type(DataType::F64).try_into().unwrap());
    let mut random = Rng::with_seed(9);
    problems.extend((0..3).map(|_| samples::fused(&mut random)));
    let dynamic = Gemm { stream_k: StreamK::Dynamic, ..Gemm::new(512, 512, 512) };
    problems.push(dynamic.with_tf32(true).try_into().unwrap());
    for (n, transpose_a) in [(1, true), (128, false)] {
        let skinny = Gemm::new(2048, n, 4096).with_transposes(transpose_a, false);
        problems.push(skinny.with_data_type(DataType::Bf16).try_into().unwrap());
    }
    let descriptor = ConvDescriptor::new(&[1, 1], &[1, 1], &[1, 1]);
    let winograd = Conv::new(&[8, 64, 14, 14], &[64, 64, 3, 3], descriptor).unwrap();
    problems.push(winograd.try_into().unwrap());
    for (channels, taps) in [(3, 7), (64, 1)] {
        let descriptor = ConvDescriptor::new(&[0, 0], &[2, 2], &[1, 1]);
        let conv =
            Conv::new(&[32, channels, 56, 56], &[64, channels, taps, taps], descriptor).unwrap();
        let conv = conv
            .with_layouts(Layout::Nhwc, Layout::Nhwc, Layout::Nhwc)
            .with_data_type(DataType::F16);
        let turned = DIRECTIONS.map(|direction| conv.clone().with_direction(direction));
        problems.extend(turned.map(|conv| Problem::try_from(conv).unwrap()));
    }
    for (images, groups) in [(32, 1), (32, 64), (1 << 16, 1), (1 << 16, 64)] {
        let descriptor = ConvDescriptor::new(&[1, 1], &[2, 2], &[1, 1]).groups(groups);
        let conv = Conv::new(&[images, 64, 56, 56], &[64, 64 / groups, 3, 3], descriptor).unwrap();
        let turned = DIRECTIONS.map(|direction| conv.clone().with_direction(direction));
        problems.extend(turned.map(|conv| Problem::try_from(conv).unwrap()));
    }
    problems
}

/// The checker, and the kernels of the references and of each solver's default config.
fn built_in_kernels(device: &Device) -> Vec<Kernel> {
    let (solvers, mut programs) = (Solvers::built_in(), vec![flush_program(device)]);
    for problem in &problems() {
        programs.push(reference::program(problem, device).unwrap());
        for solver in solvers.iter().filter(|solver| solver.is_applicable(problem, device)) {
            let Body::Gpu(program) = &solver.body else { panic!("{solver:?} has no kernels") };
            let config = solver.space_for(problem, device).default_config().unwrap();
            programs.push(program(problem, &config, device).unwrap());
        }
    }
    let launches = programs.into_iter().flat_map(|program| program.launches);
    launches.map(|launch| launch.kernel).chain([checker_kernel()]).collect()
}

/// The traits of a kernel are its entry point and each macro's value. A size counts only as 0, 1 or
/// more.
fn traits(kernel: &Kernel) -> BTreeSet<(&str, &str, &str)> {
    let macros = kernel.defines.iter().map(|(name, value)| {
        let is_size = value.starts_with(char::is_numeric) && !matches!(&**value, "0" | "1");
        (&*kernel.source, &**name, if is_size { "more" } else { value })
    });
    macros.chain([("", "", &*kernel.name)]).collect()
}

/// A few kernels that between them have every trait.
fn cover(kernels: &[Kernel]) -> Vec<&Kernel> {
    let mut left: Vec<_> = kernels.iter().map(|kernel| (kernel, traits(kernel))).collect();
    let mut chosen = Vec::new();
    while let Some((kernel, covered)) = left.iter().max_by_key(|(_, new)| new.len()).cloned() {
        chosen.push(kernel);
        left.iter_mut().for_each(|(_, new)| *new = &*new - &covered);
        left.retain(|(_, new)| !new.is_empty());
    }
    chosen
}

fn entry_points_under(path: &Path) -> usize {
    if path.is_dir() {
        path.read_dir().unwrap().map(|entry| entry_points_under(&entry.unwrap().path())).sum()
    } else if path.extension().is_some_and(|it| it == "hip") {
        std::fs::read_to_string(path).unwrap().matches("__global__").count()
    } else {
        0
    }
}

/// `is_for_device` gets an ELF file's machine and flags.
fn compiles_every_kernel(architecture: &str, is_for_device: impl Fn(u16, u32) -> bool) {
    with_real_compiler(architecture, |runner| {
        let kernels = built_in_kernels(runner.device());
        let kernels = cover(&kernels);
        let names: BTreeSet<_> = kernels.iter().map(|kernel| &kernel.name).collect();
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let hoppers = entry_points_under(&sources.join("builtin/gpu/kernels/hopper"));
        let lacked = if architecture == "sm_90" { 0 } else { hoppers };
        assert_eq!(names.len(), entry_points_under(&sources) - lacked, "only {names:?} are tried");

        let request = |kernel: &&Kernel| runner.pool.request(kernel, Urgency::Needed);
        for (kernel, job) in kernels.iter().zip(kernels.iter().map(request).collect::<Vec<_>>()) {
            let Kernel { name, defines, .. } = kernel;
            let code = job.code().unwrap_or_else(|why| panic!("{name} {defines:?}: {why:?}"));
            let machine = bytemuck::pod_read_unaligned(&code.image[18..20]);
            let flags = bytemuck::pod_read_unaligned(&code.image[48..52]);
            assert!(code.image.starts_with(b"\x7fELF"));
            assert!(is_for_device(machine, flags), "{name}: {machine}, {flags:#x}");
            assert!(code.resources().is_some(), "{name}");
            if defines.iter().any(|(name, _)| name == "FINDDB_MAX_VGPRS") {
                code.check_registers(crate::KernelOptions::default().register_limits()).unwrap();
            }
            assert!(memchr::memmem::find(&code.image, code.symbol.to_bytes_with_nul()).is_some());
        }
        rejects_bad_kernels(&runner);
    });
}

fn rejects_bad_kernels(runner: &GpuRunner) {
    let source = r#"extern "C" __global__ void f(float* x) {
        __shared__ float tile[SIZE];
        tile[threadIdx.x] = *x;
        __syncthreads();
        *x = tile[(int)x[1]];
    }"#;
    for (size, kind) in [("unheard_of", FailureKind::Compile), ("100000", FailureKind::Limit)] {
        let kernel = Kernel::new(source, "f").define("SIZE", size);
        let result = runner.pool.request(&kernel, Urgency::Needed).code();
        let Err(GpuError::Candidate(failure)) = result else {
            panic!("{size}: {:?}", result.err())
        };
        assert_eq!(failure.kind, kind, "{failure}");
        assert!(kind == FailureKind::Limit || failure.message.contains(size), "{failure}");
    }
}

/// The checker compiles, a constant keeps its plain name, and the compiler's own words for the
/// user's mistakes are recognised.
fn supports_checks(runner: GpuRunner) {
    let compile = |kernel: Kernel| runner.pool.request(&kernel, Urgency::Needed).code();
    let resources = compile(checker_kernel()).unwrap().resources();
    assert!(resources.is_some_and(|it| it.shared_memory >= 2048), "{resources:?}");
    let source = "__constant__ float taps[4]; __global__ void f(float* x) { *x = taps[1]; }";
    let image = &compile(Kernel::new(source, "f")).unwrap().image;
    assert!(memchr::memmem::find(image, b"\0taps\0").is_some());
    for (kernel, is_environmental) in [
        (Kernel::new(format!("#include <absent.h>\n{source}"), "f"), true),
        (Kernel::new(source, "f").option("--no-such-option"), true),
        (Kernel::new(source, "f").define("taps", "1"), false),
    ] {
        let Err(GpuError::Candidate(failure)) = compile(kernel) else { panic!("no failure") };
        assert_eq!(failure.is_environmental(), is_environmental, "{failure}");
    }
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn hiprtc_supports_checks() {
    with_real_compiler("gfx90a:sramecc+:xnack-", supports_checks);
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn hiprtc_compiles_the_matrix_cores_of_gfx908() {
    compiles_matrix_kernels("gfx908:sramecc+:xnack-", "ENGINE_mfma");
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn hiprtc_compiles_the_matrix_cores_of_gfx1201() {
    compiles_matrix_kernels("gfx1201", "ENGINE_wmma");
}

/// Compiles only the kernels for the matrix cores, in which these devices differ from the others.
fn compiles_matrix_kernels(architecture: &str, engine: &str) {
    with_real_compiler(architecture, |runner| {
        let mut kernels = built_in_kernels(runner.device());
        kernels.retain(|kernel| kernel.defines.iter().any(|(_, value)| value == engine));
        let kernels = cover(&kernels);
        for wanted in ["FP16", "BF16"] {
            assert!(kernels.iter().any(|it| it.defines.contains(&("T".into(), wanted.into()))));
        }
        for kernel in kernels {
            let code = runner.pool.request(kernel, Urgency::Needed).code();
            let code = code.unwrap_or_else(|why| panic!("{:?}: {why:?}", kernel.defines));
            code.check_registers(crate::KernelOptions::default().register_limits()).unwrap();
        }
    });
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn a_code_object_of_hiprtc_tells_the_sizes_of_its_parameters() {
    with_real_compiler("gfx942", |runner| {
        let source = "struct Box { int at[3]; };
            __global__ void f(float* x, char c, Box box, double d) { x[gridDim.x] = c + box.at[1] + d; }";
        let code = runner.pool.request(&Kernel::new(source, "f"), Urgency::Needed).code().unwrap();
        assert_eq!(code.parameter_sizes(), Some(vec![8, 1, 12, 8]));
    });
}

#[test]
#[ignore = "needs NVRTC in FINDDB_TEST_NVRTC_DIR"]
fn nvrtc_supports_checks() {
    with_real_compiler("sm_90", supports_checks);
}

fn hiprtc_compiles_every_kernel(architecture: &str, number: u32) {
    compiles_every_kernel(architecture, |machine, flags| {
        (machine, flags & 0xff) == (ELF_AMD_GPU, number)
    });
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn hiprtc_compiles_every_kernel_for_gfx90a() {
    hiprtc_compiles_every_kernel("gfx90a:sramecc+:xnack-", 0x3f);
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn hiprtc_compiles_every_kernel_for_gfx942() {
    hiprtc_compiles_every_kernel("gfx942:sramecc+:xnack-", 0x4c);
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn hiprtc_compiles_every_kernel_for_gfx1100() {
    hiprtc_compiles_every_kernel("gfx1100", 0x41);
}

#[test]
#[ignore = "needs NVRTC in FINDDB_TEST_NVRTC_DIR"]
fn nvrtc_compiles_every_kernel_for_sm_90() {
    compiles_every_kernel("sm_90", |machine, flags| machine == ELF_CUDA && flags >> 8 & 0xff == 90);
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn an_architecture_that_would_crash_hiprtc_is_an_error() {
    with_real_compiler("gfx950:sramecc+:xnack-", |runner| {
        let db = handle(runner, FindDb::builder());
        let error = db.find(&Gemm::new(8, 8, 8).try_into().unwrap()).unwrap_err();
        let Error::Device(message) = &error else { panic!("{error}") };
        assert!(message.contains("cannot compile for gfx950: it knows "), "{message}");
        assert!(message.contains("gfx942"), "{message}");
    });
}

#[test]
#[ignore = "needs hipRTC in FINDDB_TEST_HIP_DIR"]
fn hiprtc_leaves_a_thread_its_signal_stack() {
    in_own_process([("HIP_PATH", "/nonexistent")], || {
        let dir = std::env::var_os("FINDDB_TEST_HIP_DIR").expect("FINDDB_TEST_HIP_DIR is not set");
        let mut locations = MockHip::default().locations();
        locations.hiprtc = Some(Path::new(&dir).join("libhiprtc.so"));
        let compiler = Compiler::open(Vendor::Amd, "gfx942", &locations).unwrap();
        let before = signal_stack::current().ss_sp.addr();
        compiler.compile(&Kernel::new("__global__ void empty() {}", "empty")).unwrap();
        assert_eq!(signal_stack::current().ss_sp.addr(), before);
    });
}
