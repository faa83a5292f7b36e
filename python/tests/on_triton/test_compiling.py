"""Triton's real compiler, for a stub GPU. Each test is a process, since others use the interpreter."""

import os
import shutil
import textwrap

import pytest

PRELUDE = """
import logging, sys, time, types
import torch, triton, triton.language as tl
import finddb, finddb.triton._pool, helpers
from stub_gpu import BODIES

logging.basicConfig(stream=sys.stdout, format="%(message)s")
SCALE = tl.constexpr(2)
# A worker has no need of this, although the kernel names `tl.dot`.
dot = torch.nn.Identity()

# The configs that this very process compiles, and not a worker.
compiled_here = []
def listen(src, cache_hit, **_):
    compiled_here.extend([] if cache_hit else [src.name])
triton.knobs.compilation.listener = listen

@triton.jit
def square(x, y, n, BLOCK: tl.constexpr, STALL: tl.constexpr = 0):
    at = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    tile = helpers.scaled(tl.load(x + at), SCALE + helpers.stall(STALL))
    tl.store(y + at, tl.dot(tile, tile))

BODIES["square"] = lambda named: named["y"].copy_(named["x"] * named["x"])

def configs(*blocks):
    return [triton.Config({"BLOCK": block}, num_warps=warps) for block, warps in blocks]

def launch(kernel):
    x = torch.arange(8.0).half()
    kernel[(1,)](x, y := torch.zeros(8), 8)
    assert y.equal(torch.arange(8.0) ** 2)

def failures():
    return sorted(row["failure"] for row in finddb.FindDb().rows() if row["failure"])
"""

HELPERS = """

import triton

@triton.jit
def scaled(x, by):
    return (x * by).to(x.dtype)

@triton.constexpr_function
def stall(seconds):
    if seconds < 0:
        __import__("os").abort()
    __import__("time").sleep(seconds)
    return 0
"""


@pytest.fixture
def run(run_script, tmp_path, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    shutil.copy(os.path.join(os.path.dirname(__file__), "stub_gpu.py"), tmp_path)
    (tmp_path / "helpers.py").write_text(HELPERS)
    return lambda source: run_script(PRELUDE + textwrap.dedent(source))


def test_workers_compile_and_survive_what_is_too_big_hangs_or_aborts(run):
    source = """
        finddb.triton.enable()
        finddb.triton._pool.cores = lambda: 2
        bad = [triton.Config({"BLOCK": 16, "STALL": it}) for it in (-1, 3600)]
        good = configs((16, 1), (16, 2), (16, 4), (32, 4))
        launch(triton.autotune([*configs((64, 4)), *good, *bad], ["n"])(square))
        print(compiled_here, failures())
    """
    assert run(source) == "[] ['compile', 'limit', 'timeout']"


def test_a_config_that_is_too_big_is_compiled_for_only_one_size(run):
    source = """
        finddb.triton.enable()
        finddb.triton._compiler.patience_seconds = lambda *_: 3600
        sent, dumps = [], finddb.triton._pickling.dumps
        finddb.triton._pickling.dumps = lambda request: sent.append(1) or dumps(request)
        kernel = triton.autotune(configs((16, 1), (64, 4), (16, 2)), ["n"])(square)
        for n in 1024, 1 << 20:
            kernel[(1,)](torch.arange(8.0).half(), torch.zeros(8), n)
        print(len(sent), failures())
    """
    assert run(source) == "3 ['limit', 'limit']"


def test_a_range_goes_on_compiling_while_other_sizes_have_their_turns(run):
    source = """
        finddb.triton._pool.cores = lambda: 2
        reasons, give_up = [], finddb.triton._pool.Job.give_up
        def note(job, reason):
            reasons.extend([] if job.future.done() else [reason])
            give_up(job, reason)
        finddb.triton._pool.Job.give_up = note
        visits = []
        def arguments(n):
            visits.append(n)
            return {"x": torch.arange(8.0).half(), "y": torch.zeros(8), "n": n, "grid": (1,)}
        tuner = finddb.autotune(configs((16, 1), (16, 2), (64, 4)), ["n"], range="n=3..8")
        tuner(square).tune_range(arguments)
        rows = finddb.FindDb().rows()
        timed = {(it["problem"], it["config"]) for it in rows if it["checked"]}
        # Size 6 is measured only if noise changes the leader between 5 and 7.
        timed = [it for it in timed if "n=6" not in it[0]]
        print(visits[:4], compiled_here, reasons, len(timed), set(failures()))
    """
    assert run(source) == "[8, 7, 3, 7] [] [] 10 {'limit'}"


def test_a_long_compilation_is_cut_short_only_once_long_ones_have_lost():
    from finddb.triton._compiler import patience_seconds

    built = {"a": 2.0, "b": 3.0, "c": 4.0}
    assert patience_seconds(built, {}) == 30
    assert patience_seconds(built, {"a": 3.0, "b": 2.0, "c": 1.0}) == 12
    assert patience_seconds(built, {"a": 1.0, "b": 1.1, "c": 3.0}) == 9
    assert patience_seconds(built, {"a": 1.0, "b": 2.0, "c": 3.0}) == 3
    assert patience_seconds(built, {"cached": 1.0, "b": 2.0, "c": 3.0}) == 30


def test_long_compilations_start_early_and_take_turns_with_short_ones():
    from finddb.triton._compiler import in_order

    pairs = [(32, 4), (16, 8), (128, 1), (64, 4), (128, 4), (16, 4)]
    configs = [{"BLOCK": block, "num_warps": warps, "mode": "a"} for block, warps in pairs]
    assert [configs.index(it) for it in in_order(configs)] == [0, 2, 1, 4, 5, 3]
    assert in_order([]) == []


def test_a_kernel_that_cannot_be_sent_to_a_worker_compiles_here(run):
    source = """
        import numpy
        finddb.triton.enable()
        square.unsendable = numpy.zeros(1)
        launch(triton.autotune(configs((16, 1), (16, 2)), ["n"])(square))
        print(compiled_here, failures())
    """
    assert run(source) == "['square', 'square'] []"


def test_a_worker_compiles_a_kernel_that_is_given_one_of_pytorchs_types(run):
    source = """
        @triton.jit
        def typed(x, y, n, BLOCK: tl.constexpr, TYPE: tl.constexpr):
            square(x, y, n, BLOCK)

        BODIES["typed"] = BODIES["square"]
        launch(finddb.autotune({"BLOCK": [16], "TYPE": [torch.half, torch.float]}, ["n"])(typed))
        print(compiled_here, failures())
    """
    assert run(source) == "[] []"


def test_in_background_mode_the_program_compiles_only_its_guess(run):
    source = """
        finddb.triton.enable()
        kernel = triton.autotune(configs((16, 1), (16, 2), (16, 4)), ["n"])(square)
        # Each hook must act just once on a call's own arguments.
        BODIES["square"] = lambda named: named["y"].copy_((named["x"] - 1) ** 2)
        for config in kernel.configs:
            config.pre_hook = lambda named: named["x"].add_(1)
        with finddb.settings(background=True):
            launch(kernel)
            assert not finddb.FindDb().rows()
            while not kernel.cache:
                time.sleep(0.05)
                launch(kernel)
        print(compiled_here, len({it["config"] for it in finddb.FindDb().rows() if it["checked"]}))
    """
    assert run(source) == "['square'] 3"


def test_a_captured_guess_is_one_that_can_launch(run):
    source = """
        finddb._trial.clocks.Clock.is_capturing = lambda self: True
        kernel = finddb.autotune(configs((64, 4), (16, 4)), ["n"])(square)
        launch(kernel)
        launch(kernel)
        print(kernel.best_config.kwargs, finddb.FindDb().rows())
    """
    warning, result = run(source).splitlines()
    assert "captured in a graph before it is tuned" in warning and result == "{'BLOCK': 16} []"


def test_a_bundle_spares_a_new_container_all_timing_and_compiling(run, tmp_path, monkeypatch):
    source = """
        finddb.triton.enable(%s="bundle")
        launch(kernel := triton.autotune(configs((16, 1), (16, 2), (16, 4)), ["n"])(square))
        square[(1,)](torch.ones(8).half(), torch.ones(8), 8, 32)
        measured = sum(row["store"] == "user" for row in finddb.FindDb().rows())
        print(kernel.best_config.num_warps, len(compiled_here), measured > 0)
    """
    winner, *first = run(source % "save_bundle").split()
    assert first == ["1", "True"] and len(list(tmp_path.glob("bundle/kernels/*/*.cubin"))) == 2
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("FINDDB_DB", str(tmp_path / "new.db"))
    assert run(source % "bundle").split() == [winner, "0", "False"]
    assert not list(tmp_path.glob("cache/*/*.cubin"))
    for file in tmp_path.glob("bundle/kernels/*/*.json"):
        file.write_text("{")
    *warnings, last = run(source % "bundle").splitlines()
    assert last.split() == [winner, "2", "False"]
    assert len(warnings) == 2 and all("is damaged" in it for it in warnings)
    shutil.rmtree(tmp_path / "bundle/kernels")
    upgrade = """
        triton.__version__ += ".post1"
        triton.runtime.cache.triton_key = lambda: "another"
    """
    assert run(upgrade + source % "bundle").split()[1:] == ["4", "True"]


def test_torch_compile_gets_only_the_checked_winner_of_a_decorated_kernel(run):
    source = """
        import torch.utils._triton
        torch.utils._triton.has_triton = lambda: True
        from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table

        clock = types.SimpleNamespace(now=0, perf_counter_ns=lambda: clock.now)
        finddb._trial.clocks.time = clock
        logging.disable()

        def body(named):
            clock.now += {16: 4, 32: 2, 8: 1}[named["BLOCK"]] * 10**6
            named["y"].copy_(named["x"] ** 2 + (named["BLOCK"] == 8))

        @triton.jit
        def mark(x, y, n, BLOCK: tl.constexpr, ONE: tl.constexpr = 1):
            tl.store(y + tl.arange(0, BLOCK), 1.0)

        def offered(graph, inputs):
            (node,) = [it for it in graph.graph.nodes if "kernel_idx" in it.kwargs]
            kernel = kernel_side_table.get_kernel(node.kwargs["kernel_idx"])
            print([it.kwargs["BLOCK"] for it in kernel.configs])
            return graph

        BODIES["mark"] = body
        for inner in mark, triton.heuristics({"ONE": lambda named: 1})(mark):
            kernel = finddb.autotune({"BLOCK": [16, 32, 8]}, ["n"])(inner)

            def squares(x):
                kernel[(1,)](x, y := torch.empty_like(x), len(x))
                return y

            squares(x := torch.arange(8.0))
            compiled = torch.compile(squares, fullgraph=True, dynamic=True, backend=offered)
            assert compiled(x).equal(x**2)

        # PyTorch refuses a kernel with hooks, and then calls it after a graph break.
        finddb.triton.enable()
        BODIES["mark"] = torch.compiler.disable(body)
        offer = [triton.Config({"BLOCK": it}) for it in (16, 32, 8)]
        kernel = triton.autotune(offer, ["n"], pre_hook=lambda named, reset_only=False: 0)(mark)
        assert torch.compile(squares, backend="eager")(x := x[:7]).equal(x**2)
        print(kernel.best_config.kwargs)
    """
    assert run(source).splitlines() == ["[32]", "[32]", "{'BLOCK': 32}"]


def test_workers_compile_all_that_a_function_launches(run):
    source = """
        @triton.jit
        def negate(y, SIZE: tl.constexpr):
            tl.store(y + tl.arange(0, SIZE), -tl.load(y + tl.arange(0, SIZE)))

        BODIES["negate"] = lambda named: named["y"].neg_()

        @finddb.autotune({"BLOCK": [16, 64], "num_warps": [1, 4]}, kernels=[square, negate])
        def both(x, y, **config):
            x += 1
            square[(1,)](x, y, 8, **config)
            negate[(1,)](y, 8)

        both(x := torch.arange(8.0).half(), y := torch.zeros(8))
        print(compiled_here, failures(), x[2].item(), y[2].item(), "run" in vars(square))
    """
    assert run(source) == "[] ['limit', 'limit'] 3.0 -9.0 False"


def test_a_size_near_a_tuned_one_gets_a_short_race_if_its_code_is_compiled(run):
    source = """
        finddb.triton.enable()
        listed = configs((16, 1), (16, 2), (32, 1), (32, 2), (32, 4), (32, 8))
        kernel = triton.autotune(listed, ["n"])(square)
        # Clear losers count towards a race too.
        body = BODIES["square"]
        BODIES["square"] = lambda named: (time.sleep(0.002 * (named["BLOCK"] > 16)), body(named))
        # A busy machine must not turn a config into a straggler.
        finddb.triton._compiler.patience_seconds = lambda *_: 3600

        def tried(n):
            x = torch.arange(8.0).half()
            kernel[(1,)](x, y := torch.zeros(8), n)
            assert y.equal(torch.arange(8.0) ** 2)
            rows = [row for row in finddb.FindDb().rows() if f"n={n}," in row["problem"]]
            return len({row["config"] for row in rows})

        # Triton compiles apart for sizes that 16 does not divide. A race is no base for another.
        print([tried(n) for n in (1024, 1280, 1025, 1027, 1792)])
        with finddb.settings(evals=60):
            print(tried(1280))
    """
    assert run(source) == "[6, 4, 6, 4, 6]\n6"


def test_a_bundle_has_the_winner_of_a_function_that_launches_kernels(run, tmp_path, monkeypatch):
    source = """
        finddb.triton.enable(%s="bundle")

        @finddb.autotune({"warps": [1, 2]}, kernels=[square])
        def squared(x, warps):
            square[(1,)](x, y := torch.zeros(8), 8, 16, num_warps=warps)
            return y

        squared(x := torch.arange(8.0).half())
        print(squared.find(x).source)
    """
    run(source % "save_bundle")
    monkeypatch.setenv("FINDDB_DB", str(tmp_path / "new.db"))
    assert run(source % "bundle") == "system"


def test_in_background_mode_a_wrong_first_config_gives_way_at_the_first_turn(run):
    source = """
        logging.disable()
        finddb.triton.enable()
        # Every turn is over as soon as it has begun.
        finddb._tuner._TURN_SECONDS = 1e-9
        BODIES["square"] = lambda named: named["y"].copy_(named["x"] ** 2 + (named["BLOCK"] == 32))
        kernel = triton.autotune(configs((32, 4), (16, 1), (16, 2), (16, 4)), ["n"])(square)
        with finddb.settings(background=True):
            while not failures():
                time.sleep(0.05)
                kernel[(1,)](torch.arange(8.0).half(), torch.zeros(8), 8)
            launch(kernel)
        print(failures(), finddb.triton._kernel.tally["left"])
    """
    assert run(source) == "['wrong'] 0"


def test_short_turns_get_to_the_winner_and_a_racy_leader_answers_no_call(run):
    source = """
        import itertools
        logging.disable()
        finddb.triton.enable()
        finddb._tuner._TURN_SECONDS, finddb._tuner._PAUSE = 1e-9, 0
        runs = itertools.count(1)

        def body(named):
            # The racy config is the fastest, and passes a contender's checks.
            is_racy = named["BLOCK"] == 32
            time.sleep(0 if is_racy else 0.002 if named["STALL"] else 0.02)
            named["y"].copy_(named["x"] ** 2 + (is_racy and next(runs) > 12))

        BODIES["square"] = body
        listed = [*configs((16, 1), (32, 4), (16, 2)), triton.Config({"BLOCK": 16, "STALL": 1e-9})]
        kernel, used = triton.autotune(listed, ["n"])(square), set()
        with finddb.settings(background=True):
            while not kernel.cache:
                time.sleep(0.01)
                launch(kernel)
                used.add(kernel.best_config.kwargs["BLOCK"])
        print(used, kernel.best_config is listed[-1], failures(), finddb.triton._kernel.tally["tuned"])
    """
    assert run(source) == "{16} True ['wrong'] 1"
