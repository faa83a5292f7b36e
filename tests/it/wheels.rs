//! The vendors' libraries where pip puts them, which is off the loader's path.

use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use finddb::{DeviceChoice, FindDb, Gemm, Problem};

use crate::mock_hip::MockHip;
use crate::own_process::in_own_process;
use crate::support::{Ended, Sandbox};

const GEMM: &str = "gemm-TN-24x16x32-FP32";
const PACKAGES: &str = "venv/lib/python3.12/site-packages";

fn link(library: &Path, path: &Path) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(library, path).unwrap();
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn the_command_finds_the_rocm_in_its_environment() {
    let layouts = [
        ["torch/lib/libamdhip64.so", "torch/lib/libhiprtc.so", "torch/lib/librocblas.so"],
        [
            "_rocm_sdk_core/lib/libamdhip64.so.8",
            "_rocm_sdk_core/lib/libhiprtc.so.8",
            "_rocm_sdk_libraries_gfx90a/lib/librocblas.so.5",
        ],
    ];
    for files in layouts {
        let (sandbox, mock) = (Sandbox::new(), MockHip::default());
        // Each copy of the emulator is a device of its own, so the runtime is the one real file.
        let [runtime, others @ ..] = files.map(|file| sandbox.path(PACKAGES).join(file));
        for other in others {
            link(&runtime, &other);
        }
        std::fs::copy(mock.library(), &runtime).unwrap();
        link(&mock.dir().join("rocblas"), &runtime.with_file_name("rocblas"));

        let mut command =
            sandbox.command(&["find", GEMM, "--only-solver", "GemmRocblas", "--json"]);
        command.arg0(sandbox.path("venv/bin/finddb")).env("FINDDB_DEVICE", "hip:0");
        let ended = Ended::from(command.env("FINDDB_LOCK_DIR", mock.dir()).output().unwrap());
        assert_eq!(ended.expect(0).lines()[0]["checked"], true);
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_volta_gets_nvrtc_12_though_13_is_installed() {
    let (sandbox, device) = (Sandbox::new(), MockHip::default());
    device.set("arch", "sm_70");
    let install = |version: u32, wheel: &str| {
        let folder = sandbox.path(PACKAGES).join("nvidia").join(wheel).join("lib");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::copy(device.library(), folder.join(format!("libnvrtc.so.{version}"))).unwrap();
        std::fs::write(folder.join("settings"), format!("compiler_version={version}\n")).unwrap();
    };
    let find = || {
        let mut command = sandbox.command(&["find", GEMM, "--only-solver", "GemmTiled"]);
        command
            .envs(device.env())
            .env_remove("FINDDB_NVRTC_LIBRARY")
            .env("FINDDB_DEVICE", "cuda:0");
        Ended::from(command.env("VIRTUAL_ENV", sandbox.path("venv")).output().unwrap())
    };
    install(13, "cu13");
    let refused = find();
    assert!(refused.stderr.contains("cannot compile for sm_70: install NVRTC 12"), "{refused:?}");

    install(12, "cuda_nvrtc");
    find().expect(0);
}

/// A handle in a host that has loaded ROCm from a folder that no search covers.
fn host_beside(mock: &MockHip) -> FindDb {
    for name in ["libamdhip64.so.7", "libhiprtc.so.7"] {
        let mut compiler = Command::new("g++");
        compiler.args(["-shared", "-o", name, &format!("-Wl,-soname,{name},--no-as-needed")]);
        assert!(compiler.arg(mock.library()).current_dir(mock.dir()).status().unwrap().success());
        // SAFETY: the library has no code of its own, and depends only on the emulator.
        std::mem::forget(unsafe { libloading::Library::new(mock.dir().join(name)) }.unwrap());
    }
    let builder = FindDb::builder().in_memory().device(DeviceChoice::Hip(0));
    builder.worker(env!("CARGO_BIN_EXE_finddb")).open().unwrap()
}

fn in_a_host(test: impl FnOnce(&MockHip, FindDb, Problem)) {
    let dir = tempfile::tempdir().unwrap();
    let variables = [
        ("FINDDB_VENDOR_LIBRARY", Path::new("none")),
        ("FINDDB_LOCK_DIR", dir.path()),
        ("FINDDB_CACHE_DIR", dir.path()),
    ];
    in_own_process(variables, || {
        let mock = MockHip::default();
        test(&mock, host_beside(&mock), Gemm::new(8, 8, 8).try_into().unwrap());
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn workers_load_the_files_that_their_host_has_loaded() {
    in_a_host(|_, db, problem| assert!(db.find(&problem).unwrap().checked()));
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_worker_with_another_runtime_than_its_host_measures_nothing() {
    in_a_host(|mock, db, problem| {
        mock.set("version", 70200001);
        let error = db.find(&problem).unwrap_err().to_string();
        assert!(error.contains("a worker has found") && error.contains("HIP 7.2.1"), "{error}");
    });
}
