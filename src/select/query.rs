//! One request's filters: which solvers and configs may answer it.

use std::time::Duration;

use crate::error::invalid;
use crate::record::{Measurement, Record, RowId, Rule, RuleKind, Terms, finite, stored_text};
use crate::settings::InModel;
use crate::solver::Candidate;
use crate::space::Sampler;
use crate::{
    Backend, Config, Device, Harness, Problem, Result, Settings, Solver, Solvers, Space, Target,
};

/// The most configs that are scanned for one that fits, or for the largest workspace. The limit
/// bounds the cost of a look-up in a huge space.
const MAX_CONFIGS_SCANNED: usize = 4096;

#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub problem: &'a Problem,
    pub device: &'a Device,
    pub solvers: &'a Solvers<'a>,
    pub settings: &'a Settings,
    /// The most workspace that an answer may need.
    pub workspace: u64,
    pub deterministic: bool,
    /// Where new rows are filed. It is the device's own target, except for closures that run on
    /// the CPU beside a GPU, and for problems that `in_model` covers.
    pub target: &'a Target,
    pub in_model: Option<&'a InModel>,
    /// Only rows whose toolchain contains each of these texts may answer.
    pub toolchain: &'a [String],
    /// How long one run of a GPU solver may take.
    pub kernel_time_limit: Option<Duration>,
    /// An id from when the call got the right to measure. Later rows of that run are the call's.
    pub measuring_since: Option<RowId>,
    /// Candidates whose check was inconclusive are not to be tried again by this call.
    pub accepts_inconclusive: bool,
}

/// Why a solver may not answer a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exclusion {
    Inapplicable,
    Unlisted,
    Nondeterministic,
}

impl<'a> Query<'a> {
    pub fn new(
        problem: &'a Problem,
        device: &'a Device,
        solvers: &'a Solvers<'a>,
        settings: &'a Settings,
    ) -> Self {
        let values = &settings.values;
        // The default workspace covers every config that fits in memory, so free memory is an
        // equivalent limit, and is cheaper to compute.
        let workspace = values.workspace_bound().unwrap_or_else(|| room(problem, device));
        let deterministic = values.deterministic == Some(true) || problem.wants_determinism();
        Self {
            problem,
            device,
            solvers,
            settings,
            workspace,
            deterministic,
            target: &device.target,
            in_model: None,
            toolchain: &[],
            kernel_time_limit: None,
            measuring_since: None,
            accepts_inconclusive: false,
        }
    }

    /// The same request for another problem.
    pub fn about(&self, problem: &'a Problem) -> Self {
        let workspace = Self::new(problem, self.device, self.solvers, self.settings).workspace;
        Self { problem, workspace, ..*self }.filed()
    }

    /// Takes the target that says how the problem is timed.
    pub fn filed(self) -> Self {
        match self.in_model {
            Some(it) if it.covers(self.problem) => Self { target: &it.target, ..self },
            Some(_) => Self { target: &self.device.target, ..self },
            None => self,
        }
    }

    pub fn exclusion(&self, solver: &Solver<'_>) -> Option<Exclusion> {
        if !solver.is_applicable(self.problem, self.device) {
            Some(Exclusion::Inapplicable)
        } else if !self.lists(solver.name()) {
            Some(Exclusion::Unlisted)
        } else {
            (self.deterministic && !solver.is_deterministic())
                .then_some(Exclusion::Nondeterministic)
        }
    }

    /// Whether the `only_solvers` setting is empty or names this solver.
    pub fn lists(&self, name: &str) -> bool {
        let only = self.settings.listed_solvers();
        only.is_empty() || only.iter().any(|entry| Solver::is_called(name, entry))
    }

    /// Whether rows of unregistered solvers may answer. They may only on a recorded device, where
    /// no solver has to run.
    pub fn admits_unregistered(&self) -> bool {
        self.device.backend == Backend::Recorded
    }

    /// Whether a row was measured on this kind of device. An unknown count of compute units matches
    /// any count.
    pub fn is_same_device(&self, target: &Target) -> bool {
        self.own_target_for(target).is_same_device(target)
    }

    /// Whether a row is from this kind of device, and from the toolchain that was asked for.
    pub fn takes(&self, target: &Target) -> bool {
        self.is_same_device(target) && target.is_named_by(self.toolchain)
    }

    /// Whether a row was measured on the same architecture with another number of compute units.
    pub fn is_sibling(&self, target: &Target) -> bool {
        self.target.arch == target.arch && !self.is_same_device(target)
    }

    /// Returns the target to compare a row's with. Format 1 filed every closure under the handle's
    /// device, and named no product.
    fn own_target_for(&self, target: &Target) -> &'a Target {
        let is_former = target.product.is_empty() && target.arch != self.target.arch;
        if is_former { &self.device.target } else { self.target }
    }

    pub fn is_other_product(&self, row: &Measurement) -> bool {
        self.target.has_other_product(&row.target)
    }

    /// Whether any of the rows was measured on this very product, or may have been.
    pub fn has_own_rows(&self, records: &[Record]) -> bool {
        let mut rows = records.iter().flat_map(|record| &record.measurements);
        rows.any(|row| {
            !row.imported && self.is_same_device(&row.target) && !self.is_other_product(row)
        })
    }

    /// The request's own tolerance, as a row stores it.
    pub fn stored_tolerance(&self) -> Option<(f64, f64)> {
        self.settings.values.tolerance.map(|it| finite((it.absolute, it.relative)))
    }

    /// Whether the row's output was judged under another tolerance than the request's. A row of
    /// format 1 does not say.
    pub fn has_other_tolerance(&self, row: &Measurement) -> bool {
        let Terms { reference, tolerance, .. } = *row.terms();
        row.has_verdict() && reference.is_some() && tolerance != self.stored_tolerance()
    }

    /// Whether a row of any problem may guide a Search or a guess.
    pub fn learns_from(&self, row: &Measurement) -> bool {
        let is_doubtful = !row.checked && self.has_other_tolerance(row);
        !is_doubtful
            && !row.is_inconclusive()
            && row.terms().are_understood()
            && row.target.is_named_by(self.toolchain)
    }

    pub fn has_measured(&self, row: &Measurement) -> bool {
        self.measuring_since.is_some_and(|since| row.id.run == since.run && row.id > since)
    }

    /// How long one run of a solver may take, if anything limits it.
    pub fn time_limit(&self, solver: &Solver<'_>) -> Option<Duration> {
        if solver.needs_gpu() { self.kernel_time_limit } else { solver.time_limit }
    }

    /// Whether a row's time was taken in another way than this request would take it. A recorded
    /// device has no way of its own.
    pub fn has_other_timing(&self, row: &Measurement) -> bool {
        let is_recorded = self.target.toolchain.is_empty() && self.admits_unregistered();
        row.timing().is_some_and(|it| is_recorded || !self.target.takes_timing(it))
    }

    /// Returns the one way of timing whose rows are ranked: the request's own if any of these rows
    /// was timed so, or else the one that is nearest to a model's.
    pub fn ranked_timing<'r>(&self, rows: &[&'r Measurement]) -> Option<&'r str> {
        let rank = |row: &&'r Measurement| {
            let timing = row.timing().filter(|_| row.workspace <= self.workspace)?;
            Some((self.has_other_timing(row), !timing.starts_with(Target::IN_MODEL), timing))
        };
        rows.iter().filter_map(rank).min().map(|(.., timing)| timing)
    }

    pub fn is_stale(&self, target: &Target) -> bool {
        self.own_target_for(target).finds_stale(target)
    }

    /// Returns the bans and pins for this device. The user's come first, and within a store the
    /// most specific come first.
    pub fn rules<'r>(&self, records: &'r [Record]) -> Rules<'r> {
        let rules = records.iter().flat_map(|record| &record.rules).map(|(_, rule)| rule);
        let holds = |rule: &&Rule| rule.holds_on(self.target) || rule.holds_on(&self.device.target);
        Rules(rules.filter(holds).collect())
    }

    pub fn candidate(&self, solver: &'a Solver<'a>, config: Config) -> Result<Candidate<'a>> {
        Ok(Candidate { solver, workspace: solver.workspace_for(self.problem, &config)?, config })
    }

    /// Returns the default config or, if the request rules it out, the first allowed config.
    pub fn default_candidate(
        &self,
        solver: &'a Solver<'a>,
        space: &Space,
        rules: &Rules<'_>,
    ) -> Result<Option<Candidate<'a>>> {
        let allowed = |config| -> Result<Option<Candidate<'a>>> {
            Ok(Some(self.candidate(solver, config)?).filter(|it| {
                it.workspace <= self.workspace
                    && !rules.bans(solver.name(), Some(&stored_text(&it.config)))
            }))
        };
        let first_allowed = || match allowed(space.default_config()?)? {
            None => {
                some_configs(space)?.into_iter().find_map(|it| allowed(it).transpose()).transpose()
            }
            default => Ok(default),
        };
        first_allowed()
            .map_err(|error| invalid!("solver {}: {error}, for {}", solver.name(), self.problem))
    }
}

/// The configs of a space, or a fixed sample of them if it is large.
pub(crate) fn some_configs(space: &Space) -> Result<Vec<Config>> {
    let points = match space.list(MAX_CONFIGS_SCANNED)? {
        Some(points) => points,
        None => {
            let mut sampler = Sampler::new(space, 0)?;
            (0..MAX_CONFIGS_SCANNED).map(|_| sampler.draw(space)).collect::<Result<_>>()?
        }
    };
    Ok(points.iter().map(|point| space.config_at(point)).collect())
}

/// The device's memory, less the problem's own buffers.
pub(crate) fn room(problem: &Problem, device: &Device) -> u64 {
    let buffers = problem.flops().and_then(|_| Harness::built_in(problem).ok());
    let buffers = buffers.iter().flat_map(|harness| &harness.buffers);
    buffers.fold(device.memory, |room, buffer| room.saturating_sub(buffer.bytes()))
}

/// The bans and pins that apply to one request, in order of precedence.
pub(crate) struct Rules<'r>(Vec<&'r Rule>);

impl<'r> Rules<'r> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a ban covers this config, or with `None`, the whole solver.
    pub fn bans(&self, solver: &str, config: Option<&str>) -> bool {
        self.ban(solver, config).is_some()
    }

    /// Returns the first ban that covers this config, or with `None`, the whole solver.
    pub fn ban(&self, solver: &str, config: Option<&str>) -> Option<&'r Rule> {
        self.0.iter().copied().find(|it| it.kind == RuleKind::Ban && it.covers(solver, config))
    }

    pub fn of<'s>(
        &'s self,
        kind: RuleKind,
        solver: &'s str,
    ) -> impl Iterator<Item = &'r Rule> + 's {
        self.0.iter().copied().filter(move |rule| rule.kind == kind && rule.solver == solver)
    }

    /// Returns a rule's position in the list. Of two pins, the earlier takes precedence.
    pub fn precedence(&self, rule: &Rule) -> Option<usize> {
        self.0.iter().position(|known| *known == rule)
    }

    pub fn at(&self, precedence: usize) -> Option<&'r Rule> {
        self.0.get(precedence).copied()
    }
}
