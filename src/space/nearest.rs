//! Maps a config of another version of a space into this one.

use super::{Config, Point, Space, Value};

impl Space {
    /// Returns the point closest to `config`, ignoring restrictions. A removed value becomes the
    /// closest number, and a new parameter takes its value from `default`. There is none if no
    /// parameter matches.
    pub(crate) fn nearest_point(&self, default: &[u32], config: &Config) -> Option<Point> {
        if self.is_opaque {
            return self.point_of(config);
        }
        let mut point = default.to_vec();
        let mut matched = false;
        for (position, (name, values)) in point.iter_mut().zip(self.params()) {
            if let Some(wanted) = config.get(name) {
                *position = nearest_value(values, wanted)? as u32;
                matched = true;
            }
        }
        matched.then_some(point)
    }

    /// Returns the config closest to `config`, if the restrictions allow it.
    pub(crate) fn nearest(&self, config: &Config) -> Option<Config> {
        let point = self.nearest_point(&self.default_point().ok()?, config)?;
        self.allows(&point).ok()?.then(|| self.config_at(&point))
    }
}

fn nearest_value(values: &[Value], wanted: &Value) -> Option<usize> {
    values.iter().position(|value| value == wanted).or_else(|| {
        let wanted = wanted.as_float()?;
        let gap = |(at, value): (_, &Value)| Some((at, (value.as_float()? - wanted).abs()));
        let gaps = values.iter().enumerate().filter_map(gap);
        gaps.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
    })
}
