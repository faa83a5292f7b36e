#!/usr/bin/env bash
# Builds the wheel, checks its types, and tests it installed.
# It needs maturin and mypy, and in FINDDB_TEST_PYTHON pytest, pandas, PyTorch and Triton.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

maturin build --locked --config "$PWD/.ci/quick.toml" --out "$work"
"$FINDDB_TEST_PYTHON" -m venv --system-site-packages --without-pip "$work/venv"
python=$work/venv/bin/python
"$python" -m pip install -q --no-index "$work"/finddb-*-abi3-*.whl
mypy
"$python" -m pytest -q -p no:cacheprovider python/tests "$@"
PATH=$work/venv/bin:$PATH python3 tests/walkthrough.py docs/walkthroughs/pytorch.md
