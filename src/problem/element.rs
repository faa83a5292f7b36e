//! Elements of any type, read and written as f64.

use bytemuck::pod_read_unaligned as read;
use half::{bf16, f16};

use crate::DataType;

/// The element at `index`.
#[inline]
pub(crate) fn get(data_type: DataType, bytes: &[u8], index: usize) -> f64 {
    let of = |size: usize| &bytes[index * size..][..size];
    match data_type {
        DataType::F32 => read::<f32>(of(4)).into(),
        DataType::F16 => read::<f16>(of(2)).into(),
        DataType::Bf16 => read::<bf16>(of(2)).into(),
        DataType::F64 => read(of(8)),
        DataType::I8 => read::<i8>(of(1)).into(),
        DataType::I32 => read::<i32>(of(4)).into(),
        DataType::I64 => read::<i64>(of(8)) as f64,
        DataType::F8 => from_f8(bytes[index]),
        DataType::Bf8 => from_bf8(bytes[index]),
        // `Buffer::new` gives the other types a numeric stand-in.
        _ => f64::NAN,
    }
}

/// Every element of `bytes`.
pub(crate) fn all(data_type: DataType, bytes: &[u8]) -> impl Iterator<Item = f64> {
    (0..bytes.len() / data_type.size() as usize).map(move |at| get(data_type, bytes, at))
}

/// Stores the type's nearest value at `index`.
#[inline]
pub(crate) fn set(data_type: DataType, bytes: &mut [u8], index: usize, value: f64) {
    let mut put = |new: &[u8]| bytes[index * new.len()..][..new.len()].copy_from_slice(new);
    match data_type {
        DataType::F32 => put(&(value as f32).to_ne_bytes()),
        DataType::F16 => put(&f16::from_f64(value).to_ne_bytes()),
        DataType::Bf16 => put(&bf16::from_f64(value).to_ne_bytes()),
        DataType::F64 => put(&value.to_ne_bytes()),
        DataType::I8 => put(&(value.round() as i8).to_ne_bytes()),
        DataType::I32 => put(&(value.round() as i32).to_ne_bytes()),
        DataType::I64 => put(&(value.round() as i64).to_ne_bytes()),
        DataType::F8 => put(&[nearest_code(value, from_f8, 0x7e)]),
        DataType::Bf8 => put(&[nearest_code(value, from_bf8, 0x7b)]),
        _ => {}
    }
}

/// Returns a byte to fill outputs with, so that unwritten elements fail the check. It forms a NaN
/// if the type has one, and an unlikely value otherwise.
pub(crate) fn poison(data_type: DataType) -> u8 {
    if matches!(data_type, DataType::I8 | DataType::I32 | DataType::I64) { 0x9b } else { 0xff }
}

/// Decodes E4M3, which has no infinity and one NaN of each sign.
fn from_f8(code: u8) -> f64 {
    let (sign, magnitude) = (u16::from(code & 0x80), u16::from(code & 0x7f));
    // The same bits in an fp16 differ only in the exponent's bias, 15 against 7.
    let scaled = f16::from_bits(sign << 8 | magnitude << 7);
    if magnitude == 0x7f { f64::NAN } else { f64::from(scaled) * 256.0 }
}

/// Decodes E5M2, which is the upper byte of an fp16.
fn from_bf8(code: u8) -> f64 {
    f16::from_bits(u16::from(code) << 8).into()
}

fn nearest_code(value: f64, decode: fn(u8) -> f64, largest: u8) -> u8 {
    let is_past = |&code: &u8| value.abs() <= decode(code).midpoint(decode(code + 1));
    (0..largest).find(is_past).unwrap_or(largest) | u8::from(value < 0.0) << 7
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_rounds_to_its_nearest_value() {
        for (data_type, value, stored) in [
            (DataType::F32, 0.1, f64::from(0.1f32)),
            (DataType::F16, 2049.5, 2050.0),
            (DataType::Bf16, -257.5, -258.0),
            (DataType::F64, 0.1, 0.1),
            (DataType::I8, -300.0, -128.0),
            (DataType::I32, -0.7, -1.0),
            (DataType::I64, 1e12, 1e12),
            (DataType::F8, -1.1, -1.125),
            (DataType::F8, 0.002, 1.0 / 512.0),
            (DataType::F8, 1e3, 448.0),
            (DataType::Bf8, 1.2, 1.25),
        ] {
            let mut bytes = [0; 16];
            set(data_type, &mut bytes, 1, value);
            assert_eq!([0, 1].map(|at| get(data_type, &bytes, at)), [0.0, stored], "{data_type}");
        }
    }
}
