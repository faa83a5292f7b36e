//! `finddb db-admin`: one file for each command or family of commands.

mod copies;
mod diff;
mod exchange;
mod explain;
mod filter;
mod gaps;
mod inspect;
mod removal;
mod rules;
mod undo;
mod upkeep;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Subcommand};
use clap_complete::Shell;

use super::{Cli, FACTORY_HINT, Globals, Status, factory_flags};
use crate::admin::RuleKind;

#[derive(Subcommand)]
pub(super) enum Admin {
    /// Read other tools' tuning files, or finddb's CSV or JSON Lines
    Import(exchange::Import),
    /// Write a file that another tool loads, or CSV or JSON Lines
    Export(exchange::Export),
    /// Count problems and measurements, by device, toolchain, solver and imported file
    Stats(inspect::Stats),
    /// The winner of each problem on each device
    List(inspect::List),
    /// Every candidate of a problem, with its spread or its failure
    #[command(after_help = FACTORY_HINT, mut_args = factory_flags::hide)]
    Show(inspect::Show),
    /// Why a look-up gives this answer, or misses. It never measures
    #[command(after_help = FACTORY_HINT, mut_args = factory_flags::hide)]
    Explain(explain::Explain),
    /// What hosts asked for and did not get, as a list that `tune` takes
    Misses(gaps::Misses),
    /// Write an HTML page of devices, solvers, gains, Searches and failures
    Report(copies::Report),
    /// Which problems of a list have an answer. Exits with 1 if some have none
    #[command(after_help = FACTORY_HINT, mut_args = factory_flags::hide)]
    Coverage(gaps::Coverage),
    /// The problems that were measured with another toolchain or solver version
    Stale(gaps::Stale),
    /// The winners that differ between two stores, devices or toolchains, the worst first
    Diff(diff::Diff),
    /// A hash that is equal for stores with the same content
    Digest {
        /// The stores to hash, each on its own [default: the user store]
        #[arg(value_name = "STORE")]
        stores: Vec<PathBuf>,
        #[command(flatten)]
        filter: filter::FilterFlags,
    },
    /// Add the rows of other stores to the user store
    Merge {
        /// The stores whose rows the user store gains. They are only read
        #[arg(required = true, value_name = "STORE")]
        stores: Vec<PathBuf>,
    },
    /// Publish the user store's new rows in its shared directory, and take in other nodes'
    Sync,
    /// Join the segments of the shared directory into one, even while hosts use it
    Compact,
    /// Keep a solver or a config from answering
    Ban(rules::Impose),
    /// Lift a ban
    Unban(rules::Lift),
    /// Make a solver or a config the answer, whatever its time
    Pin(rules::Impose),
    /// Lift a pin
    Unpin(rules::Lift),
    /// List the bans and pins
    Rules(filter::FilterFlags),
    /// Retract measurements. `undo` brings them back, but no merge does
    Prune(removal::Prune),
    /// List the prunes, cleans and restores that `undo` can take back
    History,
    /// Take back a prune, a clean or a restore, on every node that it reached
    Undo {
        /// The change's id from `history`, or its start [default: the last prune, clean or restore]
        id: Option<String>,
        /// Go ahead although other nodes lose what a restore or an undo had brought back
        #[arg(long, short)]
        yes: bool,
    },
    /// Delete the rows that were retracted long ago, and shrink the file
    Vacuum(removal::Vacuum),
    /// Copy the user store, even while it is being written
    Backup(copies::Destination),
    /// Make the user store answer as a backup does, even while hosts use it
    Restore {
        /// The file that `backup` wrote, or any other store. It is only read
        backup: PathBuf,
        /// Go ahead although bans or pins are lifted, or other nodes of a shared store go back too
        #[arg(long, short)]
        yes: bool,
    },
    /// Write a small read-only store to ship
    Pack(copies::Pack),
    /// Look for damage. Exits with 2 if there is any
    Check {
        /// The stores to check [default: the user store and the system stores]
        #[arg(value_name = "STORE")]
        stores: Vec<PathBuf>,
    },
    /// Bring what can still be read of a damaged store into the user store
    Recover {
        /// Damaged stores, which are only read [default: the user store if it is damaged, and the
        /// files that were set aside in its place]
        #[arg(value_name = "STORE")]
        stores: Vec<PathBuf>,
    },
    /// Print a completion script for a shell
    Completions { shell: Shell },
}

impl Admin {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        match self {
            Self::Import(command) => command.run(globals),
            Self::Export(command) => command.run(globals),
            Self::Stats(command) => command.run(globals),
            Self::List(command) => command.run(globals),
            Self::Show(command) => return command.run(globals),
            Self::Explain(command) => return command.run(globals),
            Self::Misses(command) => command.run(globals),
            Self::Report(command) => command.run(globals),
            Self::Coverage(command) => return command.run(globals),
            Self::Stale(command) => command.run(globals),
            Self::Diff(command) => return command.run(globals),
            Self::Digest { stores, filter } => upkeep::digest(globals, &stores, filter),
            Self::Merge { stores } => upkeep::merge(globals, &stores),
            Self::Sync => upkeep::sync(globals),
            Self::Compact => upkeep::compact(globals),
            Self::Ban(command) => command.run(globals, RuleKind::Ban),
            Self::Unban(command) => command.run(globals, RuleKind::Ban),
            Self::Pin(command) => command.run(globals, RuleKind::Pin),
            Self::Unpin(command) => command.run(globals, RuleKind::Pin),
            Self::Rules(filter) => rules::list(globals, filter),
            Self::Prune(command) => command.run(globals),
            Self::History => undo::history(globals),
            Self::Undo { id, yes } => undo::undo(globals, id.as_deref(), yes),
            Self::Restore { backup, yes } => undo::restore(globals, &backup, yes),
            Self::Vacuum(command) => command.run(globals),
            Self::Backup(destination) => copies::backup(globals, &destination),
            Self::Pack(command) => command.run(globals),
            Self::Check { stores } => upkeep::check(globals, &stores),
            Self::Recover { stores } => upkeep::recover(globals, &stores),
            Self::Completions { shell } => completions(shell),
        }?;
        Ok(Status::Done)
    }
}

fn completions(shell: Shell) -> Result<()> {
    // The script goes into memory first, since the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "finddb", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
