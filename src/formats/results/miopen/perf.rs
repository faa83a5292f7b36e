//! The perf-db: for each problem, the best config of each solver, with no time.

use std::io;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;

use super::name::{self, Namer};
use super::pairing::{self, Times};
use super::{NO_RESULT, UNWRITABLE, solvers, x_key};
use crate::error::{Result, invalid, require};
use crate::formats::results::Format;
use crate::formats::results::miopen::sqlite::{self, PerfDb};
use crate::formats::results::output::{Output, is_plain};
use crate::formats::results::sink::{Key, Sink};
use crate::formats::results::traits::{Others, Probe, Reader, Writer};
use crate::formats::text::Input;
use crate::hash::stable_hash;
use crate::os::temporary;
use crate::record::Measurement;
use crate::{Config, Target};

// A row's note says which kind of key the row had: fields joined by `x`, or by dashes.
const X_KEY: &str = "x key";
const DASH_KEY: &str = "dash key";

pub(crate) struct PerfReader;

impl Reader for PerfReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        (super::is_record(line.text) && !super::has_times(line.text)).then_some(2)
    }

    fn slot(&self, row: &Measurement) -> Option<String> {
        Some(format!("{} {} {}", row.target.toolchain, row.solver, row.message()))
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let target = sink.target(name::target_of(sink.base_name()));
        let times = sink.path.as_deref().map(Times::beside).unwrap_or_default();
        sink.each_line(input, |sink, line, text| {
            let (key, mut entries) = super::split(text)?;
            require!(
                !super::has_times(text),
                "this is a find-db's record among a perf-db's: give the two as separate files"
            );
            // Only its solver can read a config, so one that ends the file is known to be whole
            // only if it closes its brackets.
            let last = entries.last().map_or("", |(_, config)| config);
            let is_closed = last.ends_with(['>', ']'])
                && last.matches(['<', '[']).count() == last.matches(['>', ']']).count();
            if sink.is_cut_after_records() && !is_closed && !text.trim_end().ends_with(';') {
                sink.skip_cut(line);
                entries.pop();
            }
            if entries.is_empty() {
                return Ok(());
            }
            record(key, entries, &target, &times, line, sink)
        })
    }
}

/// Messages give the id of a `config` row in place of a line.
pub(crate) struct SqliteReader;

impl Reader for SqliteReader {
    fn magic(&self) -> Option<&'static [u8]> {
        Some(b"SQLite format 3\0")
    }

    fn read(&self, mut input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let name = sink.name().to_owned();
        let mut copy = || -> io::Result<_> {
            let folder = temporary::listed(tempfile::tempdir)?;
            io::copy(&mut input, &mut std::fs::File::create(folder.path().join("perf.db"))?)?;
            // A user's perf-db keeps its latest rows in the write-ahead log beside it.
            match std::fs::copy(format!("{name}-wal"), folder.path().join("perf.db-wal")) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
                _ => Ok(folder),
            }
        };
        let folder = copy().map_err(|error| invalid!("{name}: {error}"))?;
        let target = sink.target(name::target_of(sink.base_name()));
        sqlite::read(&name, &folder.path().join("perf.db"), |(id, key, entries)| {
            let id = id.cast_unsigned();
            let entries = entries.iter().map(|(solver, config)| (&**solver, &**config));
            let outcome = match key.filter(|key| super::is_key(key)) {
                Some(key) => record(&key, entries.collect(), &target, &Times::default(), id, sink),
                None => Err(invalid!("row {id} of `config` is missing or malformed")),
            };
            sink.fail_or_skip(id, outcome)
        })
    }
}

fn record(
    key: &str,
    entries: Vec<(&str, &str)>,
    target: &Arc<Target>,
    times: &Times,
    line: u64,
    sink: &mut Sink<'_>,
) -> Result<()> {
    let kind = if x_key::has_shape(key) { X_KEY } else { DASH_KEY };
    let reading = x_key::read(key);
    if reading.as_ref().is_some_and(|it| it.is_guess) {
        sink.remark(line, "strided backward keys, filed under the likeliest input size");
    }
    let problem =
        reading.map_or_else(|| super::problem_of(key, line, sink), |it| Ok(it.problem))?;
    let note = Format::MiopenPerf.note(kind);
    let rows = entries.into_iter().map(|(solver, config)| {
        let solver = solvers::respell(solver);
        let timed = times.note(kind, key, &solver);
        Measurement {
            target: target.clone(),
            note: timed.map_or_else(|| note.clone(), |it| Format::MiopenPerf.note(&it)),
            solver,
            config: Some(config.into()),
            ..Measurement::default()
        }
    });
    let mut rows: Vec<_> = rows.collect();
    super::drop_repeats(&mut rows, line, sink);
    sink.record(line, problem.key(), Key::FirstWins(kind), rows)
}

/// A text export keeps the kind of key that each row came with. SQLite has only X keys.
#[derive(Default)]
pub(crate) struct PerfWriter {
    sqlite: Option<PerfDb>,
    namer: Namer,
    /// Several problems may share an X key.
    x_keys: HashSet<u128>,
}

impl PerfWriter {
    pub fn sqlite(path: &Path) -> Result<Self> {
        Ok(Self { sqlite: Some(PerfDb::create(path)?), ..Self::default() })
    }

    fn write_record(
        &mut self,
        problem: &str,
        key: &str,
        mut rows: Vec<&Measurement>,
        out: &mut Output,
    ) -> Result<()> {
        let is_toss_up = |row: &&Measurement| {
            let first = rows.iter().find(|it| it.solver == row.solver).unwrap_or(row);
            first.config != row.config
                && pairing::time_of(first).is_none()
                && name::precedence(first) == name::precedence(row)
        };
        if out.pinned == 0 && rows.iter().any(is_toss_up) {
            out.remark(
                "records chosen among configs that have no time (no .ufdb.txt lay beside them)",
            );
        }
        out.keep_first(&mut rows, |row| &row.solver);
        rows.sort_by_key(|row| row.id);
        rows.iter().for_each(|row| self.namer.see(problem, row));
        out.count(rows.len());
        let entries =
            rows.iter().map(|row| (&*row.solver, row.config.as_deref().unwrap_or_default()));
        if let Some(sqlite) = &self.sqlite {
            return sqlite.add(key, entries);
        }
        let entries = entries.map(|(solver, config)| format!("{solver}:{config}"));
        writeln!(out, "{key}={}", itertools::join(entries, ";"))
    }
}

impl Writer for PerfWriter {
    fn refusal(&self, key: &str, row: &Measurement) -> Option<&'static str> {
        if Format::MiopenFind.read_note(row).is_some() {
            return Some("times, which --format miopen-find writes");
        }
        let is_imported = Format::MiopenPerf.read_note(row).is_some();
        if !is_imported && let Err(why) = super::family_of(key, row) {
            return Some(why);
        }
        let Some(config) = row.config.as_deref().filter(|it| is_imported || !it.is_empty()) else {
            return Some(NO_RESULT);
        };
        if !is_imported && Config::from_text(config).iter().next().is_some() {
            return Some("configs with named parameters, which MIOpen cannot read");
        }
        let fits = is_plain(&row.solver, &[';', ':']) && !config.contains([';', '\n', '\r']);
        (!fits || super::written_key(key).is_none()).then_some(UNWRITABLE)
    }

    fn conflict(&self, row: &Measurement, others: &Others<'_>) -> Option<&'static str> {
        let why = "configs of a slower node than the one whose time --format miopen-find writes";
        pairing::is_outrun(row, others).then_some(why)
    }

    fn file_of(&self, key: &str, _: &Measurement) -> String {
        super::database_of(key).to_owned()
    }

    fn scope(&self, _: &str, row: &Measurement) -> String {
        row.target.device_name()
    }

    fn rank(&self, rows: &mut [&Measurement]) {
        let time = |row| pairing::time_of(row).map_or(u64::MAX, f64::to_bits);
        rows.sort_by_cached_key(|&row| (name::precedence(row), time(row)));
    }

    fn write(&mut self, key: &str, rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        let written = super::written_key(key).unwrap_or_default();
        let (dashed, others): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| {
            self.sqlite.is_none() && Format::MiopenPerf.read_note(row) == Some(DASH_KEY)
        });
        if !dashed.is_empty() {
            self.write_record(key, &written, dashed, out)?;
        }
        if others.is_empty() {
            return Ok(());
        }
        let x_key = key.parse().ok().as_ref().and_then(x_key::write);
        let x_key = x_key.or_else(|| x_key::has_shape(&written).then(|| written.into()));
        // The SQLite file has a column for each of the 24 fields, and none for TF32.
        let x_key = x_key.filter(|it| self.sqlite.is_none() || it.split('x').count() == 24);
        match x_key.filter(|key| self.x_keys.insert(stable_hash([key]))) {
            Some(x_key) => self.write_record(key, &x_key, others, out)?,
            None => {
                let why = "configs of problems with no X key of their own";
                others.iter().for_each(|row| out.leave_out(why, row));
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, out: &mut Output) -> Result<String> {
        let has_only_dash_keys = self.x_keys.is_empty() && self.namer.is_for_convolutions();
        Ok(match self.sqlite {
            Some(sqlite) => sqlite.finish().map(|()| self.namer.name("db", None, out))?,
            None if has_only_dash_keys => self.namer.name("cd.pdb.txt", None, out),
            None => self.namer.name("db.txt", Some("udb.txt"), out),
        })
    }
}
