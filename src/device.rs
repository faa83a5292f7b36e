//! What a measurement was made on, and how a device is chosen.

use std::fmt;
use std::str::FromStr;

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};

use crate::error::{Error, Result, invalid, require};

/// A device and toolchain. Times are comparable only within one target.
#[derive(Debug, Clone, Default, Eq, PartialOrd, Ord, Hash)]
#[allow(clippy::derived_hash_with_manual_eq, reason = "equality is that of the fields")]
#[non_exhaustive]
pub struct Target {
    /// The architecture, such as `gfx90a` or `sm_90`.
    pub arch: String,
    /// Compute units, or a CPU's threads. Zero if unknown.
    pub units: u32,
    /// Driver and compiler versions. Empty if unknown.
    pub toolchain: String,
    /// The product, such as `NVIDIA H200`, since products with the same architecture and compute
    /// units can differ in speed. Empty if unknown.
    pub product: String,
    /// The options that change what a time means, such as `icache-flush; rotating=1048576`.
    pub timing: String,
}

impl PartialEq for Target {
    fn eq(&self, other: &Self) -> bool {
        // An empty string points at no memory, which makes glibc's AVX-512 `memcmp` take about
        // 100 ns. Most targets have empty fields, and every imported row's target is compared.
        let same = |a: &str, b: &str| a.len() == b.len() && (a.is_empty() || a == b);
        let Self { arch, units, toolchain, product, timing } = self;
        *units == other.units
            && same(arch, &other.arch)
            && same(toolchain, &other.toolchain)
            && same(product, &other.product)
            && same(timing, &other.timing)
    }
}

/// AMD's accelerators, each with its architecture and compute units. Other tools' files give only
/// those two, and people know only the product.
const PRODUCTS: [(&str, &str, u32); 12] = [
    ("MI50", "gfx906", 60),
    ("MI60", "gfx906", 64),
    ("MI100", "gfx908", 120),
    ("MI210", "gfx90a", 104),
    ("MI250", "gfx90a", 104),
    ("MI250X", "gfx90a", 110),
    ("MI300A", "gfx942", 228),
    ("MI300X", "gfx942", 304),
    ("MI308X", "gfx942", 80),
    ("MI325X", "gfx942", 304),
    ("MI350X", "gfx950", 256),
    ("MI355X", "gfx950", 256),
];

impl Target {
    /// A target with the given parts.
    pub fn new(arch: impl Into<String>, units: u32, toolchain: impl Into<String>) -> Self {
        Self { arch: arch.into(), units, toolchain: toolchain.into(), ..Self::default() }
    }

    /// Separates the options in [`timing`](Self::timing).
    pub(crate) const SEPARATOR: &str = "; ";
    /// The [`timing`](Self::timing) of runs as in a model: in a graph, or queued on a stream.
    pub(crate) const IN_MODEL: &str = "in-model";
    pub(crate) const IN_MODEL_QUEUED: &str = "in-model; queued";

    /// Moves the timing options that format 1 appended to the toolchain to their own field, and
    /// reads the units out of an architecture that has them.
    pub(crate) fn unpack_toolchain(mut self) -> Self {
        let starts = ["; icache-flush", "; rotating="].map(|mark| self.toolchain.find(mark));
        if let Some(at) = starts.into_iter().flatten().min() {
            self.timing = self.toolchain[at + Self::SEPARATOR.len()..].to_owned();
            self.toolchain.truncate(at);
        }
        // Format 1 also took a name such as `gfx942:304` in an imported file for an architecture.
        let is_misread = || self.arch.contains(|c: char| c == ':' || c.is_ascii_uppercase());
        if self.units == 0 && is_gpu_name(&self.arch) && is_misread() {
            Self { arch: self.arch, units: self.units, .. } = Self::from_device_name(&self.arch);
        }
        self
    }

    /// Returns the architecture and the compute units alone.
    pub(crate) fn bare(&self) -> Self {
        Self::new(&self.arch, self.units, "")
    }

    /// The device's short name, as MIOpen writes it for AMD GPUs: `gfx906_60`, `gfx90a68`.
    /// Other devices get `sm_90-132`.
    pub fn device_name(&self) -> String {
        let Self { arch, units, .. } = self;
        match (arch.starts_with("gfx"), *units) {
            (_, 0) => arch.clone(),
            (true, ..=64) => format!("{arch}_{units}"),
            (true, _) => format!("{arch}{units:x}"),
            (false, _) => format!("{arch}-{units}"),
        }
    }

    /// The products that are known without a store.
    pub(crate) fn products() -> impl Iterator<Item = Self> {
        let target = |(product, arch, units): (&str, &str, u32)| Self {
            product: product.to_owned(),
            ..Self::new(arch, units, "")
        };
        PRODUCTS.into_iter().map(target)
    }

    /// The device's other names: its units in decimal, and the products that it may be.
    pub(crate) fn other_names(&self) -> Vec<String> {
        let is_hexadecimal = self.arch.starts_with("gfx") && self.units > 64;
        let decimal = is_hexadecimal.then(|| format!("{}:{}", self.arch, self.units));
        let products = Self::products().filter(|it| it.bare() == self.bare());
        decimal.into_iter().chain(products.map(|it| it.product)).collect()
    }

    /// The short name with the other names, as in `gfx90a6e (gfx90a:110, MI250X)`.
    pub(crate) fn label(&self) -> String {
        match self.other_names().join(", ").as_str() {
            "" => self.device_name(),
            others => format!("{} ({others})", self.device_name()),
        }
    }

    /// Whether each text is part of the toolchain, the product or the timing options, in any
    /// letter case. This is what `--toolchain` means in every command.
    pub(crate) fn is_named_by(&self, texts: &[String]) -> bool {
        let parts = [&self.toolchain, &self.product, &self.timing];
        texts
            .iter()
            .map(|text| text.to_lowercase())
            .all(|text| parts.iter().any(|part| part.to_lowercase().contains(&text)))
    }

    /// Whether both are one kind of device. Unknown units match any.
    pub(crate) fn is_same_device(&self, other: &Self) -> bool {
        self.arch == other.arch
            && (self.units == other.units || self.units == 0 || other.units == 0)
    }

    /// Whether both toolchains are known, and differ.
    pub(crate) fn has_other_toolchain(&self, other: &Self) -> bool {
        let [ours, theirs] = [&self.toolchain, &other.toolchain];
        !ours.is_empty() && !theirs.is_empty() && ours != theirs
    }

    /// Whether both products are known, and differ.
    pub(crate) fn has_other_product(&self, other: &Self) -> bool {
        let [ours, theirs] = [&self.product, &other.product];
        !ours.is_empty() && !theirs.is_empty() && ours != theirs
    }

    /// Whether times from `other` are not this target's own, though the device is of the same kind.
    /// A target with no toolchain does not say how it was timed.
    pub(crate) fn finds_stale(&self, other: &Self) -> bool {
        let are_known = !self.toolchain.is_empty() && !other.toolchain.is_empty();
        self.has_other_toolchain(other)
            || self.has_other_product(other)
            || (are_known && !self.takes_timing(&other.timing))
    }

    /// Whether times that were taken in this way count as the target's own. A host that can only
    /// queue its runs must still get what the command has tuned. A graph's times are the shorter,
    /// so the host's own displace them only with a config that is faster in a graph too.
    pub(crate) fn takes_timing(&self, timing: &str) -> bool {
        self.timing == timing || (self.timing == Self::IN_MODEL_QUEUED && timing == Self::IN_MODEL)
    }

    /// Reads a [`device_name`](Self::device_name) back, or a GPU's `ARCH:UNITS`. The toolchain is
    /// left unknown.
    pub(crate) fn from_device_name(name: &str) -> Self {
        let mut name = name.to_owned();
        Self::respell(&mut name);
        let name = name.as_str();
        if let Some((arch, rest)) = name.split_once(':').filter(|_| is_gpu_name(name)) {
            // ROCm's tools put features there, as in `gfx942:sramecc+:xnack-`.
            return Self::new(arch, rest.parse().unwrap_or(0), "");
        }
        let decimal = |separator| {
            let (arch, units) = name.rsplit_once(separator)?;
            Some((arch, units.parse().ok()?))
        };
        let parts = match name.strip_prefix("gfx") {
            Some(number) => decimal('_').or_else(|| {
                // Architectures since gfx10 have four characters, older ones three.
                let length = if number.starts_with('1') { 7 } else { 6 };
                let (arch, units) = name.split_at_checked(length)?;
                Some((arch, u32::from_str_radix(units, 16).ok()?))
            }),
            None => decimal('-'),
        };
        let (arch, units) = parts.unwrap_or((name, 0));
        Self::new(arch, units, "")
    }

    /// Puts the name of a GPU's architecture in lower case, as drivers give it.
    pub(crate) fn respell(name: &mut str) {
        if is_gpu_name(name) {
            name.make_ascii_lowercase();
        }
    }
}

pub(crate) fn is_gpu_name(name: &str) -> bool {
    let start = name.get(..3).unwrap_or_default();
    ["gfx", "sm_"].iter().any(|known| known.eq_ignore_ascii_case(start))
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts =
            [&self.product, &self.toolchain, &self.timing].into_iter().filter(|it| !it.is_empty());
        match itertools::join(parts, Self::SEPARATOR).as_str() {
            "" => f.write_str(&self.device_name()),
            details => write!(f, "{} ({details})", self.device_name()),
        }
    }
}

/// This bit of the stored units says that a product and timing options follow. Without them, a
/// target has the same bytes as in format 1.
const HAS_DETAILS: u64 = 1 << 32;

impl Encode for Target {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        let Self { arch, units, toolchain, product, timing } = self;
        if product.is_empty() && timing.is_empty() {
            return (arch, units, toolchain).encode(encoder);
        }
        (arch, u64::from(*units) | HAS_DETAILS, toolchain, product, timing).encode(encoder)
    }
}

impl<Context> Decode<Context> for Target {
    fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        let (arch, units, toolchain): (String, u64, String) = Decode::decode(decoder)?;
        let target = Self::new(arch, units as u32, toolchain);
        if units & HAS_DETAILS == 0 {
            return Ok(target.unpack_toolchain());
        }
        let (product, timing) = Decode::decode(decoder)?;
        Ok(Self { product, timing, ..target })
    }
}

bincode::impl_borrow_decode!(Target);

/// What runs the candidates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub enum Backend {
    /// This machine's processor.
    Cpu,
    /// An AMD GPU.
    Hip,
    /// An NVIDIA GPU.
    Cuda,
    /// No hardware: the target is known only from stored rows.
    Recorded,
}

/// A device as solvers see it.
#[derive(Debug, Clone, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub struct Device {
    /// What runs the candidates.
    pub backend: Backend,
    /// The product's name, for people.
    pub name: String,
    /// The target under which the device's measurements are stored.
    pub target: Target,
    /// Total memory in bytes.
    pub memory: u64,
    /// The most threads in a block.
    pub max_block_threads: u32,
    /// The bytes of shared memory that a block may declare statically.
    pub shared_memory: u32,
    /// Threads in a warp or wavefront.
    pub warp_size: u32,
}

impl Device {
    /// A device with the limits that every supported GPU has. Runners put in the real ones.
    pub(crate) fn new(backend: Backend, target: Target) -> Self {
        Self {
            backend,
            name: target.device_name(),
            warp_size: if target.arch.starts_with("gfx9") { 64 } else { 32 },
            target,
            memory: u64::MAX,
            max_block_threads: 1024,
            shared_memory: 48 << 10,
        }
    }

    /// Whether this is a GPU, present or recorded.
    pub fn is_gpu(&self) -> bool {
        match self.backend {
            Backend::Cpu => false,
            Backend::Hip | Backend::Cuda => true,
            Backend::Recorded => !self.target.arch.starts_with("cpu"),
        }
    }
}

/// Which device a handle uses. Parses from `auto`, `cpu`, `gpu`, `hip:N`, `cuda:N` or the
/// name of a recorded target.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first GPU if there is one, else the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The first GPU of either vendor.
    Gpu,
    /// An AMD GPU by its number.
    Hip(u32),
    /// An NVIDIA GPU by its number.
    Cuda(u32),
    /// A device such as `gfx90a68`, `gfx942:304` or `MI300X`, to look up without the hardware.
    Recorded(String),
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let lower = text.to_ascii_lowercase();
        let (family, number) = lower.split_once(':').unwrap_or((&lower, "0"));
        let is_of_gpu =
            is_gpu_name(family) && (number.parse::<u32>().is_ok() || number.ends_with(['+', '-']));
        let number =
            || number.parse().map_err(|_| invalid!("device `{text}`: `{number}` is not a number"));
        Ok(match (family, lower.contains(':')) {
            ("auto", false) => Self::Auto,
            ("cpu", false) => Self::Cpu,
            ("gpu", false) => Self::Gpu,
            ("hip", _) => Self::Hip(number()?),
            ("cuda", _) => Self::Cuda(number()?),
            (_, has_number) => {
                require!(
                    (!has_number || is_of_gpu) && !text.is_empty(),
                    "unknown device `{text}`: use cpu, gpu, hip:N, cuda:N, or a name such as \
                     gfx942:304 or MI300X"
                );
                Self::Recorded(text.to_owned())
            }
        })
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Gpu => f.write_str("gpu"),
            Self::Hip(ordinal) => write!(f, "hip:{ordinal}"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Recorded(name) => f.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_names_round_trip() {
        for (name, arch, units) in [
            ("gfx906_60", "gfx906", 60),
            ("gfx90a68", "gfx90a", 104),
            ("gfx942130", "gfx942", 304),
            ("gfx1030_36", "gfx1030", 36),
            ("gfx110060", "gfx1100", 96),
            ("gfx942", "gfx942", 0),
            ("sm_90-132", "sm_90", 132),
            ("sm_90", "sm_90", 0),
        ] {
            assert_eq!(Target::new(arch, units, "").device_name(), name);
            assert_eq!(Target::from_device_name(name), Target::new(arch, units, ""));
        }
    }

    #[test]
    fn choices_parse() {
        assert_eq!("CUDA:1".parse(), Ok(DeviceChoice::Cuda(1)));
        assert_eq!("hip".parse(), Ok(DeviceChoice::Hip(0)));
        assert_eq!("gfx90a68".parse(), Ok(DeviceChoice::Recorded("gfx90a68".into())));
        for text in ["auto", "cpu", "gpu", "hip:2", "cuda:1", "gfx942:304"] {
            assert_eq!(text.parse::<DeviceChoice>().unwrap().to_string(), text);
        }
        for bad in ["", "cuda:x", "tpu:0", "gfx942:3o4"] {
            assert!(bad.parse::<DeviceChoice>().is_err(), "{bad}");
        }
    }
}
