//! Other tools' names for element types.

use super::{DataType, excerpt};
use crate::error::{Result, invalid};

/// The names used by Tensile, rocBLAS, hipBLASLt, PyTorch and Transformer Engine, without
/// underscores.
const SPELLINGS: [(DataType, &str); 17] = [
    (DataType::F32, "s f32 f32r float float32 single"),
    (DataType::F16, "h f16 f16r half float16"),
    (DataType::Bf16, "b bf16r bfloat16"),
    (DataType::F64, "d f64 f64r double float64"),
    (DataType::I8, "i8 i8r"),
    (DataType::I32, "i i32 i32r"),
    (DataType::I64, "i64"),
    (DataType::F8, "f8 f8r float8 float8e4m3 float8e4m3fn"),
    (DataType::Bf8, "b8 bf8r bfloat8 float8e5m2"),
    (DataType::F8Fnuz, "f8n f8fnuzr float8fnuz float8e4m3fnuz"),
    (DataType::Bf8Fnuz, "b8n bf8fnuzr bfloat8fnuz float8e5m2fnuz"),
    (DataType::F6, "f6 f6r float6"),
    (DataType::Bf6, "b6 bf6r bfloat6"),
    (DataType::F4, "f4 f4r float4 float4e2m1fnx2"),
    (DataType::E8, "e8r float8e8m0fnu"),
    (DataType::Complex32, "c f32c complexfloat complex64"),
    (DataType::Complex64, "z f64c complexdouble complex128"),
];

/// Returns a name in lower case, without its tool's prefix and without underscores.
fn plain(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    name.trim_start_matches("torch.").trim_start_matches("c_").replace('_', "")
}

impl DataType {
    /// Returns the type that has this name in finddb or another tool, in any letter case.
    pub(crate) fn spelt(name: &str) -> Result<Self> {
        let wanted = plain(name);
        let found = SPELLINGS.iter().find(|(data_type, names)| {
            data_type.name().eq_ignore_ascii_case(&wanted)
                || names.split(' ').any(|it| it == wanted)
        });
        found.map(|it| it.0).ok_or_else(|| invalid!("unknown data type `{}`", excerpt(name)))
    }

    /// Returns the types of A and B, which differ for a name such as `Float8BFloat8`.
    pub(crate) fn pair_spelt(name: &str) -> Result<[Self; 2]> {
        Ok(match &*plain(name) {
            "f8b8" | "float8bfloat8" => [Self::F8, Self::Bf8],
            "b8f8" | "bfloat8float8" => [Self::Bf8, Self::F8],
            "f8b8n" | "float8bfloat8fnuz" => [Self::F8Fnuz, Self::Bf8Fnuz],
            "b8f8n" | "bfloat8float8fnuz" => [Self::Bf8Fnuz, Self::F8Fnuz],
            _ => [Self::spelt(name)?; 2],
        })
    }
}

/// Whether a name stands for fp32 whose inputs are rounded to TF32.
pub(crate) fn is_tf32(name: &str) -> bool {
    ["x", "xf32", "xf32r", "xfloat32", "tf32", "f32fasttf32"].contains(&&*plain(name))
}
