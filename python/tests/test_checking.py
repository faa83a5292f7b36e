"""Wrong and failing configs, and the caller's arguments."""

import array
import collections
import dataclasses
import operator
import typing

import numpy as np
import pandas
import pytest
import torch

import finddb
from finddb._trial import reductions

both = pytest.mark.parametrize("library", [np, torch])


@dataclasses.dataclass
class Holder:
    held: typing.Any


def failures():
    return {row["config"]: row["failure"] for row in finddb.FindDb().rows() if row["failure"]}


@both
def test_a_fast_wrong_config_never_wins(library, spend):
    @finddb.autotune({"skip": [0, 1]})
    def total(x, skip):
        spend(2 - skip)
        return x[skip:].sum(0)

    assert total(library.ones((100, 4))).tolist() == [100] * 4
    assert failures() == {"skip=1": "wrong"}


@both
def test_arguments_change_as_in_one_plain_call(library):
    @finddb.autotune({"step": [1, 2, 4]})
    def add_one(x, log, nested, step):
        for start in range(step):
            x[start::step] += 1
        nested["y"][0][...] *= 2
        log.append("ran")

    x, y, log = library.zeros(8), library.ones(2), []
    add_one(x, log, nested={"y": [y]})
    assert (x.tolist(), y.tolist(), log) == ([1] * 8, [2, 2], ["ran"])
    assert failures() == {}


@both
@pytest.mark.parametrize("mask", [-1e4, -1e9, float(np.finfo("float32").min)])
def test_masked_scores_do_not_hide_errors_in_the_others(library, mask):
    @finddb.autotune({"error": [0, 1e-6, 0.1]})
    def scores(x, error):
        masked = x + error
        masked[2:] += mask
        return masked

    scores(library.arange(8, dtype=library.float32))
    assert failures() == {"error=0.1": "wrong"}


def test_a_config_gets_no_leeway_by_returning_a_coarser_type():
    @finddb.autotune({"kind": ["float64", "float16"]}, key=["at"])
    def third(x, at, kind):
        return (x / 3).astype(kind)[at]

    for at in 0, ...:
        third(np.ones(2), at)
    assert [row["config"] for row in finddb.FindDb().rows() if row["failure"]] == [
        "kind=float16"
    ] * 2


@pytest.mark.parametrize("wrap", [Holder, pandas.Series, lambda it: Holder([Holder(it)])])
def test_a_result_is_compared_inside_a_dataclass_or_a_table(wrap):
    @finddb.autotune({"error": [0, 1]})
    def total(x, error):
        return len(x), wrap(x.sum() + error)

    total(np.ones(2))
    assert failures() == {"error=1": "wrong"}


def test_queues_buffers_and_arrays_deep_in_a_dataclass_are_put_back():
    @finddb.autotune({"a": [1, 2]})
    def step(state, queue, counts, a):
        state.held[0] += 1
        queue.append(1)
        counts[0] += 1

    state, queue, counts = Holder([np.zeros(1)]), collections.deque(), array.array("i", [0])
    state.held.append(state)
    step(state, queue, counts)
    assert (state.held[0].tolist(), list(queue), list(counts)) == ([1], [1], [1])
    assert failures() == {}


def test_an_out_that_is_resized_and_a_negated_view_are_fine():
    @finddb.autotune({"a": [1, 2]})
    def add_one(x, out, a):
        torch.add(x, 1, out=out)

    out = torch.empty(0)
    add_one(torch.full((2,), 3j).conj().imag, out)
    assert (out.tolist(), failures()) == ([-2, -2], {})


def test_a_config_that_leaves_output_unwritten_or_spoils_an_input_is_wrong():
    @finddb.autotune({"fault": ["none", "short", "spoils"]})
    def copy(x, out, fault):
        end = -1 if fault == "short" else None
        out[:end] = x[:end]
        x[0] += fault == "spoils"

    x, out = np.ones(4), np.zeros(4)
    copy(x, out)
    assert x.tolist() == out.tolist() == [1] * 4
    assert failures() == {"fault=short": "wrong", "fault=spoils": "wrong"}


def test_a_reference_overrules_the_default_config():
    def shift(x, by):
        return x + by

    tuned = finddb.autotune({"by": [1, 2]}, reference=lambda x: x + 2)(shift)
    assert tuned(np.zeros(2)).tolist() == [2, 2]
    with pytest.raises(finddb.NoAnswerError, match="wrong"):
        finddb.autotune({"by": [1, 2]}, reference=lambda x: x + 3)(shift)(np.zeros(2))


@pytest.mark.parametrize(
    ("options", "winner"), [({}, 1e-9), ({"atol": 0.1}, 0.01), ({"check": False}, 1)]
)
def test_the_tolerance_decides_what_is_wrong(options, winner, spend):
    errors = [0, 1e-9, 0.01, 1]

    @finddb.autotune({"error": errors}, **options)
    def f(x, error):
        spend(9 - 2 * errors.index(error))
        return x + error

    assert f.find(np.ones(3)).config == {"error": winner}


def test_a_config_that_raises_is_stored_with_its_reason_even_if_it_is_the_default():
    @finddb.autotune({"tile": [64, 8, 32]})
    def f(x, tile):
        x += 1
        if tile > 8:
            raise (MemoryError if tile == 32 else RuntimeError)("too wide")

    x = np.zeros(1)
    f(x)
    assert x == 1
    assert failures() == {"tile=64": "launch", "tile=32": "memory"}
    assert "RuntimeError: too wide" in [row["note"] for row in finddb.FindDb().rows()]


def test_a_call_that_no_config_can_serve_raises_its_own_error_and_stores_nothing():
    @finddb.autotune({"a": [1, 2]})
    def invert(x, a):
        return 1 / x

    with pytest.raises(ZeroDivisionError):
        invert(0)
    assert finddb.FindDb().rows() == []
    assert invert(2) == 0.5


def test_read_only_arrays_and_nans_are_fine():
    @finddb.autotune({"a": [1, 2]}, key=["x"])
    def negate(x, a):
        return -x

    assert negate.find(np.broadcast_to(np.array([np.nan, np.inf, 1]), (2, 3))).checked
    assert failures() == {}


def test_autograd_sees_one_call():
    @finddb.autotune({"parts": [1, 2]}, key=["x"])
    def square(x, parts):
        return torch.cat([part * part for part in x.chunk(parts)])

    x = torch.full((4,), 3.0, dtype=torch.bfloat16, requires_grad=True)
    square(x).sum().backward()
    assert x.grad.tolist() == [6] * 4
    with torch.inference_mode():
        assert square(torch.ones(2)).tolist() == [1, 1]


def test_an_iterator_is_refused_before_a_trial_uses_it_up():
    total = finddb.autotune({"a": [1, 2]})(lambda values, a: sum(values))
    values = iter([1, 2, 3])
    with pytest.raises(TypeError, match="iterator `values`"):
        total(values)
    assert total(list(values)) == 6
    assert failures() == {}


def test_a_function_whose_call_does_no_work_is_refused():
    def generator(a):
        yield a

    async def coroutine(a):
        return a

    for function in generator, coroutine:
        with pytest.raises(TypeError, match="cannot be timed"):
            finddb.autotune({"a": [1, 2]})(function)


@pytest.mark.parametrize("library", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("odd", [1.0, np.nan, np.inf, -65504])
@pytest.mark.parametrize("side", range(3))
def test_the_quick_reductions_agree_with_the_general_ones(library, odd, side, monkeypatch):
    random = np.random.default_rng(0)
    wanted, start = random.normal(size=(2, 3, 50)).astype("float16")
    got = wanted + random.choice([0, 0, 0.01], wanted.shape).astype("float16")
    wanted[0, :2], got[0, 0] = 0, 0
    start[2, :9] = np.nan
    got[2], wanted[2] = start[2], start[2]
    (got, wanted, start)[side][1, 1] = odd
    got, wanted, start = map(library, (got, wanted, start))

    def reduced():
        selections = operator.or_, operator.and_
        rows = [reductions.difference(got, wanted, start, (0.001, 0.01), it) for it in selections]
        return rows + [reductions.summary(got, start, it) for it in (False, True)]

    with monkeypatch.context() as patch:
        for general in ("_difference", "_summaries") if odd == 1 else ():
            patch.delattr(reductions, general)
        quick = reduced()
    monkeypatch.setattr(reductions, "_if_plain", lambda *_: [])
    assert quick == reduced()


@pytest.mark.parametrize(("tolerance", "share"), [((0.5, 0.25), 2 / 1.5), ((0.0, 0.0), np.inf)])
def test_the_largest_errors_leave_out_exact_elements(tolerance, share):
    got, wanted = np.array([0.0, -6.0, 1.0, 1.75]), np.array([0.0, -4.0, 1.0, 1.0])
    (row,) = reductions.difference(got, wanted, None, tolerance, operator.or_)
    assert row[:5] == [0, 2, 0.75, share, 4] and wanted.tolist() == [0, -4, 1, 1]
