//! Makes names from files safe to show.

use std::fmt::Display;

/// Escapes control characters and bidirectional overrides, so that a name from a file cannot drive
/// a terminal. The results of admin calls hold names as they are stored.
pub fn printable(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_text() {
        assert_eq!(printable("a\u{1b}[2J\nü\u{202e}"), r"a\u{1b}[2J\nü\u{202e}");
    }
}
