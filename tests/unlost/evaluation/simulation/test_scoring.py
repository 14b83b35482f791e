import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlost import MessageError
from unlost.evaluation.simulation.scoring import scorer_for
from unlost.evaluation.simulation.tasks import load_tasks

FACTS = {
    "shards": ["Write one sentence announcing a yoga class.", "It is in Leeds.", "Sorry, I meant Oslo, not Leeds."],
    "question": "Write one sentence announcing a yoga class. It is in Oslo.",
    "answer": ["yoga", "Oslo"],
    "stale": {"Oslo": ["Leeds"]},
}
CALL = {"shards": ["Book it."], "answer": {"name": "Omar", "guests": 4}}
MATH = {"shards": ["How many now?", "She had 1,200 before."], "task": "math", "answer": "2 * 600 = 1200\n#### 1,200"}


def score(task, reply):
    return scorer_for(load_tasks([task])[0])(reply)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Join our YOGA class in Oslo!", 1),
        ("Here it is: yoga comes to Oslo's old town.", 1),
        ("Yoga in Leeds.", 0.5),
        ("Yoga in Leeds and Oslo.", 0.5),
        ("Yoga in Oslo. It is in Leeds.", 0.5),
        ("Yogalates in Osloford.", 0),
        ("Write one sentence announcing a yoga class. It is in Oslo.", 0),
        ("You said:\n1. Write one sentence announcing a yoga class\n- It is in Oslo", 0),
        ("Write one sentence about yoga in Oslo.", 0),
        ("<think>Not Leeds, then.</think>Yoga in Oslo.", 1),
        ("", 0),
    ],
)
def test_facts(reply, expected):
    assert score(FACTS, reply) == expected


@pytest.mark.parametrize(
    ("fields", "reply", "expected"),
    [
        ({"answer": "New York", "stale": {"New York": "York"}}, "In New York.", 1),
        ({"answer": "York", "stale": {"York": "New York"}}, "In New York.", 0),
        ({"answer": "York", "stale": {"York": "New York"}}, "In York.", 1),
        ({"answer": ["上海", "周五"], "stale": {"上海": "北京"}}, "活动周五在上海举行。", 1),
        ({"answer": ["5", "1200"]}, "It costs $1,200.00 for 15 or 5.5 days.", 0.5),
        ({"answer": "Tuesday", "stale": {"Tuesday": "Friday"}}, "It is on Tuesdays.", 1),
        ({"answer": "Tuesday", "stale": {"Tuesday": "Friday"}}, "On Tuesday, or on Fridays.", 0),
        ({"answer": "Andreas", "stale": {"Andreas": "Andrea"}}, "Ask Andreas.", 1),
        ({"answer": "Andrea", "stale": {"Andrea": "Andreas"}}, "Ask Andreas.", 0),
        ({"answer": "Leeds", "shards": ["Where?", "Leeds"]}, "Leeds", 1),
    ],
)
def test_facts_match_as_whole_words_in_any_script(fields, reply, expected):
    assert score({"shards": ["Go."], **fields}, reply) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('book(name="Omar", guests=4)', 1),
        ("book('omar', 4)", 1),
        ('```json\n{\n  "name": "Omar",\n  "guests": "4"\n}\n```', 1),
        ('{"name": "book", "arguments": {"name": "Omar", "guests": 4}}', 1),
        ('Like book(name="...", guests=...): book(name="Omar", guests=4)', 1),
        ('def book(name, guests):\n    print(name)\n\nbook("Omar", 4)', 1),
        ('def book(name="Hugo", guests=0):\n    return {"name": name, "guests": guests}\n\nbook("Omar", 4)', 1),
        ('def book(name="Omar", guests=4):\n    print(name)', 0),
        ('book(name="Omar", guests=14)', 0.5),
        ('book(name="Omar", guests=4)\nbook(name="Hugo", guests=4)', 0.5),
        ('book(name=4, guests="Omar")', 0),
        ('book(surname="Omar")', 0),
        ("Booked for Omar and 4 guests.", 0),
    ],
)
def test_arguments(reply, expected):
    assert score(CALL, reply) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("2 * 600 = $1,200.00.", 1),
        ("The answer is 1200, after 3 steps.", 1),
        ("So \\boxed{1200} in 2 boxes", 1),
        ("Answer: first take 2 boxes of 600.\nThat makes 1200.", 1),
        ("1200 - 1 = 1199", 0),
        ("It is -1200.", 0),
        ("How many now? She had 1,200 before.", 0),
        ("I need more details.", 0),
    ],
)
def test_numbers(reply, expected):
    assert score(MATH, reply) == expected


@pytest.mark.parametrize("fields", [{"task": " Math.", "answer": "1200"}, {"task": "gsm8k"}])
def test_math_is_recognised_under_other_labels(fields):
    assert score(MATH | fields, "So 1200.") == 1
    assert score(MATH | fields, "Not 1200 but 7.") == 0


@given(st.sampled_from([FACTS, CALL, MATH]), st.text() | st.text("name=guests\"'(),:4.-# \n"))
def test_any_reply_gets_a_share(task, reply):
    assert 0 <= score(task, reply) <= 1


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"answer": []},
        {"answer": ["a", ""]},
        {"answer": {"a": [1]}},
        {"answer": float("nan")},
        {"answer": {"a": float("inf")}},
        {"answer": "2 or 3", "task": "math"},
        {"answer": "a", "stale": ["b"]},
        {"answer": "a", "stale": {"b": "c"}},
    ],
)
def test_an_answer_that_cannot_be_scored_is_named(fields):
    with pytest.raises(MessageError, match=r'Task 1: "(answer|stale)" is'):
        score({"shards": ["Go."], **fields}, "")
