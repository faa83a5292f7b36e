//! Kernel Tuner's cache: a header, then `cache`, which a killed run leaves unclosed.

use std::cmp::Reverse;

use itertools::{Itertools, join};
use serde_json::Value as Json;

use super::{Kernel, Object, Results, STEPS, TunerWriter};
use crate::error::{Result, invalid};
use crate::formats::results::output::{Options, Output};
use crate::formats::results::sink::{Key, Sink};
use crate::formats::results::traits::{Probe, Reader};
use crate::formats::text::Input;
use crate::formats::text::json::{NOT_FINITE, Walker};

const NAMES: &str = "tune_params_keys";

pub(crate) struct CacheReader;

impl Reader for CacheReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        ["cache", NAMES].into_iter().filter_map(|name| line.find_member(line.head, name)).min()
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let mut walker = Walker::new(sink.name(), input);
        let (mut header, mut reader, mut early) = (Object::new(), None, Vec::new());
        let mut has_cache = false;
        walker.enter(b'{')?;
        while let Some(name) = walker.member()? {
            if name != "cache" {
                header.extend(walker.value()?.map(|value| (name, value)));
                continue;
            }
            has_cache = true;
            if header.contains_key(NAMES) && header.contains_key("kernel_name") {
                reader = Some(Entries::new(&header, sink)?);
            }
            walker.enter(b'{')?;
            while let Some(key) = walker.member()? {
                let line = walker.line;
                match (walker.value()?, &mut reader) {
                    (Some(entry), Some(reader)) => reader.take(line, &key, entry, sink)?,
                    // A formatter that sorts names puts the header last.
                    (Some(entry), None) => early.push((line, key, entry)),
                    (None, _) => {}
                }
            }
        }
        walker.end()?;
        if !has_cache {
            return Err(walker.error("the file ends with no `cache`"));
        }
        if reader.is_none() {
            let mut reader = Entries::new(&header, sink)?;
            early
                .into_iter()
                .try_for_each(|(line, key, entry)| reader.take(line, &key, entry, sink))?;
        }
        if walker.is_cut {
            sink.skip(walker.line, "last line, cut in the middle");
        }
        if walker.is_unclosed {
            sink.remark(walker.line, "cache left unclosed, as by a run that was killed");
        }
        Ok(())
    }
}

struct Entries {
    kernel: Kernel,
    names: Vec<String>,
}

impl Entries {
    fn new(header: &Object, sink: &mut Sink<'_>) -> Result<Self> {
        let names = header.get(NAMES).and_then(|it| serde_json::from_value(it.clone()).ok());
        let names =
            names.ok_or_else(|| invalid!("{}: `{NAMES}` is not a list of names", sink.name()))?;
        let kernel = Kernel::new(header.clone(), sink)?;
        kernel.remark_on_objective(sink);
        Ok(Self { kernel, names })
    }

    fn take(&mut self, line: u64, key: &str, entry: Json, sink: &mut Sink<'_>) -> Result<()> {
        let row = match entry {
            Json::Object(entry) => self.kernel.row(&self.names, entry),
            _ => Err(invalid!("the entry is not an object")),
        };
        let problem = self.kernel.problem.key();
        let outcome = row.and_then(|row| sink.record(line, problem, Key::LastWins(key), vec![row]));
        sink.fail_or_skip(line, outcome)
    }
}

pub(crate) fn writer(options: &Options) -> TunerWriter {
    TunerWriter { order: options.parameters.clone(), write, file_name: "cache.json" }
}

fn write(_: &str, results: Results<'_>, out: &mut Output) -> Result<()> {
    let Results { mut header, names, mut entries } = results;
    // As in a look-up, a disqualifying failure represents its config. Otherwise the row with
    // the most samples does.
    entries.sort_by_key(|(row, _)| {
        (!row.disqualifies(), row.usable_time().is_none(), Reverse(row.samples.len()))
    });
    let mut rows = entries.iter().map(|(row, _)| *row).collect();
    out.keep_first(&mut rows, |row| &row.config);
    let kept: foldhash::HashSet<_> = rows.iter().map(|row| row.id).collect();
    entries.retain(|(row, _)| kept.contains(&row.id));
    entries.sort_by_key(|(row, _)| row.id);
    // Kernel Tuner sums the times of the steps, which a T4 file may not have given.
    for (name, time) in entries.iter_mut().flat_map(|(_, entry)| entry) {
        if time.is_null() && STEPS.iter().any(|(step, _)| step == name) {
            *time = 0.into();
        }
    }

    let values = names.iter().map(|name| {
        let stated = header.get("tune_params").and_then(|it| it.get(name)?.as_array());
        let used = entries.iter().filter_map(|(_, entry)| entry.get(name));
        let values = stated.into_iter().flatten().chain(used).unique();
        (name.clone(), values.cloned().collect())
    });
    let values: Object = values.collect();
    header.shift_remove("problem");
    header.insert(NAMES.to_owned(), names.clone().into());
    header.insert("tune_params".to_owned(), values.into());
    header.entry("objective").or_insert("time".into());

    write!(out, "{{\n{},\n\"cache\": {{", members(&header, ",\n"))?;
    for (at, (_, entry)) in entries.iter().enumerate() {
        let key = join(names.iter().filter_map(|name| entry.get(name)).map(python_text), ",");
        let comma = if at == 0 { "" } else { "," };
        write!(out, "{comma}\n{}: {{{}}}", Json::from(key), members(entry, ", "))?;
        out.count(1);
    }
    // To resume, Kernel Tuner cuts off exactly these three characters.
    write!(out, "}}\n}}")
}

fn members(object: &Object, separator: &str) -> String {
    let member = |(name, value): (&String, &Json)| match value.as_str() {
        Some(word) if NOT_FINITE.contains(&word) => format!("{}: {word}", Json::from(&**name)),
        _ => format!("{}: {value}", Json::from(&**name)),
    };
    join(object.iter().map(member), separator)
}

/// Returns what Python's `str` would, since Kernel Tuner builds a cache's keys with it.
fn python_text(value: &Json) -> String {
    match value {
        Json::String(text) => text.clone(),
        Json::Null => "None".to_owned(),
        Json::Bool(on) => if *on { "True" } else { "False" }.to_owned(),
        Json::Array(items) => {
            let item =
                |it: &Json| it.as_str().map_or_else(|| python_text(it), |it| format!("'{it}'"));
            format!("[{}]", join(items.iter().map(item), ", "))
        }
        Json::Number(number) if number.is_f64() => {
            let text = format!("{:?}", number.as_f64().unwrap_or_default());
            let parts = text.split_once('e').and_then(|it| Some((it.0, it.1.parse::<i32>().ok()?)));
            parts.map(|(digits, power)| format!("{digits}e{power:+03}")).unwrap_or(text)
        }
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_keyed_as_python_prints_them() {
        let values = json!([16, 2.0, 0.0001, 0.00001, 1e16, true, null, "half", [1, "a"]]);
        let texts: Vec<_> = values.as_array().unwrap().iter().map(python_text).collect();
        assert_eq!(texts.join("|"), "16|2.0|0.0001|1e-05|1e+16|True|None|half|[1, 'a']");
    }
}
