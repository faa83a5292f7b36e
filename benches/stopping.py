"""Tunes a list from cold by default and with `--evals 60`, and compares time and winners.

Usage: python benches/stopping.py FINDDB LIST

Each side is a process of its own, timed from its start to its end, with an empty store and no
compiled kernels. Speeds compare the sums of the winners' times.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def tune(finddb: Path, problems: Path, flags: list[str]) -> tuple[float, list[float]]:
    """The seconds that the run took, and each winner's time."""
    with tempfile.TemporaryDirectory() as folder:
        command = [str(finddb), "--db", f"{folder}/user.db", "--json", "tune", str(problems)]
        variables = {"FINDDB_CACHE_DIR": folder, "FINDDB_LOG": "debug", "CUDA_CACHE_DISABLE": "1"}
        start = time.perf_counter()
        ended = subprocess.run(
            command + flags, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        seconds = time.perf_counter() - start
    if ended.returncode != 0:
        sys.exit(f"{' '.join(command)} ended with {ended.returncode}:\n{ended.stderr[-2000:]}")
    answers = [json.loads(line) for line in ended.stdout.splitlines()]
    if not all(answer["checked"] for answer in answers):
        sys.exit("a winner was not checked")
    compiled = [int(ms) for ms in re.findall(r"compiled \S+ in (\d+) ms", ended.stderr)]
    times = [answer["time_ms"] for answer in answers]
    print(
        f"{' '.join(flags) or 'default':<10} {seconds:6.1f} s, "
        f"{sum(answer['measured'] for answer in answers)} candidates, "
        f"{len(compiled)} kernels compiled in {sum(compiled) / 1000:.0f} core-seconds, "
        f"{len(times)} winners sum to {sum(times):.3f} ms"
    )
    return seconds, times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("finddb", type=Path, help="a release build of the command")
    parser.add_argument("problems", type=Path, metavar="list", help="the problems to tune")
    options = parser.parse_args()
    seconds, times = tune(options.finddb, options.problems, [])
    full_seconds, full_times = tune(options.finddb, options.problems, ["--evals", "60"])
    worst = min(full / own for full, own in zip(full_times, times, strict=True))
    print(
        f"the default takes 1/{full_seconds / seconds:.2f} of the time, for "
        f"{sum(full_times) / sum(times):.4f} of the summed speed ({worst:.3f} at worst)"
    )


if __name__ == "__main__":
    main()
