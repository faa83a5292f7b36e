//! A list of calls, with the specs and the way of timing that came with it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Call, Shard, schedule};
use crate::admin::Miss;
use crate::error::{Result, invalid, require};
use crate::formats::spec::{self, CommandSpec};
use crate::formats::workload::{self, problem_list};
use crate::gemm::ProblemFactory;
use crate::runner::program::ProgramRunner;
use crate::settings::TimingOptions;
use crate::{Builder, DeviceChoice, KernelSpec, Problem, Settings, Solvers};

/// What to tune. It collects from problems or calls, or is [read](Self::read) from files.
#[derive(Clone, Default)]
pub struct Workload {
    /// The calls in order. A problem may occur more than once.
    pub calls: Vec<Call>,
    timing: Option<TimingOptions>,
    spec_paths: Vec<PathBuf>,
    kernels: Vec<KernelSpec>,
    commands: Vec<Arc<CommandSpec>>,
}

impl Workload {
    /// The line by which a list says that it is empty on purpose.
    pub const EMPTY_LIST: &str = problem_list::EMPTY_LIST;

    /// Reads inputs as `finddb tune` does. Each is a list, a log, a table of shapes, a Tensile file
    /// or a spec, or `-` for standard input, or a single key or driver command.
    ///
    /// The options of `factory` override those of a Tensile file, and fill in what a list of sizes
    /// leaves out. Its own sizes count as one more input.
    pub fn read(inputs: &[impl AsRef<Path>], factory: &ProblemFactory) -> Result<Self> {
        let (mut this, mut all) = (Self::default(), workload::Workload::default());
        for (at, input) in inputs.iter().map(AsRef::as_ref).enumerate() {
            if spec::is_spec(input) {
                all.calls.extend(this.add_spec(input)?.into_iter().map(Call::from));
            } else {
                let list = read_list(input, at + 1, factory)?;
                all.calls.extend(list.calls);
                all.timings.extend(list.timings);
                all.took_options |= list.took_options;
                all.took_sizes |= list.took_sizes;
            }
        }
        if !all.took_sizes && !factory.texts("problem-size").is_empty() {
            all.add_factory(factory)?;
            all.remarks.iter().for_each(|remark| log::warn!("{remark}"));
        }
        require!(
            all.took_options || *factory == ProblemFactory::new(),
            "no input takes the factory's flags: they need --problem-size, a Tensile file or bare sizes"
        );
        all.timings.dedup();
        match all.timings[..] {
            [timing] if timing != TimingOptions::default() => this.timing = Some(timing),
            [] | [_] => {}
            _ => log::warn!(
                "the inputs ask for several ways of timing, and a run has one: \
                 choose with --icache-flush and --rotating"
            ),
        }
        log::debug!("read the inputs");
        Ok(Self { calls: all.calls, ..this })
    }

    /// The misses that have no answer yet, each with its count and its workspace limit.
    pub fn from_misses(misses: &[Miss]) -> Result<Self> {
        let open = misses.iter().filter(|miss| !miss.answered);
        open.map(|&Miss { ref problem, count, workspace_limit, .. }| {
            Ok(Call { problem: problem.parse()?, count, workspace_limit })
        })
        .collect()
    }

    /// The same workload with each request once, where it first appears, and its counts added up.
    #[must_use]
    pub fn distinct(&self) -> Self {
        let (mut calls, mut positions) = (Vec::<Call>::new(), HashMap::new());
        for call in &self.calls {
            let at = *positions.entry(call.request()).or_insert(calls.len());
            match calls.get_mut(at) {
                Some(first) => first.count = first.count.saturating_add(call.count),
                None => calls.push(call.clone()),
            }
        }
        self.with_calls(calls)
    }

    /// Divides the distinct calls into up to `count` shares of about the same cost, none of them
    /// empty. The order of the calls plays no part, so separate processes come to the same shares.
    pub fn split(&self, count: usize) -> Vec<Self> {
        let calls = self.distinct().calls;
        let share =
            |at: Vec<usize>| self.with_calls(at.iter().map(|&at| calls[at].clone()).collect());
        schedule::split(&calls, count).into_iter().map(share).collect()
    }

    /// One share of [`split`](Self::split). It is empty if there are too few calls to go round.
    #[must_use]
    pub fn shard(&self, shard: Shard) -> Self {
        let share = self.split(shard.count).into_iter().nth(shard.index);
        share.unwrap_or_else(|| self.with_calls(Vec::new()))
    }

    /// Fails if one of the settings' [ranges](Settings::range) names a field that no problem has.
    /// If the ranges are to be tuned, each must also hold one of the problems.
    pub fn check_ranges(&self, settings: &Settings, are_tuned: bool) -> Result<()> {
        let problems = self.calls.iter().map(|call| &call.problem);
        let mut ranges = settings.values.ranges.iter().flatten();
        ranges.try_for_each(|range| range.check_use(problems.clone(), are_tuned))
    }

    /// The specs that were among the inputs.
    pub fn spec_paths(&self) -> &[PathBuf] {
        &self.spec_paths
    }

    /// The instruction-cache flush and the bytes of rotating buffers, if the inputs ask for either.
    pub fn timing(&self) -> Option<(bool, u64)> {
        self.timing.map(|it| (it.icache_flush, it.rotating))
    }

    /// Gives a builder the solvers of the specs, and the inputs' way of timing unless it has one.
    pub fn configure(&self, mut builder: Builder) -> Result<Builder> {
        if let Some(timing) = self.timing {
            builder.icache_flush.get_or_insert(timing.icache_flush);
            builder.rotating.get_or_insert(timing.rotating);
        }
        let mut builder = builder.with_variables()?;
        if !self.spec_paths.is_empty() {
            let own = builder.solvers.take().unwrap_or_else(Solvers::built_in);
            let solvers = self.kernels.iter().map(KernelSpec::solvers).fold(own, Solvers::with_all);
            let commands = self.commands.iter().map(|spec| spec.solver(program_runner(&builder)));
            builder.solvers = Some(commands.fold(solvers, Solvers::with));
        }
        if !self.kernels.is_empty() {
            // Falling back on the CPU would hide why there is no GPU.
            builder.device.get_or_insert(DeviceChoice::Gpu);
        }
        Ok(builder)
    }

    fn with_calls(&self, calls: Vec<Call>) -> Self {
        let Self { timing, spec_paths, kernels, commands, .. } = self;
        let (spec_paths, kernels, commands) =
            (spec_paths.clone(), kernels.clone(), commands.clone());
        Self { calls, timing: *timing, spec_paths, kernels, commands }
    }

    /// Reads a spec, and returns its problems.
    fn add_spec(&mut self, path: &Path) -> Result<Vec<Problem>> {
        let is_new = !self.spec_paths.iter().any(|known| known == path);
        self.spec_paths.extend(is_new.then(|| path.to_owned()));
        if let Some(spec) = CommandSpec::open(path)? {
            let problems = spec.problems().to_vec();
            self.commands.extend(is_new.then(|| Arc::new(spec)));
            return Ok(problems);
        }
        let spec = KernelSpec::open(path)?;
        let problems = spec.problems().to_vec();
        self.kernels.extend(is_new.then_some(spec));
        Ok(problems)
    }
}

impl<C: Into<Call>> FromIterator<C> for Workload {
    fn from_iter<I: IntoIterator<Item = C>>(calls: I) -> Self {
        Self { calls: calls.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

/// How external programs run under a builder whose variables have been read.
pub(super) fn program_runner(builder: &Builder) -> ProgramRunner {
    ProgramRunner { device: builder.device.clone().unwrap_or_default(), timeout: builder.timeout }
}

fn read_list(
    input: &Path,
    position: usize,
    factory: &ProblemFactory,
) -> Result<workload::Workload> {
    let text = input.to_string_lossy();
    let (name, source): (String, Box<dyn Read + '_>) = if text == "-" {
        ("<stdin>".into(), Box::new(io::stdin().lock()))
    } else if !input.exists() && is_literal(&text) {
        (format!("<argument {position}>"), Box::new(text.as_bytes()))
    } else {
        let file = File::open(input).map_err(|error| invalid!("cannot read {text}: {error}"))?;
        (text.to_string(), Box::new(file))
    };
    let workload = workload::read(&name, source, factory)?;
    workload.remarks.iter().for_each(|remark| log::warn!("{name}: {remark}"));
    Ok(workload)
}

/// Whether an argument that names no file was meant as a key or a command.
fn is_literal(text: &str) -> bool {
    let lower = text.trim().to_ascii_lowercase();
    let is_key = lower.contains(':')
        || lower.starts_with("gemm-")
        || (lower.starts_with(|c: char| c.is_ascii_digit()) && lower.matches('-').count() > 3);
    let has_extension = Path::new(text).extension().is_some() && !text.contains('=');
    lower.contains(" -")
        || lower.contains("tunableop_") && lower.contains(',')
        || lower.contains("miopendriver ")
        || (is_key && !has_extension)
}
