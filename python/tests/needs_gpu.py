"""Checks what only a GPU shows. It needs PyTorch and CuPy, but not pytest: run it as a script."""

import fcntl
import glob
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


def wrong_configs(name):
    return {it["config"] for it in DB.rows() if it["solver"] == name and it["failure"]}


def a_dummy_call_and_a_recycled_output_show_a_fault():
    for library, name in (torch, "on_torch"), (cupy, "on_cupy"):

        @finddb.autotune({"share": [1, 2]}, key=["case"], name=name, db=DB)
        def triple(x, out, case, share):
            out[: len(x) // share] = 3 * x[: len(x) // share]

        place = {"device": "cuda"} if library is torch else {}
        x = library.linspace(1, 2, 5_000_000, dtype=library.float16, **place)
        for case, arrays in enumerate([(x, 3 * x), (0 * x, 0 * x), (x, -x)]):
            answer = triple.find(*arrays, case)
            assert answer.config == {"share": 1}, answer
        assert sum(it["solver"] == name and it["failure"] == "wrong" for it in DB.rows()) == 3


def bf16_sums_may_be_reordered_but_not_scaled():
    space = [{"tile": 4096, "by": 1}, {"tile": 512, "by": 1}, {"tile": 4096, "by": 1.02}]

    @finddb.autotune(space, db=DB)
    def product(a, b, tile, by):
        pairs = zip(a.float().split(tile, 1), b.float().split(tile), strict=True)
        return (by * sum(left @ right for left, right in pairs)).bfloat16()

    a = torch.randn(256, 4096, device="cuda").bfloat16()
    assert product.find(a, torch.randn_like(a).T).checked
    assert wrong_configs("product") == {"by=1.02,tile=4096"}, wrong_configs("product")


def seeded_dropout_is_that_of_one_plain_call():
    @finddb.autotune({"a": [1, 2]}, db=DB)
    def drop(x, a):
        return torch.nn.functional.dropout(x)

    x, results = torch.arange(999.0, device="cuda"), []
    for function in drop, torch.nn.functional.dropout:
        torch.manual_seed(1)
        results.append(torch.stack([function(x), function(x)]))
    assert results[0].equal(results[1]) and not wrong_configs("drop")


def a_copy_that_does_not_fit_goes_to_the_host_and_nothing_is_kept():
    @finddb.autotune({"rows": [64, 32]}, evals=2, db=DB)
    def append(cache, rows):
        for at in range(0, 64, rows):
            cache[at : at + rows] += 1

    cache = torch.zeros(1 << 18, 1024, dtype=torch.int32, device="cuda")
    torch.cuda.empty_cache()
    before, total = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (768 << 20)) / total)
    try:
        answer = append.find(cache)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert answer.checked and not cache.any(), answer
    assert torch.cuda.memory_allocated() == before


def timing_holds_the_runners_device_lock():
    address = cupy.cuda.Device(0).pci_bus_id.lower().replace(":", "-").replace(".", "-")
    held = []

    @finddb.autotune({"a": [1, 2]}, db=DB)
    def watch(x, a):
        for path in glob.glob(f"/tmp/finddb-{address}.lock"):
            with open(path) as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    held.append(a)
        return x + 1

    watch(torch.arange(4.0, device="cuda"))
    assert set(held) == {1, 2}, held


def a_built_in_winner_runs_on_the_callers_stream_and_in_a_graph():
    x, w, bias = (torch.randn(it, device="cuda").half() for it in [(2, 8, 512), (256, 512), 256])
    graph = torch.cuda.CUDAGraph()
    with finddb.settings(evals=4):
        # The bias makes another problem, which the capture meets first and must guess for.
        finddb.linear(x, w, db=DB)
        with torch.cuda.graph(graph):
            plain, biased = finddb.linear(x, w, db=DB), finddb.linear(x, w, bias, db=DB)
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(20_000_000)
            x.neg_()
            late = finddb.linear(x, w, db=DB)
        torch.cuda.synchronize()
        graph.replay()
        for got, wanted in [(late, x @ w.T), (plain, x @ w.T), (biased, x @ w.T + bias)]:
            torch.testing.assert_close(got, wanted, atol=0.1, rtol=0.01)

        plan = finddb.plan("gemm-TN-256x16x512-FP16", db=DB)
    arrays = [
        cupy.from_dlpack(it) for it in (w, x.view(16, 512), torch.zeros_like(late[0]).repeat(2, 1))
    ]
    plan(*arrays)
    assert plan.answer.source == "user", plan.answer
    assert torch.equal(torch.from_dlpack(arrays[2]), late.view(16, 256))


def cupy_graphs_that_run_at_once_share_no_workspace():
    w = cupy.random.standard_normal((64, 65536), "float32") / 256
    inputs = cupy.random.standard_normal((2, 8, 65536), "float32")
    with finddb.settings(evals=2, find_only_solver="GemmSplitK"):
        assert finddb.plan("gemm-TN-64x8x65536-FP32", db=DB)._workspace
        finddb.linear(inputs[0], w, db=DB)
        graphs, outputs = [], []
        with cupy.cuda.Stream(non_blocking=True) as stream:
            for x in inputs:
                stream.begin_capture()
                outputs.append(finddb.linear(x, w, db=DB))
                graphs.append(stream.end_capture())
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in graphs]
    for _ in range(100):
        for graph, stream in zip(graphs, streams, strict=True):
            graph.launch(stream)
        cupy.cuda.Device().synchronize()
        cupy.testing.assert_allclose(cupy.stack(outputs), inputs @ w.T, atol=0.01)


status = 0
for check in (
    torch_is_timed_on_the_callers_stream,
    nothing_is_measured_during_a_capture,
    cupy_is_timed_on_the_callers_stream,
    source_is_tuned_on_numpy_arguments,
    a_dummy_call_and_a_recycled_output_show_a_fault,
    bf16_sums_may_be_reordered_but_not_scaled,
    seeded_dropout_is_that_of_one_plain_call,
    a_copy_that_does_not_fit_goes_to_the_host_and_nothing_is_kept,
    timing_holds_the_runners_device_lock,
    a_built_in_winner_runs_on_the_callers_stream_and_in_a_graph,
    cupy_graphs_that_run_at_once_share_no_workspace,
):
    try:
        check()
        print("passed:", check.__name__)
    except Exception:
        traceback.print_exc()
        status = 1
sys.exit(status)
