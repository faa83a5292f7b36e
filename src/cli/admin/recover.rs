//! `db-admin recover`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::json;

use super::lines::{counted, outcome};
use super::stores;
use crate::cli::{Globals, Status, progress};
use crate::store::recovery::salvage::{Salvage, files_set_aside, set_aside_if_damaged};

#[derive(Args)]
pub(in crate::cli) struct Recover {
    /// Damaged stores, which are only read [default: the user store if it is damaged, and the
    /// files that were set aside in its place]
    #[arg(value_name = "STORE")]
    stores: Vec<PathBuf>,
}

impl Recover {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        globals.forbid_strict()?;
        let user_path = stores::user_path(globals)?;
        let (mut files, are_named) = (Vec::new(), !self.stores.is_empty());
        for path in self.stores {
            let name = path.display();
            let real = path.canonicalize().with_context(|| format!("store {name}"))?;
            ensure!(real.is_file(), "store {name}: it is not a regular file");
            if user_path.canonicalize().ok() != Some(real) {
                files.push(path);
            }
        }
        if let Some(moved) = set_aside_if_damaged(&user_path)? {
            let (from, to) = (user_path.display(), moved.display());
            progress::note(format_args!("{from} is damaged, and is now {to}"));
            files.push(moved);
        }
        if !are_named {
            files = files_set_aside(&user_path).context("cannot look for damaged stores")?;
        }
        if files.is_empty() {
            let name = user_path.display();
            ensure!(user_path.exists(), "store {name}: there is no such file");
            progress::note(format_args!("{name} is sound: there is nothing to recover"));
        }
        for path in &files {
            let name = path.display().to_string();
            let salvage = Salvage::of(path, &user_path)?;
            let added = stores::writable(globals)?.merge(&salvage.store)?;
            let Salvage { measurements, decisions, incomplete, .. } = salvage;
            let added = added.measurements + added.decisions;
            outcome(
                globals,
                json!({
                    "store": name, "measurements": measurements, "decisions": decisions,
                    "incomplete": incomplete, "added": added,
                }),
                format!(
                    "{name}: read {} and {}, of which the user store lacked {added}; left out {}",
                    counted(measurements, "measurement"),
                    counted(decisions, "decision"),
                    counted(incomplete, "incomplete row"),
                ),
            )?;
        }
        Ok(Status::Done)
    }
}
