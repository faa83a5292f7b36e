//! What a host's closure returns, in a form that can be compared.

use crate::hash::stable_hash;
use crate::{DataType, Failure};

/// The result of a [`Solver::new`](super::Solver::new) closure.
///
/// Numbers, strings and vectors of numbers convert by themselves. Whole numbers and strings must
/// match the reference exactly, real numbers within a [`Tolerance`](super::Tolerance). `()` cannot be checked, and
/// an `Err` is the candidate's failure.
#[derive(Debug, Clone)]
pub struct Output(pub(crate) Result<Content, Failure>);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Content {
    Nothing,
    Exact(Vec<i128>),
    Real(Vec<f64>, DataType),
}

impl Content {
    /// The values as numbers. Large whole numbers are rounded.
    pub fn numbers(&self) -> Vec<f64> {
        match self {
            Self::Nothing => Vec::new(),
            Self::Exact(values) => values.iter().map(|&value| value as f64).collect(),
            Self::Real(values, _) => values.clone(),
        }
    }

    /// A hash of the exact values.
    pub fn bits(&self) -> u64 {
        let bytes = match self {
            Self::Nothing => &[],
            Self::Exact(values) => bytemuck::cast_slice::<_, u8>(values),
            Self::Real(values, _) => bytemuck::cast_slice(values),
        };
        stable_hash([bytes]) as u64
    }
}

impl From<()> for Output {
    fn from((): ()) -> Self {
        Self(Ok(Content::Nothing))
    }
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl<T: Into<Output>, E: std::fmt::Display> From<Result<T, E>> for Output {
    fn from(result: Result<T, E>) -> Self {
        let failed = |error: E| Failure::new(crate::FailureKind::Launch, error.to_string());
        result.map_or_else(|error| Self(Err(failed(error))), Into::into)
    }
}

macro_rules! output_from {
    ($($number:ty),* => |$values:ident| $content:expr) => {$(
        impl From<Vec<$number>> for Output {
            fn from(values: Vec<$number>) -> Self {
                let $values = values.into_iter();
                Self(Ok($content))
            }
        }

        impl From<$number> for Output {
            fn from(value: $number) -> Self {
                vec![value].into()
            }
        }
    )*};
}
output_from!(bool, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize
    => |values| Content::Exact(values.map(|value| value as i128).collect()));
output_from!(f32 => |values| Content::Real(values.map(f64::from).collect(), DataType::F32));
output_from!(f64 => |values| Content::Real(values.collect(), DataType::F64));
