//! Times a host's closures, and compares what they return.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::Duration;

use super::observed::{Comparison, Observed};
use super::{Bench, CandidateId, cpu};
use crate::check::{Difference, Rule, Summary};
use crate::error::invalid;
use crate::os::catch_panic;
use crate::solver::{Body, Candidate, Content, epsilon};
use crate::{Check, Compare, Config, Failure, FailureKind, Fault, Measurer, Problem, Tolerance};

/// Shorter runs are repeated within a sample, since the clock's own cost would show.
const MIN_SAMPLE: Duration = Duration::from_micros(100);
const MAX_REPEATS: u32 = 10_000;

pub(super) struct HostBench<'a> {
    problem: &'a Problem,
    tolerance: Option<Tolerance>,
    /// A hook compares the outputs, and needs them in full.
    has_hook: bool,
    /// What the adopted witness returned.
    adopted: Option<Content>,
    candidates: HashMap<CandidateId, Candidate<'a>>,
}

impl<'a> HostBench<'a> {
    pub fn new(problem: &'a Problem, tolerance: Option<Tolerance>, has_hook: bool) -> Self {
        Self { problem, tolerance, has_hook, adopted: None, candidates: HashMap::new() }
    }

    /// Returns the milliseconds per run, and the last run's output.
    fn run(&self, candidate: &Candidate<'_>, repeats: u32) -> Result<(f64, Content), Failure> {
        let _alone = (!candidate.solver.has_own_process).then(cpu::exclusive);
        let outcome = catch_panic(|| match &candidate.solver.body {
            Body::Host(run) => {
                let (elapsed, output) = run(self.problem, &candidate.config, repeats);
                let elapsed = elapsed.max(Duration::from_nanos(1));
                Ok((elapsed.as_secs_f64() * 1e3 / f64::from(repeats), output.0?))
            }
            Body::Timed(time) => Ok((time(self.problem, &candidate.config)?, Content::Nothing)),
            _ => Err(Failure::new(FailureKind::Launch, "not a closure")),
        });
        outcome.map_err(|message| Failure::new(FailureKind::Crash, message))?
    }

    fn compare(&self, output: &Content, adopted: &Content) -> Comparison {
        let values = [output, adopted].map(Content::numbers);
        let [got, wanted] = values.each_ref().map(|it| Summary::of(it.iter().copied()));
        let rule = match adopted {
            Content::Real(_, data_type) => Rule::new(epsilon(*data_type), self.tolerance, &wanted),
            _ => Rule::new(0.0, None, &wanted),
        };
        let pair = |at: usize| {
            let [a, b] = values.each_ref().map(|it| it.get(at).copied());
            // Large whole numbers that differ can be equal once they are rounded.
            let is_unlike = match (output, adopted) {
                (Content::Exact(x), Content::Exact(y)) => a == b && x[at] != y[at],
                (Content::Real(..), Content::Real(..)) => false,
                _ => true,
            };
            if is_unlike { (a.or(b), None) } else { (a, b) }
        };
        let [length, wanted_length] = values.each_ref().map(Vec::len);
        let difference = Difference::of((0..length.max(wanted_length)).map(pair), rule.tolerance());
        let is_off =
            |&at: &usize| !pair(at).1.is_some_and(|it| rule.tolerance().accepts(values[0][at], it));
        let first_off = || (0..length).find(is_off);
        let example = match (output, adopted) {
            _ if length != wanted_length => {
                Some(format!("it returned {length} values, the reference {wanted_length}"))
            }
            (Content::Exact(a), Content::Exact(b)) => first_off().map(|at| example(at, a, b)),
            (Content::Real(a, _), Content::Real(b, _)) => first_off().map(|at| example(at, a, b)),
            _ => Some("it returned another kind of value than the reference".to_owned()),
        };
        let (is_informative, values) = (wanted.is_informative(), self.has_hook.then_some(values));
        Comparison { rule, got, wanted, difference, is_informative, example, values }
    }

    fn measurer(&self, id: CandidateId) -> Result<(&dyn Measurer, &Config), Fault> {
        let Candidate { solver, config, .. } = &self.candidates[&id];
        match &solver.body {
            Body::Measured(measurer) => Ok((&**measurer, config)),
            _ => Err(invalid!("candidate {id} has no measurer").into()),
        }
    }
}

fn example<T: Display>(at: usize, got: &[T], wanted: &[T]) -> String {
    format!("value {at} is {}, the reference has {}", got[at], wanted[at])
}

fn alone<T>(body: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    let _alone = cpu::exclusive();
    catch_panic(body).map_err(|message| Failure::new(FailureKind::Crash, message))?
}

impl<'a> Bench<'a> for HostBench<'a> {
    fn lanes(&self) -> usize {
        let lanes = self.candidates.values().filter_map(|it| match &it.solver.body {
            Body::Measured(measurer) => Some(measurer.lanes()),
            _ => None,
        });
        lanes.max().unwrap_or(1)
    }

    fn submit(&mut self, id: CandidateId, candidate: Candidate<'a>) {
        if let Body::Measured(measurer) = &candidate.solver.body {
            measurer.announce(self.problem, &candidate.config);
        }
        self.candidates.insert(id, candidate);
    }

    fn wait(&mut self, ids: &[CandidateId], timeout: Duration) -> Option<CandidateId> {
        let first = *ids.first()?;
        let Ok((measurer, _)) = self.measurer(first) else { return Some(first) };
        let solver = self.candidates[&first].solver.name();
        let own = ids.iter().filter(|id| self.candidates[id].solver.name() == solver);
        let (ids, configs): (Vec<_>, Vec<_>) =
            own.map(|id| (*id, &self.candidates[id].config)).unzip();
        // A panic will recur in the check, which holds it against the config.
        let ready = catch_panic(|| measurer.wait(self.problem, &configs, timeout));
        ready.unwrap_or(Some(0)).map(|at| ids.get(at).copied().unwrap_or(first))
    }

    fn first_run(&mut self, id: CandidateId) -> Result<Check, Fault> {
        let (measurer, config) = self.measurer(id)?;
        alone(|| measurer.inspect(self.problem, config))
    }

    fn recheck(&mut self, id: CandidateId, runs: usize) -> Result<Option<bool>, Fault> {
        let (measurer, config) = self.measurer(id)?;
        alone(|| measurer.recheck(self.problem, config, runs))
    }

    fn observe(&mut self, id: CandidateId) -> Result<Vec<Observed>, Fault> {
        let (_, output) = self.run(&self.candidates[&id], 1)?;
        Ok(Vec::from_iter((output != Content::Nothing).then(|| Observed {
            name: "the result".into(),
            bits: output.bits(),
            compare: Compare::Elements,
            is_read_back: false,
            comparison: self.adopted.as_ref().map(|adopted| self.compare(&output, adopted)),
        })))
    }

    fn lacks_reference(&self) -> bool {
        true
    }

    fn adopt(&mut self, id: CandidateId) -> Result<bool, Fault> {
        let (_, output) = self.run(&self.candidates[&id], 1)?;
        self.adopted = Some(output).filter(|it| *it != Content::Nothing);
        Ok(self.adopted.is_some())
    }

    fn sample(&mut self, id: CandidateId, count: usize) -> Result<Vec<f32>, Fault> {
        let candidate = &self.candidates[&id];
        if let Body::Measured(measurer) = &candidate.solver.body {
            return alone(|| measurer.sample(self.problem, &candidate.config, count));
        }
        let is_timed_here = matches!(candidate.solver.body, Body::Host(_));
        let (mut samples, mut repeats) = (Vec::new(), 1);
        while samples.len() < count {
            let (ms, _) = self.run(candidate, repeats)?;
            let enough = (MIN_SAMPLE.as_secs_f64() * 1e3 / ms).min(MAX_REPEATS.into()) as u32;
            if is_timed_here && enough > 2 * repeats {
                repeats = enough;
            } else {
                samples.push(ms as f32);
            }
        }
        Ok(samples)
    }

    fn release(&mut self, id: CandidateId) {
        self.candidates.remove(&id);
    }
}
