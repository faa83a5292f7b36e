"""The first call of a tuned Triton matmul at new sizes, with Triton's tuner and with finddb's.

Both tuners have met a few sizes already, so every config is compiled. Their answers for each new
size are then timed as graphs that take turns on a cold cache.
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from functools import partial
from typing import Any

import torch
import triton
from triton_range import matmul, times_ms

import finddb

CONFIGS = [
    triton.Config({"BM": m, "BN": n, "BK": k}, num_warps=warps, num_stages=4)
    for m, n, warps in [(128, 256, 8), (256, 128, 8), (128, 128, 4), (128, 128, 8)]
    + [(64, 256, 4), (128, 64, 4), (64, 128, 4), (64, 64, 4)]
    for k in (64, 32)
]
N = K = 4096
# Each new size lies within a factor of 1.5 of one of these.
KNOWN = [512, 1024, 2048]


def main(count: int, folder: str) -> None:
    os.environ["TRITON_CACHE_DIR"] = f"{folder}/cache"
    a, b, c = (torch.randn(it, device="cuda").half() for it in ((3072, K), (N, K), (3072, N)))
    kernel, key, db = triton.jit(matmul), ["m", "N", "K"], finddb.FindDb(f"{folder}/user.db")
    tuners = {
        "finddb": finddb.autotune(CONFIGS, key, db=db)(kernel),
        "Triton": triton.autotune(CONFIGS, key)(kernel),
    }

    def launch(launched: Any, m: int, **config: Any) -> None:
        def grid(meta: dict[str, int]) -> tuple[int, int]:
            return triton.cdiv(m, meta["BM"]), N // meta["BN"]

        launched[grid](a[:m], b, c[:m], m, N, K, **config)

    for m in KNOWN:
        launch(tuners["finddb"], m)
    launch(tuners["Triton"], KNOWN[0])
    scratch = torch.empty(256 << 20, dtype=torch.int8, device="cuda")
    first_ms: dict[str, list[float]] = {name: [] for name in tuners}
    speeds = []
    for m in random.Random(0).sample([it for it in range(352, 3072, 16) if it not in KNOWN], count):
        for name, tuner in tuners.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            launch(tuner, m)
            torch.cuda.synchronize()
            first_ms[name].append(1000 * (time.perf_counter() - start))
        answers = [it.best_config.all_kwargs() for it in tuners.values()]
        ours, theirs = times_ms([partial(launch, kernel, m, **it) for it in answers], scratch)
        speeds.append(theirs / ours)
        print(m, *(f"{it[-1]:.0f} ms" for it in first_ms.values()), f"{speeds[-1]:.3f}", flush=True)
    for name, times in first_ms.items():
        print(f"{name}: {statistics.median(times):.1f} ms for a new size, at most {max(times):.0f}")
    mean = statistics.geometric_mean(speeds)
    print(f"finddb's answers have {mean:.3f} of the speed of Triton's, {min(speeds):.2f} at worst")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, default=20)
    with tempfile.TemporaryDirectory() as scratch_folder:
        main(parser.parse_args().sizes, scratch_folder)
