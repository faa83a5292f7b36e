"""Planted faults never answer, whatever the first call holds, and right configs are kept."""

import itertools
import math
import random
import types

import numpy as np
import pandas as pd
import pytest
import torch

import finddb
from finddb._space import Space
from finddb._subject import Compiler, Subject
from finddb._trial import Checking, Trial

FAULTS = ["tail", "tile", "scale", "half", "element", "race"]
TYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)


def failures():
    return {row["config"]: row["failure"] for row in finddb.FindDb().rows() if row["failure"]}


def product(a, b, tile, skip=0):
    starts = range(0, a.shape[1] - skip, tile)
    return sum(a[:, at : at + tile].float() @ b[at : at + tile].float() for at in starts)


@TYPES
@pytest.mark.parametrize("first_call", ["random", "zeros", "recycled"])
@pytest.mark.parametrize("fault", FAULTS)
def test_no_planted_fault_answers(fault, dtype, first_call, spend):
    runs = itertools.count()

    @finddb.autotune(
        [{"tile": 64, "bug": ""}, {"tile": 16, "bug": fault}, {"tile": 128, "bug": ""}]
    )
    def matmul(a, b, out, tile, bug):
        spend(1 if bug else 2)
        total = product(a, b, tile, tile if bug == "tile" else 0) * (1.02 if bug == "scale" else 1)
        if bug == "element" or (bug == "race" and next(runs) % 3 == 2):
            total[3, 5] += total.std()
        end = {"tail": -3, "half": out.numel() // 2}.get(bug)
        out.view(-1)[:end] = total.view(-1)[:end]

    generator = torch.Generator().manual_seed(FAULTS.index(fault))
    a, b = (torch.randn(it, generator=generator).to(dtype) for it in [(24, 256), (256, 20)])
    if first_call == "zeros":
        a, b = a * 0, b * 0
    out = product(a, b, 64).to(dtype)
    if first_call == "random":
        out = torch.randn(24, 20, generator=generator).to(dtype)
    answer = matmul.find(a, b, out)
    assert (answer.config["bug"], answer.checked) == ("", True)
    assert failures() == {f"bug={fault},tile=16": "wrong"}


@TYPES
@pytest.mark.parametrize("offset", [0, 1])
def test_configs_that_reorder_a_long_sum_are_never_refused(dtype, offset):
    @finddb.autotune({"tile": [8192, 1024, 96, 5000]}, evals=4)
    def matmul(a, b, out, tile):
        out[:] = product(a, b, tile)

    generator = torch.Generator().manual_seed(offset)
    a, b = (torch.randn(it, generator=generator).to(dtype) for it in [(8, 8192), (8192, 8)])
    assert matmul.find(a + offset, b + offset, torch.empty(8, 8, dtype=dtype)).checked
    assert failures() == {}


@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize("fill", [0.0, math.nan, 1.0])
def test_a_dummy_first_call_is_checked_on_copies_with_other_values(library, fill, spend):
    x, seen = library.full((4, 6), fill)[:, :4], []

    @finddb.autotune({"flips": [False, True]})
    def double(values, flips):
        spend(2 - flips)
        seen.append(x.tolist())
        return 2 * (values.T if flips else values)

    assert (double.find(x).config, failures()) == ({"flips": False}, {"flips=true": "wrong"})
    np.testing.assert_equal(seen, np.full((len(seen), 4, 4), fill))


def test_a_call_that_cannot_tell_keeps_the_default_until_one_can(spend, caplog):
    @finddb.autotune({"way": ["slow", "wrong", "fast"]})
    def double(x, way):
        spend({"slow": 3, "fast": 2, "wrong": 1}[way])
        return x * (3 if way == "wrong" else 2)

    for _ in range(3):
        answer = double.find(np.zeros(4, int))
        assert (answer.config, answer.checked, answer.provisional) == ({"way": "slow"}, False, True)
    assert (caplog.text.count("runs untuned"), finddb.FindDb().rows()) == (1, [])
    assert double(np.arange(4)).tolist() == [0, 2, 4, 6]
    assert double.find(np.arange(4)).config == {"way": "fast"}


def test_an_integer_output_that_holds_the_answer_still_shows_a_fault(spend):
    @finddb.autotune({"share": [1, 2]})
    def largest(x, at, share):
        spend(3 - share)
        at[: len(at) // share] = x.argmax(1)[: len(at) // share]

    x = np.random.default_rng(0).random((64, 50))
    assert largest.find(x, x.argmax(1)).config == {"share": 1}


def by_assignment(x, y, short):
    y[: len(y) - short] = 2 * x[: len(y) - short]


def by_keyword(x, y, short):
    end = y.shape[0] - short
    (np if isinstance(x, np.ndarray) else torch).add(x[:end], x[:end], out=y[:end])


@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize("function", [by_assignment, by_keyword])
@pytest.mark.parametrize("stale", [0, 8])
def test_an_old_answer_from_integers_hides_no_config_that_skips_it(library, function, stale):
    x = library.arange(1, 33)
    y = 2 * x
    y[:stale] = 0
    before = y.tolist()
    answer = finddb.autotune({"short": [0, 1]})(function).find(x, y)
    assert (answer.config, failures(), y.tolist()) == ({"short": 0}, {"short=1": "wrong"}, before)


def test_integers_that_may_be_read_keep_their_values():
    def function(plain, index, added, passed, viewed, chained, typed, target):
        plain[0], target[index[0]] = len(plain), plain.size
        index[0] = 0
        added[0] += 1
        np.negative(passed, out=passed)
        view = viewed[:1]
        view[0] = view[1]
        chained[0] = chained.copy_(plain.dtype).sum()
        typed[0] = typed.type(int)

    assert Subject(function).flow.only_written == {"plain", "target"}


def test_an_integer_output_that_is_also_an_input_keeps_its_values():
    seen = set()

    @finddb.autotune({"way": [0, 1]})
    def double(x, y, way):
        seen.add(tuple(x.tolist()))
        y[:] = 2 * x

    x = np.arange(3, 6)
    assert double.find(x, x[:]).checked and double.find(x, x).checked and seen == {(3, 4, 5)}


@pytest.mark.parametrize("value", [math.nan, 1.0])
def test_a_lone_config_is_not_checked(value):
    assert not finddb.autotune({"a": [1]})(lambda x, a: x * value).find(np.arange(3.0)).checked


def test_eight_percent_in_bf16_is_wrong():
    scale = finddb.autotune({"by": [1, 1.08]})(lambda x, by: x * by)
    scale(torch.linspace(-1, 1, 64).bfloat16())
    assert failures() == {"by=1.08": "wrong"}


@pytest.mark.parametrize("junk", [np.full(8, 1e30), np.arange(8) * 1e30])
def test_junk_in_an_unwritten_part_does_not_widen_the_tolerance(junk):
    @finddb.autotune({"by": [1, -1000]})
    def scale(x, out, by):
        out[:4] = x * by

    scale(np.arange(4.0), junk.copy())
    assert failures() == {"by=-1000": "wrong"}


def test_right_configs_may_rely_on_the_callers_zeros():
    @finddb.autotune({"split": [1, 2]})
    def total(x, out, split):
        if split == 1:
            out[:] = x.sum(0)
        for part in np.split(x, split) if split > 1 else ():
            out += part.sum(0)

    assert total.find(np.zeros((4, 3)), np.zeros(3)).checked
    assert failures() == {}


def row_sums(x, out, span):
    out[:] = x[:, :span].sum(1)


def test_a_wrong_first_config_is_an_error_until_it_is_removed():
    x, out = np.arange(40.0).reshape(2, 20), np.zeros(2)
    with pytest.raises(finddb.NoAnswerError, match=r"most configs \(span=(32|64).*\(span=8\)"):
        finddb.autotune({"span": [8, 32, 64]})(row_sums)(x, out)
    assert (finddb.FindDb().rows(), out.tolist()) == ([], [0, 0])
    finddb.autotune({"span": [32, 64]})(row_sums)(x, out)
    assert out.tolist() == [190, 590]


def test_one_configs_word_condemns_nobody_for_good(caplog):
    x, out = np.arange(40.0).reshape(2, 20), np.zeros(2)
    finddb.autotune({"span": [8, 32]})(row_sums)(x, out)
    assert len(caplog.records) == 1 and "`compare`" in caplog.text
    finddb.autotune({"span": [32]})(row_sums)(x, out)
    assert out.tolist() == [190, 590]


def test_mending_the_reference_lifts_its_verdicts():
    def tuned(span):
        return finddb.autotune({"span": [32, 64]}, reference=lambda x, out: row_sums(x, out, span))

    x, out = np.arange(40.0).reshape(2, 20), np.zeros(2)
    with pytest.raises(finddb.NoAnswerError):
        tuned(8)(row_sums)(x, out)
    assert tuned(20)(row_sums).find(x, out).checked


@pytest.mark.parametrize(
    ("spans", "uncompared"), [([8, 32, 64], []), ([8, 16], ["`out` (configs differ)"])]
)
def test_a_librarys_configs_follow_the_majority_or_go_unchecked(spans, uncompared, caplog):
    call = (np.arange(40.0).reshape(2, 20), np.zeros(2)), {}
    space, clock = Space({"span": spans}, (), {}), finddb._trial.clocks.Clock("cpu")
    trial = Trial(
        "f", Subject(row_sums), space, Checking(is_vouched_for=True), clock, call, Compiler()
    )
    finding = trial.check({"span": spans[-1]})
    assert (finding.checked, finding.uncompared) == (not uncompared, uncompared)
    assert len(caplog.records) == 1
    trial.close()


@pytest.mark.parametrize("clears", [False, True])
@pytest.mark.parametrize("start", [np.zeros(8), np.arange(8.0)])
def test_partial_sums_are_compared_by_their_total(start, clears):
    @finddb.autotune(
        [{"block": it, "loses": 0} for it in (8, 16, 64)] + [{"block": 32, "loses": 1}]
    )
    def sums(x, partial, block, loses):
        if clears:
            partial[:] = 0
        partial[: 64 // block] = x.reshape(-1, block)[:, loses:].sum(1)

    assert sums.find(np.arange(1.0, 65), start.copy()).checked
    assert failures() == {"block=32,loses=1": "wrong"}


def test_a_buffer_that_is_read_back_may_be_scratch():
    @finddb.autotune({"factor": [1, 2, 4]})
    def staged(x, work, out, factor):
        work[:] = x * factor
        out[:] = work / min(factor, 2)

    assert staged.find(np.arange(4.0), np.zeros(4), np.zeros(4)).checked
    assert failures() == {"factor=4": "wrong"}


def test_an_output_that_is_accumulated_is_not_scratch():
    @finddb.autotune({"by": [1, 2]})
    def both(x, first, second, by):
        first[:] = x
        second[:] = 0
        second += x * by

    both(np.arange(4.0), np.zeros(4), np.zeros(4))
    assert failures() == {"by=2": "wrong"}


@pytest.mark.parametrize("options", [{"scratch": "log"}, {"scratch": ["log"], "outputs": ["out"]}])
def test_named_scratch_is_put_back_and_not_compared(options):
    @finddb.autotune({"a": [1, 2, 3]}, **options)
    def copy(x, log, out, a):
        log += a
        out[:] = x + (a == 3)

    log = np.zeros(1)
    assert copy.find(np.arange(4.0), log, np.zeros(4)).checked
    assert (log.tolist(), failures()) == ([0], {"a=3": "wrong"})


def test_a_compare_hook_judges_outputs_that_follow_the_config():
    def same_maximum(got, expected):
        a, b = (it.arguments["out"][: 8 // it.config["block"]].max() for it in (got, expected))
        return a == b and got.result[0].sum() == expected.result[0].sum()

    @finddb.autotune({"block": [2, 4, 3]}, compare=same_maximum)
    def maxima(x, out, block):
        count = 8 // block
        out[:count] = x[: count * block].reshape(count, block).max(1)
        return [np.roll(x, block)]

    assert maxima.find(np.arange(8.0), np.arange(4.0)).checked
    assert failures() == {"block=3": "wrong"}


@pytest.mark.parametrize("source", ["random", "SystemRandom()"])
def test_deterministic_serves_only_a_config_whose_bits_repeat(source, spend):
    shuffle = random.shuffle if source == "random" else random.SystemRandom().shuffle

    @finddb.autotune({"order": ["fixed", "any"]})
    def totals(x, order):
        spend(2 if order == "fixed" else 1)
        rows = list(x)
        if order == "any":
            shuffle(rows)
        return sum(rows)

    x = np.random.default_rng(0).random((50, 40))
    assert totals.find(x).config == {"order": "any"}
    with finddb.settings(deterministic=True):
        assert totals.find(x).config == {"order": "fixed"}


def row_softmax(x, out, span, lanes):
    powers = np.exp(x[:, :span])
    out[:, :span] = powers / powers.sum(1, keepdims=True)


@pytest.mark.parametrize("spans", [[16, 32], [8, 16, 32], [8, 16, 32, 64]])
def test_a_block_that_is_smaller_than_the_row_is_not_confirmed_by_its_twins(spans):
    x, out = np.random.default_rng(0).normal(size=(2, 20)), np.zeros((2, 20))
    with pytest.raises(finddb.NoAnswerError, match="disagree with the default"):
        finddb.autotune({"span": spans, "lanes": [2, 4, 8]})(row_softmax)(x, out)
    assert finddb.FindDb().rows() == []


@pytest.mark.parametrize("fault", ["half", "sign"])
def test_a_fault_in_a_small_update_is_wrong(fault, spend):
    @finddb.autotune({"form": ["plain", "in two", "divided", fault]})
    def step(weights, gradient, form):
        spend(1 if form == fault else 2)
        count = len(weights) // 2 if form == "half" else len(weights)
        for _ in range(parts := 2 if form == "in two" else 1):
            change = gradient / 1e5 if form == "divided" else gradient * 1e-5 / parts
            weights[:count] -= change[:count] * (-1 if form == "sign" else 1)

    weights, gradient = np.random.default_rng(0).normal(size=(2, 1000)).astype("float32")
    assert step.find(weights, gradient).config["form"] != fault
    assert list(failures().values()) == ["wrong"]


def test_a_histogram_with_too_few_bins_holds_no_partial_sums(spend):
    @finddb.autotune({"bins": [64, 128, 256, 8]})
    def histogram(x, out, bins):
        spend(bins)
        out[: min(bins, 64)] = np.bincount(np.minimum(x, bins - 1))

    answer = histogram.find(np.arange(5000) % 64, np.zeros(64, "float32"))
    assert (answer.config, answer.uncompared) == ({"bins": 64}, [])


@pytest.mark.parametrize("make", [lambda it: it, lambda it: pd.DataFrame({"id": it})])
def test_a_warm_up_on_zeros_that_cannot_be_varied_keeps_the_default(make, spend):
    @finddb.autotune({"halves": [0, 0.0001, 1]})
    def gather(table, ids, halves):
        spend(2 - halves)
        return table[np.asarray(ids).ravel() >> int(halves)]

    table = np.arange(1.0, 9.0)
    assert gather.find(table, make(np.zeros(8, int))).source == "default"
    assert gather(table, make(np.arange(8))).tolist() == table.tolist()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x, it: pd.Series(x, index=it),
        lambda x, it: pd.DataFrame([x], columns=it),
        lambda x, it: pd.DataFrame({"time": x.astype(int) + 10**12, "value": it}),
        lambda x, it: pd.Categorical(np.where(it > 2, "high", "low")),
        lambda x, it: np.ma.array(x, mask=it > 2),
        lambda x, it: (x, pd.Timestamp(int(it[0]))),
        lambda x, it: types.SimpleNamespace(values=it),
    ],
)
def test_every_part_of_a_result_is_compared(wrap, spend):
    @finddb.autotune({"a": [1, 2, 3]})
    def shifted(x, a):
        spend(4 - a)
        return wrap(x, x + (a == 3))

    assert shifted.find(np.arange(5.0)).config == {"a": 2}


def test_a_sum_that_is_split_under_autocast_is_not_refused():
    @finddb.autotune({"splits": [1, 2, 8, 32]})
    def product(a, b, splits):
        pairs = zip(a.chunk(splits, 1), b.chunk(splits), strict=True)
        return sum((left @ right).float() for left, right in pairs)

    with torch.autocast("cpu"):
        assert product.find(torch.randn(32, 1024), torch.randn(1024, 32)).checked
    assert failures() == {}


def test_partial_sums_that_are_all_zero_are_not_refused():
    @finddb.autotune({"blocks": [1, 2, 4]})
    def gradients(x, out, partial, blocks):
        out[:] = 2 * x
        partial[:blocks] = 0

    assert gradients.find(np.arange(8.0), np.empty(8), np.arange(1.0, 5.0)).checked
    assert failures() == {}
