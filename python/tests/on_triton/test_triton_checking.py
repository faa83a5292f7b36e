"""What real Triton kernels do with their buffers, under Triton's interpreter."""

import functools
import os

os.environ["TRITON_INTERPRET"] = "1"

import torch
import triton
import triton.language as tl

import finddb

BLOCKS = [triton.Config({"BLOCK": block}) for block in (8, 16, 32)]


def grid(meta):
    return (32 // meta["BLOCK"],)


def failures():
    return [row["note"] for row in finddb.FindDb().rows() if row["failure"]]


@triton.jit
def add_into(x, total, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(total + at, tl.load(total + at) + tl.load(x + at))


def test_a_reinterpreted_tensor_is_put_back_and_compared_as_its_new_type():
    raw, tuned = torch.zeros(32, dtype=torch.int32), finddb.autotune(BLOCKS)(add_into)
    arguments = torch.ones(32), triton.reinterpret(raw, tl.float32)
    tuned[grid](*arguments)
    assert raw.view(torch.float32).tolist() == [1] * 32
    answer = tuned.find(*arguments, grid=grid)
    assert answer.checked and "total_dtype=float32" in answer.problem


def test_a_hook_may_be_a_partial():
    def clear(name, named):
        named[name].zero_()

    hooked = [triton.Config(it.kwargs, pre_hook=functools.partial(clear, "total")) for it in BLOCKS]
    total = torch.full((32,), 7.0)
    finddb.autotune(hooked)(add_into)[grid](torch.ones(32), total)
    assert (total.tolist(), failures()) == ([1] * 32, [])


@triton.jit
def scale_and_sum(x, y, partial, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at)
    tl.store(y + at, 2 * values)
    tl.store(partial + tl.program_id(0), tl.sum(values))


def test_one_partial_sum_a_block_is_explained():
    tuned = finddb.autotune(BLOCKS)(scale_and_sum)
    answer = tuned.find(torch.arange(32.0), torch.empty(32), torch.empty(4), grid=grid)
    assert (answer.checked, failures()) == (True, [])
    assert answer.uncompared == ["`partial` (only its total)"]


@triton.jit
def reuse_an_input(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    place = x + at
    values = 2 * tl.load(place)
    if BLOCK < 32:
        tl.store(place, values)
        values = tl.load(place)
    tl.store(y + at, values + 1)


def test_an_input_that_some_configs_reuse_as_scratch_is_explained():
    tuned = finddb.autotune(BLOCKS[::-1])(reuse_an_input)
    answer = tuned.find(torch.arange(32.0), torch.empty(32), grid=grid)
    assert (answer.checked, answer.uncompared, failures()) == (True, ["`x` (scratch)"], [])


@triton.jit
def count_through(table, n, BLOCK: tl.constexpr):
    counts = tl.load(table).to(tl.pointer_type(tl.float32))
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(counts + at, tl.load(counts + at, at < n) + 1, at < n)


def test_a_kernel_that_writes_through_a_table_of_pointers_runs_once(caplog):
    counts = torch.zeros(64)
    kernel = finddb.autotune({"BLOCK": [16, 32]})(count_through)
    kernel[lambda meta: (64 // meta["BLOCK"],)](torch.tensor([counts.data_ptr()]), 64)
    assert counts.tolist() == [1] * 64 and "pointers that it loads" in caplog.text
