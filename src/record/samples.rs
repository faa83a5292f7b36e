//! Random histories of one problem, for property tests.

use std::sync::Arc;

use fastrand::Rng;

use super::{
    Decided, Decision, Finalist, Measurement, Retraction, RetractionReason, RowId, Rows, Rule,
    RuleKind, Terms, Verdict,
};
use crate::{FailureKind, Target};

pub(crate) const SOLVERS: [&str; 3] = ["a", "b", "c"];
/// The number of configs, which are `n=0`, `n=1` and so on.
pub(crate) const CONFIGS: i64 = 12;

/// One writer, whose rows have ids of their own.
pub(crate) struct Writer {
    pub random: Rng,
    last: RowId,
    imports: bool,
    /// Each oddity has a chance of one in `rarity`: another target, an old fingerprint, a failure
    /// or a missing config.
    rarity: u32,
}

impl Writer {
    pub fn new(seed: u64, rarity: u32) -> Self {
        let mut random = Rng::with_seed(seed);
        let imports = random.u32(..rarity) == 0;
        Self { last: RowId { run: random.u64(..), seq: 0 }, imports, random, rarity }
    }

    pub fn home() -> Target {
        Target::new("gfx90a", 104, "new")
    }

    pub fn measurements(&mut self, count: usize) -> Rows {
        let measurements = (0..count).map(|_| self.measurement()).collect();
        Rows { measurements, ..Rows::default() }
    }

    /// A verdict on some of the rows, a ban or a pin, or the retraction of some rows.
    pub fn decision(&mut self, seen: &Rows) -> Rows {
        let decision = match self.random.u32(..4) {
            0 => Decision::Rule(self.rule()),
            1 => self.retraction(seen),
            _ => self.verdict(seen),
        };
        let decisions = vec![Decided::new(self.next_id(), Some(1), decision)];
        Rows { decisions, ..Rows::default() }
    }

    fn next_id(&mut self) -> RowId {
        self.last.seq += 1;
        self.last
    }

    fn rarely(&mut self) -> bool {
        self.random.u32(..self.rarity) == 0
    }

    fn target(&mut self) -> Target {
        let others = [("gfx90a", 104, "old"), ("gfx90a", 0, ""), ("gfx942", 304, "new")];
        let (arch, units, toolchain) = others[self.random.usize(..others.len())];
        let target = if self.rarely() { Target::new(arch, units, toolchain) } else { Self::home() };
        let product = if self.rarely() { ["MI210", "MI250"][self.random.usize(..2)] } else { "" };
        Target { product: product.into(), ..target }
    }

    /// Half the writers are of format 1, and write no terms.
    fn terms(&mut self) -> Option<Arc<Terms>> {
        let terms = Terms {
            reference: Some(self.rarely().into()),
            tolerance: self.rarely().then(|| (self.random.u8(..3).into(), 0.0)),
            errors: Some((self.random.u8(..3).into(), 1.0)),
            inconclusive: (self.rarely() && self.random.bool()).then_some(true),
            same_bits: self.random.bool().then(|| !self.rarely()),
            ..Terms::default()
        };
        terms.stored().filter(|_| !self.imports && self.last.run.is_multiple_of(2))
    }

    fn measurement(&mut self) -> Measurement {
        let n = self.random.i64(..).rem_euclid(CONFIGS);
        let failure =
            self.random.choice(FailureKind::NAMED.map(|it| it.0)).filter(|_| self.rarely());
        let has_time = failure.is_none() && !(self.imports && self.rarely());
        // There are few distinct times, so that ties occur. Zero is among them.
        let time_ms = has_time.then(|| f64::from(self.random.u32(..40)) / 4.0);
        let samples = if self.imports { 0 } else { self.random.usize(1..4) };
        Measurement {
            id: self.next_id(),
            target: Arc::new(self.target()),
            solver: SOLVERS[self.random.usize(..SOLVERS.len())].into(),
            fingerprint: if self.imports { 0 } else { 1 + u64::from(self.rarely()) },
            config: (!(self.imports && self.rarely())).then(|| format!("n={n}").into()),
            time_ms,
            samples: time_ms.map_or_else(Vec::new, |ms| vec![ms as f32; samples]),
            workspace: if self.rarely() { 0 } else { n as u64 % 4 * 100 },
            checked: self.random.bool(),
            deterministic: !self.rarely(),
            imported: self.imports,
            failure,
            note: failure.map(|kind| kind.name().into()),
            date: Some(self.random.i64(0..9)),
            terms: self.terms(),
        }
    }

    fn rule(&mut self) -> Rule {
        Rule {
            kind: if self.random.bool() { RuleKind::Ban } else { RuleKind::Pin },
            device: self.random.bool().then(|| self.target()),
            solver: SOLVERS[self.random.usize(..SOLVERS.len())].into(),
            config: self.random.bool().then(|| format!("n={}", self.random.i64(0..CONFIGS))),
            reason: String::new(),
        }
    }

    fn retraction(&mut self, seen: &Rows) -> Decision {
        let decisions = seen.decisions.iter();
        let decisions = decisions.filter(|row| !matches!(row.decision, Decision::Retraction(_)));
        let ids = seen.measurements.iter().map(|row| row.id).chain(decisions.map(|row| row.id));
        let rows = ids.filter(|_| self.random.u32(..4) == 0).collect();
        Decision::Retraction(Retraction { reason: RetractionReason::Prune, rows })
    }

    fn verdict(&mut self, seen: &Rows) -> Decision {
        let finalist =
            |row: &Measurement| Some(Finalist { row: row.id, rank_ms: row.usable_time()? });
        let mut finalists =
            self.random.choose_multiple(seen.measurements.iter().filter_map(finalist), 3);
        finalists.sort_by(|a, b| a.rank_ms.total_cmp(&b.rank_ms));
        Decision::Verdict(Verdict { target: Self::home(), finalists, searches: Vec::new() })
    }
}
