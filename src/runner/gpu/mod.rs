//! The GPU runner.

mod reference;
