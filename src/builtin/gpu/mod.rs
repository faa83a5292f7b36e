//! Convolution and GEMM on the GPU.

mod code;
mod conv;
mod gemm;
mod shortlist;
#[cfg(test)]
mod tests;

use code::LaunchPlan;
use conv::{channels_last, depthwise, direct, im2col, pointwise, winograd};
use gemm::{pipelined, skinny, tiled};

use crate::{Config, Device, Error, Problem, Result, Solver};

pub(super) fn solvers() -> Vec<Solver<'static>> {
    let special = [
        depthwise::solver,
        pointwise::solver,
        channels_last::solver,
        winograd::solver,
        skinny::solver,
    ];
    let general = tiled::solvers().chain(pipelined::solvers()).chain([im2col::solver()]);
    general.chain(direct::solvers()).chain(special.map(|solver| solver())).collect()
}

/// A solver whose launches and workspace come from one plan, so that they cannot disagree.
fn planned(
    name: &str,
    revision: u64,
    plan: impl Fn(&Problem, &Config) -> Result<LaunchPlan> + Copy + Send + Sync + 'static,
) -> Solver<'static> {
    Solver::gpu(name, move |problem, config, _| Ok(plan(problem, config)?.into_program()))
        .workspace(move |problem, config| Ok(plan(problem, config)?.workspace))
        .revision(revision)
}

fn inapplicable(problem: &Problem) -> Error {
    Error::Invalid(format!("the solver does not apply to `{problem}`"))
}

/// Reads a parameter, which must have one of `values`.
fn choice(config: &Config, name: &str, values: &[u64]) -> Result<u64> {
    let value = config.int(name)?;
    let unknown = || Error::Invalid(format!("`{name}` = {value} is not one of {values:?}"));
    values.contains(&value).then_some(value).ok_or_else(unknown)
}

/// Returns the ascending `values` up to and including the first that reaches `size`.
fn up_to(values: &[u64], size: u64) -> Vec<u64> {
    let short = values.iter().filter(|&&value| value < size).count();
    values.iter().copied().take(short + 1).collect()
}

/// Returns the largest of `values` that is within `limit`, or 1 if there is none.
fn at_most(values: &[u64], limit: u64) -> u64 {
    values.iter().copied().filter(|&value| value <= limit).max().unwrap_or(1)
}

/// The device's compute units, or a typical number if a recorded target does not say.
fn units(device: &Device) -> u64 {
    if device.target.units == 0 { 64 } else { device.target.units.into() }
}
