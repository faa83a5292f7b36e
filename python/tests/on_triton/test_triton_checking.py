"""What real Triton kernels do with their buffers, under Triton's interpreter."""

import functools
import os

os.environ["TRITON_INTERPRET"] = "1"

import pytest
import torch
import triton
import triton.language as tl

import finddb
import finddb.triton

BLOCKS = [triton.Config({"BLOCK": block}) for block in (8, 16, 32)]


def grid(meta):
    return (32 // meta["BLOCK"],)


def stand_in_for(kernel, configs, *arguments, grid=grid):
    finddb.triton.enable()
    try:
        triton.autotune(configs, [], do_bench=lambda *_, **__: [1.0])(kernel)[grid](*arguments)
    finally:
        finddb.triton.disable()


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


@triton.jit
def count_in_a_helper(table, n, BLOCK: tl.constexpr):
    count_through(table, n, BLOCK)


@triton.jit
def count_at(address, n, BLOCK: tl.constexpr):
    counts = address.to(tl.pointer_type(tl.float32))
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(counts + at, 1.0, at < n)


@triton.jit
def count_by_descriptor(table, n, BLOCK: tl.constexpr):
    counts = tl.load(table).to(tl.pointer_type(tl.float32))
    tiles, at = tl.make_tensor_descriptor(counts, [n], [1], [BLOCK]), tl.program_id(0) * BLOCK
    tiles.store([at], tiles.load([at]) + 1)


@pytest.mark.parametrize(
    "kernel", [count_through, count_in_a_helper, count_at, count_by_descriptor]
)
def test_a_kernel_that_writes_through_addresses_runs_once(kernel, caplog):
    counts = torch.zeros(64)
    where = counts.data_ptr() if kernel is count_at else torch.tensor([counts.data_ptr()])
    finddb.autotune({"BLOCK": [16, 32]})(kernel)[lambda meta: (64 // meta["BLOCK"],)](where, 64)
    assert counts.tolist() == [1] * 64 and "pointers that it loads" in caplog.text


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr, SHORT: tl.constexpr = 0):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at), at < n - SHORT)


def test_an_output_that_holds_the_answer_already_is_copied_once_and_hides_no_fault(monkeypatch):
    copies = []
    clone = torch.Tensor.clone
    monkeypatch.setattr(torch.Tensor, "clone", lambda it: copies.append(it.numel()) or clone(it))
    x = torch.rand(4096)
    configs = [triton.Config({"BLOCK": block, "SHORT": 0}) for block in (1024, 2048, 4096)]
    configs.append(triton.Config({"BLOCK": 4096, "SHORT": 1}))
    # Digests of so small an array would be copies too.
    monkeypatch.setattr(finddb._arrays.TorchArrays, "digest", lambda _, it: it.sum())
    tuned = finddb.autotune(configs)(double)
    answer = tuned.find(x, y := 2 * x, 4096, grid=lambda meta: (4096 // meta["BLOCK"],))
    assert answer.checked and len(failures()) == 1 and y.equal(2 * x)
    # The second copy is of the wrong config's output, for the vote.
    assert copies.count(4096) == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
@pytest.mark.parametrize(("place", "short", "stale"), [(3, 1, 0), (3, 1, 8), (0, 1, 0), (0, 32, 0)])
def test_an_old_answer_in_an_output_hides_no_config_that_skips_it(dtype, place, short, stale):
    configs = [triton.Config({"BLOCK": block, "SHORT": 0}) for block in (8, 16, 32)]
    configs.insert(place, triton.Config({"BLOCK": 32, "SHORT": short}))
    x = torch.arange(1, 33).to(dtype)
    y = 2 * x
    y[:stale] = 0
    stand_in_for(double, configs, x, y, 32)
    wrong = [row["config"] for row in finddb.FindDb().rows() if row["failure"]]
    assert len(wrong) == 1 and f"SHORT={short}" in wrong[0] and y.equal(2 * x)


@triton.jit
def relu(x, BLOCK: tl.constexpr, END: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.maximum(tl.load(x + at), 0), at < END)


@pytest.mark.parametrize("least", [1.0, -24.0])
def test_a_kernel_that_works_in_place_is_checked_although_it_writes_nothing_or_zeros(least):
    pairs = [(8, 32), (16, 32), (32, 16), (32, 32)]
    tuned = finddb.autotune([{"BLOCK": block, "END": end} for block, end in pairs])(relu)
    answer = tuned.find(x := torch.arange(least, least + 32), grid=grid)
    assert (answer.checked, answer.config["END"], len(failures())) == (True, 32, 1)
    assert x.equal(torch.arange(least, least + 32))


def test_only_an_argument_that_is_never_loaded_counts_as_only_written():
    @triton.jit
    def helper(pointer):
        return tl.load(pointer)

    @triton.jit
    def kernel(plain, loaded, counter, passed, tile):
        tl.store(plain, tl.load(loaded) + helper(passed) + tl.atomic_add(counter, 1))
        tl.store(loaded, 0)
        tl.store(passed, 0)
        tile.store([0], tile.load([0]))

    assert finddb._subject.Subject(kernel).flow.only_written == {"plain"}


@triton.jit
def total_into(x, total, BLOCK: tl.constexpr):
    tl.atomic_add(total, tl.sum(tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))))


def test_an_expanded_tensor_is_put_back(caplog):
    stand_in_for(total_into, BLOCKS, torch.arange(32.0), total := torch.ones(1).expand(4))
    assert (total.tolist(), caplog.text) == ([497] * 4, "")


@triton.jit
def relu_into(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.maximum(tl.load(x + at), 0))


def test_an_output_may_be_another_view_of_the_input():
    x = torch.arange(1.0, 33)
    answer = finddb.autotune(BLOCKS)(relu_into).find(x, x.view(4, 8), grid=grid)
    assert (answer.checked, failures(), x.tolist()) == (True, [], list(range(1, 33)))


@pytest.mark.parametrize("size", [0, 32])
def test_a_launch_with_no_work_stores_no_winner(size, caplog):
    stand_in_for(double, BLOCKS, torch.rand(size), torch.rand(size), 0, grid=(size // 32,))
    assert not finddb.FindDb().rows() and "nothing is written" in caplog.text


@triton.jit
def attend(x, y, BLOCK: tl.constexpr, GAIN: tl.constexpr):
    at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + at).to(tl.float32)
    # The block stands for the running maximum, which changes how the weights are rounded.
    weights = (tl.exp(tl.dot(tile, tile) / 8) * BLOCK).to(x.dtype.element_ty)
    tl.store(y + at, tl.dot(weights.to(tl.float32), tile) * GAIN / BLOCK)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_an_fp32_output_may_differ_by_the_rounding_of_operands_but_no_more(dtype):
    pairs = [(1, 1.0), (2, 1.0), (4, 1.0), (3, 1.0), (1, 1.02)]
    configs = [triton.Config({"BLOCK": block, "GAIN": gain}) for block, gain in pairs]
    x = torch.randn(16, 16, generator=torch.Generator().manual_seed(0)).to(dtype)
    stand_in_for(attend, configs, x, torch.empty(16, 16), grid=(1,))
    wrong = [row["config"] for row in finddb.FindDb().rows() if row["failure"]]
    assert len(wrong) == 1 and "GAIN=1.02" in wrong[0]


@triton.jit
def weight_gradient(x, dy, dw, BLOCK: tl.constexpr, END: tl.constexpr):
    terms = tl.zeros((BLOCK,), tl.float32)
    for start in tl.static_range(0, END, BLOCK):
        at = start + tl.arange(0, BLOCK)
        terms += tl.load(x + at) * tl.load(dy + at)
    tl.store(dw, tl.sum(terms))


@pytest.mark.parametrize("place", [0, 1, 7])
def test_configs_that_differ_where_terms_cancel_are_checked_on_other_values(place, caplog):
    pairs = [(1, 64), (2, 64), (4, 64), (8, 64), (16, 64), (32, 64), (64, 64)]
    pairs.insert(place, (8, 56))
    x = torch.randn(64, generator=torch.Generator().manual_seed(1))
    arguments = x - x.mean(), torch.ones(64), torch.rand(1)
    configs = [triton.Config({"BLOCK": block, "END": end}) for block, end in pairs]
    stand_in_for(weight_gradient, configs, *arguments, grid=(1,))
    refused = [row["config"] for row in finddb.FindDb().rows() if not row["checked"]]
    assert len(refused) == 1 and "END=56" in refused[0] and "unchecked" not in caplog.text


def test_a_default_config_that_writes_nothing_is_not_taken_for_a_call_with_no_work():
    pairs = [(32, 32), (8, 0), (16, 0), (32, 0)]
    tuned = finddb.autotune([{"BLOCK": block, "SHORT": short} for block, short in pairs])(double)
    with pytest.raises(finddb.Error, match="disagree with the default"):
        tuned[grid](torch.rand(32), torch.rand(32), 32)


@triton.jit
def bin_of(x, at):
    return (tl.load(x + at) * 16).to(tl.int32)


@triton.jit
def count_into(counts, bins):
    tl.atomic_add(counts + bins, 1.0)


@triton.jit
def histogram(x, counts, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(counts + (tl.load(x + at) * 16).to(tl.int32), 1.0)


@triton.jit
def histogram_in_helpers(x, counts, BLOCK: tl.constexpr):
    count_into(counts, bin_of(x, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))


@pytest.mark.parametrize("kernel", [histogram, histogram_in_helpers])
def test_floats_that_become_indices_keep_their_values(kernel):
    memory = torch.zeros(64)
    stand_in_for(kernel, BLOCKS, torch.zeros(32), memory[32:48])
    assert memory.tolist() == [0] * 32 + [32] + [0] * 31


def test_only_values_that_reach_an_address_count_as_indices():
    @triton.jit
    def kernel(table, where, rows, row, bound, mask, out):
        value = tl.load(table + tl.load(where).to(tl.int32))
        rows.store([tl.load(row).to(tl.int32)], value)
        for at in range(tl.load(bound).to(tl.int32)):
            tl.store(out + at, value, tl.load(mask) > 0)

    assert finddb._subject.Subject(kernel).flow.indices == {"where", "row", "bound"}


@triton.jit
def split_sum(x, y, sums, arrived, SPLIT: tl.constexpr):
    at = tl.arange(0, 16)
    rows = tl.program_id(0) * (4 // SPLIT) + tl.arange(0, 4 // SPLIT)
    part = tl.sum(tl.load(x + rows[:, None] * 16 + at[None, :]), 0)
    if SPLIT == 1:
        tl.store(y + at, part)
    else:
        tl.atomic_add(sums + at, part)
        if tl.atomic_add(arrived, 1) == SPLIT - 1:
            tl.store(y + at, tl.load(sums + at))
            tl.store(sums + at, 0.0)
            tl.store(arrived, 0)


@pytest.mark.parametrize("make", [torch.rand, torch.zeros])
def test_a_workspace_that_only_some_configs_use_keeps_its_zeros(make, caplog):
    configs = [triton.Config({"SPLIT": 1}, num_warps=it) for it in (1, 2, 4)]
    configs += [triton.Config({"SPLIT": it}) for it in (2, 4)]
    arguments = make(4, 16), torch.rand(16), torch.zeros(16), torch.zeros(1, dtype=torch.int32)
    stand_in_for(split_sum, configs, *arguments, grid=lambda meta: (meta["SPLIT"],))
    assert (len({it["config"] for it in finddb.FindDb().rows()}), failures()) == (5, [])
    assert not caplog.text


def test_sums_of_centred_data_are_checked_on_other_values(caplog):
    x, dy = torch.randn(2, 64, generator=torch.Generator().manual_seed(1))
    x -= dy * (x @ dy) / (dy @ dy)
    configs = [triton.Config({"BLOCK": 1, "END": 64}, num_warps=it) for it in (1, 2, 4)]
    configs += [triton.Config({"BLOCK": it, "END": 64}) for it in (8, 64)]
    stand_in_for(weight_gradient, configs, x, dy, torch.rand(1), grid=(1,))
    assert (failures(), caplog.text) == ([], "")
