//! TunableOp's name for a problem, such as `GemmTunableOp_Half_TN,tn_64_32_16_ld_16_16_64`.

use crate::error::{Result, require};
use crate::gemm::Scale;
use crate::problem::excerpt;
use crate::{DataType, Gemm, Problem};

const PLAIN: &str = "GemmTunableOp";
const BATCHED: &str = "GemmStridedBatchedTunableOp";
const BIASED: &str = "GemmAndBiasTunableOp";
const SCALED: &str = "ScaledGemmTunableOp";
const TYPES: [(&str, DataType); 11] = [
    ("float", DataType::F32),
    ("tf32", DataType::F32),
    ("double", DataType::F64),
    ("Half", DataType::F16),
    ("BFloat16", DataType::Bf16),
    ("c10::complex<float>", DataType::Complex32),
    ("c10::complex<double>", DataType::Complex64),
    ("Float8_e4m3fn", DataType::F8),
    ("Float8_e5m2", DataType::Bf8),
    ("Float8_e4m3fnuz", DataType::F8Fnuz),
    ("Float8_e5m2fnuz", DataType::Bf8Fnuz),
];
/// The other words of signatures, as PyTorch spells them.
const WORDS: &str = "Float8 e4m3fn e5m2 e4m3fnuz e5m2fnuz B ld rw bias None";
const TRANSPOSES: [&str; 4] = ["NN", "NT", "TN", "TT"];

/// An operation and its parameters, in PyTorch's letter case.
pub(super) struct Signature {
    pub operation: String,
    pub parameters: String,
}

impl Signature {
    pub fn new(operation: &str, parameters: &str) -> Result<Self> {
        let is_name = |text: &str| {
            text.contains('_')
                && !text.starts_with('-')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "_:<>-*".contains(c))
        };
        require!(
            is_name(operation) && operation.to_ascii_lowercase().contains("op_"),
            "`{}` is not the name of a TunableOp operation",
            excerpt(operation)
        );
        require!(is_name(parameters), "`{}` is not a list of parameters", excerpt(parameters));
        let parameters_spelt = respell(parameters, ["nn", "nt", "tn", "tt"]);
        let signature =
            Self { operation: respell(operation, TRANSPOSES), parameters: parameters_spelt };
        let is_gemm = [PLAIN, BATCHED].iter().any(|name| signature.operation.starts_with(name));
        // A size that varies from call to call is written `*`.
        let is_size = |size: &&str| *size == "*" || size.parse::<u64>().is_ok();
        let sizes = signature.parameters.split('_').skip(1).take(3);
        require!(
            !is_gemm || sizes.filter(is_size).count() == 3,
            "`{}` does not start with transposes and three sizes",
            excerpt(parameters)
        );
        Ok(signature)
    }

    /// Returns the signature that reads back as this problem, if there is one.
    pub fn of(problem: &Problem) -> Option<Self> {
        let signature = match problem.as_gemm() {
            Some(gemm) => Self::of_gemm(gemm)?,
            None => {
                let field = |name| problem.fields()?.get(name)?.as_text();
                Self::new(field("op")?, field("params")?).ok()?
            }
        };
        (signature.problem().ok()? == *problem).then_some(signature)
    }

    /// Whether PyTorch's offline tuner can run this line of an untuned file. It stops at one that
    /// it cannot.
    pub fn is_tunable_offline(&self) -> bool {
        let has_equal_transposes = ["_NN", "_TT"].iter().any(|it| self.operation.ends_with(it));
        !(self.parameters.contains('*')
            || self.operation.starts_with(BIASED) && has_equal_transposes)
    }

    fn of_gemm(gemm: &Gemm) -> Option<Self> {
        let Gemm { m, n, k, batch, epilogue, .. } = *gemm;
        let transposes = gemm.transposes();
        let type_name = |data_type| {
            let is_named = |it: &&(&str, _)| it.1 == data_type && (it.0 == "tf32") == gemm.tf32;
            TYPES.iter().find(is_named).map(|it| it.0)
        };
        let [a, b, c] = gemm.matrices();
        let mut types = type_name(a.data_type)?.to_owned();
        let (mut batched, mut scaled) = (String::new(), String::new());
        let name = if epilogue.scale_a != Scale::None {
            types += &format!("_{}_{}", type_name(b.data_type)?, type_name(c.data_type)?);
            let bias = epilogue.bias.map_or(Some("None"), |it| type_name(it.data_type))?;
            scaled = format!("_rw_{}_bias_{bias}", u8::from(epilogue.scale_a == Scale::Vector));
            SCALED
        } else if batch > 1 {
            batched = format!("_B_{batch}");
            BATCHED
        } else if epilogue.bias.is_some() {
            BIASED
        } else {
            PLAIN
        };
        let ([a, b, c], lower) = ([a, b, c].map(|it| it.leading), transposes.to_lowercase());
        Some(Self {
            operation: format!("{name}_{types}_{transposes}"),
            parameters: format!("{lower}_{m}_{n}_{k}{batched}_ld_{a}_{b}_{c}{scaled}"),
        })
    }

    /// The GEMM, or if finddb's GEMMs cannot express it, a problem made of the signature.
    pub fn problem(&self) -> Result<Problem> {
        let fields = [("op", &*self.operation), ("params", &self.parameters)];
        let gemm = self.gemm().and_then(|gemm| gemm.try_into().ok());
        gemm.map_or_else(|| Problem::new("tunableop", fields), Ok)
    }

    fn gemm(&self) -> Option<Gemm> {
        let operation = self.operation.replace("Float8_", "Float8");
        let [name, types @ .., transposes] = &operation.split('_').collect::<Vec<_>>()[..] else {
            return None;
        };
        let words: Vec<_> = self.parameters.split('_').collect();
        let [transposed, m, n, k, rest @ ..] = &words[..] else { return None };
        (TRANSPOSES.contains(transposes) && transposed.eq_ignore_ascii_case(transposes))
            .then_some(())?;
        let gemm = Gemm::new(m.parse().ok()?, n.parse().ok()?, k.parse().ok()?)
            .with_transposes(transposes.starts_with('T'), transposes.ends_with('T'))
            .with_tf32(types == ["tf32"]);
        let named =
            |name: &&str| TYPES.iter().find(|it| it.0.replace('_', "") == *name).map(|it| it.1);
        let types = types.iter().map(named).collect::<Option<Vec<_>>>()?;
        let (gemm, rest) = match (*name, &types[..], rest) {
            (PLAIN, &[it], rest) => (gemm.with_data_type(it), rest),
            (BIASED, &[it], rest) => (gemm.with_data_type(it).with_bias(it), rest),
            (BATCHED, &[it], ["B", batch, rest @ ..]) => {
                (gemm.with_data_type(it).with_batch(batch.parse().ok()?), rest)
            }
            (SCALED, &[a, b, c], [rest @ .., "rw", by_row @ ("0" | "1"), "bias", bias]) => {
                let scale = if *by_row == "1" { Scale::Vector } else { Scale::Scalar };
                let gemm = gemm.with_types([a, b, c]).with_scales(scale, scale);
                (if *bias == "None" { gemm } else { gemm.with_bias(named(bias)?) }, rest)
            }
            _ => return None,
        };
        match rest {
            [] => Some(gemm),
            ["ld", a, b, c] => {
                Some(gemm.with_leading([a.parse().ok()?, b.parse().ok()?, c.parse().ok()?]))
            }
            _ => None,
        }
    }
}

/// The text with each known word in its usual letter case.
fn respell(text: &str, transposes: [&'static str; 4]) -> String {
    let spell = |word| {
        let known = [PLAIN, BATCHED, BIASED, SCALED].into_iter().chain(TYPES.map(|(name, _)| name));
        let mut known = known.chain(transposes).chain(WORDS.split(' '));
        known.find(|known| known.eq_ignore_ascii_case(word)).map_or(word, |known| known)
    };
    text.split('_').map(spell).collect::<Vec<&str>>().join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_give_gemms_where_they_can() {
        for (operation, parameters, key) in [
            ("GemmTunableOp_Half_TN", "tn_200_100_20", "gemm-TN-200x100x20-FP16"),
            ("GEMMTUNABLEOP_TF32_NT", "NT_4_5_6_LD_8_5_4", "gemm-NT-4x5x6-FP32_lda8_tf32"),
            (
                "GemmStridedBatchedTunableOp_BFloat16_NN",
                "nn_4_5_6_B_3_ld_4_6_4",
                "gemm-NN-4x5x6-BF16_batch3",
            ),
            (
                "GemmTunableOp_float_TN",
                "tn_64_1_1_ld_1_1_1",
                "tunableop:op=GemmTunableOp_float_TN,params=tn_64_1_1_ld_1_1_1",
            ),
            ("GemmAndBiasTunableOp_float_TN", "tn_4_5_6", "gemm-TN-4x5x6-FP32_biasFP32"),
        ] {
            assert_eq!(
                Signature::new(operation, parameters).unwrap().problem().unwrap().key(),
                key
            );
        }
    }

    #[test]
    fn a_fused_gemm_gives_its_signature_back() {
        for text in [
            "GemmAndBiasTunableOp_Half_TN,tn_4_5_6_ld_6_6_4",
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e5m2_Half_TN,tn_4_5_6_ld_6_6_4_rw_1_bias_Half",
        ] {
            let (operation, parameters) = text.split_once(',').unwrap();
            let problem = Signature::new(operation, parameters).unwrap().problem().unwrap();
            assert!(problem.as_gemm().is_some());
            let back = Signature::of(&problem).unwrap();
            assert_eq!((&*back.operation, &*back.parameters), (operation, parameters));
        }
    }
}
