//! What a spec ranks its configs by in place of their time, and which of them compute the same.

use super::domain::Domain;
use super::formula::{Formula, Scope};
use super::recipe::ReferenceKind;
use crate::formats::text::node::Node;
use crate::record::Score;
use crate::{Config, Result};

/// The name of a run's milliseconds in the expression.
const TIME: &str = "time";

#[derive(Clone)]
pub(super) struct Objective {
    formula: Formula,
    is_maximised: bool,
}

impl Objective {
    /// A faster run is always better, so the expression itself shows which way it is to go.
    pub fn new(text: &str, node: &Node, domain: &Domain) -> Result<Self> {
        let is_free = !domain.names.iter().any(|name| name == TIME);
        node.require(is_free, "the name `time` is taken by a parameter or a field")?;
        let names = [&domain.names[..], &[TIME.into()]].concat();
        let formula = Formula::parse(text, &node.location, &names)?;
        let objective = Self { formula, is_maximised: false };
        let config = domain.default_config(&domain.problems[0], None)?;
        let scope = domain.scope(&domain.problems[0], &config, None)?;
        let (quick, slow) = (objective.score(&scope, 1.0)?, objective.score(&scope, 2.0)?);
        node.require(quick.value != slow.value, "it must depend on `time`")?;
        Ok(Self { is_maximised: quick.value > slow.value, ..objective })
    }

    pub fn score(&self, scope: &Scope<'_>, time_ms: f64) -> Result<Score> {
        let values = scope.config.iter().map(|(name, value)| (name, value.clone()));
        let config = &Config::new(values.chain([(TIME, time_ms.into())]));
        let Formula { expr, location } = &self.formula;
        let value = self.formula.number(&Scope { config, ..*scope })?;
        let cause = format_args!("`{expr}` must be above zero, and is {value} for {config}");
        location.require(value.is_normal() && value > 0.0, cause)?;
        Ok(Score { value, is_maximised: self.is_maximised })
    }
}

/// Reads the names of the parameters that change what a kernel computes.
pub(super) fn output_params(
    names: &[Node],
    domain: &Domain,
    reference: &ReferenceKind,
) -> Result<Vec<String>> {
    let known = |node: &Node| {
        let has_one_output =
            matches!(reference, ReferenceKind::Kernels(_) | ReferenceKind::Files(_));
        node.require(!has_one_output, "a reference gives one output for all configs")?;
        let name = node.text()?;
        node.require(domain.has_param(name), format!("there is no parameter `{name}`"))?;
        Ok(name.to_owned())
    };
    names.iter().map(known).collect()
}
