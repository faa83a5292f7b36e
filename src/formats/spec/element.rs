//! The types of arguments, and numbers as their bytes.

use crate::DataType;
use crate::error::{Result, invalid, require};
use crate::problem::element;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Element {
    Real(DataType),
    Whole { bytes: usize, signed: bool },
    Bool,
}

/// A number that can hold the value of any element.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Number {
    Real(f64),
    Whole(i128),
}

impl Element {
    /// Finds a type by its name in C, NumPy or finddb's keys.
    pub fn named(name: &str) -> Result<Self> {
        let lower = name.trim().to_ascii_lowercase();
        let whole = |bytes, signed| Self::Whole { bytes, signed };
        Ok(match lower.strip_suffix("_t").unwrap_or(&lower) {
            "float" | "float32" | "fp32" | "f32" => Self::Real(DataType::F32),
            "double" | "float64" | "fp64" | "f64" => Self::Real(DataType::F64),
            "half" | "__half" | "_float16" | "float16" | "fp16" | "f16" => {
                Self::Real(DataType::F16)
            }
            "bfloat16" | "__nv_bfloat16" | "__hip_bfloat16" | "bf16" => Self::Real(DataType::Bf16),
            "fp8" => Self::Real(DataType::F8),
            "bf8" => Self::Real(DataType::Bf8),
            "bool" => Self::Bool,
            "char" | "int8" | "i8" => whole(1, true),
            "short" | "int16" | "i16" => whole(2, true),
            "int" | "int32" | "i32" => whole(4, true),
            "long" | "long long" | "int64" | "i64" => whole(8, true),
            "unsigned char" | "uchar" | "uint8" | "u8" => whole(1, false),
            "unsigned short" | "ushort" | "uint16" | "u16" => whole(2, false),
            "unsigned" | "unsigned int" | "uint" | "uint32" | "u32" => whole(4, false),
            "unsigned long" | "unsigned long long" | "size" | "uint64" | "u64" => whole(8, false),
            _ => {
                return Err(invalid!(
                    "unknown type `{name}`; the types are: float, double, half, bfloat16, fp8, \
                     bf8, bool, int8 to int64, uint8 to uint64, and C's names for those"
                ));
            }
        })
    }

    pub fn size(self) -> usize {
        match self {
            Self::Real(data_type) => data_type.size() as usize,
            Self::Whole { bytes, .. } => bytes,
            Self::Bool => 1,
        }
    }

    /// Returns the runner's type for this element, and how many values of that type make one
    /// element.
    pub fn stored_as(self) -> (DataType, u64) {
        match self {
            Self::Real(data_type) => (data_type, 1),
            Self::Whole { bytes: 8, .. } => (DataType::I64, 1),
            Self::Whole { bytes: 4, .. } => (DataType::I32, 1),
            _ => (DataType::I8, self.size() as u64),
        }
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::Bool | Self::Whole { signed: false, .. })
    }

    /// Appends a number's bytes. A whole type refuses what it cannot hold exactly.
    pub fn write(self, number: Number, to: &mut Vec<u8>) -> Result<()> {
        let (bits, signed) = match self {
            Self::Real(data_type) => {
                let start = to.len();
                to.resize(start + self.size(), 0);
                let real = match number {
                    Number::Real(real) => real,
                    Number::Whole(whole) => whole as f64,
                };
                element::set(data_type, &mut to[start..], 0, real);
                return Ok(());
            }
            Self::Whole { bytes, signed } => (8 * bytes, signed),
            Self::Bool => (1, false),
        };
        let whole = match number {
            Number::Whole(whole) => whole,
            Number::Real(real) if real.fract() == 0.0 => real as i128,
            Number::Real(real) => return Err(invalid!("{real} is not a whole number")),
        };
        let low = if signed { -1 << (bits - 1) } else { 0 };
        let high = low + (1 << bits) - 1;
        require!((low..=high).contains(&whole), "{whole} is outside its type's {low} to {high}");
        to.extend(&whole.to_le_bytes()[..self.size()]);
        Ok(())
    }

    /// `bytes` are those of one element.
    pub fn read(self, bytes: &[u8]) -> Number {
        if let Self::Real(data_type) = self {
            return Number::Real(element::get(data_type, bytes, 0));
        }
        let is_negative = !self.is_unsigned() && bytes.last().is_some_and(|&top| top >= 0x80);
        let extended = -i128::from(is_negative);
        Number::Whole(bytes.iter().rfold(extended, |whole, &byte| whole << 8 | i128::from(byte)))
    }
}
