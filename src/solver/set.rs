//! A set of competing solvers.

use std::fmt;
use std::mem::discriminant;
use std::sync::Arc;

use super::{Body, Harness, KernelOptions, Output, Solver};
use crate::error::{Result, require};
use crate::hash::{stable_hash, unique_in_process};
use crate::{Device, Problem};

pub(crate) type CompareFn<'a> = dyn Fn(&[f64], &[f64]) -> bool + Send + Sync + 'a;
type HarnessFn<'a> = dyn Fn(&Problem, &Device) -> Result<Harness> + Send + Sync + 'a;

/// Which configs stand for a missing reference.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Witnesses {
    /// The first solver's default config.
    Default,
    All,
}

/// The solvers that compete for a problem. Build a set once and keep it: building allocates.
///
/// Sets whose solvers have the same names and [versions](Solver::version) share their results. A
/// set with closures for applicability, spaces, workspaces or kernels shares its cached answers only
/// with its clones, so building one for each call costs a read of the store.
#[derive(Clone, Default)]
pub struct Solvers<'a> {
    solvers: Vec<Solver<'a>>,
    harnesses: Vec<(String, Arc<HarnessFn<'a>>)>,
    compare: Option<Arc<CompareFn<'a>>>,
    identity: u64,
    callbacks: u64,
}

impl<'a> Solvers<'a> {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a solver.
    #[must_use]
    pub fn with(mut self, solver: Solver<'a>) -> Self {
        self.identity = stable_hash([
            &self.identity.to_le_bytes(),
            solver.name().as_bytes(),
            &solver.fingerprint().to_le_bytes(),
            &solver.fixed_space.to_le_bytes(),
            &[solver.is_dynamic().into(), solver.deterministic.map_or(2, u8::from)],
            &[solver.has_fixed_inputs.into()],
            solver.range.as_ref().map(ToString::to_string).unwrap_or_default().as_bytes(),
        ]) as u64;
        self.callbacks = self.callbacks.rotate_left(7) ^ solver.callbacks;
        self.solvers.push(solver);
        self
    }

    /// Adds a closure with nothing to tune, as [`Solver::new`] would.
    #[must_use]
    pub fn with_fn<T: Into<Output>>(
        self,
        name: &str,
        run: impl Fn() -> T + Send + Sync + 'a,
    ) -> Self {
        self.with(Solver::new(name, move |_, _| run()).fixed_inputs(true))
    }

    /// Says which buffers the [`Solver::cpu`] and [`Solver::gpu`] solvers of a primitive work on,
    /// and how to check them. Convolution and GEMM have a built-in harness.
    #[must_use]
    pub fn with_harness(
        mut self,
        primitive: &str,
        harness: impl Fn(&Problem, &Device) -> Result<Harness> + Send + Sync + 'a,
    ) -> Self {
        self.callbacks ^= unique_in_process();
        self.harnesses.push((primitive.to_owned(), Arc::new(harness)));
        self
    }

    /// Replaces the comparison of outputs, for those that rightly differ by config, such as a list
    /// in any order. `agree` gets one output of a candidate and the right one, in which an element
    /// that nothing wrote is a NaN. Change the solvers' [versions](Solver::version) when you change
    /// it.
    #[must_use]
    pub fn compare(self, agree: impl Fn(&[f64], &[f64]) -> bool + Send + Sync + 'a) -> Self {
        Self { compare: Some(Arc::new(agree)), callbacks: unique_in_process(), ..self }
    }

    pub(crate) fn compare_hook(&self) -> Option<&CompareFn<'a>> {
        self.compare.as_deref()
    }

    /// Adds the solvers and harnesses of another set.
    #[must_use]
    pub fn with_all(mut self, other: Self) -> Self {
        self.callbacks = self.callbacks.rotate_left(1) ^ other.callbacks;
        self.harnesses.extend(other.harnesses);
        self.compare = other.compare.or(self.compare);
        other.solvers.into_iter().fold(self, Self::with)
    }

    /// Gives these kernel options to each GPU solver that still has the default ones.
    #[must_use]
    pub fn with_kernel_options(mut self, options: KernelOptions) -> Self {
        let solvers = std::mem::take(&mut self.solvers).into_iter().map(|solver| {
            let is_kept = solver.options != KernelOptions::default() || options == solver.options;
            if is_kept { solver } else { solver.kernel_options(options) }
        });
        solvers.fold(Self { identity: 0, ..self }, Self::with)
    }

    /// The solvers, in the order they were added.
    pub fn iter(&self) -> impl Iterator<Item = &Solver<'a>> {
        self.solvers.iter()
    }

    /// Whether the host's own code runs any of the solvers, and so decides how it is timed.
    pub(crate) fn has_closures(&self) -> bool {
        self.iter().any(|it| !matches!(it.body, Body::Cpu(_) | Body::Gpu(_)))
    }

    /// The solver of this name.
    pub fn get(&self, name: &str) -> Option<&Solver<'a>> {
        self.iter().find(|solver| solver.name() == name)
    }

    /// A hash that is equal for sets with the same solvers, so that they share cached answers.
    pub(crate) fn identity(&self) -> u64 {
        self.identity
    }

    /// Stands for the closures that decide what may answer, which cannot be compared. It is equal
    /// for a set and its clones, and zero for a set that has no such closures.
    pub(crate) fn callbacks(&self) -> u64 {
        self.callbacks
    }

    /// The buffers that the solvers of a problem work on, and how they are checked.
    pub fn harness(&self, problem: &Problem, device: &Device) -> Result<Harness> {
        match self.harnesses.iter().rfind(|(primitive, _)| primitive == problem.primitive()) {
            Some((_, harness)) => harness(problem, device),
            None => Harness::built_in(problem),
        }
    }

    /// A hash of what a solver's outputs are judged by: the reference, or else the witnesses. It
    /// does no work on the device. It is zero for finddb's own reference, and where finddb compares
    /// nothing.
    pub(crate) fn reference_identity(
        &self,
        solver: &Solver<'_>,
        problem: &Problem,
        device: &Device,
        witnesses: Witnesses,
    ) -> u64 {
        let has_harness = self.harnesses.iter().any(|it| it.0 == problem.primitive());
        let mut relaxed = u64::from(self.compare.is_some());
        let reference = match &solver.body {
            Body::Timed(_) => Some(0),
            Body::Cpu(_) | Body::Gpu(_) if !has_harness => Some(0),
            Body::Cpu(_) | Body::Gpu(_) => {
                let harness = self.harness(problem, device).ok();
                for buffer in harness.iter().flat_map(|it| &it.buffers) {
                    relaxed = relaxed.wrapping_mul(3).wrapping_add(buffer.compare as u64);
                }
                harness.and_then(|it| it.reference_identity())
            }
            Body::Measured(measurer) => measurer.reference(problem),
            Body::Host(_) => None,
        };
        let identity = reference.unwrap_or_else(|| {
            let is_alike = |it: &&Solver<'_>| discriminant(&it.body) == discriminant(&solver.body);
            let alike = self.iter().filter(is_alike).filter(|it| it.is_applicable(problem, device));
            let are_all = witnesses == Witnesses::All;
            let parts = alike.take(if are_all { usize::MAX } else { 1 }).map(|it| {
                let space = it.space_for(problem, device);
                let default = space.default_config().map(|it| it.to_string()).unwrap_or_default();
                let others = if are_all { space.identity() } else { 0 };
                format!("{} {} {others} {default}", it.name(), it.fingerprint)
            });
            stable_hash(parts) as u64
        });
        // A hook, or another way to compare a buffer, reopens what was refused before.
        identity ^ relaxed
    }

    pub(crate) fn validate(&self) -> Result<()> {
        for (at, name) in self.iter().map(Solver::name).enumerate() {
            require!(!name.is_empty(), "a solver has an empty name");
            let repeated = self.solvers[..at].iter().any(|earlier| earlier.name() == name);
            require!(!repeated, "two solvers are named `{name}`");
            self.solvers[at].options.validate()?;
        }
        Ok(())
    }
}

impl<'a> FromIterator<Solver<'a>> for Solvers<'a> {
    fn from_iter<I: IntoIterator<Item = Solver<'a>>>(solvers: I) -> Self {
        solvers.into_iter().fold(Self::new(), Self::with)
    }
}

impl fmt::Debug for Solvers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
