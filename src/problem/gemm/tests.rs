use fastrand::Rng;

use super::*;
use crate::problem::samples::{self, pick};
use crate::{Backend, Device, Harness, Problem, Reference, Role, Solvers, Target};

const PLAIN: &str = "gemm-NN-4x5x6-FP16_batch2_beta1";
/// Suffixes that each turn `PLAIN` into a different problem, with the first feature that each adds.
const SUFFIXES: &[(&str, Option<Feature>)] = &[
    ("_accFP16", None),
    ("_alphatypeFP16_betatypeFP16", None),
    ("_streamkdynamic", None),
    ("_languageassembly", None),
    ("_metriccuefficiency", None),
    ("_userargs", None),
    ("_sparsea", Some(Feature::Sparse)),
    ("_sparseb_metadatab", Some(Feature::Sparse)),
    ("_padmxa_mxa32E8_mxb16FP8", Some(Feature::BlockScales)),
    ("_typebFP8FNUZ", Some(Feature::Fp8)),
    ("_typebBF6", Some(Feature::Fp6OrFp4)),
    ("_typebCFP32_conjb", Some(Feature::Complex)),
    ("_typecINT32", Some(Feature::Integers)),
    ("_swizzlea", Some(Feature::Swizzle)),
    ("_nbiasFP32_ofinput_gradient", Some(Feature::Gradient)),
    ("_gate_typegateFP32_ldgate9", Some(Feature::Gate)),
    ("_pointers", Some(Feature::PointerBatch)),
    ("_stepa0", Some(Feature::RowStep)),
    ("_computeaFP8", Some(Feature::ConvertedInputs)),
    ("_accFP64", Some(Feature::UnusualAccumulator)),
    ("_leakyrelu", Some(Feature::ActivationArguments)),
    ("_typecFP64", Some(Feature::Fp64)),
    ("_d_typedFP32", Some(Feature::MixedTypes)),
    ("_d_ldd7_strided99", Some(Feature::SeparateD)),
    ("_biasBF16_stridebias4", Some(Feature::Bias)),
    ("_gelu_unguarded_activationtypeFP16", Some(Feature::Activation)),
    ("_scalea_scalebvector_scalealphaN_scalec_scaled", Some(Feature::Scales)),
    ("_e_typeeFP32_lde8", Some(Feature::E)),
    ("_amaxFP32", Some(Feature::Amax)),
];

fn problem(key: &str) -> Problem {
    key.parse().unwrap_or_else(|error| panic!("{key}: {error}"))
}

#[test]
fn each_suffix_reads_back_and_names_its_feature() {
    let mut random = Rng::with_seed(1);
    for (suffixes, feature) in SUFFIXES {
        let mut parts: Vec<_> = suffixes[1..].split('_').collect();
        random.shuffle(&mut parts);
        let read = problem(&format!("{PLAIN}_{}", parts.join("_")));
        for part in parts {
            assert!(read.key().split('_').any(|it| it == part), "{read} lacks {part}");
        }
        assert_eq!(problem(read.key()).gemms(), read.gemms());
        assert_eq!(read.unsupported_feature(&[]), *feature, "{read}");
        assert_eq!(read.unsupported_feature(read.gemm_features()), None);
    }
}

#[test]
fn what_has_no_effect_is_not_keyed() {
    for (key, canonical) in [
        ("FP16_typebFP16_accFP32_alphatypeFP32_computeaFP16_tf32_conja", "FP16"),
        ("FP16_pointers_metadataa_padmxb_unguarded_scalec_streamkstatic_none", "FP16"),
        ("FP16_ldc9_d_typedFP32_ldd8", "FP16_typecFP32_ldc8"),
        ("FP16_typeaBF16", "BF16_typebFP16_typecFP16"),
        ("FP16_biasFP16_stridebias4_ofinput", "FP16_biasFP16"),
    ] {
        let [key, canonical] = [key, canonical].map(|it| format!("gemm-NN-4x5x6-{it}"));
        assert_eq!(problem(&key).key(), canonical);
    }
}

#[test]
fn bad_suffixes_and_groups_name_their_cause() {
    for (key, cause) in [
        (format!("{PLAIN}_ldd9"), "unknown key suffix `_ldd9`"),
        (format!("{PLAIN}_relu_gelu"), "`_gelu` repeats"),
        (format!("{PLAIN}_e_lde3"), "leading dimension 3 of E"),
        (format!("{PLAIN}_d_strided0"), "batch stride of D"),
        (format!("{PLAIN}_stepc0"), "rows of C overlap"),
        (format!("{PLAIN}_mxa0E8"), "MX block is empty"),
        (format!("{PLAIN}_sparsea_sparseb"), "only one"),
        (format!("gemm-grouped{}", "+NN-1x1x1-FP32".repeat(1025)), "1 to 1024 members"),
    ] {
        let message = key.parse::<Problem>().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn mangled_keys_are_refused_or_read_back() {
    let mut random = Rng::with_seed(2);
    for _ in 0..5000 {
        let fused = samples::fused(&mut random);
        assert_eq!(problem(fused.key()), fused);
        let key = format!("{fused}{}", pick(&mut random, SUFFIXES).0);
        if let Ok(read) = samples::mangle(&mut random, &key).parse::<Problem>() {
            assert_eq!(problem(read.key()).gemms(), read.gemms());
            Harness::built_in(&read).unwrap();
        }
    }
}

#[test]
fn buffers_come_in_the_documented_order() {
    use Role::{InOut, Input, Output};
    let key = "gemm-grouped+NN-4x5x6-FP16_d_e_lde5_beta1_nbiasFP32_scaleavector_scaled_amaxFP32\
        +NN-2x2x3-CFP32_beta1";
    let harness = Harness::built_in(&problem(key)).unwrap();
    let buffers: Vec<_> = harness.buffers.iter().map(|it| (it.role, it.bytes())).collect();
    let inputs = [(Input, 48), (Input, 60), (Input, 40)];
    let fused = [(Output, 40), (Input, 20), (Input, 16), (Input, 4), (InOut, 48), (Output, 4)];
    assert_eq!(buffers, [&inputs[..], &fused, &[(Input, 48), (Input, 48), (InOut, 32)]].concat());
    assert!(matches!(harness.reference, Reference::None));
}

#[test]
fn the_cpu_solvers_decline_what_they_do_not_compute() {
    let (solvers, cpu) =
        (Solvers::built_in(), Device::new(Backend::Cpu, Target::new("x86", 2, "")));
    for (suffixes, feature) in SUFFIXES {
        let problem = problem(&format!("{PLAIN}{suffixes}"));
        let applies = solvers.iter().any(|it| it.is_applicable(&problem, &cpu));
        use Feature::{Activation, Amax, Bias, E, MixedTypes, Scales, SeparateD};
        let fused = [MixedTypes, SeparateD, Bias, Activation, Scales, E, Amax];
        assert_eq!(applies, feature.is_none_or(|it| fused.contains(&it)), "{suffixes}");
    }
}
