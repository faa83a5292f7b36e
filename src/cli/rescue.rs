//! Saves the results that a store would not take.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use crate::FindDb;
use crate::record::Rows;
use crate::store::{Batches, Store};

/// Fails if results are only in memory, after trying to write them to the temporary directory.
pub(super) fn require_kept(db: &FindDb) -> Result<()> {
    let Err(error) = db.flush() else { return Ok(()) };
    let unwritten = db.layers().user.unwritten();
    ensure!(
        !unwritten.is_empty(),
        "results could not be published: {error}. They are only on this host, in {}",
        db.layers().user.path().display()
    );
    match write_elsewhere(&unwritten) {
        Ok(path) => bail!(
            "results could not be kept: {error}. They are in a file of their own, which this adds \
             to a store:\n  finddb db-admin merge {}",
            path.display()
        ),
        Err(second) => bail!("results could not be kept, and are lost: {error}; {second:#}"),
    }
}

fn write_elsewhere(rows: &[(String, Rows)]) -> Result<PathBuf> {
    let file = tempfile::Builder::new().prefix("finddb-results-").suffix(".db").tempfile()?;
    let path = file.into_temp_path();
    Batches::new(&Store::user(&path)?).append(rows)?;
    Ok(path.keep()?)
}
