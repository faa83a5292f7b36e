#!/usr/bin/env bash
# Checks and times everything that needs a GPU, on a machine that need not have cargo.
#
#   benches/gpu.sh pack DIR            builds the executables, and copies them and the data to DIR
#   benches/gpu.sh run DIR [STEP...]   runs the steps, or all of them; logs go to $LOGS, or DIR/logs
set -uo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${2:?usage: benches/gpu.sh pack DIR | run DIR [STEP...]}"
kit=$(cd "$2" && pwd)
lists=$kit/shared/data/miopen/commands

pack() {
    set -e
    cd "$checkout"
    local target=${CARGO_TARGET_DIR:-target}
    PYO3_BUILD_EXTENSION_MODULE=1 cargo build --release --workspace --exclude finddb-fuzz
    strip -o "$kit/finddb" "$target/release/finddb"
    strip -o "$kit/libfinddb.so" "$target/release/libfinddb_c.so"
    git ls-files 'python/finddb/*.py' | xargs cp --parents -t "$kit"
    strip -o "$kit/python/finddb/_native.abi3.so" "$target/release/libfinddb_python.so"
    python3 -m pip install -q --upgrade --target "$kit/python" --no-deps --no-compile \
        fla-core==0.6.2 liger-kernel==0.8.7 einops
    cargo test --no-run --tests --message-format=json | python3 -c '
import json, sys
for built in map(json.loads, sys.stdin):
    if built.get("executable") and built["profile"]["test"] and built["target"]["kind"] != ["bin"]:
        print(built["target"]["name"], built["executable"])' |
        while read -r name executable; do strip -o "$kit/test-$name" "$executable"; done
    mkdir -p "$kit/shared"
    (cd ../shared && cp -rL --parents data/miopen/commands data/sgemm workloads \
        data/gemm/shapes data/moe "$kit/shared")
    pack_kernel_tuner
}

# For a Python that has CuPy, NumPy, SciPy, pandas, scikit-learn, attrs and packaging already.
pack_kernel_tuner() {
    local version=${KIT_PYTHON_VERSION:-3.12} peer=$kit/peer
    rm -rf "$peer"
    python3 -m pip install -q --target "$peer" --python-version "$version" --only-binary :all: \
        --no-deps --no-compile kernel-tuner==1.5.0 python-constraint2 xmltodict \
        jsonschema jsonschema-specifications referencing rpds-py
    # Nine tenths of the bytes are C source, debug data and builds for other Pythons.
    find "$peer" \( -name '*.c' -o -name '*.so' ! -name "*-${version/./}-*" \) -delete
    find "$peer" -name '*.so' -exec strip --strip-debug {} +
}

# Tunes a list with an empty store and cold caches.
tune_cold() {
    local home=$scratch/$1 list=$lists/$1.txt
    shift
    FINDDB_CACHE_DIR=$home/cache CUDA_CACHE_PATH=$home/jit \
        "$kit/finddb" --device gpu --db "$home/user.db" tune "$list" "$@"
}

# Fails unless each winner is stored and checked, and only problems that are too big have none.
all_checked() {
    "$kit/finddb" --device gpu --db "$scratch/$1/user.db" --json tune "$lists/$1.txt" "${@:2}" |
        python3 -c '
import json, sys
rows = [json.loads(line) for line in sys.stdin]
answered = [row for row in rows if row["solver"]]
print("second run:", len(answered), "of", len(rows), "answered,",
      sum(row["measured"] for row in rows), "measured")
assert answered and all(row["checked"] and row["measured"] == 0 for row in answered)
assert all("bytes" in row["error"] for row in rows if not row["solver"])'
    return "${PIPESTATUS[1]}"
}

# Status 1 says that a problem was skipped, which all_checked looks into.
tune_and_check() {
    tune_cold "$@"
    (($? <= 1)) && all_checked "$@"
}

step_resnet() { tune_and_check Resnet50_v1.5_FP32_BS128; }
step_fp16() { tune_and_check Resnet50_v1.5_FP16_BS256 --evals 1; }
step_grouped() { tune_and_check Shufflenet_v2_FP16_BS128 --evals 1; }
step_3d() { tune_and_check wan2_2.default --evals 1; }

# No shipped list has a problem that is too big for 80 GB, so this makes one of 128 GiB.
step_too_big() {
    "$kit/finddb" --device gpu --db "$scratch/big.db" tune --evals 1 2>&1 \
        'conv -n 4096 -c 256 -H 128 -W 128 -k 256 -y 1 -x 1 -F 1' gemm-NN-64x64x64-FP32 |
        tee "$scratch/big.txt"
    ((PIPESTATUS[0] == 1)) && grep -q 'too big' "$scratch/big.txt"
}

# shellcheck disable=SC2086 # $VENDORS holds further flags.
vendors() {
    PYTHONPATH=$kit/python python3 -u "$checkout/benches/vendors.py" "$kit/finddb" "$kit/shared" "$@" ${VENDORS:-}
}
step_own_gemm() { vendors gemm --graphs; }
step_own_kernels() { vendors resnet_fp32 resnet_fp16 --graphs; }
step_channels_last() { vendors channels_last --graphs --evals 16; }
step_llama() { vendors llama --every 3; }

wall_time() {
    PYTHONPATH=$kit/peer python3 -u "$checkout/benches/wall_time.py" "$kit/finddb" "$kit/shared" "$@"
}

# Each takes $EVALS, the counts of candidates to try. Kernel Tuner's five runs take four minutes.
# shellcheck disable=SC2086 # The counts are separate words.
step_timeline() { wall_time --tuner-seeds 0 --timelines --evals ${EVALS:-60 100}; }
# shellcheck disable=SC2086
step_wall_time() { wall_time --evals ${EVALS:-60 80 100}; }

# It takes about two and a half minutes, most of them for `--evals 60`.
step_stopping() {
    FINDDB_DEVICE=gpu python3 -u "$checkout/benches/stopping.py" "$kit/finddb" \
        "$lists/Resnet50_v1.5_FP32_BS128.txt"
}

step_budget() {
    "$checkout/benches/budget.sh" "$kit/finddb" "$lists/Resnet50_v1.5_FP32_BS128.txt" --device gpu
}

step_python() { PYTHONPATH=$kit/python python3 -u "$checkout/python/tests/needs_gpu.py"; }

step_takeover() {
    PYTHONPATH=$kit/python FINDDB_DB=$scratch/takeover.db \
        python3 -u "$checkout/python/tests/on_triton/needs_gpu.py"
}

# It takes about twenty minutes. TRITON holds options, such as `--workloads gdn`.
step_triton() {
    PYTHONPATH=$kit/python python3 -u "$checkout/benches/triton_autotune.py" \
        "$kit/shared/workloads/triton_libraries.py" ${TRITON:-}
}

# MOE holds options of examples/moe/tune.py, such as `--experts 8`.
# shellcheck disable=SC2086
step_moe() {
    PYTHONPATH=$kit/python python3 -u "$checkout/benches/moe.py" "$kit/shared/data/moe" ${MOE:-}
}

# RANGE holds options, such as `--sizes 50`.
# shellcheck disable=SC2086
step_range() { PYTHONPATH=$kit/python python3 -u "$checkout/benches/triton_range.py" ${RANGE:-}; }

# SIZES holds options, such as `--sizes 5`.
# shellcheck disable=SC2086
step_new_size() {
    PYTHONPATH=$kit/python python3 -u "$checkout/benches/triton_new_size.py" ${SIZES:-}
}

step_softmax() {
    "$kit/finddb" --db "$scratch/softmax.db" tune "$checkout/examples/softmax/kernel.toml"
}

# The C++ plug-in needs only g++ and NVIDIA's driver. The library goes by its soname.
step_plugin() {
    local home=$scratch/plugin
    mkdir "$home" && ln -s "$kit/libfinddb.so" "$home/libfinddb.so.0" &&
        g++ -std=c++17 -O1 -DWITH_CUDA -I "$checkout/include" -o "$home/gemm_plugin" \
            "$checkout/examples/c/gemm_plugin/release.cpp" "$home/libfinddb.so.0" \
            -Wl,-rpath,"$home" "$(cuda_driver)" &&
        "$home/gemm_plugin" "$kit/finddb" "$home"
}

# Prints the driver that the loader would pick, which need not be on the linker's path.
cuda_driver() {
    python3 -c '
import ctypes
ctypes.CDLL("libcuda.so.1")
print(next(line.split()[-1] for line in open("/proc/self/maps") if "/libcuda.so" in line))'
}

# Shows what a user sees. The test in tests/it/isolation.rs also checks each fault's name.
step_faults() {
    "$kit/finddb" --db "$scratch/faults.db" tune "$checkout/tests/fixtures/faults/kernel.toml" \
        --timeout 1s | tee "$scratch/faults.txt" && grep -q VARIANT=quick "$scratch/faults.txt"
}

step_tests() {
    local executable status=0
    for executable in "$kit"/test-*; do
        FINDDB_TEST_ROOT=$checkout FINDDB_TEST_SHARED=$kit/shared FINDDB_TEST_BINARY=$kit/finddb \
            "$executable" --ignored needs_gpu || status=1
    done
    return $status
}

run() {
    local steps=("$@") logs=${LOGS:-$kit/logs} step start status=0
    (($#)) || steps=(tests resnet fp16 grouped 3d too_big budget softmax plugin faults python takeover triton
        timeline wall_time stopping own_gemm own_kernels channels_last llama moe range new_size)
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    mkdir -p "$logs"
    for step in "${steps[@]}"; do
        start=$SECONDS
        if "step_$step" >"$logs/$step.log" 2>&1; then result=passed; else result=FAILED status=1; fi
        echo "== $step $result in $((SECONDS - start)) s"
        tail -n "${TAIL:-12}" "$logs/$step.log"
    done
    return $status
}

case $1 in
pack) pack ;;
run) run "${@:3}" ;;
*) echo "unknown command $1" >&2 && exit 2 ;;
esac
