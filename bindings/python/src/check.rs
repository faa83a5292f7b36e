//! The library's rules for judging outputs. The package computes only the reductions, one row of
//! numbers for each piece of an array.

use finddb::Tolerance;
use finddb::check::{self, Ballot, Difference, Explanation, Ruling, Summary};
use pyo3::prelude::*;

use crate::convert::{Scalar, raised};
use crate::warnings::detached;

/// Why an output is wrong, if it is, and its largest absolute and relative error.
type Judgement = (Option<String>, (f64, f64));

fn summary(pieces: &[[f64; 6]]) -> Summary {
    pieces.iter().fold(
        Summary::default(),
        |all, &[written, finite, sum, squares, magnitude, change]| {
            let mut piece = Summary::default();
            (piece.written, piece.finite) = (written as u64, finite as u64);
            (piece.sum, piece.squares, piece.magnitude) = (sum, squares, magnitude);
            piece.change = change;
            all.merged(piece)
        },
    )
}

fn difference(pieces: &[[f64; 9]]) -> Difference {
    pieces.iter().fold(Difference::default(), |all, row| {
        let mut piece = Difference::default();
        (piece.unlike, piece.count) = (row[0] as u64, row[4] as u64);
        (piece.absolute, piece.relative, piece.share) = (row[1], row[2], row[3]);
        (piece.error_sum, piece.error_dot) = (row[5], row[6]);
        (piece.error_squares, piece.squares) = (row[7], row[8]);
        all.merged(piece)
    })
}

fn tolerance(given: Option<(f64, f64)>) -> Option<Tolerance> {
    given.map(|(absolute, relative)| Tolerance::new(absolute, relative))
}

#[pyclass(frozen, module = "finddb._native")]
pub struct Rule {
    rule: check::Rule,
    wanted: Summary,
}

#[pymethods]
impl Rule {
    #[new]
    fn new(epsilon: f64, given: Option<(f64, f64)>, wanted: Vec<[f64; 6]>) -> Self {
        let wanted = summary(&wanted);
        Self { rule: check::Rule::new(epsilon, tolerance(given), &wanted), wanted }
    }

    #[getter]
    fn tolerance(&self) -> (f64, f64) {
        (self.rule.tolerance().absolute, self.rule.tolerance().relative)
    }

    fn judge(&self, pieces: Vec<[f64; 9]>) -> Judgement {
        let difference = difference(&pieces);
        (self.rule.objection(&difference), difference.errors())
    }

    /// What may explain a difference, in the words that an answer shows.
    fn explain(
        &self,
        got: Vec<[f64; 6]>,
        pieces: Vec<[f64; 9]>,
        may_be_scratch: bool,
    ) -> Option<&'static str> {
        let summaries = [&summary(&got), &self.wanted];
        Some(match check::explain(&self.rule, summaries, &difference(&pieces), may_be_scratch)? {
            Explanation::PartialSums => "only its total",
            _ => "scratch",
        })
    }
}

#[pyfunction]
pub fn is_informative(pieces: Vec<[f64; 6]>) -> bool {
    summary(&pieces).is_informative()
}

/// Judges `(got, wanted)` pairs of plain numbers.
#[pyfunction]
pub fn judge_numbers(epsilon: f64, given: Option<(f64, f64)>, pairs: Vec<(f64, f64)>) -> Judgement {
    let wanted = Summary::of(pairs.iter().map(|pair| pair.1));
    let rule = check::Rule::new(epsilon, tolerance(given), &wanted);
    let pairs = pairs.iter().map(|&(got, wanted)| (Some(got), Some(wanted)));
    let difference = Difference::of(pairs, rule.tolerance());
    (rule.objection(&difference), difference.errors())
}

/// The ruling's name, and a witness of the side that it favours.
#[pyfunction]
pub fn vote(
    ballots: Vec<(usize, Vec<String>, bool)>,
    is_vouched_for: bool,
) -> (&'static str, usize) {
    let ballot = |(side, choices, fills_gaps)| Ballot { side, choices, fills_gaps };
    match check::vote(&Vec::from_iter(ballots.into_iter().map(ballot)), is_vouched_for) {
        Ruling::Default => ("default", 0),
        Ruling::DefaultInDoubt => ("in doubt", 0),
        Ruling::Conflict(witness) => ("conflict", witness),
        Ruling::Majority(witness) => ("majority", witness),
        Ruling::LeftOut => ("left out", 0),
    }
}

/// Calls `work`, which runs a config or with `None` the reference. Returns false instead if the
/// config has crashed before.
#[pyfunction]
pub fn attempt(config: Option<Vec<(String, Scalar)>>, work: &Bound<'_, PyAny>) -> PyResult<bool> {
    let config = config.map(finddb::Config::new);
    Ok(check::attempt(config.as_ref(), || work.call0()).transpose()?.is_some())
}

/// Calls `work` while no other measurement uses the GPU at this PCI address.
#[pyfunction]
pub fn with_device_lock(py: Python<'_>, address: &str, work: Py<PyAny>) -> PyResult<Py<PyAny>> {
    let signal = std::sync::OnceLock::new();
    let is_interrupted =
        || Python::attach(|py| py.check_signals()).is_err_and(|it| signal.set(it).is_ok());
    let work = || Python::attach(|py| work.call0(py));
    let result = detached(py, || finddb::with_device_lock_unless(address, is_interrupted, work))?;
    result.map_err(|error| signal.into_inner().unwrap_or_else(|| raised(error)))?
}
