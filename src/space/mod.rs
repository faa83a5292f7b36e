//! The configs a solver can run with.

mod config;
mod value;

use std::fmt;
use std::sync::Arc;

pub use config::Config;
pub(crate) use config::is_identifier;
pub use value::Value;

use crate::error::{Result, invalid, require};

/// A config as the position of each value in its parameter's list.
pub(crate) type Point = Vec<u32>;

type Restriction = Arc<dyn Fn(&Config) -> Result<bool> + Send + Sync>;

/// Parameters with the values each may take, and restrictions on their combinations.
///
/// A space with no parameters holds one config, the empty one.
#[derive(Clone, Default)]
pub struct Space {
    names: Arc<[Arc<str>]>,
    choices: Vec<Vec<Value>>,
    restrictions: Vec<Restriction>,
    preferred: Config,
}

impl Space {
    /// A space with no parameters yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a parameter.
    #[must_use]
    pub fn param(mut self, name: &str, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        self.names = self.names.iter().cloned().chain([name.into()]).collect();
        self.choices.push(values.into_iter().map(Into::into).collect());
        self
    }

    /// Keeps only the configs for which `allowed` is true.
    #[must_use]
    pub fn restrict_with(
        mut self,
        allowed: impl Fn(&Config) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        self.restrictions.push(Arc::new(allowed));
        self
    }

    /// Names the config to use before any is measured. Parameters it leaves out take their
    /// first value. If the restrictions rule it out, the first allowed config stands in.
    #[must_use]
    pub fn with_default(mut self, config: Config) -> Self {
        self.preferred = config;
        self
    }

    /// The config to use before any is measured. Fails if the space is ill-formed or empty.
    pub fn default_config(&self) -> Result<Config> {
        self.validate()?;
        let mut point = vec![0; self.choices.len()];
        for (name, value) in self.preferred.iter() {
            let axis = self.names.iter().position(|known| **known == *name);
            let axis = axis.ok_or_else(|| invalid!("the default sets unknown `{name}`"))?;
            point[axis] = self.position(axis, value).ok_or_else(|| {
                invalid!("the default `{name}` = {value} is not among its values")
            })?;
        }
        for point in std::iter::once(point).chain(self.combinations()) {
            if self.allows(&point)? {
                return Ok(self.config_at(&point));
            }
        }
        Err(invalid!("the restrictions leave no config"))
    }

    /// Whether `config` is one of this space's.
    pub fn contains(&self, config: &Config) -> bool {
        self.point_of(config).is_some_and(|point| self.allows(&point).unwrap_or(false))
    }

    /// Each parameter's name and values.
    pub fn params(&self) -> impl Iterator<Item = (&str, &[Value])> {
        self.names.iter().map(|name| &**name).zip(self.choices.iter().map(Vec::as_slice))
    }

    /// Whether there is more than one config to choose from, restrictions aside.
    pub(crate) fn is_tunable(&self) -> bool {
        self.choices.iter().any(|values| values.len() > 1)
    }

    pub(crate) fn config_at(&self, point: &[u32]) -> Config {
        let values = self.choices.iter().zip(point).map(|(all, &at)| all[at as usize].clone());
        Config::from_parts(self.names.clone(), values.collect())
    }

    /// Where `config` lies, restrictions aside. The order of its names does not matter.
    pub(crate) fn point_of(&self, config: &Config) -> Option<Point> {
        if config.iter().count() != self.names.len() {
            return None;
        }
        let names = self.names.iter().enumerate();
        names.map(|(axis, name)| self.position(axis, config.get(name)?)).collect()
    }

    pub(crate) fn allows(&self, point: &[u32]) -> Result<bool> {
        let config = self.config_at(point);
        for allowed in &self.restrictions {
            if !allowed(&config)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Every combination of values, allowed or not. The last parameter varies fastest.
    pub(crate) fn combinations(&self) -> impl Iterator<Item = Point> + '_ {
        let first = vec![0; self.choices.len()];
        let exists = self.choices.iter().all(|values| !values.is_empty());
        std::iter::successors(exists.then_some(first), |point| {
            let has_next = |&axis: &usize| point[axis] as usize + 1 < self.choices[axis].len();
            let axis = (0..point.len()).rfind(has_next)?;
            let mut next = point.clone();
            next[axis] += 1;
            next[axis + 1..].fill(0);
            Some(next)
        })
    }

    fn position(&self, axis: usize, value: &Value) -> Option<u32> {
        self.choices[axis].iter().position(|known| known == value).map(|at| at as u32)
    }

    fn validate(&self) -> Result<()> {
        for (axis, (name, values)) in self.params().enumerate() {
            require!(is_identifier(name), "parameter name `{name}` is not an identifier");
            require!(!values.is_empty(), "parameter `{name}` has no values");
            require!(!self.names[..axis].contains(&name.into()), "parameter `{name}` is repeated");
        }
        Ok(())
    }
}

impl fmt::Debug for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.params()).finish()
    }
}
