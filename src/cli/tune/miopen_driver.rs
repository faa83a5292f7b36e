//! Has MIOpenDriver tune each problem in a private db directory, whose files are then imported.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::lanes::Lane;
use crate::cli::output::figure;
use crate::cli::results::{Outcome, TuneSession};
use crate::cli::{Globals, progress};
use crate::error::invalid;
use crate::formats::results::import::{Importer, Options};
use crate::hash::stable_hash;
use crate::os::paths;
use crate::record::{Decision, FinishedSearch, Verdict};
use crate::runner::program;
use crate::store::Depth;
use crate::{Answer, DeviceChoice, Error, FindMode, Problem, Settings, Solvers, Target};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(4 * 3600);
const USER_FILES: [&str; 3] = [".ufdb.txt", ".udb.txt", ".udb"];
const CACHE_VARIABLE: &str = "MIOPEN_CUSTOM_CACHE_DIR";

pub(super) struct Driver<'g> {
    globals: &'g Globals,
    program: PathBuf,
    fingerprint: u64,
    /// Holds each GPU's cache of kernels, which is an SQLite file and so must stay off NFS.
    scratch: TempDir,
}

impl<'g> Driver<'g> {
    pub fn new(globals: &'g Globals, name: &Path) -> Result<Self> {
        let program = program::locate(name, ".".as_ref()).context("--miopen-driver")?;
        let content = fs::read(&program).with_context(|| program.display().to_string())?;
        let scratch = TempDir::with_prefix("finddb-miopen-").context("no temporary directory")?;
        Ok(Self { globals, program, fingerprint: stable_hash([content]) as u64, scratch })
    }

    /// A driver that fails costs one problem. Only trouble with the store ends the run.
    pub fn tune(
        &self,
        lane: &Lane,
        session: &TuneSession<'_>,
        problem: &Problem,
    ) -> Result<Outcome> {
        session.bar.start(problem);
        let (answer, measured) = match self.stored(lane, problem)? {
            Some(answer) => (Ok(answer), 0),
            None => match self.measure(lane, session, problem) {
                Ok((answer, measured)) => (Ok(answer), measured),
                Err(error @ Error::Store { .. }) => return Err(error.into()),
                Err(error @ Error::NoAnswer { .. }) => (Err(error), 0),
                Err(error) => {
                    let (problem, reason) = (problem.key().to_owned(), error.to_string());
                    (Err(Error::NoAnswer { problem, reason }), 0)
                }
            },
        };
        if let (Err(error), false) = (&answer, session.is_interrupted()) {
            progress::note(error);
        }
        session.bar.advance(answer.as_ref().ok().filter(|_| measured > 0).map(|answer| {
            format!("{problem}: {}, {} ms", answer.solver(), figure(answer.time_ms()))
        }));
        Ok(Outcome::new(problem, answer, measured))
    }

    /// What a verdict says of a problem that this driver has tuned on this kind of device. The
    /// verdict's own target is the one that MIOpen named in its files.
    fn terms(&self, lane: &Lane) -> FinishedSearch {
        FinishedSearch {
            solver: "MIOpenDriver".to_owned(),
            fingerprint: self.fingerprint,
            space: stable_hash([lane.db.device().target.device_name()]) as u64,
            workspace: u64::MAX,
            evals: u64::MAX,
            patience: u64::MAX,
            results: 0,
        }
    }

    fn stored(&self, lane: &Lane, problem: &Problem) -> Result<Option<Answer>> {
        let terms = self.terms(lane);
        let verdicts = lane.db.layers().user.record(problem.key(), Depth::Whole)?.verdicts;
        let ours = verdicts.iter().find(|(_, verdict)| verdict.searches.contains(&terms));
        Ok(ours.and_then(|(_, verdict)| self.look_up(lane, problem, &verdict.target).ok()))
    }

    fn measure(
        &self,
        lane: &Lane,
        session: &TuneSession<'_>,
        problem: &Problem,
    ) -> crate::Result<(Answer, usize)> {
        if session.is_interrupted() {
            return Err(invalid!("the run was interrupted"));
        }
        let folder = TempDir::new_in(&self.scratch).map_err(|error| invalid!("{error}"))?;
        let mut command = Command::new(&self.program);
        command.args(problem.driver_arguments()?).args(["-V", "0", "-i", "1", "-t", "1"]);
        command.env("MIOPEN_USER_DB_PATH", folder.path());
        command.env("MIOPEN_FIND_MODE", "NORMAL").env("MIOPEN_FIND_ENFORCE", "SEARCH");
        if paths::variable(CACHE_VARIABLE).is_none() {
            command.env(CACHE_VARIABLE, self.scratch.path().join(format!("cache-{}", lane.number)));
        }
        let ran = lane.stage.run(&mut command, DEFAULT_TIMEOUT, session.interruption());
        ran.map_err(|failure| invalid!("{failure}"))?;

        let summaries = read_user_files(folder.path())?.store(&lane.db.layers().user)?;
        let target = summaries.iter().find_map(|summary| summary.targets.first().cloned());
        let target = target.ok_or_else(|| invalid!("MIOpenDriver left no result in its files"))?;
        let answer = self.look_up(lane, problem, &target)?;
        let verdict = Verdict { target, finalists: Vec::new(), searches: vec![self.terms(lane)] };
        lane.db.layers().decide(problem.key(), [Decision::Verdict(verdict)])?;
        Ok((answer, summaries.iter().map(|summary| summary.entries as usize).sum()))
    }

    /// Another tool's solvers answer only on a recorded target.
    fn look_up(&self, lane: &Lane, problem: &Problem, target: &Target) -> crate::Result<Answer> {
        let settings = Settings::new().enforcement(false).mode(FindMode::Hybrid);
        let builder = self.globals.builder().device(DeviceChoice::Recorded(target.device_name()));
        let builder = builder.solvers(Solvers::new()).settings(settings.or(lane.db.settings()));
        builder.open()?.find(problem)
    }
}

fn read_user_files(folder: &Path) -> crate::Result<Importer> {
    let mut importer = Importer::new(Options::default())?;
    let entries =
        fs::read_dir(folder).map_err(|error| invalid!("{}: {error}", folder.display()))?;
    for entry in entries.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let has_content = entry.metadata().is_ok_and(|it| it.len() > 0);
        if has_content && USER_FILES.iter().any(|suffix| name.ends_with(suffix)) {
            let file = File::open(entry.path()).map_err(|error| invalid!("{name}: {error}"))?;
            importer = importer.read(&name, file)?;
        }
    }
    Ok(importer)
}
