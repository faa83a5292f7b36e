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

/// Each type with its name in keys, in the order of declaration.
const NAMES: [(DataType, &str); 17] = [
    (DataType::F32, "FP32"),
    (DataType::F16, "FP16"),
    (DataType::Bf16, "BF16"),
    (DataType::F64, "FP64"),
    (DataType::I8, "INT8"),
    (DataType::I32, "INT32"),
    (DataType::I64, "INT64"),
    (DataType::F8, "FP8"),
    (DataType::Bf8, "BF8"),
    (DataType::F8Fnuz, "FP8FNUZ"),
    (DataType::Bf8Fnuz, "BF8FNUZ"),
    (DataType::F6, "FP6"),
    (DataType::Bf6, "BF6"),
    (DataType::F4, "FP4"),
    (DataType::E8, "E8"),
    (DataType::Complex32, "CFP32"),
    (DataType::Complex64, "CFP64"),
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
        match self {
            Self::I8 | Self::F8 | Self::Bf8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 | Self::Complex32 => 8,
            Self::Complex64 => 16,
            Self::F8Fnuz | Self::Bf8Fnuz | Self::F6 | Self::Bf6 | Self::F4 | Self::E8 => 1,
        }
    }

    /// The name used in keys.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// The numeric type whose name `text` starts with, in any letter case, and the rest of the text.
    pub(super) fn split_prefix(text: &str) -> Option<(Self, &str)> {
        NAMES.into_iter().filter(|it| !it.0.is_opaque()).find_map(|(data_type, name)| {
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
        let found = NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        found.map(|it| it.0).ok_or_else(|| invalid!("unknown data type `{text}`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_its_own_name() {
        for (data_type, name) in NAMES {
            assert_eq!((data_type.name(), name.parse()), (name, Ok(data_type)));
        }
    }
}
