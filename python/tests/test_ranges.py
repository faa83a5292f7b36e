"""One job tunes a range of sizes, and every size in it is then a hit."""

import numpy as np
import pytest

import finddb


def ones(size):
    return (np.arange(1.0, size + 1),)


def tiled(spend, **options):
    def double(x, tile):
        spend(len(x) / tile + 3.0625 * tile)
        y = 2 * x
        if tile == 8:
            y[len(x) // 8 * 8 :] = 0
        return y

    return finddb.autotune({"tile": [1, 2, 4, 8]}, key=["x"], **options)(double)


def test_every_size_is_a_hit_and_a_tile_that_drops_the_remainder_is_out(spend):
    parts = tiled(spend, range="x_0=2..200").tune_range(ones)
    assert parts == [
        (range(2, 7), {"tile": 1}),
        (range(7, 25), {"tile": 2}),
        (range(25, 201), {"tile": 4}),
    ]
    rows = len(finddb.FindDb().rows())
    later = tiled(spend, db=finddb.FindDb(range="x_0=2..200"))
    for size in range(2, 201):
        assert (later(*ones(size)) == 2 * ones(size)[0]).all()
    assert later.tune_range(ones) == parts
    assert len(finddb.FindDb().rows()) == rows
    between, measured = later.find(*ones(150)), later.find(*ones(64))
    assert (between.config, between.source, between.checked) == ({"tile": 4}, "user", False)
    assert (between.time_ms, measured.time_ms, measured.checked) == (None, 28.25, True)


def test_a_call_in_a_range_that_is_not_tuned_measures_only_its_own_size(spend):
    answer = tiled(spend, range="x_0=2..200").find(*ones(100))
    assert (answer.config, answer.measured, answer.checked) == ({"tile": 4}, 4, True)
    assert {row["problem"] for row in finddb.FindDb().rows()} == {answer.problem}


def test_restrictions_see_each_size(spend):
    class Layer:
        @finddb.autotune({"tile": [1, 4]}, restrictions=["n % tile == 0"], range="n=1..64")
        def count(self, n, tile):
            spend(n / tile)
            return n // tile * tile

    Layer().count.tune_range(lambda size: {"n": size})
    answers = [Layer().count.find(n) for n in range(1, 65)]
    assert [it.config["tile"] for it in answers] == [1, 1, 1, 4] * 16
    assert not any(it.measured for it in answers)


@pytest.mark.parametrize("rule", ["n % 16 == 0", "n <= 200"])
def test_a_range_may_end_on_a_size_that_restrictions_rule_out(spend, rule):
    @finddb.autotune({"tile": [1, 4]}, restrictions=[rule], range="n=1..1000")
    def count(n, tile):
        spend(n / tile)
        return n

    assert [config for _, config in count.tune_range(lambda n: (n,))] == [{"tile": 4}]
    assert (count.find(176).config, count.find(176).measured) == ({"tile": 4}, 0)


@pytest.mark.parametrize("action", ["db-update", "search-db-update"])
def test_tuning_afresh_replaces_the_times_of_every_size(spend, action):
    best = {"tile": 2}

    def count(n, tile):
        spend(1 if tile == best["tile"] else 4)
        return n

    tuned = finddb.autotune({"tile": [1, 2, 5]}, key=["n"], range="n=1..200")(count)
    tuned.find(150)
    tuned.tune_range(lambda n: (n,))
    best["tile"] = 5
    with finddb.settings(find_enforce=action):
        assert tuned.tune_range(lambda n: (n,)) == [(range(1, 201), {"tile": 5})]
    assert {tuned.find(n).config["tile"] for n in range(1, 201)} == {5}


def test_a_second_job_has_nothing_to_do_where_a_search_has_followed_a_race(spend):
    tiled(spend, range="x_0=64..64").tune_range(ones)
    rows = len(finddb.FindDb().rows())
    tiled(spend, range="x_0=64..64").tune_range(ones)
    assert len(finddb.FindDb().rows()) == rows


def test_an_unfinished_range_says_so(spend, caplog):
    with finddb.settings(total_evals=6):
        tiled(spend, range="x_0=2..200").tune_range(ones)
    assert "unfinished" in caplog.text


def test_mistakes_are_named(spend):
    with pytest.raises(ValueError, match="no range is declared"):
        tiled(spend).tune_range(ones)
    with pytest.raises(ValueError, match="not a range"):
        tiled(spend, range="x_0=200")
    with pytest.raises(ValueError, match=r"n=2\.\.9 must name a field of the key.*x_0"):
        tiled(spend, range="n=2..9").tune_range(ones)
    with pytest.raises(ValueError, match=r"only x_0 may vary.*x_1"):
        tiled(spend, range="x_0=2..9").tune_range(lambda size: (np.ones((size, size)),))
    with pytest.raises(TypeError, match="a tuple or a dict"):
        tiled(spend, range="x_0=2..9").tune_range(np.ones)
    with pytest.raises(ZeroDivisionError):
        tiled(spend, range="x_0=2..9").tune_range(lambda size: ones(size + 0 // (size - 2)))


def test_a_range_stops_where_its_configs_have_no_majority():
    @finddb.autotune({"tile": [4, 1, 16, 64]}, key=["x"], range="x_0=64..127")
    def total(x, tile):
        return x[: len(x) // tile * tile].sum()

    with pytest.raises(finddb.Error, match="127.*no majority of its configs agrees"):
        total.tune_range(lambda size: (np.arange(1.0, size + 1),))
    assert not any(row["failure"] for row in finddb.FindDb().rows())
