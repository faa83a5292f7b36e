//! One choice of value for each of a solver's parameters.

use std::fmt;
use std::sync::Arc;

use itertools::join;

use super::Value;
use crate::error::{Result, invalid};

/// Named values, written `BM=64,BN=32`. Another tool's config may be text that only it can read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Config {
    names: Arc<[Arc<str>]>,
    values: Vec<Value>,
    foreign_text: Option<Arc<str>>,
}

impl Config {
    pub(crate) fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Estimates the memory that the config points to.
    pub(crate) fn bytes(&self) -> usize {
        let text = |value: &Value| if let Value::Text(text) = value { text.len() } else { 0 };
        let pairs = self.iter().map(|(name, value)| 72 + name.len() + text(value));
        pairs.sum::<usize>() + self.foreign_text.as_deref().map_or(0, str::len)
    }

    /// A config with the given values, in this order.
    pub fn new<N: AsRef<str>, V: Into<Value>>(pairs: impl IntoIterator<Item = (N, V)>) -> Self {
        let (names, values): (Vec<Arc<str>>, _) =
            pairs.into_iter().map(|(name, value)| (name.as_ref().into(), value.into())).unzip();
        Self::from_parts(names.into(), values)
    }

    pub(super) fn from_parts(names: Arc<[Arc<str>]>, values: Vec<Value>) -> Self {
        Self { names, values, foreign_text: None }
    }

    /// Reads the text form. Text of any other shape is kept as it is, with no named values.
    pub fn from_text(text: &str) -> Self {
        Self::parse(text)
            .filter(|config| config.to_string() == text)
            .unwrap_or_else(|| Self::opaque(text))
    }

    pub(super) fn opaque(text: &str) -> Self {
        Self { foreign_text: (!text.is_empty()).then(|| text.into()), ..Self::default() }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let pairs = text.split_terminator(',').map(|pair| {
            let (name, value) = pair.split_once('=').filter(|(name, _)| is_identifier(name))?;
            Some((name, Value::decode(value)?))
        });
        pairs.collect::<Option<Vec<_>>>().map(Self::new)
    }

    /// The value of a parameter.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// A whole-number parameter in the type asked for, or an error that names it.
    pub fn int<T: TryFrom<i64>>(&self, name: &str) -> Result<T> {
        let value = self.get(name).ok_or_else(|| invalid!("`{self}` has no value for `{name}`"))?;
        let number = value.as_int().and_then(|number| T::try_from(number).ok());
        number.ok_or_else(|| invalid!("`{name}` = {value} is not a whole number in range"))
    }

    /// Several whole-number parameters at once.
    pub fn ints<T, const N: usize>(&self, names: [&str; N]) -> Result<[T; N]>
    where
        T: TryFrom<i64> + Default + Copy,
    {
        let mut numbers = [T::default(); N];
        for (number, name) in numbers.iter_mut().zip(names) {
            *number = self.int(name)?;
        }
        Ok(numbers)
    }

    /// The names and values, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.names.iter().map(|name| &**name).zip(&self.values)
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(text) = &self.foreign_text {
            return f.pad(text);
        }
        f.pad(&join(self.iter().map(|(name, value)| format!("{name}={}", value.encode())), ","))
    }
}

/// Whether `name` could be a C macro's name.
pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        let config = Config::new([("BM", Value::from(64)), ("type", "unsigned int".into())]);
        assert_eq!(config.to_string(), "BM=64,type=unsigned%20int");
        assert_eq!(Config::from_text(&config.to_string()), config);
        assert_eq!(Config::from_text(""), Config::default());
    }

    #[test]
    fn foreign_text_is_kept_as_written() {
        for text in ["7,8,4", "Gemm<256, v3>: x", "a=007"] {
            assert_eq!(Config::from_text(text).to_string(), text);
        }
    }

    #[test]
    fn a_missing_or_unfit_value_is_named() {
        let config = Config::new([("BM", -1)]);
        assert!(config.int::<i64>("BN").unwrap_err().to_string().contains("`BN`"));
        assert!(config.int::<u32>("BM").unwrap_err().to_string().contains("`BM` = -1"));
    }
}
