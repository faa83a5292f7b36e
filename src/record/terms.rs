//! What a row's result rests on, as numbered fields.
//!
//! A field is stored only if it is set, and a reader keeps the fields that it does not know. A new
//! field therefore needs a new number, but no migration.

use std::sync::Arc;

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::de::Decoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{Decode, Encode};

use super::Resources;
use crate::Check;

/// Fields from this number on change what a row's time means, as an objective other than time
/// would. A reader that does not know such a field keeps the row, but does not rank it.
const FIRST_ESSENTIAL: u32 = 128;
/// The limit keeps a damaged length from exhausting memory.
const CONFIG: Configuration<LittleEndian, Varint, Limit<{ 64 << 20 }>> =
    bincode::config::standard().with_limit();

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
                let mut fields = self.unknown.clone();
                $(if let Some(value) = &self.$name {
                    fields.push(($number, bincode::encode_to_vec(value, CONFIG)?));
                })*
                // A checksum must not depend on which fields a reader knows.
                fields.sort_by_key(|(number, _)| *number);
                fields.encode(encoder)
            }
        }

        impl<Context> Decode<Context> for Terms {
            fn decode<D: Decoder<Context = Context>>(decoder: &mut D) -> Result<Self, DecodeError> {
                let mut terms = Self::default();
                for (number, bytes) in Vec::<(u32, Vec<u8>)>::decode(decoder)? {
                    match number {
                        $($number => {
                            terms.$name = Some(bincode::decode_from_slice(&bytes, CONFIG)?.0);
                        })*
                        _ => terms.unknown.push((number, bytes)),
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

    /// Whether this release knows every field that changes what the row's time means.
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

    #[test]
    fn the_fields_of_a_later_release_are_kept_byte_for_byte() {
        let later = vec![(0u32, vec![9u8]), (6, vec![1]), (40, vec![1, 2, 3])];
        let bytes = bincode::encode_to_vec(&later, CONFIG).unwrap();
        let (mut terms, _): (Terms, _) = bincode::decode_from_slice(&bytes, CONFIG).unwrap();
        assert_eq!((terms.same_bits, terms.are_understood()), (Some(true), true));
        assert_eq!(bincode::encode_to_vec(&terms, CONFIG).unwrap(), bytes);
        terms.unknown.push((FIRST_ESSENTIAL, Vec::new()));
        assert!(!terms.are_understood());
    }
}
