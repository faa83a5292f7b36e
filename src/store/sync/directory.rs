//! The files of a shared directory. Each appears whole, by a rename, and never changes.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::segment::{Segment, VERSION, Writer, kind_of};
use super::{Id, Intent};
use crate::StoreErrorKind;
use crate::hash::stable_hash;
use crate::os::temporary;
use crate::os::unique_id;

/// The file that tells a directory from an earlier one of the same name.
const IDENTITY: &str = "finddb.id";
const SEGMENT_SUFFIX: &str = ".seg";
/// An empty file with a segment's name and this suffix says that a reader found it damaged.
const REPORT_SUFFIX: &str = ".damaged";
const DRAFT_PREFIX: &str = ".draft-";
/// A draft that has not grown for this long was left by a killed writer.
const ABANDONED: Duration = Duration::from_secs(3600);

pub(super) type Draft<'f> = Writer<BufWriter<&'f File>>;

pub(super) struct Directory {
    path: PathBuf,
    pub intent: Intent,
}

#[derive(Default, PartialEq, Eq)]
pub(super) struct Listing {
    pub segments: Vec<Id>,
    /// The segments that were reported as damaged.
    pub reported: Vec<Id>,
}

impl Directory {
    pub fn new(path: &Path, intent: Intent) -> Self {
        Self { path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()), intent }
    }

    pub fn is_at(path: &Path) -> bool {
        path.join(IDENTITY).is_file()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the directory's identity. A writer creates the directory and its identity file if
    /// need be. A directory without that file is identified by its path.
    pub fn identity(&self) -> io::Result<Id> {
        let path = self.path.join(IDENTITY);
        let read = || fs::read(&path).map(|text| stable_hash([text]));
        let mark = || -> io::Result<()> {
            fs::create_dir_all(&self.path)?;
            let mut draft = self.draft()?;
            writeln!(draft, "{:032x}", unique_id())?;
            draft.as_file().sync_all()?;
            Ok(draft.persist_noclobber(&path).map(drop)?)
        };
        if self.intent == Intent::Write && is_missing(&read()) {
            // Another node may create the file first. Any other error recurs when a row is
            // published.
            _ = mark();
        }
        match read() {
            result if is_missing(&result) => {
                Ok(stable_hash([self.path.as_os_str().as_encoded_bytes()]))
            }
            result => result,
        }
    }

    pub fn segments(&self) -> io::Result<Vec<Id>> {
        Ok(self.list()?.segments)
    }

    pub fn list(&self) -> io::Result<Listing> {
        let (entries, mut listing) = (fs::read_dir(&self.path), Listing::default());
        if is_missing(&entries) {
            return Ok(listing);
        }
        for entry in entries? {
            let name = entry?.file_name();
            let id = |suffix| {
                let id = Id::from_str_radix(name.to_str()?.strip_suffix(suffix)?, 16).ok()?;
                (name == *file_name(id, suffix)).then_some(id)
            };
            listing.segments.extend(id(SEGMENT_SUFFIX));
            listing.reported.extend(id(REPORT_SUFFIX));
        }
        Ok(listing)
    }

    pub fn path_of(&self, segment: Id) -> PathBuf {
        self.path.join(file_name(segment, SEGMENT_SUFFIX))
    }

    /// Reads a whole segment, and fails unless it matches its checksums.
    pub fn verify(&self, segment: Id) -> io::Result<()> {
        let segment = Segment::open(&self.path_of(segment))?;
        segment.extents.iter().try_for_each(|extent| segment.bytes(extent).map(drop))
    }

    /// Says why a segment cannot be read, and how damage is mended.
    pub fn describe(&self, segment: Id, error: &io::Error) -> String {
        let remedy = match kind_of(error) {
            StoreErrorKind::Damaged => " (`db-admin sync` on a node that has its rows mends it)",
            _ => "",
        };
        format!("segment {}: {error}{remedy}", self.path_of(segment).display())
    }

    fn report_of(&self, segment: Id) -> PathBuf {
        self.path.join(file_name(segment, REPORT_SUFFIX))
    }

    /// Tells the nodes that have a segment's rows, and would never read it again, of its damage.
    pub fn report_if_damaged(&self, segment: Id, error: &io::Error) {
        if kind_of(error) == StoreErrorKind::Damaged {
            // Another reader may have reported it already, and this one may not be allowed to.
            _ = File::create_new(self.report_of(segment));
        }
    }

    /// Returns an id for the report on a segment, which tells it from an earlier one.
    pub fn report_id(&self, segment: Id) -> Option<Id> {
        let report = self.report_of(segment).metadata().ok()?;
        Some(segment ^ stable_hash([report.mtime(), report.mtime_nsec()].map(i64::to_le_bytes)))
    }

    /// Deletes a segment, with any report on it.
    pub fn remove(&self, segment: Id) -> io::Result<()> {
        fs::remove_file(self.path_of(segment))?;
        self.withdraw_report(segment);
        Ok(())
    }

    /// Gives a segment a name under which nobody reads it, and returns that path.
    pub fn set_aside(&self, segment: Id) -> io::Result<PathBuf> {
        let path = self.path.join(file_name(segment, ".set-aside"));
        fs::rename(self.path_of(segment), &path)?;
        self.withdraw_report(segment);
        Ok(path)
    }

    pub fn withdraw_report(&self, segment: Id) {
        // A report that stays only makes each new node read the directory once more.
        _ = fs::remove_file(self.report_of(segment));
    }

    /// Adds a segment of one part. Both are named after its content.
    pub fn publish(&self, part: &[u8]) -> io::Result<Id> {
        let id = stable_hash([part]);
        self.write(id, VERSION, |draft| draft.add(id, part))?;
        Ok(id)
    }

    /// Returns once the segment is on the server's disk under its name.
    pub fn write(
        &self,
        segment: Id,
        version: u8,
        fill: impl FnOnce(&mut Draft<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = self.draft()?;
        let mut writer = Writer::new(BufWriter::new(draft.as_file()), version)?;
        fill(&mut writer)?;
        writer.finish()?;
        draft.as_file().sync_all()?;
        let path = self.path_of(segment);
        // NFS may report a rename as failed when only the server's reply was lost.
        if let Err(failure) = draft.into_temp_path().persist(&path)
            && !path.exists()
        {
            return Err(failure.error);
        }
        match File::open(&self.path)?.sync_all() {
            // Some file systems cannot sync a directory.
            Err(it) if matches!(it.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
                Ok(())
            }
            result => result,
        }
    }

    /// Deletes the reports on segments that are gone, and the drafts that killed writers have left.
    /// Their ages are measured by the server's clock.
    pub fn sweep(&self) -> io::Result<()> {
        let Listing { segments, reported } = self.list()?;
        for id in reported.into_iter().filter(|id| !segments.contains(id)) {
            self.withdraw_report(id);
        }
        let now = self.draft()?.as_file().metadata()?.modified()?;
        for entry in fs::read_dir(&self.path)?.flatten() {
            let age = || now.duration_since(entry.metadata().ok()?.modified().ok()?).ok();
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes())
                && age().is_some_and(|age| age > ABANDONED)
            {
                _ = fs::remove_file(entry.path());
            }
        }
        Ok(())
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        // The umask decides who else may read.
        temporary::draft(&self.path, &format!("{DRAFT_PREFIX}{:032x}", unique_id()), 0o644)
    }
}

fn file_name(segment: Id, suffix: &str) -> String {
    format!("{segment:032x}{suffix}")
}

fn is_missing<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

/// Whether a compaction has deleted the file. On NFS, even reading an open file then fails.
pub(super) fn has_vanished(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
}
