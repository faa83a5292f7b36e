//! Second copies of bans and pins, which stores and segments keep so that damage lifts none.
//!
//! A copy is a marker, a length, a checksum and a blob. It can be found and verified without
//! anything else of its file.

use super::codec::{self, BadBlob};
use crate::record::Decided;

const MARKER: &[u8] = b"FDDBRULE";

pub(crate) fn encode(key: &str, decisions: &[&Decided]) -> Result<Vec<u8>, BadBlob> {
    Ok([MARKER, &codec::frame(&(key, decisions))?].concat())
}

/// Returns the problem's key and the rows of the copy that `bytes` start with, if it is sound.
pub(crate) fn decode(bytes: &[u8]) -> Option<(String, Vec<Decided>)> {
    codec::take_frame(&mut bytes.strip_prefix(MARKER)?)
}

/// Returns every sound copy in `bytes`.
pub(crate) fn find_all(bytes: &[u8]) -> impl Iterator<Item = (String, Vec<Decided>)> {
    memchr::memmem::find_iter(bytes, MARKER).filter_map(|at| decode(&bytes[at..]))
}
