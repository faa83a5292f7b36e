//! The find-db: for each problem, the time and workspace of each solver.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use super::name::{self, Namer};
use super::solvers::{self, FAMILIES};
use super::{NO_RESULT, UNWRITABLE, pairing};
use crate::Target;
use crate::error::{Result, invalid, require};
use crate::formats::results::Format;
use crate::formats::results::output::{Output, is_plain};
use crate::formats::results::sink::{Key, Sink};
use crate::formats::results::traits::{Holds, Others, Probe, Reader, Writer};
use crate::formats::text::Input;
use crate::problem::excerpt;
use crate::record::Measurement;

/// An algorithm's name is this prefix, a direction, `Algo` and a family.
const ALGORITHM: &str = "miopenConvolution";
/// Each direction as it ends a key, and as it stands in an algorithm's name.
const DIRECTIONS: [(&str, &str); 3] = [("-F", "Fwd"), ("-B", "BwdData"), ("-W", "BwdWeights")];

pub(crate) struct FindReader;

impl Reader for FindReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        (super::is_record(line.text) && super::has_times(line.text)).then_some(2)
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let target = sink.target(name::target_of(sink.base_name()));
        let notes = Notes::new();
        sink.each_line(input, |sink, line, text| {
            let (key, entries) = super::split(text)?;
            let is_legacy = entries.iter().any(|(id, _)| is_algorithm(id));
            let rows = entries.into_iter().map(|(id, value)| row(id, value, &target, &notes));
            let mut rows = rows.collect::<Result<Vec<_>>>()?;
            if is_legacy {
                let what = "records in the legacy form, less their obsolete kernel-cache keys";
                sink.remark(line, what);
            }
            super::drop_repeats(&mut rows, line, sink);
            let problem = super::problem_of(key, line, sink)?;
            sink.record(line, problem.key(), Key::FirstWins(""), rows)
        })
    }
}

fn is_algorithm(id: &str) -> bool {
    id.get(..ALGORITHM.len()).is_some_and(|start| start.eq_ignore_ascii_case(ALGORITHM))
}

/// Reads `solver:time,workspace,algorithm`, or the legacy `algorithm:solver,time,workspace,...`.
fn row(id: &str, value: &str, target: &Arc<Target>, notes: &Notes) -> Result<Measurement> {
    let mut fields = value.split([',']).map(str::trim);
    let fields = [fields.next(), fields.next(), fields.next(), fields.find(|it| !it.is_empty())];
    let (solver, time, workspace, algorithm) = match fields {
        [Some(solver), Some(time), Some(workspace), _] if is_algorithm(id) => {
            (solver, time, workspace, id)
        }
        [Some(time), Some(workspace), Some(algorithm), None] => (id, time, workspace, algorithm),
        _ => {
            let entry = excerpt(&format!("{id}:{value}"));
            return Err(invalid!("entry `{entry}` is not solver:time,workspace,algorithm"));
        }
    };
    require!(!solver.is_empty(), "an entry names no solver");
    let bad =
        |what, text| invalid!("{}: {what} `{}` is not a number", excerpt(solver), excerpt(text));
    Ok(Measurement {
        target: target.clone(),
        solver: solvers::respell(solver),
        time_ms: Some(time.parse().map_err(|_| bad("time", time))?),
        workspace: workspace.parse().map_err(|_| bad("workspace", workspace))?,
        note: notes.of(algorithm)?,
        ..Measurement::default()
    })
}

/// Returns an entry's solver and time, in either form.
pub(super) fn time_of(id: &str, value: &str) -> Option<(Arc<str>, f64)> {
    let mut fields = value.split(',').map(str::trim);
    let solver = if is_algorithm(id) { fields.next()? } else { id };
    Some((solvers::respell(solver), fields.next()?.parse().ok()?))
}

/// The note for each algorithm that MIOpen has.
struct Notes(HashMap<String, Option<Arc<str>>>);

impl Notes {
    fn new() -> Self {
        let names = DIRECTIONS.iter().flat_map(|(_, direction)| {
            FAMILIES.iter().map(move |(family, _)| format!("{ALGORITHM}{direction}Algo{family}"))
        });
        Self(names.map(|name| (name.clone(), Format::MiopenFind.note(&name))).collect())
    }

    fn of(&self, algorithm: &str) -> Result<Option<Arc<str>>> {
        if let Some(note) = self.0.get(algorithm) {
            return Ok(note.clone());
        }
        let lower = algorithm.to_ascii_lowercase();
        match self.0.iter().find(|(name, _)| name.to_ascii_lowercase().starts_with(&lower)) {
            Some((name, note)) if name.len() == lower.len() => Ok(note.clone()),
            Some(_) => Err(invalid!("the algorithm `{algorithm}` is cut short")),
            None => Ok(Format::MiopenFind.note(algorithm)),
        }
    }
}

/// The algorithm under which a row goes into a find-db, or why it cannot.
fn algorithm_of<'r>(key: &str, row: &'r Measurement) -> Result<Cow<'r, str>, &'static str> {
    if Format::MiopenPerf.read_note(row).is_some() {
        return Err("configs, which --format miopen-perf writes");
    }
    let algorithm = match Format::MiopenFind.read_note(row) {
        Some(algorithm) => algorithm.into(),
        None => {
            let family = super::family_of(key, row)?;
            let fields = key.split('_').next().unwrap_or_default();
            let known = DIRECTIONS.iter().find(|(ending, _)| fields.ends_with(ending));
            format!("{ALGORITHM}{}Algo{family}", known.ok_or(UNWRITABLE)?.1).into()
        }
    };
    row.time_ms.filter(|_| row.failure.is_none()).map(|_| algorithm).ok_or(NO_RESULT)
}

#[derive(Default)]
pub(crate) struct FindWriter(Namer);

impl Writer for FindWriter {
    fn holds(&self) -> Holds {
        Holds::Times
    }

    fn refusal(&self, key: &str, row: &Measurement) -> Option<&'static str> {
        algorithm_of(key, row).map_or_else(Some, |algorithm| {
            let fits = [&*row.solver, &algorithm].iter().all(|it| is_plain(it, &[';', ':', ',']));
            (!fits || super::written_key(key).is_none()).then_some(UNWRITABLE)
        })
    }

    fn conflict(&self, row: &Measurement, others: &Others<'_>) -> Option<&'static str> {
        pairing::is_time_of_any(row, others).then_some("times of configs that are banned or fail")
    }

    fn file_of(&self, key: &str, _: &Measurement) -> String {
        super::database_of(key).to_owned()
    }

    fn scope(&self, _: &str, row: &Measurement) -> String {
        row.target.device_name()
    }

    fn rank(&self, rows: &mut [&Measurement]) {
        rows.sort_by_cached_key(|row| (row.usable_time().is_none(), name::precedence(row)));
    }

    fn write(&mut self, key: &str, mut rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        out.keep_first(&mut rows, |row| &row.solver);
        rows.sort_by_key(|row| row.usable_time().map_or(u64::MAX, f64::to_bits));
        write!(out, "{}", super::written_key(key).unwrap_or_default())?;
        for (at, row) in rows.iter().enumerate() {
            let Measurement { solver, workspace, .. } = row;
            // MIOpen reads a 32-bit float through a stream, which has no word for infinity.
            let time = row.time_ms.unwrap_or_default().clamp(-3e38, 3e38);
            let algorithm = algorithm_of(key, row).unwrap_or_default();
            let mark = if at == 0 { '=' } else { ';' };
            write!(out, "{mark}{solver}:{time:?},{workspace},{algorithm}")?;
            if time <= 0.0 {
                out.remark(
                    "times of zero or less, which MIOpen may prefer (--usable-only drops them)",
                );
            }
            self.0.see(key, row);
        }
        out.count(rows.len());
        writeln!(out)
    }

    fn finish(self: Box<Self>, out: &mut Output) -> Result<String> {
        Ok(self.0.name("{}.fdb.txt", Some("ufdb.txt"), out))
    }
}
