from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unlost.consolidation.chats import assert_valid
from unlost.messages import Message
from unlost.prompt.roles import NO_RESULT, alternating, paired

QUESTION, ANSWER = Message.of("user", "Why?"), Message.of("assistant", "Because.")


def calling(*ids):
    calls = [{"id": one, "type": "function", "function": {"name": "look", "arguments": "{}"}} for one in ids]
    return Message.parse({"role": "assistant", "content": None, "tool_calls": calls})


def result(call_id, text="found"):
    return Message.parse({"role": "tool", "tool_call_id": call_id, "content": text})


def test_a_reused_id_answers_the_nearest_call():
    messages = [QUESTION, calling("a"), calling("a"), result("a"), result("a", "again")]
    assert paired(messages) == [
        (0, QUESTION),
        (1, calling("a")),
        (None, result("a", NO_RESULT)),
        (2, calling("a")),
        (3, result("a")),
    ]


def test_an_old_style_call_gets_an_old_style_result():
    call = Message.parse({"role": "assistant", "function_call": {"name": "look", "arguments": "{}"}})
    assert paired([call])[1][1].to_dict() == {"role": "function", "name": "look", "content": NO_RESULT}


def test_neighbours_of_one_role_merge_and_keep_the_calls():
    question, answer = alternating([QUESTION, QUESTION, ANSWER, calling("a")])
    assert (question.text, answer.text, answer.calls) == ("Why?\n\nWhy?", "Because.", calling("a").calls)


@settings(max_examples=200)
@given(
    st.lists(
        st.sampled_from(
            [QUESTION, ANSWER, calling("a"), calling("a", "b"), calling("a", "a"), result("a"), result("b")]
        )
    )
)
def test_any_history_is_repaired_and_only_stray_results_go(rest):
    messages = [QUESTION, *rest]
    placed = paired(messages)
    repaired = alternating(message for _, message in placed)
    assert_valid(repaired)
    assert alternating(message for _, message in paired(repaired)) == repaired
    kept = {index for index, _ in placed}
    assert all(index in kept or message.role == "tool" for index, message in enumerate(messages))
