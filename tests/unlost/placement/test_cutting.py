import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlost import BudgetError, ConfigurationError, TokenCounter, cut_middle

LOG = " ".join(f"line{number}" for number in range(1000))
MARKER = re.compile(r"\n?\[… (\d+) characters left out …\]\n?")


def test_text_that_fits_is_unchanged():
    assert cut_middle("exactly", 7, tokenizer=len) == "exactly"


@pytest.mark.parametrize("text", [LOG, "很长的日志。" * 1000, "x" * 1_000_000], ids=["words", "Chinese", "no spaces"])
def test_it_favours_the_tail_and_says_how_much_is_left_out(text):
    short = cut_middle(text, 300, tokenizer=len)
    head, left_out, tail = MARKER.split(short)
    assert text.startswith(head) and text.endswith(tail) and 0 < len(head) < len(tail)
    assert len(head) + int(left_out) + len(tail) == len(text)
    assert 270 <= len(short) <= 300


def test_it_cuts_between_words():
    head, _, tail = MARKER.split(cut_middle(LOG, 100))
    assert {*head.split(), *tail.split()} <= set(LOG.split())


def test_the_tail_share_can_be_all_or_nothing():
    assert MARKER.match(cut_middle(LOG, 60, tail_share=1))
    assert cut_middle(LOG, 60, tail_share=0).endswith("left out …]")


def test_no_room_for_the_marker():
    with pytest.raises(BudgetError, match="the marker"):
        cut_middle(LOG, 2)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [({"text": b"x"}, "text"), ({"max_tokens": 0}, "max_tokens"), ({"tail_share": 2}, "tail_share")],
)
def test_bad_arguments(arguments, name):
    with pytest.raises(ConfigurationError, match=name):
        cut_middle(**{"text": "x", "max_tokens": 5, **arguments})


@given(st.text(min_size=1, max_size=40), st.integers(1, 60), st.integers(30, 200), st.floats(0, 1))
def test_any_text_fits(piece, repeats, limit, share):
    assert TokenCounter().text(cut_middle(piece * repeats, limit, tail_share=share)) <= limit
