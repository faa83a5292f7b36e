//! The flags that `find` and `tune` share, as settings.

use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::units::{parse_bytes, parse_duration, parse_switch};
use crate::{
    Builder, Enforce, Exhaustive, FindMode, KernelOptions, ModelBased, Random, Result, Settings,
    Strategy, Tolerance,
};

#[derive(Args)]
#[command(next_help_heading = "Policy")]
pub(super) struct PolicyFlags {
    /// normal, fast, hybrid, dynamic-hybrid, trust-verify, trust-verify-full, or 1 to 7.
    /// `gemm=fast` sets one primitive's; may be repeated
    #[arg(long, value_parser = parse_mode, value_name = "[PRIMITIVE=]MODE")]
    mode: Vec<(Option<String>, FindMode)>,
    /// none, db-update, search, search-db-update, db-clean, or 1 to 5
    #[arg(long, value_name = "ACTION")]
    enforce: Option<Enforce>,
    /// Ignore the enforce action and the benchmarking flag, wherever they were set
    #[arg(long)]
    no_enforce: bool,
    /// The benchmarking flag, which stands for `--enforce search`
    #[arg(long)]
    benchmarking: bool,
    /// The most workspace that an answer may need, such as 0 or 64MiB
    #[arg(long, value_parser = parse_bytes, value_name = "BYTES", help_heading = None)]
    workspace_limit: Option<u64>,
    /// The workspace to assume without a limit [default: whatever fits the device]
    #[arg(long, value_parser = parse_bytes, value_name = "BYTES")]
    default_workspace: Option<u64>,
    /// Only solvers that give the same bits on every run
    #[arg(long)]
    deterministic: bool,
    /// Only this solver, by name or number; may be repeated
    #[arg(long, value_delimiter = ';', value_name = "SOLVER")]
    only_solver: Vec<String>,
    /// How much slower a winner may re-time in the trust-verify modes [default: 15]
    #[arg(long, value_name = "PERCENT")]
    verify_margin: Option<u32>,
    /// How far outputs may lie from the reference [default: by type and size]
    #[arg(long, value_name = "ABSOLUTE[,RELATIVE]")]
    tolerance: Option<Tolerance>,
}

#[derive(Args)]
#[command(next_help_heading = "Search")]
pub(super) struct SearchFlags {
    /// The time for the whole run, such as 30s or 5m. A rerun continues where it stopped
    #[arg(long, value_parser = parse_duration, value_name = "TIME", help_heading = None)]
    pub budget: Option<Duration>,
    /// Candidates to measure for each problem [default: up to 60, while they are worth the time]
    #[arg(long, value_name = "N", help_heading = None)]
    evals: Option<u64>,
    #[command(flatten)]
    range: RangeFlag,
    /// End a Search after this many candidates in a row that do not beat the best
    #[arg(long, value_name = "N")]
    patience: Option<u64>,
    /// The seed of the random choices [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How long one run may take before it counts as hung [default: 10s for a kernel, 1m for a
    /// spec's command, 4h for MIOpenDriver]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    pub timeout: Option<Duration>,
    /// How to choose the next config. `model` learns from the times so far, and `exhaustive` takes
    /// all configs in order unless --evals is given
    #[arg(long, value_enum, default_value_t)]
    pub strategy: StrategyName,
    /// Empty the GPU's instruction cache before every timed run
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = parse_switch, value_name = "BOOL")]
    icache_flush: Option<bool>,
    /// Time GPU runs on copies of the buffers that span this much, such as 512MiB
    #[arg(long, value_parser = parse_bytes, value_name = "BYTES")]
    rotating: Option<u64>,
    /// Time GPU runs as a model does: in a graph, after another kernel, with cold weights
    /// [default: GEMMs on NVIDIA's GPUs]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(value_parser = parse_switch, value_name = "BOOL")]
    in_model: Option<bool>,
    #[command(flatten)]
    kernels: KernelFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Kernels")]
pub(super) struct KernelFlags {
    /// An option that `finddb kernel-options` lists, such as maxVGPRs=128; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    kernel_option: Vec<String>,
    /// Multiply the three register limits by ten
    #[arg(long)]
    no_register_limits: bool,
}

#[derive(Args)]
pub(super) struct RangeFlag {
    /// The sizes of a field that are tuned as one job, such as n=1..4096; may be repeated
    #[arg(long, value_parser = parse_range, value_name = "FIELD=FIRST..LAST", help_heading = None)]
    range: Vec<String>,
}

impl RangeFlag {
    pub fn settings(&self) -> Settings {
        // Each range was checked as it was parsed.
        let ranges =
            (!self.range.is_empty()).then(|| Settings::new().set("range", &self.range.join(";")));
        ranges.and_then(Result::ok).unwrap_or_default()
    }
}

#[derive(Args, Clone, Default)]
pub(super) struct ToolchainFlag {
    /// The toolchain or release that you use, by any part of its name, such as 3_5_2 or
    /// PT_VERSION=2.9. Repeat it to give several parts. `db-admin stats` lists the names
    #[arg(long, value_name = "TEXT")]
    pub toolchain: Vec<String>,
}

impl ToolchainFlag {
    pub fn apply(&self, builder: Builder) -> Builder {
        self.toolchain.iter().fold(builder, Builder::toolchain)
    }
}

impl KernelFlags {
    /// The options that these flags give, over those of the variables that the builder reads.
    pub fn options(&self, builder: &Builder) -> Result<KernelOptions> {
        let mut options = builder.effective_kernel_options()?;
        self.kernel_option.iter().try_for_each(|list| options.set_all(list))?;
        options.no_register_limits |= self.no_register_limits;
        Ok(options)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(super) enum StrategyName {
    #[default]
    Model,
    Random,
    Exhaustive,
}

impl StrategyName {
    pub fn strategy(self) -> &'static dyn Strategy {
        match self {
            Self::Model => &ModelBased,
            Self::Random => &Random,
            Self::Exhaustive => &Exhaustive,
        }
    }
}

/// Applies a setter if its flag was given.
fn with<T>(settings: Settings, value: Option<T>, set: fn(Settings, T) -> Settings) -> Settings {
    value.into_iter().fold(settings, set)
}

impl PolicyFlags {
    pub fn settings(&self) -> Settings {
        let mut it = Settings::new();
        for (primitive, mode) in &self.mode {
            it = match primitive {
                Some(primitive) => it.mode_for(primitive, *mode),
                None => it.mode(*mode),
            };
        }
        let only = self.only_solver.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        it = with(it, (!self.only_solver.is_empty()).then_some(only), Settings::only_solvers);
        it = with(it, self.enforce, Settings::enforce);
        it = with(it, self.no_enforce.then_some(false), Settings::enforcement);
        it = with(it, self.benchmarking.then_some(true), Settings::benchmarking);
        it = with(it, self.workspace_limit, Settings::workspace_limit);
        it = with(it, self.default_workspace, Settings::default_workspace);
        it = with(it, self.deterministic.then_some(true), Settings::deterministic);
        it = with(it, self.verify_margin, Settings::verify_margin);
        with(it, self.tolerance, Settings::tolerance)
    }
}

impl SearchFlags {
    /// Gives the builder these flags' choices, and their settings over `settings`.
    pub fn configure(&self, builder: Builder, settings: &Settings) -> Result<Builder> {
        let builder = self.timeout.into_iter().fold(builder, Builder::timeout);
        let builder = self.icache_flush.into_iter().fold(builder, Builder::icache_flush);
        let builder = self.rotating.into_iter().fold(builder, Builder::rotating_buffers);
        let builder = self.in_model.into_iter().fold(builder, Builder::in_model);
        let options = self.kernels.options(&builder)?;
        let builder = builder.kernel_options(options);
        Ok(builder.settings(self.settings().or(settings)))
    }

    /// The budget is left to the tuner, which shares it among the problems.
    pub fn settings(&self) -> Settings {
        let every_config = (self.strategy == StrategyName::Exhaustive).then_some(u64::MAX);
        let it = with(self.range.settings(), self.evals.or(every_config), Settings::evals);
        with(with(it, self.patience, Settings::patience), self.seed, Settings::seed)
    }
}

fn parse_range(text: &str) -> Result<String> {
    Settings::new().set("range", text).map(|_| text.to_owned())
}

fn parse_mode(text: &str) -> Result<(Option<String>, FindMode)> {
    match text.split_once('=') {
        Some((primitive, mode)) => Ok((Some(primitive.trim().to_owned()), mode.parse()?)),
        None => Ok((None, text.parse()?)),
    }
}
