import json
import re
from datetime import datetime

import pytest

import unlost
from tests.unlost.memory.chats import assistant, call, prose, result, section, shown, small_talk, talk, user


@pytest.fixture
def chat(opened):
    return opened(max_tokens=2400, tokenizer=str.split, recall=0).conversation("c", user="ada")


def use(chat, tool, **arguments):
    return {tool.name: tool for tool in chat.tools()}[tool](json.dumps(arguments))


def test_no_schema_lets_the_model_name_a_user_or_a_conversation(chat):
    arguments = {name for tool in chat.tools() for name in tool.schema["function"]["parameters"]["properties"]}
    assert not {name for name in arguments if re.search("user|conversation|scope|thread", name)}
    assert use(chat, "conversation_search", query="x", user="eve").startswith("Error: Wrong arguments")


def test_the_model_edits_blocks_saves_and_hands_off(chat):
    chat.add(*small_talk(1), user("New topic"))
    use(chat, "core_memory_append", label="human", content="Likes tea.")
    use(chat, "core_memory_replace", label="human", old_content="tea", new_content="mate")
    use(chat, "archival_memory_insert", content="The gate code is 1189.", tags=None)
    use(chat, "memory_handoff", name="garden", state="Roses next.")
    assert chat.blocks["human"] == "Likes mate."
    assert "1189" in use(chat, "archival_memory_search", query="gate")
    assert section(chat.context(), "handoff_state").endswith("Roses next.")
    assert "q0" not in shown(chat.context())


@pytest.mark.parametrize(
    ("tool", "arguments", "says"),
    [
        ("core_memory_append", {"label": "persona", "content": "x"}, "read-only"),
        ("core_memory_append", {"label": "human", "content": prose(900)}, "limit is 600"),
        ("core_memory_append", {"label": "human"}, "content is required"),
        ("core_memory_replace", {"label": "human", "old_content": "x", "new_content": ""}, "no block"),
        ("conversation_search", {"start_date": "last week"}, "start_date"),
        ("conversation_search", {}, "a query, a date"),
        ("conversation_search", {"query": "q0", "page": 9}, "no page 9"),
        ("read_result", {"handle": 999}, "No message"),
        ("read_result", {"handle": "manual"}, "no document"),
        ("read_result", {"handle": "2", "page": 5}, "from 1 to 1"),
        ("archival_memory_insert", {"content": " "}, "not empty"),
        ("memory_handoff", {"name": "x", "state": prose(900)}, "Shorten"),
    ],
)
def test_a_mistake_comes_back_as_a_message(chat, tool, arguments, says):
    chat.blocks.define("persona", "Calm.", read_only=True)
    chat.add(*small_talk(1))
    assert says in use(chat, tool, **arguments)


async def test_arguments_that_are_not_json_are_a_mistake_too(chat):
    assert "JSON object" in await chat.tools()[0].acall("{label:")


def test_search_by_date_and_not_the_running_turn(chat):
    chat.add(user("Lunch was soup."), assistant("Good."), at=datetime(2024, 3, 1, 23, 59))
    chat.add(user("Lunch was salad."), assistant("Good."), at=datetime(2024, 3, 2))
    chat.add(user("What was lunch?"))
    assert re.findall(r"user: (.*)", use(chat, "conversation_search", query="lunch")) == [
        "Lunch was soup.",
        "Lunch was salad.",
    ]
    assert re.findall(r"user: (.*)", use(chat, "conversation_search", end_date="2024-03-01")) == ["Lunch was soup."]


@pytest.mark.parametrize("max_tokens", [1500, 4000])
def test_results_are_never_cut_and_show_the_match(opened, max_tokens):
    chat = opened(max_tokens=max_tokens).conversation("c")
    for n in range(6):
        chat.add(user(f"{prose(90, n)} the zebra is number {n} {prose(900)}"), assistant("长" * 2000))
        chat.archive.add(f"{prose(90, n)} the zebra is number {n} {prose(900)}")
    for tool, arguments, says in (
        ("conversation_search", {"query": "zebra"}, "zebra is number"),
        ("archival_memory_search", {"query": "zebra"}, "zebra is number"),
        ("read_result", {"handle": "2", "page": 2}, "Page 2 of"),
    ):
        answer = use(chat, tool, **arguments)
        assert says in answer
        assert unlost.TokenCounter().message(result("call_0123456789abcdefghijklmn", answer)) <= max_tokens // 3


def test_a_cut_result_names_the_tool_that_reads_it(chat):
    chat.add(user("Fetch."), call("a"), result("a", f"{prose(1000)} NEEDLE {prose(1000)}"))
    context = chat.context(tools=chat.tools())
    handle = re.search(r'read_result\(handle="(\d+)"\)', shown(context))[1]
    assert "NEEDLE" not in shown(context)
    assert "NEEDLE" in use(chat, "read_result", handle=handle, page=2)


@pytest.mark.parametrize("recall", [0, 0.25])
def test_with_tools_there_is_a_guide_and_one_warning_before_each_eviction(opened, recall):
    chat = opened(max_tokens=1500, tokenizer=str.split, recall=recall).conversation("c")
    prompts = talk(chat, 90, tools=chat.tools())
    events = "".join("w" * bool(section(c, "memory_notice")) + "e" * c.to_dict()["evicted"] for c in prompts)
    assert re.fullmatch("(we){3,}w?", events)
    assert "You manage your own memory" in prompts[0].messages[0]["content"]
    assert not any("memory" in shown(context) for context in talk(chat, 30, first=90))


def test_no_series_of_accepted_edits_leaves_a_turn_without_room(opened):
    chat = opened(max_tokens=1600, tokenizer=str.split).conversation("c")
    chat.add(user("Remember all this."))
    answers = []
    for label in "abcdef":
        assert shown(chat.context(system=prose(400), tools=chat.tools())).endswith("Remember all this.")
        answers.append(use(chat, "core_memory_append", label=label, content=prose(150)))
        answers.append(use(chat, "memory_handoff", name=label, state=prose(390)))
    assert answers[0] == "Saved."
    assert "the prompt has room for" in answers[-2]


def test_a_long_tool_loop_is_warned_before_its_steps_are_evicted(chat):
    chat.add(user("Read it all."))
    events = ""
    for step in range(40):
        chat.add(call(f"c{step}"), result(f"c{step}", prose(60)))
        context = chat.context(tools=chat.tools())
        events += "w" * bool(section(context, "memory_notice")) + "e" * context.to_dict()["evicted"]
    assert re.fullmatch("(we)+w?", events)


def test_a_correction_is_listed_later_and_nothing_is_read_from_before_a_reset(chat):
    chat.add(user("The code is 1111."), user("The code is 2222."), assistant("Noted."))
    assert re.findall(r"is (\d+)", use(chat, "conversation_search", query="code")) == ["1111", "2222"]
    chat.reset()
    assert "No message" in use(chat, "read_result", handle="1")
    assert "No matches" in use(chat, "conversation_search", query="code")
