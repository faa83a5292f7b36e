//! Compiles kernels in this process, with hipRTC or NVRTC.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;

use itertools::join;

use super::Code;
use super::headers::{self, Attempt, Headers};
use crate::hash::stable_hash;
use crate::os::signal_stack;
use crate::runner::gpu::driver::{
    Called, Errors, Handle, Library, Locations, Rtc, Vendor, is_before_turing, text, written,
};
use crate::runner::gpu::{GpuError, GpuResult};
use crate::{Failure, FailureKind, Kernel};

const MAX_MESSAGE_BYTES: usize = 2000;

pub(crate) struct Compiler {
    rtc: Rtc,
    library: Library,
    pub file: PathBuf,
    headers: Headers,
    pub vendor: Vendor,
    pub architecture: String,
    version: (c_int, c_int),
    /// This distinguishes builds that report the same version, as all of hipRTC's do.
    build: String,
    ready: OnceLock<GpuResult>,
}

impl Compiler {
    pub fn open(vendor: Vendor, architecture: &str, locations: &Locations) -> Result<Self, String> {
        let library = locations.compiler(vendor, architecture)?;
        let error_string = vendor.pick("hiprtcGetErrorString", "nvrtcGetErrorString");
        // SAFETY: the signature is that of the vendors' headers.
        let errors = Errors::Named(unsafe { library.function(error_string) }?);
        let rtc = Rtc::load(&library, vendor, errors)?;
        let mut version = (0, 0);
        // SAFETY: the out-parameters are valid.
        unsafe { rtc.version(&raw mut version.0, &raw mut version.1) }
            .map_err(|e| e.to_string())?;
        let file = library.file_of(error_string).unwrap_or_default();
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        let headers = Headers::new(vendor, &file);
        let build = format!("{version:?} {:?} {size} {}", file.file_name(), headers.digest());
        let (architecture, ready) = (architecture.into(), OnceLock::new());
        Ok(Self { rtc, library, file, headers, vendor, architecture, version, build, ready })
    }

    /// The compiler's name and version.
    pub fn name(&self) -> String {
        format!("{} {}.{}", self.vendor.pick("hipRTC", "NVRTC"), self.version.0, self.version.1)
    }

    /// A hash of everything that determines a kernel's code.
    pub fn key(&self, kernel: &Kernel) -> u128 {
        let (options, macros) = (self.options(kernel), headers::macros(kernel));
        let parts = [&*self.build, &kernel.name, &macros, &kernel.source];
        let texts = parts.into_iter().chain(options.iter().map(String::as_str)).map(str::as_bytes);
        let (headers, image) = (kernel.includes.digest(), kernel.image.as_deref());
        stable_hash(texts.chain([&headers[..], image.unwrap_or_default()]))
    }

    fn options(&self, kernel: &Kernel) -> Vec<String> {
        let sets = |names: &[&str]| {
            let mut options = kernel.options.iter().map(|option| option.trim_start_matches('-'));
            options.any(|option| names.iter().any(|name| option.starts_with(name)))
        };
        let mut options = Vec::new();
        // NVRTC takes one architecture, and a kernel may need a variant such as `sm_90a`.
        if self.vendor == Vendor::Amd || !sets(&["arch", "gpu-architecture"]) {
            options.push(format!("--gpu-architecture={}", self.architecture));
        }
        if !sets(&["std"]) {
            options.push("-std=c++17".into());
        }
        // NVRTC's own cache would start the driver in every process that compiles.
        if self.vendor == Vendor::Nvidia && self.version >= (12, 9) {
            options.push("--no-cache".into());
        }
        options.extend(kernel.options.iter().cloned());
        options
    }

    pub fn compile(&self, kernel: &Kernel) -> GpuResult<Code> {
        let _signal_stack = signal_stack::save();
        self.ready.get_or_init(|| self.prepare().map_err(GpuError::Device)).clone()?;
        let mut earlier: Option<Failure> = None;
        for attempt in self.headers.attempts(kernel) {
            match self.compile_as(kernel, attempt) {
                Err(GpuError::Candidate(failure)) if failure.kind == FailureKind::Compile => {
                    // The first attempt's errors are the plainest, unless it lacked a header.
                    earlier.take_if(|it| it.message.contains("file not found"));
                    earlier.get_or_insert(failure);
                }
                result => return result,
            }
        }
        Err(GpuError::Candidate(earlier.expect("a kernel has at least one attempt")))
    }

    fn compile_as(&self, kernel: &Kernel, attempt: Attempt) -> GpuResult<Code> {
        let name = c_string(&kernel.name)?;
        let mut options = self.options(kernel);
        options.extend(kernel.includes.folders.iter().map(|it| format!("-I{}", it.display())));
        options.extend(attempt.options);
        let options: Vec<_> =
            options.iter().map(|text| c_string(text)).collect::<Result<_, _>>()?;

        let program = RtcProgram::new(&self.rtc, &c_string(&attempt.source)?, &attempt.headers)?;
        let compiled = program.compile(&name, &options);
        // The code would otherwise be cached under the hash of the header's old contents.
        if let Some(file) = kernel.includes.changed_file() {
            return Err(GpuError::Device(format!("{} has changed during the run", file.display())));
        }
        if let Err(error) = compiled {
            const INVALID_OPTION: u32 = 5;
            const COMPILATION: u32 = 6;
            let log = text(&program.read(Rtc::log_size, Rtc::log).unwrap_or_default());
            return Err(match error.status {
                INVALID_OPTION => {
                    GpuError::failed(FailureKind::Compile, format!("{error} {}", summary(&log)))
                }
                COMPILATION => rejection(&log, &error.to_string()),
                _ => GpuError::Device(format!("{error} {}", summary(&log)).trim_end().into()),
            });
        }
        let (symbol, image) = (program.symbol(&name)?, program.read(Rtc::code_size, Rtc::code)?);
        if image.is_empty() {
            let message = "the options ask for no machine code";
            return Err(GpuError::failed(FailureKind::Compile, message));
        }
        Ok(Code { key: self.key(kernel), name: kernel.name.clone(), symbol, image })
    }

    fn prepare(&self) -> Result<(), String> {
        let dir = self.file.parent().unwrap_or(Path::new(""));
        if self.vendor == Vendor::Nvidia {
            // NVRTC loads its builtins library by bare name, which works only if that is already
            // loaded or on the system's path.
            let (major, minor) = self.version;
            _ = Library::open(&dir.join(format!("libnvrtc-builtins.so.{major}.{minor}")));
            let (name, architecture) = (self.name(), &self.architecture);
            if major >= 13 && is_before_turing(architecture) {
                return Err(format!("{name} cannot compile for {architecture}: install NVRTC 12"));
            }
            return Ok(());
        }
        // hipRTC crashes on an architecture that its back end does not know.
        let names = ["libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"];
        let files = names.map(|name| dir.join(name)).into_iter().chain(names.map(PathBuf::from));
        let mut back_ends = files.filter_map(|file| Library::open(&file).ok());
        let known = known_architectures(&self.library)
            .or_else(|| known_architectures(&back_ends.next()?))
            .ok_or("hipRTC's back end, libamd_comgr, cannot be loaded")?;
        let wanted = self.architecture.split(':').next().unwrap_or_default();
        if known.iter().any(|name| name == wanted) {
            return Ok(());
        }
        let file = self.file.display();
        Err(format!("{file} cannot compile for {wanted}: it knows {}", join(known, ", ")))
    }
}

fn known_architectures(library: &Library) -> Option<Vec<String>> {
    type Count = unsafe extern "C" fn(*mut usize) -> c_int;
    type Name = unsafe extern "C" fn(usize, *mut *const c_char) -> c_int;
    // SAFETY: the signatures are those of amd_comgr.h, and the names are static C strings.
    unsafe {
        let count_of: Count = library.function("amd_comgr_get_isa_count").ok()?;
        let name_of: Name = library.function("amd_comgr_get_isa_name").ok()?;
        let (mut count, mut name) = (0, ptr::null());
        (count_of(&raw mut count) == 0).then_some(())?;
        let names = (0..count).map(|index| {
            (name_of(index, &raw mut name) == 0).then_some(())?;
            Some(CStr::from_ptr(name).to_str().ok()?.split_once("--")?.1.to_owned())
        });
        names.collect()
    }
}

fn c_string(text: &str) -> GpuResult<CString> {
    let message = "the kernel's source, name or options hold a zero byte";
    CString::new(text).map_err(|_| GpuError::failed(FailureKind::Compile, message))
}

fn rejection(log: &str, otherwise: &str) -> GpuError {
    const SIGNS_OF_A_LIMIT: [&str; 4] =
        ["too much shared data", "too much local data", "exceeds limit", "ran out of registers"];
    let is_limit = SIGNS_OF_A_LIMIT.iter().any(|sign| log.contains(sign));
    let kind = if is_limit { FailureKind::Limit } else { FailureKind::Compile };
    GpuError::failed(kind, summary(if log.trim().is_empty() { otherwise } else { log }))
}

/// The log from its first error on, truncated to a size that can be stored.
fn summary(log: &str) -> &str {
    let error = log.find("error").unwrap_or(0);
    let log = log[log[..error].rfind('\n').unwrap_or(0)..].trim();
    let end = log.char_indices().map(|(at, _)| at).find(|&at| at >= MAX_MESSAGE_BYTES);
    &log[..end.unwrap_or(log.len())]
}

struct RtcProgram<'a> {
    rtc: &'a Rtc,
    handle: Handle,
}

impl<'a> RtcProgram<'a> {
    fn new(rtc: &'a Rtc, source: &CStr, headers: &[(CString, CString)]) -> Called<Self> {
        let count = headers.len() as c_int;
        let (names, headers): (Vec<_>, Vec<_>) =
            headers.iter().map(|(name, text)| (name.as_ptr(), text.as_ptr())).unzip();
        let (source, file) = (source.as_ptr(), c"kernel.hip".as_ptr());
        // SAFETY: all are C strings, which the compiler copies, and each array holds `count`.
        let create =
            |at| unsafe { rtc.create(at, source, file, count, headers.as_ptr(), names.as_ptr()) };
        Ok(Self { rtc, handle: written(create)? })
    }

    fn compile(&self, name: &CStr, options: &[CString]) -> Called {
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the program is alive, and the count is that of the C strings.
        unsafe {
            self.rtc.add_name(self.handle, name.as_ptr())?;
            self.rtc.compile(self.handle, options.len() as c_int, options.as_ptr())
        }
    }

    fn symbol(&self, name: &CStr) -> Called<CString> {
        // SAFETY: the program is alive, and its lowered name is a C string for as long.
        unsafe {
            let lowered = written(|at| self.rtc.lowered_name(self.handle, name.as_ptr(), at))?;
            let lowered = lowered.as_ref().map(|start| CStr::from_ptr(start));
            Ok(lowered.filter(|lowered| !lowered.is_empty()).unwrap_or(name).into())
        }
    }

    /// Reads the log or the code, through the functions that give its size and its content.
    fn read(
        &self,
        size: unsafe fn(&Rtc, Handle, *mut usize) -> Called,
        content: unsafe fn(&Rtc, Handle, *mut c_char) -> Called,
    ) -> Called<Vec<u8>> {
        // SAFETY: the program is alive, and the out-parameter is valid.
        let size = written(|at| unsafe { size(self.rtc, self.handle, at) })?;
        let mut bytes = vec![0; size + 1];
        if size > 0 {
            // SAFETY: there is room for the content, and for a final zero that was not counted.
            unsafe { content(self.rtc, self.handle, bytes.as_mut_ptr().cast()) }?;
        }
        bytes.truncate(size);
        Ok(bytes)
    }
}

impl Drop for RtcProgram<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is ours, and not used again.
        _ = unsafe { self.rtc.destroy(&raw mut self.handle) };
    }
}
