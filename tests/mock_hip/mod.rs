//! An emulated GPU: a library with the HIP and CUDA entry points that checks how it is called,
//! and really runs kernels, compiled for the host. It needs g++ and the HIP headers.
//!
//! Integration tests include this with `#[path = "../mock_hip/mod.rs"] pub mod mock_hip;`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const SOURCES: [(&str, &str); 13] = [
    ("library.cpp", include_str!("library.cpp")),
    ("cuda_names.h", include_str!("cuda_names.h")),
    ("emulated.h", include_str!("emulated.h")),
    ("emulator.h", include_str!("emulator.h")),
    ("hipblaslt.h", include_str!("hipblaslt.h")),
    ("hopper.h", include_str!("hopper.h")),
    ("host_calls.h", include_str!("host_calls.h")),
    ("modules.h", include_str!("modules.h")),
    ("rocblas.h", include_str!("rocblas.h")),
    ("rtc.h", include_str!("rtc.h")),
    ("runtime.h", include_str!("runtime.h")),
    ("shim.h", include_str!("shim.h")),
    ("state.h", include_str!("state.h")),
];
const LIBRARY: &str = "libmock_hip.so";

static BUILD_DIR: LazyLock<PathBuf> = LazyLock::new(build);

/// Builds the library beside the test executables, unless these sources are built already.
fn build() -> PathBuf {
    let mut hasher = DefaultHasher::new();
    SOURCES.hash(&mut hasher);
    let executable = std::env::current_exe().unwrap();
    let dir = executable.with_file_name(format!("mock_hip-{:x}", hasher.finish()));
    fs::create_dir_all(&dir).unwrap();
    let lock = File::create(dir.join("lock")).unwrap();
    lock.lock().unwrap();
    if !dir.join(LIBRARY).exists() {
        for (name, text) in SOURCES {
            fs::write(dir.join(name), text).unwrap();
        }
        let output = Command::new("g++")
            .args(["-std=c++17", "-O1", "-shared", "-fPIC", "-fno-gnu-unique", "-Wl,-Bsymbolic"])
            .args(["-D__HIP_PLATFORM_AMD__", &format!("-DBUILD_DIR={dir:?}")])
            .args(["library.cpp", "-o", "unfinished"])
            .current_dir(&dir)
            .output()
            .expect("the emulated GPU needs g++");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        fs::rename(dir.join("unfinished"), dir.join(LIBRARY)).unwrap();
    }
    lock.unlock().unwrap();
    dir
}

/// One emulated GPU, with a copy of the library and a temporary directory of its own.
pub struct MockHip {
    dir: tempfile::TempDir,
}

impl Default for MockHip {
    fn default() -> Self {
        let dir = tempfile::Builder::new().prefix("device-").tempdir_in(&*BUILD_DIR).unwrap();
        fs::copy(BUILD_DIR.join(LIBRARY), dir.path().join(LIBRARY)).unwrap();
        for library in ["rocblas", "hipblaslt"] {
            let kernels = dir.path().join(library).join("library");
            fs::create_dir_all(&kernels).unwrap();
            fs::write(kernels.join("TensileLibrary_lazy_gfx90a.dat"), "").unwrap();
        }
        Self { dir }
    }
}

impl MockHip {
    /// A directory that goes away with the device.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The library, which can also stand in for rocBLAS and hipBLASLt.
    pub fn library(&self) -> PathBuf {
        self.dir().join(LIBRARY)
    }

    /// The variables that make a process use this device, as `gpu`, `hip:0` or `cuda:0`.
    pub fn env(&self) -> [(&'static str, PathBuf); 7] {
        let library = || self.library();
        [
            ("FINDDB_HIP_LIBRARY", library()),
            ("FINDDB_HIPRTC_LIBRARY", library()),
            ("FINDDB_CUDA_LIBRARY", library()),
            ("FINDDB_NVRTC_LIBRARY", library()),
            ("FINDDB_VENDOR_LIBRARY", "none".into()),
            ("FINDDB_LOCK_DIR", self.dir().into()),
            ("FINDDB_CACHE_DIR", self.dir().join("cache")),
        ]
    }

    /// Changes a setting, at once and in every process.
    ///
    /// | Setting | Default | Meaning |
    /// |---|---|---|
    /// | `arch` | `gfx90a:sramecc+:xnack-` | also decides the warp size |
    /// | `memory`, `shared_memory` | 1 GiB, 64 KiB | bytes |
    /// | `cache` | 4 KiB | the bytes of L2 cache that CUDA reports |
    /// | `devices`, `units` | 1, 2 | |
    /// | `expected_device` | 0 | work on another one draws a complaint; `any` logs each launch's device |
    /// | `function_threads` | 1024 | the largest block that a kernel's registers allow |
    /// | `version`, `compiler_version` | 60342134, 9 | |
    /// | `rocblas_version` | 4.3.0 | |
    /// | `solutions` | 3 | how many rocBLAS has, which each process lists in another order |
    /// | `log_cycles` | 0 | 1: the calls show how long each launch has waited on the clock |
    /// | `stalled` | 0 | 1: no work ever finishes |
    /// | `abort_on_fault` | 0 | 1: an illegal access ends the process |
    pub fn set(&self, name: &str, value: impl Display) -> &Self {
        let path = self.dir().join("settings");
        let mut file = File::options().create(true).append(true).open(path).unwrap();
        file.write_all(format!("{name}={value}\n").as_bytes()).unwrap();
        self
    }

    /// Makes the `nth` call from now (from 1) of `function`, or of any for `*`, return `status`.
    pub fn fail(&self, function: &str, status: u32, nth: usize) {
        self.set("fail", format!("{function} {status} {nth}"));
    }

    /// Every call so far: the function's name, then its main arguments.
    pub fn calls(&self) -> Vec<String> {
        self.lines("calls")
    }

    /// Empties the list of calls.
    pub fn forget_calls(&self) {
        fs::write(self.dir().join("calls"), "").unwrap();
    }

    /// Every misuse of the API so far, which includes timing while another stream has work.
    pub fn complaints(&self) -> Vec<String> {
        self.lines("complaints")
    }

    /// Fails if the API was misused, or if anything that was created still exists.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert_eq!(self.complaints(), [""; 0], "the API was misused");
        let mut live = BTreeMap::new();
        for line in self.lines("ledger") {
            let (sign, kind) = line.split_at(1);
            *live.entry(kind.to_owned()).or_insert(0) += if sign == "+" { 1 } else { -1 };
        }
        live.retain(|_, count| *count != 0);
        assert!(live.is_empty(), "leaked: {live:?}");
    }

    fn lines(&self, record: &str) -> Vec<String> {
        let text = fs::read_to_string(self.dir().join(record)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }
}
