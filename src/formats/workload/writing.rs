//! Writes a problem as the input of the tool that can tune it.

use std::str::FromStr;

use super::commands;
use crate::error::{Error, Result, invalid};
use crate::formats::results::tunableop;
use crate::gemm::{Activation, Along, Operand, Scale};
use crate::{DataType, Gemm, Problem};

/// A tool that takes its problems one on a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tool {
    /// MIOpen's driver, which takes a command for each convolution.
    MiopenDriver,
    /// hipBLASLt's benchmark, which takes a command for each GEMM.
    HipblasltBench,
    /// PyTorch's offline tuner, which takes an untuned file.
    TunableOp,
}

impl Tool {
    /// Every tool.
    pub const ALL: &[Self] = &[Self::MiopenDriver, Self::HipblasltBench, Self::TunableOp];

    /// The name by which it is chosen.
    pub fn name(self) -> &'static str {
        match self {
            Self::MiopenDriver => "miopen-driver",
            Self::HipblasltBench => "hipblaslt-bench",
            Self::TunableOp => "tunableop-untuned",
        }
    }

    /// Returns the line that makes the tool run exactly this problem, if there is one.
    pub fn line(self, problem: &Problem) -> Option<String> {
        match self {
            Self::MiopenDriver => {
                Some(format!("MIOpenDriver {}", problem.driver_arguments().ok()?.join(" ")))
            }
            // Reading the command back shows whether it has left anything out.
            Self::HipblasltBench => bench_command(problem.as_gemm()?).filter(|line| {
                let calls = commands::split(line, true).first().map(|it| it.calls());
                matches!(calls, Some(Ok(calls)) if calls[0].problem == *problem)
            }),
            Self::TunableOp => tunableop::untuned_line(problem).ok(),
        }
    }
}

impl FromStr for Tool {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let names = || itertools::join(Self::ALL.iter().map(|it| it.name()), ", ");
        let found = Self::ALL.iter().find(|it| it.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| invalid!("unknown tool `{name}`: use {}", names()))
    }
}

fn bench_command(gemm: &Gemm) -> Option<String> {
    let Gemm { m, n, k, batch, alpha, beta, epilogue, .. } = gemm;
    let (a, b) = gemm.transposes().split_at(1);
    let mut line = format!(
        "hipblaslt-bench -m {m} -n {n} -k {k} --transA {a} --transB {b} --batch_count {batch} \
         --alpha {alpha} --beta {beta}"
    );
    let mut has_short_stride = false;
    let operands = [Operand::A, Operand::B, Operand::C, gemm.result(), Operand::E];
    for (operand, letter) in operands.into_iter().zip('a'..) {
        let Some(matrix) = gemm.matrix(operand) else { continue };
        let prefix = if operand == Operand::E { "aux".to_owned() } else { letter.to_string() };
        line += &format!(" --{prefix}_type {}", type_name(matrix.data_type)?);
        line += &format!(" --ld{letter} {}", matrix.leading);
        if *batch > 1 {
            line += &format!(" --stride_{letter} {}", matrix.stride);
            has_short_stride |= matrix.stride < matrix.leading * matrix.columns;
        }
    }
    let compute = if gemm.tf32 { "xf32_r" } else { type_name(gemm.accumulator_type())? };
    line += &format!(" --compute_type {compute}");
    if let Some(bias) = epilogue.bias {
        line += &format!(" --bias_vector --bias_type {}", type_name(bias.data_type)?);
        let source = if bias.along == Along::N { " --bias_source b" } else { " --bias_source a" };
        line.extend(bias.of_input.then_some(source));
    }
    if epilogue.activation != Activation::None {
        line += &format!(" --activation_type {}", epilogue.activation.name());
    }
    let scales = [('A', epilogue.scale_a), ('B', epilogue.scale_b)];
    for ((letter, scale), encoding) in scales.into_iter().zip(gemm.encodings) {
        let mode = match scale {
            Scale::Scalar => Some(1),
            Scale::Vector => Some(2),
            Scale::None => encoding.block_scale.map(|_| 3),
        };
        line.extend(mode.map(|mode| format!(" --scale{letter} {mode}")));
        line.extend(encoding.swizzled.then(|| format!(" --swizzle{letter}")));
    }
    let switches = [
        (has_short_stride, " --any_stride"),
        (epilogue.e.is_some(), " --use_e"),
        (epilogue.gradient, " --gradient"),
        (epilogue.scale_alpha.is_some(), " --scaleAlpha_vector"),
        (epilogue.amax.is_some(), " --amaxD"),
    ];
    line.extend(switches.into_iter().filter_map(|(on, flag)| on.then_some(flag)));
    Some(line)
}

/// The type's name in hipBLASLt's commands and files.
pub(crate) fn type_name(data_type: DataType) -> Option<&'static str> {
    Some(match data_type {
        DataType::F32 => "f32_r",
        DataType::F16 => "f16_r",
        DataType::Bf16 => "bf16_r",
        DataType::F64 => "f64_r",
        DataType::I8 => "i8_r",
        DataType::I32 => "i32_r",
        DataType::F8 => "f8_r",
        DataType::Bf8 => "bf8_r",
        DataType::F8Fnuz => "f8_fnuz_r",
        DataType::Bf8Fnuz => "bf8_fnuz_r",
        DataType::F6 => "f6_r",
        DataType::Bf6 => "bf6_r",
        DataType::F4 => "f4_r",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gemm_becomes_the_command_that_runs_it_or_none() {
        let line = |gemm: Gemm| Tool::HipblasltBench.line(&gemm.try_into().unwrap());
        let plain = || Gemm::new(8, 4, 16).with_data_type(DataType::Bf16);
        assert_eq!(
            line(plain().with_transposes(true, false).with_bias(DataType::F32)).unwrap(),
            "hipblaslt-bench -m 8 -n 4 -k 16 --transA T --transB N --batch_count 1 --alpha 1 \
             --beta 0 --a_type bf16_r --lda 16 --b_type bf16_r --ldb 16 --c_type bf16_r --ldc 8 \
             --d_type bf16_r --ldd 8 --compute_type f32_r --bias_vector --bias_type f32_r"
        );
        let broadcast = line(plain().with_batch(3).with_strides([0, 64, 32])).unwrap();
        assert!(broadcast.contains("--stride_a 0") && broadcast.ends_with("--any_stride"));
        assert!(line(Gemm::new(8, 8, 8).with_tf32(true)).unwrap().contains("xf32_r"));
        assert_eq!(line(Gemm { pointer_batch: true, ..plain().with_batch(2) }), None);
    }
}
