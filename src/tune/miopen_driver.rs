//! Has MIOpenDriver tune each problem in a private db directory, whose files are then imported.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::gpus::Participant;
use super::session::TuneSession;
use super::{Event, Outcome};
use crate::error::{Result, invalid};
use crate::formats::results::import::{Importer, Options};
use crate::hash::stable_hash;
use crate::os::paths;
use crate::os::temporary;
use crate::record::{Decision, FinishedSearch, Verdict};
use crate::store::Depth;
use crate::{Answer, Builder, DeviceChoice, Error, FindMode, Problem, Settings, Solvers, Target};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(4 * 3600);
const USER_FILES: [&str; 3] = [".ufdb.txt", ".udb.txt", ".udb"];
const ENFORCE_VARIABLE: &str = "MIOPEN_FIND_ENFORCE";
const CACHE_VARIABLE: &str = "MIOPEN_CUSTOM_CACHE_DIR";

pub(super) struct Driver<'g> {
    builder: &'g Builder,
    program: PathBuf,
    fingerprint: u64,
    /// Holds each GPU's cache of kernels, which is an SQLite file and so must stay off NFS.
    scratch: TempDir,
}

impl<'g> Driver<'g> {
    pub fn new(builder: &'g Builder, program: &Path) -> Result<Self> {
        let content =
            fs::read(program).map_err(|error| invalid!("{}: {error}", program.display()))?;
        let scratch = temporary::listed(|| TempDir::with_prefix("finddb-miopen-"));
        let scratch = scratch.map_err(|error| invalid!("no temporary directory: {error}"))?;
        Ok(Self {
            builder,
            program: program.into(),
            fingerprint: stable_hash([content]) as u64,
            scratch,
        })
    }

    /// A driver that fails costs one problem. Only an error of the store ends the run.
    pub fn tune(
        &self,
        gpu: &Participant,
        session: &TuneSession<'_>,
        problem: &Problem,
    ) -> Result<Outcome> {
        (session.listener)(Event::TurnStarted(problem));
        let (answer, measured) = match self.stored(gpu, problem)? {
            Some(answer) => (Ok(answer), 0),
            None => match self.measure(gpu, session, problem) {
                Ok((answer, measured)) => (Ok(answer), measured),
                Err(error @ Error::Store { .. }) => return Err(error),
                Err(error @ Error::NoAnswer { .. }) => (Err(error), 0),
                Err(error) => {
                    let (problem, reason) = (problem.key().to_owned(), error.to_string());
                    (Err(Error::NoAnswer { problem, reason }), 0)
                }
            },
        };
        let outcome = Outcome {
            problem: problem.clone(),
            answer,
            measured,
            gain: None,
            boundaries: Vec::new(),
        };
        (session.listener)(Event::TurnEnded(&outcome));
        Ok(outcome)
    }

    /// What a verdict says of a problem that this driver has tuned on this kind of device. The
    /// verdict's own target is the one that MIOpen named in its files.
    fn terms(&self, gpu: &Participant) -> FinishedSearch {
        FinishedSearch {
            solver: "MIOpenDriver".to_owned(),
            fingerprint: self.fingerprint,
            space: stable_hash([gpu.db.device().target.device_name()]) as u64,
            workspace: u64::MAX,
            evals: u64::MAX,
            patience: u64::MAX,
            results: 0,
        }
    }

    fn stored(&self, gpu: &Participant, problem: &Problem) -> Result<Option<Answer>> {
        let terms = self.terms(gpu);
        let verdicts = gpu.db.layers().user.record(problem.key(), Depth::Whole)?.verdicts;
        let ours = verdicts.iter().find(|(_, verdict)| verdict.searches.contains(&terms));
        Ok(ours.and_then(|(_, verdict)| self.look_up(gpu, problem, &verdict.target).ok()))
    }

    fn measure(
        &self,
        gpu: &Participant,
        session: &TuneSession<'_>,
        problem: &Problem,
    ) -> Result<(Answer, usize)> {
        if session.is_cancelled() {
            return Err(invalid!("the run was interrupted"));
        }
        let folder = TempDir::new_in(&self.scratch).map_err(|error| invalid!("{error}"))?;
        let mut command = Command::new(&self.program);
        command.args(problem.driver_arguments()?).args(["-V", "0", "-i", "1", "-t", "1"]);
        command.env("MIOPEN_USER_DB_PATH", folder.path());
        command.env("MIOPEN_FIND_MODE", "NORMAL").env(ENFORCE_VARIABLE, enforcement());
        if paths::variable(CACHE_VARIABLE).is_none() {
            command.env(CACHE_VARIABLE, self.scratch.path().join(format!("cache-{}", gpu.number)));
        }
        let ran = gpu.programs.run(&mut command, DEFAULT_TIMEOUT, session.cancel);
        ran.map_err(|failure| invalid!("{failure}"))?;

        let summaries = read_user_files(folder.path())?.store(&gpu.db.layers().user)?;
        let target = summaries.iter().find_map(|summary| summary.targets.first().cloned());
        let target = target.ok_or_else(|| invalid!("MIOpenDriver left no result in its files"))?;
        let answer = self.look_up(gpu, problem, &target)?;
        let verdict = Verdict { target, finalists: Vec::new(), searches: vec![self.terms(gpu)] };
        gpu.db.layers().decide(problem.key(), [Decision::Verdict(verdict)])?;
        Ok((answer, summaries.iter().map(|summary| summary.entries as usize).sum()))
    }

    /// Another tool's solvers answer only on a recorded target.
    fn look_up(&self, gpu: &Participant, problem: &Problem, target: &Target) -> Result<Answer> {
        let settings = Settings::new().enforcement(false).mode(FindMode::Hybrid);
        let builder = self.builder.clone().device(DeviceChoice::Recorded(target.device_name()));
        let builder = builder.solvers(Solvers::new()).settings(settings.or(gpu.db.settings()));
        builder.open()?.find(&problem.as_miopen_files_it())
    }
}

/// Under `SEARCH`, a config in MIOpen's system perf-db prevents the search, so that value is used
/// only if the user has asked for it.
fn enforcement() -> &'static str {
    let given = std::env::var(ENFORCE_VARIABLE).unwrap_or_default().to_ascii_uppercase();
    if matches!(given.trim(), "SEARCH" | "3") { "SEARCH" } else { "SEARCH_DB_UPDATE" }
}

fn read_user_files(folder: &Path) -> Result<Importer> {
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
