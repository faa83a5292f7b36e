//! The numbers by which C names types and other choices.

use finddb::{DataType, Result};

use crate::boundary::invalid;

/// The values of a `data_type` field.
#[repr(C)]
pub enum finddb_data_type {
    FINDDB_FP32 = 0,
    FINDDB_FP16 = 1,
    FINDDB_BF16 = 2,
    FINDDB_FP64 = 3,
    FINDDB_INT8 = 4,
    FINDDB_INT32 = 5,
    FINDDB_INT64 = 6,
    /// FP8 has four exponent bits and BF8 five. The types after these two are only for GEMMs.
    FINDDB_FP8 = 7,
    FINDDB_BF8 = 8,
    /// The FNUZ variants are those of gfx942.
    FINDDB_FP8_FNUZ = 9,
    FINDDB_BF8_FNUZ = 10,
    FINDDB_FP6 = 11,
    FINDDB_BF6 = 12,
    FINDDB_FP4 = 13,
    FINDDB_E8 = 14,
    FINDDB_COMPLEX_FP32 = 15,
    FINDDB_COMPLEX_FP64 = 16,
}

pub(super) const DATA_TYPES: Numbering<DataType> = {
    use DataType::*;
    Numbering(
        "data_type",
        &[
            F32, F16, Bf16, F64, I8, I32, I64, F8, Bf8, F8Fnuz, Bf8Fnuz, F6, Bf6, F4, E8,
            Complex32, Complex64,
        ],
    )
};

/// A field's name, and its values in the order of their numbers.
pub(super) struct Numbering<T: 'static>(pub &'static str, pub &'static [T]);

impl<T: Copy + PartialEq> Numbering<T> {
    pub fn value(&self, number: u32) -> Result<T> {
        let value = self.1.get(number as usize).copied();
        value.ok_or_else(|| invalid(format!("unknown {} {number}", self.0)))
    }

    pub fn number(&self, value: T) -> Result<u32> {
        let number = self.1.iter().position(|known| *known == value).map(|at| at as u32);
        number.ok_or_else(|| invalid(format!("C has no number for this {}", self.0)))
    }
}

/// Reads the types of a struct's three operands.
pub(super) fn read_types(data_type: u32, mixed: u32, each: [u32; 3]) -> Result<[DataType; 3]> {
    if mixed == 0 && each != [0; 3] && each != [data_type; 3] {
        return Err(invalid("data_types is set, but mixed_types is not"));
    }
    let [a, b, c] = if mixed == 0 { [data_type; 3] } else { each }.map(|it| DATA_TYPES.value(it));
    Ok([a?, b?, c?])
}

/// Returns the fields `data_type`, `mixed_types` and `data_types` for three operands.
pub(super) fn write_types(types: [DataType; 3]) -> Result<(u32, u32, [u32; 3])> {
    let [a, b, c] = types.map(|it| DATA_TYPES.number(it));
    let each = [a?, b?, c?];
    let is_mixed = each != [each[0]; 3];
    Ok((each[0], is_mixed.into(), if is_mixed { each } else { [0; 3] }))
}
