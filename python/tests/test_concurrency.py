"""Ctrl-C, the GIL, threads and forks."""

import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import finddb


def test_ctrl_c_restores_the_arguments_and_the_next_call_goes_on(spend):
    seen = {"configs": set(), "is_armed": True}

    @finddb.autotune({"a": range(1, 7)})
    def add_one(x, a):
        x += 1
        spend(a)
        seen["configs"].add(a)
        if len(seen["configs"]) == 4 and seen.pop("is_armed", False):
            signal.raise_signal(signal.SIGINT)

    x = np.zeros(1)
    with pytest.raises(KeyboardInterrupt):
        add_one(x)
    assert x == 0
    assert [row["failure"] for row in finddb.FindDb().rows()] == [None] * 3
    answer = add_one.find(x)
    assert (answer.config, answer.measured) == ({"a": 1}, 3)


def test_other_threads_run_while_the_library_waits_for_a_store(tmp_path, caplog):
    @finddb.autotune({"a": [1, 2]}, key=["n"])
    def same(n, a):
        return n

    same(1)
    writer = sqlite3.connect(tmp_path / "user.db", isolation_level=None, check_same_thread=False)
    writer.execute("BEGIN IMMEDIATE")
    # If the library waited with the GIL, this could not run, and the wait would end in a warning.
    release = threading.Timer(0.05, writer.close)
    release.start()
    same(2)
    release.join()
    assert caplog.text == ""
    assert len({row["problem"] for row in finddb.FindDb().rows()}) == 2


def test_threads_that_miss_together_share_one_search():
    @finddb.autotune({"a": [1, 2, 3]}, key=["n"])
    def same(n, a):
        time.sleep(0.001)
        return n

    with ThreadPoolExecutor(4) as pool:
        assert sorted(it.measured for it in pool.map(same.find, [7] * 4)) == [0, 0, 0, 3]


def test_a_tuned_function_may_call_another():
    @finddb.autotune({"a": [1, 2]}, key=["n"])
    def inner(n, a):
        return 1

    @finddb.autotune({"b": [1, 2]})
    def outer(b):
        return inner(b)

    assert outer() == 1
    assert len({row["problem"] for row in finddb.FindDb().rows()}) == 3


def test_forked_workers_use_and_add_to_their_parents_results(run_script):
    script = """
        import multiprocessing, finddb
        @finddb.autotune({"a": [1, 2]}, key=["n"])
        def same(n, a): return n
        def measured(n): return same.find(n).measured
        same(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(measured, range(3)), measured(1), measured(2))
    """
    assert run_script(script) == "[0, 2, 2] 0 0"
