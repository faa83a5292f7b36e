#!/usr/bin/env bash
# Installs finddb in each way that users can, and tunes with it far from the checkout.
# It needs git and maturin. The builds share the checkout's dependencies, to save time.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target} FINDDB_DEVICE=cpu
quick=(--locked --config "$checkout/.ci/quick.toml")

cargo package --quiet --locked --no-verify --allow-dirty
version=$(sed -n '0,/^version = /s/^version = "\(.*\)"/\1/p' Cargo.toml)
tar -xf "$CARGO_TARGET_DIR/package/finddb-$version.crate" -C "$work"
maturin build --quiet "${quick[@]}" --out "$work"
# A repository of the files as they are now, committed or not.
snapshot() { git --git-dir "$work/finddb.git" --work-tree "$checkout" "$@"; }
git init -q --bare "$work/finddb.git"
snapshot add -A
snapshot -c user.name=CI -c user.email= commit -qm Snapshot
url=file://$work/finddb.git
cd "$work"

tunes() {
    local tune=("$1/bin/finddb" --db "$1/user.db" --json tune --evals 4
        "convfp16 -n 1 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -F 1")
    "${tune[@]}" | grep '"source":"measured".*"checked":true'
    "${tune[@]}" | grep '"source":"user".*"measured":0,'
}

tunes_in_python() {
    tunes "$1"
    FINDDB_DB=$1/user.db "$1/bin/python" -c '
import finddb
answer = finddb.autotune({"step": [1, 2]}, ["n"])(lambda n, step: n).find(3)
assert answer.measured == 2 and answer.checked, answer'
}

cargo install --quiet --debug "${quick[@]}" --root from-crate --path "finddb-$version"
rm -r "finddb-$version"
tunes from-crate

cargo install --quiet --debug "${quick[@]}" --root from-git --git "$url" finddb
tunes from-git

python3 -m venv python
python/bin/pip install -q --no-index finddb-*.whl
tunes_in_python python

python/bin/pip uninstall -qy finddb
rm python/user.db*
MATURIN_PEP517_ARGS="--profile dev ${quick[*]}" python/bin/pip install -q "git+$url"
tunes_in_python python
