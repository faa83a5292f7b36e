//! Connections, migrations and locks, and the reading and writing of rows.

pub(super) mod codec;
pub(super) mod connection;
pub(super) mod error;
pub(super) mod live;
#[cfg(test)]
mod old_files;
pub(super) mod open;
pub(super) mod read;
pub(super) mod rule_copy;
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
mod vfs;
pub(super) mod write;
