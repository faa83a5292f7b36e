//! Users' own kernels, on the emulated GPU.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::mock_hip::MockHip;
use crate::support::{Ended, Sandbox, project_file, shared};

/// The command on an emulated GPU, in a folder of its own.
pub struct Emulated {
    pub sandbox: Sandbox,
    pub device: MockHip,
}

impl Emulated {
    pub fn new() -> Self {
        Self { sandbox: Sandbox::new(), device: MockHip::default() }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.sandbox.command(arguments);
        command.envs(self.device.env()).env("FINDDB_DEVICE", "gpu");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ended {
        self.command(arguments).output().unwrap().into()
    }

    /// Tunes `kernel.toml`, and gives its one answer and the warnings.
    #[track_caller]
    fn tune(&self) -> (Value, String) {
        let ended = self.run(&["tune", "kernel.toml", "--json"]).expect(0);
        (ended.lines().remove(0), ended.stderr)
    }

    fn count_calls(&self, sign: &str) -> usize {
        self.device.calls().iter().filter(|call| call.contains(sign)).count()
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}

fn npy(values: &[f64]) -> Vec<u8> {
    let shape = values.len();
    let header = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({shape},), }}\n");
    let data: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes(), &data].concat()
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn the_example_is_tuned_and_then_found() {
    let gpu = Emulated::new();
    let spec = fs::read_to_string(project_file("examples/softmax/kernel.toml")).unwrap();
    let small = spec.replace("4096, columns = 1000", "5, columns = 70").replace("32000", "33");
    gpu.sandbox.write("kernel.toml", small);
    let source = fs::read(project_file("examples/softmax/softmax.hip")).unwrap();
    gpu.sandbox.write("softmax.hip", source);

    let keys = gpu.run(&["problems", "kernel.toml"]).expect(0).stdout;
    assert_eq!(keys, "softmax:columns=70,rows=5\nsoftmax:columns=33,rows=64\n");
    let tuned = gpu.run(&["tune", "kernel.toml", "--json", "--evals", "4", "-q"]).expect(0);
    assert_eq!(tuned.stderr, "");
    let other = "softmax:columns=20,rows=3";
    let found = gpu.run(&["find", "kernel.toml", other, "--json"]).expect(0).lines();
    for (tuned, found) in tuned.lines().iter().zip(&found) {
        assert_eq!((&tuned["measured"], &tuned["checked"]), (&json!(4), &json!(true)));
        assert_eq!((&found["config"], &found["source"]), (&tuned["config"], &json!("user")));
    }
    assert_eq!((&found[2]["problem"], &found[2]["source"]), (&json!(other), &json!("measured")));
}

const SCALE: &str = r#"
    source = "scale.cu"
    kernel = "scale"
    grid = 1
    block = 4
    arguments = [
        { name = "x", type = "float", size = 4, access = "inout", file = "x.npy" },
        { name = "order", type = "int", size = 4, range = [0, 3] },
        { name = "factor", type = "float", size = 1, fill = 2.5 },
    ]
    parameters = { SKIP = [1, 0] }
    reference.files.x = "right.npy"
"#;

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn files_give_the_inputs_and_the_answer_and_every_run_starts_from_them() {
    let gpu = Emulated::new();
    gpu.sandbox.write("kernel.toml", SCALE);
    gpu.sandbox.write("x.npy", npy(&[1.0, 2.0, 3.0, 4.0]));
    gpu.sandbox.write("right.npy", npy(&[2.5, 5.0, 7.5, 10.0]));
    gpu.sandbox.write(
        "scale.cu",
        "__global__ void scale(float* x, const int* order, const float* factor) {
            const int at = threadIdx.x;
            if (x[at] != at + 1 || order[at] < 0 || order[at] > 3) __builtin_trap();
            if (at >= SKIP) x[at] *= *factor;
        }",
    );
    let (answer, warnings) = gpu.tune();
    assert_eq!((&answer["config"], &answer["checked"]), (&json!("SKIP=0"), &json!(true)));
    assert_has(&warnings, "SKIP=1: wrong: element 0 of `x` is 1.0, the reference has 2.5");
    assert!(gpu.count_calls("scale grid=") > 5);

    gpu.sandbox.write("right.npy", npy(&[1.0, 5.0, 7.5, 10.0]));
    assert_eq!(gpu.tune().0["config"], "SKIP=1");
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn launches_share_scratch_memory_and_templates_are_instantiated() {
    let gpu = Emulated::new();
    gpu.sandbox.write(
        "kernel.toml",
        r#"
        name = "sum"
        source = "sum.hip"
        block = 1
        problems = [{ n = 10, T = "double" }]
        parameters = { PARTS = [2, 4, 5] }
        arguments = [
            { name = "total", type = "{T}", size = 1, access = "out" },
            { name = "x", type = "{T}", size = "n" },
            { name = "sums", type = "{T}", size = "PARTS", access = "scratch" },
            { name = "each", type = "int", value = "n // PARTS" },
            { name = "parts", type = "int", value = "PARTS" },
        ]
        [[launches]]
        kernel = "ops::add<T>"
        grid = "PARTS"
        arguments = ["sums", "x", "each"]
        [[launches]]
        kernel = "ops::add<T>"
        grid = 1
        arguments = ["total", "sums", "parts"]
        "#,
    );
    gpu.sandbox.write(
        "sum.hip",
        "namespace ops { template <class T> __global__ void add(T* to, const T* from, int count) {
            to[blockIdx.x] = 0;
            for (int at = 0; at < count; ++at) to[blockIdx.x] += from[blockIdx.x * count + at];
            emulated_delay(count * count);
        } }",
    );
    let (answer, warnings) = gpu.tune();
    assert_eq!((&answer["problem"], &answer["measured"]), (&json!("sum:T=double,n=10"), &json!(3)));
    assert_has(&warnings, "PARTS=4: wrong: element 0 of `total`");
    // Two blocks of 25 ms and one of 4, against five of 4 and one of 25.
    assert_eq!((&answer["config"], &answer["workspace"]), (&json!("PARTS=5"), &json!(40)));
    assert_eq!(answer["time_ms"], 45.0);
}

const FILL: &str = r#"
    kernel = "fill"
    grid = 1
    block = 1
    arguments = [{ name = "y", type = "int", size = 1, access = "out" }]
    parameters = { WAY = [0, 1] }
"#;

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_header_is_part_of_the_fingerprint_and_of_the_cached_code() {
    let gpu = Emulated::new();
    fs::create_dir(gpu.sandbox.path("headers")).unwrap();
    gpu.sandbox.write("kernel.toml", format!("source = 'fill.hip'\ninclude = ['headers']{FILL}"));
    let source = "#include <outer.h>
        __global__ void fill(int* y) { *y = 3; emulated_delay(WAY == BEST ? 1 : 2); }";
    gpu.sandbox.write("fill.hip", source);
    gpu.sandbox.write("headers/outer.h", "#include \"inner.h\"");
    gpu.sandbox.write("headers/inner.h", "#define BEST 1");
    assert_eq!(gpu.tune().0["config"], "WAY=1");

    let compiled = gpu.count_calls("CompileProgram");
    gpu.sandbox.write("headers/unused.h", "");
    assert_eq!(gpu.tune().0["measured"], 0);
    let elsewhere = gpu.run(&["tune", "kernel.toml", "--json", "--db", "other.db"]).expect(0);
    assert_eq!(elsewhere.lines()[0]["measured"], 2);
    assert_eq!(gpu.count_calls("CompileProgram"), compiled);

    gpu.sandbox.write("headers/inner.h", "#define BEST 0");
    assert_eq!(gpu.tune().0["config"], "WAY=0");
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn compiled_code_objects_are_tuned() {
    let gpu = Emulated::new();
    gpu.sandbox.write("kernel.toml", format!("source = 'fill.hip'{FILL}"));
    // The default config is the reference too, so both must get the kernel options.
    let source = "__global__ void fill(int* y) { *y = FINDDB_MAX_VGPRS; emulated_delay(2 - WAY); }";
    gpu.sandbox.write("fill.hip", source);
    gpu.tune();
    // Only the cache holds the objects that the emulated compiler has made.
    let folder = fs::read_dir(gpu.device.dir().join("cache")).unwrap().next().unwrap().unwrap();
    let entries = fs::read_dir(folder.path()).unwrap().map(|it| fs::read(it.unwrap().path()));
    let find = |bytes: &[u8], sign: &[u8]| bytes.windows(sign.len()).position(|it| it == sign);
    let objects = entries.flatten().filter(|bytes| find(bytes, b"lowered_fill").is_some());
    for (at, entry) in objects.enumerate() {
        let start = find(&entry, b"\x7fELF").unwrap() - 16;
        gpu.sandbox.write(&format!("fill_{at}.co"), &entry[start..]);
    }
    let spec = FILL.replace("\"fill\"", "\"lowered_fill\"").replace("[0, 1]", "[0, 1, 2]");
    gpu.sandbox.write("kernel.toml", format!("code = 'fill_{{WAY}}.co'{spec}"));

    let compiled = gpu.count_calls("CompileProgram");
    let (answer, warnings) = gpu.tune();
    assert_eq!((&answer["time_ms"], &answer["checked"]), (&json!(1.0), &json!(true)));
    assert_has(&warnings, "there is no file fill_2.co");
    assert_eq!(gpu.count_calls("CompileProgram"), compiled);

    let winner = answer["params"]["WAY"].as_i64().unwrap();
    let [fast, slow] = [winner, 1 - winner].map(|it| gpu.sandbox.path(&format!("fill_{it}.co")));
    fs::copy(slow, fast).unwrap();
    assert_eq!(gpu.tune().0["time_ms"], 2.0);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_t1_file_is_tuned_with_kernel_tuners_conventions() {
    let gpu = Emulated::new();
    let spec = project_file("tests/fixtures/t1/blur.json");
    let ended = gpu.run(&["tune", &spec, "--json", "--device", "cuda:0"]).expect(0);
    let answer = &ended.lines()[0];
    assert_eq!(answer["problem"], "blur:problem_size_x=100");
    assert_eq!(answer["config"], "block_size_x=32,tile=2,width=3,loop_unroll_factor_tap=0");
    assert_eq!((&answer["measured"], &answer["checked"]), (&json!(3), &json!(true)));
    assert!(!ended.stderr.contains("warning"), "{}", ended.stderr);
    assert!(gpu.count_calls("blur grid=2,1,1 block=32,1,1") > 0);
}

#[test]
#[ignore = "needs ../shared"]
fn real_spaces_have_kernel_tuners_counts() {
    let t1 = |name| shared("data/spaces/originals").join(name).display().to_string();
    for (spec, count) in [
        (t1("convolution_T1.json"), 4_362),
        (t1("gemm_T1.json"), 116_928),
        (project_file("benches/sgemm/kernel.toml"), 3_784),
    ] {
        assert_eq!(Sandbox::new().json(&["space", &spec])[0]["configs"], count, "{spec}");
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_space_of_a_trillion_configs_is_tuned() {
    let gpu = Emulated::new();
    let params: String =
        ('A'..='L').map(|it| format!("parameters.P{it} = 'range(10)'\n")).collect();
    let spec = FILL.replace("parameters = { WAY = [0, 1] }", &params);
    gpu.sandbox.write("kernel.toml", format!("source = 'fill.hip'{spec}"));
    gpu.sandbox.write("fill.hip", "__global__ void fill(int* y) { *y = 3; }");
    assert_eq!(gpu.run(&["space", "kernel.toml"]).expect(0).stdout, "fill: 1000000000000\n");
    let ended = gpu.run(&["tune", "kernel.toml", "--json", "--evals", "12"]).expect(0);
    assert_eq!(ended.lines()[0]["measured"], 12);
}

#[test]
fn a_wrong_spec_ends_the_command_before_anything_is_opened() {
    let sandbox = Sandbox::new();
    sandbox.write("fill.hip", "");
    sandbox.write("spec", format!("source = 'fill.hip'{FILL}restrictions = ['WAY > 1']"));
    for command in ["tune", "find", "problems", "space"] {
        assert_eq!(
            sandbox.run(&[command, "spec"]).expect(2).stderr,
            "error: spec:7: restrictions: the space is empty: restriction `WAY > 1` leaves no config\n"
        );
    }
    assert!(!sandbox.path("user.db").exists());
}
