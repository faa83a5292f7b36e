//! vLLM's and SGLang's config files for mixture-of-experts (MoE) layers, which map each token count
//! to one Triton config and hold no times.
//!
//! A row's note holds its entry, which may be nested, and the parts of its file's name that the
//! problem lacks.

mod entry;
mod name;
mod writer;

use std::sync::Arc;

use serde_json::{Value as Json, json};

use self::name::{DENSE, Layer};
pub(crate) use self::writer::ConfigWriter;
use super::Format;
use super::sink::{Key, Sink};
use super::traits::{Probe, Reader};
use crate::Target;
use crate::device::is_gpu_name;
use crate::error::{Result, invalid};
use crate::formats::text::json::Walker;
use crate::formats::text::{Compression, Input};
use crate::problem::excerpt;
use crate::record::{Measurement, stored_text};

const VERSION: &str = "triton_version";
const TOOLCHAIN: &str = "Triton ";
const NO_LAYER: &str = "measurements of problems that are no MoE layer at a token count";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Host {
    Vllm,
    Sglang,
}

impl Host {
    fn format(self) -> Format {
        if self == Self::Vllm { Format::VllmMoe } else { Format::SglangMoe }
    }
}

/// Reads both hosts' files, whose content is alike.
pub(crate) struct ConfigReader;

impl Reader for ConfigReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        let start = line.head.trim_start().strip_prefix('{')?.trim_start();
        let (first, _) = start.strip_prefix('"')?.split_once('"')?;
        (first == VERSION || first.trim().parse::<u64>().is_ok()).then_some(0)
    }

    fn recognise_name(&self, name: &str) -> bool {
        let is_json = name.ends_with(".json") || Compression::of_name(name.as_ref()).is_some();
        is_json && Layer::of_name(name).is_some()
    }

    /// SGLang has a file for each release of Triton, and vLLM one for them all.
    fn slot(&self, row: &Measurement) -> Option<String> {
        let (host, note) = origin(row)?;
        let release = version_of(row).filter(|_| host == Host::Sglang).map(release_of);
        Some(format!("{} {} {release:?}", row.solver, note["device"]))
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let layer = layer_of(sink)?;
        let mut walker = Walker::new(sink.name(), input);
        let Document { version, entries } = Document::read(&mut walker).map_err(|error| {
            invalid!(
                "{error} (an MoE config file is plain JSON: it has no comments or fences, and its \
                 token counts and names are in double quotes)"
            )
        })?;
        let path = std::path::absolute(sink.name()).unwrap_or_default();
        let folder = path.parent().and_then(|it| it.file_name()?.to_str()?.strip_prefix("triton_"));
        let folder = folder.map(|it| it.replace('_', ".")).filter(|it| !release_of(it).is_empty());
        // vLLM has no dense files without a block shape, and uses TMA only with one.
        let is_sglang = match layer.get("block_shape") {
            _ if folder.is_some() || layer.get("per_channel_quant").is_some() => true,
            Some(_) => sink.base_name().split_once('[').is_some_and(|it| it.1.contains(", ")),
            None if layer.primitive == DENSE => true,
            None => version.is_none() && entries.iter().any(|it| it.2.get("USE_TMA").is_some()),
        };
        let format = if is_sglang { Format::SglangMoe } else { Format::VllmMoe };
        let format = sink.options.format.unwrap_or(format);
        sink.set_format(format);
        // A tuned function's or a spec's solver has the name of its primitive too.
        let solver: Arc<str> = sink.options.solver.as_deref().unwrap_or(&layer.primitive).into();
        let device = device_of(&layer, sink);

        for (line, name, mut entry) in entries {
            // In a dense file, `null` tells SGLang to use another kernel around this token count.
            if entry.is_null() && (layer.primitive != DENSE || format == Format::VllmMoe) {
                sink.skip(line, "token counts with no config");
                continue;
            }
            let mut record = || {
                let name = excerpt(name.trim());
                let tokens = name.parse::<u32>();
                let tokens = tokens.map_err(|_| invalid!("`{name}` is no token count"))?;
                let config = (!entry.is_null()).then(|| entry::tidy(&mut entry)).transpose();
                let config = config.map_err(|cause| invalid!("entry `{name}`: {cause}"))?;
                let note = json!({ "device": device, "suffix": layer.suffix, "entry": entry });
                let row = Measurement {
                    solver: solver.clone(),
                    config: config.as_ref().map(stored_text),
                    note: format.note(&note.to_string()),
                    ..Measurement::default()
                };
                sink.record(line, layer.problem(tokens.into())?.key(), Key::LastWins(""), vec![row])
            };
            let outcome = record();
            sink.fail_or_skip(line, outcome)?;
        }
        let version = version.or(folder);
        let toolchain = version.map(|it| format!("{TOOLCHAIN}{}", it.trim())).unwrap_or_default();
        sink.set_target(Target::new(&layer.device, 0, toolchain));
        let is_whole =
            if walker.is_unclosed { Err(invalid!("the file is cut short")) } else { Ok(()) };
        sink.fail_or_skip(walker.line, is_whole)
    }
}

#[derive(Default)]
struct Document {
    version: Option<String>,
    /// Each entry comes after its line and its token count.
    entries: Vec<(u64, String, Json)>,
}

impl Document {
    fn read(walker: &mut Walker<'_>) -> Result<Self> {
        let mut document = Self::default();
        walker.enter(b'{')?;
        while let Some(name) = walker.member()? {
            let line = walker.line;
            match walker.value()? {
                Some(Json::String(stated)) if name == VERSION => document.version = Some(stated),
                Some(Json::Null) if name == VERSION => {}
                entry => document.entries.extend(entry.map(|it| (line, name, it))),
            }
        }
        walker.end().map(|()| document)
    }
}

fn layer_of(sink: &Sink<'_>) -> Result<Layer> {
    let named = Layer::of_name(sink.base_name());
    let layer = match &sink.options.problem {
        Some(given) => Layer::of_problem(given, named.map(|it| it.device).unwrap_or_default()),
        None => named,
    };
    layer.ok_or_else(|| {
        invalid!(
            "{}: only its name tells the layer of an MoE config file: name it \
             E=8,N=14336,device_name=NAME.json, or pass --problem moe:E=8,N=14336",
            sink.name()
        )
    })
}

/// Returns the product that an export will name. The hosts know no architectures, so only a
/// product can take the place of the file's own.
fn device_of(layer: &Layer, sink: &mut Sink<'_>) -> String {
    match &sink.options.device {
        Some(given) if !given.product.is_empty() => name::spell(&given.product),
        Some(given) if !is_gpu_name(&given.arch) => name::spell(&given.device_name()),
        Some(_) if !layer.device.is_empty() => {
            let what = "device_name that an export keeps, since --device names no product";
            sink.remark_on(what, &layer.device);
            layer.device.clone()
        }
        _ => layer.device.clone(),
    }
}

/// Returns the host whose file a row came from, and the row's note.
fn origin(row: &Measurement) -> Option<(Host, Json)> {
    [Host::Vllm, Host::Sglang]
        .into_iter()
        .find_map(|host| Some((host, serde_json::from_str(host.format().read_note(row)?).ok()?)))
}

fn version_of(row: &Measurement) -> Option<&str> {
    row.target.toolchain.strip_prefix(TOOLCHAIN)
}

/// Returns the numbers that a version starts with, such as 3, 6 and 0 of `3.6.0+git1234`.
fn release_of(version: &str) -> Vec<u32> {
    let numbers = version.split(|c: char| !c.is_ascii_digit() && c != '.').next();
    numbers.unwrap_or_default().split('.').map_while(|it| it.parse().ok()).collect()
}
