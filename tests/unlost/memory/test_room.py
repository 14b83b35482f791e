"""Nothing gives way while there is room, and then enough does for the prefix to last."""

import random
from itertools import pairwise

import pytest

import unlost
from tests.unlost.memory.chats import assert_valid, assistant, call, prose, result, shown, small_talk, talk, text, user

PIECES = ["Write a parser.", "It must not recurse.", "Use no libraries.", "It must read dates."]


def chatter(chance):
    """It ends in a request that comes in pieces, or just after one."""
    for number in range(chance.randint(2, 10)):
        yield user(f"What is the {prose(chance.randint(1, 20), number)}?")
        for step in range(chance.choice([0, 0, 2])):
            yield from (call(f"{number}-{step}"), result(f"{number}-{step}", prose(chance.choice([5, 900]), step)))
        yield assistant(prose(chance.choice([5, 20, 200]), number))
    for piece in PIECES[:-1]:
        yield from (user(piece), assistant(f"Here is a draft: {prose(40)}."))
    yield user(chance.choice([PIECES[-1], "Thanks!"]))


@pytest.mark.parametrize("seed", range(12))
def test_while_the_whole_history_fits_every_message_is_sent_whole(opened, seed):
    chance, count = random.Random(seed), unlost.TokenCounter().prompt
    history = list(chatter(chance))
    scope = chance.choice(["conversation", "user"])
    memory = opened(budget=unlost.Budget(count(history) + 100, reply=100), recall_scope=scope)
    memory.conversation("earlier", "u").add(*(user(f"The orders: {prose(30, n)}") for n in range(9)))
    chat, restated = memory.conversation("c", "u"), 0
    for end, message in enumerate(history, 1):
        if incoming := message["role"] == "user" and seed % 2:
            messages = [*chat.context(text(message)).messages, message]
        chat.add(message)
        if message["role"] != "assistant":
            messages = messages if incoming else chat.context().messages
            sent = unlost.consolidate(messages)
            restated += sent != messages
            assert all(text(said) in text(one) for said, one in zip(history[:end], sent, strict=True))
    assert restated


def test_closing_does_not_evict_a_history_that_fits(opened, tmp_path):
    calls, history = [], small_talk(24)
    settings = {"max_tokens": 1500, "background": True, "tokenizer": str.split}
    settings["summarizer"] = lambda prompt: calls.append(prompt) or "So."
    with opened(tmp_path / "m.db", **settings) as memory:
        talk(memory.conversation("c"), 24)
    with opened(tmp_path / "m.db", **settings) as memory:
        assert memory.conversation("c").context().messages == history
    assert len(calls) == 1


def lifetimes(prompts):
    """For how many prompts each prefix lasted, but for the first and the last."""
    changes = [n for n, (a, b) in enumerate(pairwise(prompts)) if b[: len(a) - 1] != a[:-1]]
    return [b - a for a, b in pairwise(changes)]


@pytest.mark.parametrize(("window", "words"), [(1200, 90), (2000, 60), (2000, 170), (4000, 350), (9000, 700)])
def test_a_batch_makes_room_for_several_long_turns(opened, window, words):
    chat, prompts = opened(max_tokens=window, tokenizer=str.split).conversation("c"), []
    for number in range(70):
        chat.add(user(f"What of the {prose(2, number)} in part {number}?"))
        prompts.append(chat.context().messages)
        chat.add(assistant(f"Part {number}: {prose(words, number)}."))
    assert min(lifetimes(prompts)) >= 3


def test_a_long_tool_loop_loses_whole_steps_in_batches(opened):
    chat, prompts = opened(max_tokens=8000, tokenizer=str.split).conversation("c"), []
    chat.add(*small_talk(3), user("Check every harbour."))
    for step in range(40):
        chat.add(call(f"c{step}"), result(f"c{step}", prose(400, step)))
        messages = chat.context().messages
        assert_valid(messages)
        assert all(message in chat.history() for message in messages[1:])
        prompts.append([*messages, None])
    assert min(lifetimes(prompts)[1:]) >= 4


def test_a_finished_tool_loop_that_fills_the_window_keeps_its_question_its_answer_and_a_line_for_each_step(opened):
    chat = opened(max_tokens=3000).conversation("c")
    chat.add(*small_talk(3), user("Check every harbour."))
    for step in range(6):
        chat.add(call(f"c{step}"), result(f"c{step}", f"Harbour {step}: {prose(400, step)}"))
    chat.add(assistant("All are open."))
    context = chat.context("Which was the third?")
    assert text(context.messages[0]).endswith("Check every harbour.")
    assert assistant("All are open.") in context.messages
    assert all(f"Harbour {step}:" in shown(context) for step in range(6))
