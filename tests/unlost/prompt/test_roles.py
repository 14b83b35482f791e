"""The repairs that make any stored history a valid prompt."""

from hypothesis import given, settings
from hypothesis import strategies as st

import unlost
from tests.unlost.consolidation.chats import assert_valid, assistant, user
from unlost.prompt.turns import NO_RESULT

QUESTION, ANSWER = user("Why?"), assistant("Because.")


def calling(*ids):
    calls = [{"id": one, "type": "function", "function": {"name": "look", "arguments": "{}"}} for one in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id, text="found"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def prompt_of(*messages):
    with unlost.Memory(max_tokens=4000) as memory:
        chat = memory.conversation("c")
        chat.add(*messages)
        return chat.context().messages


def test_a_reused_id_answers_the_nearest_call():
    prompt = prompt_of(QUESTION, calling("a"), calling("a"), result("a"), result("a", "again"))
    assert prompt == [QUESTION, calling("a"), result("a", NO_RESULT), calling("a"), result("a")]


def test_an_old_style_call_gets_an_old_style_result():
    call = {"role": "assistant", "function_call": {"name": "look", "arguments": "{}"}}
    assert prompt_of(QUESTION, call)[-1] == {"role": "function", "name": "look", "content": NO_RESULT}


def test_neighbours_of_one_role_merge_and_keep_the_calls():
    question, answer, _ = prompt_of(QUESTION, QUESTION, ANSWER, calling("a"), result("a"))
    assert question == user("Why?\n\nWhy?")
    assert answer == {**calling("a"), "content": "Because."}


def test_a_result_stays_with_a_block_that_may_be_its_call():
    messages = [QUESTION, assistant([{"type": "hologram_call", "call_id": "h"}]), result("h")]
    assert prompt_of(*messages) == messages


def test_results_in_a_providers_own_form_need_no_stand_in():
    messages = [QUESTION, calling("a"), user([{"type": "tool_result", "tool_use_id": "a", "content": "found"}])]
    assert prompt_of(*messages) == messages


CHOICES = [QUESTION, ANSWER, calling("a"), calling("a", "b"), calling("a", "a"), result("a"), result("b")]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(CHOICES), max_size=20))
def test_any_history_is_repaired_and_only_stray_results_go(rest):
    prompt = prompt_of(QUESTION, *rest)
    assert_valid(prompt)
    assert prompt_of(*prompt) == prompt
    assert str(prompt).count("Why?") == 1 + rest.count(QUESTION)
    assert str(prompt).count("Because.") == rest.count(ANSWER)
