"""Triton kernels, run by Triton's interpreter."""

import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl

import finddb


@triton.jit
def add_into(x, total, n, BLOCK: tl.constexpr, LOSES: tl.constexpr = 0):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n - LOSES
    tl.store(total + at, tl.load(total + at, inside) + tl.load(x + at, inside), inside)


def grid(meta):
    return (triton.cdiv(100, meta["BLOCK"]),)


def test_tritons_configs_and_launch_syntax_carry_over():
    configs = [triton.Config({"BLOCK": block}, num_warps=2) for block in (16, 64)]
    tuned = finddb.autotune([*configs, triton.Config({"BLOCK": 128, "LOSES": 1})], ["n"])(add_into)
    x, total = torch.arange(100.0), torch.ones(100)
    tuned[grid](x, total, 100)
    assert total.equal(x + 1)
    answer = tuned.find(x, total, 100, grid=grid)
    assert (answer.measured, answer.checked, answer.config["num_warps"]) == (0, True, 2)
    assert answer.problem == "add_into:n=100,total_dtype=float32,x_dtype=float32"
    assert [row["failure"] for row in finddb.FindDb().rows()].count("wrong") == 1


def test_hooks_and_heuristics_run():
    configs = [
        triton.Config({"BLOCK": block}, pre_hook=lambda named: named["total"].zero_())
        for block in (16, 32)
    ]
    tuned = finddb.autotune(configs, ["n"])(triton.heuristics({"LOSES": lambda _: 2})(add_into))
    total = torch.full((4,), 9.0)
    tuned[(1,)](torch.ones(4), total, 4)
    assert total.tolist() == [1, 1, 0, 0]


def test_heuristics_may_stand_above_and_tritons_arguments_are_taken():
    configs = [triton.Config({"BLOCK": block}) for block in (16, 32, 64)]
    tuned = finddb.autotune(
        configs=configs,
        key=["n"],
        prune_configs_by={"early_config_prune": lambda configs, named, **_: configs[1:]},
        reset_to_zero=["total"],
        restore_value=["x"],
        cache_results=True,
        warmup=5,
    )(add_into)
    x, total = torch.arange(100.0), torch.ones(100)
    triton.heuristics({"n": lambda named: len(named["x"])})(tuned)[grid](x, total)
    assert total.equal(x) and tuned.best_config in configs[1:]
    assert len({row["config"] for row in finddb.FindDb().rows()}) == 2


def test_a_range_of_a_kernel_is_tuned_as_one_job():
    def arguments(n):
        def grid(meta):
            return (triton.cdiv(n, meta["BLOCK"]),)

        return {"x": torch.arange(1.0, n + 1), "total": torch.ones(n), "n": n, "grid": grid}

    configs = [triton.Config({"BLOCK": block}) for block in (16, 64)]
    tuned = finddb.autotune(configs, ["n"], range="n=24..32")(add_into)
    parts = tuned.tune_range(arguments)
    assert (parts[0][0].start, parts[-1][0].stop) == (24, 33)
    rows = len(finddb.FindDb().rows())
    for n in range(24, 33):
        call = arguments(n)
        tuned.run(**call)
        assert call["total"].equal(call["x"] + 1)
    assert len(finddb.FindDb().rows()) == rows
