//! Second copies of bans and pins, which stores and segments keep so that damage lifts none.
//!
//! A copy is a marker, a length, a checksum and a blob. It can be found and verified without
//! anything else of its file.

use super::codec::{self, BadBlob};
use crate::record::Decided;

const MARKER: &[u8] = b"FDDBRULE";

pub(crate) fn encode(key: &str, decisions: &[&Decided]) -> Result<Vec<u8>, BadBlob> {
    let blob = codec::encode(&(key, decisions))?;
    let (length, checksum) = (blob.len() as u32, codec::checksum_of_bytes(0, &blob));
    Ok([MARKER, &length.to_le_bytes(), &checksum.to_le_bytes(), &blob].concat())
}

/// Returns the problem's key and the rows of the copy that `bytes` start with, if it is sound.
pub(crate) fn decode(bytes: &[u8]) -> Option<(String, Vec<Decided>)> {
    let (length, rest) = bytes.strip_prefix(MARKER)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let blob = rest.get(..u32::from_le_bytes(*length) as usize)?;
    let is_sound = codec::checksum_of_bytes(0, blob) == i32::from_le_bytes(*checksum);
    is_sound.then(|| codec::decode(blob).ok())?
}

/// Returns every sound copy in `bytes`.
pub(crate) fn find_all(bytes: &[u8]) -> impl Iterator<Item = (String, Vec<Decided>)> {
    memchr::memmem::find_iter(bytes, MARKER).filter_map(|at| decode(&bytes[at..]))
}
