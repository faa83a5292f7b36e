//! A GPU solver's work for one problem and config: kernels and their launches.

use std::sync::Arc;

use super::kernel_options::RegisterLimits;
use super::{TensorMap, VendorGemm};
#[cfg(feature = "formats")]
use crate::KernelOptions;
use crate::{Config, Includes};

/// HIP source with the macros and options to compile it with. Equal kernels are compiled once.
#[derive(Debug, Clone, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
pub struct Kernel {
    pub(crate) source: Arc<str>,
    /// The entry point, as C++ would name it: `scale` or `scale<float, 4>`.
    pub(crate) name: String,
    pub(crate) defines: Vec<(String, String)>,
    pub(crate) options: Vec<String>,
    pub(crate) includes: Includes,
    /// A code object that takes the place of the source.
    pub(crate) image: Option<Arc<[u8]>>,
}

impl Kernel {
    /// The kernel `name` in `source`.
    pub fn new(source: impl Into<Arc<str>>, name: &str) -> Self {
        let (defines, options, includes, image) = Default::default();
        Self { source: source.into(), name: name.into(), defines, options, includes, image }
    }

    /// The kernel with the symbol `name` in code that is compiled already: an hsaco or offload
    /// bundle, a cubin, a fat binary or PTX.
    pub fn compiled(image: impl Into<Arc<[u8]>>, name: &str) -> Self {
        Self { image: Some(image.into()), ..Self::new("", name) }
    }

    /// Says where the source's `#include`s are.
    #[must_use]
    pub fn includes(self, includes: Includes) -> Self {
        Self { includes, ..self }
    }

    /// Defines a macro.
    #[must_use]
    pub fn define(mut self, name: &str, value: impl ToString) -> Self {
        self.defines.push((name.to_owned(), value.to_string()));
        self
    }

    /// Defines a macro for each of a config's parameters.
    #[must_use]
    pub fn define_all(self, config: &Config) -> Self {
        config.iter().fold(self, |kernel, (name, value)| match value.as_int() {
            Some(number) => kernel.define(name, number),
            None => kernel.define(name, value),
        })
    }

    /// Passes an option to the compiler.
    #[must_use]
    pub fn option(mut self, option: &str) -> Self {
        self.options.push(option.to_owned());
        self
    }
}

/// One argument of a launch.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub enum Arg {
    /// A pointer to the problem's buffer of this number.
    Buffer(usize),
    /// A pointer this many bytes into the workspace.
    Workspace(u64),
    /// A value, or a struct passed by value, as its bytes.
    Bytes(Vec<u8>),
}

macro_rules! arg_from {
    ($($number:ty),*) => {$(
        impl From<$number> for Arg {
            fn from(number: $number) -> Self {
                Self::Bytes(number.to_ne_bytes().into())
            }
        }
    )*};
}
arg_from!(i32, u32, i64, u64, f32, f64);

/// How a launch's blocks are started. Only NVIDIA's GPUs since Hopper have a choice.
#[derive(Debug, Clone, Copy, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct Schedule {
    /// The size of a thread block cluster: this many blocks along x run at once, and can read each
    /// other's shared memory.
    pub cluster: u32,
    /// Programmatic dependent launch: the kernel may start before the previous one ends, and must
    /// synchronise with it itself.
    pub starts_early: bool,
}

impl Schedule {
    pub const PLAIN: Self = Self { cluster: 1, starts_early: false };
}

/// One launch of a kernel.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
pub struct Launch {
    pub(crate) kernel: Kernel,
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_memory: u32,
    pub(crate) schedule: Schedule,
    pub(crate) args: Vec<Arg>,
    /// The first arguments are passed as these maps of the memory that they point to.
    pub(crate) maps: Vec<TensorMap>,
    pub(crate) constants: Vec<Constant>,
    pub(crate) is_for_check: bool,
}

/// A `__constant__` variable, which gets the first bytes of one of the problem's buffers.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
pub(crate) struct Constant {
    pub symbol: String,
    pub buffer: usize,
    pub bytes: u64,
}

impl Launch {
    /// A launch of `grid` blocks with `block` threads each.
    pub fn new(kernel: Kernel, grid: [u32; 3], block: [u32; 3], args: Vec<Arg>) -> Self {
        let (shared_memory, maps, constants, is_for_check) = Default::default();
        let schedule = Schedule::PLAIN;
        Self { kernel, grid, block, shared_memory, schedule, args, maps, constants, is_for_check }
    }

    /// Fills the kernel's `__constant__` variable `symbol` with the first `bytes` of the problem's
    /// buffer of this number, which must be an input. The copy is not timed.
    #[must_use]
    pub fn constant(mut self, symbol: &str, buffer: usize, bytes: u64) -> Self {
        self.constants.push(Constant { symbol: symbol.to_owned(), buffer, bytes });
        self
    }

    /// Runs this launch only before outputs are compared, after all the others, and never times
    /// it. It can reduce an output that differs by config to one that does not.
    #[must_use]
    pub fn only_for_check(self) -> Self {
        Self { is_for_check: true, ..self }
    }

    /// Sets the bytes of dynamic shared memory.
    #[must_use]
    pub fn shared_memory(self, shared_memory: u32) -> Self {
        Self { shared_memory, ..self }
    }

    /// Groups the blocks along x into thread block clusters of this size, whose blocks run at once
    /// and can read each other's shared memory. The size must divide the grid's. Only NVIDIA's
    /// GPUs since Hopper have clusters, and elsewhere a size above 1 fails the candidate.
    #[must_use]
    pub fn cluster(mut self, blocks: u32) -> Self {
        self.schedule.cluster = blocks;
        self
    }

    /// Lets the kernel start before the previous one ends. See [`Schedule::starts_early`].
    pub(crate) fn starting_early(mut self) -> Self {
        self.schedule.starts_early = true;
        self
    }
}

/// Launches that run in order on one stream, and are timed together.
#[derive(Debug, Clone, PartialEq, bincode::Encode, bincode::Decode)]
pub struct GpuProgram {
    pub(crate) launches: Vec<Launch>,
    /// A call of the vendor's library, which takes the place of launches.
    pub(crate) vendor: Option<Box<VendorGemm>>,
    /// The register limits. A reference has none.
    pub(crate) limits: Option<RegisterLimits>,
}

impl GpuProgram {
    /// A program of these launches.
    pub fn new(launches: impl IntoIterator<Item = Launch>) -> Self {
        Self { launches: launches.into_iter().collect(), vendor: None, limits: None }
    }

    /// A hash of the code and its launches. It stays the same when included folders move.
    pub(crate) fn identity(&self) -> u128 {
        let parts = self.launches.iter().map(|Launch { kernel, grid, block, args, .. }| {
            let Kernel { source, name, defines, options, includes, image } = kernel;
            let code = (source, name, defines, options, includes.digest(), image);
            bincode::encode_to_vec((code, grid, block, args), bincode::config::standard())
                .unwrap_or_default()
        });
        crate::hash::stable_hash(parts)
    }

    pub(crate) fn by_vendor(gemm: VendorGemm) -> Self {
        Self { vendor: Some(gemm.into()), ..Self::new([]) }
    }

    /// Gives a reference the macros of the default options, since it may share source with a
    /// solver. No register limit applies to it.
    #[cfg(feature = "formats")]
    pub(crate) fn into_reference(self) -> Self {
        let options = KernelOptions::default();
        Self { limits: None, ..self.under(&options.macros(), options.register_limits()) }
    }

    /// Applies a solver's kernel options. A macro that a kernel defines itself is kept.
    pub(super) fn under(mut self, macros: &[(String, String)], limits: RegisterLimits) -> Self {
        for Launch { kernel, .. } in &mut self.launches {
            let is_new = |it: &&(String, _)| kernel.defines.iter().all(|own| own.0 != it.0);
            let new: Vec<_> = macros.iter().filter(is_new).cloned().collect();
            kernel.defines.extend(new);
        }
        Self { limits: Some(limits), ..self }
    }
}
