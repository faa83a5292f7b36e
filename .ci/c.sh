#!/usr/bin/env bash
# Installs the C library, and runs its examples and tests against it under AddressSanitizer.
# It needs gcc, g++, cmake, pkg-config, cbindgen, Python and the HIP headers. Options go to cargo.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

bindings/c/header.sh --verify
for function in $(grep -v '^ *//' include/finddb.h | grep -o 'finddb_[a-z_]*(' | tr -d '('); do
    grep -qw "$function" bindings/c/tests/*.c || { echo "no test calls $function" && exit 1; }
done

# It links the build of the crate that `cargo test` has left. That takes the same features in every
# dependency, which naming the crate's examples brings about.
PROFILE=dev bindings/c/install.sh "$work/staged" -p finddb --lib --bins --examples "$@"
mv "$work/staged" "$work/prefix"
cd "$work"
export PKG_CONFIG_PATH=$work/prefix/lib/pkgconfig LD_LIBRARY_PATH=$work/prefix/lib FINDDB_DEVICE=cpu
export CFLAGS="-g -Wall -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
export CXXFLAGS=$CFLAGS
if nm -D --defined-only prefix/lib/libfinddb.so | grep -v ' finddb_'; then
    echo "the library exports more than its API" && exit 1
fi

cmake -S "$checkout/examples/c" -B examples -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
cmake --build examples --parallel 2
export FINDDB_DB=$work/examples.db
prints() { "$1" | tee output && grep -Eq "$2" output; }
prints examples/transpose '\(measured\)'
prints examples/transpose '\(user\)'
prints examples/plugin '^benchmarking: .* [1-9][0-9]* measured'
prints examples/plugin '^plain: .* 0 measured'
grep -q '^no workspace: .*, 0 of 0 bytes' output
examples/ship ship.db ship-pack.db | tee output
[ "$(grep -Ec '^before: .*\(default\)|^tuned: .* 3 configs|^after: .*\(system\)' output)" = 6 ]

# shellcheck disable=SC2086 # The flags are separate words.
run_test() {
    gcc $CFLAGS -std=gnu11 -pthread -o "$1" "$checkout/bindings/c/tests/$1.c" $2
    FINDDB_DB=$work/$1.db "./$1" "${@:3}"
    echo "$1 passed"
}
linked=$(pkg-config --cflags --libs finddb)
run_test admin "$linked"
run_test bad_input "$linked"
run_test behaviour "$linked"
run_test configs "$linked"
run_test problems "$linked"
run_test released "$linked"
run_test settings "$linked"
# shellcheck disable=SC2086 # The flags are separate words.
g++ $CXXFLAGS -std=c++17 -Wextra -Wshadow -Wpedantic -o wrapper "$checkout/bindings/c/tests/wrapper.cpp" $linked
FINDDB_DB=$work/wrapper.db ./wrapper
echo "wrapper passed"
{
    printf '#include <finddb.hpp>\n#include <iostream>\nint main() {\n'
    sed -n '/^```cpp$/,/^```$/{/^```/!p}' "$checkout/docs/c.md"
    echo '}'
} >manual.cpp
# shellcheck disable=SC2086 # The flags are separate words.
g++ $CXXFLAGS -std=c++17 -o manual manual.cpp $linked
FINDDB_DB=$work/manual.db FINDDB_EVALS=2 prints ./manual ' ms$'
follow() { PATH=$work/prefix/bin:$PATH python3 "$checkout/tests/walkthrough.py" "$@"; }
follow "$checkout/docs/walkthroughs/library.md"
follow "$checkout/docs/walkthroughs/fleet.md" --exact
cp prefix/lib/libfinddb.so.0 copy.so
run_test two_copies "$(pkg-config --cflags finddb)" "$work/prefix/lib/libfinddb.so.0" "$work/copy.so"

"$checkout/tests/mock_hip/build.sh" hip
emulator=$work/hip/libmock_hip.so
# The emulator keeps the memory of destroyed streams.
echo leak:libmock_hip.so >suppressions
export LSAN_OPTIONS=suppressions=$work/suppressions:print_suppressions=0
export FINDDB_DEVICE=hip:0 FINDDB_HIP_LIBRARY=$emulator FINDDB_HIPRTC_LIBRARY=$emulator
export FINDDB_LOCK_DIR=$work FINDDB_CACHE_DIR=$work/cache
run_test on_stream "$linked $emulator"
run_test kernels "$linked" prefix/bin/finddb "$checkout/examples/softmax/kernel.toml"

cmake -S "$checkout/examples/c/gemm_plugin" -B gemm_plugin -DCMAKE_PREFIX_PATH="$work/prefix" \
    -DGPU_LIBRARY="$emulator" >/dev/null
cmake --build gemm_plugin
gemm_plugin/gemm_plugin prefix/bin/finddb "$(mktemp -dp "$work")" 16
