"""When a stored result may answer, and what happens when it cannot."""

import errno
import functools
import os

import numpy as np
import pytest

import finddb
from finddb._fingerprint import Code

LIMIT = 3


def plain(x, a=1):
    return np.sum(x) + LIMIT


def test_a_plain_function_keeps_the_fingerprint_of_the_first_release():
    source = "def plain(x, a=1):\n    return np.sum(x) + LIMIT"
    assert Code([plain]).text == [source, "LIMIT = 3"]


@pytest.mark.parametrize(
    ("statement", "call"),
    [
        ("from helpers import shift", "shift(n)"),
        ("import helpers", "helpers.shift(n)"),
        ("from helpers import Shift", "Shift().of(n)"),
    ],
)
def test_an_edited_helper_in_another_module_tunes_again(statement, call, tmp_path, run_script):
    script = f"""
        import sys; sys.dont_write_bytecode = True
        import finddb
        {statement}
        @finddb.autotune({{"a": [1, 2]}})
        def f(n, a): return {call}
        print(f.find(5).source)
    """
    printed = []
    for by in 1, 1, 2:
        helpers = f"def shift(n): return n + {by}\nclass Shift:\n def of(self, n): return shift(n)"
        (tmp_path / "helpers.py").write_text(helpers)
        printed.append(run_script(script))
    assert printed == ["measured", "user", "measured"]


@pytest.mark.parametrize("form", ["number", "dict", "default", "partial"])
def test_closures_that_capture_different_values_do_not_share_results(form, spend):
    def make(best):
        options = {"best": best}
        functions = {
            "number": lambda a: spend(1 + abs(a - best)),
            "dict": lambda a: spend(1 + abs(a - options["best"])),
            "default": lambda a, at=best: spend(1 + abs(a - at)),
            "partial": functools.partial(lambda at, a: spend(1 + abs(a - at)), best),
        }
        return finddb.autotune({"a": [1, 2]})(functions[form]).find()

    answers = [make(best) for best in (1, 2, 1)]
    assert [(it.config["a"], it.measured) for it in answers] == [(1, 2), (2, 2), (1, 0)]


@pytest.fixture
def totals(spend):
    used = []

    def make(before=lambda table, out: None):
        @finddb.autotune({"lanes": [1, 2, 4]}, key=["table"])
        def totals(table, out, lanes):
            before(table, out)
            if table.strides[0] % (4 * lanes):
                raise ValueError(f"rows are not aligned for {lanes}")
            spend(4 / lanes)
            out[:] = table.sum(1)
            used.append(lanes)

        def call(table, out):
            totals(table, out)
            return used[-1]

        assert call(np.ones((2, 8), "f"), np.zeros(2)) == 4
        return call

    return make


def test_a_winner_that_raises_gives_way_to_the_best_config_that_works(totals, caplog):
    tuned, out = totals(lambda table, out: out.fill(0)), np.ones(2)
    widths = [10, 11, 10, 8]
    assert [tuned(np.ones((2, it), "f")[:, :8], out) for it in widths] == [2, 1, 2, 4]
    assert out.tolist() == [8, 8] and len(caplog.records) == 1


def test_a_call_is_not_repeated_on_inputs_that_the_winner_has_spoiled(totals):
    tuned, out = totals(lambda table, out: np.multiply(table, 2, out=table)), np.zeros(2)
    with pytest.raises(ValueError, match="aligned for 4"):
        tuned(np.ones((2, 11), "f")[:, :8], out)
    assert tuned(np.ones((2, 11), "f")[:, :8], out) == 1
    assert out.tolist() == [16, 16]


def test_an_os_error_is_not_the_configs_failure(spend, caplog):
    disk = {"is_full": True}

    @finddb.autotune({"a": [2, 1]})
    def f(n, a):
        if a == 1 and disk["is_full"]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        spend(a)
        return n

    assert f(1) == 1 and "No space left" in caplog.text
    assert not any(row["failure"] for row in finddb.FindDb().rows())
    disk["is_full"] = False
    assert f.find(1).config == {"a": 1}


@pytest.mark.parametrize(
    ("rule", "key"),
    [("span >= cols", ()), ("span >= x_0", ["x"]), ("span >= n", lambda x, cols: {"n": cols})],
)
def test_a_restriction_may_name_an_argument_or_a_field_of_the_key(rule, key, spend):
    @finddb.autotune({"span": [8, 32, 64]}, key, restrictions=[rule])
    def total(x, cols, span):
        assert span >= cols
        spend(span)
        return x[:span].sum()

    def call(cols):
        return total.find(np.arange(float(cols)), cols).config["span"]

    assert [call(cols) for cols in (4, 20, 40, 4)] == [8, 32, 64, 8]
    assert "launch" not in [row["failure"] for row in finddb.FindDb().rows()]


@pytest.mark.parametrize("options", [{"restrictions": ["a > m"]}, {"outputs": ["m"]}])
def test_an_unknown_name_is_refused_at_once(options):
    with pytest.raises(ValueError, match="`m`"):
        finddb.autotune({"a": [1]}, **options)(plain)


@pytest.mark.parametrize("call", ["self.of(n)", "shift.of(n)", "shift(n)", "TABLE['up'](n)"])
def test_an_edited_method_or_entry_of_a_table_tunes_again(call, tmp_path, run_script):
    script = f"""
        import sys; sys.dont_write_bytecode = True
        import finddb
        from helpers import TABLE, Shift, shift
        class Own(Shift):
            @finddb.autotune({{"a": [1, 2]}})
            def f(self, n, a): return {call}
        print(Own().f.find(5).source)
    """
    helpers = (
        "class Shift:\n def of(self, n): return n + {0}\n def __call__(self, n): return self.of(n)\n"
        "def up(n): return n + {0}\nshift, TABLE = Shift(), dict(up=up)"
    )
    printed = []
    for by in 1, 1, 2:
        (tmp_path / "helpers.py").write_text(helpers.format(by))
        printed.append(run_script(script))
    assert printed == ["measured", "user", "measured"]
