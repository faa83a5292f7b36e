//! What a host's closure returns, in a form that can be compared.

use super::{Tolerance, epsilon};
use crate::{DataType, Failure};

/// The result of a [`Solver::new`](super::Solver::new) closure.
///
/// Numbers, strings and vectors of numbers convert by themselves. Whole numbers and strings must
/// match the reference exactly, real numbers within a [`Tolerance`]. `()` cannot be checked, and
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
    /// Says how this differs from the reference, if it does.
    pub fn difference(&self, reference: &Self, tolerance: Option<Tolerance>) -> Option<String> {
        match (self, reference) {
            (Self::Exact(got), Self::Exact(want)) => first_difference(got, want, |a, b| a == b),
            (Self::Real(got, _), Self::Real(want, data_type)) => {
                let tolerance =
                    tolerance.unwrap_or_else(|| Tolerance::at_scale(epsilon(*data_type), want));
                first_difference(got, want, |got, want| tolerance.accepts(got, want))
            }
            _ => Some("it returned another kind of value than the reference".to_owned()),
        }
    }
}

fn first_difference<T: Copy + std::fmt::Display>(
    got: &[T],
    want: &[T],
    agree: impl Fn(T, T) -> bool,
) -> Option<String> {
    if got.len() != want.len() {
        return Some(format!("it returned {} values, the reference {}", got.len(), want.len()));
    }
    let at = got.iter().zip(want).position(|(&got, &want)| !agree(got, want))?;
    Some(format!("value {at} is {}, the reference has {}", got[at], want[at]))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masked_scores_do_not_hide_errors_in_the_others() {
        for mask in [-1e4, -1e9, f64::from(f32::MIN)] {
            let scores = |error| Content::Real(vec![error, 1.0, mask, mask + 2.0], DataType::F32);
            let differs = |error| scores(error).difference(&scores(0.0), None).is_some();
            assert_eq!([1e-6, 0.1].map(differs), [false, true], "{mask}");
        }
    }
}
