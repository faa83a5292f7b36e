//! The examples in the README and in `docs/`. A page's commands run in order, in a folder that has
//! `examples/`, the samples, and the files that the page shows.

mod links;
mod pages;

use std::fs;
use std::path::Path;
use std::process::Command;

use pages::{pages, read, split};

use crate::formats::with_samples;
use crate::kernels::Emulated;
use crate::support::{Ended, Sandbox, project_file};

/// The commands that do not run here, by how they start.
const NOT_RUN: [(&str, &str); 10] = [
    ("cargo test", "it would run these tests again; .ci/run does, but for those that need a GPU"),
    ("export FINDDB_TEST_", "it sets up `cargo test`"),
    ("HIP_PATH=/usr cargo ", "it takes a build of its own, which .ci/run makes and tests"),
    ("cargo install ", ".ci/install.sh installs from the crate and from git"),
    ("pip install ", ".ci/install.sh installs from a wheel and from git"),
    ("finddb run ", "it needs the Python package, with which .ci/python.sh follows a walk-through"),
    ("python examples/moe/", "it needs a GPU; .ci/python.sh runs a small layer without one"),
    ("bindings/c/install.sh ", ".ci/c.sh runs it"),
    ("cmake -S examples/c ", ".ci/c.sh runs it"),
    ("finddb tune tunableop_untuned0.csv --only-solver ", "it needs AMD's libraries"),
];
/// Its commands take minutes, and a quiet machine or a real GPU.
const BENCHMARKS: &str = "docs/benchmarks.md";
/// The README's command runs with the build at hand, and for less time.
const QUICKER: [(&str, &str); 2] =
    [("cargo run --release --", "finddb"), ("--budget 45s", "--budget 1s")];

/// Run on the emulated GPU, below.
const KERNELS: &str = "docs/tuning/kernels.md";
/// Run on Slurm, in `campaign::slurm`.
const CLUSTERS: &str = "docs/clusters.md";
/// CI runs these with `tests/walkthrough.py`, against the installed C library or Python package.
const WALKTHROUGHS: &str = "docs/walkthroughs/";

fn is_run(command: &str) -> bool {
    !NOT_RUN.iter().any(|(start, _)| command.starts_with(start))
}

/// Writes the files that a page shows and runs its commands, with `finddb` standing for that one.
pub fn run_examples(page: &str, finddb: &Command) -> Ended {
    let folder = finddb.get_current_dir().unwrap();
    let mut script = String::new();
    for block in split(page).1 {
        if let Some(name) = block.file_name() {
            fs::write(folder.join(name), &block.text).unwrap();
        }
        script.extend(block.commands().filter(|line| is_run(line)).flat_map(|line| [line, "\n"]));
    }
    let script = QUICKER.iter().fold(script, |script, (slow, quick)| script.replace(slow, quick));
    let script = format!("set -euxo pipefail\nfinddb() {{ \"$0\" \"$@\"; }}\n{script}");
    let mut bash = Command::new("bash");
    bash.args(["-c", &script]).arg(finddb.get_program()).current_dir(folder).env_clear();
    bash.envs(finddb.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ended::from(bash.output().unwrap()).expect(0)
}

/// A table for `replay`, in which `best` is the fastest tile.
fn recorded_times(best: u32) -> String {
    let configs = (1..=16u32).flat_map(|tile| (1..=4).map(move |unroll| (tile, unroll)));
    let row =
        |(tile, unroll): (u32, u32)| format!("{tile},{unroll},{}\n", tile.abs_diff(best) + unroll);
    format!("TILE,UNROLL,time_ms\n{}", configs.map(row).collect::<String>())
}

#[test]
fn the_commands_of_every_page_run() {
    for (path, page) in pages() {
        if [BENCHMARKS, KERNELS, CLUSTERS, WALKTHROUGHS].iter().any(|it| path.starts_with(it)) {
            continue;
        }
        let sandbox = with_samples();
        std::os::unix::fs::symlink(project_file("examples"), sandbox.path("examples")).unwrap();
        sandbox.write("times.csv", recorded_times(6));
        sandbox.write("other_gpu.csv", recorded_times(8));
        let printed = run_examples(&page, &sandbox.command(&[""; 0])).stdout;
        let expected = match path.as_str() {
            "README.md" => "23 of 23 problems answered",
            "docs/tuning/gemm.md" => "3 of 3 problems answered",
            "docs/tuning/programs.md" => "2 of 2 problems answered",
            "docs/tuning/search.md" => " predicted ",
            "docs/store.md" => " system ",
            _ => continue,
        };
        assert!(printed.contains(expected), "{path}: `{expected}` is not in:\n{printed}");
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn the_kernel_is_tuned_on_the_emulated_gpu() {
    let gpu = Emulated::new();
    let printed = run_examples(&read(KERNELS), &gpu.command(&[])).stdout;
    assert!(printed.contains("2 of 2 problems answered"), "{printed}");
}

/// As a doctest, it would write to the store of whoever runs the tests.
#[test]
#[ignore = "needs the examples that a plain `cargo test` builds"]
fn the_readmes_program_measures_and_then_remembers() {
    let sandbox = Sandbox::new();
    let program = Path::new(env!("CARGO_BIN_EXE_finddb")).with_file_name("examples/embed");
    for source in ["(measured)\n", "(user)\n"] {
        let mut command = Command::new(&program);
        command.env_clear().env("HOME", sandbox.path("")).env("FINDDB_DEVICE", "cpu");
        let printed = Ended::from(command.output().unwrap()).expect(0).stdout;
        assert!(printed.ends_with(source), "{printed}");
    }
}

#[test]
fn no_block_escapes_the_tests() {
    let (library, example) = (read("src/lib.rs"), read("examples/embed.rs"));
    let scripts = read(".ci/c.sh") + &read(".ci/python.sh");
    let mut commands = Vec::new();
    for (path, page) in pages() {
        let is_walkthrough = path.starts_with(WALKTHROUGHS);
        assert!(!is_walkthrough || scripts.contains(&path), "CI does not follow {path}");
        for block in split(&page).1 {
            commands.extend(block.commands().map(str::to_owned));
            let is_covered = match block.language.as_str() {
                "sh" if is_walkthrough => block.commands().all(|line| !is_run(line)),
                "console" => is_walkthrough,
                "cpp" | "python" if is_walkthrough => true,
                "sh" | "text" => true,
                "rust" => library.contains(&format!("doc = include_str!(\"../{path}\")")),
                "rust,no_run" => example.split_once("\n\n").unwrap().1 == block.text,
                // python/tests runs that page.
                "python" => path == "docs/python.md",
                // .ci/c.sh compiles and runs that page's.
                "cpp" if path == "docs/c.md" => true,
                _ => block.file_name().is_some(),
            };
            assert!(is_covered, "nothing runs this block of {path}:\n{}", block.text);
        }
    }
    for (start, reason) in NOT_RUN {
        let is_used = commands.iter().any(|command| command.starts_with(start));
        assert!(is_used, "no page has `{start}` any more, which is left out as {reason}");
    }
}
