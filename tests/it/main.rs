//! Tests of the library and the command as users see them. One binary, since each costs a link.

mod commands;
mod embedding;
mod stalls;
mod support;
mod warm_start;
