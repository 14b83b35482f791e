"""The pipeline on prompts that a real Memory built."""

from datetime import datetime

import pytest

from tests.sections import split
from tests.unlost.consolidation.chats import (
    STRATEGIES,
    assert_valid,
    assistant,
    settings_for,
    system,
    text,
    user,
    whole,
)
from tests.unlost.prompt.prompts import build
from unlost import Budget, Memory, TokenCounter, consolidate
from unlost.consolidation.policy import Consolidator
from unlost.messages.message import parse_all

COUNTER = TokenCounter(str.split)
PASSAGES = "A retrieved passage about boats. " * 50


@pytest.fixture
def conversation():
    memory = Memory(max_tokens=1000, tokenizer=COUNTER, summarizer=lambda prompt: "They talked about work.")
    conversation = memory.conversation("c")
    conversation.blocks["human"] = "Allergic to peanuts."
    yield conversation
    memory.close()


def turns(conversation, count):
    """Yields each question with memory's history for it, and then stores the exchange."""
    for number in range(1, count + 1):
        question = f"Point {number} is that harbour h{number % 7} must be open."
        yield question, conversation.context(query=question).messages
        conversation.add(user(question), assistant("Perhaps Spain. " * 15), at=datetime(2024, 5, 1 + number // 2))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("budget", [None, Budget(1100, reply=100, tokenizer=COUNTER)])
def test_the_total_fits_and_no_turn_leaves_without_its_summary(conversation, strategy, budget):
    policy = Consolidator(strategy, **settings_for(strategy))
    for question, history in turns(conversation, 40):
        asked = f"{PASSAGES}\n\nQuestion: {question}" if budget else question
        messages = [*([system("Be brief.")] if budget else []), *history, user(asked)]
        built = build(messages, [policy], budget=budget, question=question)
        assert COUNTER.prompt(built.messages) <= 1000
        assert_valid(built.messages)
        assert whole(built.messages).count("Allergic to peanuts.") == 1
        assert question in built.pending.messages[-1].text
        assert not any(quoted in split(built.pending.messages[-1].text)[1] for quoted in ("peanuts", "work."))
        assert all(change.part != "oldest turns" for change in built.pending.changes)
    assert whole(built.messages).count("<earlier_summary>") == 1


def test_every_nth_turn_counts_the_turns_that_were_evicted(conversation):
    prompts = ([*history, user(question)] for question, history in turns(conversation, 40))
    fired = [
        number for number, prompt in enumerate(prompts, 1) if "Now: " in text(consolidate(prompt, "recap", when=7)[-1])
    ]
    assert fired == [7, 14, 21, 28, 35]


def test_nothing_before_a_handoff_is_restated(conversation):
    conversation.add(user("The trip must be cheap."), assistant("Fine."))
    conversation.handoff("billing", state="Booked.")
    conversation.add(user("My card was charged twice."), assistant("When?"), user("It was on Monday."))
    sections, words = split(text(consolidate(conversation.context().messages, "restart")[-1]))
    assert "charged twice" in words
    assert "cheap" not in words
    assert sum("Booked." in section.text for section in sections) == 1


def test_recalled_lines_keep_their_own_dates_when_they_are_cut(conversation):
    *_, (question, history) = turns(conversation, 50)
    messages = [*history, user(question)]

    def dated(prompt):
        sections = [
            one for message in parse_all(prompt) for one in split(message.text)[0] if one.tag == "recalled_messages"
        ]
        date, lines = None, set()
        for line in "".join(section.text for section in sections).splitlines():
            if line.startswith("[2024"):
                date = line
            elif line.startswith("user: ") and line.endswith("open."):
                lines.add((date, line))
        return lines

    cuts = [dated(build(messages, limit=COUNTER.prompt(messages) - less).messages) for less in range(5, 500, 25)]
    for date, line in set().union(*cuts):
        number = int(line.split()[2])
        assert date == f"[2024-05-{1 + number // 2:02}]"
    assert len(set(map(frozenset, cuts))) > 1
