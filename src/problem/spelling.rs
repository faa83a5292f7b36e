//! Other tools' names for element types.

use super::data_type::TYPES;
use super::{DataType, excerpt};
use crate::error::{Result, invalid};

/// Returns a name in lower case, without its tool's prefix and without underscores.
fn plain(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    name.trim_start_matches("torch.").trim_start_matches("c_").replace('_', "")
}

impl DataType {
    /// Returns the type that has this name in finddb or another tool, in any letter case.
    pub(crate) fn spelt(name: &str) -> Result<Self> {
        let wanted = plain(name);
        let found = TYPES.iter().find(|(_, _, own, others)| {
            own.eq_ignore_ascii_case(&wanted) || others.split(' ').any(|it| it == wanted)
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
