#!/usr/bin/env bash
# Times `tune --budget 2s` on 16 new problems, from process start with cold caches.
#
#   benches/budget.sh FINDDB LIST [FLAG...]    takes the first 16 commands of LIST
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" problems "$2" | awk '!seen[$0]++ && ++count <= 16' >"$scratch/list"
for run in 1 2 3; do
    start=$EPOCHREALTIME
    FINDDB_CACHE_DIR=$scratch/cache$run CUDA_CACHE_PATH=$scratch/jit$run \
        "$1" --db "$scratch/$run.db" --json --quiet tune "$scratch/list" --budget 2s "${@:3}" >"$scratch/out"
    python3 - "$start" "$EPOCHREALTIME" "$scratch/out" <<'END'
import json, sys
rows = [json.loads(line) for line in open(sys.argv[3])]
print(f"{float(sys.argv[2]) - float(sys.argv[1]):.2f} s:",
      sum(bool(row["solver"]) for row in rows), "of", len(rows), "answered,",
      sum(row["checked"] for row in rows), "by a checked measurement;",
      sum(row["measured"] for row in rows), "candidates measured")
END
done
