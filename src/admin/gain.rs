//! What tuning has brought: the default config's time over the winner's.

use crate::record::{Record, stored_text};
use crate::select::query::Query;
use crate::select::ranking::Ranking;
use crate::store::Depth;
use crate::{Request, Result};

impl Request<'_> {
    /// How many times as fast the stored winner is as its solver's default config.
    pub(crate) fn gain(&self) -> Result<Option<f64>> {
        let settings = self.effective_settings();
        let records = self.db.layers().records(self.problem.key(), Depth::Whole)?;
        Ok(over_default(&self.query(&settings)?, &records))
    }
}

fn over_default(query: &Query<'_>, records: &[Record]) -> Option<f64> {
    let ranking = Ranking::new(query, records);
    let (entry, winner) = (ranking.entries.first()?, ranking.winner()?.row?);
    // Times from another store or toolchain do not compare with the winner's.
    let mut groups = entry.groups.iter().map(|it| &it.group.timed);
    let timed = groups.find(|timed| timed.iter().any(|it| it.row.id == winner.id))?;
    let config = Some(stored_text(&entry.config_of(None)?));
    let default = timed.iter().find(|it| it.row.config == config)?.row;
    let has_competed = default.workspace <= query.workspace && !ranking.bars(default);
    Some(ratio(default.cost()?, winner.cost()?, has_competed))
}

/// A config that competed and lost can still show the lower time: it was within the winner's
/// noise, or the device had slowed down by the finals. That is no gain, but no loss either.
pub(crate) fn ratio(baseline_ms: f64, winner_ms: f64, has_competed: bool) -> f64 {
    (baseline_ms / winner_ms).max(if has_competed { 1.0 } else { 0.0 })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use crate::{Builder, DeviceChoice, Exhaustive, FindDb, Problem, Progress, Settings};
    use crate::{Solver, Solvers, Space};

    fn builder() -> Builder {
        FindDb::builder().ignore_environment().device(DeviceChoice::Cpu)
    }

    fn solvers<'a>(time_ms: impl Fn(usize) -> f64 + Send + Sync + 'a) -> Solvers<'a> {
        let solver = Solver::timed("s", move |_, config| Ok(time_ms(config.int("X")?)));
        Solvers::new().with(solver.space(Space::new().param("X", 0..5)))
    }

    fn problem() -> Problem {
        "op:n=1".parse().unwrap()
    }

    #[test]
    fn a_device_that_slows_down_for_the_finals_shows_no_loss() {
        // The first default is timed again in the finals. The second is too far behind for that.
        for (default_ms, gain) in [(108.0, 1.125), (130.0, 1.0)] {
            let (db, problem) = (builder().in_memory().open().unwrap(), problem());
            let is_hot = AtomicBool::new(false);
            let heat = || if is_hot.load(Ordering::Relaxed) { 1.5 } else { 1.0 };
            let solvers = solvers(|x| [default_ms, 99.0, 98.0, 97.0, 96.0][x] * heat());
            let listener = |it: Progress<'_>| is_hot.store(it.measured == 5, Ordering::Relaxed);
            let request = db.request(&problem).among(&solvers).on_progress(&listener);
            assert_eq!(request.strategy(&Exhaustive).search().unwrap().time_ms(), Some(144.0));
            assert_eq!(request.gain().unwrap(), Some(gain));
        }
    }

    #[test]
    fn a_default_that_may_not_answer_shows_what_that_costs() {
        let (db, problem) = (builder().in_memory().open().unwrap(), problem());
        let solver = Solver::timed("s", |_, config| Ok(1.0 + config.int::<u32>("X")? as f64))
            .space(Space::new().param("X", 0..2))
            .workspace(|_, config| Ok(1 - config.int::<u64>("X")?));
        let (solvers, lean) = (Solvers::new().with(solver), Settings::new().workspace_limit(0));
        let request = db.request(&problem).among(&solvers);
        request.search().unwrap();
        assert_eq!(request.with(&lean).gain().unwrap(), Some(0.5));
    }

    #[test]
    fn a_shipped_winner_is_compared_with_the_shipped_default() {
        let (folder, problem) = (tempfile::tempdir().unwrap(), problem());
        let [system, user] = ["system.db", "user.db"].map(|name| folder.path().join(name));
        let (there, here) = (solvers(|x| [4.0, 2.0, 3.0, 3.0, 3.0][x]), solvers(|_| 8.0));
        builder().store(&system).open().unwrap().request(&problem).among(&there).search().unwrap();
        builder().store(&user).open().unwrap().find_among(&problem, &here).unwrap();
        let db = builder().store(&user).system_store(&system).open().unwrap();
        assert_eq!(db.request(&problem).among(&here).gain().unwrap(), Some(2.0));
    }
}
