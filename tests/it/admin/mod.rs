//! `db-admin`, on stores that a host has filled with known times.

mod explain;
mod fleet;
mod hosts;
mod inspect;
mod misses;
mod names;
mod prune;
mod recover;
mod released;
mod report;
mod rules;
mod runner_up;
mod undo;
mod versions;
mod whole_stores;

use finddb::{
    Answer, DeviceChoice, Failure, FailureKind, FindDb, Problem, Settings, Solver, Solvers, Space,
};
use serde_json::Value;

use crate::support::{Ended, Sandbox};

const SMALL: &str = "blur:size=1";
const LARGE: &str = "blur:size=100";
const OTHER: &str = "sum:size=1";
const GEMM: &str = "gemm-NN-24x16x32-FP32";

/// | Candidate | ms | Workspace |
/// |---|---|---|
/// | `tiled` `TILE=8` | 1 | 800 |
/// | `tiled` `TILE=2` | 2 | 200 |
/// | `racy`, not deterministic | 3 | 0 |
/// | `tiled` `TILE=1`, the default | 4 | 100 |
/// | `plain` | 5 | 0 |
/// | `tiled` `TILE=4` | fails | 400 |
fn solvers() -> Solvers<'static> {
    let tiled = Solver::timed("tiled", |_, config| match config.int::<u32>("TILE")? {
        1 => Ok(4.0),
        2 => Ok(2.0),
        4 => Err(Failure::new(FailureKind::Limit, "too many registers")),
        _ => Ok(1.0),
    });
    let tiled = tiled
        .deterministic(true)
        .space(Space::new().param("TILE", [1, 2, 4, 8]))
        .workspace(|_, config| Ok(config.int::<u64>("TILE")? * 100));
    [tiled, fixed("racy", 3.0).deterministic(false), fixed("plain", 5.0)].into_iter().collect()
}

fn fixed(name: &str, ms: f64) -> Solver<'static> {
    Solver::timed(name, move |_, _| Ok(ms)).deterministic(true)
}

fn problem(key: &str) -> Problem {
    key.parse().unwrap()
}

/// A sandbox whose user store holds a Search of [`SMALL`], [`LARGE`] and [`OTHER`].
fn tuned() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.search("user.db", solvers(), &[SMALL, LARGE, OTHER]);
    sandbox
}

/// One field of every line, as text with a space between.
fn column(lines: &[Value], field: &str) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    lines.iter().map(|line| text(&line[field])).collect::<Vec<_>>().join(" ")
}

/// A table's lines, with one space between the words.
fn squeezed(table: &str) -> Vec<String> {
    table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

impl Sandbox {
    fn host(&self, store: &str, solvers: Solvers<'static>) -> FindDb {
        let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu);
        builder.store(self.path(store)).solvers(solvers).open().unwrap()
    }

    fn search(&self, store: &str, solvers: Solvers<'static>, keys: &[&str]) {
        let db = self.host(store, solvers);
        keys.iter().for_each(|key| drop(db.request(&problem(key)).search().unwrap()));
    }

    /// What a host that starts now is told.
    fn answer(&self, key: &str, settings: &Settings) -> Answer {
        self.host("user.db", solvers()).scoped(settings).find(&problem(key)).unwrap()
    }

    /// The winner that a host is given, as `solver config`.
    fn winner(&self, key: &str) -> String {
        let answer = self.answer(key, &Settings::new());
        format!("{} {}", answer.solver(), answer.config()).trim_end().to_owned()
    }

    /// Runs `db-admin` with the words of `line`.
    fn admin(&self, line: &str) -> Ended {
        self.run(&Vec::from_iter(["db-admin"].into_iter().chain(line.split_whitespace())))
    }

    #[track_caller]
    fn admin_json(&self, line: &str) -> Vec<Value> {
        self.admin(&format!("{line} --json")).expect(0).lines()
    }

    #[track_caller]
    fn admin_refuses(&self, line: &str, message: &str) {
        let stderr = self.admin(line).expect(2).stderr;
        assert!(stderr.contains(message), "{line}: {stderr}");
    }

    #[track_caller]
    fn digest(&self, store: &str) -> String {
        column(&self.admin_json(&format!("digest {store}")), "digest")
    }
}
