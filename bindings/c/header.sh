#!/usr/bin/env bash
# Writes include/finddb.h, or with --verify fails if it is out of date. It needs cbindgen 0.29.
set -euo pipefail
cd "$(dirname "$0")"
cbindgen --quiet --config cbindgen.toml src/lib.rs --output ../../include/finddb.h "$@"
