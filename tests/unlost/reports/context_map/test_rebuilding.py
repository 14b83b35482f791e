import json
import random
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

import unlost
from tests.unlost.reports.context_map.chats import assistant, call, past_of, quarters, replayed, result, trip, user
from tests.unlost.reports.context_map.stories import ACTIONS, Story
from unlost.memory import adapter_calls
from unlost.memory.turn.settings import TurnSettings
from unlost.memory.window.recording import Record
from unlost.prompt.prompt import RoleOrder
from unlost.reports.context_map.listing import find_conversation
from unlost.reports.context_map.prompt_log import PromptLog
from unlost.request.formats import DICTS

QUOTED = ("recalled", "earlier", "reminder", "filler")


def live_past(memory, name):
    return memory._services.database.read(lambda sql: PromptLog(sql, find_conversation(sql, name)))


def outline(context):
    """Of recalled passages and fillers, only the sum of the tokens is recorded."""
    return [replace(part, tokens=0) if part.region in QUOTED else part for part in context.parts]


def check_replays(memory, story, counter=None):
    for name, prompts in story.prompts.items():
        past = live_past(memory, name)
        pairs = zip(replayed(past, counter), past.prompts, strict=True)
        own = [again for again, prompt in pairs if prompt.conversation == name]
        for returned, again in zip(prompts, own, strict=True):
            assert again.messages == returned.messages
            assert (again.query, again.tokens, again.max_tokens) == (
                returned.query,
                returned.tokens,
                returned.max_tokens,
            )
            assert outline(again) == outline(returned)
            assert sum(part.tokens for part in returned.parts) == returned.tokens
            assert sum(part.tokens for part in again.parts) == returned.tokens
            assert all(part.tokens >= 0 for part in returned.parts)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([400, 700]), st.booleans(), st.sampled_from(["conversation", "user"]))
def test_a_replayed_prompt_equals_the_one_that_was_returned(seed, budget, traffic, scope):
    chance = random.Random(seed)
    with unlost.Memory(max_tokens=budget, keep_tool_traffic=traffic, recall_scope=scope) as memory:
        check_replays(memory, Story(memory, chance).play(chance.choices(ACTIONS, k=20)), unlost.TokenCounter())


def test_every_field_of_a_record_is_replayed_from_either_database(database, opened):
    settings = {"max_tokens": 700, "tokenizer": quarters, "recall": 0.25, "recall_scope": "user"}
    memory, chance = opened(database, summarizer=lambda prompt: "They talked.", **settings), random.Random(1)
    story = Story(memory, chance).play(chance.choices(ACTIONS, k=12))
    story.play(["system", "anchor", *["chain"] * 8, "broken", "unanswered"])
    story.chat.blocks.define("human", "Ada", shared=True)
    story.chat.add(user("And?"), result("orphan", "?"), call("big"), result("big", "word " * 900))
    story.answer(assistant("Long."))
    chat = story.chat
    turn = adapter_calls.begin_turn(chat, TurnSettings("Well?", RoleOrder.ALTERNATING, has_own_system=True))
    story.prompts[chat.id].append(turn.context(turn.hand_out(DICTS).pending.prompt))
    chat.add(assistant("Yes."))
    chat.add(user("Always be brief."), assistant("Yes."))
    chat.notes.correct(chat.notes[-1], "Always be very brief.")
    story.play(["anchor"])
    for _ in range(40):  # Through a warning and an eviction, to a question that leaves the summary little room.
        story.prompts[chat.id].append(chat.context("More?", tools=chat.tools()[:1]))
        chat.add(user("More?"), assistant(f"The {story.text(5)} costs {chance.randrange(999)} euros."))
    story.prompts[chat.id].append(chat.context("why " * 520))
    chat.add(assistant("Because."))
    check_replays(memory, story)
    records = [prompt.record for name in story.prompts for prompt in live_past(memory, name).prompts]
    used = {field for record in records for field, value in record._asdict().items() if value}
    assert used == set(Record._fields[: Record._fields.index("sent")])  # The adapters' contract covers the rest.


def test_region_sizes_are_those_of_a_tokenizer_that_inspect_lacks(tmp_path, opened):
    _, prompts = trip(opened(tmp_path / "m.db", max_tokens=3000, tokenizer=len))
    again = replayed(past_of(tmp_path / "m.db", "portugal-trip"))
    assert [str(context).splitlines()[0] for context in again] == [str(context).splitlines()[0] for context in prompts]
    assert "recalled" in str(again[-2]).splitlines()[0]


def test_the_stored_form_of_a_record(opened, tmp_path):
    memory = opened(max_tokens=500, tokenizer=len, recall=0.5, system="Be brief.")
    chat = memory.conversation("c")
    chat.blocks["human"] = "Ada"
    chat.add(user("One"), assistant("Two"))
    chat.context("Three")
    chat.add(user("Three"))
    chat.add(assistant("Four"))
    memory.export(tmp_path / "all.jsonl")
    lines = map(json.loads, (tmp_path / "all.jsonl").read_text("utf-8").splitlines())
    latest = {line["kind"]: line for line in lines if "seq" in line}
    assert latest["prompt"]["body"] == {
        "max_tokens": 500,
        "tokens": {"system": 16, "blocks": 83, "queue": 20, "question": 12, "framing": 7},
        "head": 3,
        "layout": 3,
        "system": latest["preamble"]["key"],
        "blocks": {"human": 1},
        "queue": [[2, 3]],
        "query": 4,
        "settings": {"recall": 0.5},
    }


def test_a_summary_that_was_never_stored_is_in_the_record(opened):
    def summarizer(prompt):
        chat.handoff("elsewhere")
        return "They talked."

    memory = opened(max_tokens=300, summarizer=summarizer, recall=0)
    chat = memory.conversation("c")
    chat.add(*[say(f"Line {n} of a long talk about nothing.") for n in range(20) for say in (user, assistant)])
    returned = chat.context("And?")
    chat.add(assistant("Done."))
    past = live_past(memory, "c")
    assert not past.of_kind("eviction")
    assert "They talked." in returned.messages[0]["content"]
    assert replayed(past)[0].messages == returned.messages


def test_what_was_forgotten_is_gone_and_not_mistaken_for_what_took_its_place(opened):
    memory = opened(recall_scope="user")
    old = memory.conversation("old", user="ada")
    old.add(user("My locker code is 4471."), assistant("Fine."))
    old.blocks.define("human", "Locker 4471", shared=True)
    chat = memory.conversation("new", user="ada")
    chat.context("What is my locker code?")
    chat.add(assistant("It is on file."))
    assert str(replayed(live_past(memory, "new"))[0].messages).count("4471") == 3  # A block, a note and recall.

    memory.forget(conversation="old")
    memory.conversation("old", user="ada").add(user("My favourite tea is jasmine."))
    shown = str(replayed(live_past(memory, "new"))[0].messages)
    assert "(forgotten)" in shown
    assert "4471" not in shown
    assert "favourite" not in shown
