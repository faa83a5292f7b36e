//! Pools the winners that other tools have chosen without recording times, as in vLLM's files.
//!
//! Many configs are nearly as fast as the best, so one such winner says little. The winners of many
//! similar problems show which values keep winning.

use itertools::Itertools;

use super::PredictionContext;
use super::hints::OTHER_DEVICE_PENALTY;
use super::model::distance;
use crate::record::Measurement;
use crate::select::status::SolverStatus;
use crate::store::Depth;
use crate::{Config, Hint, Problem, Result, Target};

/// This many of the nearest problems vote.
pub(super) const VOTERS: usize = 64;
/// A vote also counts for other configs, with this factor for each parameter that differs.
const LIKENESS: f64 = 0.3;

/// Returns a hint in which a config's speed is its share of the votes, unless nothing votes.
pub(super) fn pooled(
    context: &PredictionContext<'_, '_>,
    solver_status: &SolverStatus<'_, '_>,
    voters: &[Problem],
) -> Result<Option<Hint>> {
    let (query, SolverStatus { solver, space, .. }) = (context.query, solver_status);
    let mut votes = Vec::new();
    for problem in voters {
        let records = context.layers.records(problem.key(), Depth::Whole)?;
        let squared = distance(query.problem, problem).powi(2);
        let is_own = |row: &Measurement| *row.solver == *solver.name() && query.learns_from(row);
        let groups = records.iter().flat_map(|record| record.groups_of(is_own));
        for row in groups.filter(|it| it.timed.is_empty()).flat_map(|it| it.untimed) {
            let config = row.config.as_deref().and_then(|it| space.nearest(&Config::from_text(it)));
            let penalty =
                if is_called(query.target, &row.target) { 0.0 } else { OTHER_DEVICE_PENALTY };
            votes.extend(config.map(|config| (config, squared + penalty)));
        }
    }
    // Only differences count, since all voters may lack some of the problem's fields.
    let least = votes.iter().map(|it| it.1).fold(f64::INFINITY, f64::min);
    let support = |config: &Config| -> f64 {
        let weights = votes.iter().map(|(voted, squared)| {
            let differences = voted.iter().zip(config.iter()).filter(|(a, b)| a != b).count();
            LIKENESS.powi(differences as i32) / (1.0 + squared - least)
        });
        weights.sum()
    };
    let results = votes.iter().map(|it| &it.0).unique();
    let hint = Hint::new(results.map(|config| (config.clone(), Some(support(config).recip()))));
    Ok(Some(hint).filter(|it| !it.results.is_empty()))
}

/// A file may give the first words of the product's name in place of an architecture.
fn is_called(device: &Target, named: &Target) -> bool {
    let product = device.product.replace([' ', '/'], "_") + "_";
    device.is_same_device(named) || product.starts_with(&format!("{}_", named.arch))
}

#[test]
fn a_file_names_a_device_by_whole_words() {
    let device = Target { product: "NVIDIA H200 NVL".into(), ..Target::new("sm_90", 132, "") };
    let names = ["NVIDIA_H200_NVL", "NVIDIA_H200", "sm_90", "NVIDIA_H20"];
    assert_eq!(
        names.map(|it| is_called(&device, &Target::new(it, 0, ""))),
        [true, true, true, false]
    );
}
