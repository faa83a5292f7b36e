//! Operations to tune, each with one canonical text key.

pub(crate) mod command;
mod conv;
mod conv_key;
mod data_type;
mod descriptor;
#[cfg(feature = "formats")]
mod driver_arguments;
pub(crate) mod element;
pub mod gemm;
mod range;
#[cfg(test)]
pub(crate) mod samples;
mod spelling;
#[cfg(test)]
mod tests;

use std::fmt;
use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

pub use conv::{Conv, ConvTensor, Direction, Layout};
pub use data_type::DataType;
pub use descriptor::ConvDescriptor;
pub use gemm::{Gemm, Matrix};
pub(crate) use range::SizeRange;
pub(crate) use spelling::is_tf32;

use crate::error::{Error, Result, invalid, require};
use crate::hash::stable_hash;
use crate::space::{Config, Value, is_identifier};

/// The largest size along one axis.
const MAX_EXTENT: u64 = i32::MAX as u64;
/// The most elements in a tensor, which leaves room to count its bytes in 64 bits.
const MAX_ELEMENTS: u64 = 1 << 56;

/// An operation, with everything that affects its result or which solvers can run it.
///
/// Make one from a [`Conv`] or a [`Gemm`] with `try_into`, from a key with `parse`, or define
/// your own with [`Problem::new`]. Problems are equal when their keys are. Clones are cheap.
#[derive(Clone)]
pub struct Problem {
    /// The hash is kept inline, so that a warm look-up follows no pointer.
    key_hash: u128,
    deterministic: bool,
    details: Arc<Details>,
}

struct Details {
    key: String,
    primitive: String,
    kind: ProblemKind,
    features: OnceLock<Vec<gemm::Feature>>,
}

enum ProblemKind {
    Conv(Conv),
    Gemm(Box<Gemm>),
    Group(Vec<Gemm>),
    Host(Config),
}

impl Problem {
    /// The primitive of every convolution.
    pub const CONV: &str = "conv";
    /// The primitive of every GEMM.
    pub const GEMM: &str = "gemm";
    /// The most members in a grouped GEMM.
    pub const MAX_GROUP: usize = 1024;

    /// GEMMs that run as one problem. Solvers get the first one's buffers, then the second's, and
    /// so on.
    pub fn grouped(members: impl IntoIterator<Item = Gemm>) -> Result<Self> {
        let members = members.into_iter().take(Self::MAX_GROUP + 1).map(Gemm::checked);
        let members = members.collect::<Result<Vec<_>>>()?;
        require!(
            (1..=Self::MAX_GROUP).contains(&members.len()),
            "a grouped GEMM has from 1 to {} members",
            Self::MAX_GROUP
        );
        let key = gemm::key::write_group(&members);
        Ok(Self::assemble(key, Self::GEMM, ProblemKind::Group(members)))
    }

    /// A problem that the host defines: the name of a primitive, and the fields that decide
    /// which candidate is fastest. Its key is `blur:height=1080,width=1920`, sorted by field.
    pub fn new<N: AsRef<str>, V: Into<Value>>(
        primitive: &str,
        fields: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self> {
        require!(is_identifier(primitive), "primitive name `{primitive}` is not an identifier");
        let mut fields: Vec<(N, V)> = fields.into_iter().collect();
        fields.sort_by(|(a, _), (b, _)| a.as_ref().cmp(b.as_ref()));
        let mut previous = None;
        for name in fields.iter().map(|(name, _)| name.as_ref()) {
            require!(is_identifier(name), "field name `{name}` is not an identifier");
            require!(previous.replace(name) != Some(name), "field `{name}` is repeated");
        }
        let fields = Config::new(fields);
        Ok(Self::assemble(format!("{primitive}:{fields}"), primitive, ProblemKind::Host(fields)))
    }

    /// Reads a MIOpenDriver convolution command, alone or inside a log line. It gives one problem
    /// for each direction that it selects: forward, backward-data, backward-weights.
    pub fn from_command(line: &str) -> Result<Vec<Self>> {
        let command = command::Command::find(line);
        command
            .ok_or_else(|| invalid!("`{}` is not a MIOpenDriver command", excerpt(line)))?
            .problems()
    }

    fn assemble(key: String, primitive: &str, kind: ProblemKind) -> Self {
        let deterministic = match &kind {
            ProblemKind::Conv(conv) => conv.descriptor.deterministic,
            ProblemKind::Gemm(gemm) => gemm.deterministic,
            ProblemKind::Group(members) => members.iter().any(|gemm| gemm.deterministic),
            ProblemKind::Host(_) => false,
        };
        let details = Details { key, primitive: primitive.into(), kind, features: OnceLock::new() };
        Self { key_hash: stable_hash([&details.key]), deterministic, details: details.into() }
    }

    /// The canonical key.
    pub fn key(&self) -> &str {
        &self.details.key
    }

    /// The kind of operation: `conv`, `gemm`, or the name that a host gave.
    pub fn primitive(&self) -> &str {
        &self.details.primitive
    }

    /// The convolution, if this is one.
    pub fn as_conv(&self) -> Option<&Conv> {
        match &self.details.kind {
            ProblemKind::Conv(conv) => Some(conv),
            _ => None,
        }
    }

    /// The GEMM, if this is one and not a group.
    pub fn as_gemm(&self) -> Option<&Gemm> {
        match &self.details.kind {
            ProblemKind::Gemm(gemm) => Some(gemm),
            _ => None,
        }
    }

    /// The GEMM, or the members of a group. Other problems have none.
    pub fn gemms(&self) -> &[Gemm] {
        match &self.details.kind {
            ProblemKind::Gemm(gemm) => std::slice::from_ref(gemm),
            ProblemKind::Group(members) => members,
            _ => &[],
        }
    }

    /// The fields, if a host defined this problem.
    pub fn fields(&self) -> Option<&Config> {
        match &self.details.kind {
            ProblemKind::Host(fields) => Some(fields),
            _ => None,
        }
    }

    /// The floating-point operations in one run, where finddb knows the operation.
    pub fn flops(&self) -> Option<f64> {
        let of_gemms = || self.gemms().iter().map(Gemm::flops).reduce(|sum, next| sum + next);
        self.as_conv().map(Conv::flops).or_else(of_gemms)
    }

    pub(crate) fn key_hash(&self) -> u128 {
        self.key_hash
    }

    /// Whether the descriptor asks for determinism, which filters answers but is not in the key.
    pub(crate) fn wants_determinism(&self) -> bool {
        self.deterministic
    }
}

impl TryFrom<Conv> for Problem {
    type Error = Error;

    fn try_from(conv: Conv) -> Result<Self> {
        conv.validate()?;
        Ok(Self::assemble(conv_key::write(&conv), Self::CONV, ProblemKind::Conv(conv)))
    }
}

impl TryFrom<Gemm> for Problem {
    type Error = Error;

    fn try_from(gemm: Gemm) -> Result<Self> {
        let gemm = gemm.checked()?;
        Ok(Self::assemble(gemm::key::write(&gemm), Self::GEMM, ProblemKind::Gemm(gemm.into())))
    }
}

impl FromStr for Problem {
    type Err = Error;

    /// Reads a key of any kind.
    fn from_str(key: &str) -> Result<Self> {
        let key = key.trim();
        if key.starts_with(|c: char| c.is_ascii_digit()) {
            conv_key::parse(key)?.try_into()
        } else if gemm::key::has_prefix(key) {
            gemm::key::parse(key)
        } else {
            let parts = key.split_once(':');
            let (primitive, fields) =
                parts.ok_or_else(|| invalid!("`{}` is not a problem key", excerpt(key)))?;
            let fields = Config::parse(fields).ok_or_else(|| {
                invalid!("`{}` is not a list of name=value fields", excerpt(fields))
            })?;
            Self::new(primitive, fields.iter().map(|(name, value)| (name, value.clone())))
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.key())
    }
}

impl fmt::Debug for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Problem({self})")
    }
}

impl PartialEq for Problem {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Problem {}

impl std::hash::Hash for Problem {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key_hash.hash(state);
    }
}

fn check_size(what: &str, extents: &[u64]) -> Result<()> {
    let elements = extents.iter().fold(1, |count: u64, &extent| count.saturating_mul(extent));
    require!(
        elements <= MAX_ELEMENTS && extents.iter().all(|&extent| extent <= MAX_EXTENT),
        "the size of {what} overflows: the limits are 2^31 - 1 an axis and 2^56 elements"
    );
    Ok(())
}

fn parse_number<T: FromStr<Err = ParseIntError>>(what: &str, text: &str) -> Result<T> {
    text.parse().map_err(|error: ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow => invalid!("{what} {text} overflows"),
        _ if text.parse::<i128>().is_ok() => invalid!("{what} {text} is negative"),
        _ => invalid!("{what} `{text}` is not a whole number"),
    })
}

/// The start of a user's text, short and printable enough for a message.
pub(crate) fn excerpt(text: &str) -> String {
    const LENGTH: usize = 80;
    let printable = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
    let mut characters = text.trim().chars().map(printable);
    let start: String = characters.by_ref().take(LENGTH).collect();
    if characters.next().is_some() { start + "..." } else { start }
}

/// Sets `slot`, and fails if a key sets the same field twice, as in `_g2_g4`.
fn set_once<T>(slot: &mut Option<T>, value: T, suffix: &str) -> Result<()> {
    require!(slot.replace(value).is_none(), "key suffix `_{suffix}` repeats an earlier one");
    Ok(())
}
