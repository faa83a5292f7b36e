//! One candidate's result on one problem and target.

use std::sync::Arc;

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};

use super::{Resources, RowId, Terms};
use crate::outcome::{Estimate, is_usable};
use crate::{Check, Config, FailureKind, Target};

/// A time or a failure. An imported row may lack a time, a config or a fingerprint.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Measurement {
    pub id: RowId,
    pub target: Arc<Target>,
    pub solver: Arc<str>,
    /// The solver's fingerprint, or zero if it is unknown.
    pub fingerprint: u64,
    /// The config as [`stored_text`] writes it.
    pub config: Option<Arc<str>>,
    pub time_ms: Option<f64>,
    /// The samples in the order in which they were taken, outliers included.
    pub samples: Vec<f32>,
    pub workspace: u64,
    pub checked: bool,
    pub deterministic: bool,
    pub imported: bool,
    pub failure: Option<FailureKind>,
    /// The cause of a failure, or the other fields of an imported row.
    pub note: Option<Arc<str>>,
    pub date: Option<i64>,
    pub terms: Option<Arc<Terms>>,
}

impl Measurement {
    pub fn terms(&self) -> &Terms {
        Terms::of(&self.terms)
    }

    /// Returns what the check of the row's output showed.
    pub fn check(&self) -> Check {
        let Terms { errors, uncompared, same_bits, .. } = self.terms().clone();
        let (uncompared, inconclusive) = (uncompared.unwrap_or_default(), self.is_inconclusive());
        Check { errors, uncompared, same_bits, inconclusive, ..Check::new(self.checked) }
    }

    /// Whether the row says that the output was right, or that it was wrong.
    pub fn has_verdict(&self) -> bool {
        self.checked || self.failure == Some(FailureKind::Wrong)
    }

    /// Whether the output was compared, but the comparison could not have failed.
    pub fn is_inconclusive(&self) -> bool {
        self.terms().inconclusive.is_some()
    }

    /// Whether the row gives its workspace. MIOpen's perf-db gives only a config.
    pub fn knows_workspace(&self) -> bool {
        !self.imported || self.workspace > 0 || self.time_ms.is_some()
    }

    /// Moves what format 1 packed into the note to the terms.
    pub fn unpack_note(mut self) -> Self {
        let Some(note) = self.note.as_deref().filter(|_| self.terms.is_none()) else { return self };
        let terms = if let Some(entry) = note.strip_prefix("kernel-tuner: ") {
            Terms { extras: Some(entry.to_owned()), ..Terms::default() }
        } else if self.failure.is_none() && self.fingerprint != 0 && is_list_of_pairs(note) {
            let (resources, options) = Resources::from_note(note);
            let kernel_options = (!options.is_empty()).then(|| options.to_owned());
            Terms { resources, kernel_options, ..Terms::default() }
        } else {
            return self;
        };
        (self.note, self.terms) = (None, terms.stored());
        self
    }

    /// Returns the time, unless the row is a failure or the time is not usable.
    pub fn usable_time(&self) -> Option<f64> {
        self.time_ms.filter(|&ms| is_usable(ms) && self.failure.is_none())
    }

    /// Returns what the row is ranked by, lowest first: its time, unless it has an objective.
    pub fn cost(&self) -> Option<f64> {
        self.usable_time().map(|ms| self.terms().cost(ms))
    }

    pub fn spread_ms(&self) -> Option<f64> {
        Estimate::of(&self.samples).filter(|_| self.samples.len() > 1).map(|e| e.spread_ms)
    }

    /// Whether the time rests on more than one sample. An imported time with no samples is trusted.
    pub fn is_confirmed(&self) -> bool {
        self.samples.len() != 1
    }

    /// Whether both rows are of one solver and config, on whatever target.
    pub(crate) fn has_same_config(&self, other: &Self) -> bool {
        (&self.solver, &self.config) == (&other.solver, &other.config)
    }

    /// How finddb took the row's time. There is none for a failure, or for another tool's row.
    pub fn timing(&self) -> Option<&str> {
        let is_ours = !self.imported || self.terms().reference.is_some();
        self.usable_time().filter(|_| is_ours).map(|_| &*self.target.timing)
    }

    /// Comes before the time in the note of a config that was imported beside its time.
    pub const PAIRED: &str = ", timed at ";

    /// Returns the time that another row holds for this config, if the import could tell which.
    pub fn paired_time(&self) -> Option<f64> {
        self.note.as_deref()?.split_once(Self::PAIRED)?.1.strip_suffix(" ms")?.parse().ok()
    }

    pub fn message(&self) -> &str {
        self.note.as_deref().unwrap_or("")
    }

    /// Leaves only the start of a failure's message, for a file that goes to other people. What
    /// follows the first colon may quote a program's output, and a path becomes its last part.
    #[cfg(feature = "formats")]
    pub fn without_private_text(mut self) -> Self {
        if let Some(note) = self.note.as_deref().filter(|_| self.failure.is_some()) {
            let start = note.lines().next().and_then(|it| it.split(": ").next()).unwrap_or("");
            let is_path = |word: &str| {
                word.split_once('/').is_some_and(|(before, after)| {
                    after.contains('/') || !before.ends_with(char::is_alphanumeric)
                })
            };
            let words = start.split(' ').map(|word| match word.rsplit_once('/') {
                Some((_, name)) if is_path(word) => name,
                _ => word,
            });
            self.note = Some(itertools::join(words, " ").into());
        }
        self
    }

    /// Returns the kind of failure and the first line of its message.
    pub fn failure_line(&self) -> Option<String> {
        let kind = self.failure?.name();
        Some(self.message().lines().next().map_or(kind.into(), |why| format!("{kind}: {why}")))
    }

    /// Whether the row says that its candidate cannot be used.
    pub fn disqualifies(&self) -> bool {
        self.failure.is_some_and(|kind| !kind.may_pass())
    }
}

fn is_list_of_pairs(note: &str) -> bool {
    note.split(' ').all(|word| word.contains('='))
}

// These bits share the byte that, in format 1, says only whether a date follows. A row with no
// terms thus has the same bytes in both formats, and an imported file keeps its run id.
const HAS_DATE: u8 = 1;
const HAS_TERMS: u8 = 2;

impl Encode for Measurement {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        let Self { id, target, solver, fingerprint, config, time_ms, samples, workspace, .. } =
            self;
        let Self { checked, deterministic, imported, failure, note, date, terms, .. } = self;
        (id, target, solver, fingerprint, config, time_ms, samples, workspace).encode(encoder)?;
        let present = HAS_DATE * u8::from(date.is_some()) + HAS_TERMS * u8::from(terms.is_some());
        (checked, deterministic, imported, failure, note, present).encode(encoder)?;
        date.iter().try_for_each(|date| date.encode(encoder))?;
        terms.iter().try_for_each(|terms| terms.encode(encoder))
    }
}

impl<Context> Decode<Context> for Measurement {
    fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
        let (id, target, solver, fingerprint, config, time_ms, samples, workspace) =
            Decode::decode(decoder)?;
        let (checked, deterministic, imported, failure, note) = Decode::decode(decoder)?;
        let present = u8::decode(decoder)?;
        if present > HAS_DATE + HAS_TERMS {
            return Err(DecodeError::Other("unknown parts of a measurement"));
        }
        let date = (present & HAS_DATE != 0).then(|| Decode::decode(decoder)).transpose()?;
        let terms = (present & HAS_TERMS != 0).then(|| Decode::decode(decoder)).transpose()?;
        let row = Self {
            id,
            target,
            solver,
            fingerprint,
            config,
            time_ms,
            samples,
            workspace,
            checked,
            deterministic,
            imported,
            failure,
            note,
            date,
            terms,
        };
        Ok(row.unpack_note())
    }
}

bincode::impl_borrow_decode!(Measurement);

/// A config's text with the names sorted, so that reordering parameters changes no identity.
pub(crate) fn stored_text(config: &Config) -> Arc<str> {
    let mut pairs: Vec<_> = config.iter().map(|(name, value)| (name, value.clone())).collect();
    if pairs.is_sorted_by_key(|(name, _)| *name) {
        return config.to_string().into();
    }
    pairs.sort_by_key(|(name, _)| *name);
    Config::new(pairs).to_string().into()
}
