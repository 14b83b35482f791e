import json
import re
from itertools import pairwise

import pytest

from tests.unlost.consolidation.chats import (
    IMAGE,
    SHARDS,
    THINKING,
    assert_valid,
    assistant,
    chat,
    dialogue,
    step,
    system,
    text,
    user,
    whole,
)
from tests.unlost.prompt.prompts import build, from_memory
from unlost import Budget, BudgetError, TokenCounter, Wording, consolidate
from unlost.consolidation.policy import Consolidator
from unlost.text.quoting import quote

WORDS = TokenCounter(str.split, image_tokens=100)
PLAIN = Wording(recap="Said so far: {earlier}\nNow: {current}", restart="In all, I want: {earlier}\nand {current}")
QUESTION = "Which boat is the fastest?"
BLOCKS = quote("working_context", "Allergic to peanuts.")


def filler(name, count):
    return " ".join(f"{name}{number}" for number in range(count))


def budget(limit, **settings):
    return Budget(limit + 50, reply=50, tokenizer=WORDS, **settings)


def run(messages, strategy=None, **options):
    return build(messages, [Consolidator(strategy, wording=PLAIN)] if strategy else [], **options)


def long_chat(count):
    return chat([f"Point {number} is firm." for number in range(count)], filler("answer", 30))


def crowded():
    history, _ = from_memory(
        [*dialogue("Hello there", filler("greeting", 30)), *long_chat(5)[:-1]],
        counter=WORDS,
        blocks="Allergic to peanuts.",
        summary=filler("summary", 80),
        recalled=[filler(f"old{number}x", 20) for number in range(4)],
    )
    question = user(f"{filler('passage', 150)}\n\n{QUESTION}")
    return [
        system(filler("rule", 200)),
        *history,
        question,
        *step("a", filler("first", 80)),
        *step("b", filler("second", 80)),
    ]


def test_parts_give_way_in_the_documented_order():
    signs = ["old3x0", "old0x0", "greeting0", "Said so far", "summary30", "answer0", "first30", "first0", "second30"]
    signs += ["passage75", "rule100"]
    gone = []
    for limit in range(1200, 250, -8):
        built = run(crowded(), "recap", budget=budget(limit), question=QUESTION)
        sent = whole(built.messages)
        assert WORDS.prompt(built.messages) <= built.pending.tokens <= limit
        assert_valid(built.messages)
        assert all(kept in sent for kept in (QUESTION, BLOCKS, "rule0", "rule199", "passage0", "passage149"))
        gone += [sign for sign in signs if sign not in sent and sign not in gone]
    assert gone == signs


def test_a_request_that_fits_is_the_same_objects():
    messages = [system("Be brief."), *long_chat(5), *step("a", "sunny")]
    built = build(messages, budget=budget(5000))
    assert (built.changed, built.pending.changes) == (False, ())
    assert built.messages == messages
    assert all(new is old for new, old in zip(built.messages[2:8], messages[2:8], strict=True))


def test_the_explanation_adds_up_and_holds_no_text():
    built = run(crowded(), "recap", budget=budget(850), question=QUESTION)
    assert [(change.action, change.part) for change in built.pending.changes] == [
        ("restated", "earlier turns"),
        ("cut", "recalled messages"),
        ("dropped", "oldest turns"),
    ]
    added, *removed = (change.tokens for change in built.pending.changes)
    assert (
        run(crowded(), budget=budget(5000)).pending.tokens + added - sum(removed) == built.pending.explain()["tokens"]
    )
    assert "boat" not in json.dumps(built.pending.explain())


def test_system_messages_stay_where_they_stand_and_outlast_their_turns():
    first = [system("Be brief."), system("Be kind."), user("Hi"), system("It is night."), assistant(filler("a", 200))]
    last = [user("And now?"), assistant("Day."), user("Really?")]
    assert run([*first, *last], budget=budget(500)).messages == [*first, *last]
    assert run([*first, *last], budget=budget(100)).messages == [*first[:2], last[0], first[3], *last[1:]]


def test_tools_count_and_the_error_gives_each_parts_size():
    tools = [{"name": "look", "description": filler("tool", 100)}]
    messages = [
        system(filler("rule", 300)),
        *from_memory([user(QUESTION)], counter=WORDS, blocks="Allergic to peanuts.")[0],
    ]
    assert run(messages, budget=budget(400)).messages == messages
    with pytest.raises(
        BudgetError, match="system prompt 307, tools 111, working context 12, framing 7, question"
    ) as raised:
        run(messages, budget=budget(400), tools=tools, passages_in_system=False)
    assert sum(raised.value.parts.values()) == run(messages, budget=budget(900), tools=tools).pending.tokens


def test_a_budget_too_small_for_a_short_system_prompt_is_an_error():
    with pytest.raises(BudgetError, match="system prompt 107"):
        consolidate([system(filler("rule", 100)), user("Hi")], budget=budget(90))


def test_a_question_too_large_is_cut_with_a_warning_and_spares_the_system_prompt(caplog):
    messages = [system(filler("rule", 200)), user(filler("word", 2000))]
    result = consolidate(messages, budget=budget(500), pinned="No flights.")
    assert 470 < WORDS.prompt(result) <= 500
    assert result[0] == messages[0]
    assert re.fullmatch(r"word0 .*left out.*word1999\n\n[^\n]*No flights\.[^\n]*", text(result[1]), re.DOTALL)
    assert caplog.text.count("middle of the question") == 1
    assert "word0" not in caplog.text


def test_a_huge_question_and_huge_passages_both_keep_their_ends():
    question = filler("word", 1000)
    sent = run([user(f"{filler('passage', 1000)}\n\n{question}")], budget=budget(400), question=question)
    assert sent.pending.tokens <= 400
    assert all(word in sent.pending.messages[0].text.split() for word in ("passage0", "passage999", "word0", "word999"))


def test_one_huge_tool_result_does_not_cost_the_conversation():
    built = run([*chat(), *step("a", filler("row", 5000), [THINKING])], "recap", budget=budget(600))
    assert [change.part for change in built.pending.changes] == ["earlier turns", "oversized tool results"]
    assert THINKING in built.pending.messages[-2].attachments


def test_a_second_cut_keeps_the_handle_and_counts_all_that_is_missing():
    result = filler("row", 2000)
    once = run(from_memory([user("Go"), *step("a", result)], counter=WORDS)[0], budget=budget(400)).messages
    head, marker, tail = text(run(once, budget=budget(150)).messages[-1]).split("\n")
    assert marker == f"[… {len(result) - len(head) - len(tail)} characters left out; see 3 …]"
    assert result.startswith(head)
    assert result.endswith(tail)


def test_without_memory_old_turns_go_in_batches():
    firsts = [run(long_chat(count), budget=budget(1000)).pending.messages[0].text for count in range(20, 60)]
    assert 4 <= sum(one != other for one, other in pairwise(firsts)) <= 10


def test_the_recap_takes_at_most_its_share_and_holds_the_turns_that_were_dropped():
    built = run(long_chat(100), "recap", budget=budget(1000, recap=0.1))
    assert 80 < built.pending.changes[0].tokens <= 100
    assert "Point 0 " in built.pending.messages[-1].text
    assert "Point 0 " not in whole(built.messages[:-1])


def test_restart_may_use_the_room_of_the_turns_that_it_replaces():
    (only,) = run(long_chat(100), "restart", budget=budget(1000, recap=0.1)).pending.messages
    assert all(f"Point {number} " in only.text for number in range(100))


def test_restart_gives_up_the_oldest_attachments_before_any_words():
    images = [{**IMAGE, "id": number} for number in range(6)]
    messages = chat([[image, {"type": "text", "text": f"Photo {image['id']} is mine."}] for image in images])
    (only,) = run(messages, "restart", budget=budget(400)).pending.messages
    assert only.attachments == images[3:]
    assert "Photo 0" in only.text


def test_a_retry_shrinks_below_the_budget_or_with_none():
    assert run(long_chat(30), "recap", budget=budget(5000), limit=300).pending.tokens <= 300
    assert run(long_chat(30), limit=300).pending.tokens <= 300


def test_in_a_full_prompt_from_memory_the_oldest_turns_make_room():
    said = [*dialogue("Hello there", filler("greeting", 30)), *long_chat(10)]
    messages, limit = from_memory(said, spare=5, counter=WORDS, blocks="Allergic to peanuts.")
    built = run([system("Unknown to memory."), *messages], "recap")
    assert WORDS.prompt(built.messages[1:]) <= limit
    assert text(built.messages[1]).startswith(f"{BLOCKS}\n\nPoint")
    assert "Hello there" in text(built.messages[-1])
    assert built.pending.changes[0].tokens <= 0.15 * limit


def test_a_recap_never_displaces_the_last_answer():
    messages, _ = from_memory(dialogue(filler("word", 20), filler("answer", 200), "The second one"), counter=WORDS)
    assert not run(messages, "recap").changed


def test_a_second_attachment_changes_nothing():
    history, limit = from_memory(long_chat(20)[:-1], spare=500, counter=WORDS)
    policy = Consolidator("recap")
    once = build([*history, user(QUESTION)], [policy], budget=budget(limit))
    assert once.changed
    assert not build(once.messages, [policy], budget=budget(limit)).changed


def test_turns_are_numbered_as_memory_counts_them():
    def fires(turn):
        return consolidate(from_memory(chat(), spare=1000, turn=turn)[0], "recap", when=5) != chat()

    assert [turn for turn in range(3, 16) if fires(turn)] == [5, 10, 15]


@pytest.mark.parametrize("shards", [SHARDS, SHARDS[:1], [*SHARDS[:2], SHARDS[0], SHARDS[2]]])
def test_what_a_template_puts_before_memorys_prompt_is_examples(shards):
    examples = dialogue("2 + 2", "4", "3 + 3", "6")
    expected = [*examples, *consolidate(chat(shards), "restart", pinned="No flights.")]
    result = consolidate([*examples, *from_memory(chat(shards), spare=1000)[0]], "restart", pinned="No flights.")
    assert result == expected
    assert consolidate(result, "restart", pinned="No flights.") == expected


def test_text_that_an_app_puts_around_memorys_question_stays_outside_the_restatement():
    messages, _ = from_memory(long_chat(6), spare=500, counter=WORDS, summary="SUMMARY", recalled=["RECALLED"])
    messages[-1]["content"] = f"PASSAGES\n\n{messages[-1]['content']}"
    last = text(run(messages, "recap").messages[-1])
    assert re.fullmatch(r"<recalled_messages>.*RECALLED.*PASSAGES\n\nSaid so far.*Now: Point 5 is firm\.", last, re.S)
    assert "SUMMARY" not in last


def test_a_history_that_an_app_has_trimmed_is_fitted_as_it_stands():
    messages, _ = from_memory(long_chat(6), spare=500, counter=WORDS, summary="SUMMARY")
    trimmed = [*messages[:2], *messages[4:]]
    assert run(trimmed, budget=budget(5000)).messages == trimmed
    assert WORDS.prompt(run(trimmed, budget=budget(100)).messages) <= 100


def test_text_that_looks_like_a_section_is_the_users_own():
    question = quote("recalled_messages", filler("clause", 60)) + "\n\nSummarize the above."
    sent = run(dialogue(filler("word", 150), filler("answer", 150), question), "recap", budget=budget(250)).messages
    assert question in text(sent[-1])
