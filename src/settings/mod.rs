//! What a call, a handle or the environment says about how to find.

mod modes;
mod table;
mod timing;
pub(crate) mod variables;

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

pub use modes::{Enforce, FindMode};
pub(crate) use table::Values;
pub(crate) use timing::{InModel, TimingOptions};

use crate::problem::SizeRange;

/// A Search measures this many candidates by default, over all of a problem's solvers.
pub(crate) const DEFAULT_EVALS: u64 = 60;
const DEFAULT_VERIFY_MARGIN_PERCENT: u32 = 15;

/// Options for finding. Whatever is left unset falls through from the call to the handle, then
/// to the `FINDDB_*` variables, then to its default.
///
/// Make settings once and reuse them: a look-up only reads them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub(crate) values: Values,
    /// A hash of the values, kept up to date so that a warm look-up need not compute it.
    identity: u64,
}

impl Eq for Settings {}

impl Settings {
    /// Settings with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The find mode of one primitive, such as [`Problem::CONV`](crate::Problem::CONV).
    #[must_use]
    pub fn mode_for(self, primitive: &str, mode: FindMode) -> Self {
        self.changed(|values| values.primitive_modes.insert(0, (primitive.to_owned(), mode)))
    }

    /// Declares that a field varies over these sizes: `m`, `n`, `k` or `batch` of a GEMM, `batch` of
    /// a convolution, or a whole number of a host's problem. A Search of any one size then tunes
    /// the range, after which every size in it is a hit. The solvers must be able to run any size
    /// that they are given. Of several ranges, the first that holds a problem counts.
    #[must_use]
    pub fn range(self, field: &str, sizes: RangeInclusive<u32>) -> Self {
        let range = SizeRange { field: field.into(), first: *sizes.start(), last: *sizes.end() };
        self.changed(|values| values.ranges.get_or_insert_default().push(range))
    }

    /// Reads ranges with `;` between them. An empty text lifts those of the handle. No variable
    /// does this, since only a host knows whether its solvers follow the problem.
    fn with_ranges(self, text: &str) -> crate::Result<Self> {
        let ranges = text.split(';').filter(|it| !it.trim().is_empty()).map(str::parse);
        let ranges = ranges.collect::<crate::Result<_>>()?;
        Ok(self.changed(|values| values.ranges = Some(ranges)))
    }

    /// The workspace to allocate: the limit if set, else the cached default, else 0.
    pub fn selected_workspace(&self) -> u64 {
        self.values.workspace_bound().unwrap_or(0)
    }

    /// The workspace limit and the cached default workspace, where they are set.
    pub fn workspace_sizes(&self) -> (Option<u64>, Option<u64>) {
        (self.values.workspace_limit, self.values.default_workspace)
    }

    /// Whether the benchmarking flag is on.
    pub fn is_benchmarking(&self) -> bool {
        self.values.benchmarking == Some(true)
    }

    /// Whether [`background`](Self::background) is on.
    pub fn is_background(&self) -> bool {
        self.values.background == Some(true)
    }

    /// The list that [`only_solvers`](Self::only_solvers) has set. It is empty if all may answer.
    pub fn listed_solvers(&self) -> &[String] {
        self.values.only_solvers.as_deref().unwrap_or_default()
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
        let mut lower = fallback.values.clone();
        self.clone().changed(|upper| {
            if upper.mode.is_none() {
                upper.primitive_modes.append(&mut lower.primitive_modes);
            }
            // The flag and the action are two ways to say one thing, so either hides both.
            if upper.enforce.is_some() || upper.benchmarking == Some(true) {
                (lower.enforce, lower.benchmarking) = (None, None);
            }
            upper.inherit(lower);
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

    /// A verification fails once the new time is this many times the recorded one.
    pub fn verify_ratio(&self) -> f64 {
        1.0 + f64::from(self.verify_margin.unwrap_or(DEFAULT_VERIFY_MARGIN_PERCENT)) / 100.0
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
