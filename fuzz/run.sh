#!/usr/bin/env bash
# Fuzzes one target for ten minutes: run.sh TARGET [libFuzzer's options]. It needs cargo-fuzz.
set -euo pipefail
cd "$(dirname "$0")/.."
target=$1 corpus=fuzz/corpus/$1
mkdir -p "$corpus"

# Makes one input of several files, with their names.
bundle() { tail -v -n +1 "$@" >"$corpus/$(basename "$1")"; }
each() { for file; do bundle "$file"; done; }
lines() { split -l 1 fuzz/seeds/lines.txt "$corpus/line-"; }
# Makes an input of each code block in these pages.
blocks() {
    awk -v to="$corpus" '/^```/ { inside = !inside; n++; next } inside { print >(to "/block-" n) }' "$@"
}

case $target in
lists)
    lines
    blocks docs/tuning/{problems,gemm}.md
    gzip <examples/resnet50.txt >"$corpus/gz"
    iconv -t UTF-16 fuzz/seeds/lines.txt >"$corpus/utf16"
    printf 'x,y,time_ms,status\n1,a,0.5,ok\n2,a,,compile\n' >"$corpus/replay"
    ;;
results) each tests/samples/* ;;
specs)
    cp fuzz/seeds/spec_with_array "$corpus"
    bundle examples/softmax/{kernel.toml,softmax.hip}
    bundle tests/fixtures/t1/blur.{json,cu}
    sed 's|"\./time_sort.sh"|"sh"|' examples/sort/command.toml >"$corpus/command"
    ;;
stores) each tests/stores/* ;;
values)
    lines
    truncate -s -1 "$corpus"/line-*
    cp fuzz/seeds/scale.* "$corpus"
    # A segment without its header and its index is a part, if it has only one.
    for file in tests/stores/*.seg; do tail -c +9 "$file" | head -c -48 >"$corpus/${file##*/}"; done
    ;;
esac
# The parsers are safe Rust, so no sanitiser is used, and stable Rust will do.
TMPDIR=/dev/shm exec cargo fuzz run --dev --sanitizer none "$target" -- -max_total_time=600 "${@:2}"
