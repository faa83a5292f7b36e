//! Element types.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result, invalid};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, bincode::Encode, bincode::Decode)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// IEEE double precision.
    F64,
    /// 8-bit signed integer.
    I8,
    /// 32-bit signed integer.
    I32,
    /// 64-bit signed integer.
    I64,
    /// 8-bit float with four exponent bits.
    F8,
    /// 8-bit float with five exponent bits.
    Bf8,
    /// The variant of [`F8`](Self::F8) on gfx942, with no negative zero and another bias.
    F8Fnuz,
    /// The variant of [`Bf8`](Self::Bf8) on gfx942.
    Bf8Fnuz,
    /// 6-bit float with two exponent bits.
    F6,
    /// 6-bit float with three exponent bits.
    Bf6,
    /// 4-bit float.
    F4,
    /// A power of two in 8 bits, for block scales.
    E8,
    /// A complex number of two fp32 parts.
    Complex32,
    /// A complex number of two fp64 parts.
    Complex64,
}

/// Each type in the order of declaration, with its size in bytes, its name in keys, and its names in
/// Tensile, rocBLAS, hipBLASLt, PyTorch and Transformer Engine, without underscores.
pub(super) static TYPES: [(DataType, u64, &str, &str); 17] = [
    (DataType::F32, 4, "FP32", "s f32 f32r float float32 single"),
    (DataType::F16, 2, "FP16", "h f16 f16r half float16"),
    (DataType::Bf16, 2, "BF16", "b bf16r bfloat16"),
    (DataType::F64, 8, "FP64", "d f64 f64r double float64"),
    (DataType::I8, 1, "INT8", "i8 i8r"),
    (DataType::I32, 4, "INT32", "i i32 i32r"),
    (DataType::I64, 8, "INT64", "i64"),
    (DataType::F8, 1, "FP8", "f8 f8r float8 float8e4m3 float8e4m3fn"),
    (DataType::Bf8, 1, "BF8", "b8 bf8r bfloat8 float8e5m2"),
    (DataType::F8Fnuz, 1, "FP8FNUZ", "f8n f8fnuzr float8fnuz float8e4m3fnuz"),
    (DataType::Bf8Fnuz, 1, "BF8FNUZ", "b8n bf8fnuzr bfloat8fnuz float8e5m2fnuz"),
    (DataType::F6, 1, "FP6", "f6 f6r float6"),
    (DataType::Bf6, 1, "BF6", "b6 bf6r bfloat6"),
    (DataType::F4, 1, "FP4", "f4 f4r float4 float4e2m1fnx2"),
    (DataType::E8, 1, "E8", "e8r float8e8m0fnu"),
    (DataType::Complex32, 8, "CFP32", "c f32c complexfloat complex64"),
    (DataType::Complex64, 16, "CFP64", "z f64c complexdouble complex128"),
];

impl DataType {
    /// Whether the type occurs only in GEMMs. finddb knows its name but cannot compute with it.
    pub(crate) fn is_opaque(self) -> bool {
        use DataType::{Bf8, Bf16, F8, F16, F32, F64, I8, I32, I64};
        !matches!(self, F32 | F16 | Bf16 | F64 | I8 | I32 | I64 | F8 | Bf8)
    }

    pub(crate) fn is_complex(self) -> bool {
        matches!(self, Self::Complex32 | Self::Complex64)
    }

    /// Returns the usual accumulator type for products of this type.
    pub(crate) fn accumulator(self) -> Self {
        match self {
            Self::F64 | Self::I64 | Self::Complex32 | Self::Complex64 => self,
            Self::I8 | Self::I32 => Self::I32,
            _ => Self::F32,
        }
    }

    /// The size of one element in bytes, rounded up.
    pub fn size(self) -> u64 {
        TYPES[self as usize].1
    }

    /// The name used in keys.
    pub fn name(self) -> &'static str {
        TYPES[self as usize].2
    }

    /// The numeric type whose name `text` starts with, in any letter case, and the rest of the text.
    pub(super) fn split_prefix(text: &str) -> Option<(Self, &str)> {
        TYPES.iter().filter(|it| !it.0.is_opaque()).find_map(|&(data_type, _, name, _)| {
            let (start, rest) = text.split_at_checked(name.len())?;
            start.eq_ignore_ascii_case(name).then_some((data_type, rest))
        })
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DataType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = TYPES.iter().find(|(_, _, name, _)| name.eq_ignore_ascii_case(text));
        found.map(|it| it.0).ok_or_else(|| invalid!("unknown data type `{text}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_its_own_name() {
        for (data_type, _, name, _) in TYPES {
            assert_eq!((data_type.name(), name.parse()), (name, Ok(data_type)));
        }
    }
}
