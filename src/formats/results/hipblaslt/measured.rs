//! The columns of a tuning file, for a solution that finddb has timed.

use itertools::join;

use super::TOOLCHAIN;
use crate::formats::results::Format;
use crate::formats::results::vendor::Solution;
use crate::formats::workload::writing::type_name;
use crate::gemm::Activation;
use crate::record::Measurement;
use crate::solver::VendorLibrary;
use crate::{DataType, Gemm, Problem};

/// Gives a row of `GemmHipblasLt` the note and the toolchain that an import would have given it.
pub(super) fn translate(key: &str, row: &mut Measurement) -> Option<()> {
    let solution = Solution::of(row).filter(|it| it.library == VendorLibrary::HipblasLt)?;
    let (_, revision) = solution.version.split_once('-')?;
    let columns = columns(key.parse::<Problem>().ok()?.as_gemm()?, row, solution.index)?;
    row.note = Format::HipBlasLt
        .note(&join(columns.iter().map(|(name, value)| format!("{name}={value}")), ","));
    std::sync::Arc::make_mut(&mut row.target).toolchain = format!("{TOOLCHAIN}{revision}");
    Some(())
}

/// One release reads exactly these 37 columns by their places, and later ones read them by name.
fn columns(gemm: &Gemm, row: &Measurement, index: i32) -> Option<[(&'static str, String); 37]> {
    let ([a, b, c], d) = (gemm.matrices(), gemm.matrix(gemm.result())?);
    let (transpose_a, transpose_b) = gemm.transposes().split_at(1);
    let sums = if a.data_type == DataType::F64 { "f64_r" } else { "f32_r" };
    let activations = [Activation::None, Activation::Relu, Activation::Gelu];
    let activation = activations.into_iter().find(|&it| it == gemm.epilogue.activation)?.name();
    let (bias, microseconds) = (gemm.epilogue.bias, row.time_ms? * 1000.0);
    let [m, n, k, batch] = [gemm.m, gemm.n, gemm.k, gemm.batch].map(f64::from);
    let elements = [(a, m * k), (b, k * n), (d, m * n)];
    let bytes: f64 = elements.iter().map(|(it, count)| it.data_type.size() as f64 * count).sum();
    let per_nanosecond = |amount: f64| format!("{:.1}", amount * batch / microseconds / 1000.0);
    macro_rules! columns {
        ($($name:literal: $value:expr),*) => { [$(($name, $value.to_string())),*] };
    }
    Some(columns! {
        "transA": transpose_a, "transB": transpose_b, "grouped_gemm": 0, "batch_count": gemm.batch,
        "m": gemm.m, "n": gemm.n, "k": gemm.k,
        "alpha": gemm.alpha, "lda": a.leading, "stride_a": a.stride,
        "beta": gemm.beta, "ldb": b.leading, "stride_b": b.stride,
        "ldc": c.leading, "stride_c": c.stride, "ldd": d.leading, "stride_d": d.stride,
        "a_type": type_name(a.data_type)?, "b_type": type_name(b.data_type)?,
        "c_type": type_name(c.data_type)?, "d_type": type_name(d.data_type)?,
        "compute_type": if gemm.tf32 { "xf32_r" } else { sums },
        "scaleA": 0, "scaleB": 0, "scaleC": 0, "scaleD": 0, "amaxD": 0,
        "activation_type": activation, "bias_vector": u8::from(bias.is_some()),
        "bias_type": type_name(bias.map_or(d.data_type, |it| it.data_type))?, "rotating_buffer": 0,
        "hipblaslt-Gflops": per_nanosecond(2.0 * m * n * k), "hipblaslt-GB/s": per_nanosecond(bytes),
        "us": microseconds, "solution_index": index,
        "gcnArchName": row.target.arch, "CUs": row.target.units
    })
}
