from datetime import datetime

import pytest

from tests.unlost.memory.chats import assistant, call, prose, result, section, shown, small_talk, talk, user


@pytest.fixture
def memory(opened, database):
    return opened(database, max_tokens=1200, summarizer=lambda _: "They chatted.")


def recalled(chat, query):
    return section(chat.context(query), "recalled_messages")


def test_an_evicted_fact_comes_back_dated_near_the_tail(memory):
    chat = memory.conversation("c")
    chat.add(user("What is your sister called?"), assistant("Ingrid."), at=datetime(2023, 5, 8))
    chat.add(*small_talk(60), user("Remind me of your sister's name."))
    last = chat.context().messages[-1]["content"]
    assert "[2023-05-08]\nuser: What is your sister called?\nassistant: Ingrid." in last
    assert last.endswith("</recalled_messages>\n\nRemind me of your sister's name.")


def test_a_correction_is_shown_as_the_later_statement(memory):
    chat = memory.conversation("c")
    for month, city in ((1, "Bergen"), (2, "Oslo"), (3, "Bergen")):
        chat.add(user(f"My office is in {city}."), assistant("Noted."), *small_talk(20), at=datetime(2023, month, 1))
    chat.add(*small_talk(40))
    found = recalled(chat, "Where is my office?")
    assert found.index("Oslo") < found.index("[2023-03-01]") < found.rindex("Bergen")


def test_nothing_irrelevant_or_already_in_the_window_is_recalled(memory):
    chat = memory.conversation("c")
    chat.add(*small_talk(60), user("The parrot is green."), assistant("Nice."))
    for query in ("What colour is the parrot?", "How do volcanoes work?", "harbour"):
        assert recalled(chat, query) == ""


def test_a_date_in_the_question_finds_that_day(memory):
    chat = memory.conversation("c")
    for day, topic in ((7, "taxes"), (8, "sailing"), (9, "opera")):
        # Only recall brings back an answer. The user's words may also be quoted at the head of the prompt.
        chat.add(user("Hello."), assistant(f"Let us discuss {topic}."), *small_talk(2), at=datetime(2023, day - 3, day))
    chat.add(*small_talk(60))
    for query in ("What happened on 8 May 2023?", "And on 2023-05-08?", "5月8日呢", "What came up in May?"):
        assert "sailing" in recalled(chat, query)
        assert "taxes" not in recalled(chat, query)


def test_an_unused_share_goes_to_the_queue(opened):
    prompts = talk(opened(max_tokens=1200, recall=0.5).conversation("c"), 40)
    assert max(context.tokens for context in prompts if not section(context, "earlier_summary")) > 1050


def test_recall_reaches_other_conversations_only_when_asked_and_only_the_users(opened, database):
    memory = opened(database, recall_scope="user")
    memory.conversation("old", user="ada").add(user("My bicycle is red."))
    memory.conversation("other", user="eve").add(user("My bicycle is blue."))
    memory.conversation("old").fork().add(user("My bicycle is imaginary."))
    assert recalled(memory.conversation("new", user="ada"), "Which bicycle?").endswith("]\nuser: My bicycle is red.")
    assert shown(opened(database).conversation("new").context("Which bicycle?")) == ""


@pytest.mark.parametrize(
    "said", [lambda who, text: user(f"{who}: {text}"), lambda who, text: {**user(text), "name": who}]
)
def test_what_a_named_speaker_said_comes_before_what_was_said_to_them(opened, said):
    chat = opened(max_tokens=1000, recall=0.065, summarizer=lambda _: "s", tokenizer=str.split).conversation("c")
    chat.add(said("Mira", f"I go kayaking with {prose(20)}."), *small_talk(3))
    chat.add(said("Jon", f"Mira, kayaking with {prose(20)}?"), *small_talk(60))
    assert "I go kayaking" in recalled(chat, "Does Mira go kayaking?")
    assert "Mira, kayaking" not in recalled(chat, "Does Mira like kayaking?")


def test_matches_that_cannot_be_recalled_do_not_crowd_out_one_that_can(opened):
    chat = opened(max_tokens=900, summarizer=lambda _: "s").conversation("c")
    chat.add(*(user(f"kayak paddle {n}") for n in range(60)), *small_talk(40))
    chat.reset()
    chat.add(user("My kayak is yellow."), *small_talk(40))
    assert "yellow" in recalled(chat, "kayak paddle?")


def test_user_scope_with_no_user_says_so_once(opened, caplog):
    talk(opened(recall_scope="user").conversation("c"), 3)
    assert caplog.text.count("needs a user") == 1


@pytest.mark.parametrize("turns_since", [0, 60])
def test_another_part_of_a_tool_result_that_was_too_large_is_recalled(opened, turns_since):
    clauses = [f"Clause {number}. The tenant shall keep room {number} clean." for number in range(900)]
    clauses[450] = "Clause 450. The deposit for the boathouse key is 735 euros."
    chat = opened(max_tokens=2000).conversation("c")
    chat.add(user("Fetch my lease."), call("1"), result("1", "\n".join(clauses)), assistant("I have it."))
    talk(chat, turns_since)
    chat.add(user("How much is the deposit for the boathouse key?"))
    assert clauses[450] in section(chat.context(), "recalled_messages")


@pytest.mark.parametrize("rows", range(8, 26, 2))
@pytest.mark.parametrize("summarizer", [None, lambda _: "They chatted about forms."], ids=["quotes", "summaries"])
@pytest.mark.parametrize("asked", ["What was my claim reference?", "Tell me my claim reference."])
def test_the_lines_for_old_steps_leave_room_to_recall_an_answer(opened, rows, summarizer, asked):
    chat = opened(max_tokens=2000, summarizer=summarizer).conversation("c")
    chat.add(user("Open a claim for my parcel."), assistant("Done. The claim reference is CS-7731."))
    for number in range(14):
        found = "\n".join(f"Form F{number}-{row} is on page {row}. {prose(14, row)}" for row in range(rows))
        chat.add(user(f"Look up rule {number}."), call(f"c{number}"), result(f"c{number}", found))
        chat.context()
        chat.add(assistant(prose(80, number)))
    for request in ("Draft a letter.", "Make it formal."):
        chat.add(user(request))
        chat.context()
        chat.add(assistant(prose(80)))

    context = chat.context(asked)
    assert "CS-7731" in section(context, "recalled_messages")
    assert context.tokens <= 2000
