//! Keeps a node's configs with its times when several nodes' files are merged.
//!
//! MIOpen takes the solver from the find-db and that solver's config from the perf-db, so a time in
//! a node's `.ufdb.txt` is the time of the config in the `.udb.txt` beside it. The import writes
//! that time into the config's note, after the kind of key.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use super::{find, name, x_key};
use crate::formats::results::Format;
use crate::formats::results::traits::Others;
use crate::formats::text::Lines;
use crate::outcome::is_usable;
use crate::record::Measurement;

/// The times of a node's find-db, by X key and solver.
#[derive(Default)]
pub(super) struct Times(HashMap<(String, Arc<str>), f64>);

impl Times {
    /// Reads the find-db beside a user's perf-db. What cannot be read gives no times, and importing
    /// the find-db itself reports why.
    pub fn beside(perf_db: &Path) -> Self {
        let mut times = Self::default();
        let name = perf_db.file_name().unwrap_or_default().to_string_lossy();
        let Some((stem, compression)) = name.rsplit_once(".udb.txt") else { return times };
        let names =
            [compression, "", ".gz", ".bz2", ".xz"].map(|it| format!("{stem}.ufdb.txt{it}"));
        let paths = names.iter().map(|it| perf_db.with_file_name(it)).filter(|it| it.is_file());
        let file = paths.filter_map(|path| File::open(path).ok()).next();
        let Some(mut lines) = file.and_then(|it| Lines::open("", it).ok()) else { return times };
        while let Ok(Some(line)) = lines.next_line() {
            let Ok((key, entries)) = super::split(line.text) else { continue };
            let Some(key) = key.parse().ok().as_ref().and_then(x_key::write) else { continue };
            for (solver, time) in entries.into_iter().filter_map(|(id, it)| find::time_of(id, it)) {
                if is_usable(time) {
                    times.0.entry((key.to_ascii_uppercase(), solver)).or_insert(time);
                }
            }
        }
        times
    }

    /// Returns the text of a config's note.
    pub fn note(&self, kind: &str, key: &str, solver: &Arc<str>) -> Option<String> {
        if self.0.is_empty() {
            return None;
        }
        let time = self.0.get(&(key.to_ascii_uppercase(), solver.clone()))?;
        Some(format!("{kind}{}{time} ms", Measurement::PAIRED))
    }
}

/// Returns the time that a config's own node measured for it.
pub(super) fn time_of(config: &Measurement) -> Option<f64> {
    config.paired_time().or(config.usable_time())
}

fn is_same_solver(a: &Measurement, b: &Measurement) -> bool {
    a.solver == b.solver && a.target.is_same_device(&b.target)
}

/// Whether a find-db's row is the time of a config that must not be exported.
pub(super) fn is_time_of_any(row: &Measurement, others: &Others<'_>) -> bool {
    let is_its_config = |it: &&Measurement| {
        is_same_solver(it, row) && time_of(it).is_some_and(|ms| row.time_ms == Some(ms))
    };
    Format::MiopenFind.read_note(row).is_some() && others.excluded.iter().any(is_its_config)
}

/// Whether the find-db's export has a faster node's time for this config's solver.
pub(super) fn is_outrun(config: &Measurement, others: &Others<'_>) -> bool {
    let Some(own) = time_of(config).filter(|_| config.time_ms.is_none()) else { return false };
    others.allowed.iter().any(|row| {
        Format::MiopenFind.read_note(row).is_some()
            && is_same_solver(row, config)
            && name::precedence(row) == name::precedence(config)
            && row.usable_time().is_some_and(|ms| ms < own)
            && !is_time_of_any(row, others)
    })
}
