import copy
import json

import pytest

from tests.sections import split
from tests.unlost.consolidation.chats import (
    GUESS,
    IMAGE,
    SHARDS,
    STRATEGIES,
    THINKING,
    assistant,
    chat,
    dialogue,
    settings_for,
    step,
    system,
    text,
    user,
)
from tests.unlost.prompt.prompts import from_memory, sections
from unlost import TokenCounter, Wording, consolidate
from unlost.prompt.turns import NO_REPLY

COUNTER = TokenCounter()
each_strategy = pytest.mark.parametrize("strategy", STRATEGIES)
each_plain_strategy = pytest.mark.parametrize("strategy", STRATEGIES[:3])


def run(messages, strategy, **settings):
    return consolidate(messages, strategy, **settings_for(strategy), **settings)


@each_strategy
def test_the_last_message_holds_each_turn_once_and_in_order(strategy):
    messages = [system("Be brief."), *chat()]
    before = copy.deepcopy(messages)
    result = run(messages, strategy)
    last = text(result[-1])
    assert [last.count(shard) for shard in SHARDS] == [1, 1, 1]
    assert sorted(SHARDS, key=last.index) == SHARDS
    assert last.count(GUESS) == (strategy in ("restart", "rewrite"))
    assert result[0] == messages[0]
    assert messages == before


def test_recap_changes_only_the_current_turn():
    assert consolidate(chat(), "recap")[:-1] == chat()[:-1]


def test_snowball_restates_in_every_turn_and_each_prompt_begins_with_the_one_before():
    shards = [f"Requirement number {number} is firm." for number in range(8)]
    prompts = [consolidate(chat(shards[:count]), "snowball") for count in range(1, 9)]
    for count, prompt in enumerate(prompts, 1):
        assert prompts[-1][: len(prompt)] == prompt
        assert [shard for shard in shards if shard in text(prompt[-1])] == shards[:count]


def test_snowball_at_its_cap_changes_nothing_before_the_previous_question():
    shards = [f"Requirement number {number} is firm." for number in range(20)]
    prompts = [consolidate(chat(shards[:count]), "snowball", max_tokens=300) for count in range(1, 21)]
    for prompt in prompts:
        assert prompts[-1][: len(prompt) - 1] == prompt[:-1]
    assert shards[0] in text(prompts[-1][2])
    assert shards[-2] in text(prompts[-1][-1])


@pytest.mark.parametrize("strategy", ["restart", "rewrite"])
@pytest.mark.parametrize("turn", ["More formal please", "Mach sie kürzer.", "もっと短くして。", "Still failing."])
def test_a_fresh_start_shows_the_latest_answer_alone(strategy, turn):
    latest = "Dear Ann,\n" + "A long draft. " * 2000 + "\nYours"
    (request,) = run(dialogue("Write an email.", "OLD DRAFT", "It is for Ann.", latest, turn), strategy)
    assert latest in text(request)
    assert "OLD DRAFT" not in text(request)


@pytest.mark.parametrize("strategy", ["restart", "rewrite"])
def test_an_earlier_choice_keeps_its_offer(strategy):
    (request,) = run(dialogue("Plan a trip.", "1. Oslo\n2. Lima", "Die zweite.", GUESS, SHARDS[2]), strategy)
    assert "2. Lima" in text(request)


@pytest.mark.parametrize("strategy", ["restart", "rewrite"])
@pytest.mark.parametrize(
    "done", [[*step("a", "R-77"), assistant("Done.")], step("a", "A structured answer."), [assistant([IMAGE])]]
)
def test_a_finished_tool_call_stays_and_its_request_is_not_made_again(strategy, done):
    finished = [user("Refund order A1."), *done]
    assert run([*finished, user(SHARDS[1])], strategy) == [*finished, user(SHARDS[1])]
    *kept, request = run([*finished, *chat(SHARDS[1:])], strategy)
    assert kept in (finished, [*finished, assistant(NO_REPLY)])  # Some providers refuse a user turn after a result.
    assert [request] == run(chat(SHARDS[1:]), strategy)


@each_strategy
@pytest.mark.parametrize(
    "messages",
    [
        [],
        [system("Be brief.")],
        [system("Be brief."), user("Hello")],
        [assistant("How can I help?"), user("Plan a trip.")],
        [user("Hello"), *step("a", "sunny")],
    ],
)
def test_a_first_turn_is_untouched(strategy, messages):
    result = run(messages, strategy)
    assert result == messages
    assert all(new is not old for new, old in zip(result, messages, strict=True))


@each_strategy
def test_messages_with_no_answer_between_them_go_as_they_are(strategy):
    messages = [user(shard) for shard in SHARDS]
    assert run(messages, strategy) == messages


@each_strategy
@pytest.mark.parametrize("second", STRATEGIES)
def test_a_second_consolidation_changes_nothing_even_in_another_process(strategy, second):
    once = run(chat(), strategy, pinned="No flights.")
    assert run(once, second, pinned="No flights.") == once
    assert run(json.loads(json.dumps(once)), second, pinned="No flights.") == once


def test_a_second_consolidation_recognises_a_wording_that_it_does_not_know():
    once = consolidate(chat(), "recap", wording=Wording(recap="{earlier} {current}"))
    assert consolidate(once, "snowball") == once


@each_plain_strategy
@pytest.mark.parametrize("template", [None, "{earlier}\nNow: {current}\n(Later points win.)"])
@pytest.mark.parametrize("stored", [list, lambda messages: json.loads(json.dumps(messages))])
def test_output_that_an_app_stores_as_history_does_not_pile_up(strategy, template, stored):
    settings = {"pinned": "No flights.", "wording": Wording(recap=template, restart=template)}
    shards, messages = [*SHARDS, "We leave in May.", "Trains only, please."], []
    for shard in shards:
        messages = [*consolidate([*stored(messages), user(shard)], strategy, **settings), assistant(GUESS)]
    assert [text(messages[-2]).count(said) for said in [*shards, "No flights."]] == [1] * 6
    assert all(text(message).count(SHARDS[0]) <= 1 for message in messages)


@each_strategy
def test_a_running_tool_loop_and_its_reasoning_stay(strategy):
    loop = [*step("a", "sunny", [THINKING]), *step("b", "cold")]
    result = run([*chat(), *loop], strategy)
    assert result[-4:] == loop
    assert result[:-4] == run(chat(), strategy)


@each_strategy
@pytest.mark.parametrize(
    "loop",
    [
        [
            assistant([THINKING, {"type": "tool_use", "id": "a", "name": "look", "input": {}}]),
            user([{"type": "tool_result", "tool_use_id": "a", "content": "sunny"}]),
        ],
    ],
)
def test_a_user_message_inside_a_tool_loop_is_not_a_new_turn(strategy, loop):
    assert run([*chat(), *loop], strategy) == [*run(chat(), strategy), *loop]


@each_strategy
def test_the_current_turn_keeps_its_blocks_in_order_and_its_fields(strategy):
    cached = {"type": "text", "text": "and this one.", "cache_control": {"type": "ephemeral"}}
    current = user([{"type": "text", "text": "Compare this"}, IMAGE, cached], name="ada")
    last = run([*chat()[:-1], current], strategy)[-1]
    first, image, second = last["content"]
    assert "Compare this" in first["text"]
    assert image == IMAGE
    assert second["text"].startswith("and this one.")
    assert (second["cache_control"], last["name"]) == ({"type": "ephemeral"}, "ada")


@each_strategy
def test_an_earlier_attachment_is_sent_once(strategy):
    result = run(dialogue([IMAGE], GUESS, [{"type": "text", "text": SHARDS[0]}], GUESS, SHARDS[1]), strategy)
    blocks = [block for message in result if isinstance(message["content"], list) for block in message["content"]]
    assert blocks.count(IMAGE) == 1


@each_plain_strategy
def test_a_current_turn_of_only_an_image_gets_the_earlier_words(strategy):
    last = consolidate([*chat()[:-1], user([IMAGE])], strategy)[-1]
    assert IMAGE in last["content"]
    assert SHARDS[0] in text(last)


@each_strategy
@pytest.mark.parametrize("opening", [[], [assistant(GUESS)]])
def test_memorys_sections_are_carried_once_and_never_restated(strategy, opening):
    messages, _ = from_memory([*opening, *chat(SHARDS[:2])], spare=900, summary="Work.", recalled=["I get seasick."])
    result = run(messages, strategy)
    assert sections(result) == sections(messages)
    assert len(sections(result)) == 2
    assert split(text(result[-1]))[1] == text(run(chat(SHARDS[:2]), strategy)[-1])


@each_plain_strategy
def test_passages_around_the_question_stay_outside_the_restatement(strategy):
    template = "Context: Oslo is in Norway. I do not know more.\n\nQuestion: {}\nAnswer, and do not guess:"
    messages = chat([SHARDS[0], template.format("no")], answer="")
    plain = text(consolidate(chat([SHARDS[0], "no"], answer=""), strategy)[-1])
    result = consolidate(messages, strategy, question="no")
    assert text(result[-1]) == template.format(plain)
    assert consolidate(result, strategy, question="no") == result


def test_a_question_that_is_not_in_the_turn_is_ignored():
    assert consolidate(chat(), "restart", question="Something else") == consolidate(chat(), "restart")


@each_strategy
@pytest.mark.parametrize(("fields", "settings"), [({"name": "example_user"}, {}), ({}, {"examples": 2})])
def test_examples_are_neither_restated_nor_replaced(strategy, fields, settings):
    examples = [user("2 + 2", **fields), assistant("4"), user("3 + 3", **fields), assistant("6")]
    assert run([*examples, *chat()], strategy, **settings) == [*examples, *run(chat(), strategy)]
    assert run([*examples, user("Hi")], strategy, **settings) == [*examples, user("Hi")]


@each_plain_strategy
def test_the_cap_keeps_the_first_turn_and_the_newest(strategy):
    shards = [f"Requirement number {number} is firm." for number in range(60)]
    last = consolidate(chat(shards), strategy, max_tokens=200)[-1]
    assert COUNTER.message(last) - COUNTER.message(user(shards[-1])) <= 200
    kept = [shard for shard in shards if shard in text(last)]
    assert 3 < len(kept) < 60
    assert kept == [shards[0], *shards[1 - len(kept) :]]


def test_one_long_turn_is_cut_in_the_middle_and_takes_the_room_that_the_others_leave():
    long = "START " + "filler " * 2000 + "END"
    last = consolidate(chat([SHARDS[0], long, *SHARDS[1:]]), "recap", max_tokens=600)[-1]
    assert all(said in text(last) for said in [*SHARDS, "START", "END", "characters left out"])
    assert 500 < COUNTER.message(last) - COUNTER.message(user(SHARDS[-1])) <= 600


def test_restart_does_not_cut_what_the_prompt_already_held():
    document = "A long pasted document. " * 2000
    assert document.strip() in text(consolidate(chat([SHARDS[0], document, *SHARDS[1:]]), "restart")[-1])


@each_plain_strategy
def test_a_cap_with_room_for_nothing_leaves_the_conversation(strategy):
    assert consolidate(chat(), strategy, max_tokens=2) == chat()


@each_strategy
def test_braces_and_backslashes_stay_text(strategy):
    shards = [r"Use {current} and \1 and {0}.", "Then {earlier} {text} {messages} {"]
    last = text(run(chat(shards), strategy)[-1])
    assert all(shard in last for shard in shards)


@each_plain_strategy
def test_under_any_cap_no_statement_outlasts_the_newest(strategy):
    notes = [f"Note{number} " + "word " * 50 + "end." for number in range(4)]
    seen = set()
    for cap in range(30, 300, 9):
        sent = text(consolidate(chat(notes), strategy, max_tokens=cap)[-1])
        seen.add(tuple(number for number in range(3) if f"Note{number}" in sent))
    assert seen - {()} == {(2,), (0, 2), (0, 1, 2)}
