//! NumPy's `.npy` files.

use std::borrow::Cow;

use super::element::Element;
use crate::DataType;
use crate::error::{Result, invalid, require};

const MAGIC: &[u8] = b"\x93NUMPY";

/// The array's values in C order, as elements of type `wanted`.
pub(super) fn read(file: &[u8], wanted: Element) -> Result<Cow<'_, [u8]>> {
    let (header, data) = split(file)?;
    let descr = field(header, "descr")?.trim_start_matches(['\'', '"']);
    let (stored, is_big_endian) = element_of(descr.split(['\'', '"']).next().unwrap_or(descr))?;
    let shape = shape_of(field(header, "shape")?)?;
    require!(
        field(header, "fortran_order")?.starts_with("False")
            || shape.iter().filter(|&&extent| extent > 1).count() < 2,
        "it is in Fortran order: save `array.ravel()`, or `array.ravel('F')` for columns first"
    );
    let bytes = shape.iter().fold(stored.size() as u64, |bytes, &it| bytes.saturating_mul(it));
    let found = data.len() as u64;
    require!(bytes == found, "its shape {shape:?} takes {bytes} bytes of data, and it has {found}");

    if stored == wanted && !is_big_endian {
        return Ok(data.into());
    }
    let (mut converted, mut element) = (Vec::new(), vec![0; stored.size()]);
    for (at, bytes) in data.chunks_exact(stored.size()).enumerate() {
        element.copy_from_slice(bytes);
        if is_big_endian {
            element.reverse();
        }
        let written = wanted.write(stored.read(&element), &mut converted);
        written.map_err(|cause| invalid!("element {at}: {cause}"))?;
    }
    Ok(converted.into())
}

/// The header, which is a Python dictionary, and the data.
fn split(file: &[u8]) -> Result<(&str, &[u8])> {
    require!(!file.starts_with(b"PK"), "it is an .npz archive: save each array with `numpy.save`");
    let rest = file.strip_prefix(MAGIC).ok_or_else(|| invalid!("it is not an .npy file"))?;
    let (length, rest) = match *rest {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        _ => return Err(invalid!("it is cut short, or of an unknown version")),
    };
    let parts = rest.split_at_checked(length as usize);
    let (header, data) = parts.ok_or_else(|| invalid!("its header is cut short"))?;
    Ok((str::from_utf8(header).map_err(|_| invalid!("its header is not text"))?, data))
}

/// The header from the value of `key` on.
fn field<'h>(header: &'h str, key: &str) -> Result<&'h str> {
    let value = header.split_once(key).and_then(|(_, rest)| rest.split_once(':'));
    Ok(value.ok_or_else(|| invalid!("its header has no `{key}`"))?.1.trim_start())
}

/// The type, and whether it is big-endian.
fn element_of(descr: &str) -> Result<(Element, bool)> {
    let element = match descr.trim_start_matches(['<', '>', '|', '=']).as_bytes() {
        b"f2" => Element::Real(DataType::F16),
        b"f4" => Element::Real(DataType::F32),
        b"f8" => Element::Real(DataType::F64),
        b"b1" => Element::Bool,
        [kind @ (b'i' | b'u'), size @ (b'1' | b'2' | b'4' | b'8')] => {
            Element::Whole { bytes: usize::from(size - b'0'), signed: *kind == b'i' }
        }
        _ => return Err(invalid!("its type `{descr}` is not a plain real or whole number")),
    };
    Ok((element, descr.starts_with('>')))
}

fn shape_of(text: &str) -> Result<Vec<u64>> {
    let inside = text.strip_prefix('(').and_then(|rest| rest.split_once(')'));
    let extents = inside.and_then(|(inside, _)| {
        let extents = inside.split(',').map(str::trim).filter(|extent| !extent.is_empty());
        // Python 2 marks long integers.
        extents.map(|extent| extent.trim_end_matches('L').parse().ok()).collect()
    });
    extents.ok_or_else(|| invalid!("its header's shape is not a tuple of sizes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const F32: Element = Element::Real(DataType::F32);

    fn file(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
        let header =
            format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
        [MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes(), data].concat()
    }

    #[test]
    fn values_are_converted_to_the_arguments_type() {
        let wanted = [-2f32, 3.0].map(f32::to_le_bytes).concat();
        for (descr, data) in [
            ("<f4", wanted.clone()),
            (">f4", [-2f32, 3.0].map(f32::to_be_bytes).concat()),
            ("<f8", [-2f64, 3.0].map(f64::to_le_bytes).concat()),
            ("<f2", vec![0, 0xc0, 0, 0x42]),
            (">i2", [-2i16, 3].map(i16::to_be_bytes).concat()),
            ("|i1", vec![0xfe, 3]),
        ] {
            for (fortran, shape) in [("False", "(2,)"), ("True", "(1, 2)"), ("False", "(2L, 1L)")] {
                assert_eq!(read(&file(descr, fortran, shape, &data), F32).unwrap(), wanted);
            }
        }
    }

    #[test]
    fn what_would_be_misread_is_refused() {
        let byte = Element::named("int8").unwrap();
        for (file, cause) in [
            (file("|i1", "True", "(2, 2)", &[0; 4]), "Fortran order"),
            (file("<f4", "False", "(2,)", &[0; 7]), "takes 8 bytes of data, and it has 7"),
            (file("<c8", "False", "()", &[0; 8]), "type `<c8`"),
            (file("|u1", "False", "(2,)", &[1, 200]), "element 1: 200 is outside"),
            (file("<f4", "False", "()", &0.5f32.to_le_bytes()), "0.5 is not a whole number"),
            (b"PK\x03\x04".to_vec(), ".npz"),
        ] {
            let message = read(&file, byte).unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn no_damage_panics_or_changes_the_count() {
        let (whole, mut random) =
            (file("<i2", "False", "(2, 3)", &[7; 12]), fastrand::Rng::with_seed(1));
        assert!((0..whole.len()).all(|length| read(&whole[..length], F32).is_err()));
        for _ in 0..20_000 {
            let mut damaged = whole.clone();
            damaged[random.usize(..whole.len())] = random.u8(..);
            assert!(read(&damaged, F32).ok().is_none_or(|values| values.len() == 24));
        }
    }
}
