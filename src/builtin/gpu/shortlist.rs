//! A space of the configs that a cost model finds worth measuring.

use crate::{Config, Result, Space, Value};

/// A config parsed into a solver's own struct.
pub(super) trait TypedConfig: Copy + PartialEq + Send + Sync + 'static {
    fn read(config: &Config) -> Result<Self>;
}

/// Keeps the options whose estimate is within `max_slowdown` of the least, which is the default.
/// `values` gives an option's parameters, always the same ones in the same order.
pub(super) fn shortlist<T: TypedConfig>(
    mut options: Vec<T>,
    estimate: impl Fn(&T) -> f64,
    max_slowdown: f64,
    values: impl Fn(&T) -> Vec<(&'static str, Value)>,
) -> Space {
    let Some(best) = options.iter().copied().min_by_key(|option| estimate(option) as u128) else {
        return Space::new().restrict_with(|_| Ok(false));
    };
    let limit = max_slowdown * estimate(&best);
    options.retain(|option| estimate(option) <= limit);

    let rows: Vec<_> = options.iter().map(&values).collect();
    let mut space = Space::new().with_default(Config::new(values(&best)));
    for (at, (name, _)) in values(&best).into_iter().enumerate() {
        let mut used: Vec<_> = rows.iter().map(|row| &row[at].1).collect();
        used.sort_by_key(|value| (value.as_int(), value.as_text()));
        used.dedup();
        space = space.param(name, used.into_iter().cloned());
    }
    space.restrict_with(move |config| Ok(options.contains(&T::read(config)?)))
}
