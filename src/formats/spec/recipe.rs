//! How a spec's kernel is run and checked.

use std::path::PathBuf;

use super::argument::{self, Argument};
use super::domain::Domain;
use super::formula::{Formula, Scope, Template};
use super::launch::Step;
use super::objective::Objective;
use crate::hash::stable_hash;
use crate::{Arg, Config, GpuProgram, Harness, Launch, Reference, Result, Tolerance};

/// The most configs whose launches are worked out when a spec is read.
const MAX_VALIDATED: usize = 5000;

pub(super) struct Recipe {
    /// What file names are relative to.
    pub folder: PathBuf,
    pub arguments: Vec<Argument>,
    pub steps: Vec<Step>,
    /// The launches that reduce the outputs before they are compared.
    pub reducing: Vec<Step>,
    pub reference: ReferenceKind,
    /// Absolute and relative.
    pub tolerance: Option<[Formula; 2]>,
    pub deterministic: Option<bool>,
    pub objective: Option<Objective>,
    /// The parameters that change what is computed.
    pub output_params: Vec<String>,
    /// The spec's canonical text, without the keys that only choose problems and configs.
    pub canonical_text: String,
}

pub(super) enum ReferenceKind {
    None,
    Witnesses,
    Kernels(Vec<Step>),
    /// A file for each argument that is written.
    Files(Vec<Template>),
}

impl Recipe {
    pub fn program(&self, scope: &Scope<'_>) -> Result<GpuProgram> {
        let reducing =
            self.launches(&self.reducing, scope)?.into_iter().map(Launch::only_for_check);
        Ok(GpuProgram::new(self.launches(&self.steps, scope)?.into_iter().chain(reducing)))
    }

    fn launches(&self, steps: &[Step], scope: &Scope<'_>) -> Result<Vec<Launch>> {
        let (args, _) = argument::bind(&self.arguments, scope)?;
        let shared = &Scope { config: &Config::default(), ..*scope };
        let launch = |step: &Step| {
            let mut launch = step.launch(&args, scope)?;
            for (argument, arg) in self.arguments.iter().zip(&args) {
                if argument.is_constant
                    && step.code.may_declare(&argument.name)
                    && let (Arg::Buffer(number), Some(buffer)) = (arg, argument.shape(shared)?)
                {
                    launch = launch.constant(&argument.name, *number, buffer.bytes());
                }
            }
            Ok(launch)
        };
        steps.iter().map(launch).collect()
    }

    pub fn workspace(&self, scope: &Scope<'_>) -> Result<u64> {
        Ok(argument::bind(&self.arguments, scope)?.1)
    }

    /// Builds the harness. The scope `default` must hold the default config.
    pub fn harness(&self, default: &Scope<'_>) -> Result<Harness> {
        let shared = &Scope { config: &Config::default(), ..*default };
        let buffers = self.arguments.iter().map(|it| it.buffer(shared, &self.folder).transpose());
        let reference = match &self.reference {
            ReferenceKind::None => Reference::None,
            ReferenceKind::Witnesses => Reference::Witnesses,
            ReferenceKind::Kernels(steps) => {
                Reference::Gpu(GpuProgram::new(self.launches(steps, default)?).into_reference())
            }
            ReferenceKind::Files(_) => {
                let values = self.answers().map(|(it, file)| it.load(file, shared, &self.folder));
                Reference::Values(values.collect::<Result<_>>()?)
            }
        };
        let buffers = buffers.flatten().collect::<Result<_>>()?;
        let mut harness = Harness::new(buffers, reference, self.tolerance(shared)?);
        harness.tolerance_by_scale = self.tolerance.is_none();
        harness.reference_workspace = self.workspace(default)?;
        Ok(harness)
    }

    fn answers(&self) -> impl Iterator<Item = (&Argument, &Template)> {
        let files =
            if let ReferenceKind::Files(files) = &self.reference { &files[..] } else { &[] };
        self.arguments.iter().filter(|it| it.is_written()).zip(files)
    }

    fn tolerance(&self, scope: &Scope<'_>) -> Result<Tolerance> {
        let Some([absolute, relative]) = &self.tolerance else {
            return Ok(Tolerance::new(0.0, 0.0));
        };
        let part = |formula: &Formula| -> Result<f64> {
            let number = formula.number(scope)?;
            let is_sound = number.is_finite() && number >= 0.0;
            formula.location.require(is_sound, "it must be finite and not negative")?;
            Ok(number)
        };
        Ok(Tolerance::new(part(absolute)?, part(relative)?))
    }

    /// Evaluates everything that needs no device, so that a mistake shows before anything is
    /// measured. Returns the fingerprint, which hashes everything that could change a time or a
    /// verdict.
    pub fn validate(&self, domain: &Domain) -> Result<u128> {
        let references =
            if let ReferenceKind::Kernels(steps) = &self.reference { &steps[..] } else { &[] };
        let steps = self.steps.iter().chain(references).chain(&self.reducing);
        let mut parts: Vec<_> = steps.flat_map(|step| step.code.contents()).collect();
        parts.push(self.canonical_text.clone().into());
        for Argument { name, location, .. } in self.arguments.iter().filter(|it| it.is_constant) {
            let is_declared = self.steps.iter().any(|step| step.code.may_declare(name));
            let cause = format!("the source has no `__constant__` variable `{name}`");
            location.require(is_declared, cause)?;
        }
        let mut has_warned = false;
        for (at, problem) in domain.problems.iter().enumerate() {
            let config = &domain.default_config(problem, None)?;
            if !domain.is_as_preferred(config) && !std::mem::replace(&mut has_warned, true) {
                log::warn!("{problem}: the restrictions rule the default out; {config} stands in");
            }
            let default = domain.scope(problem, config, None)?;
            let shared = &Scope { config: &Config::default(), ..default };
            self.arguments.iter().try_for_each(|it| it.shape(shared).map(drop))?;
            self.tolerance(shared)?;
            self.program(&default)?;
            self.launches(references, &default)?;
            let inputs = self.arguments.iter().filter_map(|it| Some((it, it.file()?)));
            for (argument, file) in inputs.chain(self.answers()) {
                let values = argument.load(file, shared, &self.folder)?;
                parts.push(stable_hash([values]).to_le_bytes().into());
            }
            if at == 0 {
                self.validate_configs(domain, &default)?;
            }
        }
        if matches!(self.reference, ReferenceKind::Witnesses) {
            // The default config is the first witness, so the tuning starts afresh if it changes.
            let unplaced = |cause| domain.locate(&domain.problems[0], cause);
            parts.push(domain.common_default().map_err(unplaced)?.to_string().into());
        }
        Ok(stable_hash(parts))
    }

    /// Evaluates the launches of the first problem's configs. `scope` is of that problem.
    fn validate_configs(&self, domain: &Domain, scope: &Scope<'_>) -> Result<()> {
        let problem = &domain.problems[0];
        let space = domain.space(problem, None);
        let points = space.list(MAX_VALIDATED).map_err(|cause| domain.locate(problem, cause))?;
        for point in points.iter().flatten() {
            let scope = &Scope { config: &space.config_at(point), ..*scope };
            self.workspace(scope)?;
            self.objective.iter().try_for_each(|it| it.score(scope, 1.0).map(drop))?;
            self.steps.iter().try_for_each(|it| it.shape(scope).and(it.macros(scope).map(drop)))?;
        }
        Ok(())
    }
}
