//! Python's operators on numbers. Where Python would leave 64 bits, these fail.

use std::cmp::Ordering;

use crate::Value;

const OVERFLOW: &str = "overflow of 64 bits";
const DIVISION_BY_ZERO: &str = "division by zero";
const NOT_A_NUMBER: &str = "text where a number is needed";
const NOT_WHOLE: &str = "a bit operation on what is not a whole number";

type Computed = Result<Value, &'static str>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Unary {
    Minus,
    Plus,
    Invert,
    Absolute,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Floor,
    Modulo,
    Power,
    ShiftLeft,
    ShiftRight,
    And,
    Or,
    Xor,
}

impl Unary {
    pub(super) fn apply(self, value: &Value) -> Computed {
        if let Some(whole) = value.as_int() {
            let result = match self {
                Self::Minus => whole.checked_neg(),
                Self::Plus => Some(whole),
                Self::Invert => Some(!whole),
                Self::Absolute => whole.checked_abs(),
            };
            return result.map(Value::Int).ok_or(OVERFLOW);
        }
        let real = value.as_float().ok_or(NOT_A_NUMBER)?;
        match self {
            Self::Minus => Ok((-real).into()),
            Self::Plus => Ok(real.into()),
            Self::Invert => Err(NOT_WHOLE),
            Self::Absolute => Ok(real.abs().into()),
        }
    }
}

impl Binary {
    pub(super) fn apply(self, left: &Value, right: &Value) -> Computed {
        if let (Some(a), Some(b)) = (left.as_int(), right.as_int()) {
            let result = self.on_whole(a, b)?;
            let stays_bool = matches!(self, Self::And | Self::Or | Self::Xor)
                && matches!((left, right), (Value::Bool(_), Value::Bool(_)));
            return Ok(if stays_bool { Value::Bool(result == Value::Int(1)) } else { result });
        }
        let (a, b) = left.as_float().zip(right.as_float()).ok_or(NOT_A_NUMBER)?;
        self.on_real(a, b)
    }

    fn on_whole(self, a: i64, b: i64) -> Computed {
        let rounded_up = || a.wrapping_rem(b) != 0 && (a < 0) != (b < 0);
        let result = match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => return self.on_real(a as f64, b as f64),
            Self::Floor | Self::Modulo if b == 0 => return Err(DIVISION_BY_ZERO),
            Self::Floor => a.checked_div(b).map(|quotient| quotient - i64::from(rounded_up())),
            Self::Modulo => Some(a.wrapping_rem(b) + if rounded_up() { b } else { 0 }),
            Self::Power if b < 0 => return self.on_real(a as f64, b as f64),
            // Above 64 only the exponent's parity matters, because every base except -1, 0 and 1
            // overflows.
            Self::Power => a.checked_pow(b.min(64 + b % 2) as u32),
            Self::ShiftLeft | Self::ShiftRight if b < 0 => return Err("a negative shift"),
            Self::ShiftLeft => i64::try_from(i128::from(a) << b.min(64)).ok(),
            Self::ShiftRight => Some(a >> b.min(63)),
            Self::And => Some(a & b),
            Self::Or => Some(a | b),
            Self::Xor => Some(a ^ b),
        };
        result.map(Value::Int).ok_or(OVERFLOW)
    }

    fn on_real(self, a: f64, b: f64) -> Computed {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide | Self::Floor | Self::Modulo if b == 0.0 => return Err(DIVISION_BY_ZERO),
            Self::Divide => a / b,
            Self::Floor => floor_divide(a, b).0,
            Self::Modulo => floor_divide(a, b).1,
            Self::Power if a == 0.0 && b < 0.0 => return Err(DIVISION_BY_ZERO),
            Self::Power if a < 0.0 && b.fract() != 0.0 => {
                return Err("a root of a negative number");
            }
            Self::Power => a.powf(b),
            _ => return Err(NOT_WHOLE),
        };
        if result.is_finite() { Ok(result.into()) } else { Err(OVERFLOW) }
    }
}

/// Returns the quotient and the remainder. As in Python, the quotient comes from the exact
/// remainder, so `1 // 0.1` is 9.
fn floor_divide(a: f64, b: f64) -> (f64, f64) {
    let remainder = a % b;
    let exact = (a - remainder) / b;
    let wraps = remainder != 0.0 && (remainder < 0.0) != (b < 0.0);
    let (quotient, remainder) =
        if wraps { (exact - 1.0, remainder + b) } else { (exact, remainder) };
    let whole = quotient.floor() + f64::from(quotient - quotient.floor() > 0.5);
    (whole.copysign(a / b), remainder.copysign(b))
}

/// Compares two values, or returns `None` if Python could not order them.
pub(super) fn order(left: &Value, right: &Value) -> Option<Ordering> {
    // A large whole number may round to a real number that it does not equal.
    let mixed = |whole: i64, real: f64| {
        let rounded = (whole as f64).partial_cmp(&real)?;
        Some(rounded.then(i128::from(whole).cmp(&(real as i128))))
    };
    match (left, right) {
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b),
        (whole, Value::Float(real)) => mixed(whole.as_int()?, *real),
        (Value::Float(real), whole) => mixed(whole.as_int()?, *real).map(Ordering::reverse),
        _ => Some(left.as_int()?.cmp(&right.as_int()?)),
    }
}

/// Converts a value to an integer with `round`.
pub(super) fn to_whole(value: &Value, round: fn(f64) -> f64) -> Computed {
    if let Some(whole) = value.as_int() {
        return Ok(whole.into());
    }
    let real = round(value.as_float().ok_or(NOT_A_NUMBER)?);
    let whole = i64::try_from(real as i128).ok().filter(|_| real.is_finite());
    whole.map(Value::Int).ok_or(OVERFLOW)
}
