//! finddb's own CSV and JSON Lines: one measurement a row, with the same fields in both.

pub(crate) mod csv;
pub(crate) mod jsonl;

use std::sync::LazyLock;

use serde_json::Value as Json;

use super::output::Output;
use super::sink::{Key, Sink};
use super::traits::{Holds, Writer};
use crate::error::{Result, invalid};
use crate::formats::text::cells;
use crate::problem::excerpt;
use crate::record::{Measurement, Terms, stored_text};
use crate::{Config, FailureKind, Problem, Target};

/// The names of the fields, in their order.
static FIELDS: LazyLock<[&str; 18]> =
    LazyLock::new(|| fields("", &Measurement::default()).map(|(name, _)| name));

/// The fields of one row, each with its name.
type Fields = [(&'static str, Json); 18];

/// Writes either format, since both hold every row.
pub(crate) struct RowWriter {
    write: fn(Fields, &mut Output) -> Result<()>,
    file_name: &'static str,
}

impl Writer for RowWriter {
    fn holds(&self) -> Holds {
        Holds::Everything
    }

    fn write(&mut self, key: &str, rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        rows.iter().try_for_each(|row| (self.write)(fields(key, row), out).map(|()| out.count(1)))
    }

    fn finish(self: Box<Self>, _: &mut Output) -> Result<String> {
        Ok(self.file_name.to_owned())
    }
}

fn is_field(name: &str) -> bool {
    FIELDS.contains(&name) || name == "device"
}

fn fields(key: &str, row: &Measurement) -> Fields {
    let number = |it: f64| if it.is_finite() { it.into() } else { Json::from(it.to_string()) };
    // Converting an `f32` through its shortest text adds no spurious digits.
    let sample = |ms: &f32| number(ms.to_string().parse().unwrap_or(f64::NAN));
    let Target { arch, units, toolchain, product, timing } = &*row.target;
    let text = |it: &str| Json::from((!it.is_empty()).then_some(it));
    // The terms are JSON inside a string, since many readers would round their 64-bit hashes.
    let terms = row.terms.as_deref().and_then(|terms| serde_json::to_string(terms).ok());
    [
        ("problem", key.into()),
        ("arch", arch.as_str().into()),
        ("units", (*units).into()),
        ("toolchain", text(toolchain)),
        ("solver", (*row.solver).into()),
        ("fingerprint", (row.fingerprint != 0).then(|| format!("{:#x}", row.fingerprint)).into()),
        ("config", row.config.as_deref().into()),
        ("time_ms", row.time_ms.map_or(Json::Null, number)),
        ("workspace", row.workspace.into()),
        ("checked", row.checked.into()),
        ("deterministic", row.deterministic.into()),
        ("failure", row.failure.map(FailureKind::name).into()),
        ("date", row.date.into()),
        ("samples", row.samples.iter().map(sample).collect()),
        ("note", row.note.as_deref().into()),
        ("product", text(product)),
        ("timing", text(timing)),
        ("terms", terms.into()),
    ]
}

/// Returns a value as the text that [`record`] reads. Spaces separate the samples.
fn text_of(value: &Json) -> Option<String> {
    match value {
        Json::Null => None,
        Json::String(text) => Some(text.clone()),
        Json::Array(items) => Some(items.iter().filter_map(text_of).collect::<Vec<_>>().join(" ")),
        other => Some(other.to_string()),
    }
}

/// Reads one row. Only `problem` and `solver` must be there. `device` may stand for `arch` and
/// `units`.
fn record(
    field: impl Fn(&str) -> Option<String>,
    separator: char,
    line: u64,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let trimmed = |name: &str| field(name).map(|text| text.trim().to_owned());
    let filled = |name: &str| trimmed(name).filter(|text| !text.is_empty());
    let needed = |name| filled(name).ok_or_else(|| invalid!("the row has no {name}"));
    let read = FieldParser(&filled);
    let problem: Problem = needed("problem")?.parse()?;
    let mut target = match filled("arch") {
        Some(arch) => Target::new(arch, read.whole("units")?.unwrap_or(0), ""),
        None => Target::from_device_name(&filled("device").unwrap_or_default()),
    };
    target.toolchain = filled("toolchain").unwrap_or_default();
    target.product = filled("product").unwrap_or_default();
    target.timing = filled("timing").unwrap_or_default();
    let terms = filled("terms").map(|text| serde_json::from_str::<Terms>(&text)).transpose();
    let terms = terms.map_err(|cause| invalid!("the terms cannot be read: {cause}"))?;
    let samples = filled("samples").unwrap_or_default();
    let samples = samples.split_whitespace().map(|text| {
        text.parse().or_else(|_| cells::number("sample", text, separator).map(|ms| ms as f32))
    });
    let hexadecimal = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let failure = |text: &str| FailureKind::NAMED.iter().find(|it| it.1 == text).map(|it| it.0);
    let time = |text: String| cells::number("time_ms", &text, separator);
    let row = Measurement {
        solver: needed("solver")?.into(),
        fingerprint: read.parse("fingerprint", "a hexadecimal number", hexadecimal)?.unwrap_or(0),
        config: trimmed("config").map(|text| stored_text(&Config::from_text(&text))),
        time_ms: filled("time_ms").map(time).transpose()?,
        samples: samples.collect::<Result<_>>()?,
        workspace: read.whole("workspace")?.unwrap_or(0),
        checked: read.switch("checked")?,
        deterministic: read.switch("deterministic")?,
        failure: read.parse("failure", "a kind of failure", failure)?,
        note: field("note").map(Into::into),
        date: read.whole("date")?,
        terms: terms.and_then(Terms::stored),
        target: sink.target(target),
        ..Measurement::default()
    };
    sink.record(line, problem.key(), Key::None, vec![row.unpack_note()])
}

struct FieldParser<'f>(&'f dyn Fn(&str) -> Option<String>);

impl FieldParser<'_> {
    fn parse<T>(&self, name: &str, kind: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>> {
        let read = |text: String| {
            let value = parse(&text.to_ascii_lowercase());
            value.ok_or_else(|| invalid!("{name} `{}` is not {kind}", excerpt(&text)))
        };
        self.0(name).map(read).transpose()
    }

    fn whole<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.parse(name, "a whole number in range", |text| text.trim_end_matches(".0").parse().ok())
    }

    fn switch(&self, name: &str) -> Result<bool> {
        let on = self.parse(name, "true or false", |text| match text {
            "true" | "yes" | "1" => Some(true),
            "false" | "no" | "0" => Some(false),
            _ => None,
        });
        Ok(on?.unwrap_or(false))
    }
}
