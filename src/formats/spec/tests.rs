use std::fs;

use super::*;
use crate::Config;

const SPEC: &str = r#"source = "scale.hip"
kernel = "scale"
grid = ["ceil(n / BLOCK)"]
block = ["BLOCK"]
arguments = [
    { name = "x", type = "float", size = "n", access = "inout" },
    { name = "n", type = "int", value = "n" },
]
restrictions = [
    "BLOCK <= n",
    "STEP < 4",
]
problems = [{ n = 100 }]
[parameters]
BLOCK = [32, 64, 128]
STEP = [1, 2]
"#;
const SOURCE: &str = "__global__ void scale(float* x, int n) {}";
const T1: &str = include_str!("../../../tests/fixtures/t1/blur.json");

/// Reads `text` as the file `spec`, beside the sources. A message loses the folder's path.
fn read_beside(source: &str, text: impl AsRef<[u8]>) -> Result<KernelSpec, String> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("scale.hip"), source).unwrap();
    fs::write(dir.path().join("blur.cu"), source).unwrap();
    fs::write(dir.path().join("spec"), text).unwrap();
    let folder = format!("{}/", dir.path().display());
    KernelSpec::open(dir.path().join("spec")).map_err(|it| it.to_string().replace(&folder, ""))
}

#[track_caller]
fn edited(text: &str, old: &str, new: &str) -> Result<KernelSpec, String> {
    assert!(text.contains(old), "{old}");
    read_beside(SOURCE, text.replacen(old, new, 1))
}

/// Each case is an edit, and the start of its message.
#[track_caller]
fn assert_refused(text: &str, cases: &[(&str, &str, &str)]) {
    let misses = cases.iter().filter_map(|(old, new, start)| match edited(text, old, new) {
        Err(message) if message.starts_with(start) => None,
        other => Some(format!("{new}: {other:?}")),
    });
    assert_eq!(misses.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_wrong_expression_is_pointed_at() {
    let nested = format!("{}STEP{}", "(".repeat(33), ")".repeat(33));
    assert_refused(
        SPEC,
        &[
            (
                "STEP < 4",
                "2 < step",
                "spec:11: restrictions: unknown name `step` at column 5 of `2 < step`; the names \
                 are: n, BLOCK, STEP, device_",
            ),
            (
                "STEP < 4",
                "n % (STEP - 2) == 0",
                "spec:11: restrictions: division by zero at column 3 of `n % (STEP - 2) == 0`, \
                 with n = 100, STEP = 2",
            ),
            ("n / BLOCK", "n / (64 - BLOCK)", "spec:3: grid: division by zero at column 8"),
            ("ceil(n / BLOCK)", "n / BLOCK", "spec:3: grid: 3.125 is not a whole number"),
            (
                "STEP < 4",
                "BLOCK * STEP > 128",
                "spec:11: restrictions: the space is empty: restriction `BLOCK * STEP > 128`",
            ),
            (
                "{ n = 100 }",
                "{ n = 100 }, { n = 8 }",
                "spec:10: restrictions: the space is empty: restriction `BLOCK <= n` leaves no \
                 config, for scale:n=8",
            ),
            ("STEP < 4", &nested, "spec:11: restrictions: nesting deeper than the limit of 32"),
            ("size = \"n\"", "size = \"n * STEP\"", "spec:6: size: `n * STEP` depends on the"),
            ("value = \"n\"", "value = \"n << 40\"", "spec:7: value: 109951162777600 is outside"),
        ],
    );
}

#[test]
fn a_wrong_key_or_value_is_pointed_at() {
    let deep = format!("STEP = {}1{}", "[".repeat(100_000), "]".repeat(100_000));
    assert_refused(
        SPEC,
        &[
            ("restrictions", "restriction", "spec:9: restriction: unknown key; the keys here"),
            ("block = [\"BLOCK\"]", "", "spec: `block` is missing"),
            ("scale.hip", "absent.hip", "spec:1: source: cannot read absent.hip"),
            ("\"float\"", "\"real\"", "spec:6: type: unknown type `real`"),
            (
                "\"inout\"",
                "\"both\"",
                "spec:6: access: it must be in, out, inout, scratch or constant",
            ),
            ("\"inout\"", "\"in\"", "spec:5: arguments: none has the access `out` or `inout`"),
            ("name = \"n\"", "name = \"x\"", "spec:7: arguments: two arguments are named `x`"),
            ("[1, 2]", "[]", "spec:16: STEP: it has no values"),
            ("STEP = [1, 2]", "n = [1]", "spec:16: n: the name `n` is taken"),
            ("STEP = [1, 2]", "STEP = [1]\n[default]\nSTEP = 3", "spec:18: STEP: 3 is not among"),
            ("{ n = 100 }", "{ n = 100 }, { m = 1 }", "spec:13: problems: `scale:m=1` has other"),
            ("problems", "include = ['gone']\nproblems", "spec:13: include: there is no folder"),
            ("problems", "reference.files.x = 'x.npy'\nproblems", "spec:13: x: x.npy: "),
            ("problems", "tolerance.relative = -1\nproblems", "spec:13: relative: it must be"),
            ("kernel = \"scale\"", "kernel = scale", "spec:2: "),
            ("STEP = [1, 2]", &deep, "spec:16: "),
        ],
    );
}

#[test]
fn a_wrong_t1_file_is_pointed_at() {
    assert_refused(
        T1,
        &[
            ("tile == 1", "tiles == 1", "spec: ConfigurationSpace.Conditions[0].Expression: unkn"),
            ("\"CUDA\"", "\"OpenCL\"", "spec: KernelSpecification.Language: finddb runs HIP and"),
            ("\"KernelFile\"", "\"File\"", "spec: KernelSpecification: `KernelFile` is missing"),
            ("\"[3]\"", "\"[3\"", "spec: ConfigurationSpace.TuningParameters[2].Values: expected"),
        ],
    );
}

#[test]
fn a_problem_size_is_a_field_however_it_is_written() {
    for size in ["[100]", "100", "[100.0]", "[\"100\"]"] {
        let spec = edited(T1, "[100]", size).unwrap();
        assert_eq!(spec.problems()[0].key(), "blur:problem_size_x=100");
    }
}

#[test]
fn only_what_can_change_a_time_or_a_verdict_changes_the_version() {
    let version = |spec: Result<KernelSpec, String>| spec.unwrap().0.version;
    let original = version(read_beside(SOURCE, SPEC));
    for (old, new, changes) in [
        ("kernel = ", "# A comment.\nkernel   =   ", false),
        ("{ n = 100 }", "{ n = 100 }, { n = 200 }", false),
        ("STEP < 4", "STEP < 2", false),
        ("[1, 2]", "[1, 2, 3]", false),
        // The default config is the first witness.
        ("[1, 2]", "[2, 1]", true),
        ("STEP < 4", "STEP > 1", true),
        ("ceil(n / BLOCK)", "n", true),
        ("problems", "options = ['-ffast-math']\nproblems", true),
        ("problems", "tolerance.absolute = 1\nproblems", true),
    ] {
        assert_eq!(version(edited(SPEC, old, new)) != original, changes, "{new}");
    }
    assert_ne!(version(read_beside(&SOURCE.replace("{}", "{ *x = 0; }"), SPEC)), original);
    let from_windows = format!("\u{feff}{}", SPEC.replace('\n', "\r\n"));
    assert_eq!(version(read_beside(SOURCE, from_windows)), original);
}

#[test]
fn no_damage_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for text in [SPEC, T1].repeat(400) {
        let mut damaged = text.as_bytes().to_vec();
        let at = random.usize(..damaged.len());
        let end = damaged.len().min(at + random.usize(..3));
        damaged.splice(at..end, random.choice(b"0019-.,\"[]{}<n \n\xff").copied());
        match read_beside(SOURCE, damaged) {
            Ok(_) => accepted += 1,
            Err(message) => assert!(message.starts_with("spec"), "{message}"),
        }
    }
    assert!((20..700).contains(&accepted), "{accepted}");
}

#[test]
fn a_built_spec_has_the_fingerprint_of_the_same_spec_in_a_file() {
    let dir = tempfile::tempdir().unwrap();
    let keys = "\"kernel.hip\"\nshared_memory = 0\noptions = []\nreference = \"default\"";
    fs::write(dir.path().join("kernel.hip"), SOURCE).unwrap();
    fs::write(dir.path().join("spec"), SPEC.replace("\"scale.hip\"", keys)).unwrap();
    let read = KernelSpec::open(dir.path().join("spec")).unwrap();
    let builder = KernelSpec::builder("scale", SOURCE)
        .problem(&Config::new([("n", 100)]))
        .parameter("BLOCK", [32, 64, 128])
        .parameter("STEP", [1, 2])
        .buffer("x", "float", "n", crate::Role::InOut, None)
        .value("n", "int", "n")
        .block(["BLOCK"]);
    let built = builder.clone().grid(["ceil(n / BLOCK)"]).build().unwrap();
    assert_eq!((built.0.version, built.problems()), (read.0.version, read.problems()));
    assert_eq!(builder.build().unwrap_err().to_string(), "grid: give 1 to 3 extents");
}

#[test]
fn a_spec_from_text_has_the_fingerprint_of_its_files() {
    let fingerprint = |spec: KernelSpec| spec.solvers().iter().next().unwrap().fingerprint();
    let from_text = KernelSpec::from_toml(&SPEC.replace('\n', "\r\n"), Some(SOURCE));
    assert_eq!(fingerprint(from_text.unwrap()), fingerprint(read_beside(SOURCE, SPEC).unwrap()));
}
