//! One result of a tuning file, by column name, and the problem that it is for.

use crate::error::{Result, invalid, require};
use crate::formats::workload::blas::{Dialect, Fields};
use crate::formats::workload::field_names::is_among;
use crate::problem::excerpt;
use crate::space::is_identifier;
use crate::{Problem, Value};

/// Columns that identify the problem, and that every file has.
const NEEDED: &str = "transA transB m n k a_type b_type c_type compute_type";
const LAYOUT: &str =
    "batch_count alpha beta lda ldb ldc ldd stride_a stride_b stride_c stride_d d_type";
/// Features, which are off at `0` or `none`.
const FEATURES: &str = "grouped_gemm scaleA scaleB scaleC scaleD amaxD swizzle_a swizzle_b \
    activation_type bias_vector";
/// Columns that say how the kernel was timed, and with what outcome.
const OTHERS: &str = "bias_type aux_type rotating_buffer flush use_gpu_timer hipblaslt-Gflops \
    hipblaslt-GB/s us solution_index soulution_index gcnArchName CUs kernel_name solution_name";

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
        if let Some(problem) = self.gemm()? {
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

    /// A malformed value is an error. A well-formed value that finddb does not know gives `None`.
    fn gemm(&self) -> Result<Option<Problem>> {
        for name in LAYOUT.split(' ').chain(["m", "n", "k"]) {
            match name {
                "alpha" | "beta" => _ = self.number::<f64>(name)?,
                "m" | "n" | "k" | "batch_count" => _ = self.number::<u32>(name)?,
                "d_type" => {}
                _ => _ = self.number::<u64>(name)?,
            }
        }
        let fields = Fields::new(self.0.iter().copied());
        fields.operation("transa").and(fields.operation("transb"))?;
        let is_understood = fields.unknown().next().is_none();
        Ok(fields.problem(Dialect::Recorded).ok().filter(|_| is_understood))
    }
}

fn is_on(value: &str) -> bool {
    !matches!(value, "" | "0" | "none")
}
