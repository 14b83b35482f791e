"""A scripted model manages its memory in a real agent. It acts only on what its prompt shows."""

import re
from itertools import pairwise

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

import unlost
from langchain_unlost import ConsolidationMiddleware, MemoryMiddleware
from tests.langchain_unlost.fakes import RecordingModel, calling, chatter, in_turn, sync_and_async, text, thread
from tests.sections import split

KEYS = ["k7f3a", "k91bc", "k20de", "k55aa", "v0042"]


def script(messages):
    turn = messages[max(i for i, message in enumerate(messages) if message.type == "human") :]
    question, results = split(text(turn[0]))[1], [text(message) for message in turn if message.type == "tool"]
    if key := re.fullmatch(r"Resolve (\w+)\.", question):
        key = key[1]
        for result in results:
            if not (value := re.search(rf"{key} = (\w+)", result)):
                return key
            key = value[1]
        return calling("archival_memory_search", query=key)
    if results:
        return (re.findall(r"locker code is (\d+)", results[-1]) or ["Done."])[0]
    if "<memory_notice>" in text(turn[0]):
        return calling("archival_memory_insert", content="The garden has many stones.")
    if name := re.fullmatch(r"I am (\w+)\.", question):
        return calling("core_memory_append", label="human", content=f"Name: {name[1]}")
    if names := re.fullmatch(r"Call me (\w+), not (\w+)\.", question):
        return calling("core_memory_replace", label="human", old_content=names[2], new_content=names[1])
    return calling("conversation_search", query="locker code") if question == "Which code?" else "Noted."


def asker(run, model, memory, *others, saved=True):
    middleware = [MemoryMiddleware(memory, tools=True), *others]
    agent = create_agent(model, middleware=middleware, checkpointer=InMemorySaver() if saved else None)

    def ask(question, config=None):
        state = run(agent, {"messages": [("user", question)]}, config or thread(user_id="ada"))
        return state["messages"][-1].content

    return ask


@sync_and_async
@pytest.mark.parametrize("saved", [True, False])
def test_it_edits_blocks_is_warned_and_finds_what_was_evicted(run, saved):
    model, memory = (
        RecordingModel(script=script),
        unlost.Memory(max_tokens=2000, recall=0, notes=False, summarizer=lambda _: "Talk."),
    )
    ask, chat = asker(run, model, memory, saved=saved), memory.conversation("t", "ada")
    for question in ("I am Ada.", "Call me Addie, not Ada.", "My locker code is 4711."):
        ask(question)
    assert chat.blocks["human"] == "Name: Addie"

    number = 0
    while "<earlier_summary>" not in model.shown:
        ask(chatter(number := number + 1) * 2)
        assert number < 40
    prompts = ["\n".join(map(text, sent)) for sent in model.sent]
    warned = [index for index, prompt in enumerate(prompts) if "<memory_notice>\n" in prompt]
    evicted = next(index for index, prompt in enumerate(prompts) if "<earlier_summary>\n" in prompt)
    assert len([index for index in warned if index < evicted]) == 1
    assert chat.archive.search("garden stones") and "Name: Addie" in model.shown

    assert ask("Which code?") == "4711" and max(model.sizes) <= 2000


@sync_and_async
def test_it_follows_four_levels_of_keys_through_the_archive(run):
    model, memory = RecordingModel(script=script), unlost.Memory(max_tokens=4000)
    for key, value in [*pairwise(KEYS), *((f"x{n}", f"x{n + 1}") for n in range(30))]:
        memory.archive("ada").add(f"{key} = {value}")
    ask = asker(run, model, memory)
    assert ask(f"Resolve {KEYS[0]}.") == KEYS[-1] and len(model.sent) == 6 and max(model.sizes) <= 4000
    assert ask(f"Resolve {KEYS[0]}.", thread("other", user_id="bob")) == KEYS[0]


@sync_and_async
def test_a_handoff_starts_afresh_and_consolidation_stops_at_it(run):
    model = RecordingModel(
        script=in_turn("Noted.", calling("memory_handoff", name="billing", state="Customer since May."))
    )
    ask = asker(run, model, unlost.Memory(recall=0), ConsolidationMiddleware("recap"))
    for question in ("Plan a trip to Norway.", "Now my invoice.", "It is too high.", "It is from May."):
        ask(question)
    assert "Norway" not in model.shown and "Customer since May." in model.shown
    assert "It is too high." in text(model.sent[-1][-1])
