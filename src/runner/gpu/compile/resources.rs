//! Reads a kernel's register and memory use, and its parameters, from its code object.

use elf::ElfBytes;
use elf::abi::{EM_CUDA, SHT_NOTE};
use elf::endian::LittleEndian;
use elf::note::Note;
use rmpv::ValueRef;

use super::Code;
use crate::FailureKind;
use crate::record::Resources;
use crate::runner::gpu::{GpuError, GpuResult};
use crate::solver::kernel_options::RegisterLimits;

type Elf<'a> = ElfBytes<'a, LittleEndian>;

const NT_AMDGPU_METADATA: u64 = 32;
/// AMD's metadata is a map of lists of maps, with lists of maps for the arguments.
const METADATA_DEPTH: usize = 32;
// The attributes in a cubin's `.nv.info`.
const SIZED_ATTRIBUTE: u8 = 4;
const FRAME_SIZE: u8 = 0x11;
const REGISTER_COUNT: u8 = 0x2f;

impl Code {
    /// Returns `None` unless the image is an hsaco or a cubin that describes the kernel.
    pub fn resources(&self) -> Option<Resources> {
        let (file, symbol) = (Elf::minimal_parse(&self.image).ok()?, self.symbol.to_str().ok()?);
        if file.ehdr.e_machine == EM_CUDA {
            of_cubin(&file, symbol)
        } else {
            of_hsaco(&file, symbol)
        }
    }

    /// The size of each parameter, if the image is an hsaco that lists them. HIP has no query for it.
    pub fn parameter_sizes(&self) -> Option<Vec<usize>> {
        let metadata = metadata(&Elf::minimal_parse(&self.image).ok()?)?;
        let listed =
            field(kernel_in(&metadata, self.symbol.to_str().ok()?)?, ".args")?.as_array()?;
        // The runtime itself supplies the hidden arguments, such as the grid's size.
        let is_hidden = |it| {
            field(it, ".value_kind").and_then(text).is_some_and(|it| it.starts_with("hidden_"))
        };
        let sizes =
            listed.iter().filter(|it| !is_hidden(it)).map(|it| field(it, ".size")?.as_u64());
        sizes.map(|size| size?.try_into().ok()).collect()
    }

    pub fn check_registers(&self, limits: RegisterLimits) -> GpuResult {
        let used = self.resources().unwrap_or_default();
        let kinds = [
            (used.registers, limits.vector, "vector", "maxVGPRs"),
            (used.accumulators, limits.accumulator, "accumulator", "maxACCVGPRs"),
            (used.scalars, limits.scalar, "scalar", "maxSGPRs"),
        ];
        let Some((used, limit, kind, option)) = kinds.into_iter().find(|it| it.0 > it.1) else {
            return Ok(());
        };
        let message =
            format!("{} uses {used} {kind} registers, and {option} is {limit}", self.name);
        Err(GpuError::failed(FailureKind::Limit, message))
    }
}

fn metadata<'a>(file: &Elf<'a>) -> Option<ValueRef<'a>> {
    let sections = file.section_headers()?.into_iter().filter(|it| it.sh_type == SHT_NOTE);
    let mut notes = sections.filter_map(|it| file.section_data_as_notes(&it).ok()).flatten();
    let mut bytes = notes.find_map(|note| match note {
        Note::Unknown(note) if note.n_type == NT_AMDGPU_METADATA => Some(note.desc),
        _ => None,
    })?;
    rmpv::decode::read_value_ref_with_max_depth(&mut bytes, METADATA_DEPTH).ok()
}

fn kernel_in<'v>(metadata: &'v ValueRef<'_>, symbol: &str) -> Option<&'v ValueRef<'v>> {
    let mut kernels = field(metadata, "amdhsa.kernels")?.as_array()?.iter();
    kernels.find(|it| field(it, ".name").and_then(text) == Some(symbol))
}

fn of_hsaco(file: &Elf<'_>, symbol: &str) -> Option<Resources> {
    let metadata = metadata(file)?;
    let kernel = kernel_in(&metadata, symbol)?;
    let count = |name| field(kernel, name).and_then(ValueRef::as_u64).unwrap_or(0) as u32;
    let target = field(&metadata, "amdhsa.target").and_then(text).unwrap_or_default();
    let target = target.rsplit_once("--").map_or(target, |(_, name)| name);

    // With a unified register file, LLVM includes the accumulator registers in `.vgpr_count`.
    let is_unified = ["gfx90a", "gfx94", "gfx95"].iter().any(|name| target.starts_with(name));
    let (accumulator, scratch) = (count(".agpr_count"), count(".private_segment_fixed_size"));
    // `.sgpr_count` includes VCC, XNACK_MASK and FLAT_SCRATCH, which a kernel does not allocate.
    let special = match target {
        _ if !target.starts_with("gfx9") => 2,
        _ if scratch > 0 || !target.starts_with("gfx90") => 6,
        _ if target.contains("xnack-") => 2,
        _ => 4,
    };
    Some(Resources {
        registers: count(".vgpr_count").saturating_sub(if is_unified { accumulator } else { 0 }),
        accumulators: accumulator,
        scalars: count(".sgpr_count").saturating_sub(special),
        shared_memory: count(".group_segment_fixed_size"),
        spill_bytes: scratch,
    })
}

fn field<'v, 'a>(map: &'v ValueRef<'a>, name: &str) -> Option<&'v ValueRef<'a>> {
    let ValueRef::Map(pairs) = map else { return None };
    pairs.iter().find(|(key, _)| text(key) == Some(name)).map(|(_, value)| value)
}

fn text<'v>(value: &'v ValueRef<'_>) -> Option<&'v str> {
    let ValueRef::String(text) = value else { return None };
    text.as_str()
}

fn of_cubin(file: &Elf<'_>, symbol: &str) -> Option<Resources> {
    let (symbols, names) = file.symbol_table().ok()??;
    let is_ours = |it: elf::symbol::Symbol| names.get(it.st_name as usize).ok() == Some(symbol);
    let index = u32::try_from(symbols.iter().position(is_ours)?).ok()?;
    let section = |name: &str| file.section_header_by_name(name).ok().flatten();
    let (info, _) = file.section_data(&section(".nv.info")?).ok()?;
    // A record holds its format, its kind, and either a value or the length of the data that
    // follows.
    let attribute = |wanted: u8| {
        let mut rest = info;
        loop {
            let (&[format, kind, low, high], after) = rest.split_first_chunk()?;
            let length =
                if format == SIZED_ATTRIBUTE { u16::from_le_bytes([low, high]) } else { 0 };
            let (content, after) = after.split_at_checked(length.into())?;
            if let Some(value) = content.strip_prefix(&index.to_le_bytes())
                && kind == wanted
            {
                return Some(u32::from_le_bytes(value.try_into().ok()?));
            }
            rest = after;
        }
    };
    Some(Resources {
        registers: attribute(REGISTER_COUNT)?,
        shared_memory: section(&format!(".nv.shared.{symbol}")).map_or(0, |it| it.sh_size as u32),
        spill_bytes: attribute(FRAME_SIZE).unwrap_or(0),
        ..Resources::default()
    })
}
