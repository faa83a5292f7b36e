//! Declares each setting once: its type, its setter, its variables and how their text is read.

use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::time::Duration;

use super::{Enforce, FindMode, Settings};
use crate::Tolerance;
use crate::error::{Error, Result, invalid, require};
use crate::problem::SizeRange;
use crate::units::{parse_bytes, parse_count, parse_duration, parse_switch};

/// How a setting is read from text.
pub(super) struct Variable {
    /// The name after `FINDDB_`.
    pub name: &'static str,
    /// The variable that MIOpen or hipDNN reads for the same purpose, or an empty string.
    pub miopen_name: &'static str,
    pub apply: fn(Settings, &str) -> Result<Settings>,
}

/// Each entry reads `name: Type = parser("VARIABLE", "MIOPEN_VARIABLE");`. After `as` may come the
/// type of the setter's argument and the function that converts it.
macro_rules! settings {
    ($(
        $(#[$doc:meta])*
        $name:ident: $type:ty = $parse:ident($variable:literal, $miopen:literal)
            $(as $argument:ty => $convert:ident)?;
    )*) => {
        #[derive(Debug, Clone, Default, PartialEq, Hash)]
        pub(crate) struct Values {
            pub primitive_modes: Vec<(String, FindMode)>,
            pub ranges: Option<Vec<SizeRange>>,
            $(pub $name: Option<$type>,)*
        }

        impl Values {
            /// Takes each value that is unset from `lower`.
            pub(super) fn inherit(&mut self, lower: Self) {
                self.ranges = self.ranges.take().or(lower.ranges);
                $(self.$name = self.$name.take().or(lower.$name);)*
            }
        }

        impl Settings {
            $(setter!($(#[$doc])* $name: $type $(as $argument => $convert)?);)*
        }

        pub(super) const VARIABLES: &[Variable] = &[$(Variable {
            name: $variable,
            miopen_name: $miopen,
            apply: |settings, text| Ok(settings.$name($parse(text)?)),
        }),*];
    };
}

macro_rules! setter {
    ($(#[$doc:meta])* $name:ident: $type:ty) => {
        setter!($(#[$doc])* $name: $type as $type => Some);
    };
    ($(#[$doc:meta])* $name:ident: $type:ty as $argument:ty => $convert:ident) => {
        $(#[$doc])*
        #[must_use]
        pub fn $name(self, $name: $argument) -> Self {
            self.changed(|values| values.$name = $convert($name))
        }
    };
}

settings! {
    /// The find mode of every primitive that has none of its own in these settings.
    mode: FindMode = parse("FIND_MODE", "MIOPEN_FIND_MODE");
    /// The enforce action.
    enforce: Enforce = parse("FIND_ENFORCE", "MIOPEN_FIND_ENFORCE");
    /// The benchmarking flag. When it is on, it stands for [`Enforce::Search`].
    benchmarking: bool = parse_switch("BENCHMARKING", "HIPDNN_FORCE_BENCHMARKING");
    /// When it is off, the enforce action and the benchmarking flag are ignored and the mode
    /// applies.
    enforcement: bool = parse_switch("ENFORCEMENT", "");
    /// When it is on, only solvers that give the same bits on every run may answer.
    deterministic: bool = parse_switch("DETERMINISTIC", "MIOPEN_DEBUG_CONVOLUTION_DETERMINISTIC");
    /// The most bytes of workspace that an answer may need.
    workspace_limit: u64 = parse_bytes("WORKSPACE_LIMIT", "");
    /// The workspace to assume when there is no limit, cached from
    /// [`Request::default_workspace`](crate::db::Request::default_workspace).
    default_workspace: u64 = parse_bytes("DEFAULT_WORKSPACE", "");
    /// How many candidates a Search measures, over all solvers. By default it measures up to 60,
    /// and ends sooner if the gain left is not worth the time.
    evals: u64 = parse_count("EVALS", "MIOPEN_DEBUG_TUNING_ITERATIONS_MAX");
    /// Ends a Search after this many candidates in a row that do not beat the best.
    patience: u64 = parse_count("PATIENCE", "MIOPEN_TUNING_PATIENCE");
    /// How long one call may measure. A Search that is cut short continues in a later call.
    time_limit: Duration = parse_milliseconds("TIME_LIMIT_MS", "MIOPEN_TUNING_TIME_MS_MAX");
    /// How many candidates the handle may measure in its life. Then it only looks up.
    total_evals: u64 = parse_count("TOTAL_EVALS", "");
    /// How long the handle may measure in its life. Then it only looks up.
    total_time_limit: Duration = parse_duration("TOTAL_TIME_LIMIT", "");
    /// When it is on, a look-up that would measure answers at once with a
    /// [provisional](crate::Answer::is_provisional) guess. A thread of the handle's measures, and
    /// later look-ups get its winner. A request that brings its own solvers, strategy or listener
    /// still measures in the call, and so do the actions that always measure.
    background: bool = parse_switch("BACKGROUND", "");
    /// When it is on, Fast mode waits until its model is trained, so that the same stores always
    /// give the same prediction. When it is off, the nearest problems answer while a thread trains
    /// it.
    await_training: bool = parse_switch("AWAIT_TRAINING", "");
    /// The seed of a Search's random choices. The default is 0.
    seed: u64 = parse_count("SEED", "");
    /// How many percent slower than recorded a winner may re-time in the TrustVerify modes. The
    /// default is 15.
    verify_margin: u32 = parse_count("VERIFY_TOLERANCE_PCT", "MIOPEN_VERIFY_TOLERANCE_PCT");
    /// Lets only these solvers answer, each given by its name or its
    /// [number](crate::Solver::number). An empty list lifts the filter.
    only_solvers: Vec<String> = parse_names("FIND_ONLY_SOLVER", "MIOPEN_DEBUG_FIND_ONLY_SOLVER")
        as impl IntoIterator<Item: ToString> => names;
    /// How far outputs may lie from the reference, in place of what type and size imply.
    tolerance: Tolerance = parse("TOLERANCE", "");
}

fn names(solvers: impl IntoIterator<Item: ToString>) -> Option<Vec<String>> {
    Some(solvers.into_iter().map(|solver| solver.to_string()).collect())
}

fn parse<T: FromStr<Err = Error>>(text: &str) -> Result<T> {
    text.parse()
}

fn parse_milliseconds(text: &str) -> Result<Duration> {
    parse_count(text).map(Duration::from_millis)
}

fn parse_names(text: &str) -> Result<Vec<&str>> {
    Ok(text.split(';').map(str::trim).filter(|name| !name.is_empty()).collect())
}

/// Reads `ABSOLUTE` or `ABSOLUTE,RELATIVE`.
impl FromStr for Tolerance {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let part = |part: &str| -> Result<f64> {
            let number: f64 =
                part.trim().parse().map_err(|_| invalid!("`{part}` is not a number"))?;
            require!(number.is_finite() && number >= 0.0, "a tolerance is finite and not negative");
            Ok(number)
        };
        let (absolute, relative) = text.split_once(',').unwrap_or((text, "0"));
        Ok(Self::new(part(absolute)?, part(relative)?))
    }
}

impl Hash for Tolerance {
    fn hash<H: Hasher>(&self, state: &mut H) {
        [self.absolute, self.relative].map(f64::to_bits).hash(state);
    }
}
