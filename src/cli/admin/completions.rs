//! `db-admin completions`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::cli::{Cli, Status};

#[derive(Args)]
pub(in crate::cli) struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<Status> {
        // Into memory, since the generator panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "finddb", &mut script);
        io::stdout().write_all(&script)?;
        Ok(Status::Done)
    }
}
