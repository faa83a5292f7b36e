//! Connections, migrations and locks, and the reading and writing of rows.

pub(super) mod codec;
pub(super) mod connection;
pub(super) mod error;
mod locks;
#[cfg(test)]
mod old_files;
pub(super) mod open;
pub(super) mod read;
pub(super) mod write;
