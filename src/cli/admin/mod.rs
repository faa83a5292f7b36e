//! `finddb db-admin`: one file for each command or family of commands.

mod filter;
mod stats;
mod stores;

use anyhow::Result;
use clap::Subcommand;

use super::{Globals, Status};

#[derive(Subcommand)]
pub(super) enum Admin {
    /// Count problems and measurements, by device, operation and solver
    Stats(stats::Stats),
}

impl Admin {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        match self {
            Self::Stats(command) => command.run(globals),
        }
    }
}
