use std::collections::HashSet;

use super::*;

const PLAIN: &str = "init-alpha=One init-beta=Zero";

/// Expands an `.ini` whose lines are separated by spaces. The keys lose their `gemm-` prefix.
fn expand(options: &str) -> Result<(Vec<String>, Vec<String>)> {
    let (factory, mut remarks) =
        (ProblemFactory::from_ini(&options.replace(' ', "\n"))?, Vec::new());
    let problems = factory.expand(&mut remarks)?;
    for problem in &problems {
        assert_eq!(problem.key().parse().as_ref(), Ok(problem));
    }
    Ok((problems.iter().map(|it| it.key()[5..].to_owned()).collect(), remarks))
}

#[test]
fn lists_expand_with_the_mode_outermost_and_the_size_innermost() {
    let (keys, remarks) = expand(&format!(
        "{PLAIN} problem-size=8,4,1,2 problem-size=16,4,1,2 activation-type=All \
         activation-enum-args=None activation-enum-args=Relu activation-enum-args=Gelu \
         use-bias=3 bias-type-args=Float bias-type-args=Half factor-dim-args=0 factor-dim-args=1 \
         streamk-hybrid-mode=0 streamk-hybrid-mode=1 icache-flush-args=False icache-flush-args=True"
    ))
    .unwrap();
    let mut expected = Vec::new();
    for mode in ["", "_streamkdynamic"] {
        for bias in ["biasFP32", "biasFP16", "nbiasFP32", "nbiasFP16"] {
            for activation in ["", "_relu", "_gelu"] {
                expected
                    .extend([8, 16].map(|m| format!("NN-{m}x4x2-FP32_{bias}{activation}{mode}")));
            }
        }
    }
    assert_eq!((keys.len(), keys, remarks), (48, expected, vec![]));
}

#[test]
fn the_gate_type_lies_between_the_bias_type_and_the_activation() {
    let (keys, _) = expand(&format!(
        "{PLAIN} problem-size=8,4,2 use-bias=1 bias-type-args=Float bias-type-args=Half \
         use-gate-residual=True gate-type-args=Float gate-type-args=Half \
         activation-enum-args=None activation-enum-args=Relu"
    ))
    .unwrap();
    let suffixes: Vec<_> = keys.iter().map(|key| &key["NN-8x4x2-FP32_gate_".len()..]).collect();
    let first =
        ["biasFP32", "biasFP32_relu", "typegateFP16_biasFP32", "typegateFP16_biasFP32_relu"];
    assert_eq!((&suffixes[..4], suffixes[4], suffixes.len()), (&first[..], "biasFP16", 8));
}

#[test]
fn every_option_shows_in_the_key_or_the_request() {
    let cases = [
        ("init-alpha=Two init-beta=Two", "FP32_batch3_d_alphaX_betaX"),
        ("init-beta=One c-equal-d=True", "FP32_batch3_beta1"),
        ("type=Half", "FP16_batch3_accFP16"),
        ("type=Half high-precision-accumulate=True", "FP16_batch3"),
        ("a-type=Float8 b-type=BFloat8 d-type=Half", "FP8_batch3_typebBF8_typecFP16"),
        ("init-beta=1 c-type=Half d-type=Float", "FP32_batch3_d_typecFP16_typedFP32_beta1"),
        ("alpha-type=Half beta-type=Double", "FP32_batch3_alphatypeFP16_betatypeFP64"),
        ("compute-input-type=Float8BFloat8", "FP32_batch3_computeaFP8_computebBF8"),
        ("compute-input-type-A=Float8 compute-input-type-B=Float", "FP32_batch3_computeaFP8"),
        ("f32-xdl-math-op=XFloat32", "FP32_batch3_tf32"),
        ("a-strides=-1,9,-1 b-strides=1,-1,0 d-strides=2", "FP32_batch3_stepc2_lda9_strideb0"),
        ("init-beta=One c-equal-d=1 c-strides=1,9", "FP32_batch3_ldc9_beta1"),
        ("type=ComplexFloat a-ops=ComplexConjugate b-ops=None", "CFP32_batch3_conja"),
        (
            "type=z init-beta=1 c-ops=ComplexConjugate d-ops=ComplexConjugate",
            "CFP64_batch3_d_conjc_conjd_beta1",
        ),
        ("strided-batched=False use-user-args=True", "FP32_batch3_pointers_userargs"),
        ("use-bias=2 bias-type-args=Half bias-strides=1,4,4", "FP32_batch3_nbiasFP16_stridebias4"),
        (
            "use-bias=1 bias-type-args=s bias-source=1 use-gradient=True",
            "FP32_batch3_nbiasFP32_ofinput_gradient",
        ),
        ("use-gate-residual=True gate-type-args=None gate-strides=1,9", "FP32_batch3_gate_ldgate9"),
        (
            "activation-type=Silu activation-no-guard=1 activation-compute-type=Half",
            "FP32_batch3_silu_unguarded_activationtypeFP16",
        ),
        ("activation-enum-args=Dgelu", "FP32_batch3_gelu_gradient"),
        ("use-scaleAB=Vector use-scaleCD=True", "FP32_batch3_scaleavector_scalebvector_scaled"),
        ("use-scaleAlphaVec=3 factor-dim-args=1", "FP32_batch3_scalealphaN"),
        ("use-e=True e-type=Half e-strides=1,10", "FP32_batch3_e_typeeFP16_lde10"),
        ("output-amaxD=True amaxD-type=Half", "FP32_batch3_amaxFP16"),
        ("sparse=2 metadata-layout=1", "FP32_batch3_sparseb_metadatab"),
        (
            "mx-a-block=32 mx-b-block=16 mx-a-type=E8 mx-b-type=Float8 pad-mx-scales=True",
            "FP32_batch3_padmxa_padmxb_mxa32E8_mxb16FP8",
        ),
        ("swizzle-tensor-a=True swizzle-tensor-b=True", "FP32_batch3_swizzlea_swizzleb"),
        (
            "streamk-hybrid-mode=2 kernel-language=Assembly performance-metric=CUEfficiency",
            "FP32_batch3_streamkauto_languageassembly_metriccuefficiency",
        ),
    ];
    for (options, key) in cases {
        let expanded = expand(&format!("{PLAIN} problem-size=8,4,3,2 {options}")).unwrap();
        assert_eq!(expanded, (vec![format!("NN-8x4x2-{key}")], vec![]), "{options}");
    }

    let rest = "problem-identifier=Contraction_k_Aki_Bjk_Cij_Dij grouped-gemm=True \
        problem-size=8,4,2 problem-size=9,4,2 deterministic-mode=True max-workspace-size=1024 \
        icache-flush-args=True rotating-buffer-size=2";
    let factory = ProblemFactory::from_ini(&format!("{PLAIN} {rest}").replace(' ', "\n")).unwrap();
    let [group] = &factory.problems().unwrap()[..] else { panic!("it is not one problem") };
    assert_eq!(group.key(), "gemm-grouped+TT-8x4x2-FP32+TT-9x4x2-FP32");
    assert!(group.wants_determinism());
    assert_eq!((factory.workspace_size(), factory.rotating_buffers()), (1024, 2 << 20));
    assert_eq!(
        (factory.icache_flush(), ProblemFactory::new().workspace_size()),
        (vec![true], 32 << 20)
    );

    let settings = cases.iter().map(|it| it.0).chain([rest]).flat_map(|it| it.split(' '));
    let tried: HashSet<_> = settings.filter_map(|it| it.split('=').next()).collect();
    assert!(OPTIONS.iter().all(|option| tried.contains(option.name)));
}

#[test]
fn what_the_client_ignores_in_silence_is_said() {
    for (options, count, remark) in [
        ("a-strides=1,20 a-strides=1,21", 3, "a-strides is ignored: it is given 2 times"),
        ("bias-type-args=s bias-type-args=h", 6, "bias-type-args only repeats the problems"),
        ("gate-type-args=h", 3, "gate-type-args has no effect, since use-gate-residual is off"),
        ("factor-dim-args=0 factor-dim-args=1", 3, "factor-dim-args has no effect unless"),
        ("activation-type=None activation-enum-args=Relu", 3, "since activation-type is none"),
        ("type=Float a-type=Half", 3, "type FP32 overwrites a-type"),
        ("a-ops=ComplexConjugate", 3, "conjugating FP32 has no effect"),
        ("use-bais=1 num-warmups=3", 3, "unknown options: use-bais"),
    ] {
        let sizes = "problem-size=8,4,2 ".repeat(3);
        let (keys, remarks) = expand(&format!("{PLAIN} {sizes}{options}")).unwrap();
        assert_eq!(keys, vec!["NN-8x4x2-FP32"; count], "{options}");
        assert!(remarks.len() == 1 && remarks[0].contains(remark), "{options}: {remarks:?}");
    }
}

#[test]
fn strides_serve_every_size_or_pair_up() {
    let sizes = format!("{PLAIN} problem-size=8,4,2 problem-size=9,4,2");
    let (keys, _) =
        expand(&format!("{sizes} a-strides=1,20 b-strides=1,3 b-strides=1,-1")).unwrap();
    assert_eq!(keys, ["NN-8x4x2-FP32_lda20_ldb3", "NN-9x4x2-FP32_lda20"]);
}

#[test]
fn options_that_make_no_problem_are_errors() {
    let huge =
        ["problem-size=1,1,1 ", "bias-type-args=s ", "gate-type-args=s "].map(|it| it.repeat(64));
    for (options, cause) in [
        ("type=Half", "there is no problem-size"),
        ("problem-size=8,4,2 use-bias=1 use-scaleAlphaVec=3", "which makes no problem"),
        ("type=Half problem-size=8,0,2", "line 2: problem-size: `8,0,2` has a size of zero"),
        ("problem-size=8,4", "is not M,N,batch,K or M,N,K"),
        ("problem-size=8,4,2 a-strides=1,7", "size 8,4,2: the leading dimension 7 of A"),
        ("problem-size=8,4,2 problem-identifier=Contraction_l_Ailk_Bljk_Cijk_Dijk", "M,N,batch,K"),
        ("problem-identifier=Contraction_lm_Ailmk_Blmjk_Cijk_Dijk", "not a GEMM's identifier"),
        ("streamk-hybrid-mode=3", "3 is more than 2"),
        ("use-e", "`use-e` is not name=value"),
        (&huge.concat(), "the limit of 250000 problems"),
    ] {
        let message = expand(options).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
