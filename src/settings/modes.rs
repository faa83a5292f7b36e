//! Find modes and enforce actions, with MIOpen's names and numbers.

use std::fmt;
use std::str::FromStr;

use itertools::join;

use crate::error::{Error, Result, invalid};

/// How much a look-up may measure. Parses from its name in any letter case, or its number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FindMode {
    /// Times every solver, once in a handle's life, whatever is stored.
    Normal = 1,
    /// Never measures: a miss is answered with a prediction.
    Fast = 2,
    /// Times the solvers that have no result.
    Hybrid = 3,
    /// Times the dynamic solvers that have no result.
    #[default]
    DynamicHybrid = 5,
    /// Re-times a winner that was not measured here. Runs a short Search on a miss.
    TrustVerify = 6,
    /// As `TrustVerify`, with the full budget.
    TrustVerifyFull = 7,
}

/// What a request does to the store, whatever the mode. Any but `None` forces
/// [`FindMode::Normal`]. Parses from its name in any letter case, or its number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Enforce {
    /// The mode decides.
    #[default]
    None = 1,
    /// A Search that the caller asks for starts afresh and supersedes what is stored.
    DbUpdate = 2,
    /// Searches every tunable solver that has no finished Search.
    Search = 3,
    /// Always searches afresh and supersedes what is stored.
    SearchDbUpdate = 4,
    /// Forgets the problem's rows in the user store, then times default configs.
    DbClean = 5,
}

const MODES: [(FindMode, u8, &str); 6] = [
    (FindMode::Normal, 1, "NORMAL"),
    (FindMode::Fast, 2, "FAST"),
    (FindMode::Hybrid, 3, "HYBRID"),
    (FindMode::DynamicHybrid, 5, "DYNAMIC_HYBRID"),
    (FindMode::TrustVerify, 6, "TRUST_VERIFY"),
    (FindMode::TrustVerifyFull, 7, "TRUST_VERIFY_FULL"),
];
const RETIRED_MODE: [(FindMode, u8, &str); 1] = [(FindMode::Normal, 4, "FAST_HYBRID")];
const ACTIONS: [(Enforce, u8, &str); 5] = [
    (Enforce::None, 1, "NONE"),
    (Enforce::DbUpdate, 2, "DB_UPDATE"),
    (Enforce::Search, 3, "SEARCH"),
    (Enforce::SearchDbUpdate, 4, "SEARCH_DB_UPDATE"),
    (Enforce::DbClean, 5, "DB_CLEAN"),
];

/// `DB_UPDATE`, `db-update`, `DbUpdate` and `2` are all one.
fn parse<T: Copy>(what: &str, table: &[(T, u8, &str)], text: &str) -> Result<T> {
    let letters = |name: &str| name.trim().replace(['_', '-'], "").to_ascii_uppercase();
    let matches = |(_, number, name): &&(T, u8, &str)| {
        text.trim().parse() == Ok(*number) || letters(text) == letters(name)
    };
    table.iter().find(matches).map(|(value, ..)| *value).ok_or_else(|| {
        let known = table.iter().map(|(_, number, name)| format!("{name} ({number})"));
        invalid!("unknown {what} `{text}`: use {}", join(known, ", "))
    })
}

fn name<T: PartialEq>(table: &[(T, u8, &'static str)], value: &T) -> &'static str {
    table.iter().find(|(known, ..)| known == value).map_or("", |(.., name)| name)
}

impl FromStr for FindMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if let Ok(successor) = parse("", &RETIRED_MODE, text) {
            log::warn!("find mode 4 (FAST_HYBRID) is retired: using {successor}");
            return Ok(successor);
        }
        parse("find mode", &MODES, text)
    }
}

impl FromStr for Enforce {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse("enforce action", &ACTIONS, text)
    }
}

impl fmt::Display for FindMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(name(&MODES, self))
    }
}

impl fmt::Display for Enforce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(name(&ACTIONS, self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_parses_by_name_and_number() {
        for (mode, ..) in MODES {
            for text in [mode.to_string(), format!("{mode:?}"), (mode as u8).to_string()] {
                assert_eq!(text.parse(), Ok(mode));
            }
        }
        for (action, ..) in ACTIONS {
            for text in [action.to_string().to_lowercase(), (action as u8).to_string()] {
                assert_eq!(text.replace('_', "-").parse(), Ok(action));
            }
        }
        assert_eq!("4".parse(), Ok(FindMode::Normal));
    }

    #[test]
    fn anything_else_lists_the_choices() {
        for text in ["", "0", "8", "-1", "quick", "2x"] {
            let message = text.parse::<FindMode>().unwrap_err().to_string();
            assert!(message.contains("DYNAMIC_HYBRID (5)"), "{message}");
        }
        assert!("6".parse::<Enforce>().is_err());
    }
}
