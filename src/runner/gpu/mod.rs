//! The GPU runner.
