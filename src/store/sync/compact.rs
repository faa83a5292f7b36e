//! Replaces segments with their union, while others read, publish and compact.
//!
//! The union is published before its inputs are deleted, and under a name that was never used.
//! So whoever deletes a segment has made a younger one with all its parts, and two compactions
//! at once only leave some parts twice.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use super::Id;
use super::directory::Directory;
use super::part::Part;
use super::segment::{Segment, VERSION};
use crate::os::unique_id;
use crate::record::{Decision, RowId, UNDO_PERIOD};

/// A writer compacts a directory only once it has this many segments.
const MIN_SEGMENTS: usize = 32;

/// Merges the small segments, as size-tiered compaction does. A segment is rewritten only when the
/// smaller ones together are as large, so a row is copied a logarithmic number of times.
pub(super) fn compact_small_segments(directory: &Directory) -> io::Result<()> {
    let segments = directory.segments()?;
    if segments.len() < MIN_SEGMENTS {
        return Ok(());
    }
    let size = |id| Some((directory.path_of(id).metadata().ok()?.len(), id));
    let mut sized: Vec<_> = segments.into_iter().filter_map(size).collect();
    sized.sort_unstable();
    let (mut smaller, mut count) = (0, 0);
    for (at, (size, _)) in sized.iter().enumerate() {
        count = if *size <= smaller { at + 1 } else { count };
        smaller += size;
    }
    compact(directory, sized[..count].iter().map(|(_, id)| *id).collect())
}

#[cfg(feature = "formats")]
pub(super) fn compact_all(directory: &Directory) -> io::Result<[usize; 2]> {
    let segments = directory.segments()?;
    let before = segments.len();
    compact(directory, segments)?;
    Ok([before, directory.segments()?.len()])
}

/// Replaces the inputs with one segment for each format among them, so that a node with an older
/// release can still read all that it could before. An input that has vanished or cannot be read is
/// skipped and not deleted.
fn compact(directory: &Directory, inputs: Vec<Id>) -> io::Result<()> {
    directory.sweep()?;
    let mut retracted: HashMap<String, HashSet<RowId>> = HashMap::new();
    let mut by_version: BTreeMap<u8, Vec<Id>> = BTreeMap::new();
    for input in inputs {
        let version = each_part(directory, input, |_, part, _| {
            for (key, rows) in part.problems {
                retracted.entry(key).or_default().extend(rows.expendable(UNDO_PERIOD));
            }
            Ok(())
        })?;
        version.into_iter().for_each(|it| by_version.entry(it).or_default().push(input));
    }
    for (version, inputs) in by_version.into_iter().filter(|(_, inputs)| inputs.len() > 1) {
        let (mut copied, mut replaced) = (HashSet::new(), Vec::new());
        directory.write(unique_id(), version, |draft| {
            for input in inputs {
                let read =
                    each_part(directory, input, |id, mut part, bytes| match copied.insert(id) {
                        false => Ok(()),
                        true if version < VERSION => draft.add(id, bytes),
                        true => {
                            drop_retracted(&mut part, &retracted);
                            draft.add(id, &part.encode()?)
                        }
                    })?;
                replaced.extend(read.map(|_| input));
            }
            Ok(())
        })?;
        for input in replaced {
            // The input may be gone already, or belong to another user. Duplicate parts do no harm.
            _ = std::fs::remove_file(directory.path_of(input));
        }
    }
    Ok(())
}

/// Visits each part with its bytes, and returns the segment's version if all of it could be read.
/// Only `visit` makes it fail.
pub(super) fn each_part(
    directory: &Directory,
    id: Id,
    mut visit: impl FnMut(Id, Part, &[u8]) -> io::Result<()>,
) -> io::Result<Option<u8>> {
    let report = |error: &io::Error| directory.report_if_damaged(id, error);
    let segment = Segment::open(&directory.path_of(id)).inspect_err(report);
    let Ok(segment) = segment else { return Ok(None) };
    for extent in &segment.extents {
        let Ok(bytes) = segment.bytes(extent).inspect_err(report) else { return Ok(None) };
        let Ok(part) = Part::decode(&bytes).inspect_err(report) else { return Ok(None) };
        visit(extent.id, part, &bytes)?;
    }
    Ok(Some(segment.version))
}

/// The retractions stay, since some node may still hold the rows.
fn drop_retracted(part: &mut Part, retracted: &HashMap<String, HashSet<RowId>>) {
    part.problems.retain(|key, rows| {
        if let Some(dead) = retracted.get(key) {
            rows.measurements.retain(|row| !dead.contains(&row.id));
            rows.decisions.retain(|row| {
                matches!(row.decision, Decision::Retraction(_)) || !dead.contains(&row.id)
            });
        }
        !rows.is_empty()
    });
}
