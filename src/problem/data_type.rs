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
}

impl DataType {
    const ALL: [Self; 9] = [
        Self::F32,
        Self::F16,
        Self::Bf16,
        Self::F64,
        Self::I8,
        Self::I32,
        Self::I64,
        Self::F8,
        Self::Bf8,
    ];

    /// The size of one element in bytes.
    pub fn size(self) -> u64 {
        match self {
            Self::I8 | Self::F8 | Self::Bf8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    /// The name used in keys.
    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "FP32",
            Self::F16 => "FP16",
            Self::Bf16 => "BF16",
            Self::F64 => "FP64",
            Self::I8 => "INT8",
            Self::I32 => "INT32",
            Self::I64 => "INT64",
            Self::F8 => "FP8",
            Self::Bf8 => "BF8",
        }
    }

    /// The type whose name `text` starts with, in any letter case, and the rest of the text.
    pub(super) fn split_prefix(text: &str) -> Option<(Self, &str)> {
        Self::ALL.into_iter().find_map(|data_type| {
            let (name, rest) = text.split_at_checked(data_type.name().len())?;
            name.eq_ignore_ascii_case(data_type.name()).then_some((data_type, rest))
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
        match Self::split_prefix(text) {
            Some((data_type, "")) => Ok(data_type),
            _ => Err(invalid!("unknown data type `{text}`")),
        }
    }
}
