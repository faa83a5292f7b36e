//! What a bench reports of a run's outputs, and the verdict that follows from it.

use crate::check::{Difference, Rule, Summary};
use crate::solver::CompareFn;
use crate::{Check, Compare, Failure};

/// One output of one run.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct Observed {
    /// How messages name the output.
    pub name: String,
    /// A hash of its bits.
    pub bits: u64,
    pub compare: Compare,
    /// One launch may read what an earlier one wrote there.
    pub is_read_back: bool,
    /// This is `None` while the bench has nothing to compare with.
    pub comparison: Option<Comparison>,
}

/// An output beside that of the reference, or of the witness that the bench has adopted.
#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) struct Comparison {
    pub rule: Rule,
    pub got: Summary,
    pub wanted: Summary,
    pub difference: Difference,
    /// The comparison could fail for a wrong config.
    pub is_informative: bool,
    /// A sentence about the first element that is outside the tolerance.
    pub example: Option<String>,
    /// Both outputs in full, if a hook compares them.
    pub values: Option<[Vec<f64>; 2]>,
}

impl Observed {
    /// Says why the output is wrong, if it is.
    pub fn objection(&self, hook: Option<&CompareFn<'_>>) -> Option<String> {
        let Comparison { rule, got, wanted, difference, example, values, .. } =
            self.comparison.as_ref()?;
        let named = |objection| format!("{} {objection}", self.name);
        match (self.compare, hook.zip(values.as_ref())) {
            (Compare::Nothing, _) => None,
            (Compare::Sum, _) => rule.objection_to_total(got, wanted).map(named),
            (Compare::Elements, Some((agree, [got, wanted]))) => {
                (!agree(got, wanted)).then(|| named("is refused by `compare`".to_owned()))
            }
            (Compare::Elements, None) => {
                let objection = rule.objection(difference)?;
                Some(example.clone().unwrap_or_else(|| named(objection)))
            }
        }
    }

    /// Whether this output can show that a config is wrong.
    pub fn is_informative(&self) -> bool {
        self.compare != Compare::Nothing
            && self.comparison.as_ref().is_some_and(|it| it.is_informative)
    }
}

/// Judges the outputs of one run.
pub(crate) fn verdict(
    outputs: &[Observed],
    hook: Option<&CompareFn<'_>>,
) -> Result<Check, Failure> {
    let mut check = Check::new(outputs.iter().any(Observed::is_informative));
    let is_compared = |it: &Observed| it.comparison.is_some() && it.compare != Compare::Nothing;
    check.inconclusive = !check.checked && outputs.iter().any(is_compared);
    for output in outputs {
        let Some(Comparison { got, wanted, difference, is_informative, values, .. }) =
            &output.comparison
        else {
            continue;
        };
        let mut note = |how| check.uncompared.push(format!("{} ({how})", output.name));
        match output.compare {
            Compare::Nothing => note("scratch"),
            _ if !is_informative => note("nothing but zeros, NaNs or its first values"),
            Compare::Sum => note("only its total"),
            Compare::Elements => {}
        }
        match output.compare {
            Compare::Elements if values.is_none() => check.add_errors(difference.errors()),
            Compare::Sum => {
                let error = (got.sum - wanted.sum).abs();
                check.add_errors((error, error / wanted.sum.abs()));
            }
            _ => {}
        }
    }
    match outputs.iter().find_map(|output| output.objection(hook)) {
        Some(message) => Err(Failure::wrong(message, check)),
        None => Ok(check),
    }
}
