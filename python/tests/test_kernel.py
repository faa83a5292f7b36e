"""`tune_kernel`, on the emulated GPU."""

import os
import signal
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import finddb

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("on_the_emulator")
AXPY = """
__global__ void axpy(const float *x, float *y, float a, int n) {
    int at = blockIdx.x * BLOCK + threadIdx.x;
    if (at < n - LOSES) y[at] += a * x[at];
}
"""


def tune(space=None, source=AXPY, **options):
    x, y = np.random.default_rng().random((2, 100), "float32")
    arguments = {"x": x, "y": y, "a": 2.5, "n": 100} | options.pop("arguments", {})
    before = y.copy()
    options = {"grid": "ceil(n / BLOCK)", "block": "BLOCK", "in_place": ["y"]} | options
    space = space or {"BLOCK": [64], "LOSES": [0, 1]}
    answer = finddb.tune_kernel("axpy", source, arguments, space, **options)
    assert (y == before).all()
    return answer


def test_a_wrong_config_loses_and_other_data_of_the_same_shape_measures_nothing():
    space = {"BLOCK": [64, 32], "LOSES": [0, 1]}
    options = {"restrictions": ["BLOCK == 64 or LOSES == 0"]}
    answer = tune(space, **options)
    assert (answer.config["LOSES"], answer.measured, answer.checked) == (0, 3, True)
    assert answer.problem == "axpy:a=2.5,n=100,x_0=100,x_dtype=float32,y_0=100,y_dtype=float32"
    assert tune(space, **options).measured == 0


def test_a_numpy_reference_judges_the_callers_data_and_can_be_mended(tmp_path):
    def faulty(x, y, a, n):
        y -= a * x

    def all_but_last(x, y, a, n):
        y[:-1] += a * x[:-1]

    (tmp_path / "axpy.hip").write_text(AXPY)
    with pytest.raises(finddb.NoAnswerError, match="wrong"):
        tune(source=tmp_path / "axpy.hip", reference=faulty)
    assert tune(source=tmp_path / "axpy.hip", reference=all_but_last).config["LOSES"] == 1


def test_zeros_among_the_arguments_do_not_hide_a_fault_from_the_reference():
    def axpy(x, y, a, n):
        y += a * x

    space = {"BLOCK": [64], "LOSES": [1, 0]}
    answer = tune(space, arguments={"x": np.zeros(100, "float32")}, reference=axpy)
    assert (answer.config["LOSES"], answer.checked) == (0, True)
    assert "wrong" in [row["failure"] for row in finddb.FindDb().rows()]


def test_constants_reach_constant_memory():
    def axpy(x, y, a, n):
        y += 3 * x

    source = "__constant__ float factor[2];" + AXPY.replace("a * x", "factor[1] * x")
    constants = {"factor": np.array([0, 3], "float32")}
    answer = tune(source=source, constants=constants, reference=axpy)
    assert (answer.config["LOSES"], answer.checked) == (0, True)


def test_a_crash_costs_one_config_and_not_the_process():
    source = AXPY.replace("if (at", "if (LOSES) __builtin_trap();\nif (at")
    assert tune(source=source).config["LOSES"] == 0
    assert "crash" in [row["failure"] for row in finddb.FindDb().rows()]


def test_the_nvrtc_that_pip_has_installed_is_found(emulator, tmp_path, monkeypatch):
    (tmp_path / "nvidia/cu13/lib").mkdir(parents=True)
    (tmp_path / "nvidia/cu13/lib/libnvrtc.so.13").symlink_to(emulator)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("FINDDB_NVRTC_LIBRARY", "")
    assert tune({"BLOCK": [64, 32], "LOSES": [0]}, db=finddb.FindDb(device="cuda:0")).checked


def test_ctrl_c_ends_a_long_search_and_keeps_its_results():
    def interrupt():
        while not finddb.FindDb().rows():
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        tune({"BLOCK": range(64, 124), "LOSES": [0]})
    assert 0 < len(finddb.FindDb().rows()) < 60


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"grid": "ceil(m / BLOCK)"}, "^grid.*`m`"),
        ({"in_place": ["a"]}, "`a` is to be written"),
        ({"in_place": []}, "name the arrays"),
        ({"arguments": {"n": 2**31}}, "numpy.int64"),
        ({"arguments": {"x": [1.0]}}, "not list"),
        ({"arguments": {"x": np.ones(200, "float32")[::2]}}, "contiguous"),
        ({"arguments": {"x": np.ones(100, "complex64")}}, "complex64"),
        ({"reference": lambda x, y, a, n: y + a * x}, "return nothing"),
    ],
)
def test_a_mistake_is_named(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tune(**options)


def test_the_examples_in_the_manual_run(run_script):
    blocks = (ROOT / "docs/python.md").read_text().split("```python\n")[1:]
    printed = run_script("".join(block.split("```")[0] for block in blocks))
    assert printed.count("measured") == 2


def test_an_objective_ranks_configs_that_do_different_amounts_of_work():
    source = """__global__ void advance(float *x) {
        x[0] += STEPS;
        emulated_delay(3 + STEPS + WAY);
    }"""
    arguments, space = {"x": np.ones(1, "float32")}, {"STEPS": [1, 5], "WAY": [0, 1]}
    options = {"grid": 1, "block": 1, "in_place": "x", "outputs_depend_on": "STEPS"}
    answer = finddb.tune_kernel(
        "advance", source, arguments, space, objective="STEPS / time", **options
    )
    assert (answer.config, answer.checked) == ({"STEPS": 5, "WAY": 0}, True)
    assert (answer.time_ms, answer.objective) == (8, 5 / 8)
    with pytest.raises(ValueError, match="one output for all configs"):
        finddb.tune_kernel("advance", source, arguments, space, reference=print, **options)


def test_a_store_in_memory_lists_a_gpus_rows():
    db = finddb.FindDb(in_memory=True)
    answer = tune(db=db)
    assert {row["problem"] for row in db.rows()} == {answer.problem}
