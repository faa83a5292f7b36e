//! Spaces whose configs are text that only their solver can read.

use super::{Config, Space, Value};

/// An opaque space keeps its texts as the values of this one parameter.
const PARAMETER: &str = "config";

impl Space {
    /// A space whose configs are text that only the solver can read, such as MIOpen's `64,16,4`.
    ///
    /// A Search tries `texts`, and the first of them is the default. With none, the default is the
    /// empty text. Any other text that was imported or recorded for a problem may answer it too.
    pub fn opaque(texts: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let mut texts: Vec<Value> = texts.into_iter().map(|it| it.as_ref().into()).collect();
        if texts.is_empty() {
            texts.push("".into());
        }
        Self { is_opaque: true, ..Self::new().param(PARAMETER, texts) }
    }

    /// Returns `config` as this space spells it, if the space allows it.
    pub(crate) fn admit(&self, config: &Config) -> Option<Config> {
        match self.point_of(config) {
            Some(point) => self.allows(&point).ok()?.then(|| self.config_at(&point)),
            None if self.is_opaque => {
                let choices = vec![[config.to_string().into()].into()];
                Self { choices, ..self.clone() }.admit(config)
            }
            None => None,
        }
    }

    /// Whether a config that the space admits may be borrowed from another problem. Nothing says
    /// that an unlisted opaque text suits this problem, unless a restriction has judged it.
    pub(crate) fn may_borrow(&self, config: &Config) -> bool {
        !self.restrictions.is_empty() || self.point_of(config).is_some()
    }

    /// Whether the space is opaque and lacks `config` among its texts, so that no strategy would
    /// propose it.
    pub(crate) fn leaves_unlisted(&self, config: &Config) -> bool {
        self.is_opaque && self.point_of(config).is_none()
    }

    /// Whether stored results could suggest any config but the default.
    pub(crate) fn takes_advice(&self) -> bool {
        self.is_opaque || self.is_tunable()
    }

    /// Makes a text the default of an opaque space, whether or not it was listed.
    pub(super) fn with_default_text(mut self, text: &str) -> Self {
        let others = self.choices[0].iter().filter(|known| known.as_text() != Some(text));
        self.choices[0] = std::iter::once(text.into()).chain(others.cloned()).collect();
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opaque_space_lists_some_texts_and_admits_all_that_are_valid() {
        let is_valid = |config: &Config| Ok(!config.to_string().contains('9'));
        let space = Space::opaque(["9,1", "b=1,a=2", "4,4"]).restrict_with(is_valid);
        assert_eq!(space.count(), Ok(Some(2)));
        assert_eq!(space.default_config().unwrap().to_string(), "b=1,a=2");
        let admitted = |text| space.admit(&Config::from_text(text)).map(|it| it.to_string());
        assert_eq!(admitted("Gemm<256, v3>").as_deref(), Some("Gemm<256, v3>"));
        assert_eq!((admitted("9,1"), admitted("9,2")), (None, None));
        let space = space.with_default(Config::from_text("7,8"));
        assert_eq!(space.default_config().unwrap().to_string(), "7,8");
        assert_eq!(Space::opaque([""; 0]).default_config(), Ok(Config::default()));
    }
}
