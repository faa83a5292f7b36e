//! The names of MIOpen's convolution solvers, by the family of their algorithm.
//!
//! A name in one of MIOpen's files need not be here. The list vouches for rows from elsewhere, such
//! as those of a host that has registered MIOpen's solvers.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;

pub(super) const FAMILIES: [(&str, &str); 5] = [
    (
        "Direct",
        "ConvAsm1x1U ConvAsm1x1UV2 ConvAsm3x3U ConvAsm5x10u2v2b1 ConvAsm5x10u2v2f1 \
         ConvAsm7x7c3h224w224k64u2v2p3q3f1 ConvAsmBwdWrW1x1 ConvAsmBwdWrW3x3 \
         ConvDirectNaiveConv{Fwd|Bwd|Wrw} ConvOclBwdWrW{1x1|53|2NonTunable} \
         ConvOclBwdWrW2<{1|2|4|8|16}> ConvOclDirectFwd{|11x11|1x1|Gen}",
    ),
    (
        "GEMM",
        "GemmFwd{1x1_0_1|1x1_0_1_int8|1x1_0_2|Rest} GemmBwd{1x1_stride1|1x1_stride2|Rest} \
         GemmWrw{1x1_stride1|Universal}",
    ),
    (
        "ImplicitGEMM",
        "ConvAsmImplicitGemmGTCDynamic{Fwd|Bwd|Wrw}Xdlops \
         ConvAsmImplicitGemmGTCDynamic{Fwd|Bwd|Wrw}XdlopsNHWC \
         ConvAsmImplicitGemmV4R1Dynamic{Fwd|Fwd_1x1|Bwd|Wrw} ConvCkIgemmFwdV6r1DlopsNchw \
         ConvHipImplicitGemm{Fwd|Bwd}Xdlops ConvHipImplicitGemmGroup{Fwd|Bwd|Wrw}Xdlops \
         ConvHipImplicitGemm3DGroup{Fwd|Bwd|Wrw}Xdlops \
         ConvHipImplicitGemmBwdData{V1R1|V4R1|V1R1Xdlops|V4R1Xdlops} \
         ConvHipImplicitGemmForward{V4R4Xdlops|V4R4Xdlops_Padded_Gemm|V4R5Xdlops} \
         ConvHipImplicitGemm{V4R1Fwd|V4R1WrW|V4R4Fwd|V4R4WrW} \
         ConvHipImplicitGemmWrwV4R4Xdlops{|_Padded_Gemm} \
         ConvMlirIgemm{Fwd|Bwd|WrW} ConvMlirIgemm{Fwd|Bwd|WrW}Xdlops",
    ),
    (
        "Winograd",
        "ConvBinWinograd{3x3U|RxS|RxSf2x3|RxSf2x3g1|RxSf3x2} ConvWinoRageRxS<2-3> \
         ConvMPBidirectWinograd<{2|3|4|5|6}-3> ConvMPBidirectWinograd_xdlops<{2|3|4|5|6}-3> \
         ConvWinograd3x3MultipassWrW<{3-2|3-3|3-4|3-5|3-6|5-3|5-4|7-2|7-3}> \
         ConvWinograd3x3MultipassWrW<{1-1-7-2|1-1-7-3|7-2-1-1|7-3-1-1}>",
    ),
    ("FFT", "fft"),
];

static FAMILY_OF: LazyLock<HashMap<Arc<str>, &str>> = LazyLock::new(|| {
    let of_family = |(family, patterns): (&'static str, &'static str)| {
        patterns.split(' ').flat_map(expand).map(move |name| (name, family))
    };
    FAMILIES.into_iter().flat_map(of_family).collect()
});

/// `a{b|c}d` stands for `abd` and `acd`.
fn expand(pattern: &str) -> impl Iterator<Item = Arc<str>> {
    let mut parts = pattern.split(['{', '}']);
    let [start, choices, end] = [(); 3].map(|()| parts.next().unwrap_or_default());
    choices.split('|').map(move |choice| [start, choice, end].concat().into())
}

pub(super) fn family_of(solver: &str) -> Option<&'static str> {
    FAMILY_OF.get(solver).copied()
}

/// The name in MIOpen's letter case, if it is listed.
pub(super) fn respell(solver: &str) -> Arc<str> {
    let exact = FAMILY_OF.get_key_value(solver).map(|(name, _)| name);
    let known = exact.or_else(|| FAMILY_OF.keys().find(|name| name.eq_ignore_ascii_case(solver)));
    known.cloned().unwrap_or_else(|| solver.into())
}
