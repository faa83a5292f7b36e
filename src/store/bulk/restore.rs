//! Puts a store back to the state of a backup, by adding rows like any other writer.

use std::collections::BTreeSet;

use rusqlite::Connection;

use super::{batch, merge};
use crate::Result;
use crate::record::{Revision, Rows};
use crate::store::sqlite::read;
use crate::store::{ALL_PROBLEMS, Layers, Store};

impl Layers {
    /// Makes the user store answer as `backup` does, in one transaction. `tally` is told of each
    /// problem that changes.
    pub fn restore(&self, backup: &Store, mut tally: impl FnMut(&str, &Revision)) -> Result<()> {
        let imports = backup.read(read::imports)?;
        let mut keys = backup.read(all_keys)?;
        let mut failure = None;
        let written = self.user.write(|connection| {
            merge::adopt_imports(connection, &imports)?;
            let ours = all_keys(connection)?;
            // A new store has no earlier state to go back to.
            let is_new = ours.len() == 1 && read::rows_of(connection, ALL_PROBLEMS)?.is_empty();
            let new_id = || (!is_new).then(|| self.new_id());
            keys.extend(ours);
            for key in &keys {
                let theirs: Rows = backup.rows(key).map_err(|error| {
                    failure = Some(error);
                    // Any error rolls the transaction back. The caller gets the backup's.
                    rusqlite::Error::InvalidQuery
                })?;
                let revision = read::rows_of(connection, key)?.restore(&theirs, new_id);
                if !revision.rows.is_empty() {
                    batch::append(connection, [(key, &revision.rows)].into_iter())?;
                    tally(key, &revision);
                }
            }
            Ok(())
        });
        failure.map_or(written, Err)
    }
}

fn all_keys(connection: &Connection) -> rusqlite::Result<BTreeSet<String>> {
    let keys = read::problems_after(connection, ALL_PROBLEMS, u32::MAX)?.into_iter();
    Ok(keys.map(|(key, _)| key).chain([ALL_PROBLEMS.to_owned()]).collect())
}
