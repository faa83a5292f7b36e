//! Writes one file for each layer and device.

use std::cmp::Reverse;

use itertools::{Itertools, join};
use serde_json::{Map, Value as Json, json};

use super::entry::{SHARED, suits_both_hosts};
use super::name::{self, DENSE, Layer, MOE};
use super::{Host, NO_LAYER, VERSION, origin, release_of, version_of};
use crate::device::is_gpu_name;
use crate::error::Result;
use crate::formats::results::output::Output;
use crate::formats::results::sink::UNKNOWN_DEVICE;
use crate::formats::results::traits::Writer;
use crate::record::{Measurement, RowId};
use crate::{Config, Problem};

/// The largest token count that the hosts' own tuners try.
const MOST_TOKENS: i64 = 4096;
/// Token counts up to this one fit in the smallest tile, so they are alike.
const SMALLEST_TILE: i64 = 16;
/// A config is far off if it was tuned for more than this many times as many tokens, or as few.
const FAR_OFF: i64 = 4;

/// One row as it goes into a file.
struct Entry {
    file: String,
    tokens: i64,
    /// There is none if the row is the other host's, and this one cannot run it.
    config: Option<Json>,
    /// The host and the row's id, if it came from one of the hosts' files.
    imported: Option<(Host, RowId)>,
    version: Option<String>,
    names_no_product: bool,
}

pub(crate) struct ConfigWriter {
    host: Host,
    entries: Vec<Entry>,
}

impl ConfigWriter {
    pub fn new(host: Host) -> Self {
        Self { host, entries: Vec::new() }
    }

    fn config(&self, row: &Measurement) -> Option<Json> {
        let Some((from, mut note)) = origin(row) else {
            let config = Config::from_text(row.config.as_deref().unwrap_or_default());
            let mut pairs: Vec<_> = config.iter().collect();
            pairs.sort_by_key(|(name, _)| SHARED.iter().position(|it| it == name).ok_or(()));
            return Some(pairs.into_iter().map(|(name, value)| (name, json!(value))).collect());
        };
        let mut entry = note.get_mut("entry")?.take();
        if from == self.host {
            return Some(entry);
        }
        let config = entry.as_object_mut()?;
        config.retain(|name, value| match &**name {
            "SPLIT_K" => *value != 1,
            "USE_TMA" => *value != false,
            _ => true,
        });
        suits_both_hosts(config).then_some(entry)
    }

    fn entry(&self, key: &str, row: &Measurement) -> Result<Entry, &'static str> {
        let is_layer = key.split_once(':').is_some_and(|it| [MOE, DENSE].contains(&it.0));
        let problem: Problem = is_layer.then(|| key.parse().ok()).flatten().ok_or(NO_LAYER)?;
        let tokens = name::tokens_of(&problem).ok_or(NO_LAYER)?;
        let (from, note) = origin(row).map_or((None, Json::Null), |it| (Some(it.0), it.1));
        let names = [note["device"].as_str(), Some(&row.target.product), Some(&row.target.arch)];
        let device = names.into_iter().flatten().find(|it| !it.is_empty()).unwrap_or_default();
        // SGLang ships files for a device whose name is empty.
        let device = if device == UNKNOWN_DEVICE { "" } else { device };
        let mut layer = Layer::of_problem(&problem, device.to_owned()).ok_or(NO_LAYER)?;
        note["suffix"].as_str().unwrap_or_default().clone_into(&mut layer.suffix);
        let config = self.config(row);
        if config == Some(json!({})) || row.failure.is_some() {
            return Err("failures, and rows with no named parameters");
        }
        let file = layer.name(self.host)?.replace('/', "_");
        if from.is_some_and(|it| it != self.host) {
            if !layer.suffix.is_empty() {
                return Err(name::OTHER_KIND);
            }
            if layer.get("dtype").is_some_and(|it| it.as_text() == Some("int4_w4a16")) {
                return Err("int4 configs of the other tool, whose N may mean another size \
                    (`import --format` says whose a file is)");
            }
        }
        let version = version_of(row).map(String::from);
        // SGLang reads the name of every folder as numbers, and raises an error if one is not.
        let release = join(version.iter().flat_map(|it| release_of(it)), "_");
        let has_folder = self.host == Host::Sglang && layer.primitive == MOE && !release.is_empty();
        Ok(Entry {
            file: if has_folder { format!("configs/triton_{release}/{file}") } else { file },
            tokens,
            config,
            imported: from.map(|host| (host, row.id)),
            version,
            names_no_product: is_gpu_name(device) || device.is_empty(),
        })
    }

    /// Takes all of the other host's entries or none. In a file with gaps, the host would use the
    /// config of a far-off token count, which can be slower than its default.
    fn drop_partial_file(&mut self, out: &mut Output) {
        let Some(unfit) = self.entries.iter().find(|it| it.config.is_none()) else { return };
        let (file, count) = (unfit.file.clone(), self.entries.len());
        self.entries.retain(|it| {
            it.config.is_some() && it.imported.is_none_or(|(host, _)| host == self.host)
        });
        let why = "entries of the other tool's files in which a config suits only that tool's \
            kernel (`import --format` says whose a file is)";
        let kept = self.entries.len() as u64;
        out.summary.left_out.add(why, count as u64 - kept).such_as(&file);
        (out.summary.records, out.summary.entries) = (kept, kept);
    }

    /// Returns the reasons why the host may not load the file, or may be better off without it.
    fn doubts(&self, first: &Entry) -> impl Iterator<Item = &'static str> + use<> {
        let is_far_off = |tokens: i64| {
            let counts = self.entries.iter().map(|it| it.tokens);
            let nearest = counts.min_by_key(|it| it.abs_diff(tokens)).unwrap_or_default();
            let [a, b] = [nearest, tokens].map(|it| it.max(SMALLEST_TILE));
            a.max(b) > a.min(b).saturating_mul(FAR_OFF)
        };
        let own = self.entries.iter().filter(|it| it.imported.is_none());
        let mut own = own.filter_map(|it| it.config.as_ref()?.as_object());
        let doubts = [
            (
                self.host == Host::Sglang && first.file.starts_with("E="),
                "files for no known Triton version: move them to configs/triton_X_Y_Z for yours",
            ),
            (
                !self.entries.iter().filter_map(|it| Some(it.imported?.0)).all_equal(),
                "files that join the token counts of vLLM's and SGLang's file for a layer",
            ),
            (first.names_no_product, "files that name no product: put yours after device_name="),
            (
                !own.all(suits_both_hosts),
                "files with parameters missing or unknown, on which the tool's own kernel may fail",
            ),
            (
                (0..=MOST_TOKENS.ilog2()).any(|power| is_far_off(1 << power)),
                "files that give some token counts the config of a far-off count, which may be \
                 slower than no file",
            ),
        ];
        doubts.into_iter().filter_map(|(applies, what)| applies.then_some(what))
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
    fn scope(&self, key: &str, row: &Measurement) -> String {
        if self.config(row).is_none() {
            return String::new();
        }
        let fields = key.split([':', ',']).filter(|field| !field.starts_with("tokens="));
        join(fields, " ")
    }

    /// Puts measured configs first, then this host's, and then those tuned under the newest Triton.
    fn rank(&self, rows: &mut [&Measurement]) {
        rows.sort_by_cached_key(|row| {
            let is_foreign = self.host.format().read_note(row).is_none();
            let release = Reverse(version_of(row).map(release_of));
            row.usable_time().is_none().then(|| (self.config(row).is_none(), is_foreign, release))
        });
    }

    fn write(&mut self, key: &str, mut rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        out.keep_first(&mut rows, |_| ());
        self.entries.extend(self.entry(key, rows[0]));
        out.count(1);
        Ok(())
    }

    fn finish(mut self: Box<Self>, out: &mut Output) -> Result<String> {
        self.drop_partial_file(out);
        // The nearest token count answers and a tie goes to the earlier entry, so the entries of
        // one file keep their order.
        let id = |entry: &Entry| entry.imported.map(|(_, id)| id);
        let is_one_file = self.entries.iter().map(|it| id(it).map(|id| id.run)).all_equal();
        self.entries.sort_by_key(|it| (id(it).filter(|_| is_one_file), it.tokens));
        let Some(first @ Entry { file, version, .. }) = self.entries.first() else {
            return Ok(String::new());
        };
        self.doubts(first).for_each(|what| out.summary.remarks.add(what, 1).such_as(file));
        let mut document = Map::new();
        // The member would make SGLang, and vLLM's reader of dense files, raise an error.
        if let Some(stated) = version
            && self.host == Host::Vllm
            && file.starts_with("E=")
            && self.entries.iter().all(|it| it.version == *version)
        {
            document.insert(VERSION.to_owned(), stated.as_str().into());
        }
        document.extend(self.entries.iter().map(|it| (it.tokens.to_string(), json!(it.config))));
        // The hosts' own files are indented by four spaces.
        for line in format!("{:#}", Json::from(document)).lines() {
            writeln!(out, "{}{line}", &line[..line.len() - line.trim_start().len()])?;
        }
        out.summary.is_name_fixed = true;
        Ok(file.clone())
    }
}
