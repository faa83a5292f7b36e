//! The configs a solver can run with.

mod config;
mod expr;
mod nearest;
mod opaque;
mod restriction;
mod sample;
#[cfg(test)]
mod tests;
mod value;
mod walk;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

pub use config::Config;
pub(crate) use config::is_identifier;
pub(crate) use expr::{Expr, Object};
use restriction::{CompiledRestriction, Restriction};
pub(crate) use sample::Sampler;
pub use value::Value;
pub(crate) use walk::{Step, Walk};

use crate::error::{Result, invalid, require};

/// A config as the position of each value in its parameter's list.
pub(crate) type Point = Vec<u32>;

/// Parameters with the values each may take, and restrictions on their combinations.
///
/// A space with no parameters holds one config, the empty one.
///
/// ```
/// let space = finddb::Space::new()
///     .param("x", [8, 16, 32])
///     .param("y", [1, 2, 4])
///     .restrict("32 <= x * y <= 64");
/// assert_eq!(space.count()?, Some(5));
/// # Ok::<(), finddb::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Space {
    names: Arc<[Arc<str>]>,
    /// Each problem has a clone of the space, so the clones share these.
    choices: Vec<Arc<[Value]>>,
    is_opaque: bool,
    restrictions: Vec<Restriction>,
    /// Further names that the restrictions may use.
    constants: Vec<(Arc<str>, Value)>,
    preferred: Config,
    /// Stands for the restrictions that are closures. It is equal only for a space and its clones.
    pub(crate) callbacks: u64,
    /// If the space was made from a table, its rows in sorted order.
    rows: Option<Arc<[Point]>>,
    /// The restrictions once parsed, or why the space is ill-formed.
    rules: OnceLock<Result<Arc<[CompiledRestriction]>>>,
}

impl Space {
    /// A space with no parameters yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The space of exactly these rows, each with a value for every name. Numbers are put in
    /// ascending order. Add no parameters to it.
    pub fn from_rows(names: &[impl AsRef<str>], rows: &[Vec<Value>]) -> Result<Self> {
        require!(!rows.is_empty(), "the table has no rows");
        let ragged = rows.iter().any(|row| row.len() != names.len());
        require!(!ragged, "a row of the table does not have {} values", names.len());
        let mut space = Self::new();
        let mut points = vec![Point::with_capacity(names.len()); rows.len()];
        for (axis, name) in names.iter().enumerate() {
            let mut values = distinct(rows.iter().map(|row| row[axis].clone()).collect());
            let number = |value: &Value| value.as_float().unwrap_or(f64::INFINITY);
            values.sort_by(|a, b| number(a).total_cmp(&number(b)));
            let positions: HashMap<_, _> = values.iter().zip(0..).collect();
            points.iter_mut().zip(rows).for_each(|(point, row)| point.push(positions[&row[axis]]));
            space = space.param(name.as_ref(), values);
        }
        points.sort_unstable();
        points.dedup();
        space.rows = Some(points.into());
        space.rules()?;
        Ok(space)
    }

    /// Adds a parameter. A repeated value counts once.
    #[must_use]
    pub fn param(mut self, name: &str, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        self.names = self.names.iter().cloned().chain([name.into()]).collect();
        self.choices.push(distinct(values.into_iter().map(Into::into).collect()).into());
        self.rules.take();
        self
    }

    /// Defines a constant that restrictions may use, such as a size of the problem.
    #[must_use]
    pub fn constant(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.constants.push((name.into(), value.into()));
        self.rules.take();
        self
    }

    /// The names that restrictions use and the space does not define, which must be fields of the
    /// problem. Fails if a restriction cannot be parsed.
    pub fn field_names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for restriction in &self.restrictions {
            if let Restriction::Written(text) = restriction {
                names.extend(Expr::parse(text)?.names().map(str::to_owned));
            }
        }
        let own = self.names.iter().chain(self.constants.iter().map(|it| &it.0));
        names.retain(|name| !own.clone().any(|known| **known == **name));
        Ok(names)
    }

    /// Lets the restrictions use a problem's fields. The space's own names come first.
    pub(crate) fn with_fields<'f>(self, fields: impl Iterator<Item = (&'f str, Value)>) -> Self {
        if self.restrictions.is_empty() || self.rules().is_ok() {
            return self;
        }
        fields.fold(self, |space, (name, value)| space.constant(name, value))
    }

    /// Keeps only the configs for which a Python expression is true. It may name the parameters,
    /// the fields of a host's problem, and a GEMM's `m`, `n`, `k` and `batch`.
    /// A mistake in it is reported when the space is first used.
    #[must_use]
    pub fn restrict(self, expression: &str) -> Self {
        self.with_restriction(Restriction::Written(expression.into()))
    }

    /// Keeps only the configs for which `allowed` is true. It sees whole configs only, so a
    /// large space is listed and sampled faster with [`restrict`](Self::restrict).
    #[must_use]
    pub fn restrict_with(
        self,
        allowed: impl Fn(&Config) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        let callbacks = crate::hash::unique_in_process();
        Self { callbacks, ..self }.with_restriction(Restriction::Closure(Arc::new(allowed)))
    }

    /// Leaves each parameter that `fixed` names only that value. The space must not be a table.
    pub(crate) fn fixing(mut self, fixed: &Config) -> Self {
        if fixed.is_empty() {
            return self;
        }
        for (name, values) in self.names.iter().zip(&mut self.choices) {
            if let Some(value) = fixed.get(name) {
                *values = [value.clone()].into();
            }
        }
        // The default's other values may not go with the fixed ones.
        if self.preferred.iter().any(|(name, value)| fixed.get(name).is_some_and(|it| it != value))
        {
            self.preferred = Config::default();
        }
        self.rules.take();
        self
    }

    fn with_restriction(mut self, restriction: Restriction) -> Self {
        self.restrictions.push(restriction);
        self.rules.take();
        self
    }

    /// Names the config to use before any is measured. Parameters it leaves out take their
    /// first value. If the restrictions rule it out, the first allowed config stands in.
    #[must_use]
    pub fn with_default(mut self, config: Config) -> Self {
        if self.is_opaque {
            return self.with_default_text(&config.to_string());
        }
        self.preferred = config;
        self
    }

    /// The config to use before any is measured. Fails if the space is ill-formed or empty.
    pub fn default_config(&self) -> Result<Config> {
        self.default_point().map(|point| self.config_at(&point))
    }

    pub(crate) fn default_point(&self) -> Result<Point> {
        self.rules()?;
        let mut point = vec![0; self.choices.len()];
        for (name, value) in self.preferred.iter() {
            let axis = self.names.iter().position(|known| **known == *name);
            let axis = axis.ok_or_else(|| invalid!("the default sets unknown `{name}`"))?;
            point[axis] = self.position(axis, value).ok_or_else(|| {
                invalid!("the default `{name}` = {value} is not among its values")
            })?;
        }
        if self.allows(&point)? { Ok(point) } else { self.first() }
    }

    /// Whether `config` is one of this space's.
    pub fn contains(&self, config: &Config) -> bool {
        self.admit(config).is_some()
    }

    /// Each parameter's name and values.
    pub fn params(&self) -> impl Iterator<Item = (&str, &[Value])> {
        self.names.iter().map(|name| &**name).zip(self.choices.iter().map(|values| &**values))
    }

    /// Whether there is more than one config to choose from, restrictions aside.
    pub(crate) fn is_tunable(&self) -> bool {
        self.choices.iter().any(|values| values.len() > 1)
    }

    /// A hash of the parameters and their values, which may be stored.
    pub(crate) fn identity(&self) -> u64 {
        let params = self.params().flat_map(|(name, values)| {
            std::iter::once(format!("{name}=")).chain(values.iter().map(Value::encode))
        });
        let rows = self.rows.iter().flat_map(|rows| rows.iter());
        let params = params.chain(rows.map(|row| itertools::join(row, ",")));
        crate::hash::stable_hash(params) as u64
    }

    /// A hash of the written restrictions, their constants and the default.
    pub(crate) fn identity_of_rules(&self) -> u64 {
        let written = self.restrictions.iter().filter_map(|it| match it {
            Restriction::Written(text) => Some(text.to_string()),
            Restriction::Closure(_) => None,
        });
        let constants = self.constants.iter().map(|(name, it)| format!("{name}={}", it.encode()));
        crate::hash::stable_hash(written.chain(constants).chain([self.preferred.to_string()]))
            as u64
    }

    pub(crate) fn config_at(&self, point: &[u32]) -> Config {
        let values = self.choices.iter().zip(point).map(|(all, &at)| all[at as usize].clone());
        if self.is_opaque {
            return Config::opaque(&itertools::join(values, ""));
        }
        Config::from_parts(self.names.clone(), values.collect())
    }

    /// Returns the point of `config`, ignoring restrictions. The order of its names does not
    /// matter.
    pub(crate) fn point_of(&self, config: &Config) -> Option<Point> {
        if self.is_opaque {
            return Some(vec![self.position(0, &config.to_string().into())?]);
        }
        if config.iter().count() != self.names.len() {
            return None;
        }
        let names = self.names.iter().enumerate();
        names.map(|(axis, name)| self.position(axis, config.get(name)?)).collect()
    }

    /// A restriction's error, such as a division by zero, counts only for a config that no
    /// other restriction rules out. So the order of the restrictions does not matter.
    pub(crate) fn allows(&self, point: &[u32]) -> Result<bool> {
        let is_in = |rows: &Arc<[Point]>| rows.binary_search_by(|row| row[..].cmp(point)).is_ok();
        Ok(self.rows.as_ref().is_none_or(is_in)
            && restriction::all_hold(self.rules()?, self, point)?)
    }

    /// How many values each parameter has.
    pub(crate) fn extents(&self) -> impl Iterator<Item = u32> + '_ {
        self.choices.iter().map(|values| values.len() as u32)
    }

    fn position(&self, axis: usize, value: &Value) -> Option<u32> {
        self.choices[axis].iter().position(|known| known == value).map(|at| at as u32)
    }

    fn rules(&self) -> Result<&[CompiledRestriction]> {
        let rules = self.rules.get_or_init(|| {
            self.validate()?;
            let constants = self.constants.iter().map(|(name, _)| name);
            let names: Vec<_> = self.names.iter().chain(constants).cloned().collect();
            self.restrictions.iter().map(|restriction| restriction.compile(&names)).collect()
        });
        rules.as_deref().map_err(Clone::clone)
    }

    fn validate(&self) -> Result<()> {
        require!(!self.is_opaque || self.names.len() == 1, "an opaque space takes no parameters");
        for (axis, (name, values)) in self.params().enumerate() {
            require!(is_identifier(name), "parameter name `{name}` is not an identifier");
            require!(!values.is_empty(), "parameter `{name}` has no values");
            let repeated = self.names[..axis].iter().any(|earlier| **earlier == *name);
            require!(!repeated, "parameter `{name}` is repeated");
        }
        Ok(())
    }
}

fn distinct(mut values: Vec<Value>) -> Vec<Value> {
    // Most lists ascend, which proves them distinct without a set.
    if !values.is_sorted_by(|a, b| a.as_float() < b.as_float()) {
        let mut seen = foldhash::HashSet::default();
        values.retain(|value| seen.insert(value.clone()));
    }
    values
}

impl fmt::Debug for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.params()).finish()
    }
}
