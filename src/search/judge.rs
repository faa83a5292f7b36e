//! Settles what a bench's outputs are compared with, before any result is stored.
//!
//! A reference is simply believed. Without one, the default config and a few others are heard as
//! witnesses. The bench keeps only one output at a time, that of the witness that it last adopted.

use std::collections::VecDeque;

use itertools::{izip, join};

use super::evaluator::{Evaluator, Submitted};
use super::witnesses::MAX_CHOSEN;
use crate::check::{Ballot, Explanation, Ruling, WITNESSES, explain, vote};
use crate::error::invalid;
use crate::runner::{Observed, verdict};
use crate::solver::{Candidate, CompareFn};
use crate::{Check, Compare, Failure, Result};

/// This many witnesses that agree are a majority, whatever the others would say.
pub(super) const QUORUM: usize = WITNESSES / 2 + 1;

const NO_MAJORITY_ADVICE: &str = "Give a reference, or say how to `compare` outputs that differ by \
                                  config, or which parameters the `outputs_depend_on`";

/// How the outputs of one group of candidates are judged.
#[derive(Default)]
pub(super) struct Judge<'a> {
    /// The witness that stands in for the reference.
    pub adopted: Option<Submitted<'a>>,
    /// Another witness agreed with the adopted one.
    is_corroborated: bool,
    /// How each output is compared, where the witnesses' differences in it were explained.
    explained: Vec<Option<Compare>>,
}

impl Judge<'_> {
    pub fn verdict(
        &self,
        candidate: &Candidate<'_>,
        outputs: &mut [Observed],
        hook: Option<&CompareFn<'_>>,
    ) -> Result<Check, Failure> {
        self.apply(outputs);
        let mut check = verdict(outputs, hook)?;
        // A config that is compared with itself shows nothing.
        let is_itself = self.adopted.as_ref().is_some_and(|it| it.candidate.is(candidate));
        check.checked &= self.is_corroborated || !is_itself;
        Ok(check)
    }

    fn apply(&self, outputs: &mut [Observed]) {
        for (output, explained) in outputs.iter_mut().zip(&self.explained) {
            output.compare = explained.unwrap_or(output.compare);
        }
    }
}

/// A witness, with its outputs beside the default's.
type Testimony<'a> = (Submitted<'a>, Vec<Observed>);

impl<'a> Evaluator<'a, '_> {
    /// Hears the witnesses of a candidate's kind. Fails if they show the default to be wrong.
    pub(super) fn hear(&mut self, like: &Candidate<'a>) -> Result<Judge<'a>> {
        let (mut judge, hook) = (Judge::default(), self.hook());
        let differs = |outputs: &[Observed]| outputs.iter().find_map(|it| it.objection(hook));
        let (mut default, mut heard) = (None, Vec::<Testimony<'a>>::new());
        let (mut order, mut late) = (VecDeque::from_iter(0..=MAX_CHOSEN), None);
        while let Some(at) = order.pop_front() {
            let Some(witness) = self.witness(like, at) else { continue };
            if default.is_none() {
                default = self.adopt(&witness)?.then_some(witness);
                continue;
            }
            // A straggler is heard last of the voters, which is needless if the others agree.
            if at < QUORUM && late.is_none() && self.is_straggler(witness.id) {
                order.insert(WITNESSES - at - 1, *late.insert(at));
                continue;
            }
            heard.extend(self.testimony(&witness)?.map(|outputs| (witness, outputs)));
            let is_unanimous = heard.iter().all(|(_, outputs)| differs(outputs).is_none());
            if heard.len() + 1 >= if is_unanimous { QUORUM } else { WITNESSES } {
                break;
            }
        }
        let Some(default) = default else { return Ok(judge) };
        judge.explained = explanations(&heard, hook);
        heard.iter_mut().for_each(|(_, outputs)| judge.apply(outputs));

        // A side is numbered by its first witness, and the default is witness 0.
        let side_of = |(at, it): (usize, &Testimony<'_>)| differs(&it.1).map_or(0, |_| at + 1);
        let mut sides: Vec<_> =
            [0].into_iter().chain(heard.iter().enumerate().map(side_of)).collect();
        judge.is_corroborated = sides[1..].contains(&0);
        let has_adopted_others = self.find_sides(&judge, &heard, &mut sides)?;
        let candidates = || [&default].into_iter().chain(heard.iter().map(|it| &it.0));
        let gaps = [false].into_iter().chain(heard.iter().map(|it| fills_gaps(&it.1, hook)));
        let ballots = izip!(candidates(), &sides, gaps).map(|(it, &side, fills_gaps)| {
            let values = it.candidate.config.iter().map(|(name, it)| format!("{name}={it}"));
            let choices = values.chain([it.candidate.solver.name().to_owned()]).collect();
            Ballot { side, choices, fills_gaps }
        });
        match vote(&Vec::from_iter(ballots), false) {
            Ruling::Default => {}
            Ruling::Conflict(witness) => {
                let names = |side: usize| {
                    let members = candidates().zip(&sides).filter(|it| *it.1 == side);
                    join(members.map(|it| &it.0.candidate), " and ")
                };
                return Err(invalid!(
                    "{}: the default, {}, disagrees with {}: beside the default's output, {}. \
                     Remove or mend the side that is wrong, give a reference, or say how to \
                     `compare` outputs that differ by config",
                    self.problem,
                    names(0),
                    names(sides[witness]),
                    differs(&heard[witness - 1].1).unwrap_or_default()
                ));
            }
            _ if self.witness_source.as_ref().is_some_and(|it| it.needs_majority) => {
                return Err(invalid!(
                    "{}: most configs give different outputs at this size, so nothing shows which \
                     are right for the range. {NO_MAJORITY_ADVICE}",
                    self.problem
                ));
            }
            _ => log::warn!(
                "{}: most configs give different outputs, so only those that agree with {} may \
                 answer. {NO_MAJORITY_ADVICE}",
                self.problem,
                default.candidate
            ),
        }
        if has_adopted_others && !self.adopt(&default)? {
            return Err(invalid!("{}: {} ran only once", self.problem, default.candidate));
        }
        judge.adopted = Some(default);
        Ok(judge)
    }

    /// Joins the sides of the witnesses that differ from the default, but agree with each other.
    /// Returns whether the bench has let go of the default's outputs for that.
    fn find_sides(
        &mut self,
        judge: &Judge<'_>,
        heard: &[Testimony<'a>],
        sides: &mut [usize],
    ) -> Result<bool> {
        let (hook, mut has_adopted) = (self.hook(), false);
        for first in 1..sides.len() {
            let open: Vec<_> = (first + 1..sides.len()).filter(|&at| sides[at] == at).collect();
            let is_needed = sides[first] == first && !open.is_empty();
            has_adopted |= is_needed;
            if !is_needed || !self.adopt(&heard[first - 1].0)? {
                continue;
            }
            for other in open {
                let Some(mut outputs) = self.testimony(&heard[other - 1].0)? else { continue };
                judge.apply(&mut outputs);
                if verdict(&outputs, hook).is_ok() {
                    sides[other] = first;
                }
            }
        }
        Ok(has_adopted)
    }
}

/// See [`Ballot::fills_gaps`].
fn fills_gaps(outputs: &[Observed], hook: Option<&CompareFn<'_>>) -> bool {
    let by_element = outputs.iter().filter(|it| it.compare == Compare::Elements);
    let mut comparisons = by_element.filter_map(|it| it.comparison.as_ref());
    !outputs.iter().any(|it| it.is_informative() && it.objection(hook).is_none())
        && outputs.iter().any(|it| it.objection(hook).is_some())
        && comparisons.any(|it| {
            it.got.is_informative() && (it.got.finite > it.wanted.finite || !it.is_informative)
        })
}

/// Says for each output how it must be compared, if right configs could differ in it as these do.
fn explanations(heard: &[Testimony<'_>], hook: Option<&CompareFn<'_>>) -> Vec<Option<Compare>> {
    let count = heard.iter().map(|(_, outputs)| outputs.len()).min().unwrap_or(0);
    let explained = |at: usize| {
        let differing = heard.iter().map(|it| &it.1).filter(|it| it[at].objection(hook).is_some());
        // A buffer in which most witnesses agree is a result, and the few that differ are wrong.
        let is_divided = 2 * differing.clone().count() > heard.len();
        let found = differing.filter_map(|outputs| {
            let output = &outputs[at];
            let it = output.comparison.as_ref().filter(|it| it.values.is_none())?;
            let others = outputs.iter().enumerate().filter(|it| it.0 != at).map(|it| it.1);
            let mut results = others.filter(|it| it.is_informative()).peekable();
            let others_agree =
                results.peek().is_some() && results.all(|it| it.objection(hook).is_none());
            let may_be_scratch = output.is_read_back && is_divided && others_agree;
            explain(&it.rule, [&it.got, &it.wanted], &it.difference, may_be_scratch)
                .filter(|_| output.compare == Compare::Elements)
        });
        // A total is still a check, so it is preferred.
        found.min_by_key(|it| *it == Explanation::Scratch).map(|it| match it {
            Explanation::PartialSums => Compare::Sum,
            Explanation::Scratch => Compare::Nothing,
        })
    };
    (0..count).map(explained).collect()
}
