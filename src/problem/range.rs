//! The sizes over which one field of a problem varies.

use std::fmt;
use std::str::FromStr;

#[cfg(feature = "formats")]
use itertools::Itertools;

use super::{Problem, ProblemKind, excerpt};
use crate::error::{Error, Result, invalid, require};

/// A field with its first and its last size. It is written `tokens=1..4096`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct SizeRange {
    pub field: String,
    pub first: u32,
    pub last: u32,
}

impl SizeRange {
    pub fn validate(&self) -> Result<()> {
        let is_sound = (1..=self.last).contains(&self.first);
        require!(is_sound, "the range `{self}` must start at 1 or more, and not after its end");
        Ok(())
    }

    /// Returns the problem's size, if it has the field and lies in the range.
    pub fn size_of(&self, problem: &Problem) -> Option<u32> {
        let size = problem.size(&self.field)?.try_into().ok();
        size.filter(|size| (self.first..=self.last).contains(size))
    }

    /// Fails unless one of the problems has the field. To be tuned, it must also lie in the range.
    #[cfg(feature = "formats")]
    pub fn check_use<'p>(
        &self,
        mut problems: impl Iterator<Item = &'p Problem> + Clone,
        is_tuned: bool,
    ) -> Result<()> {
        let field = &self.field;
        require!(
            problems.clone().any(|it| it.size(field).is_some()),
            "the range `{self}` names `{field}`, but the problems have only these sizes: {}",
            problems.flat_map(Problem::size_fields).unique().join(", ")
        );
        require!(
            !is_tuned || problems.any(|it| self.size_of(it).is_some()),
            "no problem's `{field}` lies in the range `{self}`: give one that does"
        );
        Ok(())
    }
}

impl FromStr for SizeRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = || {
            let (field, sizes) = text.split_once('=').filter(|it| !it.0.trim().is_empty())?;
            let (first, last) = sizes.split_once("..")?;
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            Some(Self { field: field.trim().to_owned(), first, last })
        };
        let range = parts().ok_or_else(|| {
            let (text, most) = (excerpt(text), u32::MAX);
            invalid!("`{text}` is not a range such as n=1..4096, with sizes of at most {most}")
        })?;
        range.validate().map(|()| range)
    }
}

impl fmt::Display for SizeRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}..{}", self.field, self.first, self.last)
    }
}

impl Problem {
    /// Names the fields that can vary.
    #[cfg(feature = "formats")]
    fn size_fields(&self) -> Vec<&str> {
        let mut names = match &self.details.kind {
            ProblemKind::Host(fields) => fields.iter().map(|it| it.0).collect(),
            _ => vec!["m", "n", "k", "batch"],
        };
        names.retain(|it| self.size(it).is_some());
        names
    }

    /// Returns the value of a field that can vary.
    pub(crate) fn size(&self, field: &str) -> Option<i64> {
        Some(i64::from(match (&self.details.kind, field) {
            (ProblemKind::Host(fields), _) => return fields.get(field)?.as_int(),
            (ProblemKind::Conv(conv), "batch") => conv.tensors[0].shape[0],
            (ProblemKind::Gemm(gemm), "m") => gemm.m,
            (ProblemKind::Gemm(gemm), "n") => gemm.n,
            (ProblemKind::Gemm(gemm), "k") => gemm.k,
            (ProblemKind::Gemm(gemm), "batch") => gemm.batch,
            _ => return None,
        }))
    }

    /// Returns the problem with another value of a field that it has, unless that is invalid.
    /// Packed strides follow the size, and other strides stay.
    pub(crate) fn resized(&self, field: &str, size: u32) -> Option<Self> {
        match &self.details.kind {
            ProblemKind::Host(fields) => {
                let others =
                    fields.iter().filter(|it| it.0 != field).map(|it| (it.0, it.1.clone()));
                Self::new(self.primitive(), others.chain([(field, size.into())])).ok()
            }
            ProblemKind::Conv(conv) => {
                let mut conv = conv.clone();
                (conv.tensors[0].shape[0], conv.tensors[2].shape[0]) = (size, size);
                conv.try_into().ok()
            }
            ProblemKind::Gemm(gemm) => {
                let mut gemm = (**gemm).clone();
                *match field {
                    "m" => &mut gemm.m,
                    "n" => &mut gemm.n,
                    "k" => &mut gemm.k,
                    _ => &mut gemm.batch,
                } = size;
                gemm.try_into().ok()
            }
            ProblemKind::Group(_) => None,
        }
    }
}
