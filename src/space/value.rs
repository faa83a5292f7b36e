//! The value of a parameter, and its text form.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// The value of a tuning parameter, or of a field of a host's problem.
#[derive(Debug, Clone)]
#[cfg_attr(feature = "formats", derive(serde::Serialize), serde(untagged))]
#[non_exhaustive]
pub enum Value {
    /// A whole number.
    Int(i64),
    /// A real number.
    Float(f64),
    /// A switch.
    Bool(bool),
    /// A word, such as a type's name.
    Text(
        #[cfg_attr(
            feature = "formats",
            serde(serialize_with = "<str as serde::Serialize>::serialize")
        )]
        Arc<str>,
    ),
}

impl Value {
    /// The value as a whole number. A switch counts as 0 or 1.
    pub fn as_int(&self) -> Option<i64> {
        match *self {
            Self::Int(number) => Some(number),
            Self::Bool(on) => Some(on.into()),
            Self::Float(_) | Self::Text(_) => None,
        }
    }

    /// The value as a real number, unless it is text.
    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Self::Float(number) => Some(number),
            _ => self.as_int().map(|number| number as f64),
        }
    }

    /// The value if it is text.
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The form used in keys and configs, which [`decode`](Self::decode) reads back exactly.
    pub(crate) fn encode(&self) -> String {
        let Self::Text(text) = self else {
            return self.to_string();
        };
        let mistakable = Self::literal(text).is_some();
        let mut encoded = String::new();
        for (at, byte) in text.bytes().enumerate() {
            let plain = byte.is_ascii_alphanumeric() || b"_.+-/".contains(&byte);
            if plain && !(mistakable && at == 0) {
                encoded.push(byte.into());
            } else {
                let _ = write!(encoded, "%{byte:02X}");
            }
        }
        encoded
    }

    pub(crate) fn decode(encoded: &str) -> Option<Self> {
        if let Some(value) = Self::literal(encoded) {
            return Some(value);
        }
        let mut pieces = encoded.split('%');
        let mut bytes = pieces.next()?.as_bytes().to_vec();
        for piece in pieces {
            let (hex, rest) = piece.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(hex, 16).ok()?);
            bytes.extend(rest.as_bytes());
        }
        Some(String::from_utf8(bytes).ok()?.into())
    }

    fn literal(text: &str) -> Option<Self> {
        (text.parse().map(Self::Int).ok())
            .or_else(|| text.parse().map(Self::Float).ok())
            .or_else(|| text.parse().map(Self::Bool).ok())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            // Keeps the point in `2.0`, so that it reads back as a real number.
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Bool(on) => on.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Text(a), Self::Text(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_float().map(f64::to_bits).hash(state);
        self.as_text().hash(state);
    }
}

macro_rules! value_from {
    ($variant:ident: $($source:ty),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(Int: i32, i64, u32);
value_from!(Float: f64);
value_from!(Bool: bool);
value_from!(Text: &str, String);

/// Numbers beyond `i64` are kept as text, so that no two of them become equal.
impl From<u64> for Value {
    fn from(number: u64) -> Self {
        i64::try_from(number).map_or_else(|_| number.to_string().into(), Self::Int)
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        (number as u64).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_value_reads_back() {
        let texts = ["", "half", "1", "1.5", "true", "inf", "a,b=c", "50%", "größe", "a b"];
        let others = [Value::Int(-3), 2.0.into(), 1e300.into(), true.into(), u64::MAX.into()];
        for value in texts.map(Value::from).into_iter().chain(others) {
            let encoded = value.encode();
            assert!(!encoded.contains([',', '=', ' ']), "{encoded}");
            assert_eq!(Value::decode(&encoded), Some(value));
        }
    }
}
