"""Keys, spaces, persistence and policies."""

import enum
import logging
import os
import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import finddb

COMMAND = Path(sys.executable).with_name("finddb")


@pytest.fixture
def make(spend):
    """Decorates a function whose best config is cost=1, and which logs its runs."""

    def make(costs=(2, 1, 4), **options):
        runs = []

        @finddb.autotune({"cost": costs}, key=["x"], **options)
        def double(x, y=None, *, cost):
            runs.append(cost)
            spend(cost)
            return x * 2

        return double, runs

    return make


def test_a_warm_call_runs_only_the_winner_and_stays_out_of_the_slow_path(make, monkeypatch):
    double, runs = make()
    assert [double(21), double(21)] == [42, 42]
    assert set(runs) == {1, 2, 4}
    runs.clear()
    monkeypatch.delattr(finddb._tuner.Tuner, "answer")
    assert double(21) == 42
    assert runs == [1]


def test_the_key_is_shapes_types_and_axis_order(make):
    double, _ = make()
    x = np.ones((2, 3), "float32")
    assert double.find(x).problem == "double:x_0=2,x_1=3,x_dtype=float32"
    assert double.find(x + 1).measured == 0
    assert double.find(x.astype("float64")).measured == 3
    assert "x_order=1-0" in double.find(np.asfortranarray(x)).problem
    assert double.find(1, np.ones(5, "int8")).problem == "double:x=1,y_dtype=int8"


def test_calls_that_differ_in_a_nested_or_extra_argument_do_not_share_a_result():
    @finddb.autotune({"a": [1, 2]}, key=["sizes"])
    def f(first, *sizes, a):
        return 0

    calls = [([np.ones(1, kind)], *sizes) for kind in "fd" for sizes in [(1,), (2,), (1, 2)]]
    assert [f.find(*call).measured for call in calls * 2] == [2] * 6 + [0] * 6


def test_a_key_function_lets_sizes_share_a_result():
    @finddb.autotune({"a": [1, 2]}, key=lambda n: {"bits": n.bit_length()})
    def same(n, a):
        return n

    assert [same.find(n).measured for n in (4, 7, 8)] == [2, 0, 2]


def test_a_second_process_measures_nothing_until_the_source_changes(run_script):
    script = """
        import finddb
        def helper(n): return n + {}
        @finddb.autotune({{"a": [1, 2, 3]}}, key=["n"])
        def f(n, a): return helper(n)
        answer = f.find(5)
        print(answer.source, answer.measured, answer.checked)
    """
    assert run_script(script.format(1)) == "measured 3 True"
    assert run_script(script.format(1)) == "user 0 True"
    assert run_script(script.format(2)) == "measured 3 True"


@pytest.mark.parametrize("tuned", ["functools.partial(f, 1)", "F()"])
def test_edits_count_in_a_partial_a_callable_object_and_a_tuple(tuned, run_script):
    script = """
        import functools, finddb
        SIZES = (1, {})
        def f(n, a): return SIZES
        class F:
            def __call__(self, a): return SIZES
        answer = finddb.autotune({{"a": [1, 2]}})({}).find()
        print(answer.problem.lower(), answer.source)
    """
    printed = [run_script(script.format(size, tuned)) for size in (2, 2, 3)]
    assert printed == ["f: measured", "f: user", "f: measured"]


def test_a_wider_space_times_only_what_is_new_and_a_narrower_one_filters(make):
    make()[0](1)
    answer = make(costs=(2, 1, 4, 0.5))[0].find(1)
    assert (answer.config, answer.measured) == ({"cost": 0.5}, 1)
    assert make(costs=(4, 2))[0].find(1).config == {"cost": 2}
    assert make(restrictions=["cost > 1"])[0].find(1).config == {"cost": 2}


def test_a_list_of_configs_may_hold_any_named_value(spend):
    Order = enum.Enum("Order", "ROWS COLUMNS")
    best = {"order": Order.COLUMNS, "tile": (8, 8), "via": abs}

    @finddb.autotune([{"order": Order.ROWS, "via": round}, best, {"order": None}])
    def f(order, tile=None, via=None):
        spend(1 if tile else 2)

    answer = f.find()
    assert (answer.config, answer.measured, answer.checked) == (best, 3, False)


def test_lambdas_in_a_space_are_told_apart(spend):
    ways = [lambda ms=ms: spend(ms) for ms in (3, 1, 2)]
    answer = finddb.autotune({"way": ways})(lambda way: way()).find()
    assert (answer.config, answer.measured) == ({"way": ways[1]}, 3)


def test_fast_mode_predicts_from_other_keys_and_never_measures(make):
    double, runs = make()
    with finddb.settings(find_mode="fast"):
        assert double.find(1).source == "default"
    assert runs == []
    double(2)
    with finddb.settings(find_mode="fast"):
        answer = double.find(3)
    assert (answer.source, answer.config, answer.time_ms) == ("predicted", {"cost": 1}, None)


def test_an_enforce_action_applies_once_for_each_key(make, monkeypatch):
    make()[0](1)
    monkeypatch.setenv("FINDDB_FIND_ENFORCE", "search-db-update")
    double, _ = make(db=finddb.FindDb())
    assert [double.find(1).measured for _ in range(3)] == [3, 0, 0]


def test_evals_bound_a_search(make):
    assert make(costs=range(1, 50), evals=5)[0].find(1).measured == 5


def test_a_shipped_store_answers_and_strict_replay_refuses_a_miss(make, tmp_path):
    make(db=finddb.FindDb(tmp_path / "shipped.db"))[0](1)
    double, _ = make(db=finddb.FindDb(system_stores=[tmp_path / "shipped.db"], strict=True))
    assert double.find(1).source == "system"
    with pytest.raises(finddb.NoAnswerError, match="strict"):
        double(2)


def test_ranks_share_winners_through_a_directory(make, tmp_path):
    dbs = [finddb.FindDb(tmp_path / f"{rank}.db", shared_dir=tmp_path / "all") for rank in (0, 1)]
    assert dbs[1].rows() == []
    make(db=dbs[0])[0](1)
    dbs[1].sync()
    assert dbs[1].rows() == dbs[0].rows() != []
    assert make(db=dbs[1])[0].find(1).measured == 0


def test_a_ban_by_the_command_reaches_a_running_process(make):
    double, runs = make()
    double(1), double(1)
    ban = [COMMAND, "db-admin", "ban", "double", "--config", "cost=1"]
    subprocess.run(ban, check=True, capture_output=True)
    time.sleep(0.2)
    double(1)
    assert runs[-1] == 2


def test_rows_go_into_pandas(make):
    make()[0](1)
    frame = pd.DataFrame(finddb.FindDb().rows())
    assert list(frame.columns) == list(finddb.Row.__annotations__)
    assert dict(frame.groupby("config").time_ms.min()) == {"cost=1": 1, "cost=2": 2, "cost=4": 4}


def test_a_store_that_cannot_be_written_warns_and_still_answers(make, caplog, tmp_path):
    (tmp_path / "file").touch()
    db = finddb.FindDb(tmp_path / "file" / "user.db")
    with caplog.at_level(logging.WARNING, "finddb"):
        assert make(db=db)[0](1) == 2
    assert "user.db" in caplog.text
    with pytest.raises(finddb.Error):
        db.flush()
    (tmp_path / "file").unlink()
    db.flush()


class Model:
    factor = 3

    @finddb.autotune({"a": [1, 2]}, key=["x"], db=finddb.FindDb(in_memory=True))
    def scale(self, x, a):
        """Its own words."""
        return self.factor * x


def test_a_method_keeps_its_instance_and_its_docs_and_pickles():
    assert pickle.loads(pickle.dumps(Model().scale))(2) == 6
    assert pickle.loads(pickle.dumps(Model.scale)) is Model.scale
    assert Model.scale.__doc__ == "Its own words."


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"space": {"b": [1]}}, "`b`, which the function does not take"),
        ({"space": {"a": 4}}, "needs a list"),
        ({"space": {"a": []}}, "`a`"),
        ({"space": []}, "no configs"),
        ({"space": {"a": [object()]}}, "no name"),
        ({"key": ["m"]}, "`m`, which the function does not take"),
        ({"restrictions": ["a > 9"]}, "a > 9"),
        ({"find_mode": "sloppy"}, "sloppy"),
        ({"evels": 3}, "unknown setting"),
        ({"atol": -1}, "negative"),
    ],
)
def test_a_mistake_is_named_at_once(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        finddb.autotune(**{"space": {"a": [1]}} | options)(lambda n, a: n)


def test_a_call_must_leave_tuned_parameters_out(make):
    double, _ = make()
    double(1), double(1)
    with pytest.raises(TypeError, match="cost"):
        double(1, cost=2)
    with pytest.raises(TypeError, match="`cost` is tuned"):
        double(2, cost=2)


@pytest.mark.parametrize("command", [[COMMAND], [sys.executable, "-m", "finddb"]])
def test_the_command_is_in_the_package(command):
    version = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True)
    assert version.stdout.split() == ["finddb", finddb.__version__]
    wrong = subprocess.run(
        [*command, "find", os.fsdecode(b"no\xff")], capture_output=True, check=False
    )
    assert wrong.returncode == 2


def test_background_finals_are_spread_over_turns(spend, monkeypatch):
    clock = finddb._trial.clocks.time
    clock.monotonic, clock.perf_counter = (lambda: clock.now / 1e9,) * 2
    for module in finddb._tuner, finddb._trial.trial:
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(finddb._tuner, "_PAUSE", 0)
    order, turns = [], []

    # Each new config is a little faster, so the last one has to meet the others in the finals.
    @finddb.autotune({"a": range(8)}, background=True)
    def work(x, a):
        order.extend({a} - set(order))
        spend(3 - 0.05 * order.index(a))
        return x + 1

    for _ in range(40):
        start = clock.now
        work(np.arange(9.0))
        turns.append((clock.now - start) / 1e6)
    answer = work.find(np.arange(9.0))
    assert (answer.config, answer.measured) == ({"a": order[-1]}, 0)
    assert max(turns) < 160
