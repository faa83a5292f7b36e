//! With no reference, configs are witnesses: their differences are explained or put to a vote.

use super::{Difference, Rule, Summary};

/// How many configs are heard when the first ones disagree, the default included.
pub const WITNESSES: usize = 5;

/// Why right configs may leave different values in a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Explanation {
    /// The buffer holds one partial sum a block, so only its total can be compared.
    PartialSums,
    /// The buffer is scratch, and cannot be compared.
    Scratch,
}

/// Explains why two configs differ in a buffer, if right configs could.
///
/// `may_be_scratch` says that the code writes the buffer and then reads it back, and that the two
/// configs agree in other outputs that are informative.
pub fn explain(
    rule: &Rule,
    [got, wanted]: [&Summary; 2],
    difference: &Difference,
    may_be_scratch: bool,
) -> Option<Explanation> {
    // A dropped tail also writes fewer elements, and may leave the total nearly the same. But it
    // agrees wherever both configs wrote, and partial sums do not.
    // A few elements may also equal their first values by chance, so the counts must differ clearly.
    let surplus = got.written.abs_diff(wanted.written);
    // A histogram that clips to too few bins keeps its total too, but differs only in the last one.
    let differs_in_one = difference.count > 3
        && difference.absolute.powi(2) > (1.0 - 1e-6) * difference.error_squares;
    let counts_differ = 10 * surplus >= got.written.max(wanted.written);
    let is_split_otherwise = counts_differ && difference.share > 1.0 && !differs_in_one;
    // Partial sums that are all zero agree wherever both configs wrote, like a dropped tail.
    let is_zero = |it: &Summary| it.written > 0 && it.finite == it.written && !it.is_informative();
    let are_zeros = counts_differ && is_zero(got) && is_zero(wanted);
    let has_same_total = wanted.finite == wanted.written
        && !is_normalised(rule, wanted)
        && rule.objection_to_total(got, wanted).is_none();
    if are_zeros || (is_split_otherwise && has_same_total) {
        return Some(Explanation::PartialSums);
    }
    may_be_scratch.then_some(Explanation::Scratch)
}

/// Whether the total may be the same whatever the input. A layer norm sums to zero and a softmax to
/// its number of rows, even when a wrong config covers only a part of each row.
fn is_normalised(rule: &Rule, output: &Summary) -> bool {
    let has_total = |sum| rule.objection_to_total(&Summary { sum, ..*output }, output).is_none();
    let is_positive = output.magnitude <= output.sum * (1.0 + 1e-6);
    let are_fractions = is_positive && output.squares < output.sum;
    has_total(0.0) || (are_fractions && has_total(output.sum.round()))
}

/// Whom to believe, where witnesses differ and nothing explains it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ruling {
    /// Most agree, the default among them. Those who differ from the default are out.
    Default,
    /// There is no majority. Those who differ from the default are out, and the user gets a warning
    /// that names `compare`.
    DefaultInDoubt,
    /// This witness's side has more to say for it than the default's. The user gets an error that
    /// names both sides.
    Conflict(usize),
    /// Most agree with this witness, and the default does not. Those who differ from the majority
    /// are out, and the user gets a warning.
    Majority(usize),
    /// There is no majority, and the buffer is left out of the check. The user gets a warning.
    LeftOut,
}

/// One witness's vote.
#[derive(Debug, Clone)]
pub struct Ballot {
    /// Witnesses that agree have the same number.
    pub side: usize,
    /// What sets the witness apart from others, such as `BLOCK=64`.
    pub choices: Vec<String>,
    /// It agrees with the default in no output, and has numbers where the default left gaps or NaNs,
    /// as a block that is smaller than a row does.
    pub fills_gaps: bool,
}

/// Counts the witnesses' votes, of which the first is the default config's. `is_vouched_for` says
/// that a library ships the configs as all being right, as when finddb stands in for Triton's
/// autotuner.
pub fn vote(ballots: &[Ballot], is_vouched_for: bool) -> Ruling {
    let size = |ballot: &Ballot| ballots.iter().filter(|it| it.side == ballot.side).count();
    // Configs that alone share a value, such as a block size, may just share that value's fault.
    // They then count as one witness, however else they differ.
    let stands_alone = |ballot: &Ballot| {
        let marks_side = |choice: &String| {
            ballots.iter().all(|it| it.choices.contains(choice) == (it.side == ballot.side))
        };
        size(ballot) == 1 || ballot.choices.iter().any(marks_side)
    };
    let majority = ballots.iter().position(|it| 2 * size(it) > ballots.len());
    let is_alone = ballots.first().is_some_and(stands_alone);
    let is_rival = |it: &Ballot| {
        let outweighs_default = is_alone && size(it) > 1 && (it.fills_gaps || !stands_alone(it));
        outweighs_default || (it.fills_gaps && majority.is_none())
    };
    match (majority, ballots.iter().position(is_rival), is_vouched_for) {
        (Some(witness @ 1..), _, false) | (_, Some(witness), false) => Ruling::Conflict(witness),
        (Some(0), ..) => Ruling::Default,
        (Some(witness), _, true) => Ruling::Majority(witness),
        (None, None, false) => Ruling::DefaultInDoubt,
        (None, _, true) => Ruling::LeftOut,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each witness is a block size and a count of warps. Blocks from `row` on are right.
    fn ruling(witnesses: &[(usize, u32)], row: usize, leaves_gaps: bool) -> Ruling {
        let ballot = |&(block, warps): &(usize, u32)| Ballot {
            side: block.min(row),
            choices: vec![format!("BLOCK={block}"), format!("WARPS={warps}")],
            fills_gaps: leaves_gaps && block.min(row) > witnesses[0].0,
        };
        vote(&Vec::from_iter(witnesses.iter().map(ballot)), false)
    }

    #[test]
    fn configs_that_share_one_fault_are_one_witness() {
        let twins = [(64, 2), (64, 4), (64, 8), (128, 2), (128, 4)];
        assert_eq!(ruling(&twins, 100, true), Ruling::Conflict(3));
        assert_eq!(ruling(&twins, 100, false), Ruling::Default);
        let sizes = [(32, 4), (32, 8), (64, 4), (128, 4), (256, 4)];
        assert_eq!(ruling(&sizes, 100, false), Ruling::Conflict(3));
        assert_eq!(ruling(&sizes, 1000, false), Ruling::DefaultInDoubt);
        assert_eq!(ruling(&[(128, 4), (256, 4), (64, 4)], 100, true), Ruling::Default);
    }
}
