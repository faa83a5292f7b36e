//! Markup that text can enter only escaped.

use std::fmt::{self, Display};

use crate::admin::printable;

#[derive(Clone, Default)]
pub(super) struct Html(String);

/// What may fill a `{}` of [`html!`].
pub(super) trait Fill {
    fn markup(&self) -> String;
}

impl Fill for Html {
    fn markup(&self) -> String {
        self.0.clone()
    }
}

impl<T: Display + ?Sized> Fill for T {
    fn markup(&self) -> String {
        let entities =
            [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
        entities.into_iter().fold(printable(self), |text, (c, entity)| text.replace(c, entity))
    }
}

/// As `format!`, but every argument that is not [`Html`] is escaped. `concat!` keeps a template
/// from capturing a variable, which would not be.
macro_rules! html {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        $crate::admin::report::html::Html::trusted(format_args!(
            concat!($template) $(, $crate::admin::report::html::Fill::markup(&$argument))*
        ))
    };
}
pub(super) use html;

impl Html {
    pub fn trusted(markup: fmt::Arguments<'_>) -> Self {
        Self(markup.to_string())
    }

    /// Nothing, unless the condition holds.
    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::default() }
    }
}

impl FromIterator<Self> for Html {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_escaped_once() {
        let inner = html!("<b title='{}'>{}</b>", "'\"", "<i>&lt;\u{202e}");
        assert_eq!(
            html!("<p>{}</p>", inner).markup(),
            r"<p><b title='&#39;&quot;'>&lt;i&gt;&amp;lt;\u{202e}</b></p>"
        );
    }
}
