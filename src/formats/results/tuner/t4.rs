//! T4, the tuners' common format for results. It names neither kernel nor device, so finddb's own
//! exports put those in `metadata`.

use serde_json::{Value as Json, json};

use super::{ERROR, Kernel, Object, Results, STEPS, TunerWriter};
use crate::FailureKind;
use crate::error::{Result, invalid, require};
use crate::formats::results::output::{Options, Output};
use crate::formats::results::sink::{Key, Sink};
use crate::formats::results::traits::{Probe, Reader};
use crate::formats::text::Input;
use crate::formats::text::json::Walker;
use crate::problem::excerpt;
use crate::record::Measurement;

const INVALIDITIES: [(&str, FailureKind); 5] = [
    ("runtime", FailureKind::Launch),
    ("compile", FailureKind::Compile),
    ("timeout", FailureKind::Timeout),
    ("correctness", FailureKind::Wrong),
    ("constraints", FailureKind::Limit),
];

pub(crate) struct ResultsReader;

impl Reader for ResultsReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        line.find_member(line.head, "results")
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let mut walker = Walker::new(sink.name(), input);
        let (mut header, mut unit_ms, mut kernel) = (Object::new(), 1.0, None);
        walker.enter(b'{')?;
        while let Some(name) = walker.member()? {
            if name != "results" {
                if let Some(Json::Object(metadata)) = walker.value()?.filter(|_| name == "metadata")
                {
                    let unit = metadata.get("timeunit").and_then(Json::as_str).unwrap_or_default();
                    unit_ms =
                        milliseconds_in(unit).map_err(|cause| walker.error(cause))?.unwrap_or(1.0);
                    if kernel.is_some() && unit_ms != 1.0 {
                        return Err(walker
                            .error(format!("times in {unit}: put `metadata` before `results`")));
                    }
                    header = metadata;
                    header.shift_remove("timeunit");
                }
                continue;
            }
            let kernel = kernel.insert(Kernel::new(header.clone(), sink)?);
            walker.enter(b'[')?;
            while walker.has_more(b']')? {
                let line = walker.line;
                if let Some(result) = walker.value()? {
                    let row = row(&result, unit_ms, kernel);
                    let key = kernel.problem.key();
                    let outcome = row.and_then(|row| sink.record(line, key, Key::None, vec![row]));
                    sink.fail_or_skip(line, outcome)?;
                }
            }
        }
        walker.end()?;
        kernel.iter().for_each(|kernel| kernel.remark_on_objective(sink));
        if walker.is_unclosed {
            return sink.fail_or_skip(walker.line, Err(invalid!("the file is cut short")));
        }
        kernel.map(drop).ok_or_else(|| walker.error("the file ends with no `results`"))
    }
}

fn milliseconds_in(unit: &str) -> Result<Option<f64>> {
    Ok(Some(match &*unit.trim().to_lowercase() {
        "" => return Ok(None),
        "s" | "seconds" => 1e3,
        "ms" | "milliseconds" | "miliseconds" => 1.0,
        "us" | "µs" | "microseconds" => 1e-3,
        "ns" | "nanoseconds" => 1e-6,
        _ => return Err(invalid!("unknown unit of time `{}`", excerpt(unit))),
    }))
}

fn scaled(value: &Json, factor: f64) -> Json {
    match value {
        _ if factor == 1.0 => value.clone(),
        Json::Array(items) => items.iter().map(|item| scaled(item, factor)).collect(),
        _ => value.as_f64().map_or_else(|| value.clone(), |number| (number * factor).into()),
    }
}

fn row(result: &Json, unit_ms: f64, kernel: &mut Kernel) -> Result<Measurement> {
    let config = result["configuration"].as_object();
    let mut entry = config.ok_or_else(|| invalid!("the result has no `configuration`"))?.clone();
    let names: Vec<_> = entry.keys().cloned().collect();
    let invalidity = result["invalidity"].as_str().unwrap_or("correct").trim().to_ascii_lowercase();
    let failure = INVALIDITIES.iter().find(|(word, _)| *word == invalidity).map(|(_, kind)| *kind);
    let is_known = failure.is_some() || invalidity == "correct";
    require!(is_known, "unknown invalidity `{}`", excerpt(&invalidity));

    let mut add = |name: &str, value: Json| _ = entry.entry(name).or_insert(value);
    for measurement in result["measurements"].as_array().into_iter().flatten() {
        let value = &measurement["value"];
        match measurement["name"].as_str().unwrap_or_default() {
            name if name.trim().eq_ignore_ascii_case("time") => {
                let unit = milliseconds_in(measurement["unit"].as_str().unwrap_or_default())?;
                add("time", scaled(value, unit.unwrap_or(unit_ms)));
            }
            name => add(name, value.clone()),
        }
    }
    let times = &result["times"];
    if let Some(samples) = times.get("runtimes").map(|it| scaled(it, unit_ms)) {
        let numbers: Vec<_> =
            samples.as_array().into_iter().flatten().flat_map(Json::as_f64).collect();
        if failure.is_none() && !numbers.is_empty() {
            add("time", (numbers.iter().sum::<f64>() / numbers.len() as f64).into());
        }
        add("times", samples);
    }
    for (name, step) in STEPS {
        let time = times.get(step).or_else(|| times.get(format!("{step}_time")));
        add(name, time.map_or(Json::Null, |time| scaled(time, unit_ms)));
    }
    if let Some(timestamp) = result.get("timestamp") {
        add("timestamp", timestamp.clone());
    }
    if let Some(objective) = result["objectives"].get(0) {
        kernel.header.insert("objective".to_owned(), objective.clone());
    }
    if let Some(kind) = failure.filter(|_| entry.values().all(|it| super::failure_of(it).is_none()))
    {
        entry.insert(ERROR.to_owned(), super::error_word(kind).into());
    }
    let row = kernel.row(&names, entry)?;
    Ok(Measurement { failure: failure.or(row.failure), ..row })
}

pub(crate) fn writer(options: &Options) -> TunerWriter {
    TunerWriter { order: options.parameters.clone(), write, file_name: "results_T4.json" }
}

fn write(key: &str, results: Results<'_>, out: &mut Output) -> Result<()> {
    let Results { header, names, mut entries } = results;
    entries.sort_by_key(|(row, _)| row.id);
    let metadata = json!({
        "timeunit": "milliseconds",
        "problem": key,
        "kernel_name": header["kernel_name"],
        "device_name": header["device_name"],
    });
    let objectives = match header.get("objective") {
        Some(Json::Array(names)) => names.clone(),
        name => vec![name.cloned().unwrap_or("time".into())],
    };
    write!(out, "{{\"schema_version\": \"1.0.0\", \"metadata\": {metadata}, \"results\": [")?;
    for (at, (row, entry)) in entries.into_iter().enumerate() {
        let comma = if at == 0 { "" } else { "," };
        write!(out, "{comma}\n{}", result(row, entry, &names, &objectives))?;
        out.count(1);
    }
    writeln!(out, "\n]}}")
}

fn result(row: &Measurement, mut entry: Object, names: &[String], objectives: &[Json]) -> Json {
    let has_failed =
        row.failure.is_some() || entry.values().any(|it| super::failure_of(it).is_some());
    let known = INVALIDITIES.iter().find(|(_, kind)| Some(*kind) == row.failure);
    let invalidity = if has_failed { known.unwrap_or(&INVALIDITIES[0]).0 } else { "correct" };
    let config: Object = names.iter().filter_map(|name| entry.shift_remove_entry(name)).collect();
    let steps = STEPS.into_iter().chain([("times", "runtimes")]);
    let times: Object = steps
        .filter_map(|(name, step)| Some((step.to_owned(), entry.shift_remove(name)?)))
        .filter(|(_, time)| !time.is_null())
        .collect();
    let timestamp = entry.shift_remove_entry("timestamp");
    let measurements = entry.into_iter().map(|(name, value)| {
        json!({"unit": if name == "time" { "ms" } else { "" }, "name": name, "value": value})
    });
    let mut result = json!({
        "configuration": config,
        "times": times,
        "invalidity": invalidity,
        "correctness": u8::from(!has_failed),
        "measurements": measurements.collect::<Json>(),
        "objectives": objectives,
    });
    if let Some((name, timestamp)) = timestamp {
        result[name] = timestamp;
    }
    result
}
