//! TunableOp's name for a problem, such as `GemmTunableOp_Half_TN,tn_64_32_16_ld_16_16_64`.

use crate::error::{Result, require};
use crate::problem::excerpt;
use crate::{DataType, Gemm, Problem};

const PLAIN: &str = "GemmTunableOp";
const BATCHED: &str = "GemmStridedBatchedTunableOp";
const TYPES: [(&str, DataType); 5] = [
    ("float", DataType::F32),
    ("tf32", DataType::F32),
    ("double", DataType::F64),
    ("Half", DataType::F16),
    ("BFloat16", DataType::Bf16),
];
/// The other words of signatures, as PyTorch spells them.
const WORDS: &str = "GemmAndBiasTunableOp ScaledGemmTunableOp c10::complex<float> \
    c10::complex<double> Float8 e4m3fn e5m2 e4m3fnuz e5m2fnuz B ld rw bias None";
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
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "_:<>-".contains(c))
        };
        require!(
            is_name(operation) && operation.to_ascii_lowercase().contains("op_"),
            "`{}` is not the name of a TunableOp operation",
            excerpt(operation)
        );
        require!(is_name(parameters), "`{}` is not a list of parameters", excerpt(parameters));
        let signature = Self {
            operation: respell(operation, TRANSPOSES),
            parameters: respell(parameters, ["nn", "nt", "tn", "tt"]),
        };
        let is_gemm = [PLAIN, BATCHED].iter().any(|name| signature.operation.starts_with(name));
        let sizes = signature.parameters.split('_').skip(1).take(3);
        require!(
            !is_gemm || sizes.filter(|size| size.parse::<u64>().is_ok()).count() == 3,
            "`{}` does not start with transposes and three sizes",
            excerpt(parameters)
        );
        Ok(signature)
    }

    /// The signature that gives this problem.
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

    fn of_gemm(gemm: &Gemm) -> Option<Self> {
        let Gemm { m, n, k, batch, .. } = *gemm;
        let transposes =
            TRANSPOSES[2 * usize::from(gemm.transpose_a) + usize::from(gemm.transpose_b)];
        let is_named = |it: &&(&str, _)| it.1 == gemm.data_type && (it.0 == "tf32") == gemm.tf32;
        let (type_name, _) = TYPES.iter().find(is_named)?;
        let (name, batch) =
            if batch == 1 { (PLAIN, String::new()) } else { (BATCHED, format!("_B_{batch}")) };
        let [a, b, c] = gemm.matrices().map(|matrix| matrix.leading);
        Some(Self {
            operation: format!("{name}_{type_name}_{transposes}"),
            parameters: format!("{}_{m}_{n}_{k}{batch}_ld_{a}_{b}_{c}", transposes.to_lowercase()),
        })
    }

    /// The GEMM, or if finddb's GEMMs cannot express it, a problem made of the signature.
    pub fn problem(&self) -> Result<Problem> {
        let fields = [("op", &*self.operation), ("params", &self.parameters)];
        let gemm = self.gemm().and_then(|gemm| gemm.try_into().ok());
        gemm.map_or_else(|| Problem::new("tunableop", fields), Ok)
    }

    fn gemm(&self) -> Option<Gemm> {
        let [name, type_name, transposes] = self.operation.split('_').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let words: Vec<_> = self.parameters.split('_').collect();
        let [transposed, m, n, k, rest @ ..] = &words[..] else { return None };
        let (batch, rest) = match (name, rest) {
            (BATCHED, ["B", batch, rest @ ..]) => (batch.parse().ok()?, rest),
            (PLAIN, rest) => (1, rest),
            _ => return None,
        };
        let (_, data_type) = TYPES.iter().find(|(name, _)| *name == type_name)?;
        let agree = TRANSPOSES.contains(&transposes) && transposed.eq_ignore_ascii_case(transposes);
        let gemm = Gemm::new(m.parse().ok()?, n.parse().ok()?, k.parse().ok()?)
            .with_transposes(transposes.starts_with('T'), transposes.ends_with('T'))
            .with_data_type(*data_type)
            .with_tf32(type_name == "tf32")
            .with_batch(batch);
        match rest {
            _ if !agree => None,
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
        let known = [PLAIN, BATCHED].into_iter().chain(TYPES.map(|(name, _)| name));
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
            (
                "GemmAndBiasTunableOp_float_TN",
                "tn_4_5_6",
                "tunableop:op=GemmAndBiasTunableOp_float_TN,params=tn_4_5_6",
            ),
        ] {
            assert_eq!(
                Signature::new(operation, parameters).unwrap().problem().unwrap().key(),
                key
            );
        }
    }
}
