#!/usr/bin/env bash
# Sorts so many lines with the options that follow, and prints how long that took.
set -euo pipefail
start=${EPOCHREALTIME/[.,]/}
seq "$1" | sort "${@:2}" >/dev/null
echo "elapsed: $((${EPOCHREALTIME/[.,]/} - start)) us"
