import random

import pytest

from unlost.evaluation.output import table
from unlost.evaluation.statistics import (
    Interval,
    mean_interval,
    paired_interval,
    paired_share_interval,
    percentile,
    share_interval,
)


def test_percentiles_interpolate():
    assert [percentile([40, 10, 20, 30], share) for share in (0, 0.5, 0.9, 1)] == pytest.approx([10, 25, 37, 40])


def test_the_bootstrap_is_seeded_and_agrees_with_theory():
    scores = [step / 99 for step in range(100)]
    interval = mean_interval(scores)
    assert interval == mean_interval(scores) != mean_interval(scores, seed=1)
    assert (interval.low, interval.high) == pytest.approx((0.443, 0.557), abs=0.006)


def test_pairing_finds_a_small_gain_among_unlike_items():
    baseline = [step / 20 for step in range(20)]
    assert paired_interval([score + 0.01 for score in baseline], baseline).show(signed=True) == "+1.0 [+1.0, +1.0]"


def test_unanimous_answers_leave_doubt():
    assert share_interval([True] * 10).show() == "100.0 [72.2, 100.0]"
    assert paired_share_interval([True] * 10, [True] * 10).show(signed=True) == "+0.0 [-23.1, +23.1]"


def test_the_paired_interval_covers_the_true_gain():
    chance, covered = random.Random(0), 0
    for _ in range(500):
        interval = paired_share_interval(*([chance.random() < share for _ in range(40)] for share in (0.8, 0.5)))
        covered += interval.low <= 0.3 <= interval.high
    assert 0.93 <= covered / 500 <= 0.98


def test_a_table_is_aligned_markdown():
    text = table(["Name", "Gain"], [["a|b", Interval(-0.0001, -0.1, 0.1).show()]])
    assert text.splitlines() == [
        "| Name   |              Gain |",
        "|:-------|------------------:|",
        "| a\\|b   | 0.0 [-10.0, 10.0] |",
    ]
