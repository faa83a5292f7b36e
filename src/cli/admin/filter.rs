//! The flags that narrow a command to some devices, operations and solvers.

use clap::Args;

use crate::admin::Filter;
use crate::cli::Globals;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Filters (as is --device)")]
pub(super) struct FilterFlags {
    /// Only this operation: conv, gemm or a host's own; may be repeated
    #[arg(long, visible_alias = "op", value_name = "NAME")]
    operation: Vec<String>,
    /// Only this solver, by name or number; may be repeated
    #[arg(long, value_name = "SOLVER")]
    solver: Vec<String>,
    /// Only problems whose key contains this text
    #[arg(long, value_name = "TEXT")]
    matching: Option<String>,
}

impl FilterFlags {
    pub fn filter(self, globals: &Globals) -> Filter {
        let Self { operation, solver, matching } = self;
        Filter { device: globals.device.clone(), operations: operation, solvers: solver, matching }
    }
}
