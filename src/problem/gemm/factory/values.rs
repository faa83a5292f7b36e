//! The values of a factory's options, as the client spells them.

use crate::DataType;
use crate::error::{Error, Result, invalid, require};
use crate::gemm::{Activation, KernelLanguage, Operand, PerformanceMetric, Scale};
use crate::problem::{excerpt, is_tf32, parse_number};
pub(super) use crate::units::parse_switch as switch;

/// The strides between rows, columns and matrices. `None` means packed.
pub(super) type Strides = [Option<u64>; 3];

/// What a problem identifier says.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Identifier {
    pub transposes: [bool; 2],
    pub conjugates: [bool; 4],
    /// This is `None` if the identifier allows sizes both with and without a batch.
    pub is_batched: Option<bool>,
}

fn not(text: &str, expected: &str) -> Error {
    invalid!("`{}` is not {expected}", excerpt(text))
}

fn is_none(text: &str) -> bool {
    text.eq_ignore_ascii_case("none")
}

/// Parses a number. Older client files have `True` where newer ones have 1.
pub(super) fn number(text: &str) -> Result<u64> {
    switch(text).map(u64::from).or_else(|_| parse_number("the value", text))
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';']).map(str::trim)
}

pub(super) fn sizes(text: &str) -> Result<Vec<u32>> {
    let sizes = items(text).map(|size| parse_number("size", size)).collect::<Result<Vec<_>>>()?;
    require!(matches!(sizes.len(), 3 | 4), "{}", not(text, "M,N,batch,K or M,N,K"));
    require!(!sizes.contains(&0), "`{}` has a size of zero", excerpt(text));
    Ok(sizes)
}

pub(super) fn strides(text: &str) -> Result<Strides> {
    let mut strides = [None; 3];
    require!(items(text).count() <= 3, "`{}` has more than three strides", excerpt(text));
    for (stride, item) in strides.iter_mut().zip(items(text)).filter(|(_, item)| *item != "-1") {
        // The client prints -1 as an unsigned number.
        *stride = Some(parse_number("stride", item)?).filter(|&it| it != u64::MAX);
    }
    Ok(strides)
}

pub(crate) fn identifier(text: &str) -> Result<Identifier> {
    let upper = text.to_ascii_uppercase();
    if let [a @ (b'N' | b'T' | b'C'), b @ (b'N' | b'T' | b'C')] = *upper.as_bytes() {
        let (transposes, conjugates) =
            ([a != b'N', b != b'N'], [a == b'C', b == b'C', false, false]);
        return Ok(Identifier { transposes, conjugates, is_batched: None });
    }
    contraction(&upper).ok_or_else(|| {
        not(text, "a GEMM's identifier, such as Contraction_l_Alik_Bljk_Cijk_Dijk or TN")
    })
}

fn contraction(upper: &str) -> Option<Identifier> {
    let ["CONTRACTION", sum, a, b, c, d] = upper.split('_').collect::<Vec<_>>()[..] else {
        return None;
    };
    let (is_batched, batch) = match sum {
        "L" => (true, "K"),
        "K" => (false, ""),
        _ => return None,
    };
    let tensors = [a, b, c, d].map(|it| it.strip_suffix('C').unwrap_or(it));
    let is_transposed = |tensor: &str, name: &str, rows: &str, columns: &str| {
        let forms = [[name, rows, columns, batch].concat(), [name, columns, rows, batch].concat()];
        forms.iter().position(|form| form == tensor).map(|at| at == 1)
    };
    let outputs =
        [is_transposed(tensors[2], "C", "I", "J"), is_transposed(tensors[3], "D", "I", "J")];
    (outputs == [Some(false); 2]).then_some(Identifier {
        transposes: [
            is_transposed(tensors[0], "A", "I", sum)?,
            is_transposed(tensors[1], "B", sum, "J")?,
        ],
        conjugates: [a, b, c, d].map(|it| it.ends_with('C')),
        is_batched: Some(is_batched),
    })
}

pub(super) fn data_type(text: &str) -> Result<Option<DataType>> {
    if is_none(text) { Ok(None) } else { DataType::spelt(text).map(Some) }
}

pub(super) fn type_pair(text: &str) -> Result<[Option<DataType>; 2]> {
    if is_none(text) || is_tf32(text) {
        Ok([None; 2])
    } else {
        Ok(DataType::pair_spelt(text)?.map(Some))
    }
}

pub(super) fn allows_tf32(text: &str) -> Result<bool> {
    let is_exact = matches!(data_type(text), Ok(None | Some(DataType::F32)));
    require!(is_exact || is_tf32(text), "{}", not(text, "Float or XFloat32"));
    Ok(!is_exact)
}

pub(super) fn conjugates(text: &str) -> Result<bool> {
    let is_conjugate = text.eq_ignore_ascii_case("ComplexConjugate");
    require!(is_conjugate || is_none(text), "{}", not(text, "ComplexConjugate or None"));
    Ok(is_conjugate)
}

pub(super) fn scalar(text: &str) -> Result<f64> {
    let lower = text.to_ascii_lowercase();
    let value = match &*lower {
        "zero" => Some(0.0),
        "one" => Some(1.0),
        "two" => Some(2.0),
        "negone" => Some(-1.0),
        // Any value will do, because the key records only that it is neither 0 nor 1.
        _ if lower.starts_with("random") || lower.starts_with("trig") => Some(0.5),
        _ => lower.parse().ok().filter(|number: &f64| number.is_finite()),
    };
    value.ok_or_else(|| not(text, "Zero, One, Two, NegOne, Random or a number"))
}

pub(super) fn bias_source(text: &str) -> Result<Operand> {
    match &*text.to_ascii_lowercase() {
        "0" | "a" => Ok(Operand::A),
        "1" | "b" => Ok(Operand::B),
        "3" | "d" => Ok(Operand::D),
        _ => Err(not(text, "0 (A), 1 (B) or 3 (D)")),
    }
}

/// The activation, and whether the name is that of its derivative.
pub(crate) fn activation(text: &str) -> Result<(Activation, bool)> {
    let forward = || Some((Activation::named(text)?, false));
    let backward = || Some((Activation::named(text.strip_prefix(['d', 'D'])?)?, true));
    forward()
        .or_else(backward)
        .ok_or_else(|| not(text, "an activation, such as None, Relu or Gelu"))
}

/// Parses `activation-type`. A result of `None` leaves the choice to `activation-enum-args`.
pub(super) fn activation_type(text: &str) -> Result<Option<(Activation, bool)>> {
    let is_any = ["all", "hipblaslt_all"].iter().any(|it| it.eq_ignore_ascii_case(text));
    if is_any { Ok(None) } else { activation(text).map(Some) }
}

pub(super) fn scale(text: &str) -> Result<Scale> {
    let by_switch = switch(text).ok().map(|on| if on { Scale::Scalar } else { Scale::None });
    let scalar = text.eq_ignore_ascii_case("scalar").then_some(Scale::Scalar);
    by_switch.or(scalar).or(Scale::named(text)).ok_or_else(|| not(text, "Scalar or Vector"))
}

pub(super) fn language(text: &str) -> Result<KernelLanguage> {
    KernelLanguage::named(text).ok_or_else(|| not(text, "Any, Assembly or Source"))
}

pub(super) fn metric(text: &str) -> Result<PerformanceMetric> {
    PerformanceMetric::named(text)
        .ok_or_else(|| not(text, "DeviceEfficiency, CUEfficiency or Auto"))
}
