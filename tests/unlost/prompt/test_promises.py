"""What every request must satisfy, for any conversation, strategy and budget."""

import copy

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sections import split
from tests.unlost.consolidation.chats import (
    STRATEGIES,
    THINKING,
    assert_paired,
    assert_valid,
    conversations,
    prose,
    settings_for,
    whole,
)
from tests.unlost.prompt.prompts import build, from_memory, sections
from unlost import Budget, BudgetError, TokenCounter, consolidate
from unlost.messages.message import Message
from unlost.tokens.counter import GuessPrices, with_prices

# Reasoning cannot be sized, so a request is not held to its estimate.
COUNTER = with_prices(TokenCounter(image_tokens=30), GuessPrices())
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Looks something up."}}]
strategies = st.sampled_from(STRATEGIES)
pins = st.sampled_from([(), "PINNED"])


def current_turn(messages):
    """Its user message, and those after it."""
    turn = build([dict(message) for message in messages]).pending.prompt.turns[-1]
    return [item.message for item in turn.items]


def is_valid(messages):
    try:
        assert_valid(messages)
    except (AssertionError, ValueError):
        return False
    return True


@settings(max_examples=150)
@given(conversations(), strategies, st.integers(20, 900), pins)
def test_it_fits_and_is_valid_and_the_question_is_there(conversation, strategy, limit, pinned):
    messages, question = conversation
    before, budget = copy.deepcopy(messages), Budget(limit + 10, reply=10, tokenizer=COUNTER)
    asked, *steps = current_turn(messages)
    system = [message for message in messages if message["role"] == "system"]
    least = COUNTER.prompt([*system, asked, *steps], TOOLS) + 20
    try:
        result = consolidate(messages, strategy, budget=budget, tools=TOOLS, pinned=pinned, **settings_for(strategy))
    except BudgetError as error:
        assert least > limit
        assert sum(error.parts.values()) > error.limit == limit
        return
    assert COUNTER.prompt(result, TOOLS) <= limit
    assert_paired(result)
    if is_valid(messages):
        assert_valid(result)
    assert result[: len(system)] == system or least > limit
    assert messages == before
    sent, *rest = current_turn(result)
    whole_question = question in sent.text and all(block in sent.attachments for block in asked.attachments)
    assert whole_question or (least > limit and "left out" in sent.text)
    assert all(message in rest for message in steps[:1] if THINKING in message.attachments)
    assert ("PINNED" in sent.text.splitlines()[-1]) == bool(pinned)


@given(conversations(), strategies, st.integers(1, 400))
def test_it_keeps_to_the_cap_and_restates_only_the_user_and_only_once(conversation, strategy, cap):
    messages, question = conversation
    options = {"max_tokens": cap, "tokenizer": COUNTER, **settings_for(strategy)}
    result = consolidate(messages, strategy, **options)
    repaired = COUNTER.prompt(build(messages, budget=Budget(10**6, reply=0)).messages)
    assert COUNTER.prompt(result) <= max(COUNTER.prompt(messages), repaired) + cap
    sent, *rest = current_turn(result)
    assert question in sent.text
    assert rest == current_turn(messages)[1:]
    if strategy != "rewrite":
        assert all(sent.text.count(f"U{number}:") <= 1 for number in range(6))
    assert consolidate(result, strategy, **options) == result


@given(conversations(), strategies, st.integers(0, 200), prose)
def test_a_prompt_from_memory_stays_in_its_limit_and_keeps_summary_and_blocks(conversation, strategy, spare, quoted):
    quoting = {"blocks": f"BLOCKS {quoted[:60]}", "summary": f"SUMMARY {quoted[:60]}", "recalled": ["RECALLED"]}
    messages, limit = from_memory(conversation[0], spare=spare, counter=COUNTER, **quoting)
    result = consolidate(messages, strategy, **settings_for(strategy))
    assert COUNTER.prompt(result) <= limit
    assert_valid(result)
    assert conversation[1] in split(current_turn(result)[0].text)[1]
    assert sections(result)[:2] == sections(messages)[:2]
    assert whole(result).count("BLOCKS") == whole(result).count("SUMMARY") == 1


@given(st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=4), st.data())
def test_a_splice_edits_the_text_and_no_other_block(texts, data):
    message = Message.parse({"role": "user", "content": [block for one in texts for block in (one, THINKING)]})
    start = data.draw(st.integers(0, len(message.text)))
    end = data.draw(st.integers(start, len(message.text)))
    result = message.spliced(start, end, "X")
    assert result.text.replace("\n", "") == f"{message.text[:start]}X{message.text[end:]}".replace("\n", "")
    assert result.attachments == message.attachments
