//! vLLM's and SGLang's config files for mixture-of-experts (MoE) layers, which map each token count
//! to one Triton config and hold no times.
//!
//! A row's note holds its file's name and its entry as written, since an entry may be nested.

mod name;

use std::cmp::Reverse;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Map, Value as Json, json};

use self::name::{DENSE, Layer, MOE};
use super::Format;
use super::output::Output;
use super::sink::{Key, Sink};
use super::traits::{Probe, Reader, Writer};
use super::tuner::value_of;
use crate::error::{Result, invalid, require};
use crate::formats::text::Input;
use crate::formats::text::json::Walker;
use crate::problem::excerpt;
use crate::record::{Measurement, RowId, stored_text};
use crate::space::is_identifier;
use crate::{Config, Problem, Target};

type Object = Map<String, Json>;

const VERSION: &str = "triton_version";
const TOOLCHAIN: &str = "Triton ";
const NO_LAYER: &str = "measurements of problems that are no MoE layer at a token count";
/// The parameters that both hosts' kernels take, in the order of their files.
const SHARED: [&str; 10] = [
    "BLOCK_SIZE_M",
    "BLOCK_SIZE_N",
    "BLOCK_SIZE_K",
    "GROUP_SIZE_M",
    "num_warps",
    "num_stages",
    "num_ctas",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "kpack",
];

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

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let named = Layer::of_name(sink.base_name());
        // An export may reuse the file's name only if the rows are stored as the name says.
        let file = named.as_ref().filter(|_| sink.options.problem.is_none());
        let file =
            file.and_then(|_| Some(sink.base_name().rsplit_once(".json")?.0.to_owned() + ".json"));
        let layer = match &sink.options.problem {
            Some(given) => Layer::of_problem(given, named.map(|it| it.device).unwrap_or_default()),
            None => named,
        };
        let layer = layer.ok_or_else(|| {
            invalid!(
                "{}: only its name tells the layer of an MoE config file: name it \
                 E=8,N=14336,device_name=NAME.json, or pass --problem moe:E=8,N=14336",
                sink.name()
            )
        })?;
        // SGLang keeps a folder for each version of Triton, and vLLM a member.
        let path = std::path::absolute(sink.name()).unwrap_or_default();
        let folder = path.parent().and_then(|it| it.file_name()?.to_str()?.strip_prefix("triton_"));
        let folder = folder.filter(|it| it.split('_').all(|part| part.parse::<u32>().is_ok()));
        let mut version = folder.map(|it| it.replace('_', "."));
        let is_sglang = version.is_some()
            || sink.base_name().contains(", ")
            || layer.get("per_channel_quant").is_some();
        let format = if is_sglang { Format::SglangMoe } else { Format::VllmMoe };
        let format = sink.options.format.unwrap_or(format);
        sink.set_format(format);
        // A tuned function's or a spec's solver has the name of its primitive too.
        let solver: Arc<str> = sink.options.solver.as_deref().unwrap_or(&layer.primitive).into();

        let mut walker = Walker::new(sink.name(), input);
        walker.enter(b'{')?;
        while let Some(name) = walker.member()? {
            let line = walker.line;
            match walker.value()? {
                Some(Json::String(stated)) if name == VERSION => version = Some(stated),
                Some(Json::Null) | None => sink.skip(line, "token counts with no config"),
                Some(entry) => {
                    let note = json!({ "file": file, "device": layer.device, "entry": entry });
                    let outcome = config_of(&entry).and_then(|config| {
                        let tokens = name.trim().parse::<u32>();
                        let tokens = tokens
                            .map_err(|_| invalid!("`{}` is no token count", excerpt(&name)))?;
                        let row = Measurement {
                            solver: solver.clone(),
                            config: Some(stored_text(&config)),
                            note: format.note(&note.to_string()),
                            ..Measurement::default()
                        };
                        let problem = layer.problem(tokens.into())?;
                        sink.record(line, problem.key(), Key::LastWins(""), vec![row])
                    });
                    sink.fail_or_skip(line, outcome)?;
                }
            }
        }
        walker.end()?;
        let toolchain = version.map(|it| format!("{TOOLCHAIN}{}", it.trim())).unwrap_or_default();
        sink.set_target(Target::new(&layer.device, 0, toolchain));
        let is_whole =
            if walker.is_unclosed { Err(invalid!("the file is cut short")) } else { Ok(()) };
        sink.fail_or_skip(walker.line, is_whole)
    }
}

/// Flattens an entry. One that has a config for each product, under `fc1` and `fc2`, gives
/// parameters such as `fc1_num_warps`.
fn config_of(entry: &Json) -> Result<Config> {
    let members = entry.as_object().filter(|it| !it.is_empty());
    let mut pairs = Vec::new();
    for (name, value) in members.ok_or_else(|| invalid!("the entry is no config"))? {
        match value {
            Json::Object(inner) => {
                pairs.extend(inner.iter().map(|(own, it)| (format!("{name}_{own}"), value_of(it))));
            }
            _ => pairs.push((name.clone(), value_of(value))),
        }
    }
    for (name, _) in &pairs {
        require!(is_identifier(name), "`{}` is no parameter's name", excerpt(name));
    }
    Ok(Config::new(pairs))
}

/// Returns the host whose file a row came from, and the row's note.
fn origin(row: &Measurement) -> Option<(Host, Json)> {
    [Host::Vllm, Host::Sglang]
        .into_iter()
        .find_map(|host| Some((host, serde_json::from_str(host.format().read_note(row)?).ok()?)))
}

fn version_of(row: &Measurement) -> Option<&str> {
    let version = row.target.toolchain.strip_prefix(TOOLCHAIN)?;
    version.chars().all(|c| c.is_ascii_alphanumeric() || ".+".contains(c)).then_some(version)
}

/// One row as it goes into a file.
struct Entry {
    file: String,
    tokens: i64,
    config: Object,
    /// The row's id, if it came from one of the hosts' files.
    imported_as: Option<RowId>,
    version: Option<String>,
}

pub(crate) struct ConfigWriter {
    host: Host,
    entries: Vec<Entry>,
}

impl ConfigWriter {
    pub fn new(host: Host) -> Self {
        Self { host, entries: Vec::new() }
    }

    fn entry(&self, key: &str, row: &Measurement) -> Result<Entry, &'static str> {
        let is_layer = key.split_once(':').is_some_and(|it| [MOE, DENSE].contains(&it.0));
        let problem: Problem = is_layer.then(|| key.parse().ok()).flatten().ok_or(NO_LAYER)?;
        let tokens = name::tokens_of(&problem).ok_or(NO_LAYER)?;
        let (from, note) = origin(row).map_or((None, Json::Null), |it| (Some(it.0), it.1));
        let names = [note["device"].as_str(), Some(&row.target.product), Some(&row.target.arch)];
        let device = names.into_iter().flatten().find(|it| !it.is_empty()).unwrap_or_default();
        let layer = Layer::of_problem(&problem, device.to_owned()).ok_or(NO_LAYER)?;
        let mut config = note["entry"].as_object().cloned().unwrap_or_else(|| {
            let config = Config::from_text(row.config.as_deref().unwrap_or_default());
            let mut pairs: Vec<_> = config.iter().collect();
            pairs.sort_by_key(|(name, _)| SHARED.iter().position(|it| it == name).ok_or(()));
            pairs.into_iter().map(|(name, value)| (name.to_owned(), json!(value))).collect()
        });
        if config.is_empty() || row.failure.is_some() {
            return Err("failures, and rows with no named parameters");
        }
        let file = match note["file"].as_str().filter(|_| from == Some(self.host)) {
            Some(file) => file.to_owned(),
            None => layer.name(self.host)?,
        };
        if from.is_some_and(|it| it != self.host) {
            // A host passes the whole config to its kernel, which fails on an unknown parameter.
            config.retain(|name, value| match &**name {
                "SPLIT_K" => *value != 1,
                "USE_TMA" => *value != false,
                _ => true,
            });
            if layer.has_other_fields() || config.keys().any(|it| !SHARED.contains(&it.as_str())) {
                return Err("configs with parameters that only the other tool's kernel takes");
            }
            if layer.get("dtype").is_some_and(|it| it.as_text() == Some("int4_w4a16")) {
                return Err("int4 configs of the other tool, whose N may mean another size");
            }
        }
        let (file, version) = (file.replace('/', "_"), version_of(row).map(String::from));
        let file = match &version {
            Some(it) if self.host == Host::Sglang && layer.primitive == MOE => {
                format!("configs/triton_{}/{file}", it.replace('.', "_"))
            }
            _ => file,
        };
        Ok(Entry { file, tokens, config, imported_as: from.map(|_| row.id), version })
    }
}

impl Writer for ConfigWriter {
    fn refusal(&self, key: &str, row: &Measurement) -> Option<&'static str> {
        self.entry(key, row).err()
    }

    fn file_of(&self, key: &str, row: &Measurement) -> String {
        self.entry(key, row).map(|entry| entry.file).unwrap_or_default()
    }

    /// A file's name lacks the hidden size and top-k, so two layers can share it.
    fn scope(&self, key: &str, _: &Measurement) -> String {
        let fields = key.split([':', ',']).filter(|field| !field.starts_with("tokens="));
        itertools::join(fields, " ")
    }

    /// Puts measured configs first, and then those tuned under the newest Triton.
    fn rank(&self, rows: &mut [&Measurement]) {
        rows.sort_by_cached_key(|row| {
            let parts = version_of(row).into_iter().flat_map(|it| it.split('.'));
            let version: Vec<u32> = parts.map_while(|it| it.parse().ok()).collect();
            let is_foreign = self.host.format().read_note(row).is_none();
            row.usable_time().is_none().then_some((is_foreign, Reverse(version)))
        });
    }

    fn write(&mut self, key: &str, mut rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        out.keep_first(&mut rows, |_| ());
        self.entries.extend(self.entry(key, rows[0]));
        out.count(1);
        Ok(())
    }

    fn finish(mut self: Box<Self>, out: &mut Output) -> Result<String> {
        // The nearest token count answers and a tie goes to the earlier entry, so the entries of
        // one file keep their order.
        let mut runs = self.entries.iter().map(|it| it.imported_as.map(|id| id.run));
        let is_one_file = runs.all_equal();
        self.entries.sort_by_key(|it| (it.imported_as.filter(|_| is_one_file), it.tokens));
        let Some(Entry { file, version, .. }) = self.entries.first() else {
            return Ok(String::new());
        };
        let mut document = Object::new();
        let is_shared = self.entries.iter().all(|it| it.version == *version);
        match (self.host, version) {
            // The member would make SGLang, and vLLM's reader of dense files, raise an error.
            (Host::Vllm, Some(version)) if is_shared && file.starts_with("E=") => {
                document.insert(VERSION.to_owned(), version.as_str().into());
            }
            (Host::Sglang, None) if file.starts_with("E=") => out.remark(
                "files for no known Triton version: move them to configs/triton_X_Y_Z for yours",
            ),
            _ => {}
        }
        document.extend(
            self.entries.iter().map(|it| (it.tokens.to_string(), it.config.clone().into())),
        );
        // The hosts' own files are indented by four spaces.
        for line in format!("{:#}", Json::from(document)).lines() {
            writeln!(out, "{}{line}", &line[..line.len() - line.trim_start().len()])?;
        }
        out.summary.is_name_fixed = true;
        Ok(file.clone())
    }
}
