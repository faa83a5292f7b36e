"""After a tuned call, everything is as after one plain call."""

import contextvars
import ctypes
import dataclasses
import hashlib
import io
import itertools
import random
import types
import typing
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils import checkpoint

import finddb

tuned = finddb.autotune({"a": [1, 2]})


def failures():
    return [row["note"] for row in finddb.FindDb().rows() if row["failure"]]


@dataclasses.dataclass(slots=True)
class Count:
    calls: int = 0


class Model:
    def __init__(self):
        self.count, self.state, self.history = Count(), np.ones(2), []

    def step(self, x, a):
        self.count.calls += 1
        self.state *= 2
        self.history.append(x.sum())
        self.last = x + self.state
        return self.last

    __call__ = step


@pytest.mark.parametrize("form", ["method", "bound", "object"])
def test_a_method_changes_its_instance_once(form):
    model = Model()
    function = {"method": Model.step, "bound": model.step, "object": model}[form]
    arguments = [model, np.zeros(2)] if form == "method" else [np.zeros(2)]
    assert tuned(function).find(*arguments).checked
    assert not hasattr(model, "last")
    assert tuned(function)(*arguments).tolist() == [2, 2]
    assert (model.count.calls, model.state.tolist(), model.history) == (1, [2, 2], [0])
    assert failures() == []


def test_a_modules_statistics_and_gradients_see_one_step():
    def step(layer, x, a):
        layer(x).square().sum().backward()

    ours, plain, x = torch.nn.BatchNorm1d(2), torch.nn.BatchNorm1d(2), torch.randn(4, 2)
    tuned(step)(ours, x)
    step(plain, x, 1)
    assert ours.num_batches_tracked == 1 and ours.running_mean.equal(plain.running_mean)
    assert ours.weight.grad.equal(plain.weight.grad)
    assert len(finddb.FindDb().rows()) >= 2


def test_an_optimiser_and_what_the_function_captures_see_one_step():
    layer, steps = torch.nn.Linear(1, 1, bias=False), np.zeros(1)
    torch.nn.init.ones_(layer.weight)

    @tuned
    def step(optimiser, x, a):
        layer(x).sum().backward()
        optimiser.step()
        steps[0] += 1

    step(torch.optim.SGD(layer.parameters(), lr=0.25, momentum=0.5), torch.ones(1))
    assert (layer.weight.item(), steps.tolist(), failures()) == (0.75, [1], [])
    assert finddb.FindDb().rows()


def test_a_pandas_column_is_doubled_once_and_compared():
    @finddb.autotune({"by": [2, 3]})
    def double(table, column, by):
        table["x"] *= by
        column *= 2

    table, column = pd.DataFrame({"x": [1, 2], "name": ["a", "b"]}), pd.Series([1.0], name="y")
    double(table, column)
    assert (table.x.tolist(), column.tolist(), len(failures())) == ([2, 4], [2], 1)


def test_seeded_draws_are_those_of_one_plain_call():
    def noisy(x, passed, a):
        draws = random.random() + np.random.rand() + passed.random() + captured.random()
        return torch.nn.functional.dropout(x) + draws

    results, captured = [], random.Random()
    for function in tuned(noisy), lambda *args: noisy(*args, a=1):
        random.seed(1), np.random.seed(1), torch.manual_seed(1), captured.seed(1)
        passed = np.random.default_rng(1)
        results.append([function(torch.arange(9.0), passed).tolist() for _ in range(2)])
    assert results[0] == results[1] and results[0][0] != results[0][1]
    assert failures() == []


@pytest.mark.parametrize("kind", ["reentrant", "plain", "selective"])
def test_a_first_call_under_activation_checkpointing(kind):
    @tuned
    def cube(x, a):
        return x * x * x

    options = {"use_reentrant": kind == "reentrant"}
    if kind == "selective":
        kept = [torch.ops.aten.mul.Tensor]
        options["context_fn"] = lambda: checkpoint.create_selective_checkpoint_contexts(kept)
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    checkpoint.checkpoint(cube, x, **options).sum().backward()
    assert (x.grad.tolist(), failures()) == ([3, 12], [])


@pytest.mark.parametrize("make", [io.BytesIO, hashlib.sha256])
def test_what_cannot_be_undone_runs_once_and_says_why(make, caplog):
    runs = []

    @tuned
    def feed(sink, a):
        runs.append(a)

    feed(make()), feed(make())
    assert (runs, finddb.FindDb().rows()) == ([1, 1], [])
    assert caplog.text.count("runs untuned: trial runs could change `sink`") == 1


def test_copies_that_do_not_fit_mean_one_untuned_run_unless_outputs_are_named(monkeypatch, caplog):
    monkeypatch.setattr(finddb._arrays, "_SMALL_BYTES", 0)
    monkeypatch.setattr(finddb._arrays, "available_bytes", lambda: 1000)

    def add(cache, out, a):
        out += cache[:2]

    cache, out = np.arange(1000.0), np.zeros(2)
    tuned(add)(cache, out)
    assert out.tolist() == [0, 1] and "do not fit in memory" in caplog.text
    assert finddb.autotune({"a": [1, 2]}, outputs=["out"])(add).find(cache, out).checked


def test_no_copy_outlives_the_call(monkeypatch):
    copies, copy = [], finddb._arrays.TorchArrays.copy

    def watched(self, array):
        copies.append(weakref.ref(twin := copy(self, array)))
        return twin

    monkeypatch.setattr(finddb._arrays.TorchArrays, "copy", watched)

    @finddb.autotune({"a": [1, 2, 3, 4]})
    def add(x, out, a):
        out[:] = x + (a == 3) + 1 / (a - 4) * 0

    add(torch.zeros(4), torch.arange(4.0))
    assert copies and not any(it() is not None for it in copies)


@pytest.mark.parametrize("how", ["meta", "grad", "vmap", "export"])
def test_a_function_runs_untuned_where_pytorch_traces_it(how):
    @finddb.autotune({"parts": [1, 2]}, key=["x"])
    def total(x, parts):
        return sum(part.square().sum() for part in x.chunk(parts))

    class Model(torch.nn.Module):
        def forward(self, x):
            return total(x)

    x = torch.arange(4.0)
    if how == "meta":
        assert total(x.to("meta")).is_meta
    elif how == "grad":
        assert torch.func.grad(total)(x).equal(2 * x)
    elif how == "vmap":
        assert torch.func.vmap(total)(x.view(2, 2)).tolist() == [1, 13]
    else:
        for strict in False, True:
            assert torch.export.export(Model(), (x,), strict=strict).module()(x) == 14
    assert not finddb.FindDb().rows()


def test_settings_reach_a_backward_pass_that_has_no_context_variables():
    sources = []

    @finddb.autotune({"a": [1, 2]})
    def double(x, a):
        return 2 * x

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)

        @staticmethod
        def backward(context, gradient):
            # So it is on autograd's threads, which only a GPU has.
            sources.append(contextvars.Context().run(double.find, gradient).source)
            return 2 * gradient

    x = torch.ones(4, requires_grad=True)
    with finddb.settings(find_mode="fast"):
        Double.apply(x).sum().backward()
    Double.apply(x).sum().backward()
    assert sources == ["default", "measured"]


def test_torch_compile_leaves_a_tuned_function_out_of_its_graphs():
    @finddb.autotune({"parts": [1, 2]}, key=["x"])
    def total(x, parts):
        return sum(part.sum() for part in x.chunk(parts))

    graphs = []
    compiled = torch.compile(
        lambda x: total(x + 1) * 2, backend=lambda it, _: graphs.append(it) or it
    )
    assert [compiled(torch.arange(4.0)) for _ in range(2)] == [20, 20]
    assert len(graphs) == 2 and all(row["checked"] for row in finddb.FindDb().rows())
    assert total.find(torch.arange(4.0)).measured == 0


TOTAL = np.zeros(2)


def add_to_total(x):
    TOTAL[:] += x


def test_arrays_that_the_code_reaches_by_any_name_see_one_call():
    by_name, held, default = {"w": np.zeros(2)}, Model(), np.zeros(2)

    class Sums:
        shared = np.zeros(2)

        @tuned
        def add(self, x, callback, a, out=default):
            for total in by_name["w"], held.state, self.shared, out:
                total += x
            add_to_total(x)
            callback(1)

    called, before = [], TOTAL.copy()
    Sums().add(np.array([1.0, 2.0]), called.append)
    totals = by_name["w"], held.state - 1, Sums.shared, default, TOTAL - before
    assert ([it.tolist() for it in totals], called) == ([[1, 2]] * 5, [1])
    assert finddb.FindDb().rows() and failures() == []


def test_a_captured_optimiser_takes_one_step():
    layer = torch.nn.Linear(2, 2)
    optimiser = torch.optim.Adam(layer.parameters())

    @tuned
    def step(x, a):
        layer(x).square().sum().backward()
        optimiser.step()

    step(torch.randn(3, 2))
    assert optimiser.state[layer.weight]["step"] == 1 and finddb.FindDb().rows()


@pytest.mark.parametrize(
    "make", [lambda: pd.array([0, 5], "Int64"), ctypes.c_int * 2, lambda: np.array([0, None])]
)
def test_other_kinds_of_arrays_change_once(make):
    @tuned
    def count(x, counts, a):
        counts[0] += 1
        return 2 * x

    count(np.arange(3.0), counts := make())
    assert counts[0] == 1


def test_a_backward_pass_through_an_inner_node_reaches_the_weights_once():
    @tuned
    def loss(hidden, a):
        for chunk in hidden.chunk(a):
            chunk.square().sum().backward(retain_graph=True)

    weights = torch.tensor([1.0, 2.0], requires_grad=True)
    loss(3 * weights)
    assert (weights.grad.tolist(), failures()) == ([18, 36], []) and finddb.FindDb().rows()


def test_an_instance_may_keep_a_time_and_what_follows_the_config():
    clock = itertools.count()

    class Blocked:
        @tuned
        def double(self, x, a):
            self.block, self.buffer, self.time = a, np.ones(4 * a), float(next(clock))
            return 2 * x

    assert Blocked().double.find(np.arange(3.0)).checked and failures() == []


def test_an_array_that_is_both_input_and_output_changes_once():
    @finddb.autotune({"a": [1, 2]}, outputs=["out"])
    def double(x, out, a):
        out[:] = 2 * x

    double(x := np.arange(3.0), x)
    assert x.tolist() == [0, 2, 4] and finddb.FindDb().rows()


def test_what_others_add_beside_an_array_that_is_only_read_stays():
    state, added = {"weights": np.arange(3.0), "requests": []}, itertools.count(1)
    # This stands for another thread, which finddb cannot see either.
    serve = map(state["requests"].append, added)

    @tuned
    def scale(x, a):
        next(serve)
        return x * state["weights"]

    scale(np.arange(3.0))
    assert len(state["requests"]) == next(added) - 1 and failures() == []


def test_work_buffers_that_follow_the_config_are_not_outputs():
    work, ones = np.zeros(64), {0: np.ones(1)}

    @finddb.autotune({"block": [8, 16, 32]})
    def norm(x, block):
        ones[block] = np.ones(block)
        return sum(np.square(it, out=work[:block]) @ ones[block] for it in x.reshape(-1, block))

    assert norm.find(np.arange(64.0)).checked and failures() == []


def test_an_argument_may_hold_a_type_variable():
    @finddb.autotune({"step": [1, 2]})
    def total(holder, step):
        return holder.values.sum()

    holder = types.SimpleNamespace(values=np.arange(4.0), kind=typing.TypeVar("T"))
    assert total(holder) == 6 and total.find(holder).checked
