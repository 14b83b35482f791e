"""The cache's prices and lifetime, and what the report says that it assumed."""

import pytest

from tests.unlost.reports.replay.chats import log, run, talk


def timed(seconds_apart):
    return [{**message, "at": 1715169600 + seconds_apart * n} for n, message in enumerate(talk(40))]


def replayed(tmp_path, settings=None, **chats):
    return run(log(tmp_path, **chats), 50_000, system="Be brief. " * 500, strategy=None, **settings or {})


def shares(result):
    """Of the bill with no cache."""
    return [result.bill[cache]["unlost"] / result.tokens["unlost"] for cache in ("automatic", "breakpoints")]


def test_a_cache_is_read_while_it_lasts(tmp_path):
    quick, slow = replayed(tmp_path, a=timed(10)), replayed(tmp_path, a=timed(600))
    assert all(0.1 < share < 0.25 for share in shares(quick))
    assert shares(slow) == pytest.approx([1, 1.25], abs=0.001)
    assert "0 of the 39 pauses" in quick.notes[-1] and "39 of the 39 pauses" in slow.notes[-1]
    assert replayed(tmp_path, {"cache_minutes": 60}, a=timed(600)).bill == quick.bill


def test_no_lifetime_is_claimed_where_the_history_has_no_times(tmp_path):
    assert "never expires" in replayed(tmp_path, a=talk(5)).notes[-1]
    assert "5 minutes" not in str(replayed(tmp_path, a=talk(5)))
    assert "the 4 pauses without recorded times" in replayed(tmp_path, a=talk(5), b=timed(10)).notes[-1]


def test_the_prices_are_applied_and_stated(tmp_path):
    assert shares(replayed(tmp_path, {"cache_read": 1, "cache_write": 1}, a=timed(10))) == [1, 1]
    assert shares(replayed(tmp_path, {"cache_min_tokens": 40_000}, a=timed(10))) == [1, 1]
    dear = replayed(tmp_path, {"cache_read": 0.5, "cache_write": 2, "cache_min_tokens": 512}, a=timed(600))
    assert shares(dear) == [1, 2]
    assert all(figure in dear.notes[-2] for figure in ("costs 0.5 ", "costs 2 ", "from 512 "))
