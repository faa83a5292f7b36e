//! Finds and opens the vendors' libraries.

use std::ffi::{CStr, OsStr, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::{Itertools, join};
use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

use super::{Vendor, folders};
use crate::os::paths::variable;
use crate::solver::VendorLibrary;

const HIP_VERSIONS: &[&str] = &[".8", ".7", ".6", ".5", ""];

/// Files to load in place of the usual ones: those that the user has named, and for a worker, those
/// that its parent has loaded.
#[derive(Debug, Clone, Default, bincode::Encode, bincode::Decode)]
pub(crate) struct Locations {
    pub hip: Option<PathBuf>,
    pub hiprtc: Option<PathBuf>,
    pub cuda: Option<PathBuf>,
    pub nvrtc: Option<PathBuf>,
    /// cuBLASLt, rocBLAS or hipBLASLt, or `none`.
    pub blas: Option<PathBuf>,
    pub lock_dir: Option<PathBuf>,
}

impl Locations {
    pub fn from_env() -> Self {
        Self::from_variables(variable)
    }

    pub fn from_variables(variable: impl Fn(&str) -> Option<PathBuf>) -> Self {
        Self {
            hip: variable("FINDDB_HIP_LIBRARY"),
            hiprtc: variable("FINDDB_HIPRTC_LIBRARY"),
            cuda: variable("FINDDB_CUDA_LIBRARY"),
            nvrtc: variable("FINDDB_NVRTC_LIBRARY"),
            blas: variable("FINDDB_VENDOR_LIBRARY"),
            lock_dir: variable("FINDDB_LOCK_DIR"),
        }
    }

    pub fn driver(&self, vendor: Vendor) -> Result<Library, String> {
        let usual = || match vendor {
            Vendor::Amd => files(&folders::libraries(vendor), "libamdhip64", HIP_VERSIONS),
            // The toolkit's directories hold only a stub of the driver.
            Vendor::Nvidia => files(&[PathBuf::new()], "libcuda", &[".1", ""]),
        };
        Library::open_first(vendor.pick(&self.hip, &self.cuda), usual)
    }

    pub fn compiler(&self, vendor: Vendor, architecture: &str) -> Result<Library, String> {
        let open = |stem, versions: &[&str]| {
            let usual = || files(&self.folders(vendor), stem, versions);
            Library::open_first(vendor.pick(&self.hiprtc, &self.nvrtc), usual)
        };
        if vendor == Vendor::Amd {
            // Early releases have hipRTC inside the runtime.
            let inside = |why| open("libamdhip64", HIP_VERSIONS).map_err(|_| why);
            return open("libhiprtc", HIP_VERSIONS).or_else(inside);
        }
        let older = is_before_turing(architecture).then(|| open("libnvrtc", &[".12", ".11.2"]));
        older
            .and_then(Result::ok)
            .map_or_else(|| open("libnvrtc", &[".13", ".12", ".11.2", ""]), Ok)
    }

    pub fn blas(&self, library: VendorLibrary) -> Result<Library, String> {
        if self.blas.as_ref().is_some_and(|it| it.as_os_str().eq_ignore_ascii_case("none")) {
            return Err("FINDDB_VENDOR_LIBRARY is none".into());
        }
        let (vendor, stem, versions): (_, _, &[_]) = match library {
            VendorLibrary::CublasLt => (Vendor::Nvidia, "libcublasLt", &[".13", ".12", ""]),
            VendorLibrary::Rocblas => (Vendor::Amd, "librocblas", &[".6", ".5", ".4", ""]),
            VendorLibrary::HipblasLt => (Vendor::Amd, "libhipblaslt", &[".2", ".1", ".0", ""]),
        };
        Library::open_first(&self.blas, || files(&self.folders(vendor), stem, versions))
    }

    /// The file of the HIP runtime, which this loads but does not start.
    pub fn runtime_file(&self) -> Option<PathBuf> {
        self.driver(Vendor::Amd).ok()?.file_of("hipGetErrorName")
    }

    /// The folders to search for a vendor's libraries. AMD's must go with its runtime.
    fn folders(&self, vendor: Vendor) -> Vec<PathBuf> {
        let runtime = (vendor == Vendor::Amd).then(|| self.runtime_file()).flatten();
        runtime.map_or_else(|| folders::libraries(vendor), |file| folders::beside_runtime(&file))
    }
}

/// The compute capability of an NVIDIA architecture, such as 90 for `sm_90`.
pub(crate) fn capability(architecture: &str) -> Option<u32> {
    architecture.strip_prefix("sm_")?.parse().ok()
}

/// Whether this is one of the architectures that NVRTC 13 has dropped.
pub(crate) fn is_before_turing(architecture: &str) -> bool {
    capability(architecture).is_some_and(|it| it < 75)
}

/// Lists the files to try, in order.
fn files(folders: &[PathBuf], stem: &str, versions: &[&str]) -> Vec<PathBuf> {
    let names = folders.iter().cartesian_product(versions);
    names.map(|(folder, version)| folder.join(format!("{stem}.so{version}"))).collect()
}

/// A library that is never unloaded, because its threads and exit handlers outlive our use of it.
pub(crate) struct Library {
    library: ManuallyDrop<unix::Library>,
    name: PathBuf,
}

impl Library {
    pub fn open(name: &Path) -> Result<Self, String> {
        Self::open_with(name, 0)
    }

    fn open_with(name: &Path, flags: i32) -> Result<Self, String> {
        // SAFETY: the vendors' libraries are sound to load, and any other is the user's choice.
        match unsafe { unix::Library::open(Some(name), RTLD_LAZY | RTLD_LOCAL | flags) } {
            Ok(library) => Ok(Self { library: ManuallyDrop::new(library), name: name.into() }),
            Err(error) => Err(std::error::Error::source(&error).unwrap_or(&error).to_string()),
        }
    }

    fn open_first(
        chosen: &Option<PathBuf>,
        usual: impl FnOnce() -> Vec<PathBuf>,
    ) -> Result<Self, String> {
        if let Some(chosen) = chosen {
            // The loader's message names the file at fault, which may be a dependency.
            let start = format!("{}: ", chosen.display());
            let explain =
                |why: String| format!("cannot load {start}{}", why.trim_start_matches(&start));
            return Self::open(chosen).map_err(explain);
        }
        // A copy that the host has loaded comes first, as its streams and buffers belong to it.
        let usual = usual();
        let names = usual.iter().filter_map(|file| file.file_name()).unique().map(Path::new);
        let mut loaded = names.filter_map(|name| Self::open_with(name, libc::RTLD_NOLOAD).ok());
        if let Some(library) = loaded.next() {
            return Ok(library);
        }
        let mut tried = Vec::new();
        for name in &usual {
            match Self::open(name) {
                Ok(library) => return Ok(library),
                Err(why) if why.starts_with(&format!("{}: cannot open", name.display())) => {
                    tried.push(name.display().to_string());
                }
                Err(why) => tried.push(format!("{} ({why})", name.display())),
            }
        }
        Err(format!("cannot load any of {}", join(tried, ", ")))
    }

    /// # Safety
    /// `F` must be a pointer to a function of the symbol's signature.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F, String> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let symbol = unsafe { self.library.get::<F>(name) };
        symbol.map(|symbol| *symbol).map_err(|_| format!("{} has no {name}", self.name.display()))
    }

    /// The real path of the file that defines a function.
    pub fn file_of(&self, function: &str) -> Option<PathBuf> {
        // SAFETY: the symbol is taken only as an address.
        file_at(unsafe { self.function(function) }.ok()?)
    }
}

/// The real path of the loaded file that holds an address.
pub(super) fn file_at(address: *const c_void) -> Option<PathBuf> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: the address is only looked up. On success `info` is filled, with a C string.
    let file = unsafe {
        (libc::dladdr(address, info.as_mut_ptr()) != 0).then_some(())?;
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    Path::new(OsStr::from_bytes(file.to_bytes())).canonicalize().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs g++"]
    fn a_chosen_file_is_named_even_if_it_is_its_dependency_that_is_missing() {
        let dir = tempfile::tempdir().unwrap();
        for options in ["-o libgone.so", "-o libhip.so -Wl,--no-as-needed -L. -lgone"] {
            let mut compiler = std::process::Command::new("g++");
            compiler.args(["-shared", "-xc", "/dev/null"]).args(options.split(' '));
            assert!(compiler.current_dir(&dir).status().unwrap().success());
        }
        let chosen = dir.path().join("libhip.so");
        let error = Library::open_first(&Some(chosen.clone()), Vec::new).err().unwrap();
        let start = format!("cannot load {}: libgone.so: ", chosen.display());
        assert!(error.starts_with(&start), "{error}");
    }

    #[test]
    fn a_failure_lists_every_name_tried() {
        let usual = files(&["".into(), "/nowhere".into()], "libfinddb_absent", &[".1"]);
        assert_eq!(
            Library::open_first(&None, || usual).err().unwrap(),
            "cannot load any of libfinddb_absent.so.1, /nowhere/libfinddb_absent.so.1"
        );
    }
}
