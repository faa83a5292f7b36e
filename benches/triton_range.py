"""Random sizes of a Triton matmul in a tuned range, beside a Search of each.

Both ways start with an empty store and no compiled kernels. Their answers for each size are then
timed as graphs that take turns on a cold cache.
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
import triton.language as tl

import finddb

SPACE = {
    "BM": [64, 16, 32, 128, 256],
    "BN": [64, 32, 128, 256],
    "BK": [64, 32, 128],
    "num_warps": [4, 8],
    "num_stages": [3, 4, 5],
}
ROUNDS = 9


def matmul(  # type: ignore[no-untyped-def]
    a,
    b,
    c,
    m,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    left = a + rows * K + tl.arange(0, BK)[None, :]
    right = b + columns * K + tl.arange(0, BK)[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    for at in range(0, K, BK):
        total = tl.dot(tl.load(left + at, mask=rows < m, other=0), tl.load(right + at), total)
    tl.store(c + rows * N + columns, total, mask=rows < m)


def tuned(folder: str, **settings: Any) -> Any:
    os.environ["TRITON_CACHE_DIR"] = f"{folder}/cache"
    db = finddb.FindDb(f"{folder}/user.db")
    return finddb.autotune(SPACE, ["m", "N", "K"], db=db, **settings)(triton.jit(matmul))


def times_ms(launches: list[Any], scratch: torch.Tensor) -> list[float]:
    graphs = [torch.cuda.CUDAGraph() for _ in launches]
    for graph, launch in zip(graphs, launches, strict=True):
        launch()
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            launch()
            graph.capture_end()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in ROUNDS * graphs]
    for graph, (start, end) in zip(ROUNDS * graphs, events, strict=True):
        scratch.zero_()
        start.record()
        graph.replay()
        end.record()
    torch.cuda.synchronize()
    times = [start.elapsed_time(end) for start, end in events]
    return [statistics.median(times[at :: len(graphs)]) for at in range(len(graphs))]


def main(options: argparse.Namespace, folder: str) -> None:
    last, n, k = options.last, options.n, options.k
    a, b, c = (torch.randn(it, device="cuda").half() for it in ((last, k), (n, k), (last, n)))
    sizes = random.Random(0).sample(range(1, last + 1), options.sizes)

    def arguments(m: int) -> dict[str, Any]:
        def grid(config: dict[str, int]) -> tuple[int, int]:
            return triton.cdiv(m, config["BM"]), n // config["BN"]

        return {"a": a[:m], "b": b, "c": c[:m], "m": m, "N": n, "K": k, "grid": grid}

    # Neither way should pay for starting CUDA, Triton and the compilers.
    tuned(f"{folder}/start", evals=4).find(**arguments(last))
    own: dict[str, Any] = {"evals": options.evals} if options.evals else {}
    kernels: list[Any] = []
    configs, seconds = [], []
    for name, settings in ("the range", {"range": f"m=1..{last}"}), ("each size", own):
        kernel, start = tuned(f"{folder}/{len(kernels)}", **settings), time.monotonic()
        parts = kernel.tune_range(arguments) if "range" in settings else []
        answers = [kernel.find(**arguments(m)) for m in sizes]
        seconds.append(time.monotonic() - start)
        kernels.append(kernel)
        configs.append([it.config for it in answers])
        for part, config in parts:
            print(f"{part[0]:5} to {part[-1]:4}:", *(config[it] for it in SPACE))
        winners = len({repr(it.config) for it in answers})
        print(f"{name}: {seconds[-1]:.1f} s, {winners} different answers", flush=True)

    scratch, speeds = torch.empty(256 << 20, dtype=torch.int8, device="cuda"), []
    for m, *pair in zip(sizes, *configs, strict=True):
        # The second kernel has compiled nearly all of these configs by now.
        run = kernels[1].__wrapped__.run
        launches = [partial(run, **arguments(m), **it, warmup=False) for it in pair]
        ranged_ms, own_ms = times_ms(launches, scratch)
        speeds.append(own_ms / ranged_ms)
    print(
        f"{len(sizes)} sizes: {statistics.geometric_mean(speeds):.3f} of the speed,",
        f"{min(speeds):.2f} at worst, in 1/{seconds[1] / seconds[0]:.1f} of the time",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, default=200)
    parser.add_argument("--evals", type=int, default=60, help="for each size, or 0 for the default")
    parser.add_argument("--last", type=int, default=4096, help="the end of the range of m")
    parser.add_argument("-n", type=int, default=4096, help="a multiple of 256")
    parser.add_argument("-k", type=int, default=4096, help="a multiple of 128")
    with tempfile.TemporaryDirectory() as scratch_folder:
        main(parser.parse_args(), scratch_folder)
