"""The design's promises, for any conversation, strategy and budget."""

import copy

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unlost.budget.notes import from_memory
from tests.unlost.consolidation.chats import (
    STRATEGIES,
    THINKING,
    assert_valid,
    conversations,
    forget_prompts,
    settings_for,
    whole,
)
from unlost import Budget, BudgetError, TokenCounter, consolidate
from unlost.budget.layout import Layout, spliced
from unlost.messages import Message, parse_all

COUNTER = TokenCounter(image_tokens=30)
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Looks something up."}}]
strategies = st.sampled_from(STRATEGIES)
pins = st.sampled_from([(), "PINNED"])


def current_turn(messages):
    return Layout.of(parse_all(messages)).turns[-1]


def sections(messages):
    return [section for turn in Layout.of(parse_all(messages)).turns for section in turn.sections]


@settings(max_examples=150)
@given(conversations(), strategies, st.integers(20, 900), pins)
def test_it_fits_and_is_valid_and_the_question_is_there(conversation, strategy, limit, pinned):
    messages, question = conversation
    forget_prompts()
    before, budget = copy.deepcopy(messages), Budget(limit + 10, reply=10, tokenizer=COUNTER)
    turn = current_turn(messages)
    system = [message for message in messages if message["role"] == "system"]
    blocks = [section for section in sections(messages) if section.tag == "working_context"]
    least = COUNTER.prompt([*system, turn.with_sections(blocks).user, *turn.rest], TOOLS) + 20
    try:
        result = consolidate(messages, strategy, budget=budget, tools=TOOLS, pinned=pinned, **settings_for(strategy))
    except BudgetError as error:
        assert least > limit
        assert sum(error.parts.values()) > error.limit == limit
        return
    assert COUNTER.prompt(result, TOOLS) <= limit
    assert_valid(result)
    assert messages == before
    sent = current_turn(result)
    assert question in sent.words or (least > limit and "left out" in sent.words)
    assert all(block in sections(result) for block in blocks)
    assert all(message in sent.rest for message in turn.rest if THINKING in message.attachments)
    assert all(block in sent.user.attachments for block in turn.user.attachments)
    assert ("PINNED" in sent.words.splitlines()[-1]) == bool(pinned)


@given(conversations(), strategies, st.integers(1, 400))
def test_it_keeps_to_the_cap_and_restates_only_the_user_and_only_once(conversation, strategy, cap):
    messages, question = conversation
    forget_prompts()
    options = {"max_tokens": cap, "tokenizer": COUNTER, **settings_for(strategy)}
    result = consolidate(messages, strategy, **options)
    assert (
        COUNTER.prompt(result)
        <= max(COUNTER.prompt(messages), COUNTER.prompt(Layout.of(parse_all(messages)).messages)) + cap
    )
    assert sections(result) == sections(messages)
    assert all(whole(result).count(section.tag.upper()) == 1 for section in sections(messages))
    sent = current_turn(result)
    assert question in sent.words
    assert sent.rest == current_turn(messages).rest
    if strategy != "rewrite":
        assert all(sent.words.count(f"U{number}:") <= 1 for number in range(6))
    assert consolidate(result, strategy, **options) == result


@given(conversations(), strategies, st.integers(0, 200))
def test_a_prompt_from_memory_stays_in_its_limit_and_keeps_summary_and_blocks(conversation, strategy, spare):
    forget_prompts()
    messages = Layout.of(parse_all(conversation[0])).messages
    note = from_memory(messages, spare=spare, counter=COUNTER)
    result = consolidate([message.to_dict() for message in messages], strategy, **settings_for(strategy))
    assert COUNTER.prompt(result) <= note.limit
    assert_valid(result)
    assert conversation[1] in current_turn(result).words
    assert all(section in sections(result) for section in sections(messages) if section.tag != "recalled_messages")
    assert note.claims.total <= note.limit * 0.75 + 1


@given(st.lists(st.text("ab", min_size=1, max_size=4), min_size=1, max_size=4), st.data())
def test_a_splice_edits_the_text_and_no_other_block(texts, data):
    message = Message.parse({"role": "user", "content": [block for one in texts for block in (one, THINKING)]})
    start = data.draw(st.integers(0, len(message.text)))
    end = data.draw(st.integers(start, len(message.text)))
    result = spliced(message, start, end, "X")
    assert result.text.replace("\n", "") == f"{message.text[:start]}X{message.text[end:]}".replace("\n", "")
    assert result.attachments == message.attachments
