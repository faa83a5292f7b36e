"""Tunes a whole MoE file from cold, and compares it with the best of all 1,920 configs.

    moe.py FOLDER [OPTION...]

The folder holds the archives of vLLM's and SGLang's files, which are imported as priors, except
for those of the layer itself. The options are those of examples/moe/tune.py.

Every config is first screened once at each token count. To compile a quarter as many kernels, the
screen passes the group size as a number and not as a constant. Its leaders then meet finddb's
winner and the hosts' own, all with the real kernels, as graphs that take turns on a cold cache.
"""

import argparse
import glob
import itertools
import json
import os
import statistics
import sys
import tarfile
import tempfile
import time
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any
from unittest import mock

import torch
import triton

from finddb.triton._launches import LaunchingSubject

sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "examples", "moe"))
import layer
import tune

Config = dict[str, Any]
Call = tuple[torch.Tensor, ...]

LEADERS, ROUNDS = 6, 15
# The GPU waits this long before a screened run, so that Python has launched all of it by then.
HEAD_START_CYCLES = 1_000_000


def compiled(configs: Sequence[Config], call: Call) -> Iterator[Config]:
    """Yields the configs that fit the GPU, however long they take to compile."""
    subject = LaunchingSubject(layer.moe, [layer.pad, layer.product])
    with closing(subject.compiler(is_background=True)) as compiler:
        for config in compiler.in_turn(configs, (call, {})):
            with suppress(triton.OutOfResources):
                layer.moe(*call, **config)
                yield config


def time_ms(run: Callable[[], object], scratch: torch.Tensor, cycles: int = 0) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    scratch.zero_()
    torch.cuda._sleep(cycles)
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def with_variable_groups() -> Any:
    plain = layer.product.fn
    twin = types.FunctionType(plain.__code__, plain.__globals__)
    twin.__annotations__ = {k: v for k, v in plain.__annotations__.items() if k != "GROUP_SIZE_M"}
    return triton.jit(twin, do_not_specialize=[*layer.product.do_not_specialize, "GROUP_SIZE_M"])


def screen(calls: dict[int, Call], scratch: torch.Tensor) -> dict[int, list[Config]]:
    """Returns the fastest configs of each token count."""
    space = layer.SPACE | {"GROUP_SIZE_M": [1]}
    configs = [dict(zip(space, it, strict=True)) for it in itertools.product(*space.values())]
    # The largest tiles take the longest to compile, so they start first.
    configs.sort(key=lambda it: -it["BLOCK_SIZE_M"] * it["BLOCK_SIZE_N"])
    times: dict[int, list[tuple[float, Config]]] = {tokens: [] for tokens in calls}
    most, fitting, limit_ms = max(calls), 0, float("inf")
    with mock.patch.object(layer, "product", with_variable_groups()):
        for tiling in compiled(configs, calls[most]):
            for config in (tiling | {"GROUP_SIZE_M": it} for it in layer.SPACE["GROUP_SIZE_M"]):
                fitting += 1
                for tokens in sorted(calls):
                    run = partial(layer.moe, *calls[tokens], **config)
                    times[tokens].append((ms := time_ms(run, scratch, HEAD_START_CYCLES), config))
                    limit_ms = min(limit_ms, ms) if tokens == most else limit_ms
                    # More tokens take no less time, so it cannot win at any larger count.
                    if ms > 2 * limit_ms:
                        break
    print(f"{fitting} configs fit the GPU, and were screened", flush=True)
    ranked = {tokens: sorted(it, key=lambda it: it[0]) for tokens, it in times.items()}
    return {tokens: [config for _, config in it[:LEADERS]] for tokens, it in ranked.items()}


def race(configs: Sequence[Config], call: Call, scratch: torch.Tensor) -> list[float]:
    graphs = [torch.cuda.CUDAGraph() for _ in configs]
    for graph, config in zip(graphs, configs, strict=True):
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            layer.moe(*call, **config)
            graph.capture_end()
    rounds = [[time_ms(it.replay, scratch) for it in graphs] for _ in range(ROUNDS)]
    return [statistics.median(it) for it in zip(*rounds, strict=True)]


def entries(path: str) -> dict[int, Config]:
    with open(path) as file:
        counts = {int(at): it for at, it in json.load(file).items() if at.isdigit()}
    return {tokens: {name: it[name] for name in layer.SPACE} for tokens, it in counts.items()}


def compare(options: argparse.Namespace, files: dict[str, dict[int, Config]]) -> None:
    weights = layer.random_weights(options.experts, options.size, options.hidden, "cuda")
    calls = {it: layer.random_call(it, options.top_k, *weights) for it in options.tokens}
    scratch = torch.empty(256 << 20, dtype=torch.int8, device="cuda")
    leaders = screen(calls, scratch)
    wanted = itertools.chain(*leaders.values(), *(it.values() for it in files.values()))
    fitting = list(compiled(list({repr(it): it for it in wanted}.values()), calls[max(calls)]))
    speeds: dict[str, list[float]] = {name: [] for name in files}
    for tokens, call in calls.items():
        own = {name: it[tokens] for name, it in files.items() if it.get(tokens) in fitting}
        configs = [*own.values(), *(it for it in leaders[tokens] if it in fitting)]
        times = race(configs, call, scratch)
        best_ms = min(times)
        for name, ms in zip(own, times, strict=False):
            speeds[name].append(best_ms / ms)
        shares = (f"{name} {speeds[name][-1]:.3f}" for name in own)
        best = configs[times.index(best_ms)].values()
        print(f"{tokens:5} tokens: {best_ms:.4f} ms with", *best, "|", *shares, flush=True)
    for name, all_counts in speeds.items():
        if all_counts:
            mean = statistics.geometric_mean(all_counts)
            print(f"{name}: {mean:.3f} of exhaustive, and {min(all_counts):.3f} at worst")


def main(archives: str, words: list[str], folder: str) -> None:
    os.environ.update(FINDDB_DB=f"{folder}/user.db", TRITON_CACHE_DIR=f"{folder}/cache")
    for path in glob.glob(f"{archives}/*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(f"{folder}/files", filter="data")
    options = tune.parse([*words, "--out", f"{folder}/tuned"])
    shipped = sorted(glob.glob(f"{folder}/files/**/E=*.json", recursive=True))
    own = f"/E={options.experts},N={options.size},"
    options.priors = [it for it in shipped if own not in it]

    start = time.monotonic()
    written = tune.tune(options)
    seconds = time.monotonic() - start
    print(f"tuned in {seconds:.1f} s, with {len(options.priors)} other files", flush=True)
    files = {"finddb": entries(written)}
    for path in (it for it in shipped if it.endswith(os.path.basename(written))):
        files["shipped"] = entries(path)
    compare(options, files)
    print(
        f"finddb took {seconds:.1f} s, and the comparison {time.monotonic() - start - seconds:.1f} s"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_folder:
        main(sys.argv[1], sys.argv[2:], scratch_folder)
