//! Finds and opens the vendors' libraries.

use std::ffi::{CStr, OsStr, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::join;
use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL};

use super::Vendor;
use crate::os::paths::variable;

const HIP_VERSIONS: &[&str] = &[".7", ".6", ".5", ""];

/// Files that the user has named in place of the usual ones.
#[derive(Debug, Clone, Default, bincode::Encode, bincode::Decode)]
pub(crate) struct Locations {
    pub hip: Option<PathBuf>,
    pub hiprtc: Option<PathBuf>,
    pub cuda: Option<PathBuf>,
    pub nvrtc: Option<PathBuf>,
    /// cuBLASLt or rocBLAS, or `none`.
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
        let usual = match vendor {
            Vendor::Amd => rocm_files(&["libamdhip64"], HIP_VERSIONS),
            // The toolkit's directories hold only a stub of the driver.
            Vendor::Nvidia => files(&[], &["libcuda"], &[".1", ""]),
        };
        Library::open_first(vendor.pick(&self.hip, &self.cuda), &usual)
    }

    pub fn compiler(&self, vendor: Vendor) -> Result<Library, String> {
        let usual = match vendor {
            // Early releases have hipRTC inside the runtime.
            Vendor::Amd => rocm_files(&["libhiprtc", "libamdhip64"], HIP_VERSIONS),
            Vendor::Nvidia => cuda_files("libnvrtc", &[".13", ".12", ".11.2", ""]),
        };
        Library::open_first(vendor.pick(&self.hiprtc, &self.nvrtc), &usual)
    }

    pub fn blas(&self, vendor: Vendor) -> Result<Library, String> {
        if self.blas.as_ref().is_some_and(|it| it.as_os_str().eq_ignore_ascii_case("none")) {
            return Err("FINDDB_VENDOR_LIBRARY is none".into());
        }
        let usual = match vendor {
            Vendor::Amd => rocm_files(&["librocblas"], &[".5", ".4", ""]),
            Vendor::Nvidia => cuda_files("libcublasLt", &[".13", ".12", ""]),
        };
        Library::open_first(&self.blas, &usual)
    }
}

fn rocm_files(stems: &[&str], versions: &[&str]) -> Vec<PathBuf> {
    let roots = variable("ROCM_PATH").into_iter().chain(["/opt/rocm".into()]);
    let dirs: Vec<_> = roots.map(|root| root.join("lib")).collect();
    files(&dirs, stems, versions)
}

fn cuda_files(stem: &str, versions: &[&str]) -> Vec<PathBuf> {
    let roots = [variable("CUDA_HOME"), variable("CUDA_PATH")].into_iter().flatten();
    let dirs: Vec<_> = roots.chain(["/usr/local/cuda".into()]).map(|it| it.join("lib64")).collect();
    files(&dirs, &[stem], versions)
}

/// Lists the files to try, in order. The last of `dirs` is the default and the others are the
/// user's. The system loader's own search comes between the two.
fn files(dirs: &[PathBuf], stems: &[&str], versions: &[&str]) -> Vec<PathBuf> {
    let mut dirs: Vec<&Path> = dirs.iter().map(PathBuf::as_path).collect();
    dirs.insert(dirs.len().saturating_sub(1), Path::new(""));
    let mut files = Vec::new();
    for stem in stems {
        for dir in &dirs {
            files.extend(versions.iter().map(|version| dir.join(format!("{stem}.so{version}"))));
        }
    }
    files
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

    fn open_first(chosen: &Option<PathBuf>, usual: &[PathBuf]) -> Result<Self, String> {
        if let Some(chosen) = chosen {
            // The loader's message names the file at fault, which may be a dependency.
            let start = format!("{}: ", chosen.display());
            let explain =
                |why: String| format!("cannot load {start}{}", why.trim_start_matches(&start));
            return Self::open(chosen).map_err(explain);
        }
        // A copy that the host has loaded comes first, as its streams and buffers belong to it.
        let stem = |name: &Path| name.file_name()?.to_str()?.split('.').next().map(str::to_owned);
        let preferred = usual.iter().filter(|name| stem(name) == stem(&usual[0]));
        let mut loaded = preferred.filter_map(|name| Self::open_with(name, libc::RTLD_NOLOAD).ok());
        if let Some(library) = loaded.next() {
            return Ok(library);
        }
        let mut tried = Vec::new();
        for name in usual {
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
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: the address is only looked up. On success `info` is filled, with a C string.
        let file = unsafe {
            let address: *const c_void = self.function(function).ok()?;
            (libc::dladdr(address, info.as_mut_ptr()) != 0).then_some(())?;
            CStr::from_ptr(info.assume_init().dli_fname)
        };
        Path::new(OsStr::from_bytes(file.to_bytes())).canonicalize().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn named_directories_come_before_the_system_and_the_default_after() {
        let files = files(&["/mine".into(), "/opt".into()], &["libx"], &[".2", ""]);
        assert_eq!(
            join(files.iter().map(|file| file.display()), " "),
            "/mine/libx.so.2 /mine/libx.so libx.so.2 libx.so /opt/libx.so.2 /opt/libx.so"
        );
    }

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
        let error = Library::open_first(&Some(chosen.clone()), &[]).err().unwrap();
        let start = format!("cannot load {}: libgone.so: ", chosen.display());
        assert!(error.starts_with(&start), "{error}");
    }

    #[test]
    fn a_failure_lists_every_name_tried() {
        let usual = files(&["/nowhere".into()], &["libfinddb_absent"], &[".1"]);
        assert_eq!(
            Library::open_first(&None, &usual).err().unwrap(),
            "cannot load any of libfinddb_absent.so.1, /nowhere/libfinddb_absent.so.1"
        );
    }
}
