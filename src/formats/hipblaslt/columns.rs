//! One result of a tuning file, by column name, and the problem that it is for.

use crate::error::{Result, invalid, require};
use crate::problem::excerpt;
use crate::space::is_identifier;
use crate::{DataType, Gemm, Problem, Value};

/// Columns that say which problem it is, and that every file has.
const NEEDED: &str = "transA transB m n k a_type b_type c_type compute_type";
const LAYOUT: &str =
    "batch_count alpha beta lda ldb ldc ldd stride_a stride_b stride_c stride_d d_type";
/// Features, which are off at `0` or `none`.
const FEATURES: &str = "grouped_gemm scaleA scaleB scaleC scaleD amaxD swizzle_a swizzle_b \
    activation_type bias_vector";
/// Columns that say how it was timed, and with what outcome.
const OTHERS: &str = "bias_type aux_type rotating_buffer flush use_gpu_timer hipblaslt-Gflops \
    hipblaslt-GB/s us solution_index soulution_index gcnArchName CUs kernel_name solution_name";
const TYPES: [(&str, DataType); 4] = [
    ("f32_r", DataType::F32),
    ("f64_r", DataType::F64),
    ("f16_r", DataType::F16),
    ("bf16_r", DataType::Bf16),
];

/// A column's name in the library's letter case.
pub(super) fn respell(name: &str) -> String {
    let mut known = [NEEDED, LAYOUT, FEATURES, OTHERS].into_iter().flat_map(|it| it.split(' '));
    known.find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name).to_owned()
}

pub(super) fn check_header(names: &[String]) -> Result<()> {
    let has = |name: &str| names.iter().any(|it| it == name);
    let index = if has("soulution_index") { "soulution_index" } else { "solution_index" };
    for name in NEEDED.split(' ').chain([index]) {
        require!(has(name), "the header has no `{name}` column");
    }
    Ok(())
}

pub(super) struct Columns<'a>(pub Vec<(&'a str, &'a str)>);

impl<'a> Columns<'a> {
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, value)| *value)
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse()
                .map_err(|_| invalid!("{name} `{}` is not a number in range", excerpt(text)))
        };
        self.get(name).map(parse).transpose()
    }

    /// The GEMM, or if finddb's GEMMs cannot express it, a problem made of the columns.
    pub fn problem(&self) -> Result<Problem> {
        if let Some(problem) = self.gemm()?.and_then(|gemm| gemm.try_into().ok()) {
            return Ok(problem);
        }
        let has_bias = self.get("bias_vector").is_some_and(is_on);
        let fields = self.0.iter().filter(|&&(name, value)| match name {
            "bias_type" => has_bias,
            _ if is_among(name, FEATURES) => is_on(value),
            _ => is_identifier(name) && !is_among(name, OTHERS),
        });
        let value = |text: &str| Value::decode(text).unwrap_or_else(|| text.into());
        Problem::new("hipblaslt", fields.map(|(name, text)| (name, value(text))))
    }

    fn gemm(&self) -> Result<Option<Gemm>> {
        let size = |name| self.number::<u32>(name).map(|size| size.unwrap_or(1));
        let is_transposed = |name| match self.get(name).unwrap_or_default() {
            "N" => Ok(false),
            "T" | "C" => Ok(true),
            other => Err(invalid!("{name} is `{}`, not N, T or C", excerpt(other))),
        };
        let mut gemm = Gemm::new(size("m")?, size("n")?, size("k")?)
            .with_batch(size("batch_count")?)
            .with_transposes(is_transposed("transA")?, is_transposed("transB")?)
            .with_scalars(
                self.number("alpha")?.unwrap_or(1.0),
                self.number("beta")?.unwrap_or(0.0),
            );
        let four = |prefix: &str, packed: [u64; 3]| -> Result<[u64; 4]> {
            let mut values = [packed[0], packed[1], packed[2], packed[2]];
            for (value, matrix) in values.iter_mut().zip('a'..) {
                *value = self.number(&format!("{prefix}{matrix}"))?.unwrap_or(*value);
            }
            Ok(values)
        };
        let [lda, ldb, ldc, ldd] = four("ld", gemm.matrices().map(|it| it.leading))?;
        gemm = gemm.with_leading([lda, ldb, ldc]);
        let [a, b, c, d] = four("stride_", gemm.matrices().map(|it| it.stride))?;
        gemm = gemm.with_strides([a, b, c]);

        let name = self.get("a_type");
        let Some(&(_, data_type)) = TYPES.iter().find(|(known, _)| Some(*known) == name) else {
            return Ok(None);
        };
        let compute = self.get("compute_type").unwrap_or_default().trim_start_matches("c_");
        let tf32 = data_type == DataType::F32 && compute == "xf32_r";
        let is_plain = ["b_type", "c_type", "d_type"]
            .iter()
            .all(|it| self.get(it).or(name) == name)
            && (tf32 || compute == if data_type == DataType::F64 { "f64_r" } else { "f32_r" })
            && ldc == ldd
            && (c == d || gemm.batch == 1)
            && self.0.iter().all(|&(name, value)| {
                [NEEDED, LAYOUT, OTHERS].iter().any(|list| is_among(name, list)) || !is_on(value)
            });
        Ok(is_plain.then(|| gemm.with_data_type(data_type).with_tf32(tf32)))
    }
}

fn is_among(name: &str, list: &str) -> bool {
    list.split(' ').any(|known| known == name)
}

fn is_on(value: &str) -> bool {
    !matches!(value, "" | "0" | "none")
}
