//! Witnesses, partial sums, scratch and constant memory, through specs.

use super::*;

const TUNE: &[&str] = &["tune", "kernel.toml", "--json"];

/// `add` writes one partial sum a block, and loses a value with `LOSS`. The template keeps the
/// parameters from being macros, so that each kernel is compiled only once.
const SUMS: &str = "
    template <int BLOCKS, int LOSS> struct Unused;
    __global__ void add(float* sums, const float* x, int loss) {
        float sum = 0;
        for (int at = blockIdx.x + loss; at < 96; at += gridDim.x) sum += x[at];
        sums[blockIdx.x] = sum;
        emulated_delay(8.0 / gridDim.x / gridDim.x / (1 + loss));
    }
    __global__ void finish(float* total, const float* sums, int blocks) {
        *total = 0;
        for (int at = 0; at < blocks; ++at) *total += sums[at];
        emulated_delay(0.25);
    }
    __global__ void whole(float* total, const float* x) {
        *total = 0;
        for (int at = 0; at < 96; ++at) *total += x[at];
    }";

/// Tunes the sums with more keys for the partial sums, more arguments, and more keys at the top.
fn tune_sums(sums: &str, total: &str, keys: &str) -> Value {
    let mut answer = Value::Null;
    emulated(|sandbox, run| {
        sandbox.write("sums.hip", SUMS);
        let spec = format!(
            "name = 'sums'\nsource = 'sums.hip'\nblock = 1\ngrid = 1
            parameters = {{ BLOCKS = [2, 3, 4, 8], LOSS = [0, 1] }}
            restrictions = ['LOSS == 0 or BLOCKS == 8']
            arguments = [
                {{ name = 'sums', type = 'float', size = 8, access = 'out' {sums} }},
                {{ name = 'x', type = 'float', size = 96, range = [1, 2] }},
                {{ name = 'loss', type = 'int', value = 'LOSS' }},
                {{ name = 'blocks', type = 'int', value = 'BLOCKS' }},
                {total}
            ]\n{keys}"
        );
        sandbox.write("kernel.toml", spec);
        let wrong;
        (answer, wrong) = outcome(run(TUNE));
        assert_eq!(wrong, ["BLOCKS=8,LOSS=1"]);
    });
    assert_eq!((&answer["config"], &answer["checked"]), (&"BLOCKS=8,LOSS=0".into(), &true.into()));
    answer
}

const ADD: &str = "{ kernel = 'add', grid = 'BLOCKS', arguments = ['sums', 'x', 'loss'] }";
const FINISH: &str = "{ kernel = 'finish', arguments = ['total', 'sums', 'blocks'] }";
const TOTAL: &str = "{ name = 'total', type = 'float', size = 1, access = 'out' }";

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn partial_sums_are_compared_by_their_total() {
    let answer = tune_sums("", "", &format!("launches = [{ADD}]"));
    assert_eq!(answer["uncompared"][0], "`sums` (only its total)");
    let reference = "reference = { kernel = 'whole', arguments = ['sums', 'x'] }";
    tune_sums(", compare = 'sum'", "", &format!("launches = [{ADD}]\n{reference}"));
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_reducing_launch_is_compared_and_not_timed() {
    let reference = "reference = { kernel = 'whole', arguments = ['total', 'x'] }";
    let keys = format!("launches = [{ADD}]\ncompare = {FINISH}\n{reference}");
    assert_eq!(tune_sums(", compare = 'nothing'", TOTAL, &keys)["time_ms"], 1.0);
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_buffer_that_one_launch_hands_to_the_next_may_be_scratch() {
    emulated(|sandbox, run| {
        let source = "template <int SHIFT> struct Unused;
            __global__ void step(float* y, float* staged, int shift, int is_second) {
                if (is_second) *y = *staged - shift; else *staged = 5 + shift;
                emulated_delay(9 - shift);
            }";
        sandbox.write("step.hip", source);
        let spec = "source = 'step.hip'\nkernel = 'step'\ngrid = 1\nblock = 1
            parameters.SHIFT = [0, 1, 2, 3]
            arguments = [
                { name = 'y', type = 'float', size = 1, access = 'out' },
                { name = 'staged', type = 'float', size = 1, access = 'out' },
                { name = 'shift', type = 'int', value = 'SHIFT' },
                { name = 'no', type = 'int', value = 0 },
                { name = 'yes', type = 'int', value = 1 },
            ]
            launches = [
                { arguments = ['y', 'staged', 'shift', 'no'] },
                { arguments = ['y', 'staged', 'shift', 'yes'] },
            ]";
        sandbox.write("kernel.toml", spec);
        let (answer, wrong) = outcome(run(TUNE));
        assert_eq!((&answer["config"], wrong.len()), (&"SHIFT=3".into(), 0));
        assert_eq!(answer["checked"], true);
        assert_eq!(answer["uncompared"][0], "`staged` (scratch)");
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_first_block_that_is_smaller_than_the_row_neither_wins_nor_condemns() {
    emulated(|sandbox, run| {
        // Each row sums to one whatever the block, so equal totals must not pass for partial sums.
        let source = "template <int BLOCK> struct Unused;
            __global__ void normalise(float* y, const float* x) {
                float sum = 0;
                for (int at = 0; at < min(blockDim.x, 24u); ++at) sum += x[at];
                if (threadIdx.x < 24) y[threadIdx.x] = x[threadIdx.x] / sum;
                emulated_delay(1);
            }";
        sandbox.write("normalise.hip", source);
        let tune = |blocks: &str| {
            let spec = format!(
                "source = 'normalise.hip'\nkernel = 'normalise'\ngrid = 1\nblock = 'BLOCK'
                parameters.BLOCK = {blocks}
                arguments = [
                    {{ name = 'y', type = 'float', size = 24, access = 'out' }},
                    {{ name = 'x', type = 'float', size = 24, range = [1, 2] }},
                ]"
            );
            sandbox.write("kernel.toml", spec);
            run(TUNE)
        };
        for blocks in ["[16, 32, 64, 128]", "[4, 8, 16, 32]"] {
            let ended = tune(blocks);
            assert!(ended.code != Some(0) && ended.stderr.contains("disagrees with"), "{ended:?}");
        }
        let (answer, wrong) = outcome(tune("[32, 16, 64, 128]"));
        assert_eq!((&answer["config"], wrong), (&"BLOCK=32".into(), vec!["BLOCK=16".into()]));
    });
}

/// With `SKIP`, all but the first tap are lost. That shows only if the filter is not all zeros.
const FILTER: &str = r#"
    __constant__ float taps[16];
    extern "C" __global__ void filter(float* y, const float* x, const float* unused) {
        float sum = 0;
        for (int tap = 0; tap < (SKIP ? 1 : 5); ++tap) sum += taps[tap] * x[threadIdx.x + tap];
        y[threadIdx.x] = sum;
    }
    extern "C" __global__ void plain(float* y, const float* x, const float* copy) {
        float sum = 0;
        for (int tap = 0; tap < 5; ++tap) sum += copy[tap] * x[threadIdx.x + tap];
        y[threadIdx.x] = sum;
    }"#;

const T1: &str = r#"{
    "ConfigurationSpace": { "TuningParameters": [
        { "Name": "block_size_x", "Values": "[32]" },
        { "Name": "SKIP", "Values": "[0, 1]" },
        { "Name": "SAME", "Values": "[0, 1]" }
    ], "Conditions": [{ "Expression": "SKIP + SAME < 2" }] },
    "KernelSpecification": {
        "KernelName": "filter", "KernelFile": "filter.cu", "ProblemSize": [32],
        "Arguments": [
            { "Name": "y", "Type": "float", "MemoryType": "Vector", "Size": 32, "Output": 1,
              "FillType": "Constant", "FillValue": 0 },
            { "Name": "x", "Type": "float", "MemoryType": "Vector", "Size": 36, "AccessType": "ReadOnly" },
            { "Name": "taps", "Type": "float", "MemoryType": "Vector", "Size": 5, "MemType": "Constant" }
        ]
    }
}"#;

fn constant_memory_is_filled(sandbox: &Sandbox, run: Run<'_>, device: &str) {
    sandbox.write("filter.cu", FILTER);
    sandbox.write("filter.json", T1);
    let (answer, wrong) = outcome(run(&["tune", "filter.json", "--json", "--device", device]));
    assert_eq!((&answer["params"]["SKIP"], &answer["checked"]), (&0.into(), &true.into()));
    assert_eq!(wrong, ["block_size_x=32,SKIP=1,SAME=0"]);

    // The reference reads the same values through a pointer.
    let spec = "source = 'filter.cu'\nkernel = 'filter'\ngrid = 1\nblock = 32
        parameters.SKIP = [1, 0]
        reference = { kernel = 'plain', arguments = ['y', 'x', 'taps'] }
        arguments = [
            { name = 'y', type = 'float', size = 32, access = 'out' },
            { name = 'taps', type = 'float', size = 5, access = 'constant' },
            { name = 'x', type = 'float', size = 36 },
            { name = 'unused', type = 'float', size = 1 },
        ]";
    sandbox.write("kernel.toml", spec);
    let (answer, wrong) = outcome(run(&["tune", "kernel.toml", "--json", "--device", device]));
    assert_eq!((&answer["config"], wrong), (&"SKIP=0".into(), vec!["SKIP=1".into()]));

    sandbox.write("kernel.toml", spec.replace("size = 5", "size = 17"));
    let ended = run(&["tune", "kernel.toml", "--device", device]);
    assert!(ended.stderr.contains("has 64 bytes, and is given 68"), "{ended:?}");
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn constant_memory_is_filled_through_both_vendors() {
    for device in ["hip:0", "cuda:0"] {
        emulated(|sandbox, run| constant_memory_is_filled(sandbox, run, device));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn constant_memory_is_filled_needs_gpu() {
    on_hardware(|sandbox, run| constant_memory_is_filled(sandbox, run, "gpu"));
}

#[test]
fn a_t1_field_that_is_not_honoured_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("filter.cu", FILTER);
    for (old, new, named) in [
        ("\"MemType\": \"Constant\"", "\"MemType\": \"Texture\"", "MemType"),
        ("\"Output\": 1", "\"DataSource\": \"y.bin\"", "DataSource"),
        ("\"ProblemSize\"", "\"ReferenceArguments\": [{}], \"ProblemSize\"", "ReferenceArguments"),
        ("\"ProblemSize\"", "\"ClusterSize\": 2, \"ProblemSize\"", "ClusterSize"),
        ("\"taps\"", "\"weights\"", "no `__constant__` variable `weights`"),
    ] {
        let path = sandbox.write("filter.json", T1.replace(old, new));
        let error = finddb::KernelSpec::open(path).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_spec_asks_for_clusters_and_its_reference_need_not() {
    emulated(|sandbox, run| {
        sandbox.write("count.hip", "__global__ void count(int* y) { y[blockIdx.x] = blockIdx.x; }");
        sandbox.write(
            "kernel.toml",
            "source = 'count.hip'\nkernel = 'count'\ngrid = 4\nblock = 1\ncluster = 'BLOCKS'
            parameters = { BLOCKS = [2, 1] }
            arguments = [{ name = 'y', type = 'int', size = 4, access = 'out' }]
            reference = { grid = 4 }",
        );
        let (answer, _) = outcome(run(&["tune", "kernel.toml", "--json"]));
        assert_eq!((&answer["config"], &answer["checked"]), (&"BLOCKS=1".into(), &true.into()));
        let shown = run(&["db-admin", "show", "count:", "--json"]).expect(0).stdout;
        assert!(shown.contains("count needs clusters"), "{shown}");
    });
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn a_small_update_in_place_is_checked_at_its_own_scale() {
    let source = "__global__ void step(float* weights, const float* gradient, int form) {
        for (int at = 0; at < (form == 4 ? 32 : 64); ++at)
            for (int part = 0; part < form; ++part) weights[at] -= 1e-4f / form * gradient[at];
        emulated_delay(8.0 / form);
    }";
    let spec = "kernel = 'step'\nsource = 'step.hip'\nblock = 1\ngrid = 1
        parameters = { FORM = [1, 2, 3, 4] }
        arguments = [
            { name = 'weights', type = 'float', size = 64, access = 'inout' },
            { name = 'gradient', type = 'float', size = 64 },
            { name = 'form', type = 'int', value = 'FORM' },
        ]";
    emulated(|sandbox, run| {
        sandbox.write("step.hip", source);
        sandbox.write("kernel.toml", spec);
        let (answer, wrong) = outcome(run(TUNE));
        assert_eq!((&answer["config"], wrong), (&"FORM=3".into(), vec!["FORM=4".to_owned()]));
    });
}
