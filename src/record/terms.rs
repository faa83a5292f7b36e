//! What a row's result rests on, as numbered fields.
//!
//! A field is stored as its number, its length and its value, and only if it is set.
//! A reader keeps the fields that it does not know. A new
//! field therefore needs a new number, but no migration.

use std::sync::Arc;

use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::enc::write::SizeWriter;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};

use super::Resources;
use super::change::Change;
use crate::Check;

/// Fields from this number on change how a row is ranked, as an objective other than time does.
/// A reader that does not know such a field keeps the row, but does not rank it.
const FIRST_ESSENTIAL: u32 = 128;

/// The value of an objective other than time. It is finite and above zero.
#[derive(Debug, Clone, Copy, PartialEq, Encode, Decode)]
#[cfg_attr(feature = "formats", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Score {
    pub value: f64,
    pub is_maximised: bool,
}

impl Score {
    pub fn cost(self) -> f64 {
        if self.is_maximised { self.value.recip() } else { self.value }
    }
}

macro_rules! terms {
    ($($(#[$doc:meta])* $number:literal $name:ident: $type:ty,)*) => {
        /// The terms of one row.
        #[derive(Debug, Clone, Default, PartialEq)]
        #[cfg_attr(feature = "formats", derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(feature = "formats", serde(default, deny_unknown_fields))]
        pub(crate) struct Terms {
            $(
                $(#[$doc])*
                #[cfg_attr(feature = "formats", serde(skip_serializing_if = "Option::is_none"))]
                pub $name: Option<$type>,
            )*
            /// The fields of a later release, in the order of their numbers.
            #[cfg_attr(feature = "formats", serde(skip_serializing_if = "Vec::is_empty"))]
            pub unknown: Vec<(u32, Vec<u8>)>,
        }

        impl Terms {
            const NONE: &Self = &Self { $($name: None,)* unknown: Vec::new() };
        }

        impl Encode for Terms {
            fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
                let count = self.unknown.len() $(+ usize::from(self.$name.is_some()))*;
                count.encode(encoder)?;
                // The fields go in order, so a checksum does not depend on which a reader knows.
                let mut unknown = self.unknown.iter().peekable();
                $(if let Some(value) = &self.$name {
                    while let Some(field) = unknown.next_if(|(number, _)| *number < $number) {
                        field.encode(encoder)?;
                    }
                    let mut size = SizeWriter::default();
                    bincode::encode_into_writer(value, &mut size, *encoder.config())?;
                    ($number as u32, size.bytes_written, value).encode(encoder)?;
                })*
                unknown.try_for_each(|field| field.encode(encoder))
            }
        }

        impl<Context> Decode<Context> for Terms {
            fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
                let mut terms = Self::default();
                for _ in 0..u64::decode(decoder)? {
                    match u32::decode(decoder)? {
                        $($number => terms.$name = Some(<(u64, $type)>::decode(decoder)?.1),)*
                        number => terms.unknown.push((number, Decode::decode(decoder)?)),
                    }
                }
                Ok(terms)
            }
        }
    };
}

terms! {
    /// A hash of the reference that the output was judged by, or else of the default config. Every
    /// row that finddb measures has one, except those of format 1.
    1 reference: u64,
    /// The absolute and relative tolerance that the request set in place of the default.
    2 tolerance: (f64, f64),
    /// The largest absolute and the largest relative error that the check saw.
    3 errors: (f64, f64),
    /// The written buffers that were not compared element by element.
    4 uncompared: Vec<String>,
    /// The check could not have failed, as when the reference is all zeros.
    5 inconclusive: bool,
    /// Whether repeated runs gave the same bits.
    6 same_bits: bool,
    /// How long one run could take, in seconds.
    7 time_limit: f64,
    /// The solver's version, for people.
    8 version: String,
    /// A hash of the candidate's kernels and launches.
    9 program: u64,
    10 resources: Resources,
    /// `NAME=VALUE` for each kernel option that was not at its default.
    11 kernel_options: String,
    /// The rest of a Kernel Tuner entry as JSON, which only an export needs.
    12 extras: String,
    /// With no reference, a hash of the solvers and spaces that the witnesses came from.
    13 witnesses: u64,
    /// The request wanted determinism, so repeated runs were compared if that was possible.
    14 wanted_same_bits: bool,
    /// Who made a retraction that can be undone, and what came with it.
    32 change: Box<Change>,
    /// What the solver's objective made of the row's time.
    128 score: Score,
}

bincode::impl_borrow_decode!(Terms);

impl Terms {
    /// Returns the terms of a row that may have none.
    pub fn of(stored: &Option<Arc<Self>>) -> &Self {
        stored.as_deref().unwrap_or(Self::NONE)
    }

    /// Adds what a check showed.
    pub fn with_check(self, check: &Check) -> Self {
        Self {
            errors: check.errors.map(finite),
            uncompared: Some(check.uncompared.clone()).filter(|names| !names.is_empty()),
            inconclusive: check.inconclusive.then_some(true),
            same_bits: check.same_bits,
            ..self
        }
    }

    /// Returns the terms as a row holds them.
    pub fn stored(self) -> Option<Arc<Self>> {
        (self != *Self::NONE).then(|| Arc::new(self))
    }

    /// Returns what a time under these terms is ranked by, lowest first.
    pub fn cost(&self, time_ms: f64) -> f64 {
        self.score.map_or(time_ms, Score::cost)
    }

    /// Whether this release knows every field that changes how the row is ranked.
    pub fn are_understood(&self) -> bool {
        self.unknown.iter().all(|(number, _)| *number < FIRST_ESSENTIAL)
    }
}

/// Replaces infinity, which an export to JSON could not hold, with the largest number.
pub(crate) fn finite((absolute, relative): (f64, f64)) -> (f64, f64) {
    (absolute.min(f64::MAX), relative.min(f64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: bincode::config::Configuration = bincode::config::standard();

    #[test]
    fn the_fields_of_a_later_release_are_kept_byte_for_byte() {
        let later = vec![(0u32, vec![9u8]), (6, vec![1]), (40, vec![1, 2, 3])];
        let bytes = bincode::encode_to_vec(&later, CONFIG).unwrap();
        let (mut terms, _): (Terms, _) = bincode::decode_from_slice(&bytes, CONFIG).unwrap();
        assert_eq!((terms.same_bits, terms.are_understood()), (Some(true), true));
        assert_eq!(bincode::encode_to_vec(&terms, CONFIG).unwrap(), bytes);
        terms.unknown.push((FIRST_ESSENTIAL + 1, Vec::new()));
        assert!(!terms.are_understood());
    }
}
