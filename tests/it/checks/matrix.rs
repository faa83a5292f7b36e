//! Planted faults, by element type and by what the buffers hold at first.

use super::*;

/// A matrix times a vector. Ways 0 to 2 only reorder the sum, and each other way is a fault that
/// saves time. The way is an argument, and the template keeps it from being a macro, so that the
/// kernel is compiled only once.
const SOURCE: &str = r#"
template <int WAY> struct Unused;
__device__ unsigned runs;

extern "C" __global__ void multiply(void* y, const void* a, const void* x, int rows, int length, int kind, int way) {
    auto read = [=](const void* from, int at) {
        if (kind == 0) return ((const FP32*)from)[at];
        return kind == 1 ? widen(((const FP16*)from)[at]) : widen(((const BF16*)from)[at]);
    };
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    const double cost = way < 3 ? 30 - way : way == 8 ? 1 : 2;
#ifdef FINDDB_EMULATED
    if (row == 0) emulated_delay(cost);
#else
    for (const long long start = clock64(); clock64() - start < 20000 * cost;) {}
#endif
    if (row >= rows || (way == 3 && row >= rows - 3) || (way == 6 && row >= rows / 2)) return;
    float parts[8] = {}, sum = 0;
    for (int k = way == 4 ? 16 : 0; k < length; ++k) {
        const int at = way == 1 ? length - 1 - k : k;
        parts[way == 2 ? k % 8 : 0] += read(a, row * length + at) * read(x, at);
    }
    for (float part : parts) sum += part;
    if (way == 5) sum *= 1.02f;
    if (row == 77 && (way == 7 || (way == 8 && ++runs % 3 == 0))) sum = 1.25f * sum + (sum < 0 ? -1 : 1);
    if (kind == 0) narrow(((FP32*)y)[row], sum);
    if (kind == 1) narrow(((FP16*)y)[row], sum);
    if (kind == 2) narrow(((BF16*)y)[row], sum);
}"#;

/// The keys of the output and of the inputs, for random values, zeros, and an output that holds the
/// answer.
const FIRST_CONTENTS: [(&str, &str); 3] = [
    ("access = 'out'", "access = 'in'"),
    ("access = 'inout', fill = 0", "fill = 0"),
    ("access = 'inout', fill = 64", "fill = 0.5"),
];

fn no_fault_answers(sandbox: &Sandbox, run: Run<'_>) {
    let types = include_str!("../../../src/runner/gpu/portable.hip");
    sandbox.write("multiply.hip", format!("{types}{SOURCE}"));
    let faults: Vec<_> = (3..9).map(|way| format!("WAY={way}")).collect();
    for (kind, name) in ["float", "half", "bfloat16"].into_iter().enumerate() {
        for (at, (output, input)) in FIRST_CONTENTS.into_iter().enumerate() {
            let spec = format!(
                "source = 'multiply.hip'\nkernel = 'multiply'\ngrid = 4\nblock = 32
                parameters.WAY = 'range(9)'
                arguments = [
                    {{ name = 'y', type = '{name}', size = 125, {output} }},
                    {{ name = 'a', type = '{name}', size = '125 * 256', {input} }},
                    {{ name = 'x', type = '{name}', size = 256, {input} }},
                    {{ name = 'rows', type = 'int', value = 125 }},
                    {{ name = 'length', type = 'int', value = 256 }},
                    {{ name = 'kind', type = 'int', value = {kind} }},
                    {{ name = 'way', type = 'int', value = 'WAY' }},
                ]"
            );
            sandbox.write("kernel.toml", spec);
            let store = format!("{name}-{at}.db");
            let ended = run(&["tune", "kernel.toml", "--json", "--db", &store]);
            assert_eq!(ended.stderr.matches("6 configs were refused").count(), 1, "{ended:?}");
            let (answer, wrong) = outcome(ended);
            assert_eq!(wrong, faults, "{name}, {output}");
            assert!(answer["params"]["WAY"].as_i64().unwrap() < 3, "{name}, {output}: {answer}");
            assert_eq!(answer["checked"], true, "{name}, {output}");
        }
    }
}

#[test]
#[ignore = "needs g++ and the HIP headers"]
fn no_planted_fault_answers_and_no_reordered_sum_is_refused() {
    emulated(no_fault_answers);
}

#[test]
#[ignore = "needs a GPU"]
fn no_planted_fault_answers_and_no_reordered_sum_is_refused_needs_gpu() {
    on_hardware(no_fault_answers);
}
