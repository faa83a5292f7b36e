//! What a campaign is to do, as a file in its directory.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

const FILE: &str = "finddb-campaign.json";
pub(super) const FORMAT: u64 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Plan {
    pub format: u64,
    /// Where it was started, which is what relative paths among the flags mean.
    pub folder: String,
    pub flags: Vec<String>,
    pub specs: Vec<String>,
    pub sbatch: Vec<String>,
    /// Each task's keys, with their workspace limits and numbers of calls.
    pub tasks: Vec<Vec<(String, Option<u64>, u64)>>,
}

impl Plan {
    /// `None` if the directory holds no campaign.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        let path = directory.join(FILE);
        let read = || {
            let json: Json = match fs::read(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            ensure!(json["format"] == FORMAT, "it has format {}: upgrade finddb", json["format"]);
            anyhow::Ok(Some(serde_json::from_value(json)?))
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn write(&self, directory: &Path) -> Result<()> {
        let write = || {
            let mut builder = tempfile::Builder::new();
            builder.permissions(Permissions::from_mode(0o666));
            let mut file = crate::admin::listed_temporary_file(|| builder.tempfile_in(directory))?;
            file.write_all((serde_json::to_string(self)? + "\n").as_bytes())?;
            file.as_file().sync_all()?;
            anyhow::Ok(file.persist(directory.join(FILE)).map(drop)?)
        };
        write().with_context(|| format!("cannot write to {}", directory.display()))
    }

    /// What is asked of Slurm may change while a campaign goes on.
    pub fn is_same_work(&self, other: &Self) -> bool {
        (&self.flags, &self.specs, &self.tasks) == (&other.flags, &other.specs, &other.tasks)
    }

    pub fn problems(&self) -> usize {
        self.tasks.iter().map(Vec::len).sum()
    }
}
