#!/usr/bin/env bash
# Builds the wheel, checks its types, and tests it installed.
# It needs maturin and mypy, and in FINDDB_TEST_PYTHON pytest, pandas, PyTorch and Triton.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The oldest and the newest Triton that docs/triton.md names, and two libraries of kernels.
tritons=(3.5.0 3.9.0)
packages=${FINDDB_CI_TOOLS:-$HOME/.cache/finddb-ci}/packages
fetch() {
    local folder=$packages/$1
    [ -e "$folder/installed" ] && return
    rm -rf "$folder"
    "$FINDDB_TEST_PYTHON" -m pip install -q --no-deps --no-compile --target "$folder" "${@:2}"
    touch "$folder/installed"
}
(
    fetch libraries fla-core==0.6.2 liger-kernel==0.8.7 einops
    for version in "${tritons[@]}"; do fetch "$version" "triton==$version"; done
) &
fetcher=$!

maturin build --locked --config "$PWD/.ci/quick.toml" --out "$work"
"$FINDDB_TEST_PYTHON" -m venv --system-site-packages --without-pip "$work/venv"
python=$work/venv/bin/python
"$python" -m pip install -q --no-index "$work"/finddb-*-abi3-*.whl
mypy
wait $fetcher

pytest() { "$python" -m pytest -q -p no:cacheprovider --basetemp "$(mktemp -d -p "$work")" "$@"; }
(
    pytest python/tests/on_triton -k 'not test_libraries'
    for version in "${tritons[@]}"; do
        PYTHONPATH=$packages/$version:$packages/libraries pytest python/tests/on_triton \
            -k 'test_libraries or test_workers or (test_takeover and not child_processes)'
    done
) >"$work/triton.log" 2>&1 &
on_triton=$!
pytest python/tests --ignore python/tests/on_triton "$@"
PATH=$work/venv/bin:$PATH python3 tests/walkthrough.py docs/walkthroughs/pytorch.md
wait $on_triton || { cat "$work/triton.log" && exit 1; }
grep ' passed' "$work/triton.log"
