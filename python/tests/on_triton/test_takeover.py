"""Unchanged `triton.autotune` kernels, tuned by finddb under Triton's interpreter."""

import copy
import gc
import os
import subprocess
import sys
import textwrap
import threading

os.environ["TRITON_INTERPRET"] = "1"

import pytest
import torch
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

import finddb


@pytest.fixture(autouse=True)
def takeover():
    finddb.triton.enable()
    yield
    finddb.triton.disable()


@triton.jit
def add_into(x, total, n, BLOCK: tl.constexpr, LOSES: tl.constexpr = 0):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n - LOSES
    tl.store(total + at, tl.load(total + at, inside) + tl.load(x + at, inside), inside)


def blocks(*sizes):
    return [triton.Config({"BLOCK": size}) for size in sizes]


def grid(meta):
    return (64 // meta["BLOCK"],)


def add(kernel, n=40):
    x, total = torch.arange(1.0, n + 1), torch.ones(n)
    kernel[grid](x, total, n)
    return (total - x).unique().tolist()


def rows():
    return finddb.FindDb().rows()


def one_ms(call, quantiles):
    """Triton's own timer needs a GPU."""
    return [1.0] * 3


def test_a_wrong_first_config_never_answers_and_the_call_runs_once():
    configs = [triton.Config({"BLOCK": 64, "LOSES": 1}), *blocks(8, 16, 32)]
    kernel = triton.autotune(configs, ["n"])(add_into)
    assert add(kernel) == add(kernel) == [1]
    assert any(kernel.best_config is it for it in configs[1:])
    assert kernel.cache == {(40, "torch.float32", "torch.float32"): kernel.best_config}
    assert ["LOSES=1" in row["config"] for row in rows() if row["failure"]] == [True]


def test_pruning_is_obeyed_also_against_a_stored_winner():
    first = triton.autotune(blocks(8, 16, 32), ["n"])(add_into)
    add(first)

    def prune(configs, named, **kwargs):
        assert named["n"] == 40
        return [it for it in configs if it.kwargs != first.best_config.kwargs]

    second = triton.autotune(blocks(8, 16, 32), ["n"], {"early_config_prune": prune})(add_into)
    assert add(second) == [1]
    assert second.best_config.kwargs != first.best_config.kwargs

    model = {"perf_model": lambda BLOCK, **_: BLOCK, "top_k": 1}
    third = triton.autotune(blocks(32, 4, 16), ["n"], model)(add_into)
    assert (add(third), third.best_config.kwargs) == ([1], {"BLOCK": 4})


def test_reset_to_zero_acts_on_a_keys_first_call_whatever_is_stored():
    for _ in range(2):
        kernel = triton.autotune(blocks(16, 64), ["n"], reset_to_zero=["total"])(add_into)
        assert (add(kernel), add(kernel)) == ([0], [1])


def test_the_autotuners_hooks_surround_each_trial():
    calls = []
    kernel = triton.autotune(
        blocks(16, 64),
        ["n"],
        pre_hook=lambda named, reset_only=False: calls.append("reset" if reset_only else "pre"),
        post_hook=lambda named, exception: calls.append("post"),
    )(add_into)
    assert add(kernel) == add(kernel) == [1]
    assert len(calls) > 4 and calls == ["pre", "post"] * (len(calls) // 2) + ["reset"]


def test_subclasses_and_heuristics_on_both_sides_are_tuned():
    class Counting(Autotuner):
        calls = 0

        def run(self, *args, **kwargs):
            self.calls += 1
            return super().run(*args, **kwargs)

    inner = triton.heuristics({"LOSES": lambda named: 0 * named["BLOCK"]})(add_into)
    kernel = Counting(inner, inner.arg_names, blocks(16, 64), ["n"], None, ["total"])
    outer = triton.heuristics({"n": lambda named: len(named["x"])})(kernel)
    total = torch.ones(20)
    outer[grid](torch.ones(20), total)
    assert (total.tolist(), kernel.calls) == ([2] * 20, 1)
    assert {row["problem"] for row in rows()} == {
        "add_into:n=20,total_dtype=float32,x_dtype=float32"
    }


def test_an_entry_that_the_library_puts_into_the_cache_is_obeyed():
    kernel = triton.autotune(blocks(16, 64), ["n"])(add_into)
    add(kernel)
    (key,), own = kernel.cache, triton.Config({"BLOCK": 2})
    kernel.cache[key] = own
    assert add(kernel) == [1] and kernel.best_config is own
    kernel.cache.clear()
    assert add(kernel) == [1] and kernel.best_config in kernel.configs


def test_a_configs_hook_may_shape_a_tensor_descriptor():
    def shape(named):
        named["rows"].block_shape = [named["BLOCK"], 16]

    @triton.autotune([triton.Config({"BLOCK": it}, pre_hook=shape) for it in (2, 4, 8)], ["n"])
    @triton.jit
    def increment(rows, n, BLOCK: tl.constexpr):
        at = [tl.program_id(0) * BLOCK, 0]
        rows.store(at, rows.load(at) + 1)

    x = torch.arange(128.0).view(8, 16)
    increment[lambda meta: (8 // meta["BLOCK"],)](TensorDescriptor.from_tensor(x, [1, 16]), 8)
    assert x.flatten().equal(torch.arange(1.0, 129))
    assert rows() and all(row["checked"] for row in rows())


def test_the_caller_may_read_best_config_to_add_up_partial_sums():
    @triton.autotune(blocks(8, 16, 32), ["n"])
    @triton.jit
    def partial_sums(x, sums, n, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + at)))

    sums = torch.full((4,), torch.nan)
    partial_sums[lambda meta: (32 // meta["BLOCK"],)](torch.arange(32.0), sums, 32)
    assert sums[: 32 // partial_sums.best_config.kwargs["BLOCK"]].sum() == 496
    assert not any(row["failure"] for row in rows())


def test_what_finddb_cannot_handle_goes_to_triton_with_one_warning(caplog):
    @triton.autotune(blocks(16, 64), ["n", "tag"], do_bench=one_ms)
    @triton.jit
    def fill(out, n, tag: tl.constexpr, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, 3.0, at < n)

    for n in 5, 6:
        out = torch.zeros(n)
        fill[(1,)](out, n, object())
        assert out.tolist() == [3] * n
    assert [it.message.split(":")[0] for it in caplog.records] == [
        "fill goes to Triton's own tuner"
    ]


def test_a_bad_setting_does_not_fail_the_program(monkeypatch, caplog):
    monkeypatch.setenv("FINDDB_EVALS", "many")
    assert add(triton.autotune(blocks(16, 64), ["n"], do_bench=one_ms)(add_into)) == [1]
    assert "FINDDB_EVALS" in caplog.text


def test_a_mistake_in_the_call_raises_as_under_triton(caplog):
    kernel = triton.autotune(blocks(16, 64), ["n"], do_bench=one_ms)(add_into)
    with pytest.raises(ValueError, match="Conflicting meta-parameters"):
        kernel[grid](torch.ones(4), torch.ones(4), 4, BLOCK=4)
    assert not caplog.records and not rows()


def test_an_old_triton_is_left_alone(monkeypatch, caplog):
    finddb.triton.disable()
    monkeypatch.setattr(triton, "__version__", "3.1.0")
    finddb.triton.enable()
    add(triton.autotune(blocks(16, 64), ["n"], do_bench=one_ms)(add_into))
    assert "Triton 3.1.0 tunes by itself" in caplog.text and not rows()


def test_a_warm_up_measures_nothing_and_a_copy_is_tuned_by_itself():
    kernel = triton.autotune(blocks(16, 64), ["n"])(add_into)
    total = torch.ones(4)
    kernel.run(torch.ones(4), total, 4, grid=grid, warmup=True)
    assert total.tolist() == [1] * 4 and not rows()
    twin = copy.copy(kernel)
    twin.configs, twin.cache = blocks(2, 4), {}
    assert add(twin, 4) == [1] and twin.best_config in twin.configs


def test_a_backward_pass_is_tuned_on_another_thread_without_a_trace():
    kernel = triton.autotune(blocks(16, 64), ["n"])(add_into)

    class PlusOne(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())

        @staticmethod
        def backward(context, gradient):
            total = torch.ones(8)
            kernel[grid](gradient, total, 8)
            return total

    x = torch.ones(8, requires_grad=True)
    thread = threading.Thread(target=PlusOne.apply(x).backward, args=(torch.arange(8.0),))
    thread.start()
    thread.join()
    assert x.grad.equal(torch.arange(1.0, 9)) and rows()


def test_background_mode_goes_ahead_and_tunes_on_later_calls(monkeypatch):
    monkeypatch.setattr(finddb._tuner, "_PAUSE", 0)
    monkeypatch.setattr(finddb._tuner, "_TURN_SECONDS", 1e-3)
    configs = [*blocks(8, 16, 32), triton.Config({"BLOCK": 64, "LOSES": 1})]
    kernel, counts = triton.autotune(configs, ["n"])(add_into), []
    with finddb.settings(background=True):
        while not kernel.cache and len(counts) < 50:
            assert add(kernel) == [1]
            counts.append(len({row["config"] for row in rows()}))
    assert kernel.cache and counts[0] == 0 and counts[-1] == 4 and len(set(counts)) > 2


def add_plainly(x, total, n, **options):
    total += x


@pytest.mark.parametrize("background", [False, True])
def test_no_array_outlives_its_call_even_with_no_garbage_collection(background, monkeypatch):
    monkeypatch.setattr(finddb._tuner, "_PAUSE", 0)
    # The interpreter makes cycles of its own.
    monkeypatch.setattr(add_into, "run", add_plainly)
    kernel = triton.autotune(blocks(8, 16, 32), ["n"])(add_into)
    gc.collect()
    gc.disable()
    try:
        with finddb.settings(background=background):
            while not kernel.cache:
                add(kernel, 41)
                assert not [
                    it for it in gc.get_objects() if type(it) is torch.Tensor and it.shape == (41,)
                ]
    finally:
        gc.enable()


def test_a_capture_does_not_record_the_reset(monkeypatch):
    monkeypatch.setattr(finddb._trial.clocks.Clock, "is_capturing", lambda _: True)
    assert add(triton.autotune(blocks(16, 64), ["n"], reset_to_zero=["total"])(add_into)) == [1]


@triton.jit
def namesake(x, total, n, BLOCK: tl.constexpr):
    add_into(x, total, n, BLOCK)


def test_kernels_of_one_name_keep_their_own_results(monkeypatch):
    monkeypatch.setattr(finddb._tuner, "identifier", lambda name: "add_into")
    counts = []
    for function in [add_into, namesake] * 2:
        assert add(triton.autotune(blocks(16, 64), ["n"])(function)) == [1]
        counts.append(finddb.triton._kernel.tally["tuned"])
    assert [it - counts[0] for it in counts] == [0, 1, 1, 1]


def test_the_keys_in_memory_are_bounded(monkeypatch):
    monkeypatch.setattr(finddb._key, "_REMEMBERED", 4)
    kernel = triton.autotune(blocks(32, 64), ["n"])(add_into)
    with finddb.settings(find_mode="fast"):
        assert all(add(kernel, n) == [1] for n in [*range(1, 12), 1])
    tuner = kernel._finddb.tuner
    assert 0 < max(map(len, [kernel.cache, tuner._by_token, tuner._by_problem])) <= 4


PROGRAM = """
    import subprocess, sys
    assert "finddb" not in sys.modules and sys.modules["sitecustomize"].IS_THE_USERS
    if sys.argv[1] == "parent":
        ranks = [subprocess.Popen([sys.executable, __file__, "rank"]) for _ in range(2)]
        sys.exit(max(rank.wait() for rank in ranks) or 7)

    import torch, triton, triton.language as tl

    @triton.autotune([triton.Config({"BLOCK": 32}, num_warps=it) for it in (1, 2, 4, 8)], ["n"])
    @triton.jit
    def fill(out, n, BLOCK: tl.constexpr):
        tl.store(out + tl.arange(0, BLOCK), 3.0)

    fill[(1,)](torch.zeros(32), 32)
    print(fill.best_config.num_warps)
"""


def test_run_reaches_child_processes_which_tune_a_key_once_and_agree(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(PROGRAM))
    (tmp_path / "sitecustomize.py").write_text("IS_THE_USERS = True")
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "finddb", "run", "--", sys.executable, "train.py", "parent"]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 7, done.stderr
    first, second = done.stdout.split()
    reused, tuned = sorted(done.stderr.splitlines())
    assert first == second and tuned.startswith("finddb: tuned 1 key in ")
    assert reused == "finddb: tuned 0 keys in 0.0 s, reused 1, refused 0 wrong configs"


def test_a_tensor_that_is_passed_twice_is_updated_once():
    x = torch.arange(1.0, 9.0)
    triton.autotune(blocks(8, 16, 32), ["n"])(add_into)[grid](x, x, 8)
    assert x.equal(2 * torch.arange(1.0, 9.0)) and rows()


def test_replaced_configs_are_obeyed():
    kernel = triton.autotune(blocks(8, 16), ["n"])(add_into)
    add(kernel)
    kernel.configs = blocks(32, 64)
    kernel.cache.clear()
    assert add(kernel) == [1] and kernel.best_config.kwargs["BLOCK"] in (32, 64)


def test_a_subclass_that_rules_configs_out_while_timing_keeps_its_say():
    class Picky(Autotuner):
        def _bench(self, *args, config, **meta):
            return [1.0 if config.kwargs["BLOCK"] == 16 else float("inf")] * 3

    kernel = Picky(add_into, add_into.arg_names, blocks(8, 16, 32), ["n"], None, None)
    assert (add(kernel), kernel.best_config.kwargs, rows()) == ([1], {"BLOCK": 16}, [])


def test_a_subclass_that_never_calls_tritons_run_gets_one_warning(caplog):
    class Apart(Autotuner):
        def run(self, *args, **kwargs):
            self.nargs = dict(zip(self.arg_names, args, strict=False))
            best = min(self.configs, key=lambda it: self._bench(*args, config=it, **kwargs))
            return self.fn.run(*args, **kwargs, **best.all_kwargs())

    kernel = Apart(add_into, add_into.arg_names, blocks(8, 16), ["n"], None, None, do_bench=one_ms)
    assert add(kernel) == add(kernel) == [1] and not rows()
    assert [it.message for it in caplog.records] == [
        "add_into goes to Triton's own tuner: Apart has a `run` of its own"
    ]


def test_configs_that_are_replaced_in_place_are_obeyed():
    kernel = triton.autotune(blocks(8, 16), ["n"])(add_into)
    add(kernel)
    kernel.configs[:] = blocks(32, 64)
    kernel.cache.clear()
    assert add(kernel) == [1] and kernel.best_config.kwargs["BLOCK"] in (32, 64)


def test_reset_to_zero_acts_again_once_the_cache_is_cleared():
    kernel = triton.autotune(blocks(16, 64), ["n"], reset_to_zero=["total"])(add_into)
    for _ in range(2):
        assert (add(kernel), add(kernel)) == ([0], [1])
        kernel.cache.clear()


def test_enabling_again_after_a_library_has_replaced_run_keeps_tritons_timer():
    Autotuner.run = finddb.triton._takeover._tritons_run
    finddb.triton.enable()
    kernel = triton.autotune(blocks(16, 64), ["n"], do_bench=one_ms)(add_into)
    # An empty batch goes to Triton's own tuner.
    assert add(kernel, 0) == [] and kernel.configs_timings
