//! Compiled programs: loading them, checking them against the device's limits, and launching them.

use std::collections::VecDeque;
use std::ffi::{CString, c_void};
use std::sync::{Arc, Mutex};

use super::blas::{BlasSessions, PreparedGemm};
use super::compile::{Code, CompilePool, Job, Urgency};
use super::driver::{
    CallError, Context, Entered, Function, Global, Gpu, GpuInfo, Handle, LaunchShape, Vendor,
    capability, status,
};
use super::{GpuError, GpuResult};
use crate::os::lock;
use crate::record::Resources;
use crate::solver::kernel_options::RegisterLimits;
use crate::solver::{Constant, TensorMap, VendorGemm};
use crate::{Arg, Buffer, FailureKind, GpuProgram, Role};

/// How many recently used modules stay loaded.
const MAX_MODULES: usize = 256;

/// One launch. `K` is the kernel's state: being compiled, compiled, or loaded.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct KernelLaunch<K> {
    pub kernel: K,
    pub shape: LaunchShape,
    pub args: Vec<Arg>,
    maps: Vec<TensorMap>,
    constants: Vec<Constant>,
    is_for_check: bool,
}

/// The parts of a program, in the order in which they go on a stream.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Part {
    /// The copies to constant memory.
    Constants,
    Work,
    /// The launches that only prepare outputs for comparing.
    Check,
}

/// The memory and the stream that one run of a program is given.
#[derive(Clone, Copy)]
pub(super) struct Bound<'a> {
    pub buffers: &'a [*mut c_void],
    pub workspace: *mut c_void,
    pub stream: Handle,
}

impl<K> KernelLaunch<K> {
    fn with<L>(&self, kernel: L) -> KernelLaunch<L> {
        let Self { shape, is_for_check, .. } = *self;
        let (args, maps, constants) =
            (self.args.clone(), self.maps.clone(), self.constants.clone());
        KernelLaunch { kernel, shape, args, maps, constants, is_for_check }
    }
}

/// A compiled program.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct Compiled {
    steps: Vec<KernelLaunch<Arc<Code>>>,
    vendor: Option<Box<VendorGemm>>,
}

/// A program whose kernels are being compiled.
pub(super) struct Compiling {
    steps: Vec<KernelLaunch<Arc<Job>>>,
    pub vendor: Option<Box<VendorGemm>>,
    limits: Option<RegisterLimits>,
}

impl Compiling {
    pub fn new(program: &GpuProgram, pool: &CompilePool, urgency: Urgency) -> Self {
        let steps = program.launches.iter().map(|launch| KernelLaunch {
            kernel: pool.request(&launch.kernel, urgency),
            shape: launch.shape(),
            args: launch.args.clone(),
            maps: launch.maps.clone(),
            constants: launch.constants.clone(),
            is_for_check: launch.is_for_check,
        });
        Self { steps: steps.collect(), vendor: program.vendor.clone(), limits: program.limits }
    }

    pub fn is_done(&self) -> bool {
        self.steps.iter().all(|step| step.kernel.is_done())
    }

    /// Whether several launches get a buffer, so that one may read what another wrote.
    pub fn passes_on(&self, buffer: usize) -> bool {
        self.steps.iter().filter(|step| step.args.contains(&Arg::Buffer(buffer))).count() > 1
    }

    /// Waits for the compilers, and checks the code against the register limits.
    pub fn compiled(&self) -> GpuResult<Compiled> {
        let compiled = |step: &KernelLaunch<Arc<Job>>| {
            let code = step.kernel.code()?;
            self.limits.map_or(Ok(()), |limits| code.check_registers(limits))?;
            Ok(step.with(code))
        };
        let steps = self.steps.iter().map(compiled).collect::<GpuResult<_>>()?;
        Ok(Compiled { steps, vendor: self.vendor.clone() })
    }

    /// The highest use of each resource among the kernels, as their code objects report it.
    pub fn resources(&self) -> Option<Resources> {
        let each = self.steps.iter().filter(|step| !step.is_for_check).filter_map(|step| {
            let fixed = step.kernel.code().ok()?.resources()?;
            let shared_memory = fixed.shared_memory.saturating_add(step.shape.shared_memory);
            Some(Resources { shared_memory, ..fixed })
        });
        each.reduce(Resources::max)
    }
}

impl crate::Launch {
    fn shape(&self) -> LaunchShape {
        let Self { grid, block, shared_memory, schedule, .. } = *self;
        LaunchShape { grid, block, shared_memory, schedule }
    }
}

/// Refuses launch shapes that exceed the device's limits, before anything is compiled.
pub(super) fn check_shapes(program: &GpuProgram, gpu: &GpuInfo) -> GpuResult {
    if program.launches.is_empty() && program.vendor.is_none() {
        return Err(GpuError::failed(FailureKind::Launch, "the program has no launches"));
    }
    program.launches.iter().try_for_each(|launch| {
        let LaunchShape { grid, block, .. } = launch.shape();
        let name = &launch.kernel.name;
        let shape = || format!("{name} has a grid of {grid:?} and blocks of {block:?}");
        let (cluster, architecture) = (launch.schedule.cluster, &gpu.architecture);
        let fits = || match gpu.vendor {
            Vendor::Amd => grid.iter().zip(block).all(|(g, b)| g.checked_mul(b).is_some()),
            Vendor::Nvidia => grid[0] < 1 << 31 && grid[1].max(grid[2]) < 1 << 16 && block[2] <= 64,
        };
        let (kind, message) = if grid.contains(&0) || block.contains(&0) {
            (FailureKind::Launch, shape() + ", which is no threads")
        } else if !grid[0].is_multiple_of(cluster) {
            let fault = format!(", which is no whole number of clusters of {cluster}");
            (FailureKind::Launch, shape() + &fault)
        } else if cluster > 1 && capability(architecture).is_none_or(|it| it < 90) {
            (FailureKind::Limit, format!("{name} needs clusters, and {architecture} has none"))
        } else if !fits() {
            (FailureKind::Limit, shape() + ", too long on one axis")
        } else {
            return check_block(name, launch.shape(), gpu.device.max_block_threads, 0, gpu);
        };
        Err(GpuError::failed(kind, message))
    })
}

fn check_block(
    name: &str,
    shape: LaunchShape,
    max_threads: u32,
    static_shared: u32,
    gpu: &GpuInfo,
) -> GpuResult {
    let threads: u128 = shape.block.map(u128::from).iter().product();
    let shared = u64::from(static_shared) + u64::from(shape.shared_memory);
    let max_shared = gpu.shared_memory_limit;
    let message = if threads > max_threads.into() {
        let limit = if max_threads < gpu.device.max_block_threads {
            "its registers or launch bounds allow"
        } else {
            "the device allows"
        };
        format!("{name} has {threads} threads in a block, and {limit} {max_threads}")
    } else if shared > max_shared.into() {
        format!("{name} needs {shared} bytes of shared memory, and the device has {max_shared}")
    } else {
        return Ok(());
    };
    Err(GpuError::failed(FailureKind::Limit, message))
}

/// A loaded kernel. AMD's runtime may keep reading the image that it was loaded from.
pub(super) struct Module {
    pub function: Function,
    code: Arc<Code>,
}

/// A context, and the modules last used in it.
pub(crate) struct Loader {
    pub context: Arc<Context>,
    recent: Mutex<VecDeque<Arc<Module>>>,
    blas: BlasSessions,
}

impl Loader {
    pub fn new(gpu: Arc<Gpu>) -> GpuResult<Self> {
        let context = Context::retain(gpu).map_err(|error| GpuError::Device(error.to_string()))?;
        let (recent, blas) = Default::default();
        Ok(Self { context, recent, blas })
    }

    pub(super) fn module(&self, on: &Entered<'_>, code: &Arc<Code>) -> GpuResult<Arc<Module>> {
        let mut recent = lock(&self.recent);
        let known = recent.iter().position(|module| module.code.key == code.key);
        let module = match known.and_then(|at| recent.remove(at)) {
            Some(module) => module,
            None => {
                // SAFETY: a compiler made the image, and the cache has checked that it is whole.
                let function = unsafe { Function::load(on, &code.image, &code.symbol) };
                let mut function = function.map_err(|error| refusal(&code.name, error))?;
                function.parameter_sizes =
                    function.parameter_sizes.or_else(|| code.parameter_sizes());
                Arc::new(Module { function, code: Arc::clone(code) })
            }
        };
        recent.push_front(Arc::clone(&module));
        recent.truncate(MAX_MODULES);
        Ok(module)
    }

    pub(super) fn load(&self, on: &Entered<'_>, compiled: &Compiled) -> GpuResult<Launchable> {
        let gpu = &self.context.gpu.info;
        let mut constants = Vec::new();
        let steps = compiled.steps.iter().map(|step| {
            let module = self.module(on, &step.kernel)?;
            let (function, name) = (&module.function, &step.kernel.name);
            let static_shared = function.static_shared_memory;
            check_block(name, step.shape, function.max_block_threads, static_shared, gpu)?;
            check_arguments(name, step, function)?;
            if static_shared + step.shape.shared_memory > gpu.device.shared_memory {
                function.allow_all_shared_memory().map_err(|error| refusal(name, error))?;
            }
            for constant in &step.constants {
                constants.push((locate(name, function, constant)?, constant.clone()));
            }
            Ok(step.with(module))
        });
        let steps = steps.collect::<GpuResult<_>>()?;
        let vendor =
            compiled.vendor.as_ref().map(|gemm| self.blas.prepare(on, gemm)).transpose()?;
        Ok(Launchable { steps, constants, vendor })
    }
}

/// Finds a `__constant__` variable in a kernel's module.
fn locate(name: &str, function: &Function, constant: &Constant) -> GpuResult<Global> {
    let Constant { symbol, bytes, .. } = constant;
    let what = format!("the `__constant__` variable `{symbol}` of {name}");
    let c_symbol = CString::new(&**symbol).unwrap_or_default();
    let global = function.global(&c_symbol).map_err(|error| refusal(&what, error))?;
    if global.bytes < *bytes {
        let message = format!("{what} has {} bytes, and is given {bytes}", global.bytes);
        return Err(GpuError::failed(FailureKind::Launch, message));
    }
    Ok(global)
}

/// Checks the arguments' sizes, since the driver would read past arguments that are too few or too
/// short.
fn check_arguments<K>(name: &str, step: &KernelLaunch<K>, function: &Function) -> GpuResult {
    let size = |(at, arg): (usize, &Arg)| match arg {
        _ if at < step.maps.len() => TensorMap::BYTES,
        Arg::Bytes(bytes) => bytes.len(),
        Arg::Buffer(_) | Arg::Workspace(_) => size_of::<*mut c_void>(),
    };
    let given: Vec<_> = step.args.iter().enumerate().map(size).collect();
    match &function.parameter_sizes {
        Some(sizes) if given != *sizes => {
            let message = format!("{name} takes arguments of {sizes:?} bytes, and got {given:?}");
            Err(GpuError::failed(FailureKind::Launch, message))
        }
        _ => Ok(()),
    }
}

/// Classifies the driver's refusal to load or launch a kernel.
fn refusal(name: &str, error: CallError) -> GpuError {
    let kind = match error.status {
        status::OUT_OF_MEMORY => FailureKind::Memory,
        status::OUT_OF_RESOURCES | status::INVALID_CONFIGURATION => FailureKind::Limit,
        status if status::blames_kernel(status) => FailureKind::Launch,
        _ => return error.into(),
    };
    GpuError::failed(kind, format!("{name}: {error}"))
}

/// A program that is ready to launch.
pub(super) struct Launchable {
    steps: Vec<KernelLaunch<Arc<Module>>>,
    /// These variables lie in the modules of `steps`.
    constants: Vec<(Global, Constant)>,
    vendor: Option<PreparedGemm>,
}

impl Launchable {
    /// Refuses a constant that is filled from anything but an input that is long enough.
    pub fn check_constants(&self, buffers: &[Buffer]) -> GpuResult {
        self.constants.iter().try_for_each(|(_, Constant { symbol, buffer, bytes })| {
            let source = buffers.get(*buffer).filter(|it| it.role == Role::Input);
            source.filter(|it| it.bytes() >= *bytes).map(drop).ok_or_else(|| {
                let message =
                    format!("`{symbol}` needs buffer {buffer} to be an input of {bytes} bytes");
                GpuError::failed(FailureKind::Launch, message)
            })
        })
    }

    /// Refuses a program that refers to a buffer or a workspace offset that does not exist.
    pub fn check_reach(&self, buffers: usize, workspace_bytes: u64) -> GpuResult {
        if self.vendor.as_ref().is_some_and(|call| !call.fits(buffers, workspace_bytes)) {
            let message = "the GEMM lacks a buffer or workspace";
            return Err(GpuError::failed(FailureKind::Launch, message));
        }
        for step in &self.steps {
            let name = &step.kernel.code.name;
            let sources: Vec<_> = step.constants.iter().map(|it| Arg::Buffer(it.buffer)).collect();
            let beyond = step.args.iter().chain(&sources).find_map(|arg| match *arg {
                Arg::Buffer(at) if at >= buffers => {
                    Some(format!("{name} takes buffer {at}, and there are {buffers}"))
                }
                Arg::Workspace(at) if at > workspace_bytes => {
                    Some(format!("{name} takes byte {at} of a workspace of {workspace_bytes}"))
                }
                _ => None,
            });
            beyond.map_or(Ok(()), |message| Err(GpuError::failed(FailureKind::Launch, message)))?;
        }
        Ok(())
    }

    /// # Safety
    /// The buffers must have passed [`check_reach`](Self::check_reach), the kernels must be sound
    /// to run on them, and the stream must be alive.
    pub unsafe fn launch(&self, part: Part, bound: Bound<'_>) -> GpuResult {
        let Bound { buffers, workspace, stream } = bound;
        if part == Part::Constants {
            for (global, constant) in &self.constants {
                // SAFETY: the variable has room and its module is alive. The caller vouches for
                // the buffer and the stream.
                unsafe { global.fill(buffers[constant.buffer], constant.bytes, stream) }?;
            }
            return Ok(());
        }
        if let Some(call) = self.vendor.as_ref().filter(|_| part == Part::Work) {
            // SAFETY: the caller vouches for the buffers and the stream.
            unsafe { call.launch(bound) }?;
        }
        let steps = self.steps.iter().filter(|it| it.is_for_check == (part == Part::Check));
        for KernelLaunch { kernel, shape, args, maps, .. } in steps {
            let address = |arg: &Arg| match *arg {
                Arg::Buffer(at) => buffers[at],
                Arg::Workspace(offset) => workspace.wrapping_byte_add(offset as usize),
                Arg::Bytes(_) => std::ptr::null_mut(),
            };
            let addresses: Vec<_> = args.iter().map(address).collect();
            let encode = |(map, &address)| kernel.function.encode(map, address);
            let maps = maps.iter().zip(&addresses).map(encode).collect::<Result<Vec<_>, _>>();
            let maps = maps.map_err(|error| refusal(&kernel.code.name, error))?;
            let values =
                args.iter().zip(&addresses).enumerate().map(|(at, (arg, address))| match arg {
                    _ if at < maps.len() => std::ptr::from_ref(&maps[at]).cast(),
                    Arg::Bytes(bytes) => bytes.as_ptr().cast(),
                    _ => std::ptr::from_ref(address).cast(),
                });
            // SAFETY: each pointer is to a live value, and the caller vouches for the rest.
            unsafe { kernel.function.launch(*shape, &values.collect::<Vec<_>>(), stream) }
                .map_err(|error| refusal(&kernel.code.name, error))?;
        }
        Ok(())
    }
}
