//! Tells a failure of the temporary folder from a failure of a candidate.

use std::io::Write;

use crate::{Failure, FailureKind};

/// Replaces a failure if temporary files cannot be written, since that is the likelier cause.
pub(crate) fn unless_temporary_files_fail(failure: Failure) -> Failure {
    // A compiler that filled the disk has deleted its files since, so one byte would prove little.
    const PROBE_BYTES: usize = 4 << 20;
    match tempfile::tempfile().and_then(|mut file| file.write_all(&vec![1; PROBE_BYTES])) {
        Ok(()) => failure,
        Err(error) => {
            let folder = std::env::temp_dir();
            let message = format!("{} {}: {error}", Failure::NO_TEMPORARY_FILES, folder.display());
            Failure::new(FailureKind::Launch, message)
        }
    }
}
