"""Checks what only a GPU shows. It needs PyTorch and CuPy, but not pytest: run it as a script."""

import sys
import traceback

import cupy
import numpy as np
import torch

import finddb

DB = finddb.FindDb(in_memory=True)
# The Python side of the slow config is the quicker one, so only the device's clock tells.
SPACE = [{"cycles": 2_000_000, "launches": 1}, {"cycles": 20_000, "launches": 8}]


def torch_is_timed_on_the_callers_stream():
    @finddb.autotune(SPACE, key=["x"], db=DB)
    def add_one(x, cycles, launches):
        for _ in range(launches):
            torch.cuda._sleep(cycles)
        x += 1

    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(8, device="cuda")
        add_one(x)
        assert x.tolist() == [1] * 8
        answer = add_one.find(x)
    assert answer.config == SPACE[1] and answer.checked and answer.time_ms > 0.05, answer


def nothing_is_measured_during_a_capture():
    @finddb.autotune({"parts": [1, 2]}, key=["x"], db=DB)
    def double(x, parts):
        for part in x.chunk(parts):
            part *= 2

    x, graph = torch.ones(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        double(x)
    graph.replay()
    assert x.tolist() == [2] * 8
    assert double.find(x).measured == 2


def cupy_is_timed_on_the_callers_stream():
    source = """extern "C" __global__ void spin(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }"""
    spin = cupy.RawKernel(source, "spin")

    @finddb.autotune([*SPACE, {"cycles": 1, "launches": 0}], key=["x"], db=DB)
    def increment(x, cycles, launches):
        for _ in range(launches):
            spin((1,), (1,), (np.int64(cycles),))
        x += min(launches, 1)

    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros(8, "float32")
        increment(x)
        assert x.tolist() == [1] * 8
        answer = increment.find(x)
    assert answer.config == SPACE[1] and answer.checked and answer.time_ms > 0.05, answer


def source_is_tuned_on_numpy_arguments():
    source = """__global__ void square(const float *x, float *y, int n) {
        int at = blockIdx.x * BLOCK + threadIdx.x;
        if (at < n - LOSES) y[at] = x[at] * x[at];
    }"""
    x = np.arange(100_000, dtype="float32")

    def reference(x, y, n):
        y[:] = x * x

    answer = finddb.tune_kernel(
        "square",
        source,
        {"x": x, "y": np.empty_like(x), "n": x.size},
        {"BLOCK": [64, 256], "LOSES": [1, 0]},
        grid="ceil(n / BLOCK)",
        block="BLOCK",
        outputs=["y"],
        reference=reference,
        db=DB,
    )
    assert (answer.config["LOSES"], answer.measured, answer.checked) == (0, 4, True), answer


status = 0
for check in (
    torch_is_timed_on_the_callers_stream,
    nothing_is_measured_during_a_capture,
    cupy_is_timed_on_the_callers_stream,
    source_is_tuned_on_numpy_arguments,
):
    try:
        check()
        print("passed:", check.__name__)
    except Exception:
        traceback.print_exc()
        status = 1
sys.exit(status)
