//! A GEMM's key, such as `gemm-NT-512x256x64-FP16_batch8_beta1`.
//!
//! Whatever has its default is left out, so a feature added later changes no existing key.

use super::{DataType, Gemm, parse_number, set_once};
use crate::error::{Result, invalid, require};

const PREFIX: &str = "gemm-";
const OPERANDS: [&str; 3] = ["a", "b", "c"];
/// What `alphaX` and `betaX` are measured with.
const OTHER_SCALAR: f64 = 0.5;

pub(super) fn has_prefix(text: &str) -> bool {
    text.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}

pub(super) fn write(gemm: &Gemm) -> String {
    let Gemm { m, n, k, batch, data_type, .. } = *gemm;
    let [a, b] = [gemm.transpose_a, gemm.transpose_b].map(|on| if on { 'T' } else { 'N' });
    let mut key = format!("{PREFIX}{a}{b}-{m}x{n}x{k}-{data_type}");
    if batch != 1 {
        key += &format!("_batch{batch}");
    }
    let matrices = OPERANDS.iter().zip(gemm.matrices());
    for (name, matrix) in matrices.clone().filter(|(_, matrix)| matrix.leading != matrix.rows) {
        key += &format!("_ld{name}{}", matrix.leading);
    }
    for (name, matrix) in matrices {
        if matrix.stride != matrix.leading.saturating_mul(matrix.columns) {
            key += &format!("_stride{name}{}", matrix.stride);
        }
    }
    for (name, value, default) in [("alpha", gemm.alpha, 1.0), ("beta", gemm.beta, 0.0)] {
        if value != default {
            let class = if value == 0.0 {
                '0'
            } else if value == 1.0 {
                '1'
            } else {
                'X'
            };
            key += &format!("_{name}{class}");
        }
    }
    if gemm.tf32 && data_type == DataType::F32 {
        key += "_tf32";
    }
    key
}

pub(super) fn parse(key: &str) -> Result<Gemm> {
    let key = key.to_ascii_lowercase();
    let mut parts = key.split('_');
    let fields: Vec<&str> = parts.next().unwrap_or_default().split('-').collect();
    let [_, transposes, sizes, data_type] = fields[..] else {
        return Err(invalid!("a GEMM key looks like gemm-NN-512x256x64-FP32"));
    };
    let [m, n, k] = sizes.split('x').collect::<Vec<_>>()[..] else {
        return Err(invalid!("GEMM sizes `{sizes}` are not of the form MxNxK"));
    };
    require!(
        matches!(transposes, "nn" | "nt" | "tn" | "tt"),
        "transposes `{transposes}` are not NN, NT, TN or TT"
    );
    let mut gemm = Gemm::new(parse_number("m", m)?, parse_number("n", n)?, parse_number("k", k)?)
        .with_transposes(transposes.starts_with('t'), transposes.ends_with('t'))
        .with_data_type(data_type.parse()?);

    let (mut leading, mut strides) = ([None; 3], [None; 3]);
    let (mut batch, mut alpha, mut beta) = (None, None, None);
    for suffix in parts {
        let operand_value = |prefix| {
            let rest = suffix.strip_prefix(prefix)?;
            (0..3).find_map(|operand| Some((operand, rest.strip_prefix(OPERANDS[operand])?)))
        };
        if let Some(count) = suffix.strip_prefix("batch") {
            set_once(&mut batch, parse_number("batch", count)?, suffix)?;
        } else if let Some((operand, number)) = operand_value("ld") {
            set_once(&mut leading[operand], parse_number("leading dimension", number)?, suffix)?;
        } else if let Some((operand, number)) = operand_value("stride") {
            set_once(&mut strides[operand], parse_number("batch stride", number)?, suffix)?;
        } else if let Some(class) = suffix.strip_prefix("alpha") {
            set_once(&mut alpha, parse_class(class)?, suffix)?;
        } else if let Some(class) = suffix.strip_prefix("beta") {
            set_once(&mut beta, parse_class(class)?, suffix)?;
        } else {
            require!(suffix == "tf32", "unknown key suffix `_{suffix}`");
            gemm.tf32 = true;
        }
    }
    gemm =
        gemm.with_batch(batch.unwrap_or(1)).with_scalars(alpha.unwrap_or(1.0), beta.unwrap_or(0.0));
    let packed = gemm.matrices();
    gemm = gemm.with_leading(std::array::from_fn(|at| leading[at].unwrap_or(packed[at].leading)));
    let packed = gemm.matrices();
    Ok(gemm.with_strides(std::array::from_fn(|at| strides[at].unwrap_or(packed[at].stride))))
}

fn parse_class(class: &str) -> Result<f64> {
    match class {
        "0" => Ok(0.0),
        "1" => Ok(1.0),
        "x" => Ok(OTHER_SCALAR),
        _ => Err(invalid!("alpha and beta are keyed as 0, 1 or X, not `{class}`")),
    }
}
