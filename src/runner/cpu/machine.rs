//! Describes this machine's processor, and the memory that this process may use.

use std::fs::read_to_string;
use std::path::Path;

use itertools::join;

use crate::{Backend, Device, Target};

pub(super) fn device() -> Device {
    let model = model(&read_to_string("/proc/cpuinfo").unwrap_or_default());
    let arch = format!("cpu-{}-{}", slug(&model), vector_isa());
    // Times from an unoptimised build must not pass for those of an optimised one.
    let toolchain = if cfg!(debug_assertions) { "debug" } else { "release" };
    let mut device = Device::new(Backend::Cpu, Target::new(arch, threads() as u32, toolchain));
    device.name = model;
    device.memory = memory(Path::new("/")).total;
    device
}

/// The default size of rayon's global pool, on which the winner will run.
pub(super) fn threads() -> usize {
    let asked = std::env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
    asked.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from)
}

fn model(cpuinfo: &str) -> String {
    let field = |name: &str| {
        let mut fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    };
    // Arm processors give only a part number.
    let part = field("CPU part").map(|part| format!("{} {part}", std::env::consts::ARCH));
    field("model name").map(str::to_owned).or(part).unwrap_or_else(|| std::env::consts::ARCH.into())
}

fn slug(model: &str) -> String {
    let name = model.split('@').next().unwrap_or(model).to_ascii_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    join(words.filter(|word| !matches!(*word, "" | "r" | "tm" | "cpu" | "processor")), "-")
}

fn vector_isa() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512f") {
        return "avx512";
    } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        return "avx2";
    }
    if cfg!(target_arch = "aarch64") { "neon" } else { "portable" }
}

// For each version of cgroups: its folder, the files with the limit and the usage, and the prefix of
// the counts of cached pages.
const CGROUP_V1: [&str; 4] =
    ["sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"];
const CGROUP_V2: [&str; 4] = ["sys/fs/cgroup", "memory.max", "memory.current", ""];

/// Sizes in bytes. Each is `u64::MAX` if the system does not report it.
#[derive(Debug, PartialEq)]
struct MemorySizes {
    total: u64,
    free: u64,
}

/// The bytes that can be touched now without swapping or being killed.
pub(super) fn free_memory() -> u64 {
    memory(Path::new("/")).free
}

fn memory(root: &Path) -> MemorySizes {
    let read = |path: &Path| read_to_string(path).unwrap_or_default();
    let meminfo = read(&root.join("proc/meminfo"));
    let bytes = |name| number_after(&meminfo, name).map_or(u64::MAX, |kib| kib << 10);
    let mut memory = MemorySizes { total: bytes("MemTotal:"), free: bytes("MemAvailable:") };

    for line in read(&root.join("proc/self/cgroup")).lines() {
        let ([mount, limit, usage, cache], group) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", group] => (CGROUP_V2, group),
            [_, "memory", group] => (CGROUP_V1, group),
            _ => continue,
        };
        // The limit of every enclosing cgroup applies too.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let file = |name| read(&root.join(mount).join(group).join(name));
            let Ok(limit) = file(limit).trim().parse::<u64>() else { continue };
            let stat = file("memory.stat");
            let cached = ["active_file", "inactive_file"]
                .map(|name| number_after(&stat, &format!("{cache}{name}")));
            let usage: u64 = file(usage).trim().parse().unwrap_or(0);
            let used = usage.saturating_sub(cached.iter().flatten().sum());
            memory.total = memory.total.min(limit);
            memory.free = memory.free.min(limit.saturating_sub(used));
        }
    }
    memory
}

fn number_after(text: &str, name: &str) -> Option<u64> {
    text.split_whitespace().skip_while(|word| *word != name).nth(1)?.parse().ok()
}

#[cfg(feature = "fuzzing")]
pub(crate) fn fuzz(text: &str) {
    _ = (slug(&model(text)), number_after(text, "MemAvailable:"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_becomes_a_slug() {
        let cpuinfo = "model\t: 85\nmodel name\t: Intel(R) Core(TM) i7-8550U CPU @ 1.80GHz\n";
        assert_eq!(slug(&model(cpuinfo)), "intel-core-i7-8550u");
        let target = device().target;
        assert_eq!(Target::from_device_name(&target.device_name()).arch, target.arch);
    }

    #[test]
    fn the_tightest_control_group_bounds_memory() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        assert_eq!(memory(root.path()), MemorySizes { total: u64::MAX, free: u64::MAX });
        write("proc/meminfo", "MemTotal: 8 kB\nMemFree: 1 kB\nMemAvailable: 4 kB\n");
        assert_eq!(memory(root.path()), MemorySizes { total: 8192, free: 4096 });

        write("proc/self/cgroup", "4:memory:/job\n0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "3000\n");
        write("sys/fs/cgroup/job/memory.current", "1000\n");
        write("sys/fs/cgroup/job/memory.stat", "inactive_file 300\nactive_file 100\n");
        assert_eq!(memory(root.path()), MemorySizes { total: 3000, free: 2400 });

        write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "2000\n");
        write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "500\n");
        assert_eq!(memory(root.path()), MemorySizes { total: 2000, free: 1500 });
    }
}
