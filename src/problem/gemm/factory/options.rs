//! The options that a factory takes.

use super::values;
use crate::error::Result;
use crate::units::parse_bytes;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Switch,
    UpTo(u64),
    Other(fn(&str) -> Result<()>),
}

pub(crate) struct FactoryOption {
    pub name: &'static str,
    pub kind: Kind,
    pub is_list: bool,
    pub help: &'static str,
}

const fn one(name: &'static str, kind: Kind, help: &'static str) -> FactoryOption {
    FactoryOption { name, kind, is_list: false, help }
}

const fn list(name: &'static str, kind: Kind, help: &'static str) -> FactoryOption {
    FactoryOption { name, kind, is_list: true, help }
}

macro_rules! parsed_by {
    ($parse:path) => {
        Kind::Other(|text| $parse(text).map(drop))
    };
}

const TYPE: Kind = parsed_by!(values::data_type);
const TYPES: Kind = parsed_by!(values::type_pair);
const STRIDES: Kind = parsed_by!(values::strides);
const OPS: Kind = parsed_by!(values::conjugates);
const SCALAR: Kind = parsed_by!(values::scalar);
const BLOCK: Kind = Kind::UpTo(1 << 16);
const SWITCH: Kind = Kind::Switch;

#[rustfmt::skip]
pub(crate) const OPTIONS: &[FactoryOption] = &[
    list("problem-size", parsed_by!(values::sizes), "M,N,batch,K, or M,N,K"),
    one("problem-identifier", parsed_by!(values::identifier), "Such as Contraction_l_Alik_Bljk_Cijk_Dijk, or just TN [default: NN]"),
    one("type", TYPE, "The type of every matrix, such as Half [default: Float]"),
    one("a-type", TYPE, "The type of A"),
    one("b-type", TYPE, "The type of B"),
    one("c-type", TYPE, "The type of C"),
    one("d-type", TYPE, "The type of D"),
    one("e-type", TYPE, "The type of E"),
    one("amaxD-type", TYPE, "The type of amaxD"),
    one("alpha-type", TYPE, "The type of alpha"),
    one("beta-type", TYPE, "The type of beta"),
    one("compute-input-type", TYPES, "The type that A and B are multiplied in"),
    one("compute-input-type-A", TYPES, "The same for A alone"),
    one("compute-input-type-B", TYPES, "The same for B alone"),
    one("f32-xdl-math-op", parsed_by!(values::allows_tf32), "XFloat32 allows TF32"),
    one("high-precision-accumulate", SWITCH, "Sum 16-bit floats in fp32"),
    one("init-alpha", SCALAR, "Zero, One, Two or a number [default: Two]"),
    one("init-beta", SCALAR, "Zero, One, Two or a number [default: Two]"),
    list("a-strides", STRIDES, "Between rows, columns and matrices; -1 is packed. Once, or once a size"),
    list("b-strides", STRIDES, "The same for B"),
    list("c-strides", STRIDES, "The same for C"),
    list("d-strides", STRIDES, "The same for D"),
    list("e-strides", STRIDES, "The same for E"),
    list("bias-strides", STRIDES, "The same for the bias, where only the third counts"),
    list("gate-strides", STRIDES, "The same for the gate"),
    list("a-ops", OPS, "ComplexConjugate conjugates A"),
    list("b-ops", OPS, "The same for B"),
    list("c-ops", OPS, "The same for C"),
    list("d-ops", OPS, "The same for D"),
    one("strided-batched", SWITCH, "False: the batch comes as pointers [default: True]"),
    one("grouped-gemm", SWITCH, "Make one grouped problem of all"),
    one("c-equal-d", SWITCH, "The result overwrites C"),
    one("deterministic-mode", SWITCH, "Only deterministic solvers may answer"),
    one("use-bias", Kind::UpTo(3), "A bias: 1 along M, 2 along N, 3 by factor dim"),
    one("bias-source", parsed_by!(values::bias_source), "What a gradient's bias sums: 0 A, 1 B, 3 D [default: 3]"),
    list("bias-type-args", TYPE, "A bias type to make problems for"),
    list("factor-dim-args", Kind::UpTo(1), "A factor dim to make problems for: 0 M, 1 N"),
    one("use-gate-residual", SWITCH, "A residual gate"),
    list("gate-type-args", TYPE, "A gate type to make problems for"),
    one("activation-type", parsed_by!(values::activation_type), "One activation for all, or All"),
    list("activation-enum-args", parsed_by!(values::activation), "An activation to make problems for"),
    one("activation-compute-type", TYPE, "The type that it is computed in"),
    one("activation-no-guard", SWITCH, "It need not guard against overflow"),
    one("use-scaleAB", parsed_by!(values::scale), "Scalar or Vector"),
    one("use-scaleCD", SWITCH, "A number scales C, and one D"),
    one("use-scaleAlphaVec", Kind::UpTo(3), "A vector scales the product, as for --use-bias"),
    one("use-e", SWITCH, "Keep the values before the activation"),
    one("use-gradient", SWITCH, "The backward pass"),
    one("output-amaxD", SWITCH, "Give the largest magnitude"),
    one("sparse", Kind::UpTo(2), "1: A is sparse, 2: B is"),
    one("metadata-layout", Kind::UpTo(1), "The layout of its metadata"),
    one("mx-a-block", BLOCK, "The elements of A that share a scale"),
    one("mx-b-block", BLOCK, "The same for B"),
    one("mx-a-type", TYPE, "The type of A's block scales [default: E8]"),
    one("mx-b-type", TYPE, "The same for B"),
    one("pad-mx-scales", SWITCH, "Block scales are padded along M and N, as on gfx950"),
    one("swizzle-tensor-a", SWITCH, "A is swizzled"),
    one("swizzle-tensor-b", SWITCH, "B is swizzled"),
    one("use-user-args", SWITCH, "Arguments lie in device memory"),
    list("streamk-hybrid-mode", Kind::UpTo(2), "A mode to make problems for: 0 static, 1 dynamic, 2 auto"),
    one("kernel-language", parsed_by!(values::language), "Any, Assembly or Source"),
    one("performance-metric", parsed_by!(values::metric), "DeviceEfficiency, CUEfficiency or Auto"),
    one("max-workspace-size", parsed_by!(parse_bytes), "The workspace limit [default: 32MiB]"),
    list("icache-flush-args", SWITCH, "Whether to flush the instruction cache"),
    one("rotating-buffer-size", Kind::UpTo(1 << 24), "MiB of rotating buffers"),
];

/// The prefixes of the client's options that control the run and change no problem.
const ABOUT_RUNNING: &str = "library- code-object results-file init- print- num- perf- csv- log- \
    device- platform- offset- solution- problem-start- best-solution bounds-check dump- exit-on- \
    use-gpu-timer use-default-stream hardware-monitor sleep- granularity- pristine- prune-mode \
    sync-after- max-enqueues- min-flops- skip-slow- selection-only rotating-buffer-mode \
    activation-additional-args activation-hpa use-effective-efficiency timing- prediction-";

pub(crate) fn named(name: &str) -> Option<&'static FactoryOption> {
    OPTIONS.iter().find(|option| option.name.eq_ignore_ascii_case(name.trim()))
}

pub(super) fn is_about_running(name: &str) -> bool {
    let name = name.trim().to_ascii_lowercase();
    ABOUT_RUNNING.split(' ').any(|start| name.starts_with(start))
}
