//! Saves the results that a store would not take.

use std::path::PathBuf;

use crate::FindDb;
use crate::error::{Error, Result, invalid};
use crate::record::Rows;
use crate::store::{Batches, Store};

/// Fails if results are only in memory, after trying to write them to the temporary directory.
pub(super) fn require_kept(db: &FindDb) -> Result<()> {
    let (path, kind, cause) = match db.flush() {
        Err(Error::Store { path, kind, message }) => (path, kind, message),
        other => return other,
    };
    let (user, unwritten) = (db.layers().user.path().display(), db.layers().user.unwritten());
    let message = match (!unwritten.is_empty()).then(|| write_elsewhere(&unwritten)) {
        None => format!(
            "results could not be published: {cause}. They are only on this node, in {user}"
        ),
        Some(Ok(file)) => format!(
            "results could not be kept: {cause}. They are in a file of their own, which this adds \
             to a store:\n  finddb db-admin merge {}",
            file.display()
        ),
        Some(Err(second)) => format!("results could not be kept, and are lost: {cause}; {second}"),
    };
    Err(Error::store(path, kind, message))
}

fn write_elsewhere(rows: &[(String, Rows)]) -> Result<PathBuf> {
    let file = tempfile::Builder::new().prefix("finddb-results-").suffix(".db").tempfile();
    let path = file.map_err(|error| invalid!("{error}"))?.into_temp_path();
    Batches::new(&Store::user(&path)?).append(rows)?;
    path.keep().map_err(|error| invalid!("{error}"))
}
