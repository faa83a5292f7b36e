"""Checks what only a GPU shows of the takeover. Run it as a script, with liger-kernel installed."""

import functools
import itertools
import statistics
import sys
import time
import traceback

import torch
import triton
import triton.language as tl
from liger_kernel.ops import dyt

import finddb

WARPS = [triton.Config({}, num_warps=it) for it in (1, 2, 4, 8)]


def failures(name):
    rows = finddb.FindDb().rows()
    return {it["config"]: it["failure"] for it in rows if it["solver"] == name and it["failure"]}


@triton.jit
def append(cache, new, slots, WIDTH: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, WIDTH)
    place = cache + tl.load(slots + row) * WIDTH + at
    tl.store(place, tl.load(place) + tl.load(new + row * WIDTH + at))


def a_few_rows_of_a_huge_cache_are_tuned_in_little_memory():
    cache = torch.ones(47 << 19, 1024, dtype=torch.float16, device="cuda")
    new = torch.randn(64, 1024, dtype=torch.float16, device="cuda")
    slots = torch.randperm(len(cache), device="cuda")[:64].clone()
    torch.cuda.empty_cache()
    ballast = torch.empty(torch.cuda.mem_get_info()[0] - (512 << 20), dtype=torch.uint8, device=0)
    before, start = torch.cuda.memory_allocated(), time.perf_counter()
    triton.autotune(WARPS, [])(append)[(64,)](cache, new, slots, 1024)
    torch.cuda.synchronize()
    print(f"a 47 GiB cache was tuned in {time.perf_counter() - start:.2f} s")
    assert torch.cuda.memory_allocated() == before
    del ballast
    assert cache[slots].equal(new + 1)
    cache[slots] = 1
    assert cache.min() == cache.max() == 1
    rows = [it for it in finddb.FindDb().rows() if it["solver"] == "append"]
    assert len({it["config"] for it in rows if it["checked"]}) == 4, rows


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)


BLOCKS = [triton.Config({"BLOCK": it}) for it in (128, 1024)]


def doubled(kernel, x):
    y = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x))
    return y


def a_graph_may_be_captured_before_and_after_tuning():
    kernel, x = triton.autotune(BLOCKS, ["n"])(double), torch.randn(5000, device="cuda")
    for _ in range(2):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = doubled(kernel, x)
        x += 1
        graph.replay()
        assert y.equal(2 * x) and doubled(kernel, x).equal(y)
    assert len(kernel.cache) == 1


def settings_reach_autograds_thread():
    kernel, x = triton.autotune(BLOCKS, ["n"])(double), torch.ones(333, device=0).requires_grad_()

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)
        backward = staticmethod(lambda context, gradient: doubled(kernel, gradient))

    def is_measured():
        Double.apply(x).backward(x.detach())
        return any("n=333" in it["problem"] for it in finddb.FindDb().rows())

    with finddb.settings(find_mode="fast"):
        assert not is_measured()
    assert is_measured()


def torch_compile_takes_both_decorators():
    x = torch.randn(7000, device="cuda")
    for decorator in triton.autotune, finddb.autotune:
        function = functools.partial(doubled, decorator(BLOCKS, ["n"])(double))
        function(x)
        torch.compiler.reset()
        assert torch.compile(function, fullgraph=True)(x).equal(2 * x)


def warm_calls_launch_the_winner():
    x, y = torch.randn(2, 64, device="cuda")
    kernel, times = triton.autotune(BLOCKS, ["n"])(double), {"finddb": [], "Triton": []}
    for name, switch in [("finddb", finddb.triton.enable), ("Triton", finddb.triton.disable)] * 15:
        switch()
        kernel[(1,)](x, y, 64)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(500):
            kernel[(1,)](x, y, 64)
        times[name].append((time.perf_counter() - start) / 500 * 1e6)
    finddb.triton.enable()
    print(
        "a warm call in us:", {name: round(statistics.median(it), 1) for name, it in times.items()}
    )
    assert y.equal(2 * x)


library_kernel = dyt._dyt_fwd_kernel.fn


@triton.jit(do_not_specialize=["turn"])
def planted(x, y, alpha, gamma, turn, N: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    """Both faults save work, so they would win. The second shows in one run of five."""
    if FAULT == 1:
        is_run = tl.program_id(0) % 2 == 0
    else:
        is_run = (FAULT == 0) | (tl.program_id(0) != 77) | (turn % 5 != 4)
    if is_run:
        library_kernel(x, y, alpha, gamma, gamma, False, N, BLOCK)


def a_wrong_and_a_racy_config_in_a_librarys_kernel_never_answer():
    configs = [triton.Config({"BLOCK": 2048, "FAULT": it}) for it in (1, 2)]
    configs += [triton.Config({"BLOCK": 128, "FAULT": 0}, num_warps=it) for it in (1, 2, 4, 8, 16)]
    turns = itertools.count()
    kernel = triton.autotune(configs, ["N"])(
        triton.heuristics({"turn": lambda _: next(turns)})(planted)
    )
    x, gamma = torch.randn(4096, 4096, device="cuda"), torch.randn(4096, device="cuda")
    y = torch.empty_like(x)
    kernel[lambda meta: (4096, 4096 // meta["BLOCK"])](x, y, x.new_ones(1), gamma, N=4096)
    wrong = failures("planted")
    assert len(wrong) == 2 and all("FAULT=0" not in it for it in wrong), wrong
    torch.testing.assert_close(y, gamma * x.tanh())


finddb.triton.enable()
status = 0
for check in (
    a_graph_may_be_captured_before_and_after_tuning,
    warm_calls_launch_the_winner,
    settings_reach_autograds_thread,
    a_few_rows_of_a_huge_cache_are_tuned_in_little_memory,
    a_wrong_and_a_racy_config_in_a_librarys_kernel_never_answer,
    torch_compile_takes_both_decorators,
):
    try:
        check()
        print("passed:", check.__name__)
    except Exception:
        traceback.print_exc()
        status = 1
    torch.cuda.empty_cache()
sys.exit(status)
