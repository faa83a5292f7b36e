//! The flags that narrow a command to some devices, operations, solvers and versions.

use clap::Args;

use crate::admin::{Filter, Store};
use crate::cli::Globals;
use crate::cli::flags::ToolchainFlag;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Filters (as is --device)")]
pub(in crate::cli) struct FilterFlags {
    /// Only this operation: conv, gemm or a host's own; may be repeated
    #[arg(long = "operation", visible_alias = "op", value_name = "NAME")]
    operations: Vec<String>,
    /// Only this solver, by name or number; may be repeated
    #[arg(long = "solver", value_name = "SOLVER")]
    solvers: Vec<String>,
    /// Only problems whose key contains this text
    #[arg(long, value_name = "TEXT")]
    matching: Option<String>,
    #[command(flatten)]
    toolchain: ToolchainFlag,
}

impl FilterFlags {
    pub fn filter(self, globals: &Globals) -> Filter {
        let Self { operations, solvers, matching, toolchain: ToolchainFlag { toolchain } } = self;
        Filter { device: globals.device.clone(), operations, solvers, matching, toolchain }
    }
}

#[derive(Args)]
pub(super) struct VersionFlags {
    /// The version of a host's solver that will ship; may be repeated [default: the newest stored]
    #[arg(long, value_name = "SOLVER=VERSION", value_parser = parse_version)]
    solver_version: Vec<(String, String)>,
}

impl VersionFlags {
    pub fn apply(&self, store: Store) -> Store {
        self.solver_version.iter().fold(store, |store, it| store.solver_version(&it.0, &it.1))
    }
}

fn parse_version(text: &str) -> Result<(String, String), &'static str> {
    let (solver, version) = text.split_once('=').ok_or("it must be SOLVER=VERSION")?;
    Ok((solver.to_owned(), version.to_owned()))
}
