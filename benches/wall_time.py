"""Tunes workloads/sgemm.hip with finddb and with Kernel Tuner, side by side on an NVIDIA GPU.

Usage: python benches/wall_time.py FINDDB SHARED

Every run is a process of its own, timed from its start to its end, with an empty store and no
compile cache. Quality is the best time in data/sgemm/sgemm2048_h100.csv.xz over that table's time
for the config picked. Kernel Tuner's side needs kernel_tuner and cupy in this Python.
"""

import argparse
import csv
import json
import lzma
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from math import nan
from pathlib import Path
from statistics import mean

PEER = "Kernel Tuner"
PARAMS = ("BM", "BN", "BK", "TM", "TN", "PAD", "UNROLL", "INTERLEAVE")
Config = tuple[int, ...]
# The moments of a finddb run, each with the sign of its first line in the debug log.
MOMENTS = {
    "spec": "read the inputs",
    "driver": "the driver has found",
    "first code": "compiled sgemm",
    "context": "made the context",
    "reference": "the reference are ready",
    "first time": ": sgemm BM=",
    "explored": "exploring has ended",
}
# Lets the driver clear the last run's process away.
PAUSE_SECONDS = 0.5
PATIENCE_SECONDS = 120


class RunFailed(Exception):
    pass


@dataclass
class Run:
    seconds: float
    evaluated: int
    winner: Config
    # Kernel Tuner's own clock leaves out Python's start, its imports and making the inputs.
    own_seconds: float | None = None
    profile: dict[str, float] = field(default_factory=dict)


def timed(command: list[str], variables: dict[str, str]) -> tuple[float, str, str]:
    """The seconds that a command took, its last line of output, and its log."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("FINDDB_", "MIOPEN_")) or name.endswith("_LIBRARY")
    }
    environment = {**inherited, "CUDA_CACHE_DISABLE": "1", **variables}
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    try:
        ended = subprocess.run(
            command,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
            timeout=PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired as late:
        raise RunFailed(f"{late}\n{(late.stderr or b'').decode()}") from None
    seconds = time.perf_counter() - start
    if ended.returncode != 0:
        raise RunFailed(f"{' '.join(command)} ended with {ended.returncode}:\n{ended.stderr}")
    return seconds, ended.stdout.strip().rpartition("\n")[2], ended.stderr


def read_profile(log: str) -> dict[str, float]:
    """The second of each moment, and the seconds that the compilers worked in all."""
    lines = re.findall(r"^ *([\d.]+) \w+: (.*)", log, re.MULTILINE)
    profile = {
        f"{moment} at": min((float(second) for second, text in lines if sign in text), default=nan)
        for moment, sign in MOMENTS.items()
    }
    compiled = re.findall(r"compiled \S+ in (\d+) ms", log)
    return {**profile, "compiling on all cores": sum(map(int, compiled)) / 1000}


def run_finddb(options: argparse.Namespace, evals: int, seed: int) -> Run:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file in (Path(__file__).parent / "sgemm").iterdir():
            shutil.copyfile(file, folder / file.name)
        shutil.copyfile(options.shared / "workloads/sgemm.hip", folder / "sgemm.hip")
        command = [
            str(options.finddb.resolve()),
            "tune",
            str(folder / "kernel.toml"),
            "--json",
        ]
        command += [
            "--db",
            str(folder / "user.db"),
            "--evals",
            str(evals),
            "--seed",
            str(seed),
        ]
        variables = {"FINDDB_CACHE_DIR": str(folder / "cache"), "FINDDB_LOG": "debug"}
        seconds, line, log = timed(command, variables)
    if options.timelines:
        print(f"{log}{seconds:7.3f} ended")
    answer = json.loads(line)
    if not answer["checked"]:
        raise RunFailed(f"finddb did not check its winner: {line}")
    winner = tuple(answer["params"][name] for name in PARAMS)
    return Run(seconds, answer["measured"], winner, profile=read_profile(log))


def run_kernel_tuner(options: argparse.Namespace, seed: int) -> Run:
    script = options.shared / "workloads/sgemm_kernel_tuner.py"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(script), "bayes_opt", "100", str(seed)]
        seconds, line, _ = timed(command, {"TMPDIR": folder})
    answer = json.loads(line)
    winner = tuple(answer["best"])
    return Run(seconds, answer["evaluated"], winner, answer["wall_s"], answer["spent_s"])


def read_qualities(shared: Path) -> dict[Config, float]:
    with lzma.open(shared / "data/sgemm/sgemm2048_h100.csv.xz", "rt") as file:
        times = {
            tuple(int(row[name]) for name in PARAMS): float(row["time_ms"] or "inf")
            for row in csv.DictReader(file)
        }
    best = min(times.values())
    return {config: best / time_ms for config, time_ms in times.items()}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("finddb", type=Path, help="a release build of the command")
    parser.add_argument("shared", type=Path, help="the folder with workloads/ and data/")
    parser.add_argument("--seeds", type=int, default=5, help="finddb's runs")
    parser.add_argument("--tuner-seeds", type=int, default=5, help="Kernel Tuner's runs, or 0")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--evals", type=int, nargs="+", default=[60], help="finddb's counts")
    parser.add_argument("--timelines", action="store_true", help="print finddb's debug logs")
    return parser.parse_args()


def warm_disk_cache(options: argparse.Namespace) -> None:
    """The first use of a library reads it from disk, which is neither side's doing."""
    print(f"not counted: {run_finddb(options, 1, 0).seconds:.2f} s to page finddb in")
    if options.tuner_seeds:
        imports = "import cupy, kernel_tuner.strategies.bayes_opt"
        seconds, _, _ = timed([sys.executable, "-c", imports], {})
        print(f"not counted: {seconds:.2f} s to page Kernel Tuner in")


def summarise(runs: dict[str, list[Run]], qualities: dict[Config, float]) -> None:
    peer = runs.get(PEER, [])
    for side, own in runs.items():
        seconds = mean(run.seconds for run in own)
        quality = mean(qualities[run.winner] for run in own)
        line = f"{side:<14} mean of {len(own)}: {seconds:6.2f} s, quality {quality:.3f}"
        if peer and own is not peer:
            whole = mean(run.seconds for run in peer) / seconds
            inner = mean(run.own_seconds or run.seconds for run in peer) / seconds
            line += f", 1/{whole:.1f} of Kernel Tuner's time (1/{inner:.1f} by its own clock)"
        parts = (f"{name} {mean(run.profile[name] for run in own):.2f}" for name in own[0].profile)
        print(f"{line}\n{'':<14} seconds: {', '.join(parts)}")


def main() -> None:
    options = parse_options()
    qualities = read_qualities(options.shared)
    runs: dict[str, list[Run]] = {}
    failures = []

    def attempt(side: str, seed: int, carry_out: Callable[[int], Run]) -> None:
        try:
            run = carry_out(seed)
        except RunFailed as failure:
            failures.append(f"{side}, seed {seed}")
            print(failure)
            return
        runs.setdefault(side, []).append(run)
        print(
            f"{side:<14} seed {seed}: {run.seconds:6.2f} s, {run.evaluated:3} configs, "
            f"quality {qualities[run.winner]:.3f}, {run.winner}"
        )

    warm_disk_cache(options)
    # The sides take turns, so that a drift in the machine's speed falls on both.
    for turn in range(max(options.seeds, options.tuner_seeds)):
        seed = options.first_seed + turn
        if turn < options.tuner_seeds:
            attempt(PEER, seed, partial(run_kernel_tuner, options))
        for evals in options.evals if turn < options.seeds else []:
            attempt(f"finddb {evals}", seed, partial(run_finddb, options, evals))
    print()
    summarise(runs, qualities)
    if failures:
        sys.exit(f"failed, and left out of the means: {'; '.join(failures)}")


if __name__ == "__main__":
    main()
