//! Writes a store out as one self-contained file.

use std::path::Path;

use crate::store::sqlite::open;
use crate::store::{Store, StoreError};
use crate::{Error, Result};

impl Store {
    /// Copies one snapshot into the empty file `to`, compact and with no write-ahead log.
    /// Writers go on meanwhile.
    pub fn backup(&self, to: &Path) -> Result<()> {
        let copy = || -> Result<(), StoreError> {
            // `VACUUM INTO` cannot run inside a transaction, so it gets its own connection.
            let connection = open::read_only(self.path())?;
            let to = std::path::absolute(to)?;
            connection
                .execute("VACUUM INTO CAST(? AS TEXT)", [to.as_os_str().as_encoded_bytes()])?;
            Ok(())
        };
        copy().map_err(|error| {
            Error::store(self.path(), error.kind(), format!("cannot copy it: {error}"))
        })
    }
}
