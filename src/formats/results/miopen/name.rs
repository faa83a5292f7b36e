//! MIOpen's file names, the only place that says what a database is for.
//!
//! `gfx942130.HIP.3_5_2_9d056e8.ufdb.txt` gives the toolchain `MIOpen HIP.3_5_2_9d056e8`. A system
//! file for HIP names no version, and gives none. Features after the architecture, as in
//! `gfx90a_xnack68`, end the toolchain: `MIOpen HIP.3_5_2_9d056e8 xnack`.

use std::cmp::Reverse;

use crate::Target;
use crate::formats::results::output::Output;
use crate::record::Measurement;

const PREFIX: &str = "MIOpen ";
const BACKENDS: [&str; 2] = ["HIP", "OpenCL"];
/// The target's features, in the order in which a name has them.
const FEATURES: [&str; 3] = ["nosramecc", "sramecc", "xnack"];
/// The database of fused operations, which a name states before its ending and not as a prefix.
const FUSION: &str = "fusion";

/// The target that a file's name states. The architecture is empty if it states none.
pub(crate) fn target_of(name: &str) -> Target {
    let lower = name.to_ascii_lowercase();
    let Some(start) = lower.find("gfx") else { return Target::default() };
    let mut parts = lower[start..].split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut device = parts.next().unwrap_or_default();
    if lower.contains("_1.1.0.udb") {
        device = device.strip_suffix("_1").unwrap_or(device);
    }
    let features = FEATURES.into_iter().filter(|it| device.contains(&format!("_{it}")));
    let features: Vec<_> = features.collect();
    let device =
        features.iter().fold(device.to_owned(), |all, it| all.replace(&format!("_{it}"), ""));
    let mut target = Target::from_device_name(&device);
    if target.arch.contains('_') {
        // Words follow the device, as in `gfx906_60_old`.
        let shorter =
            device.rmatch_indices('_').map(|(at, _)| Target::from_device_name(&device[..at]));
        target = { shorter }.find(|it| !it.arch.contains('_')).unwrap_or(target);
    }
    let backend =
        parts.next().and_then(|part| BACKENDS.iter().find(|it| it.eq_ignore_ascii_case(part)));
    let version = lower[start..].split('.').nth(2).filter(|part| version_of(part).len() >= 3);
    target.toolchain = match (backend, version) {
        (Some(backend), Some(version)) => format!("{PREFIX}{backend}.{version}"),
        (Some(&"OpenCL"), None) => format!("{PREFIX}OpenCL"),
        _ if !features.is_empty() => format!("{PREFIX}{}", BACKENDS[0]),
        _ => String::new(),
    };
    target.toolchain.extend(features.iter().flat_map(|it| [" ", it]));
    target
}

/// Returns the operation that a file is for, if its name states one: `batchnorm_gfx942130...`.
pub(super) fn database_of(name: &str) -> Option<String> {
    let lower = name.to_ascii_lowercase();
    if lower.contains(&format!(".{FUSION}.")) {
        return Some(FUSION.to_owned());
    }
    let (before, _) = lower.split_once("_gfx")?;
    let word = before.rsplit(|c: char| !c.is_ascii_alphanumeric()).next()?;
    word.starts_with(|c: char| c.is_ascii_alphabetic()).then(|| word.to_owned())
}

fn version_of(text: &str) -> Vec<u32> {
    text.split('_').map_while(|number| number.parse().ok()).take(3).collect()
}

/// A toolchain's backend and version.
fn parts_of(target: &Target) -> (&str, Option<&str>) {
    let rest = target.toolchain.strip_prefix(PREFIX).unwrap_or(BACKENDS[0]);
    let rest = rest.split(' ').next().unwrap_or(rest);
    rest.split_once('.').map_or((rest, None), |(backend, version)| (backend, Some(version)))
}

fn features_of(target: &Target) -> String {
    let words = target.toolchain.strip_prefix(PREFIX).unwrap_or_default().split(' ');
    words.filter(|word| FEATURES.contains(word)).flat_map(|word| ["_", word]).collect()
}

/// Puts users' rows before the system's, as MIOpen reads them, and newer versions first.
pub(super) fn precedence(row: &Measurement) -> impl Ord + use<> {
    Reverse(parts_of(&row.target).1.map(version_of))
}

/// Names an export after the newest version in it.
#[derive(Default)]
pub(super) struct Namer {
    newest: Option<Measurement>,
    database: String,
    has_mixed_features: bool,
}

impl Namer {
    pub fn see(&mut self, problem: &str, row: &Measurement) {
        let Some(known) = &self.newest else {
            self.database = super::database_of(problem).to_owned();
            self.newest = Some(row.clone());
            return;
        };
        if known.target != row.target {
            self.has_mixed_features |= features_of(&known.target) != features_of(&row.target);
            if precedence(row) < precedence(known) {
                self.newest = Some(row.clone());
            }
        }
    }

    pub fn is_for_convolutions(&self) -> bool {
        self.database.is_empty()
    }

    /// Returns the name of a system file with the ending `system`, in which `{}` is the backend, or
    /// of a user file with the ending `user`.
    pub fn name(&self, system: &str, user: Option<&str>, out: &mut Output) -> String {
        out.summary.is_name_fixed = true;
        if self.has_mixed_features {
            out.remark("file of rows with and without xnack or sramecc, named for one of the two");
        }
        let target = self.newest.as_ref().map(|row| row.target.clone()).unwrap_or_default();
        let arch = format!("{}{}", target.arch, features_of(&target));
        let device = target.device_name().replacen(&target.arch, &arch, 1);
        let name = match (parts_of(&target), user) {
            ((backend, Some(version)), Some(user)) => {
                format!("{device}.{backend}.{version}.{user}")
            }
            ((backend, _), _) => format!("{device}.{}", system.replace("{}", backend)),
        };
        match &*self.database {
            "" => name,
            FUSION => {
                let ending = name.rmatch_indices('.').nth(1).map_or(name.len(), |(at, _)| at);
                format!("{}.{FUSION}{}", &name[..ending], &name[ending..])
            }
            database => format!("{database}_{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_give_targets() {
        for (name, arch, units, toolchain) in [
            ("gfx90a68.HIP.fdb.txt.bz2", "gfx90a", 104, ""),
            ("Copy of GFX906_60 (2).db", "gfx906", 60, ""),
            ("gfx906_60_old.db", "gfx906", 60, ""),
            ("gfx906_nosramecc_60_1.1.0.udb", "gfx906", 60, "MIOpen HIP nosramecc"),
            ("gfx90a_xnack68.HIP.3_5_2_a.udb.txt", "gfx90a", 104, "MIOpen HIP.3_5_2_a xnack"),
            ("gfx803_36.OpenCL.fdb.txt", "gfx803", 36, "MIOpen OpenCL"),
            ("gfx942130.HIP.3_5_2_9d0-dirty.udb.txt", "gfx942", 304, "MIOpen HIP.3_5_2_9d0-dirty"),
            ("tuned.txt", "", 0, ""),
        ] {
            assert_eq!(target_of(name), Target::new(arch, units, toolchain), "{name}");
        }
    }
}
