//! Reads files of any format into a store: all of them, or nothing.

mod detect;
mod folder;
#[cfg(test)]
mod tests;

use std::io::Read;
use std::path::Path;

use foldhash::HashMap;

use super::Format;
use super::sink::{File, Sink};
pub(crate) use super::sink::{Options, Summary, UNKNOWN_DEVICE};
use crate::error::{Result, invalid, require};
use crate::formats::text::{self, Lines, peek};
use crate::record::Measurement;
use crate::store::{Arrivals, Import, Origin, Spool, Store};

/// How many of a folder's other files are named in the warning about them.
const MAX_NAMED: usize = 10;

/// Files that have been read, and wait to be stored.
pub(crate) struct Importer {
    options: Options,
    spool: Spool,
    files: Vec<File>,
}

impl Importer {
    pub fn new(options: Options) -> Result<Self> {
        Ok(Self { options, spool: Spool::new()?, files: Vec::new() })
    }

    /// Reads one more file. `name` is for messages, and tells the device of MIOpen's files.
    pub fn read(mut self, name: &str, source: impl Read) -> Result<Self> {
        self.add(name, source, None, false)?.map_or(Ok(self), |it| Err(invalid!("{name}: {it}")))
    }

    /// Reads a file, or those below a folder that are of a known format.
    pub fn read_path(mut self, path: &Path) -> Result<Self> {
        let unreadable = |path: &Path, error| invalid!("cannot read {}: {error}", path.display());
        let mut add = |path: &Path, is_found| {
            let file = std::fs::File::open(path).map_err(|it| unreadable(path, it))?;
            self.add(&path.to_string_lossy(), file, Some(path), is_found)
        };
        if !path.is_dir() {
            let cause = add(path, false)?;
            return cause.map_or(Ok(self), |it| Err(invalid!("{}: {it}", path.display())));
        }
        let files = folder::files_in(path).map_err(|it| unreadable(path, it))?;
        let mut others = Vec::new();
        for file in &files {
            if !file.is_file() || add(file, true)?.is_some() {
                others.push(file.strip_prefix(path).unwrap_or(file).display());
            }
        }
        let (folder, count) = (path.display(), others.len());
        let more = if count > MAX_NAMED { ", ..." } else { "" };
        let names = itertools::join(others.iter().take(MAX_NAMED), ", ");
        require!(!files.is_empty(), "{folder}: the folder is empty");
        require!(count < files.len(), "{folder}: none of its files holds results: {names}{more}");
        if count > 0 {
            log::warn!(
                "{folder}: files passed over, of no format to import: {count} ({names}{more})"
            );
        }
        Ok(self)
    }

    /// Reads a file, or returns why it holds no results. A file that `is_found` in a folder must
    /// show its format even if the user has named one.
    fn add(
        &mut self,
        name: &str,
        source: impl Read,
        path: Option<&Path>,
        is_found: bool,
    ) -> Result<Option<String>> {
        let unreadable = |error| invalid!("{name}: {error}");
        let mut input = match text::open(source) {
            Ok(input) => input,
            Err(error) => return Ok(Some(error.to_string())),
        };
        let sink = |format, first_line| {
            let number = self.files.len();
            let mut sink = Sink::new(name, format, first_line, &self.options, &self.spool, number);
            sink.path = path.map(Path::to_owned);
            sink
        };
        let is_unwanted = |format: Format| {
            is_found && self.options.format.is_some_and(|it| !it.shares_reader_with(format))
        };
        for &format in Format::ALL {
            let Some(magic) = format.reader().magic() else { continue };
            if peek(&mut input, magic.len()).map_err(unreadable)? == magic {
                if is_unwanted(format) {
                    return Ok(Some(String::new()));
                }
                let mut sink = sink(format, 0);
                let outcome = format.reader().read(input, &mut sink);
                let file = sink.finish();
                // Kernel caches and finddb's own stores are SQLite files too.
                if let (Err(error), true) = (&outcome, is_found && file.summary.records == 0) {
                    return Ok(Some(error.to_string()));
                }
                outcome?;
                self.files.push(file);
                return Ok(None);
            }
            if self.options.format == Some(format) {
                return Ok(Some(format!("it is no {} file", format.name())));
            }
        }

        let mut text = match text::decode(input) {
            Ok(text) => text,
            Err(error) => return Ok(Some(error.to_string())),
        };
        let start = peek(&mut text, detect::WINDOW).map_err(unreadable)?;
        let start = String::from_utf8_lossy(&start);
        let found = detect::detect(name, &start).filter(|(format, _)| !is_unwanted(*format));
        let (format, first_line) = match (self.options.format, found) {
            (Some(wanted), Some((format, line))) if wanted.shares_reader_with(format) => {
                (wanted, line)
            }
            (Some(wanted), _) if !is_found => (wanted, 0),
            (None, Some(found)) => found,
            _ => {
                // A line beyond the limit is the better cause.
                if !is_found {
                    Lines::new(name, text).next_line()?;
                }
                return Ok(Some(detect::explain(&start)));
            }
        };
        let mut sink = sink(format, first_line);
        format.reader().read(text, &mut sink)?;
        self.files.push(sink.finish());
        Ok(None)
    }

    /// Stores what was read. Other users of the store see none of the rows until all are there.
    pub fn store(mut self, store: &Store) -> Result<Vec<Summary>> {
        let origin = |file: &File| Origin { run: file.hash, name: file.summary.name.clone() };
        let origins = self.files.iter().map(origin).collect();
        let mut import = Import::begin(store, origins, Format::slot_of)?;
        let (mut last_key, mut kept) = (String::new(), HashMap::default());
        self.spool.drain(|key, mut spooled| {
            if key != last_key {
                key.clone_into(&mut last_key);
                kept.clear();
            }
            let file = &mut self.files[spooled.file as usize];
            if let Some(identity) = spooled.identity {
                let content = content_hash(&spooled.rows);
                if let Some(&first) = kept.get(&(spooled.file, identity)) {
                    let what = repeat_name(first == content, spooled.rank < 0);
                    file.summary.repeats.add(what, spooled.rows.len() as u64).at(spooled.line);
                    return Ok(());
                }
                kept.insert((spooled.file, identity), content);
            }
            if let Some(target) = &file.target {
                spooled.rows.iter_mut().for_each(|row| row.target = target.clone());
            }
            import.add(key, spooled.file as usize, spooled.rows)
        })?;
        let arrivals =
            import.publish(&self.files.iter().flat_map(File::wanted).collect::<Vec<_>>())?;
        let summary = |(mut file, arrivals): (File, Arrivals)| {
            let what = "entries of earlier imports that have no time, and are now superseded";
            file.summary.remarks.add(what, arrivals.superseded);
            Summary { arrivals, ..file.summary }
        };
        Ok(self.files.into_iter().zip(arrivals).map(summary).collect())
    }
}

fn content_hash(rows: &[Measurement]) -> u64 {
    use std::hash::{BuildHasher, Hash, Hasher};
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    for row in rows {
        (&row.solver, &row.config, row.time_ms.map(f64::to_bits), row.failure).hash(&mut hasher);
    }
    hasher.finish()
}

fn repeat_name(is_same: bool, last_wins: bool) -> &'static str {
    match (is_same, last_wins) {
        (true, _) => "entries that repeat a key, with the same result",
        (false, true) => {
            "entries that repeat a key, with another result (the last counts, as in its own tool)"
        }
        (false, false) => {
            "entries that repeat a key, with another result (the first counts, as in its own tool)"
        }
    }
}
