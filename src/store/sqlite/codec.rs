//! Blobs: a version byte, then bincode. No other module encodes what is stored.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::{Decode, Encode};

const VERSION: u8 = 1;
/// The most memory that decoding may claim, so that a damaged length cannot exhaust it.
const LIMIT: usize = 64 << 20;
const CONFIG: Configuration<LittleEndian, Varint, Limit<LIMIT>> =
    bincode::config::standard().with_limit();

#[derive(Debug, thiserror::Error)]
#[error("unreadable blob: {0}")]
pub(crate) struct BadBlob(String);

pub(crate) fn encode(value: &impl Encode) -> Result<Vec<u8>, BadBlob> {
    let mut blob = vec![VERSION];
    bincode::encode_into_std_write(value, &mut blob, CONFIG).map_err(|e| BadBlob(e.to_string()))?;
    Ok(blob)
}

/// Returns the checksum of a row or a summary. `seed` is a hash of the problem's key.
pub(crate) fn checksum(seed: u64, value: &impl Encode) -> Result<i32, BadBlob> {
    // Most rows fit, and then nothing is allocated.
    let mut buffer = [0; 512];
    Ok(match bincode::encode_into_slice(value, &mut buffer, CONFIG) {
        Ok(length) => checksum_of_bytes(seed, &buffer[..length]),
        Err(_) => checksum_of_bytes(seed, &encode(value)?[1..]),
    })
}

/// A checksum has 32 bits, which keeps rows small and misses one damaged row in four billion.
pub(crate) fn checksum_of_bytes(seed: u64, bytes: &[u8]) -> i32 {
    twox_hash::XxHash3_64::oneshot_with_seed(seed, bytes) as i32
}

/// Encodes a value after its length and its checksum, so that it can be verified by itself.
pub(crate) fn frame(value: &impl Encode) -> Result<Vec<u8>, BadBlob> {
    let blob = encode(value)?;
    let (length, checksum) = (blob.len() as u32, checksum_of_bytes(0, &blob));
    Ok([&length.to_le_bytes()[..], &checksum.to_le_bytes(), &blob].concat())
}

/// Takes one [`frame`] off the start of `bytes`, and returns its value if it is sound.
pub(crate) fn take_frame<T: Decode<()>>(bytes: &mut &[u8]) -> Option<T> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    *bytes = rest;
    let blob = bytes.split_off(..u32::from_le_bytes(*length) as usize)?;
    (checksum_of_bytes(0, blob) == i32::from_le_bytes(*checksum)).then(|| decode(blob).ok())?
}

pub(crate) fn decode<T: Decode<()>>(blob: &[u8]) -> Result<T, BadBlob> {
    let [VERSION, body @ ..] = blob else {
        return Err(BadBlob("unknown version".to_owned()));
    };
    match bincode::decode_from_slice(body, CONFIG) {
        Ok((value, length)) if length == body.len() => Ok(value),
        Ok(_) => Err(BadBlob("trailing bytes".to_owned())),
        Err(error) => Err(BadBlob(error.to_string())),
    }
}

impl From<BadBlob> for rusqlite::Error {
    fn from(error: BadBlob) -> Self {
        Self::ToSqlConversionFailure(error.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_have_a_fixed_form() {
        let blob = encode(&vec![1.0f32, 2.0]).unwrap();
        assert_eq!(blob, [1, 2, 0, 0, 128, 63, 0, 0, 0, 64]);
        assert_eq!(decode::<Vec<f32>>(&blob).unwrap(), [1.0, 2.0]);
    }

    #[test]
    fn damaged_blobs_are_errors() {
        let sixteen_tebibytes = [1, 253, 0, 0, 0, 0, 0, 4, 0, 0];
        for blob in [&sixteen_tebibytes[..], &[], &[2, 0], &[1, 0, 0], &[1, 1, 0]] {
            assert!(decode::<Vec<f32>>(blob).is_err(), "{blob:?}");
        }
    }
}
