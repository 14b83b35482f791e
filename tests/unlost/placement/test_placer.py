import asyncio
import json
import math
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unlost
from unlost.placement.passages import Passage
from unlost.placement.placer import Placer

TOPICS = ["alpha apples", "bravo bridges", "charlie cellos", "delta deserts", "echo engines", "foxtrot forests"]
NAN = math.nan


def count_words(text):
    return len(text.split())


def arranged(passages, query=None, **options):
    passages = [Passage(passage) if isinstance(passage, str) else passage for passage in passages]
    return Placer(**options).arrange(passages, query)


def order_of(*args, **options):
    return [passage.original_rank - 1 for passage in arranged(*args, **options).kept]


def scored(*scores):
    return [Passage(text, score) for text, score in zip(TOPICS, scores, strict=False)]


@pytest.mark.parametrize(
    "expected", [[], [0], [0, 1], [0, 2, 1], [0, 2, 3, 1], [0, 2, 4, 3, 1], [0, 2, 4, 5, 3, 1]], ids=len
)
def test_best_first_second_best_last_and_weakest_in_the_middle(expected):
    assert order_of(TOPICS[: len(expected)]) == expected


def test_other_orders():
    assert order_of(TOPICS[:4], order="best-first") == [0, 1, 2, 3]
    assert order_of(TOPICS[:4], order="best-last") == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("scores", "kind", "expected"),
    [
        ((None, None, None), "auto", [0, 1, 2]),
        ((0.5, 0.5, 0.5), "auto", [0, 1, 2]),
        ((0.5, 0.9, 0.5), "auto", [1, 0, 2]),
        ((-5, -1, -3), "auto", [1, 2, 0]),
        ((0.0, -1, None), "auto", [0, 1, 2]),
        ((0.1, 0.1, 0.7), "auto", [0, 1, 2]),
        ((0.1, 0.4, 0.7), "similarity", [2, 1, 0]),
        ((0.4, 0.1, 0.7), "distance", [1, 0, 2]),
        ((0.4, 0.9, 0.7), "ignore", [0, 1, 2]),
        ((0.2, NAN, 0.9, 0.5), "auto", [2, 1, 3, 0]),
        ((None, 0.9, "high", 0.5), "auto", [0, 1, 2, 3]),
        ((-math.inf, math.inf, 0), "auto", [1, 2, 0]),
    ],
)
def test_ranking(scores, kind, expected):
    assert order_of(scored(*scores), scores=kind, order="best-first") == expected


def test_the_best_scored_copy_of_a_duplicate_stays():
    passages = [Passage("same words", 0.2), Passage("same words", 0.9), Passage("other text", 0.5)]
    placement = arranged(passages)
    assert [(row.original_rank, row.reason) for row in placement.passages] == [(2, ""), (3, ""), (1, "repeats input 2")]
    assert order_of(passages, deduplicate=False) == [1, 0, 2]


def test_a_limit_drops_the_worst_even_when_a_worse_one_would_fit():
    assert order_of(["a b c", "d e f", "g h i j", "k"], max_tokens=8, tokenizer=count_words) == [0, 1]


def test_a_passage_larger_than_the_limit_does_not_shut_out_the_rest():
    assert order_of(["a b", "long " * 50, "c d"], max_tokens=8, tokenizer=count_words) == [0, 2]


def test_metadata_and_separators_count():
    passages = [Passage(text, render="source: x\n{}".format) for text in ("aaaaa", "bbbbb")]
    assert order_of(passages, max_tokens=32, tokenizer=len) == [0, 1]
    assert order_of(passages, max_tokens=31, tokenizer=len) == [0]


def test_the_limit_holds_when_the_whole_costs_more_than_its_parts():
    placement = arranged(TOPICS, max_tokens=40, tokenizer=lambda text: count_words(text) ** 2)
    assert (len(placement.kept), placement.tokens) == (3, 36)


@pytest.mark.parametrize(
    ("room", "max_tokens", "kept", "limit"),
    [
        (20, None, 6, 18),
        (13, None, 6, 12),
        (12, None, 3, 6),
        (20, 4, 2, 4),
        (13, 10, 5, 10),
        (12, 4, 2, 4),
        (12, 10, 3, 6),
    ],
)
def test_a_budgets_share_applies_only_if_not_all_fit_and_max_tokens_always(room, max_tokens, kept, limit):
    budget = unlost.Budget(room + 10, reply=10, tokenizer=count_words, passages=0.5, recap=0.01)
    placement = arranged(TOPICS, budget=budget, max_tokens=max_tokens)
    assert (len(placement.kept), placement.max_tokens) == (kept, limit)


def test_only_the_selected_passages_need_to_fit_the_budget():
    budget = unlost.Budget(13, reply=0, tokenizer=count_words, recap=0.01)
    assert order_of(TOPICS * 2, budget=budget) == [0, 2, 4, 5, 3, 1]


def test_passages_that_fit_when_joined_are_all_kept_though_their_parts_cost_more():
    budget = unlost.Budget(16, reply=0, tokenizer=unlost.TokenCounter(count_words, margin=0.25), recap=0.01)
    placement = arranged(TOPICS, budget=budget)
    assert (len(placement.kept), placement.tokens, placement.max_tokens) == (6, 15, 15)


def test_no_room_at_all_is_reported(caplog):
    assert order_of([Passage("text", render="a b c d {}".format)], max_tokens=3, tokenizer=count_words) == []
    assert "No passage fits in 3 tokens" in caplog.text


STORY = "The shop opened long ago. It sells hats. Refunds take 14 days. The owner has a cat. The cat is grey."


def test_the_best_passage_is_trimmed_rather_than_dropped():
    (row,) = arranged([STORY, "short"], "refunds?", max_tokens=6, tokenizer=count_words).kept
    assert (row.text, row.fate, row.tokens, row.original_tokens) == ("… Refunds take 14 days. …", "trimmed", 6, 21)


@pytest.mark.parametrize(
    ("query", "room", "expected"),
    [
        (None, 9, "The shop opened long ago. It sells hats. …"),
        ("hats and grey", 9, "The shop opened long ago. It sells hats. …"),
        ("refunds", 3, None),
    ],
)
def test_trim_fills_the_last_room_with_whole_sentences(query, room, expected):
    options = {"max_tokens": room + 2, "tokenizer": count_words}
    texts = [row.text for row in arranged(["a b", STORY], query, trim=True, **options).kept]
    assert texts == ["a b", expected][: 2 if expected else 1]
    assert order_of(["a b", STORY], query, **options) == [0]


def test_trimming_chinese_and_abbreviations():
    (row,) = arranged(["商店很早就开业了。退款需要十四天。老板养了一只猫。"], "退款", max_tokens=15, tokenizer=len).kept
    assert row.text == "… 退款需要十四天。…"
    text = "It rained all day long. Dr. J. Smith paid 3.5 euros. Then it was dark outside."
    (row,) = arranged([text], "who paid", max_tokens=8, tokenizer=count_words).kept
    assert row.text == "… Dr. J. Smith paid 3.5 euros. …"


def test_a_megabyte_with_no_sentence_is_cut():
    (row,) = arranged(["x" * 1_000_000], max_tokens=20, tokenizer=len).kept
    assert row.text == "x" * 17 + " …"


def by_length(query, texts):
    return [len(text) for text in texts]


async def by_length_later(query, texts):
    await asyncio.sleep(0)
    return by_length(query, texts)


@pytest.mark.parametrize("scorer", [by_length, by_length_later])
def test_a_scorer_reranks_and_the_gap_cuts(scorer):
    placement = arranged(["aa", "bbbbbb", "c", "dddd"], "q", scorer=scorer, max_gap=2)
    assert [(row.text, row.score, row.reason) for row in placement.passages] == [
        ("bbbbbb", 6, ""),
        ("dddd", 4, ""),
        ("aa", 2, "4 below the best"),
        ("c", 1, "5 below the best"),
    ]


def fails(query, texts):
    raise RuntimeError("secret words")


@pytest.mark.parametrize(
    "scorer", [fails, lambda q, t: [1], lambda q, t: [1, 2, 3, 4], lambda q, t: [1, NAN, 2], lambda q, t: None]
)
def test_a_failing_scorer_leaves_the_retrievers_ranking_uncut(scorer, caplog):
    placement = arranged(scored(90, 50, 10), "q", scorer=scorer, max_gap=1)
    assert [row.original_rank for row in placement.kept] == [1, 3, 2]
    assert "The scorer failed" in placement.notes[0]
    assert placement.notes[0] in caplog.text and "secret" not in caplog.text


def test_a_hanging_scorer_is_left_behind(caplog):
    release = threading.Event()
    assert order_of(TOPICS[:3], "q", scorer=lambda q, t: release.wait(), scorer_timeout=0.01) == [0, 2, 1]
    release.set()
    assert "TimeoutError" in caplog.text


def test_the_gap_applies_to_the_retrievers_scores_or_says_that_there_are_none(caplog):
    assert order_of(scored(0.9, 0.8, None, 0.2), max_gap=0.3, order="best-first") == [0, 1, 2]
    assert order_of(scored(0.1, 0.2, 0.9), max_gap=0.3) == [0, 1]
    assert not caplog.text
    assert order_of(TOPICS[:3], max_gap=0.3) == [0, 2, 1]
    assert "max_gap dropped nothing" in caplog.text


@pytest.mark.parametrize("dense", ["At most 3 bags of 23 kg, except infants.", "最多三件行李，婴儿除外。"])
def test_dense_facts_move_outwards_only_among_like_passages(dense):
    texts = ["We love travel.", "Our story is long.", dense, "Flying is fun.", "Fee: 5 or 6 or 7."]
    passages = [Passage(text, score) for text, score in zip(texts, (0.9, 0.7, 0.69, 0.68, 0.1), strict=True)]
    assert order_of(passages) == [0, 2, 4, 3, 1]
    assert order_of(passages, favor_facts=True) == order_of(texts, favor_facts=True) == [0, 1, 4, 3, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_tokens": 0}, "max_tokens is 0"),
        ({"max_token": 5}, "no setting named 'max_token'"),
        ({"order": "middle"}, "best-last"),
        ({"scorer": "a model's name"}, "callable"),
        ({"scorer": unlost.CrossEncoderScorer}, "pass an instance"),
        ({"max_gap": NAN}, "max_gap"),
        ({"max_gap": 1, "scores": "ignore"}, "pass a scorer"),
        ({"trim": True}, "pass max_tokens or budget"),
        ({"profile": 3}, "PositionProfile or the path"),
        ({"profile": "missing.json"}, "cannot be read"),
        ({"tokenizer": 3}, "tokenizer is 3"),
        ({"tokenizer": len, "budget": unlost.Budget(9, reply=1, tokenizer=len)}, "Budget alone"),
    ],
)
def test_bad_settings_name_the_cause(options, message):
    with pytest.raises(unlost.ConfigurationError, match=message):
        Placer(**options)


def test_the_explanation_prints_and_serializes():
    placement = arranged(["<b>one</b>", "<b>one</b>", "two\n\x1b\ud800", "three"], max_tokens=20, tokenizer=len)
    assert str(placement).splitlines() == [
        "2 of 4 passages, 18 of 20 tokens, ranked by input order, in head-and-tail order",
        "position  rank  input  score  tokens   fate                      text",
        "1         1     1      -      10       kept                      <b>one</b>",
        "2         2     3      -      6        kept                      two \ufffd\ufffd",
        "-         -     2      -      0 of 10  dropped: repeats input 1  <b>one</b>",
        "-         3     4      -      0 of 5   dropped: over the limit   three",
    ]
    assert "<td>&lt;b&gt;one&lt;/b&gt;</td>" in placement._repr_html_()
    assert json.loads(json.dumps(placement.to_dict()))["passages"][3]["fate"] == "dropped"


texts = st.text(max_size=80) | st.lists(st.sampled_from([*TOPICS, ". A", "。", "\n", "不 5"]), max_size=30).map(
    " ".join
)
passages = st.builds(Passage, texts, st.none() | st.floats(), st.sampled_from([str, "page: 7\n\n{}".format]))


@given(st.lists(passages, max_size=10), st.integers(1, 120), st.booleans(), st.booleans(), st.none() | texts)
def test_any_input_fits_and_is_accounted_for(passages, limit, trim, favor_facts, query):
    placement = arranged(passages, query, max_tokens=limit, trim=trim, favor_facts=favor_facts)
    sent = "\n\n".join(passages[row.original_rank - 1].render(row.text) for row in placement.kept)
    assert unlost.TokenCounter().text(sent) == placement.tokens <= limit
    assert sorted(row.original_rank for row in placement.passages) == list(range(1, len(passages) + 1))
    assert [row.position for row in placement.kept] == list(range(1, len(placement.kept) + 1))
    for row in placement.kept:
        original = passages[row.original_rank - 1].text
        assert (row.text == original) == (row.fate == "kept")
        assert all(part.strip() in original for part in row.text.split("…"))
