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
    let is_split_otherwise =
        10 * surplus >= got.written.max(wanted.written) && difference.share > 1.0;
    let has_same_total = wanted.finite == wanted.written
        && !is_normalised(rule, wanted)
        && rule.objection_to_total(got, wanted).is_none();
    if is_split_otherwise && has_same_total {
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
    /// Most agree with this witness, and the default does not. The user gets an error that names
    /// both sides.
    Conflict(usize),
    /// Most agree with this witness, and the default does not. Those who differ from the majority
    /// are out, and the user gets a warning.
    Majority(usize),
    /// There is no majority, and the buffer is left out of the check. The user gets a warning.
    LeftOut,
}

/// Counts the witnesses' votes. The first is the default config, and those that agree have the same
/// number in `sides`. `is_vouched_for` says that a library ships the configs as all being right, as
/// when finddb stands in for Triton's autotuner.
pub fn vote(sides: &[usize], is_vouched_for: bool) -> Ruling {
    let is_most = |side: &usize| 2 * sides.iter().filter(|it| *it == side).count() > sides.len();
    match (sides.iter().position(is_most), is_vouched_for) {
        (Some(0), _) => Ruling::Default,
        (Some(witness), false) => Ruling::Conflict(witness),
        (Some(witness), true) => Ruling::Majority(witness),
        (None, false) => Ruling::DefaultInDoubt,
        (None, true) => Ruling::LeftOut,
    }
}
