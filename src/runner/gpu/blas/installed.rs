//! Which GEMM libraries serve a device, and which solutions they have for a problem.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Session, lt};
use crate::Device;
use crate::os::lock;
use crate::os::paths::variable;
use crate::runner::gpu::device_lock::DeviceLock;
use crate::runner::gpu::driver::{Context, GpuInfo, Library, Vendor, folders};
use crate::runner::gpu::worker::DeviceSpec;
use crate::solver::{VendorGemm, VendorLibrary};

/// The lists of solutions are forgotten when there are this many, which bounds their memory.
const MAX_LISTS: usize = 1024;

/// The first GPU of each kind that this process has opened. A solver is told only the kind.
static OPENED: Mutex<Vec<Arc<OpenedGpu>>> = Mutex::new(Vec::new());

struct OpenedGpu {
    spec: DeviceSpec,
    info: GpuInfo,
    /// The libraries are slow to load, so each is loaded when a problem first needs it.
    libraries: [OnceLock<Option<Arc<InstalledLibrary>>>; 3],
}

/// Notes a GPU on which the libraries can be asked for their solutions.
pub(in crate::runner::gpu) fn register(spec: &DeviceSpec, info: &GpuInfo) {
    if opened(&info.device).is_none() {
        let (spec, info, libraries) = (spec.clone(), info.clone(), Default::default());
        lock(&OPENED).push(Arc::new(OpenedGpu { spec, info, libraries }));
    }
}

fn opened(device: &Device) -> Option<Arc<OpenedGpu>> {
    let kind = |it: &Device| (it.backend, it.target.arch.clone(), it.target.units);
    lock(&OPENED).iter().find(|it| kind(&it.info.device) == kind(device)).cloned()
}

/// A GEMM library that has kernels for one kind of GPU.
pub(crate) struct InstalledLibrary {
    pub file: PathBuf,
    /// For AMD's libraries, this is the text that PyTorch's TunableOp validates.
    pub version: String,
    /// cuBLASLt needs no context until a candidate runs.
    lister: Option<Lister>,
}

struct Lister {
    context: Arc<Context>,
    device_lock: Arc<DeviceLock>,
    session: Session,
    lists: Mutex<HashMap<String, Arc<[i32]>>>,
}

impl InstalledLibrary {
    pub fn find(kind: VendorLibrary, device: &Device) -> Option<Arc<Self>> {
        let gpu = opened(device)?;
        let open = || {
            let explain = |why: &String| log::debug!("{} is left out: {why}", kind.solver());
            Self::open(kind, &gpu).inspect_err(explain).ok().map(Arc::new)
        };
        gpu.libraries[kind as usize].get_or_init(open).clone()
    }

    fn open(kind: VendorLibrary, gpu: &OpenedGpu) -> Result<Self, String> {
        let (name, function) = match kind {
            VendorLibrary::CublasLt => ("cublasLt", "cublasLtCreate"),
            VendorLibrary::Rocblas => ("rocblas", "rocblas_create_handle"),
            VendorLibrary::HipblasLt => ("hipblaslt", "hipblasLtCreate"),
        };
        let library: Library = gpu.spec.locations.blas(kind)?;
        let file = library.file_of(function).ok_or_else(|| format!("the file is not {name}"))?;
        if gpu.spec.vendor == Vendor::Nvidia {
            return Ok(Self { version: lt::cublas_version(&library)?, file, lister: None });
        }
        // rocBLAS aborts the process on a GPU that it has no kernels for. They lie beside the library,
        // unless ROCBLAS_TENSILE_LIBPATH or HIPBLASLT_TENSILE_LIBPATH names their folder.
        let named = variable(&format!("{}_TENSILE_LIBPATH", name.to_ascii_uppercase()));
        let kernels = named.unwrap_or_else(|| file.with_file_name(name));
        let arch = &gpu.info.device.target.arch;
        if !has_kernels(&kernels, arch, 3) {
            return Err(format!("{} has no kernels for {arch}", kernels.display()));
        }
        let context = Context::retain(gpu.spec.open_gpu()?).map_err(|it| it.to_string())?;
        let device_lock = DeviceLock::of(&gpu.info.pci_id, gpu.spec.locations.lock_dir.as_deref());
        let (session, version) = {
            let _shared = device_lock.shared();
            let entered = context.enter().map_err(|it| it.to_string())?;
            let session = Session::open(&entered, kind, &library)?;
            let version = match &session {
                Session::Lt(session) => session.hip_version(&library)?,
                Session::Rocblas(session) => session.version()?,
            };
            (session, version)
        };
        let lister = Lister { context, device_lock, session, lists: Mutex::default() };
        Ok(Self { file, version, lister: Some(lister) })
    }

    /// The indices of an AMD library's solutions for a GEMM: its own choice, and then the others in
    /// ascending order, so that the list is the same in every process.
    pub fn solutions(&self, gemm: &VendorGemm) -> Arc<[i32]> {
        let Some(Lister { context, device_lock, session, lists }) = &self.lister else {
            return Arc::default();
        };
        let key = format!("{gemm:?}");
        if let Some(list) = lock(lists).get(&key) {
            return Arc::clone(list);
        }
        let listed = {
            let _shared = device_lock.shared();
            context.enter().and_then(|_entered| session.solutions(gemm))
        };
        let explain = |why: &_| log::debug!("{} lists no solutions: {why}", gemm.library.solver());
        let mut list = listed.inspect_err(explain).unwrap_or_default();
        if let Some((_, others)) = list.split_first_mut() {
            others.sort_unstable();
        }
        let (list, mut lists) = (Arc::from(list), lock(lists));
        if lists.len() >= MAX_LISTS {
            lists.clear();
        }
        Arc::clone(lists.entry(key).or_insert(list))
    }
}

/// Whether a file or a folder is named for the architecture, down to `depth` levels. Releases
/// differ in how deep they keep `TensileLibrary_lazy_gfx942.dat` and its like.
fn has_kernels(folder: &Path, arch: &str, depth: u32) -> bool {
    let is_named = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == arch)
    };
    depth > 0
        && folders::entries(folder, "").any(|it| is_named(&it) || has_kernels(&it, arch, depth - 1))
}
