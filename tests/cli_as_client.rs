//! Compiles the command as another crate would, which fails if it uses anything private.

#![expect(dead_code, reason = "nothing runs here")]

#[path = "../src/cli/mod.rs"]
mod cli;

use finddb::*;
