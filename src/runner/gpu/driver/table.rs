//! The functions that we call, with their names in each vendor's library.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{fmt, ptr};

use super::{Library, Vendor};

/// A status code. It is never an enum, since a newer library can return any value.
pub(crate) type Status = c_uint;
pub(crate) type Called<T = ()> = Result<T, CallError>;

/// Codes that HIP and CUDA share.
pub(crate) mod status {
    use super::Status;

    pub const INVALID_VALUE: Status = 1;
    pub const OUT_OF_MEMORY: Status = 2;
    pub const INVALID_CONFIGURATION: Status = 9;
    pub const NO_DEVICE: Status = 100;
    pub const NOT_READY: Status = 600;
    pub const OUT_OF_RESOURCES: Status = 701;
    pub const NOT_SUPPORTED: Status = 801;
    pub const CAPTURE_IMPLICIT: Status = 906;

    /// Whether a load or a launch was refused for a bad value, image or name.
    pub fn blames_kernel(status: Status) -> bool {
        matches!(
            status,
            INVALID_VALUE | 98 | 200 | 209 | 218 | 300 | 302 | 303 | 500 | NOT_SUPPORTED | 912
        )
    }

    /// Whether a kernel faulted, which leaves its context unusable.
    pub fn is_fault(status: Status) -> bool {
        matches!(status, 700 | 702 | 710 | 714..=719)
    }
}

/// A stream, event, module, function, context or program.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Handle(pub *mut c_void);

// SAFETY: we never read through a handle, and the libraries take theirs from any thread.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

/// A call that did not succeed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CallError {
    function: &'static str,
    pub status: Status,
    name: &'static CStr,
}

impl CallError {
    /// The error for a function that this driver does not have.
    pub(super) fn missing(function: &'static str) -> Self {
        Self { function, status: status::NOT_SUPPORTED, name: c"that the driver lacks it" }
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} returned {} ({})", self.function, self.name.to_string_lossy(), self.status)
    }
}

/// How a library names its status codes.
#[derive(Clone, Copy)]
pub(crate) enum Errors {
    Hip {
        name: unsafe extern "C" fn(Status) -> *const c_char,
        forget: unsafe extern "C" fn() -> Status,
    },
    Cuda(unsafe extern "C" fn(Status, *mut *const c_char) -> Status),
    Named(unsafe extern "C" fn(Status) -> *const c_char),
}

impl Errors {
    pub fn check(self, function: &'static str, status: Status) -> Called {
        if status == 0 {
            return Ok(());
        }
        let mut text = ptr::null();
        // SAFETY: these take any code, and give null or a string that lasts as long as their
        // library, which is never unloaded.
        let name = unsafe {
            match self {
                Self::Hip { name, forget } => {
                    // This clears HIP's last error, which the host would otherwise take for its
                    // own.
                    forget();
                    text = name(status);
                }
                Self::Cuda(name) => _ = name(status, &raw mut text),
                Self::Named(name) => text = name(status),
            }
            if text.is_null() { c"an unknown error" } else { CStr::from_ptr(text) }
        };
        Err(CallError { function, status, name })
    }
}

/// What a call writes to its out-parameter.
pub(crate) fn written<T: Default>(call: impl FnOnce(*mut T) -> Called) -> Called<T> {
    let mut value = T::default();
    call(&raw mut value).map(|()| value)
}

/// The text in a buffer, up to its first zero.
pub(crate) fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

/// Defines a table with one unsafe method for each function, named `amd | nvidia`. A method's
/// contract is that of the C function.
macro_rules! table {
    ($table:ident { $($method:ident = $first:ident $(| $second:ident)? ($($arg:ident: $type:ty),*);)* }) => {
        pub(crate) struct $table {
            errors: Errors,
            $($method: (&'static str, unsafe extern "C" fn($($type),*) -> Status),)*
        }

        impl $table {
            pub fn load(library: &Library, vendor: Vendor, errors: Errors) -> Result<Self, String> {
                Ok(Self { errors, $($method: {
                    let names = [stringify!($first) $(, stringify!($second))?];
                    let name = vendor.pick(names[0], names[names.len() - 1]);
                    // SAFETY: the signature is that of the vendor's header.
                    (name, unsafe { library.function(name) }?)
                },)* })
            }

            $(#[allow(clippy::too_many_arguments)]
            pub unsafe fn $method(&self, $($arg: $type),*) -> Called {
                // SAFETY: the caller keeps the function's contract.
                self.errors.check(self.$method.0, unsafe { (self.$method.1)($($arg),*) })
            })*
        }
    };
}

pub(super) use table;

/// A [`table`] that `hip-sys` can fill too, if its signatures agree with ours.
macro_rules! linkable_table {
    ($table:ident { $($method:ident = $first:ident $(| $second:ident)? ($($arg:ident: $type:ty),*);)* }) => {
        table!($table { $($method = $first $(| $second)? ($($arg: $type),*);)* });

        #[cfg(feature = "hip-sys")]
        impl $table {
            pub fn linked() -> Self {
                use super::linked::{adopt, errors};
                Self { errors: errors(), $($method: (
                    stringify!($first),
                    adopt(hip_sys::hiprt::$first as unsafe extern "C" fn($($arg: _),*) -> _),
                ),)* }
            }
        }
    };
}

// CUDA's device pointers are 64-bit integers, which are passed as pointers are.
linkable_table!(Driver {
    init = hipInit | cuInit(flags: c_uint);
    version = hipRuntimeGetVersion | cuDriverGetVersion(version: *mut c_int);
    device_count = hipGetDeviceCount | cuDeviceGetCount(count: *mut c_int);
    device = hipDeviceGet | cuDeviceGet(device: *mut c_int, ordinal: c_int);
    pci_id = hipDeviceGetPCIBusId | cuDeviceGetPCIBusId(id: *mut c_char, length: c_int, device: c_int);
    swap_capture_mode = hipThreadExchangeStreamCaptureMode | cuThreadExchangeStreamCaptureMode(
        mode: *mut c_uint);

    memory_info = hipMemGetInfo | cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    allocate = hipMalloc | cuMemAlloc_v2(memory: *mut *mut c_void, bytes: usize);
    free = hipFree | cuMemFree_v2(memory: *mut c_void);
    fill = hipMemsetD8Async | cuMemsetD8Async(to: *mut c_void, byte: u8, bytes: usize, stream: Handle);
    copy = hipMemcpyDtoDAsync | cuMemcpyDtoDAsync_v2(
        to: *mut c_void, from: *mut c_void, bytes: usize, stream: Handle);
    upload = hipMemcpyHtoDAsync | cuMemcpyHtoDAsync_v2(
        to: *mut c_void, from: *mut c_void, bytes: usize, stream: Handle);
    download = hipMemcpyDtoHAsync | cuMemcpyDtoHAsync_v2(
        to: *mut c_void, from: *mut c_void, bytes: usize, stream: Handle);

    load_module = hipModuleLoadData | cuModuleLoadData(module: *mut Handle, image: *const c_void);
    unload_module = hipModuleUnload | cuModuleUnload(module: Handle);
    function = hipModuleGetFunction | cuModuleGetFunction(
        function: *mut Handle, module: Handle, name: *const c_char);
    global = hipModuleGetGlobal | cuModuleGetGlobal_v2(
        start: *mut *mut c_void, bytes: *mut usize, module: Handle, name: *const c_char);
    function_attribute = hipFuncGetAttribute | cuFuncGetAttribute(
        value: *mut c_int, attribute: c_uint, function: Handle);
    launch = hipModuleLaunchKernel | cuLaunchKernel(
        function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void);

    create_stream = hipStreamCreateWithFlags | cuStreamCreate(stream: *mut Handle, flags: c_uint);
    destroy_stream = hipStreamDestroy | cuStreamDestroy_v2(stream: Handle);
    query_stream = hipStreamQuery | cuStreamQuery(stream: Handle);
    synchronize = hipStreamSynchronize | cuStreamSynchronize(stream: Handle);
    capture_status = hipStreamIsCapturing | cuStreamIsCapturing(stream: Handle, status: *mut c_uint);

    begin_capture = hipStreamBeginCapture | cuStreamBeginCapture_v2(stream: Handle, mode: c_uint);
    end_capture = hipStreamEndCapture | cuStreamEndCapture(stream: Handle, graph: *mut Handle);
    destroy_graph = hipGraphDestroy | cuGraphDestroy(graph: Handle);
    instantiate = hipGraphInstantiateWithFlags | cuGraphInstantiateWithFlags(
        instance: *mut Handle, graph: Handle, flags: u64);
    destroy_instance = hipGraphExecDestroy | cuGraphExecDestroy(instance: Handle);
    launch_graph = hipGraphLaunch | cuGraphLaunch(instance: Handle, stream: Handle);

    create_event = hipEventCreateWithFlags | cuEventCreate(event: *mut Handle, flags: c_uint);
    destroy_event = hipEventDestroy | cuEventDestroy_v2(event: Handle);
    record = hipEventRecord | cuEventRecord(event: Handle, stream: Handle);
    query_event = hipEventQuery | cuEventQuery(event: Handle);
    elapsed = hipEventElapsedTime | cuEventElapsedTime(ms: *mut f32, start: Handle, stop: Handle);
});

linkable_table!(HipOnly {
    current_device = hipGetDevice(device: *mut c_int);
    set_device = hipSetDevice(device: c_int);
    properties = hipGetDeviceProperties(properties: *mut HipProperties, device: c_int);
});

table!(CudaOnly {
    name = cuDeviceGetName(name: *mut c_char, length: c_int, device: c_int);
    total_memory = cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    attribute = cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    retain_context = cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    release_context = cuDevicePrimaryCtxRelease_v2(device: c_int);
    push_context = cuCtxPushCurrent_v2(context: Handle);
    pop_context = cuCtxPopCurrent_v2(context: *mut Handle);
    set_function_attribute = cuFuncSetAttribute(function: Handle, attribute: c_uint, value: c_int);
});

// Drivers have this since CUDA 11.8, as does any that knows Hopper.
table!(CudaScheduling {
    launch = cuLaunchKernelEx(
        config: *const LaunchConfig, function: Handle, arguments: *mut *mut c_void,
        extra: *mut *mut c_void);
});

// Drivers have these since CUDA 12.0.
table!(CudaTensorMaps {
    tiled_map = cuTensorMapEncodeTiled(
        map: *mut c_void, element: c_uint, rank: c_uint, start: *mut c_void, sizes: *const u64,
        strides: *const u64, box_sizes: *const c_uint, box_strides: *const c_uint,
        interleave: c_uint, swizzle: c_uint, fetch: c_uint, fill: c_uint);
    im2col_map = cuTensorMapEncodeIm2col(
        map: *mut c_void, element: c_uint, rank: c_uint, start: *mut c_void, sizes: *const u64,
        strides: *const u64, lower: *const c_int, upper: *const c_int, channels: c_uint,
        pixels: c_uint, box_strides: *const c_uint, interleave: c_uint, swizzle: c_uint,
        fetch: c_uint, fill: c_uint);
});

// Drivers have this since CUDA 12.4.
table!(CudaReflection {
    parameter = cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, size: *mut usize);
});

table!(Rtc {
    version = hiprtcVersion | nvrtcVersion(major: *mut c_int, minor: *mut c_int);
    create = hiprtcCreateProgram | nvrtcCreateProgram(
        program: *mut Handle, source: *const c_char, name: *const c_char, header_count: c_int,
        headers: *const *const c_char, header_names: *const *const c_char);
    destroy = hiprtcDestroyProgram | nvrtcDestroyProgram(program: *mut Handle);
    add_name = hiprtcAddNameExpression | nvrtcAddNameExpression(program: Handle, name: *const c_char);
    compile = hiprtcCompileProgram | nvrtcCompileProgram(
        program: Handle, count: c_int, options: *const *const c_char);
    lowered_name = hiprtcGetLoweredName | nvrtcGetLoweredName(
        program: Handle, name: *const c_char, lowered: *mut *const c_char);
    log_size = hiprtcGetProgramLogSize | nvrtcGetProgramLogSize(program: Handle, size: *mut usize);
    log = hiprtcGetProgramLog | nvrtcGetProgramLog(program: Handle, log: *mut c_char);
    code_size = hiprtcGetCodeSize | nvrtcGetCUBINSize(program: Handle, size: *mut usize);
    code = hiprtcGetCode | nvrtcGetCUBIN(program: Handle, code: *mut c_char);
});

/// `CUlaunchConfig`.
#[repr(C)]
pub(crate) struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_memory: c_uint,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUlaunchAttribute`, whose value is a union of 64 bytes.
#[repr(C, align(8))]
pub(crate) struct LaunchAttribute {
    name: [c_uint; 2],
    value: [c_uint; 3],
    _rest: [c_uint; 13],
}

impl LaunchAttribute {
    pub fn cluster(blocks: u32) -> Self {
        Self { name: [4, 0], value: [blocks, 1, 1], _rest: [0; 13] }
    }

    pub fn starts_early(is_allowed: bool) -> Self {
        Self { name: [6, 0], value: [is_allowed.into(), 0, 0], _rest: [0; 13] }
    }
}

/// `hipDeviceProp_t` as it was before ROCm 6. Later releases keep this layout for the unversioned
/// symbol, and use another symbol for the new layout.
#[repr(C)]
pub(crate) struct HipProperties {
    pub name: [u8; 256],
    pub memory: usize,
    pub shared_memory: usize,
    _registers: c_int,
    pub warp_size: c_int,
    pub max_block_threads: c_int,
    _to_minor_version: [c_int; 13],
    pub units: c_int,
    _to_architecture_number: [c_int; 14],
    pub architecture: [u8; 256],
    _rest_and_room_to_spare: [u8; 1396],
}

impl Default for HipProperties {
    fn default() -> Self {
        // SAFETY: every field is made of integers.
        unsafe { std::mem::zeroed() }
    }
}
