//! Convolution and GEMM on the GPU.

mod code;
mod conv;
mod gemm;
mod hopper;
mod shortlist;
#[cfg(test)]
mod tests;

use code::LaunchPlan;
use conv::{channels_last, depthwise, direct, im2col, pointwise, winograd};
use gemm::{pipelined, skinny, tiled};
use hopper::persistent;

use crate::{Config, Device, Error, GpuProgram, Problem, Result, Solver, Space};

pub(super) fn solvers() -> Vec<Solver<'static>> {
    let special = [
        depthwise::solver,
        pointwise::solver,
        channels_last::solver,
        winograd::solver,
        skinny::solver,
    ];
    let general = tiled::solvers().chain(pipelined::solvers()).chain([im2col::solver()]);
    let special = special.map(|solver| solver()).into_iter().chain(persistent::solvers());
    general.chain(direct::solvers()).chain(special).collect()
}

/// A solver whose launches and workspace come from one plan, so that they cannot disagree. `lower`
/// puts a problem in the form that `space` and `plan` take, if it has that form.
fn planned<T: 'static>(
    name: &str,
    revision: u64,
    lower: fn(&Problem) -> Option<T>,
    space: impl Fn(T, &Device) -> Space + Send + Sync + 'static,
    plan: impl Fn(T, &Config) -> Result<LaunchPlan> + Copy + Send + Sync + 'static,
) -> Solver<'static> {
    let plan = move |problem: &Problem, config: &Config| {
        plan(lower(problem).ok_or_else(|| inapplicable(problem))?, config)
    };
    Solver::gpu(name, move |problem, config, _| {
        Ok(GpuProgram::new(plan(problem, config)?.launches))
    })
    .workspace(move |problem, config| Ok(plan(problem, config)?.workspace))
    .space_with(move |problem, device| {
        lower(problem).map(|it| space(it, device)).unwrap_or_default()
    })
    .revision(revision)
}

pub(super) fn inapplicable(problem: &Problem) -> Error {
    Error::Invalid(format!("the solver does not apply to `{problem}`"))
}

/// Reads a parameter, which must have one of `values`.
fn choice(config: &Config, name: &str, values: &[u64]) -> Result<u64> {
    let value = config.int(name)?;
    let unknown = || Error::Invalid(format!("`{name}` = {value} is not one of {values:?}"));
    values.contains(&value).then_some(value).ok_or_else(unknown)
}

/// A kernel's parameters, each with its values.
type Params = [(&'static str, &'static [u64]); 5];

/// Reads each of `params`.
fn choices(config: &Config, params: Params) -> Result<[u64; 5]> {
    let [a, b, c, d, e] = params.map(|(name, values)| choice(config, name, values));
    Ok([a?, b?, c?, d?, e?])
}

/// Returns every combination of the parameters' values. The first parameter varies fastest.
fn combinations(params: Params) -> impl Iterator<Item = [u64; 5]> {
    let count = params.iter().map(|(_, values)| values.len()).product();
    (0..count).map(move |mut rest: usize| {
        params.map(|(_, values)| {
            let value = values[rest % values.len()];
            rest /= values.len();
            value
        })
    })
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
