import os
import signal
import sqlite3
import threading
import time
import typing

import pytest

import finddb
from finddb.admin import Filter, Store

GEMM = "gemm-NN-16x16x16-FP32"
# No test waits for a Search of these to finish.
MANY_GEMMS = [f"gemm-NN-{m}x48x48-FP32" for m in range(16, 2016)]


def conforms(value, hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if typing.is_typeddict(hint):
        hints = typing.get_type_hints(hint)
        assert isinstance(value, dict) and value.keys() == hints.keys(), hint
        return all(conforms(value[name], hints[name]) for name in hints)
    if origin is list:
        return type(value) is list and all(conforms(it, arguments[0]) for it in value)
    if origin is dict:
        return type(value) is dict and all(conforms(it, arguments[1]) for it in value.values())
    if origin is typing.Literal:
        return value in arguments
    if arguments:
        return type(None) in arguments if value is None else conforms(value, arguments[0])
    return hint is typing.Any or type(value) is hint


def typed(method, *args, **kwargs):
    """Calls a method, and checks that its result is not empty and has the annotated type."""
    result = method(*args, **kwargs)
    assert result and conforms(result, typing.get_type_hints(method)["return"]), result
    return result


@pytest.fixture
def scaled(spend):
    def make(**options):
        @finddb.autotune({"block": [4, 1, 2]}, ["n"], **options)
        def scale(n, block):
            spend(block)
            return 2 * n

        return scale

    return make


@pytest.fixture
def store(scaled):
    scaled()(8)
    return Store()


def test_a_host_tunes_its_misses_and_replays_them_from_a_pack(scaled, tmp_path):
    scale, store = scaled(find_mode="fast"), Store()
    assert [scale.find(n).source for n in (8, 9)] == ["default", "default"]
    misses = typed(store.misses)
    assert sorted((it["operation"], it["fields"]["n"]) for it in misses) == [
        ("scale", 8),
        ("scale", 9),
    ]

    functions = {"scale": lambda fields: scale.find(fields["n"])}
    outcomes = store.tune(misses, budget=60, functions=functions)
    assert [(it.answer.config, it.answer.measured) for it in outcomes] == [({"block": 1}, 3)] * 2
    assert store.tune(store.misses(), functions=functions) == []
    assert store.forget_misses() == 2 and store.misses() == []

    assert typed(store.pack, tmp_path / "pack.db")["problems"] == 2
    db = finddb.FindDb(system_stores=[tmp_path / "pack.db"], in_memory=True, strict=True)
    answer = scaled(db=db).find(9)
    assert (answer.source, answer.config) == ("system", {"block": 1})
    with pytest.raises(finddb.NoAnswerError):
        scaled(db=db).find(10)


def test_a_pruned_problem_is_searched_again(scaled):
    scale, store = scaled(), Store()
    for _ in range(2):
        [outcome] = store.tune(["scale:n=8"], functions={"scale": lambda it: scale.find(it["n"])})
        assert outcome.answer.measured == 3
        store.prune(all=True)
        time.sleep(0.15)


def test_a_prune_is_taken_back_by_undo_or_by_restore(scaled, tmp_path):
    scaled().find(8)
    store = Store()
    digest = store.digest()
    store.backup(tmp_path / "backup.db")
    for revert in (store.undo, lambda: store.restore(tmp_path / "backup.db")):
        pruned = store.prune(all=True)["measurements"]
        assert store.vacuum()["deleted"] == 0
        assert revert()["revived"] == pruned > 0
        assert store.digest() == digest
    assert [it["action"] for it in store.history()] == ["prune", "undo", "prune", "restore"]


def test_a_budget_is_shared_among_the_problems_of_a_function():
    @finddb.autotune({"block": range(10_000)}, ["n"], evals=10_000)
    def nap(n, block):
        time.sleep(0.002)

    functions = {"nap": lambda fields: nap.find(fields["n"])}
    outcomes = Store().tune(["nap:n=1", "nap:n=2"], budget=2, functions=functions)
    assert [it.answer.provisional and it.answer.measured > 0 for it in outcomes] == [True, True]


def test_a_spent_budget_measures_nothing(scaled):
    functions = {"scale": lambda fields: scaled().find(fields["n"])}
    store = Store(finddb.FindDb(device="cpu"))
    outcomes = store.tune(["scale:n=8", GEMM], budget=0, functions=functions)
    assert [(it.problem, it.answer.measured) for it in outcomes] == [(GEMM, 0), ("scale:n=8", 0)]


def test_arguments_for_another_problem_are_refused(scaled):
    with pytest.raises(ValueError, match="for scale:n=8 have the key scale:n=9"):
        Store().tune(["scale:n=8"], functions={"scale": lambda fields: scaled().find(9)})


def test_a_list_is_tuned_with_the_built_in_solvers(tmp_path):
    (tmp_path / "list.txt").write_text(f"{GEMM}\n{GEMM}\nunknown:n=1\n")
    store = Store(finddb.FindDb(device="cpu", evals=2, find_mode="fast"))
    gemm, unknown = store.tune([tmp_path / "list.txt"], budget=60)
    assert gemm.answer.checked and gemm.answer.measured > 0
    assert unknown.answer is None and "unknown:n=1" in unknown.error
    coverage = typed(store.coverage, [tmp_path / "list.txt"])["problems"]
    assert [(it["status"], it["solver"]) for it in coverage] == [
        ("covered", gemm.solver),
        ("missing", None),
    ]


def test_ctrl_c_ends_a_run_and_keeps_its_results():
    store, ended = Store(finddb.FindDb(device="cpu")), threading.Event()
    # The ban creates the file, so that `stats` never meets a half-made one.
    store.ban("unused", force=True)

    def interrupt():
        # This thread runs only if `tune` has released the GIL.
        while not ended.wait(0.02):
            if store.stats()["measurements"]:
                return os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=interrupt)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            store.tune(MANY_GEMMS)
    finally:
        ended.set()
        thread.join()
    assert 0 < store.stats()["problems"] < len(MANY_GEMMS)


def test_a_store_is_inspected(store, tmp_path):
    assert typed(store.stats)["operations"]["scale"]["problems"] == 1
    assert typed(store.winners)[0]["config"] == "block=1"
    assert store.winners(Filter(operations=["gemm"])) == []
    assert [it["time_ms"] for it in typed(store.show, ["scale:n=8"])] == [1, 2, 4]
    assert typed(store.stale, Filter(device="cpu", toolchain="other"))[0]["solvers"] == ["scale"]
    [explanation] = typed(Store(finddb.FindDb(device="cpu")).explain, ["scale:n=9"])
    assert explanation["nearest"]["problem"] == "scale:n=8"
    store.report(tmp_path / "report.html")
    assert "scale:n=8" in (tmp_path / "report.html").read_text()


def test_bans_and_pins_overrule_the_times(store, scaled):
    def winner():
        return scaled(db=finddb.FindDb()).find(8).config["block"]

    cost = typed(store.preview, "ban", "scale", config="block=1")
    assert (cost["counts"], cost["mean_ratio"], winner()) == ({"slower": 1}, pytest.approx(2), 1)
    assert typed(store.ban, "scale", config="block=1", reason="why")[0]["reason"] == "why"
    assert winner() == 2
    store.pin("scale", config="block=4", problems=["scale:n=8"])
    assert winner() == 4
    assert sorted(it["rule"] for it in typed(store.rules)) == ["ban", "pin"]
    store.unpin("scale", narrower=True)
    store.unban("scale", config="block=1")
    assert winner() == 1


def test_a_fleets_devices_and_toolchains_are_compared(tmp_path):
    rows = ["gfx942130,ROCm 6,a,4", "gfx942130,ROCm 7,b,2", "gfx90a68,ROCm 6,a,8"]
    text = "".join(f"{GEMM},{row}\n" for row in rows)
    (tmp_path / "rows.csv").write_text("problem,device,toolchain,solver,time_ms\n" + text)
    store = Store(finddb.FindDb(tmp_path / "fleet.db", device="MI300X"))
    store.import_([tmp_path / "rows.csv"])
    assert typed(store.diff, devices=("MI250", "MI300X"))["diffs"][0]["ratio"] == 0.25
    releases = store.diff(filter=Filter(device="MI300X"), toolchains=("ROCm 6", "ROCm 7"))
    assert releases["diffs"][0]["new"]["build"] == "ROCm 7"
    assert typed(store.stats)["imports"][0]["measurements"] == 3
    [gap] = typed(store.coverage, [MANY_GEMMS[0]] * 2, tool="hipblaslt-bench")["problems"]
    assert gap["calls"] == 2 and gap["line"].startswith("hipblaslt-bench -m 16 -n 48 ")


def test_rows_travel_between_stores(store, tmp_path):
    typed(store.backup, tmp_path / "backup.db")
    merged, imported = Store(tmp_path / "merged.db"), Store(tmp_path / "imported.db")
    assert typed(merged.merge, [tmp_path / "backup.db"])[0]["measurements"] >= 3
    assert typed(merged.digest) == store.digest()
    exported = typed(store.export, "jsonl", tmp_path / "rows.jsonl")
    assert typed(imported.import_, [exported["file"]])[0]["added"] == exported["entries"]

    assert typed(store.prune, problems=["scale:n=8"])["problems"] == 1
    assert typed(store.diff, tmp_path / "backup.db")["diffs"][0]["change"] == "removed"
    assert typed(store.vacuum, keep=0)["deleted"] >= 3
    assert typed(store.recover, [tmp_path / "imported.db"])[0]["added"] >= 3

    shared = Store(finddb.FindDb(tmp_path / "merged.db", shared_dir=tmp_path / "shared"))
    assert typed(shared.sync)["published"] >= 3
    assert typed(shared.compact)["segments"] == 1


def test_a_store_error_has_the_class_of_its_cause(store, tmp_path):
    damaged, newer = tmp_path / "damaged.db", tmp_path / "newer.db"
    store.backup(damaged)
    whole = damaged.read_bytes()
    damaged.write_bytes(whole[:4096] + b"\xff" * (len(whole) - 4096))
    with pytest.raises(finddb.StoreDamagedError):
        store.merge([damaged])
    assert not typed(store.check, [damaged])[0]["ok"]

    store.backup(newer)
    connection = sqlite3.connect(newer)
    connection.execute("PRAGMA user_version = 999")
    connection.close()
    with pytest.raises(finddb.StoreNewerFormatError):
        Store(newer).stats()

    with pytest.raises(finddb.Error, match="no such file") as raised:
        store.merge([tmp_path / "absent.db"])
    assert raised.type is finddb.StoreError


def test_a_locked_store_is_busy(store, tmp_path):
    store.backup(tmp_path / "locked.db")
    locked = Store(tmp_path / "locked.db")
    locked.ban("scale")
    connection = sqlite3.connect(tmp_path / "locked.db")
    connection.execute("BEGIN IMMEDIATE")
    with pytest.raises(finddb.StoreBusyError):
        locked.pin("scale")
    connection.close()


def test_a_limit_on_file_sizes_makes_a_store_full(store, run_script, tmp_path):
    printed = run_script(f"""
        import resource
        import finddb

        resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))
        try:
            finddb.admin.Store().backup({str(tmp_path / "copy.db")!r})
        except finddb.StoreError as error:
            print(type(error).__name__, error)
    """)
    assert printed.startswith("StoreFullError")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda store: store.explain("scale:n=8"), "is a list"),
        (lambda store: store.tune(GEMM), "is a list"),
        (lambda store: store.tune([GEMM], budget=-1), "budget cannot be -1"),
        (lambda store: store.export("xml", "out"), "unknown format `xml`"),
        (lambda store: store.ban("scael"), "unknown solver `scael`"),
    ],
)
def test_a_mistake_is_named(store, mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        mistake(store)
