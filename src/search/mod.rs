//! Explores configs and measures them. It knows no GPU and no SQL.

pub(crate) mod model;
pub(crate) mod predict;
pub(crate) mod strategy;
