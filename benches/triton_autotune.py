"""Runs training steps of unchanged Triton libraries with Triton's tuner and with finddb's.

Every run is a process of its own, with an empty store and an empty compiler cache:

  floor       Triton with the first config of each kernel, so one compilation a kernel and no timing
  triton      Triton's own tuner
  finddb      finddb run
  bundle      finddb run --bundle, with what the run before it saved
  background  finddb run --background

It prints each run's figures, and then their ratios. All runs' results are compared with the first's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

RUNS = ["floor", "triton", "finddb", "bundle", "background"]
WORKLOADS = ["gdn", "gla", "moe", "mlp", "dyt"]
# The largest relative distance between two runs' results that rounding to bf16 explains.
MAX_ERROR = 0.02

FIRST_CONFIGS = """
import runpy, sys
from triton.runtime.autotuner import Autotuner
Autotuner._bench = lambda *args, **kwargs: [0.0] * 3
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def command(run: str, bundle: Path) -> list[str]:
    flags = {
        "finddb": ["--save-bundle", str(bundle)],
        "bundle": ["--bundle", str(bundle)],
        "background": ["--background"],
    }
    if run in flags:
        return [sys.executable, "-m", "finddb", "run", *flags[run], "--", sys.executable]
    return [sys.executable, *(["-c", FIRST_CONFIGS] if run == "floor" else [])]


def measure(script: Path, workload: str, run: str, seconds: float, folder: Path) -> dict[str, Any]:
    environment = os.environ | {
        "FINDDB_DB": str(folder / run / "user.db"),
        "TRITON_CACHE_DIR": str(folder / run / "cache"),
        "TRITON_PRINT_AUTOTUNING": "1" if run == "background" else "0",
        "FLA_DISABLE_BACKEND_DISPATCH": "1",
        "PYTHONUNBUFFERED": "1",
    }
    arguments = [str(script), workload, f"--seconds={seconds}", f"--outputs={folder}/outputs.pt"]
    start, figures = time.monotonic(), {}
    with subprocess.Popen(
        [*command(run, folder / "saved"), *arguments],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        for line in process.stdout or ():
            if line.startswith("finddb tuned"):
                figures["last_tuned_s"] = round(time.monotonic() - start, 1)
            elif line.startswith("{"):
                figures |= json.loads(line)
    if process.returncode:
        raise SystemExit(f"{workload} ended with status {process.returncode} in the run `{run}`")
    return figures


def print_ratios(workload: str, runs: dict[str, dict[str, Any]]) -> None:
    ratios = [
        ("first step, Triton's over finddb's", "triton", "first_s", "finddb", "first_s"),
        ("kernel time, finddb's over Triton's", "finddb", "gpu_us", "triton", "gpu_us"),
        ("peak memory over a steady step's", "finddb", "peak_mib", "finddb", "steady_mib"),
        (
            "first step in the background over the floor",
            "background",
            "first_s",
            "floor",
            "first_s",
        ),
    ]
    for text, above, figure, below, base in ratios:
        if above in runs and below in runs:
            print(f"{workload}: {text}: {runs[above][figure] / runs[below][base]:.3f}")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("script", type=Path, help="shared/workloads/triton_libraries.py")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--background-seconds", type=float, default=60, help="how long it steps")
    options = parser.parse_args()
    subprocess.run(["nvidia-smi", "--list-gpus"], check=True)
    errors = []
    for workload in options.workloads:
        runs = {}
        with tempfile.TemporaryDirectory() as folder:
            for run in options.runs:
                seconds = options.background_seconds if run == "background" else 0.2
                runs[run] = measure(options.script, workload, run, seconds, Path(folder))
                print(f"{run:10} {json.dumps(runs[run])}", flush=True)
                errors.append(runs[run]["error"])
        print_ratios(workload, runs)
    return int(max(errors) > MAX_ERROR)


if __name__ == "__main__":
    sys.exit(main())
