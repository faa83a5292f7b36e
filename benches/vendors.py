"""finddb's GEMM and convolution winners beside cuBLAS and cuDNN, on one GPU.

    vendors.py FINDDB SHARED [gemm] [resnet_fp32] [resnet_fp16] [channels_last] [llama]

The command tunes. Then each winner, through the Python package, and the vendor's call, through
PyTorch, are timed in turns on the same tensors. `llama` times them as a model runs them. The other
parts time launches on a stream, or with --graphs CUDA graphs.
"""

import argparse
import functools
import itertools
import json
import math
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import finddb

TYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}
TURNS = 7
SAMPLE_MS = 2.0
# The cycles that the device waits for each run, so that Python has queued them all before it starts.
HEAD_START = 200_000
# The layers of a model in a graph, at most, and the bytes of weights after which they repeat.
MAX_LAYERS, WEIGHT_BYTES = 400, 512 << 20
TARGET = 0.97
Run = Callable[[], object]
Sampler = Callable[[], float]


def random(key: str, *shape: int) -> torch.Tensor:
    data_type = next(found for name, found in TYPES.items() if name in key)
    return torch.empty(shape, dtype=data_type, device="cuda").uniform_(-1, 1)


def gemm(key: str) -> tuple[list[torch.Tensor], Run]:
    """A column-major matrix is PyTorch's transposed, so C' = B' A'."""
    _, transposes, sizes, _ = key.split("-")
    m, n, k = map(int, sizes.split("x"))
    a = random(key, k, m) if transposes[0] == "N" else random(key, m, k)
    b = random(key, n, k) if transposes[1] == "N" else random(key, k, n)
    right, left = (it if how == "N" else it.t() for it, how in zip((a, b), transposes, strict=True))
    return [a, b, random(key, n, m)], lambda: left @ right


def convolution(key: str) -> tuple[list[torch.Tensor], Run]:
    """A backward key names the sizes of y before those of x."""
    parts = [[int(size) for size in part.split("x")] for part in key.split("-")[:10]]
    first, taps, second, [n], pads, strides = parts[:3], parts[3], parts[4:7], *parts[7:]
    x_sizes, y_sizes = (first, second) if key[-1] == "F" else (second, first)
    ([c], [h], [w]), ([k], [out_h], [out_w]) = x_sizes, y_sizes
    layout = torch.channels_last if "NHWC" in key else torch.contiguous_format
    shapes = [(n, c, h, w), (k, c, *taps), (n, k, out_h, out_w)]
    x, weights, y = tensors = [random(key, *it).contiguous(memory_format=layout) for it in shapes]
    if key[-1] == "F":
        return tensors, lambda: torch.nn.functional.conv2d(x, weights, None, strides, pads)
    wanted = [key[-1] == "B", key[-1] == "W", False]
    return tensors, lambda: torch.ops.aten.convolution_backward(
        y, x, weights, None, strides, pads, [1, 1], False, [0, 0], 1, wanted
    )[wanted.index(True)]


def elapsed_ms(run: Run) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end))


def sampler(run: Run, repeats: int, as_graph: bool) -> Sampler:
    def repeated() -> None:
        for _ in range(repeats):
            run()

    def queued_ms() -> float:
        torch.cuda._sleep(HEAD_START * repeats)
        return elapsed_ms(repeated) / repeats

    if not as_graph:
        return queued_ms
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    repeated()
    graph.capture_end()
    return lambda: elapsed_ms(graph.replay) / repeats


def in_turns(samplers: Sequence[Sampler], turns: int = TURNS) -> list[list[float]]:
    """Each sampler's samples, after one that warms it up."""
    samples: list[list[float]] = [[] for _ in samplers]
    for turn in range(turns + 1):
        for at in sorted(range(len(samplers)), reverse=turn % 2 == 1):
            samples[at].append(samplers[at]())
    return [times[1:] for times in samples]


@dataclass
class Result:
    ours: float
    theirs: float


def require_close(key: str, got: torch.Tensor, wanted: Any) -> None:
    error = float((got - wanted).abs().max() / wanted.abs().max())
    if not error < 0.02:
        raise RuntimeError(f"{key}: the outputs differ by {error:.3g} of the largest")


def repeated(db: finddb.FindDb, key: str, as_graphs: bool) -> Result:
    """Times each side running again and again on the same tensors."""
    tensors, theirs = gemm(key) if key.startswith("gemm") else convolution(key)
    runs: list[Run] = [functools.partial(finddb.plan(key, db=db), *tensors), theirs]
    runs[0]()
    require_close(key, tensors[{"-B": 0, "-W": 1}.get(key[-2:], -1)], theirs())
    repeats = min(100, math.ceil(SAMPLE_MS / min(map(elapsed_ms, runs))))
    samples = in_turns([sampler(run, repeats, as_graphs) for run in runs])
    return Result(*map(statistics.median, samples))


def in_model(db: finddb.FindDb, key: str) -> Result:
    """Times a graph of layers. Each has its own weights, and follows a kernel that writes its input.

    A graph of those kernels alone is timed too, and taken off both sides.
    """
    m, n, k = map(int, key.split("-")[2].split("x"))
    torch.cuda.empty_cache()  # The graphs of earlier shapes have left their memory reserved.
    x, weight = random(key, n, k), random(key, m, k)
    ours, theirs = functools.partial(finddb.linear, db=db), torch.nn.functional.linear
    require_close(key, ours(x, weight), theirs(x, weight))
    # Events add about 20 microseconds to a single call from Python.
    estimate_ms = max(elapsed_ms(lambda: theirs(x, weight)) - 0.02, 0.001)
    layers = min(MAX_LAYERS, math.ceil(SAMPLE_MS / estimate_ms))
    copies = min(layers, math.ceil(WEIGHT_BYTES / weight.nbytes))
    weights, rows = weight.repeat(copies, 1, 1).unbind(), x[:256]

    def model(linear: Callable[..., object]) -> Sampler:
        turns = itertools.cycle(weights)
        return sampler(lambda: (rows.neg_(), linear(x, next(turns))), layers, as_graph=True)

    samplers = [model(ours), model(lambda *_: None), model(theirs)]

    def result(turns: int) -> Result:
        our_ms, between_ms, their_ms = map(statistics.median, in_turns(samplers, turns))
        return Result(our_ms - between_ms, their_ms - between_ms)

    # Clocks drift by a few percent, so a result near the target is replaced by a more precise one.
    first = result(TURNS)
    return result(5 * TURNS) if abs(first.theirs / first.ours - TARGET) < 0.02 else first


def call_us(linear: Callable[..., object], key: str) -> float:
    """The host's time for one call outside a graph."""
    m, n, k = map(int, key.split("-")[2].split("x"))
    x, weight, times = random(key, n, k), random(key, m, k), []
    for _ in range(TURNS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(100):
            linear(x, weight)
        times.append((time.perf_counter() - start) * 1e4)
    return statistics.median(times)


def shown(row: dict[str, Any], result: Result) -> Result:
    times = " ".join(f"{it:8.4f}" for it in (row["time_ms"], result.ours, result.theirs))
    speed = result.theirs / result.ours
    print(f"{row['problem']:62} {times} {speed:5.3f}", row["solver"], row["config"], flush=True)
    return result


class Bench:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.arguments, self.folder = arguments, folder

    def command(self, *words: object, **variables: str) -> list[str]:
        command = [str(word) for word in (self.arguments.finddb, *words)]
        done = subprocess.run(
            command, env=os.environ | variables, stdout=subprocess.PIPE, check=True
        )
        return done.stdout.decode().splitlines()

    def tune(
        self, name: str, keys: Sequence[str], evals: int, **variables: str
    ) -> tuple[finddb.FindDb, list[dict[str, Any]]]:
        store, start = self.folder / f"{name}.db", time.monotonic()
        options = ["--db", store, "--device", "cuda:0", "--json"]
        lines = self.command(*options, "tune", "--evals", evals, *keys, **variables)
        print(
            f"{name}: tuned in {time.monotonic() - start:.0f} s. Tuned, ours, theirs (ms), speed:"
        )
        return finddb.FindDb(store, find_mode="fast"), list(map(json.loads, lines))

    def own(self, name: str, keys: Sequence[str], evals: int) -> list[Result]:
        db, rows = self.tune(name, keys, evals, FINDDB_VENDOR_LIBRARY="none")
        return [shown(it, repeated(db, it["problem"], self.arguments.graphs)) for it in rows]

    def gemm(self) -> None:
        cubes = [(2048, "FP32"), (4096, "FP32"), (4096, "FP16")]
        keys = [f"gemm-NN-{size}x{size}x{size}-{data_type}" for size, data_type in cubes]
        results = self.own("gemm", keys, self.arguments.evals or 60)
        print("gemm, of cuBLAS:", *(f"{it.theirs / it.ours:.3f}" for it in results))

    def resnet(self, form: str, passes: str = "F") -> None:
        commands = self.arguments.shared / "data/miopen/commands/Resnet50_v1.5_FP32_BS128.txt"
        layers = dict.fromkeys(self.command("problems", commands))
        for letter in passes:
            keys = [key.replace("NCHW-FP32", form) for key in layers if key[-1] == letter]
            name = f"resnet-{form}-{letter}"
            results = self.own(name, keys, self.arguments.evals or 60)
            ours, theirs = sum(it.ours for it in results), sum(it.theirs for it in results)
            print(f"{name}: {ours:.3f} ms, cuDNN {theirs:.3f} ms: {theirs / ours:.3f}")

    def resnet_fp32(self) -> None:
        self.resnet("NCHW-FP32")

    def resnet_fp16(self) -> None:
        self.resnet("NCHW-FP16")

    def channels_last(self) -> None:
        self.resnet("NHWC-FP16", "FBW")

    def llama(self) -> None:
        # A config names its release, so the command must tune the copy that PyTorch has loaded.
        loaded = Path("/proc/self/maps").read_text().split()
        library = next(word for word in loaded if "libcublasLt" in word)
        for name in self.arguments.shapes:
            shapes = self.arguments.shared / "data/gemm/shapes" / name
            keys = list(dict.fromkeys(self.command("problems", shapes)))[:: self.arguments.every]
            evals = self.arguments.evals or 60
            db, rows = self.tune(shapes.stem, keys, evals, FINDDB_VENDOR_LIBRARY=library)
            results = [shown(it, in_model(db, it["problem"])) for it in rows]
            speeds = sorted(it.theirs / it.ours for it in results)
            stored = (row["time_ms"] / it.ours for row, it in zip(rows, results, strict=True))
            sides = functools.partial(finddb.linear, db=db), torch.nn.functional.linear
            calls = [f"{call_us(it, keys[0]):.1f}" for it in sides]
            print(
                f"{shapes.stem}: gain {statistics.geometric_mean(speeds):.3f} over {len(rows)}",
                f"shapes, from {speeds[0]:.3f} to {speeds[-1]:.2f},",
                f"{sum(it < TARGET for it in speeds)} under {TARGET}.",
                f"Stored times are {statistics.geometric_mean(stored):.3f} of these.",
                f"A call takes the host {calls[0]} us, and PyTorch's {calls[1]}.",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["finddb", "shared"]:
        parser.add_argument(name, type=Path)
    parser.add_argument(
        "parts", nargs="+", choices=["gemm", "resnet_fp32", "resnet_fp16", "channels_last", "llama"]
    )
    parser.add_argument("--graphs", action="store_true", help="time CUDA graphs")
    parser.add_argument("--evals", type=int, help="candidates for each problem")
    parser.add_argument(
        "--shapes",
        nargs="+",
        default=["llama70B_untuned_gemm_bf16.csv", "dsv3_bf16_untuned_gemm.csv"],
        help="the lists that `llama` takes",
    )
    parser.add_argument("--every", type=int, default=1, help="take every Nth shape of each")
    parser.add_argument(
        "--keep", type=Path, help="a folder to keep the stores in, for the next run"
    )
    arguments = parser.parse_args()

    # PyTorch would give cuBLASLt less than the 32 MiB that NVIDIA advises and finddb gives it.
    os.environ["CUBLASLT_WORKSPACE_SIZE"] = str(32 << 10)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    with tempfile.TemporaryDirectory() as scratch, torch.cuda.stream(torch.cuda.Stream()):
        for part in arguments.parts:
            getattr(Bench(arguments, arguments.keep or Path(scratch)), part)()


if __name__ == "__main__":
    main()
