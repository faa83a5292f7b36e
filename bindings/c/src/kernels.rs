//! Kernels that a host hands over as source, for finddb to compile, check and time.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;
use std::sync::Arc;

use finddb::{Arg, Config, Includes, Kernel, KernelSpec, Launch, Result};

use crate::boundary::{array, create, given, growable, invalid, optional_text, text, text_array};
use crate::problem::lists::finddb_problems;
use crate::solvers::finddb_solvers;
use crate::status::{finddb_status, guard};

/// The launches of one config on one problem. They run in order, and are timed together.
pub struct finddb_program {
    pub(crate) source: Arc<Source>,
    pub(crate) config: Config,
    pub(crate) launches: Vec<Launch>,
    /// The first launch that was refused. A host that ignores the status must not get the rest timed.
    pub(crate) error: Option<finddb::Error>,
}

/// A solver's source, and the headers that it includes.
#[derive(Clone)]
pub(crate) struct Source {
    pub text: Arc<str>,
    pub includes: Includes,
}

/// The values of an argument's `kind`.
#[repr(C)]
pub enum finddb_argument_kind {
    /// A copy of the `number` bytes at `value`.
    FINDDB_ARGUMENT_VALUE = 0,
    /// A pointer to the problem's buffer of this `number`, from 0.
    FINDDB_ARGUMENT_BUFFER = 1,
    /// A pointer `number` bytes into the workspace.
    FINDDB_ARGUMENT_WORKSPACE = 2,
}

/// One argument of a kernel.
#[repr(C)]
pub struct finddb_argument {
    /// A finddb_argument_kind.
    pub kind: u32,
    pub number: usize,
    pub value: *const c_void,
}

/// One launch of a kernel in a solver's `source`.
#[repr(C)]
pub struct finddb_launch {
    pub struct_size: usize,
    /// The kernel as C++ would name it, such as "scale" or "ops::scale<float, 4>".
    pub kernel: *const c_char,
    /// The blocks in the grid, and the threads in a block. In the last two of each, 0 stands for 1.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared_memory: u32,
    /// Groups so many blocks along x into a thread block cluster. 0 stands for 1, and more need one
    /// of NVIDIA's GPUs since Hopper.
    pub cluster: u32,
    pub arguments: *const finddb_argument,
    pub argument_count: usize,
    /// Options for the compiler, such as "-DROWS=8". The array may be NULL if it is empty.
    pub options: *const *const c_char,
    pub option_count: usize,
}

/// A kernel.toml or a T1 file. Give either `path` or `text`.
#[repr(C)]
pub struct finddb_spec {
    pub struct_size: usize,
    pub path: *const c_char,
    /// The text of a kernel.toml. File names in it are relative to the working directory.
    pub text: *const c_char,
    /// With `text`, this is the HIP source, in place of a file. It may be NULL.
    pub source: *const c_char,
}

/// Adds a launch, from a solver's `launches` callback. All that it points to is copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_program_add(
    program: Option<&mut finddb_program>,
    launch: *const finddb_launch,
) -> finddb_status {
    guard(|| {
        let program = given(program, "program")?;
        // SAFETY: the caller's pointers are as the header asks.
        let launch = unsafe { program.read(launch) };
        let launch = launch.inspect_err(|error| _ = program.error.get_or_insert(error.clone()))?;
        program.launches.push(launch);
        Ok(())
    })
}

/// Adds a spec's kernel as a solver, for the problems that have the spec's name and fields. It gives
/// the problems that the spec lists, unless `out` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_solvers_add_spec(
    solvers: Option<&mut finddb_solvers>,
    spec: *const finddb_spec,
    out: *mut *mut finddb_problems,
) -> finddb_status {
    let add = || {
        // SAFETY: the caller's pointers are as the header asks.
        let spec = unsafe { read_spec(spec) }?;
        given(solvers, "solvers")?.add(spec.solvers())?;
        Ok(spec.problems().iter().cloned().collect())
    };
    // SAFETY: the caller's pointers are as the header asks.
    if out.is_null() { guard(|| add().map(drop)) } else { unsafe { create(out, add) } }
}

unsafe fn read_spec(spec: *const finddb_spec) -> Result<KernelSpec> {
    // SAFETY: the caller's pointers are as the header asks.
    let parts = unsafe {
        let it = growable(spec, offset_of!(finddb_spec, source), "spec")?;
        let path = optional_text(it.path, "path")?;
        (path, optional_text(it.text, "text")?, optional_text(it.source, "source")?)
    };
    match parts {
        (Some(path), None, None) => KernelSpec::open(path),
        (None, Some(text), source) => KernelSpec::from_toml(text, source),
        _ => Err(invalid("a spec takes either `path`, or `text` with an optional `source`")),
    }
}

impl finddb_program {
    unsafe fn read(&self, launch: *const finddb_launch) -> Result<Launch> {
        // SAFETY: the caller's pointers are as the header asks.
        unsafe {
            let it = growable(launch, offset_of!(finddb_launch, option_count), "launch")?;
            let mut kernel = Kernel::new(self.source.text.clone(), text(it.kernel, "kernel")?)
                .includes(self.source.includes.clone())
                .define_all(&self.config);
            for option in text_array(it.options, it.option_count, "options")? {
                kernel = kernel.option(option);
            }
            let arguments = array(it.arguments, it.argument_count, "arguments")?;
            let arguments = arguments.iter().map(|it| it.read()).collect::<Result<_>>()?;
            let [grid, block] = [it.grid, it.block].map(|[x, y, z]| [x, y.max(1), z.max(1)]);
            let launch = Launch::new(kernel, grid, block, arguments);
            Ok(launch.shared_memory(it.shared_memory).cluster(it.cluster.max(1)))
        }
    }
}

impl finddb_argument {
    unsafe fn read(&self) -> Result<Arg> {
        match (self.kind, self.number) {
            (0, 0) => Err(invalid("an argument is a value of 0 bytes: set its kind or its number")),
            (0, bytes) => {
                // SAFETY: the caller's pointers are as the header asks.
                Ok(Arg::Bytes(unsafe { array(self.value.cast(), bytes, "value") }?.into()))
            }
            (1, buffer) => Ok(Arg::Buffer(buffer)),
            (2, offset) => Ok(Arg::Workspace(offset as u64)),
            (kind, _) => Err(invalid(format!("unknown kind of argument {kind}"))),
        }
    }
}
