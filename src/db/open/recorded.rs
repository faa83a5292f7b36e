//! Finds the device that a name stands for, where there is no hardware to ask.

use std::collections::BTreeSet;

use itertools::{Itertools, join};

use crate::Target;
use crate::device::is_gpu_name;
use crate::error::{Error, Result, invalid};

/// The words of a product's name that people leave out.
const BRANDS: [&str; 6] = ["amd", "instinct", "radeon", "nvidia", "geforce", "tesla"];

/// Returns the device of this name, under any toolchain. `known` holds the stores' targets. A bare
/// architecture matches every number of units.
pub(super) fn recorded_target(known: &[Target], name: &str) -> Result<Target> {
    let target = match stored_product(known, name)? {
        Some(product) => product,
        None => named_target(known, name)?,
    };
    if !is_gpu_name(&target.arch) && known.iter().all(|it| it.arch != target.arch) {
        return Err(Error::NoDevice(format!(
            "`{name}` is not cpu, gpu, hip:N, cuda:N or a recorded target (the stores have: {})",
            listed(known)
        )));
    }
    if !known.is_empty() && !known.iter().any(|it| target.is_same_device(it)) {
        log::warn!("the stores have no results for {name}, only for {}", listed(known));
    }
    let aliases = known.iter().filter(|it| it.arch != target.arch && is_called(&it.arch, name));
    for alias in aliases.map(|it| &it.arch).unique() {
        log::warn!(
            "some results are filed under `{alias}`: give that name as the device to see them"
        );
    }
    Ok(target)
}

/// Reads a name as it stands, so that the device need not be in a store yet.
pub(crate) fn named_target(known: &[Target], name: &str) -> Result<Target> {
    if let Some(stored) = known.iter().find(|it| it.device_name().eq_ignore_ascii_case(name)) {
        return Ok(stored.bare());
    }
    if let Some(stored) = known.iter().find(|it| it.arch.eq_ignore_ascii_case(name)) {
        return Ok(Target::new(&stored.arch, 0, ""));
    }
    let read = Target::products().find(|it| it.product.eq_ignore_ascii_case(name));
    let read = read.map_or_else(|| Target::from_device_name(name), |it| it.bare());
    // MIOpen writes the units in hexadecimal, which people take for decimal.
    let is_meant = |it: &Target| {
        it.bare() != read && name.eq_ignore_ascii_case(&format!("{}{}", it.arch, it.units))
    };
    let is_real = Target::products().any(|it| it.bare() == read);
    match known.iter().cloned().chain(Target::products()).find(is_meant).filter(|_| !is_real) {
        Some(Target { arch, units, .. }) => Err(Error::NoDevice(format!(
            "`{name}` would be a {arch} with {} compute units: write {arch}:{units} (the stores have: {})",
            read.units,
            listed(known)
        ))),
        None => Ok(read),
    }
}

/// Finds the one stored device whose product has this name. Files of vLLM and of Kernel Tuner give
/// a product in place of an architecture.
fn stored_product(known: &[Target], name: &str) -> Result<Option<Target>> {
    let is_exact = |it: &Target| {
        [&it.device_name(), &it.arch].iter().any(|known| known.eq_ignore_ascii_case(name))
    };
    if known.iter().any(is_exact) {
        return Ok(None);
    }
    let mut found = BTreeSet::new();
    let measured = known.iter().filter(|it| is_called(&it.product, name));
    found.extend(measured.map(|it| Target { product: it.product.clone(), ..it.bare() }));
    if found.is_empty() {
        let listed = Target::products().filter(|it| is_called(name, &it.product));
        found.extend(
            listed.map(|it| it.bare()).filter(|it| known.iter().any(|k| it.is_same_device(k))),
        );
    }
    if found.is_empty() {
        found.extend(known.iter().filter(|it| is_called(&it.arch, name)).map(Target::bare));
    }
    let full_name = |it: &Target| words(if it.product.is_empty() { &it.arch } else { &it.product });
    if found.iter().any(|it| full_name(it) == words(name)) {
        found.retain(|it| full_name(it) == words(name));
    }
    match found.len() {
        0 | 1 => Ok(found.pop_first()),
        _ => Err(Error::NoDevice(format!("`{name}` could be any of {}", join(found, ", ")))),
    }
}

/// Whether a product's name starts with the words of `name`, apart from brands and punctuation.
fn is_called(product: &str, name: &str) -> bool {
    let (words, wanted) = (words(product), words(name).concat());
    (1..=words.len()).any(|count| words[..count].concat() == wanted)
}

fn words(name: &str) -> Vec<String> {
    let words = name.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase);
    words.filter(|word| !word.is_empty() && !BRANDS.contains(&&**word)).collect()
}

/// Fails if the texts name none of the targets' toolchains, and lists those.
pub(crate) fn require_toolchain<'t>(
    targets: impl Iterator<Item = &'t Target> + Clone,
    texts: &[String],
) -> Result<()> {
    if texts.is_empty() || targets.clone().any(|it| it.is_named_by(texts)) {
        return Ok(());
    }
    let stored: BTreeSet<_> = targets.map(|it| &it.toolchain).filter(|it| !it.is_empty()).collect();
    let advice = match stored.is_empty() {
        true => "Their rows name none, so leave --toolchain out.".to_owned(),
        false => format!("They have:\n  {}", join(stored, "\n  ")),
    };
    Err(invalid!("the stores have no toolchain with `{}`. {advice}", texts.join("` and `")))
}

/// Names the targets' devices, each once.
pub(crate) fn listed(known: &[Target]) -> String {
    let devices: BTreeSet<_> = known.iter().map(Target::bare).collect();
    if devices.is_empty() {
        "none".to_owned()
    } else {
        join(devices.iter().map(Target::label), ", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn devices_have_the_names_that_people_use() {
        let made_on =
            |product: &str| Target { product: product.into(), ..Target::new("sm_90", 132, "x") };
        let known = [
            Target::new("gfx942", 304, "MIOpen"),
            Target::new("AMD_Instinct_MI355X", 0, ""),
            Target::new("NVIDIA_A100-SXM4-40GB", 0, ""),
            Target::new("NVIDIA_A100-SXM4-80GB", 0, ""),
            made_on("NVIDIA H100 80GB HBM3"),
            made_on("NVIDIA H200"),
        ];
        let found = |name| {
            recorded_target(&known, name).map_or_else(|it| it.to_string(), |it| it.to_string())
        };
        for name in ["gfx942130", "GFX942:304", "mi300x", "AMD Instinct MI325X"] {
            assert_eq!(found(name), "gfx942130", "{name}");
        }
        assert_eq!(found("gfx942:sramecc+:xnack-"), "gfx942");
        assert_eq!(found("MI250X"), "gfx90a6e");
        assert_eq!(found("MI355X"), "AMD_Instinct_MI355X");
        assert_eq!(found("h100"), "sm_90-132 (NVIDIA H100 80GB HBM3)");
        assert!(found("A100").contains("any of NVIDIA_A100-SXM4-40GB, NVIDIA_A100-SXM4-80GB"));
        assert!(found("gfx942304").contains("write gfx942:304"));
        assert!(found("gfx90a104").contains("write gfx90a:104"));
        for name in ["gfx942304", "H20", "MI3"] {
            assert!(found(name).contains("gfx942130 (gfx942:304, MI300X, MI325X)"), "{name}");
        }
    }
}
