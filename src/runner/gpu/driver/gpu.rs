//! A GPU and its driver, before any context exists.

use std::ffi::c_int;

use super::table::{CudaOnly, CudaReflection, CudaScheduling, CudaTensorMaps, Driver, HipOnly};
use super::{Called, Errors, Locations, Vendor, status, text, written};
use crate::{Backend, Device, Target};

/// The functions in which the vendors differ.
pub(super) enum Extension {
    Hip(HipOnly),
    /// Older drivers have only the first table.
    Cuda(Box<CudaOnly>, Option<CudaScheduling>, Option<CudaReflection>, Option<CudaTensorMaps>),
}

pub(crate) struct Gpu {
    pub(super) driver: Driver,
    pub(super) extension: Extension,
    pub(super) handle: c_int,
    pub info: GpuInfo,
}

/// The properties that a driver reports for a GPU.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct GpuInfo {
    pub vendor: Vendor,
    /// The toolchain of this device's target names only the driver, not yet the compiler.
    pub device: Device,
    /// The architecture with its feature flags, as the compiler takes it.
    pub architecture: String,
    pub pci_id: String,
    /// The most shared memory that a block can have, static and dynamic together.
    pub shared_memory_limit: u32,
    /// The size of the last cache before memory, or an upper estimate of it.
    pub cache_bytes: u64,
    /// How many GPUs the driver sees, this one included.
    pub count: u32,
}

impl Gpu {
    /// Opens a GPU. The error says why there is no such GPU.
    pub fn open(vendor: Vendor, ordinal: u32, locations: &Locations) -> Result<Self, String> {
        let (driver, extension) = load_tables(vendor, locations)?;
        // SAFETY: zero is the only flag, and `written` gives a valid out-parameter.
        let count = unsafe { driver.init(0).and_then(|()| written(|n| driver.device_count(n))) };
        let maker = vendor.pick("AMD", "NVIDIA");
        match count {
            // AMD's runtime has several ways to say that it found no kernel driver.
            Err(error) if error.status == status::NO_DEVICE || vendor == Vendor::Amd => {
                Err(format!("no {maker} GPU was found: {error}"))
            }
            Err(error) => Err(format!("the {maker} driver does not start: {error}")),
            Ok(count) if i64::from(ordinal) >= count.into() => {
                Err(format!("there is no {maker} GPU number {ordinal}: the driver sees {count}"))
            }
            Ok(count) => Self::describe(driver, extension, ordinal as c_int, count as u32)
                .map_err(|error| error.to_string()),
        }
    }

    fn describe(driver: Driver, extension: Extension, at: c_int, count: u32) -> Called<Self> {
        let mut pci_id = [0; 64];
        // SAFETY: the out-parameters are valid, and the buffer is longer than we say.
        let (handle, version) = unsafe {
            let handle = written(|handle| driver.device(handle, at))?;
            driver.pci_id(pci_id.as_mut_ptr().cast(), 63, handle)?;
            (handle, written(|version| driver.version(version))?)
        };
        let (vendor, (device, architecture, shared_memory_limit)) = match &extension {
            Extension::Hip(hip) => (Vendor::Amd, describe_hip(hip, handle, version)?),
            Extension::Cuda(cuda, ..) => (Vendor::Nvidia, describe_cuda(cuda, handle, version)?),
        };
        let pci_id = text(&pci_id);
        let cache_bytes = cache_bytes(&extension, handle, &device)?;
        let info = GpuInfo {
            vendor,
            device,
            architecture,
            pci_id,
            shared_memory_limit,
            cache_bytes,
            count,
        };
        Ok(Self { driver, extension, handle, info })
    }
}

fn load_tables(vendor: Vendor, locations: &Locations) -> Result<(Driver, Extension), String> {
    #[cfg(feature = "hip-sys")]
    if vendor == Vendor::Amd && locations.hip.is_none() {
        return Ok((Driver::linked(), Extension::Hip(HipOnly::linked())));
    }
    let library = locations.driver(vendor)?;
    // SAFETY: the signatures are those of the vendors' headers.
    let errors = unsafe {
        match vendor {
            Vendor::Amd => Errors::Hip {
                name: library.function("hipGetErrorName")?,
                forget: library.function("hipGetLastError")?,
            },
            Vendor::Nvidia => Errors::Cuda(library.function("cuGetErrorName")?),
        }
    };
    let extension = match vendor {
        Vendor::Amd => Extension::Hip(HipOnly::load(&library, vendor, errors)?),
        Vendor::Nvidia => Extension::Cuda(
            Box::new(CudaOnly::load(&library, vendor, errors)?),
            CudaScheduling::load(&library, vendor, errors).ok(),
            CudaReflection::load(&library, vendor, errors).ok(),
            CudaTensorMaps::load(&library, vendor, errors).ok(),
        ),
    };
    Ok((Driver::load(&library, vendor, errors)?, extension))
}

fn cache_bytes(extension: &Extension, handle: c_int, device: &Device) -> Called<u64> {
    const L2_CACHE: u32 = 38;
    match extension {
        // HIP does not report the Infinity Cache, which no product has made larger than this.
        Extension::Hip(_) => Ok((device.memory / 128).min(256 << 20)),
        Extension::Cuda(cuda, ..) => {
            // SAFETY: the out-parameter is valid.
            written(|it| unsafe { cuda.attribute(it, L2_CACHE, handle) }).map(|it| it as u64)
        }
    }
}

fn describe_hip(hip: &HipOnly, handle: c_int, version: c_int) -> Called<(Device, String, u32)> {
    // SAFETY: the struct is larger than the library's.
    let properties = written(|properties| unsafe { hip.properties(properties, handle) })?;
    let architecture = text(&properties.architecture);
    let (major, minor, patch) = (version / 10_000_000, version / 100_000 % 100, version % 100_000);
    let target = Target::new(
        architecture.split(':').next().unwrap_or_default(),
        properties.units as u32,
        format!("HIP {major}.{minor}.{patch}"),
    );
    let device = Device {
        name: text(&properties.name),
        memory: properties.memory as u64,
        max_block_threads: properties.max_block_threads as u32,
        shared_memory: properties.shared_memory as u32,
        warp_size: properties.warp_size as u32,
        ..Device::new(Backend::Hip, target)
    };
    Ok((device, architecture, properties.shared_memory as u32))
}

fn describe_cuda(cuda: &CudaOnly, handle: c_int, version: c_int) -> Called<(Device, String, u32)> {
    const MAX_BLOCK_THREADS: u32 = 1;
    const SHARED_MEMORY: u32 = 8;
    const WARP_SIZE: u32 = 10;
    const MULTIPROCESSORS: u32 = 16;
    const CAPABILITY_MAJOR: u32 = 75;
    const CAPABILITY_MINOR: u32 = 76;
    const SHARED_MEMORY_ON_REQUEST: u32 = 97;

    let attribute = |which| {
        // SAFETY: the out-parameter is valid.
        written(|value| unsafe { cuda.attribute(value, which, handle) }).map(|value| value as u32)
    };
    let mut name = [0; 256];
    // SAFETY: the out-parameter is valid, and the buffer is longer than we say.
    let memory = unsafe {
        cuda.name(name.as_mut_ptr().cast(), 255, handle)?;
        written(|bytes| cuda.total_memory(bytes, handle))?
    };
    let arch = format!("sm_{}{}", attribute(CAPABILITY_MAJOR)?, attribute(CAPABILITY_MINOR)?);
    let driver = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    let device = Device {
        name: text(&name),
        memory: memory as u64,
        max_block_threads: attribute(MAX_BLOCK_THREADS)?,
        shared_memory: attribute(SHARED_MEMORY)?,
        warp_size: attribute(WARP_SIZE)?,
        ..Device::new(Backend::Cuda, Target::new(&arch, attribute(MULTIPROCESSORS)?, driver))
    };
    let limit = attribute(SHARED_MEMORY_ON_REQUEST)?.max(device.shared_memory);
    Ok((device, arch, limit))
}
