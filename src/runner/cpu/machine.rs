//! Describes this machine's processor, and the memory that this process may use.

use std::fs::{File, read_to_string};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use itertools::join;

use crate::{Backend, Device, Target};

pub(super) fn device() -> Device {
    // The first core is enough, and the kernel takes long to describe them all.
    let lines = File::open("/proc/cpuinfo").into_iter().flat_map(|it| BufReader::new(it).lines());
    let model = model(&join(lines.map_while(Result::ok).take_while(|it| !it.is_empty()), "\n"));
    let arch = format!("cpu-{}-{}", slug(&model), vector_isa());
    // Times from an unoptimised build must not pass for those of an optimised one.
    let toolchain = if cfg!(debug_assertions) { "debug" } else { "release" };
    let mut device = Device::new(Backend::Cpu, Target::new(arch, threads() as u32, toolchain));
    device.name = model;
    let system = rustix::system::sysinfo();
    let installed = system.totalram as usize as u64 * u64::from(system.mem_unit);
    device.memory = cgroups(Path::new("/")).iter().map(|it| it.limit).fold(installed, u64::min);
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

/// A control group that limits this process's memory.
struct Cgroup {
    limit: u64,
    folder: PathBuf,
    version: [&'static str; 4],
}

/// The bytes that can be touched now without swapping or being killed, or `u64::MAX` if the system
/// does not tell.
pub(super) fn free_memory() -> u64 {
    free_memory_under(Path::new("/"))
}

fn free_memory_under(root: &Path) -> u64 {
    let available = number_after(&read(root.join("proc/meminfo")), "MemAvailable:");
    let rooms = cgroups(root).into_iter().map(|Cgroup { limit, folder, version }| {
        let ([.., usage, cache], stat) = (version, read(folder.join("memory.stat")));
        let cached = ["active_file", "inactive_file"]
            .map(|name| number_after(&stat, &format!("{cache}{name}")));
        let usage: u64 = read(folder.join(usage)).trim().parse().unwrap_or(0);
        limit.saturating_sub(usage.saturating_sub(cached.iter().flatten().sum()))
    });
    rooms.fold(available.map_or(u64::MAX, |kib| kib << 10), u64::min)
}

fn cgroups(root: &Path) -> Vec<Cgroup> {
    let mut cgroups = Vec::new();
    for line in read(root.join("proc/self/cgroup")).lines() {
        let (version @ [mount, limit, ..], group) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", group] => (CGROUP_V2, group),
            [_, "memory", group] => (CGROUP_V1, group),
            _ => continue,
        };
        // The limit of every enclosing cgroup applies too.
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = root.join(mount).join(group);
            let limit = read(folder.join(limit)).trim().parse();
            cgroups.extend(limit.map(|limit| Cgroup { limit, folder, version }));
        }
    }
    cgroups
}

fn read(path: PathBuf) -> String {
    read_to_string(path).unwrap_or_default()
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
    fn the_device_has_the_model_and_the_memory_that_the_whole_files_give() {
        let installed = number_after(&read("/proc/meminfo".into()), "MemTotal:").unwrap() << 10;
        let limits = cgroups(Path::new("/")).into_iter().map(|it| it.limit);
        assert_eq!(device().memory, limits.fold(installed, u64::min));
        assert_eq!(device().name, model(&read("/proc/cpuinfo".into())));
    }

    #[test]
    fn the_tightest_control_group_bounds_memory() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let limits = || Vec::from_iter(cgroups(root.path()).iter().map(|it| it.limit));
        let memory = || (limits(), free_memory_under(root.path()));
        assert_eq!(memory(), (vec![], u64::MAX));
        write("proc/meminfo", "MemTotal: 8 kB\nMemFree: 1 kB\nMemAvailable: 4 kB\n");
        assert_eq!(memory(), (vec![], 4096));

        write("proc/self/cgroup", "4:memory:/job\n0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "3000\n");
        write("sys/fs/cgroup/job/memory.current", "1000\n");
        write("sys/fs/cgroup/job/memory.stat", "inactive_file 300\nactive_file 100\n");
        assert_eq!(memory(), (vec![3000], 2400));

        write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "2000\n");
        write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "500\n");
        assert_eq!(memory(), (vec![2000, 3000], 1500));
    }
}
