//! MIOpen's file names, the only place that says what a database is for.
//!
//! `gfx942130.HIP.3_5_2_9d056e8.ufdb.txt` gives the toolchain `MIOpen HIP.3_5_2_9d056e8`. A system
//! file for HIP names no version, and gives none.

use std::cmp::Reverse;

use crate::Target;
use crate::record::Measurement;

const PREFIX: &str = "MIOpen ";
const BACKENDS: [&str; 2] = ["HIP", "OpenCL"];

/// The target that a file's name states. The architecture is empty if it states none.
pub(crate) fn target_of(name: &str) -> Target {
    let lower = name.to_ascii_lowercase();
    let Some(start) = lower.find("gfx") else { return Target::default() };
    let mut parts = lower[start..].split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut device = parts.next().unwrap_or_default();
    if lower.contains("_1.1.0.udb") {
        device = device.strip_suffix("_1").unwrap_or(device);
    }
    let device = ["_nosramecc", "_sramecc", "_xnack"]
        .into_iter()
        .fold(device.to_owned(), |device, flag| device.replace(flag, ""));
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
        _ => String::new(),
    };
    target
}

pub(super) fn device_of(name: &str) -> Option<Target> {
    Some(target_of(name)).filter(|target| !target.arch.is_empty())
}

fn version_of(text: &str) -> Vec<u32> {
    text.split('_').map_while(|number| number.parse().ok()).take(3).collect()
}

/// A toolchain's backend and version.
fn parts_of(target: &Target) -> (&str, Option<&str>) {
    let rest = target.toolchain.strip_prefix(PREFIX).unwrap_or(BACKENDS[0]);
    rest.split_once('.').map_or((rest, None), |(backend, version)| (backend, Some(version)))
}

/// Puts users' rows before the system's, as MIOpen reads them, and newer versions first.
pub(super) fn precedence(row: &Measurement) -> impl Ord + use<> {
    Reverse(parts_of(&row.target).1.map(version_of))
}

/// Names an export after the newest version in it.
#[derive(Default)]
pub(super) struct Namer(Option<Measurement>);

impl Namer {
    pub fn see(&mut self, row: &Measurement) {
        let is_newer =
            |known: &Measurement| known.target != row.target && precedence(row) < precedence(known);
        if self.0.as_ref().is_none_or(is_newer) {
            self.0 = Some(row.clone());
        }
    }

    /// The name of a system file with the ending `system`, in which `{}` is the backend, or of a
    /// user file with the ending `user`.
    pub fn name(&self, system: &str, user: Option<&str>) -> String {
        let target = self.0.as_ref().map(|row| row.target.clone()).unwrap_or_default();
        let device = target.device_name();
        match (parts_of(&target), user) {
            ((backend, Some(version)), Some(user)) => {
                format!("{device}.{backend}.{version}.{user}")
            }
            ((backend, _), _) => format!("{device}.{}", system.replace("{}", backend)),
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
            ("gfx906_nosramecc_60_1.1.0.udb", "gfx906", 60, ""),
            ("gfx803_36.OpenCL.fdb.txt", "gfx803", 36, "MIOpen OpenCL"),
            ("gfx942130.HIP.3_5_2_9d0-dirty.udb.txt", "gfx942", 304, "MIOpen HIP.3_5_2_9d0-dirty"),
            ("tuned.txt", "", 0, ""),
        ] {
            assert_eq!(target_of(name), Target::new(arch, units, toolchain), "{name}");
        }
    }
}
