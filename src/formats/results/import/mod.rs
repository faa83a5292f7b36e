//! Reads files of any format into a store: all of them, or nothing.

mod detect;
#[cfg(test)]
mod tests;

use std::io::Read;

use foldhash::HashMap;

use super::Format;
use super::sink::{File, Sink};
pub(crate) use super::sink::{Options, Summary, UNKNOWN_DEVICE};
use crate::error::{Result, invalid, require};
use crate::formats::text::{self, Lines, peek};
use crate::record::Measurement;
use crate::store::{Import, Origin, Spool, Store};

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
        let unreadable = |error| invalid!("{name}: {error}");
        let mut input = text::open(source).map_err(unreadable)?;
        let sink = |format, first_line| {
            Sink::new(name, format, first_line, &self.options, &self.spool, self.files.len())
        };
        for &format in Format::ALL {
            let Some(magic) = format.reader().magic() else { continue };
            if peek(&mut input, magic.len()).map_err(unreadable)? == magic {
                let mut sink = sink(format, 0);
                format.reader().read(input, &mut sink)?;
                self.files.push(sink.finish());
                return Ok(self);
            }
            require!(
                self.options.format != Some(format),
                "{name}: it is no {} file",
                format.name()
            );
        }

        let mut text = text::decode(input).map_err(unreadable)?;
        let start = peek(&mut text, detect::WINDOW).map_err(unreadable)?;
        let start = String::from_utf8_lossy(&start);
        let found = detect::detect(&start);
        let (format, first_line) = match (self.options.format, found) {
            (Some(wanted), Some((format, line))) if wanted == format => (format, line),
            (Some(wanted), _) => (wanted, 0),
            (None, Some(found)) => found,
            (None, None) => {
                let cause = detect::explain(&start);
                // A line beyond the limit is the better cause.
                Lines::new(name, text).next_line()?;
                return Err(invalid!("{name}: {cause}"));
            }
        };
        let mut sink = sink(format, first_line);
        format.reader().read(text, &mut sink)?;
        self.files.push(sink.finish());
        Ok(self)
    }

    /// Stores what was read. Other users of the store see none of the rows until all are there.
    pub fn store(mut self, store: &Store) -> Result<Vec<Summary>> {
        let origin = |file: &File| Origin { run: file.hash, name: file.summary.name.clone() };
        let mut import = Import::begin(store, &self.files.iter().map(origin).collect::<Vec<_>>())?;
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
        let summary = |(file, arrivals): (File, _)| Summary { arrivals, ..file.summary };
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
