//! Explores configs and measures them. It knows no GPU and no SQL.

pub(crate) mod strategy;
