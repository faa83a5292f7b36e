//! `finddb run`. The flags become variables, and the Python package starts the program.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{Globals, Status};

#[derive(Args)]
#[command(
    after_help = "The exit status is the program's. FINDDB_* variables apply to it as usual."
)]
pub(super) struct Run {
    /// Start each kernel with a guess, and tune it a little at a time on later calls
    #[arg(long)]
    background: bool,
    /// Take winners and compiled kernels from this folder. It holds code, so it must be trusted
    #[arg(long, value_name = "DIR")]
    bundle: Option<PathBuf>,
    /// Put the winners and compiled kernels that the program uses into this folder
    #[arg(long, value_name = "DIR")]
    save_bundle: Option<PathBuf>,
    /// The program and its arguments, such as `python train.py` or `torchrun train.py`
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

impl Run {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        ensure!(globals.device.is_none(), "`run` takes no --device: a kernel's arguments show it");
        if let Some(folder) = &self.bundle {
            ensure!(folder.is_dir(), "the bundle {} is not a folder", folder.display());
        }
        let python = self.python();
        let mut command = Command::new(&python);
        command.args(["-m", "finddb.triton._run"]).args(&self.program);
        let paths = [
            ("FINDDB_DB", &globals.db),
            ("FINDDB_SHARED_DIR", &globals.shared_dir),
            ("FINDDB_BUNDLE", &self.bundle),
            ("FINDDB_SAVE_BUNDLE", &self.save_bundle),
        ];
        // The program may change its directory.
        for (name, path) in paths {
            if let Some(path) = path {
                command.env(name, absolute(path)?);
            }
        }
        if !globals.system_db.is_empty() {
            let stores = globals.system_db.iter().map(absolute).collect::<Result<Vec<_>, _>>()?;
            command.env("FINDDB_SYSTEM_DB", std::env::join_paths(stores)?);
        }
        let switches = [
            ("FINDDB_STRICT", globals.strict),
            ("FINDDB_BACKGROUND", self.background),
            ("FINDDB_QUIET", globals.quiet),
        ];
        command.envs(switches.iter().filter(|it| it.1).map(|it| (it.0, "1")));
        Err(command.exec()).with_context(|| {
            format!("`run` needs a Python with the finddb package, and {python:?} did not start")
        })
    }

    /// The interpreter that has the package: the one that runs this command, or else the program's.
    fn python(&self) -> OsString {
        let is_python = |program: &&OsString| {
            Path::new(program)
                .file_name()
                .is_some_and(|it| it.to_string_lossy().starts_with("python"))
        };
        let programs = self.program.first().filter(is_python).cloned();
        std::env::var_os("FINDDB_PYTHON").or(programs).unwrap_or("python3".into())
    }
}
