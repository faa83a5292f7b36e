//! Where toolkits keep their libraries and headers: in a system installation, or in pip's wheels.

use std::env;
use std::path::{Path, PathBuf};

use itertools::{Itertools, chain};

use super::Vendor;
use super::library::file_at;
use crate::os::paths::variable;

/// The folders to search for a vendor's libraries, in order. The empty path stands for the system
/// loader's own search.
pub(super) fn libraries(vendor: Vendor) -> Vec<PathBuf> {
    let lib = vendor.pick("lib", "lib64");
    let mut folders: Vec<_> = named_roots(vendor).map(|root| root.join(lib)).collect();
    let wheels = |packages: PathBuf| in_wheels(vendor, &packages, "lib");
    // A PyTorch beside finddb runs on its own ROCm, and a solution's index holds for one build only.
    folders.extend(own_packages().into_iter().filter(|_| vendor == Vendor::Amd).flat_map(wheels));
    folders.push(PathBuf::new());
    folders.extend(default_roots(vendor).map(|root| root.join(lib)));
    let packages = chain!(listed("PYTHONPATH"), own_packages(), other_packages());
    folders.extend(packages.flat_map(wheels));
    folders.into_iter().unique().collect()
}

/// The folders to search for the libraries that go with the HIP runtime in `file`.
pub(super) fn beside_runtime(file: &Path) -> Vec<PathBuf> {
    let others = match packages_of(file) {
        // A library from elsewhere would bring a second runtime into the process.
        Some(packages) => in_wheels(Vendor::Amd, packages, "lib"),
        None => libraries(Vendor::Amd).into_iter().filter(|it| packages_of(it).is_none()).collect(),
    };
    chain!(file.parent().map(Path::to_owned), others).unique().collect()
}

/// The include folders of the toolkit that the compiler in `file` belongs to, and then of others.
pub(crate) fn headers(vendor: Vendor, file: &Path) -> Vec<PathBuf> {
    let beside = file.ancestors().nth(2).map(|root| root.join("include"));
    let wheels = packages_of(file).into_iter().flat_map(|packages| {
        // An installer that links files leaves each wheel's real folder apart from the others.
        let all = std::iter::once(packages.to_owned()).chain(own_packages());
        all.flat_map(|it| in_wheels(vendor, &it, "include"))
    });
    let roots = named_roots(vendor).chain(default_roots(vendor)).map(|root| root.join("include"));
    // Debian's CUDA has its headers here. hipRTC searches this folder by itself.
    let system = (vendor == Vendor::Nvidia).then(|| "/usr/include".into());
    let all = beside.into_iter().chain(wheels).chain(roots).chain(system);
    let signs: &[&str] =
        vendor.pick(&["hip", "rocprim"], &["cuda_fp16.h", "cuda/std", "crt/mma.h"]);
    // CUDA 13 keeps CUB and libcu++ in a folder of their own.
    all.flat_map(|folder| [folder.clone(), folder.join("cccl")])
        .filter(|folder| signs.iter().any(|sign| folder.join(sign).exists()))
        .filter_map(|folder| folder.canonicalize().ok())
        .filter(|folder| vendor == Vendor::Nvidia || folder != Path::new("/usr/include"))
        .unique()
        .collect()
}

/// The folder with GCC's own headers, such as `stddef.h`.
pub(crate) fn gcc_headers() -> Option<PathBuf> {
    let machines = entries(Path::new("/usr/lib/gcc"), env::consts::ARCH);
    let folders = machines.flat_map(|it| entries(&it, "")).map(|it| it.join("include"));
    folders.into_iter().find(|folder| folder.join("stddef.h").exists())
}

/// The folders of the C++ library that belongs to that GCC, in Debian's layout or in Fedora's.
pub(crate) fn gcc_library_headers() -> Vec<PathBuf> {
    let Some(own) = gcc_headers() else { return Vec::new() };
    let [version, machine] = [1, 2].map(|up| own.iter().nth_back(up).unwrap_or_default());
    let (root, library) = (Path::new("/usr/include"), Path::new("c++").join(version));
    let all =
        [root.join(&library), root.join(machine).join(&library), root.join(&library).join(machine)];
    all.into_iter().filter(|folder| folder.is_dir()).collect()
}

fn named_roots(vendor: Vendor) -> impl Iterator<Item = PathBuf> {
    let names: &[&str] = vendor.pick(&["ROCM_PATH"], &["CUDA_HOME", "CUDA_PATH"]);
    names.iter().filter_map(|name| variable(name)).flat_map(with_cores)
}

fn default_roots(vendor: Vendor) -> impl Iterator<Item = PathBuf> {
    with_cores(vendor.pick("/opt/rocm", "/usr/local/cuda").into())
}

/// A root, and the `core-10.x` folders in which later releases of ROCm install.
fn with_cores(root: PathBuf) -> impl Iterator<Item = PathBuf> {
    let cores = entries(&root, "core-");
    std::iter::once(root).chain(cores)
}

/// The folders named `kind` that exist in the vendor's wheels.
fn in_wheels(vendor: Vendor, packages: &Path, kind: &str) -> Vec<PathBuf> {
    let roots: Vec<_> = match vendor {
        Vendor::Amd => {
            entries(packages, "_rocm_sdk_").sorted().chain([packages.join("torch")]).collect()
        }
        Vendor::Nvidia => entries(&packages.join("nvidia"), "cu").collect(),
    };
    roots.into_iter().map(|root| root.join(kind)).filter(|folder| folder.is_dir()).collect()
}

/// The folder of Python packages that holds `file`, if it is in a vendor's wheel.
fn packages_of(file: &Path) -> Option<&Path> {
    let is_wheel = |folder: &&Path| {
        let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        ["torch", "nvidia"].contains(&name) || name.starts_with("_rocm_sdk_")
    };
    file.ancestors().take(4).find(is_wheel)?.parent()
}

/// The folders of Python packages in the environment that this code is installed in.
fn own_packages() -> Vec<PathBuf> {
    // In Python, this code is a file in the package `finddb`.
    let module = file_at(own_packages as *const _)
        .filter(|file| file.ancestors().nth(1).is_some_and(|it| it.ends_with("finddb")));
    let packages = module.and_then(|file| Some(file.ancestors().nth(2)?.to_owned()));
    // A virtual environment's Python is a link, which only the first argument leaves unresolved.
    let programs = [env::args_os().next().map(PathBuf::from), env::current_exe().ok()];
    let prefixes = programs.into_iter().flatten().filter_map(prefix_of);
    packages.into_iter().chain(prefixes.flat_map(packages_under)).collect()
}

/// The folders of packages that the user's Python would most likely import from.
fn other_packages() -> impl Iterator<Item = PathBuf> {
    let python = listed("PATH").into_iter().map(|it| it.join("python3")).find(|it| it.exists());
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable);
    let usual = [variable("HOME").map(|home| home.join(".local")), Some("/usr/local".into())];
    active
        .chain(python.and_then(prefix_of))
        .chain(usual.into_iter().flatten())
        .flat_map(packages_under)
}

/// The absolute paths in a variable such as `PATH`. Nothing is loaded from the working directory.
fn listed(name: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(name).unwrap_or_default()).filter(|it| it.is_absolute()).collect()
}

fn prefix_of(program: PathBuf) -> Option<PathBuf> {
    let folder = std::path::absolute(program.parent().filter(|it| it.ends_with("bin"))?).ok()?;
    folder.parent().map(Into::into)
}

fn packages_under(prefix: PathBuf) -> impl Iterator<Item = PathBuf> {
    let versions = entries(&prefix.join("lib"), "python3");
    versions.flat_map(|it| ["site-packages", "dist-packages"].map(|name| it.join(name)))
}

/// The entries of a folder whose names start in this way, with the highest version first.
pub(crate) fn entries(folder: &Path, start: &str) -> std::vec::IntoIter<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    let version = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
        std::cmp::Reverse((numbers.collect::<Vec<u32>>(), name))
    };
    let named = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    named.map(|entry| entry.path()).sorted_by_cached_key(version)
}
