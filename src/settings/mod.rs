//! What a call, a handle or the environment says about how to find.

mod modes;
mod timing;
pub(crate) mod variables;

use std::hash::BuildHasher;
use std::time::Duration;

pub use modes::{Enforce, FindMode};
pub(crate) use timing::TimingOptions;

use crate::Tolerance;

/// Candidates in a Search, over all of a problem's solvers.
pub(crate) const DEFAULT_EVALS: u64 = 60;
const DEFAULT_VERIFY_MARGIN_PERCENT: u32 = 15;

/// Options for finding. Whatever is left unset falls through from the call to the handle, then
/// to the `FINDDB_*` variables, then to its default.
///
/// Make settings once and reuse them: a look-up only reads them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Settings {
    pub(crate) values: Values,
    /// A hash of the values, kept up to date so that a warm look-up need not compute it.
    identity: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Values {
    pub mode: Option<FindMode>,
    pub primitive_modes: Vec<(String, FindMode)>,
    pub enforce: Option<Enforce>,
    pub benchmarking: Option<bool>,
    pub enforcement: Option<bool>,
    pub only_solvers: Option<Vec<String>>,
    pub deterministic: Option<bool>,
    pub workspace_limit: Option<u64>,
    pub default_workspace: Option<u64>,
    pub evals: Option<u64>,
    pub patience: Option<u64>,
    pub time_limit: Option<Duration>,
    pub total_evals: Option<u64>,
    pub total_time_limit: Option<Duration>,
    pub background: Option<bool>,
    pub await_training: Option<bool>,
    pub seed: Option<u64>,
    pub verify_margin: Option<u32>,
    /// The bits of the absolute and the relative part.
    pub tolerance: Option<[u64; 2]>,
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(self, $name: $type) -> Self {
            self.changed(|values| values.$name = Some($name))
        }
    )*};
}

impl Settings {
    /// Settings with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// The find mode of every primitive that has none of its own in these settings.
        mode: FindMode;
        /// The enforce action.
        enforce: Enforce;
        /// The benchmarking flag. On, it stands for [`Enforce::Search`].
        benchmarking: bool;
        /// Off, the enforce action and the benchmarking flag are ignored and the mode applies.
        enforcement: bool;
        /// On, only solvers that give the same bits on every run may answer.
        deterministic: bool;
        /// The most bytes of workspace that an answer may need.
        workspace_limit: u64;
        /// The workspace to assume when there is no limit, cached from
        /// [`Request::default_workspace`](crate::db::Request::default_workspace).
        default_workspace: u64;
        /// How many candidates a Search measures, over all solvers. 60 unless set.
        evals: u64;
        /// Ends a Search after this many candidates in a row that do not beat the best.
        patience: u64;
        /// How long one call may measure. A Search that is cut short continues in a later call.
        time_limit: Duration;
        /// How many candidates the handle may measure in its life. Then it only looks up.
        total_evals: u64;
        /// How long the handle may measure in its life. Then it only looks up.
        total_time_limit: Duration;
        /// On, a look-up that would measure answers at once with a
        /// [provisional](crate::Answer::is_provisional) guess. A thread of the handle's measures,
        /// and later look-ups get its winner. A request that brings its own solvers, strategy or
        /// listener still measures in the call, and so do the actions that always measure.
        background: bool;
        /// On, Fast mode waits until its model is trained, so that the same stores always give
        /// the same prediction. Off, the nearest problems answer while a thread trains it.
        await_training: bool;
        /// The seed of a Search's random choices. 0 unless set.
        seed: u64;
        /// How many percent slower than recorded a winner may re-time in the TrustVerify modes.
        /// 15 unless set.
        verify_margin: u32;
    }

    /// The find mode of one primitive, such as [`Problem::CONV`](crate::Problem::CONV).
    #[must_use]
    pub fn mode_for(self, primitive: &str, mode: FindMode) -> Self {
        self.changed(|values| values.primitive_modes.insert(0, (primitive.to_owned(), mode)))
    }

    /// Lets only these solvers answer, each given by its name or its
    /// [number](crate::Solver::number). An empty list lifts the filter.
    #[must_use]
    pub fn only_solvers(self, solvers: impl IntoIterator<Item: ToString>) -> Self {
        let solvers = solvers.into_iter().map(|solver| solver.to_string()).collect();
        self.changed(|values| values.only_solvers = Some(solvers))
    }

    /// How far outputs may lie from the reference, in place of what type and size imply.
    #[must_use]
    pub fn tolerance(self, tolerance: Tolerance) -> Self {
        let bits = [tolerance.absolute, tolerance.relative].map(f64::to_bits);
        self.changed(|values| values.tolerance = Some(bits))
    }

    /// The workspace to allocate: the limit if set, else the cached default, else 0.
    pub fn selected_workspace(&self) -> u64 {
        self.values.workspace_bound().unwrap_or(0)
    }

    /// The action in force, given the benchmarking flag and whether enforcement is on.
    pub fn effective_enforce(&self) -> Enforce {
        let Values { enforce, benchmarking, enforcement, .. } = self.values;
        match (enforcement, enforce.unwrap_or_default(), benchmarking) {
            (Some(false), ..) => Enforce::None,
            (_, Enforce::None, Some(true)) => Enforce::Search,
            (_, enforce, _) => enforce,
        }
    }

    /// The mode in force for a primitive, given the enforce action.
    pub fn effective_mode(&self, primitive: &str) -> FindMode {
        if self.effective_enforce() != Enforce::None {
            return FindMode::Normal;
        }
        let mut own = self.values.primitive_modes.iter();
        let own = own.find(|(name, _)| name.eq_ignore_ascii_case(primitive));
        own.map(|(_, mode)| *mode).or(self.values.mode).unwrap_or_default()
    }

    /// These settings, with what they leave unset taken from `fallback`.
    #[must_use]
    pub fn or(&self, fallback: &Self) -> Self {
        let lower = &fallback.values;
        self.clone().changed(|upper| {
            if upper.mode.is_none() {
                upper.primitive_modes.extend(lower.primitive_modes.iter().cloned());
            }
            // The flag and the action are two ways to say one thing, so either hides both.
            if upper.enforce.is_none() && upper.benchmarking != Some(true) {
                upper.enforce = lower.enforce;
                upper.benchmarking = upper.benchmarking.or(lower.benchmarking);
            }
            macro_rules! inherit {
                ($($name:ident)*) => {$(
                    upper.$name = upper.$name.take().or_else(|| lower.$name.clone());
                )*};
            }
            inherit!(mode enforcement only_solvers deterministic workspace_limit default_workspace);
            inherit!(evals patience time_limit total_evals total_time_limit background);
            inherit!(await_training seed verify_margin tolerance);
        })
    }

    pub(crate) fn identity(&self) -> u64 {
        self.identity
    }

    fn changed(mut self, change: impl FnOnce(&mut Values)) -> Self {
        change(&mut self.values);
        let is_blank = self.values == Values::default();
        let hasher = foldhash::quality::FixedState::default();
        self.identity = if is_blank { 0 } else { hasher.hash_one(&self.values) };
        self
    }
}

impl Values {
    pub fn workspace_bound(&self) -> Option<u64> {
        self.workspace_limit.or(self.default_workspace)
    }

    /// Re-timed over recorded time from which a verification fails.
    pub fn verify_ratio(&self) -> f64 {
        1.0 + f64::from(self.verify_margin.unwrap_or(DEFAULT_VERIFY_MARGIN_PERCENT)) / 100.0
    }

    pub fn output_tolerance(&self) -> Option<Tolerance> {
        let [absolute, relative] = self.tolerance?.map(f64::from_bits);
        Some(Tolerance::new(absolute, relative))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_selected_workspace_is_the_limit_then_the_default_then_zero() {
        assert_eq!(Settings::new().selected_workspace(), 0);
        assert_eq!(Settings::new().default_workspace(8).selected_workspace(), 8);
        assert_eq!(Settings::new().workspace_limit(4).default_workspace(8).selected_workspace(), 4);
        assert_eq!(Settings::new().workspace_limit(0).default_workspace(8).selected_workspace(), 0);
    }

    #[test]
    fn a_primitives_mode_beats_the_general_one_only_within_a_layer() {
        let handle = Settings::new().mode(FindMode::Hybrid).mode_for("gemm", FindMode::Fast);
        assert_eq!(Settings::new().or(&handle).effective_mode("gemm"), FindMode::Fast);
        assert_eq!(Settings::new().or(&handle).effective_mode("conv"), FindMode::Hybrid);
        let call = Settings::new().mode(FindMode::TrustVerify);
        assert_eq!(call.or(&handle).effective_mode("gemm"), FindMode::TrustVerify);
    }

    #[test]
    fn the_nearer_layer_decides_between_flag_and_action() {
        let (flag, clean) =
            (Settings::new().benchmarking(true), Settings::new().enforce(Enforce::DbClean));
        let off = Settings::new().benchmarking(false);
        assert_eq!(flag.or(&clean).effective_enforce(), Enforce::Search);
        assert_eq!(clean.or(&flag).effective_enforce(), Enforce::DbClean);
        assert_eq!(off.or(&flag).effective_enforce(), Enforce::None);
        assert_eq!(off.or(&clean).effective_enforce(), Enforce::DbClean);
        let none = Settings::new().enforce(Enforce::None);
        assert_eq!(none.or(&flag).effective_enforce(), Enforce::None);
    }
}
