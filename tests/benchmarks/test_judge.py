import pytest

from tests.benchmarks import judge

SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": "Is it raining?"}
OTHER = {"role": "user", "content": "Hello."}
REPLY = {"role": "assistant", "content": "Hi."}
CALLS = {"role": "assistant", "content": None, "tool_calls": [{"id": "a"}, {"id": "b"}]}
A, B = ({"role": "tool", "tool_call_id": id, "content": "Dry."} for id in "ab")
SAID = [OTHER, REPLY, QUESTION, CALLS, A, B]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ([SYSTEM, *SAID], set()),
        ([QUESTION, CALLS, B, A], set()),
        ([OTHER, REPLY, *SAID], {judge.OVER_BUDGET}),
        (SAID[1:], {judge.BAD_ROLES}),
        ([SYSTEM, SYSTEM, *SAID[2:]], {judge.BAD_ROLES}),
        ([*SAID, REPLY], {judge.BAD_ROLES}),
        ([QUESTION, A, B], {judge.BROKEN_PAIR}),
        ([QUESTION, CALLS, B], {judge.BROKEN_PAIR}),
        ([QUESTION, CALLS, A, B, B], {judge.BROKEN_PAIR}),
        ([OTHER, CALLS, *SAID[2:]], {judge.BROKEN_PAIR}),
        ([OTHER, CALLS, A, B], {judge.NO_QUESTION}),
        ([QUESTION], {judge.NO_RESULT}),
        ([], {judge.BAD_ROLES, judge.NO_QUESTION, judge.NO_RESULT}),
    ],
)
def test_each_planted_fault_is_named_and_no_other(prompt, expected):
    assert judge.faults(prompt, SAID, budget=7, count=lambda message: 1) == expected


def test_a_history_that_lost_or_changed_anything_is_not_whole():
    assert judge.is_whole([dict(message) for message in SAID], SAID)
    for history in (SAID[1:], SAID[::-1], [*SAID[:-1], {**B, "content": "Dr"}], [*SAID, B]):
        assert not judge.is_whole(history, SAID)
