"""Tunes one Triton matmul with `finddb.autotune` and with `triton.autotune`, side by side.

finddb goes first, with an empty store, and compiles every kernel that it tries. Triton then finds
those in its cache, so the comparison favours Triton. Each runs in a process of its own.

Triton takes about five minutes. Under `--seconds`, the shapes that there is no time for get a
shorter timer, and count as taking as long as the quickest of the others.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl
from triton.testing import do_bench

import finddb

Shape = tuple[int, int, int]
Report = list[dict[str, Any]]

KEY = ["m", "n", "k"]
CONFIGS = [
    triton.Config({"TILE_M": m, "TILE_N": n, "TILE_K": k}, num_stages=stages, num_warps=warps)
    for m, n, k, stages, warps in itertools.product(
        [32, 64, 128], [64, 128, 256], [32, 64], [3, 4, 5], [4, 8]
    )
]
# Squares, and a transformer's layers at several batch sizes. Any prefix has some of each.
SHAPES = [
    *[(1024, 1024, 1024), (64, 4096, 4096), (2048, 3072, 768), (512, 4096, 11008)],
    *[(4096, 4096, 4096), (16, 11008, 4096), (8192, 768, 768), (256, 1024, 4096)],
    *[(2048, 2048, 2048), (128, 12288, 4096), (2048, 768, 3072), (1024, 11008, 4096)],
    *[(512, 512, 512), (32, 4096, 11008), (4096, 1024, 256), (768, 2304, 768)],
    *[(3072, 3072, 3072), (256, 32000, 1024), (1536, 5120, 1280), (384, 1536, 6144)],
]
# What to leave for a shape under the shorter timer, and for the last process.
SECONDS_A_QUICK_SHAPE, SECONDS_TO_COMPARE = 1.8, 18


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
) -> None:
    # Programs go down bands of eight tile rows, so that neighbours share their loads.
    band_size = 8 * tl.cdiv(n, TILE_N)
    top = tl.program_id(0) // band_size * 8
    height = tl.minimum(tl.cdiv(m, TILE_M) - top, 8)
    place = tl.program_id(0) % band_size
    rows = (top + place % height) * TILE_M + tl.arange(0, TILE_M)
    columns = place // height * TILE_N + tl.arange(0, TILE_N)
    depths = tl.arange(0, TILE_K)
    left = a + (rows % m)[:, None] * k + depths[None, :]
    right = b + depths[:, None] * n + (columns % n)[None, :]
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for _ in range(k // TILE_K):
        total = tl.dot(tl.load(left), tl.load(right), total)
        left += TILE_K
        right += TILE_K * n
    inside = (rows < m)[:, None] & (columns < n)[None, :]
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16), inside)


def grid(meta: dict[str, Any]) -> tuple[int]:
    return (-(-meta["m"] // meta["TILE_M"]) * -(-meta["n"] // meta["TILE_N"]),)


def arguments(shape: Shape) -> tuple[Any, ...]:
    m, n, k = shape
    a, b = (torch.randn(size, device="cuda", dtype=torch.float16) for size in [(m, k), (k, n)])
    return a, b, a.new_zeros(m, n), m, n, k


def seconds_of(work: Callable[..., object], *args: Any) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work(*args)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def brief_timer(run: Callable[[], object], quantiles: Any) -> Any:
    return do_bench(run, warmup=1, rep=6, quantiles=quantiles)


def tune_with_finddb() -> Report:
    tuned, report = finddb.autotune(CONFIGS, KEY)(matmul), []
    for shape in SHAPES:
        report.append({"seconds": seconds_of(tuned[grid], *arguments(shape))})
        print(f"finddb {shape}: {report[-1]['seconds']:.2f} s", flush=True)
    return report


def tune_with_triton(deadline: float) -> Report:
    usual = triton.autotune(CONFIGS, KEY)(matmul)
    brief = triton.autotune(CONFIGS, KEY, do_bench=brief_timer)(matmul)
    report: Report = []
    for at, shape in enumerate(SHAPES):
        usual_seconds = min((it["seconds"] for it in report if it["is_usual"]), default=0)
        needed = 1.1 * usual_seconds + (len(SHAPES) - at - 1) * SECONDS_A_QUICK_SHAPE
        tuned = usual if at == 0 or time.time() + needed < deadline else brief
        seconds = seconds_of(tuned[grid], *arguments(shape))
        config = tuned.best_config.all_kwargs()
        report.append({"seconds": seconds, "is_usual": tuned is usual, "config": config})
        print(f"triton {shape}: {seconds:.2f} s", flush=True)
    return report


def kernel_times_ms(args: tuple[Any, ...], configs: list[dict[str, Any]]) -> list[float]:
    """By Triton's own timer, in turns."""
    runs = [functools.partial(matmul[grid], *args, **config) for config in configs]
    times: list[list[float]] = [[] for _ in runs]
    for at in [0, 1, 1, 0] * 3:
        times[at].append(do_bench(runs[at], warmup=2, rep=10, return_mode="median"))
    return [statistics.median(it) for it in times]


def warm_calls_us() -> list[float]:
    """Launches with no tuner, with finddb and with Triton's, of a kernel too short to queue up."""
    args, configs = arguments((32, 64, 64)), CONFIGS[:2]
    ours = finddb.autotune(configs, KEY, name="warm_call")(matmul)
    theirs = triton.autotune(configs, KEY, do_bench=brief_timer)(matmul)
    fixed = configs[0].all_kwargs()
    calls = [
        lambda: matmul[grid](*args, **fixed),
        lambda: ours[grid](*args),
        lambda: theirs[grid](*args),
    ]

    def repeat(call: Callable[[], object]) -> None:
        for _ in range(500):
            call()

    rounds = [[seconds_of(repeat, call) / 500 * 1e6 for call in calls] for _ in range(21)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def compare(ours: Report, theirs: Report) -> bool:
    """Runs in a new process on finddb's store, and says whether every target is met."""
    tuned, speeds, measured = finddb.autotune(CONFIGS, KEY)(matmul), [], 0
    print("m, n, k                finddb ms  Triton ms  speed  Triton's timer")
    for shape, peer in zip(SHAPES, theirs, strict=True):
        args = a, b, c, *_ = arguments(shape)
        answer = tuned.find(*args, grid=grid)
        measured += answer.measured
        tuned[grid](*args)
        assert answer.checked
        torch.testing.assert_close(c.float(), a.float() @ b.float(), rtol=0.01, atol=0.1)
        our_ms, their_ms = kernel_times_ms(args, [answer.config, peer["config"]])
        speeds.append(their_ms / our_ms)
        timer = "usual" if peer["is_usual"] else "shorter"
        print(f"{shape!s:22} {our_ms:9.4f}  {their_ms:9.4f}  {speeds[-1]:.3f}  {timer}")

    usual = [at for at, peer in enumerate(theirs) if peer["is_usual"]]
    speed, usual_speed = map(statistics.geometric_mean, [speeds, [speeds[at] for at in usual]])
    our_seconds = sum(it["seconds"] for it in ours)
    timed = [theirs[at]["seconds"] for at in usual]
    their_seconds = sum(timed) + min(timed) * (len(SHAPES) - len(usual))
    bare, our_us, their_us = warm_calls_us()
    results = {
        f"kernel speed {speed:.3f} of Triton's (least {min(speeds):.3f}), and {usual_speed:.3f} on "
        f"the {len(usual)} shapes with its usual timer": min(speed, usual_speed) >= 0.98,
        f"tuning {our_seconds:.1f} s, {our_seconds / their_seconds:.3f} of Triton's "
        f"{their_seconds:.1f} s, of which {their_seconds - sum(timed):.1f} s are "
        "projected": our_seconds <= their_seconds / 5,
        f"a second process measured {measured} configs": measured == 0,
        f"a warm call adds {our_us - bare:.1f} us to a launch of {bare:.1f} us, and Triton's "
        f"tuner {their_us - bare:.1f} us": our_us <= their_us,
    }
    print(
        f"{torch.cuda.get_device_name()}, Triton {triton.__version__}, "
        f"{len(CONFIGS)} configs, {len(SHAPES)} shapes"
    )
    for text, is_met in results.items():
        print("met:   " if is_met else "MISSED:", text)
    return all(results.values())


def run_stage(stage: str, folder: Path, deadline: float) -> int:
    if stage == "compare":
        reports = (json.loads((folder / name).read_text()) for name in ("finddb", "triton"))
        return 0 if compare(*reports) else 1
    report = tune_with_finddb() if stage == "finddb" else tune_with_triton(deadline)
    (folder / stage).write_text(json.dumps(report))
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="for the whole run")
    parser.add_argument("--stage", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stage:
        stage, folder, deadline = options.stage
        return run_stage(stage, Path(folder), float(deadline))

    deadline = time.time() + options.seconds - SECONDS_TO_COMPARE
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(FINDDB_DB=f"{folder}/user.db", TRITON_CACHE_DIR=f"{folder}/cache")
        for stage in ("finddb", "triton", "compare"):
            command = [
                sys.executable,
                "-u",
                __file__,
                "--stage",
                stage,
                folder,
                str(deadline),
            ]
            if status := subprocess.run(command, check=False).returncode:
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
