//! The config of one token count, and the parameters that the hosts' kernels take.

use serde_json::{Map, Value as Json};

use crate::Config;
use crate::error::{Result, invalid, require};
use crate::formats::results::tuner::value_of;
use crate::formats::text::json::NOT_FINITE;
use crate::problem::excerpt;
use crate::space::is_identifier;

/// The parameters that both hosts' kernels take, in the order of their files.
pub(super) const SHARED: [&str; 10] = [
    "BLOCK_SIZE_M",
    "BLOCK_SIZE_N",
    "BLOCK_SIZE_K",
    "GROUP_SIZE_M",
    "num_warps",
    "num_stages",
    "num_ctas",
    "waves_per_eu",
    "matrix_instr_nonkdim",
    "kpack",
];

/// The kernels have no defaults for these.
const REQUIRED: &[&str] = SHARED.split_at(4).0;
const SWITCHES: [&str; 3] = ["USE_TMA", "SWAP_AB", "COMPACT_SCALE_LOAD"];

/// Whether both hosts can run a config. They pass all of it to their kernels, which fail on an
/// unknown parameter as on a missing one.
pub(super) fn suits_both_hosts(config: &Map<String, Json>) -> bool {
    REQUIRED.iter().all(|it| config.contains_key(*it))
        && config.keys().all(|it| SHARED.contains(&it.as_str()))
}

/// Gives an entry's values the types that the kernels need, and returns its config. An entry that
/// has a config for each product, under `fc1` and `fc2`, gives parameters such as `fc1_num_warps`.
pub(super) fn tidy(entry: &mut Json) -> Result<Config> {
    let mut pairs = Vec::new();
    let mut add = |prefix: &str, own: &str, value: &mut Json| -> Result<()> {
        let name = format!("{prefix}{own}");
        require!(is_identifier(&name), "`{}` is no parameter's name", excerpt(&name));
        *value = typed(own, value).map_err(|wanted| {
            invalid!("{name} is {}, and must be {wanted}", excerpt(&value.to_string()))
        })?;
        pairs.push((name, value_of(value)));
        Ok(())
    };
    for (name, value) in entry.as_object_mut().into_iter().flatten() {
        match value {
            Json::Object(inner) if !SHARED.contains(&name.as_str()) => {
                inner.iter_mut().try_for_each(|(own, it)| add(&format!("{name}_"), own, it))?;
            }
            _ => add("", name, value)?,
        }
    }
    require!(!pairs.is_empty(), "it is no config");
    Ok(Config::new(pairs))
}

/// Returns a parameter's value in its own type, or else what it must be.
fn typed(name: &str, value: &Json) -> Result<Json, &'static str> {
    let text = value.as_str().map_or_else(|| value.to_string(), |it| it.trim().to_owned());
    let whole = |least: u32| {
        let number = text.parse::<f64>().ok()?;
        (f64::from(number as u32) == number && number as u32 >= least)
            .then(|| (number as u32).into())
    };
    if REQUIRED.contains(&name)
        || ["num_warps", "SPLIT_K"].contains(&name)
        || name.starts_with("tile_")
    {
        whole(1).ok_or("a whole number above 0")
    } else if SHARED.contains(&name) {
        whole(0).ok_or("a whole number")
    } else if SWITCHES.contains(&name) {
        match &*text.to_ascii_lowercase() {
            "true" | "1" => Ok(true.into()),
            "false" | "0" => Ok(false.into()),
            _ => Err("true or false"),
        }
    } else if value.is_null() || NOT_FINITE.contains(&&*text) {
        Err("a finite number, a text, true or false")
    } else {
        Ok(value.clone())
    }
}
