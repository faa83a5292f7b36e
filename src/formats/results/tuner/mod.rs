//! Kernel Tuner's caches and T4 results: every config of one kernel on one device.
//!
//! Both become entries in the cache's form. A row's `extras` are its entry, less the times that the
//! row itself holds. The first row of a file also carries the file's header, and the others
//! what a resumed run checks of it, since any row may be pruned or banned.

pub(crate) mod cache;
pub(crate) mod t4;

use std::sync::Arc;

use itertools::join;
use serde_json::{Map, Value as Json, json};

use super::Format;
use super::output::Output;
use super::sink::Sink;
use super::traits::{Holds, Writer};
use crate::error::{Result, invalid, require};
use crate::problem::excerpt;
use crate::record::{Measurement, Terms, stored_text};
use crate::{Config, FailureKind, Problem, Target, Value};

type Object = Map<String, Json>;

const HEADER: &str = "__header__";
const ESSENTIALS: [&str; 4] = ["device_name", "kernel_name", "problem_size", "objective"];
const ERROR: &str = "__error__";
const ERROR_WORDS: [(&str, FailureKind); 4] = [
    ("CompilationFailedConfig", FailureKind::Compile),
    ("RuntimeFailedConfig", FailureKind::Launch),
    ("InvalidConfig", FailureKind::Limit),
    ("ErrorConfig", FailureKind::Launch),
];
/// The time by which the oldest caches mark a failure.
const FAILED_TIME: f64 = 1e20;
/// The time spent on each step of trying a config: its name in a cache, and in T4.
const STEPS: [(&str, &str); 5] = [
    ("compile_time", "compilation"),
    ("verification_time", "validation"),
    ("benchmark_time", "benchmark"),
    ("strategy_time", "search_algorithm"),
    ("framework_time", "framework"),
];

/// What the rows of one file share.
struct Kernel {
    problem: Problem,
    solver: Arc<str>,
    target: Arc<Target>,
    /// The part of the file's header that the next row carries.
    header: Object,
}

impl Kernel {
    /// By default the problem is `NAME:size=4096x4096` and the solver is NAME, after the kernel.
    fn new(header: Object, sink: &mut Sink<'_>) -> Result<Self> {
        let text = |name| header.get(name).and_then(Json::as_str).unwrap_or_default().trim();
        let file_name = sink.base_name().split('.').next().unwrap_or_default();
        let name = [text("kernel_name"), file_name, "kernel"].into_iter().find(|it| !it.is_empty());
        let name = name.unwrap_or_default();
        let mut primitive = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if primitive.starts_with(|c: char| c.is_ascii_digit()) {
            primitive.insert(0, '_');
        }
        let size = match header.get("problem_size") {
            None | Some(Json::Null) => None,
            Some(Json::Array(sizes)) if sizes.len() == 1 => Some(extent_of(&sizes[0])),
            Some(Json::Array(sizes)) => Some(join(sizes.iter().map(extent_of), "x").into()),
            Some(size) => Some(extent_of(size)),
        };
        let problem = match (&sink.options.problem, text("problem")) {
            (Some(problem), _) => problem.clone(),
            (None, "") => Problem::new(&primitive, size.map(|size| ("size", size)))?,
            (None, key) => key.parse().map_err(|cause| invalid!("{}: {cause}", sink.name()))?,
        };
        let solver = sink.options.solver.as_deref().unwrap_or(name).into();
        let target = sink.target(Target::from_device_name(text("device_name")));
        Ok(Self { problem, solver, target, header })
    }

    /// Says so if the tuner chose its winner by something other than time.
    fn remark_on_objective(&self, sink: &mut Sink<'_>) {
        let objective = self.header.get("objective").map(|it| it.get(0).unwrap_or(it));
        let objective = objective.and_then(Json::as_str).map(str::trim);
        if let Some(other) = objective.filter(|it| !it.eq_ignore_ascii_case("time")) {
            let what = "files tuned for another objective, which finddb ranks by time instead";
            sink.remark_on(what, &excerpt(other));
        }
    }

    /// The row of an entry that holds a value for each of `names`.
    fn row(&mut self, names: &[String], mut entry: Object) -> Result<Measurement> {
        let mut extras = Object::new();
        for name in names {
            let value = entry.shift_remove(name);
            let value = value.ok_or_else(|| invalid!("the entry has no `{}`", excerpt(name)))?;
            extras.insert(name.clone(), value);
        }
        let config = Config::new(extras.iter().map(|(name, value)| (name, value_of(value))));
        let mut row = Measurement {
            target: self.target.clone(),
            solver: self.solver.clone(),
            config: Some(stored_text(&config)),
            failure: entry.values().find_map(failure_of),
            ..Measurement::default()
        };
        if row.failure.is_none() {
            match entry.get("time").map(time_of).transpose()? {
                Some(FAILED_TIME) => row.failure = Some(FailureKind::Launch),
                Some(ms) => (row.time_ms, entry["time"]) = (Some(ms), Json::Null),
                None => require!(!entry.contains_key(ERROR), "the entry has an unknown error"),
            }
        }
        let times = entry.get("times").and_then(Json::as_array);
        if let Some(times) =
            times.and_then(|it| it.iter().map(Json::as_f64).collect::<Option<Vec<_>>>())
        {
            row.samples = times.iter().map(|&ms| ms as f32).collect();
            if times.iter().all(|&ms| f64::from(ms as f32) == ms) {
                entry["times"] = Json::Null;
            }
        }
        extras.extend(entry);
        extras.insert(HEADER.to_owned(), self.header.clone().into());
        self.header.retain(|name, _| ESSENTIALS.contains(&&**name));
        let terms = Terms { extras: Some(Json::from(extras).to_string()), ..Terms::default() };
        Ok(Measurement { terms: terms.stored(), ..row })
    }
}

fn failure_of(value: &Json) -> Option<FailureKind> {
    ERROR_WORDS.iter().find(|(word, _)| value == word).map(|(_, kind)| *kind)
}

fn error_word(kind: FailureKind) -> &'static str {
    ERROR_WORDS.iter().find(|(_, known)| *known == kind).unwrap_or(&ERROR_WORDS[1]).0
}

fn time_of(value: &Json) -> Result<f64> {
    let time = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    time.ok_or_else(|| {
        invalid!("time {} is not a number or a failure", excerpt(&value.to_string()))
    })
}

pub(super) fn value_of(json: &Json) -> Value {
    match json {
        Json::Bool(on) => (*on).into(),
        Json::String(text) => text.as_str().into(),
        _ if json.is_f64() => json.as_f64().unwrap_or_default().into(),
        _ => json.as_i64().map_or_else(|| json.to_string().into(), Value::from),
    }
}

/// Kernel Tuner takes `1e6` and `"1000000"` for the size 1000000.
fn extent_of(json: &Json) -> Value {
    let text = json.as_str().map(String::from).or(json.as_f64().map(|it| it.to_string()));
    text.and_then(|it| it.trim().parse::<i64>().ok()).map_or_else(|| value_of(json), Value::from)
}

/// The names of a row's parameters, sorted.
fn names_of(row: &Measurement) -> Vec<&str> {
    let pairs = row.config.as_deref().unwrap_or_default().split(',');
    pairs.map(|pair| Some(pair.split_once('=')?.0)).collect::<Option<_>>().unwrap_or_default()
}

/// Writes either format, since both hold the same rows.
pub(crate) struct TunerWriter {
    order: Vec<String>,
    write: fn(&str, Results<'_>, &mut Output) -> Result<()>,
    file_name: &'static str,
}

impl Writer for TunerWriter {
    fn holds(&self) -> Holds {
        Holds::Trials
    }

    fn refusal(&self, _: &str, row: &Measurement) -> Option<&'static str> {
        let has_outcome = row.time_ms.is_some() || row.failure.is_some();
        let is_entry = row.terms().extras.is_some();
        let is_foreign = Format::HipBlasLt.read_note(row).is_some();
        let fits = !names_of(row).is_empty() && (is_entry || has_outcome) && !is_foreign;
        (!fits).then_some("measurements of solvers with no named parameters")
    }

    fn scope(&self, key: &str, row: &Measurement) -> String {
        format!("{} for {key} on {}", row.solver, row.target.device_name())
    }

    fn write(&mut self, key: &str, rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        (self.write)(key, Results::new(rows, &self.order, out)?, out)
    }

    fn finish(self: Box<Self>, _: &mut Output) -> Result<String> {
        Ok(self.file_name.to_owned())
    }
}

/// The rows of one kernel, prepared for export.
struct Results<'r> {
    /// The header of the imported file, completed from the rows.
    header: Object,
    names: Vec<String>,
    entries: Vec<(&'r Measurement, Object)>,
}

impl<'r> Results<'r> {
    /// `order` gives the parameters. Without it they are the best row's, in its file's order.
    fn new(mut rows: Vec<&'r Measurement>, order: &[String], out: &mut Output) -> Result<Self> {
        let best = rows[0];
        let mut names = order.to_vec();
        if names.is_empty() {
            let sorted = names_of(best);
            names = entry_of(best).into_iter().map(|(name, _)| name).collect();
            names.retain(|name| sorted.contains(&&**name));
            if best.terms().extras.is_none() {
                out.remark("file with its parameters in alphabetical order (--parameters sets it)");
            }
        }
        let mut sorted: Vec<&str> = names.iter().map(|name| &**name).collect();
        sorted.sort_unstable();
        rows.retain(|row| {
            let fits = names_of(row) == sorted;
            if !fits {
                out.leave_out("configs with other parameters (--parameters chooses)", row);
            }
            fits
        });
        require!(
            !rows.is_empty(),
            "no config has just these parameters: the best has {}",
            names_of(best).join(",")
        );

        let mut entries: Vec<_> = rows.into_iter().map(|row| (row, entry_of(row))).collect();
        let headers = entries.iter_mut().filter_map(|(_, entry)| entry.shift_remove(HEADER));
        let header = headers.collect::<Vec<_>>().into_iter().max_by_key(|it| it.to_string().len());
        let mut header = header.and_then(|it| it.as_object().cloned()).unwrap_or_default();
        // Kernel Tuner resumes only from a cache that has the product's name.
        let product = Some(best.target.product.clone()).filter(|it| !it.is_empty());
        header.entry("device_name").or_insert(product.unwrap_or(best.target.device_name()).into());
        header.entry("kernel_name").or_insert((*best.solver).into());
        Ok(Self { header, names, entries })
    }
}

/// A row as a cache's entry, whether or not it came from one.
fn entry_of(row: &Measurement) -> Object {
    let extras = row.terms().extras.as_deref().and_then(|it| serde_json::from_str(it).ok());
    let mut entry: Object = extras.unwrap_or_else(|| {
        let config = Config::from_text(row.config.as_deref().unwrap_or_default());
        let values = config.iter().map(|(name, value)| (name.to_owned(), json!(value)));
        let times = ["time", "times"].map(|name| (name.to_owned(), Json::Null));
        values.chain(times).chain(STEPS.map(|(name, _)| (name.to_owned(), 0.into()))).collect()
    });
    if entry.get("times") == Some(&Json::Null) {
        entry["times"] = row.samples.iter().map(|&ms| f64::from(ms)).collect();
    }
    if entry.get("time") == Some(&Json::Null) {
        // Kernel Tuner would take a time of zero for the best.
        let word = error_word(row.failure.unwrap_or(FailureKind::Launch));
        entry["time"] = row.usable_time().map_or(word.into(), Json::from);
    }
    entry
}
