//! Pure functions from rows and a request to a ranking, a next step and a verdict.

pub(crate) mod answer;
pub(crate) mod binding;
pub(crate) mod no_answer;
pub(crate) mod policy;
pub(crate) mod query;
pub(crate) mod range;
pub(crate) mod ranking;
pub(crate) mod status;
pub(crate) mod verdict;
