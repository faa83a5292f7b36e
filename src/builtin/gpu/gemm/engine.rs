//! The instructions that multiply tiles in shared memory, and the devices that have them.

use crate::builtin::gpu::code::Types;
use crate::{Config, DataType, Device, Error, Kernel, Result};

/// The parameter that names the engine.
pub(crate) const ENGINE: &str = "ENGINE";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Engine {
    /// Ordinary multiply-adds in each thread.
    Lanes,
    /// NVIDIA's matrix cores since Ampere.
    Mma,
    /// NVIDIA's asynchronous warpgroup instructions on Hopper.
    Wgmma,
    /// AMD's matrix cores on CDNA 2 and later.
    Mfma,
    /// AMD's matrix cores on RDNA 3.
    Wmma,
    /// AMD's matrix cores on CDNA 1, whose bf16 instruction is half as deep.
    MfmaGfx908,
    /// AMD's matrix cores on RDNA 4.
    WmmaGfx12,
}

impl Engine {
    pub const ALL: [Self; 7] = [
        Self::Lanes,
        Self::Mma,
        Self::Wgmma,
        Self::Mfma,
        Self::Wmma,
        Self::MfmaGfx908,
        Self::WmmaGfx12,
    ];

    pub fn name(self) -> &'static str {
        ["lanes", "mma", "wgmma", "mfma", "wmma", "mfma_gfx908", "wmma_gfx12"][self as usize]
    }

    pub fn read(config: &Config) -> Result<Self> {
        let given = config.get(ENGINE).map(ToString::to_string).unwrap_or_default();
        Self::ALL.into_iter().find(|engine| engine.name() == given).ok_or_else(|| {
            let names = Self::ALL.map(Self::name);
            Error::Invalid(format!("`{ENGINE}` = {given} is not one of {names:?}"))
        })
    }

    /// Adds the macros and options that compile a kernel for this engine.
    pub fn define(self, mut kernel: Kernel, types: Types) -> Kernel {
        const CORES: &str = include_str!("../kernels/gemm/cores.hip");
        const GFX908: &str = include_str!("../kernels/gemm/cores_gfx908.hip");
        const GFX12: &str = include_str!("../kernels/gemm/cores_gfx12.hip");
        // These two differ from their family only in the instructions behind `cores.hip`.
        let (family, cores) = match self {
            Self::MfmaGfx908 => (Self::Mfma, Some([GFX908, CORES].concat())),
            Self::WmmaGfx12 => (Self::Wmma, Some(GFX12.to_owned())),
            _ => (self, None),
        };
        if let Some(cores) = cores {
            kernel.source = kernel.source.replacen(CORES, &cores, 1).into();
        }
        let kernel = kernel.define(ENGINE, format!("{ENGINE}_{}", family.name()));
        let kernel = kernel.define("TF32", u8::from(types.tf32));
        if self == Self::Wgmma { kernel.option("--gpu-architecture=sm_90a") } else { kernel }
    }

    /// Returns roughly how many multiply-adds a compute unit does per cycle, or `None` if the
    /// device or the type lacks this engine. The rates only steer the cost models.
    pub fn rate(self, types: Types, device: &Device) -> Option<f64> {
        let (arch, is_narrow) = (&*device.target.arch, types.element.size() == 2);
        let is_single = types.element == DataType::F32;
        let is_cdna = arch == "gfx90a" || arch.starts_with("gfx94") || arch.starts_with("gfx95");
        Some(match self {
            Self::Lanes if is_cdna || arch == "gfx908" || types.element == DataType::F64 => 64.0,
            Self::Lanes => 128.0,
            Self::Mma if has_async_copy(device) && is_narrow => 3000.0,
            Self::Mma if has_async_copy(device) && types.tf32 => 1500.0,
            Self::Wgmma if arch == "sm_90" && is_narrow => 4096.0,
            Self::Mfma if is_cdna && is_narrow => 512.0,
            Self::Mfma if is_cdna && is_single => 96.0,
            Self::Wmma if arch.starts_with("gfx11") && is_narrow => 512.0,
            Self::MfmaGfx908 if arch == "gfx908" && types.element == DataType::F16 => 512.0,
            Self::MfmaGfx908 if arch == "gfx908" && is_narrow => 256.0,
            Self::MfmaGfx908 if arch == "gfx908" && is_single => 96.0,
            Self::WmmaGfx12 if arch.starts_with("gfx120") && is_narrow => 1024.0,
            _ => return None,
        })
    }
}

/// Whether matrix cores multiply this type at least four times as fast as ordinary threads.
pub(crate) fn favours_cores(types: Types, device: &Device) -> bool {
    let [lanes, cores @ ..] = Engine::ALL.map(|it| it.rate(types, device).unwrap_or(0.0));
    cores.into_iter().any(|rate| rate >= 4.0 * lanes)
}

fn capability(device: &Device) -> u32 {
    device.target.arch.strip_prefix("sm_").and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// Whether loads can go straight to shared memory, which makes more than two stages worth having.
pub(crate) fn has_async_copy(device: &Device) -> bool {
    capability(device) >= 80
}

/// Whether the device has the thread block clusters that `kernels/hopper/cluster.hip` uses.
pub(crate) fn has_clusters(device: &Device) -> bool {
    capability(device) >= 90
}

/// Returns the most shared memory per block. It is a table because a recorded target cannot be
/// queried.
pub(crate) fn shared_memory_limit(device: &Device) -> u64 {
    match capability(device) {
        80 | 87 => 163 << 10,
        90 | 100 | 103 => 227 << 10,
        80.. => 99 << 10,
        _ if device.target.arch == "gfx950" => 160 << 10,
        _ if device.target.arch.starts_with("gfx") => 64 << 10,
        _ => device.shared_memory.into(),
    }
}
