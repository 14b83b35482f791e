"""The page's verdict on a message follows from the prompt's record, wherever and however the prompt showed it."""

import shutil

import pytest

import unlost
from tests.browser import tab, visit  # noqa: F401
from tests.contract.apps import Agent, Chain, Engine
from tests.replays import replayed
from tests.test_stored_formats import FIXTURES
from tests.unlost.reports.context_map.chats import assistant, call, quarters, result, user
from tests.unlost.reports.context_map.test_page import show, verdict  # noqa: F401
from unlost.messages.message import Message

FACT = "I am allergic to peanuts."
MESSAGE_WITH_FACT = f"{'The train was late and the station was cold. ' * 12}{FACT} {'It rained all day long. ' * 12}"

EVERY_VERDICT = """prompts.flatMap((prompt, index) => [...messages, ...outsiders].map((message) => {
    const parts = partsOfPrompt(index);
    const {fate, region} = verdictOn(message, prompt, parts, quotesIn(prompt));
    const isRegionShown = !region || parts.some((part) => part.region === region);
    return {prompt: index + 1, text: message.text, fate, region, isRegionShown};
}))"""


def fill_the_window(chat):
    for number in range(30):
        chat.add(user(f"Filler {number} {'and so on ' * 8}"), assistant(f"Indeed, {'very much so ' * 8}"))


def ask(chat, question):
    """Records a prompt for the question, and returns all the text that was in it."""
    context = chat.context(question)
    chat.add(user(question), assistant("Fine."))
    return str(context.messages)


def verdicts(page, words):
    page.fill("#search", words)
    return page.locator(".badge").all_inner_texts()


@pytest.mark.parametrize("kind", [Chain, Agent, Engine])
def test_a_question_is_in_its_own_prompt_whatever_space_is_around_it(kind, tmp_path, opened, show):  # noqa: F811
    budget = unlost.Budget(2000, reply=100)
    memory = opened(tmp_path / "m.db", budget=budget)
    app = kind(memory, budget, retrieve=lambda question: ["Parcels travel by sea."])
    questions = {"apple": "An apple? ", "banana": "A banana? ", "cherry": "\n A cherry?\n", "damson": "A damson?"}
    sent = [app.ask("c", question) for question in questions.values()]

    page = show("c")
    for number, word in enumerate(questions, 1):
        page.fill("#number", str(number))
        page.fill("#search", word)
        assert page.inner_text("#prompt-title") == f"Prompt {number} of 4"
        assert page.inner_text(".badge") in ("the question", "in the queue")
        assert page.inner_text(".why").endswith("word for word.")
    # An engine's first request is recorded without its passages.
    assert replayed(memory, "c")[1:] == [[Message.parse(message).text for message in one] for one in sent[1:]]


def test_a_question_that_was_stripped_cut_or_never_stored(tmp_path, opened, show):  # noqa: F811
    chat = opened(tmp_path / "m.db", max_tokens=300, tokenizer=quarters).conversation("c")
    chat.context("An apple?")
    chat.add(user("An apple? "), assistant("Yes."))
    ask(chat, f"{'Start here. ' * 200}A banana. {'End here. ' * 200}")
    chat.add(user("A cherry?"))
    chat.context("Never stored.")
    chat.add(assistant("No."))

    page = show("c", "#prompt=1")
    assert verdict(page, "apple") == "the question: It was the incoming question, word for word."
    page.fill("#number", "2")
    assert verdict(page, "start").startswith("the question: It was the incoming question, but the prompt had it short")
    page.fill("#number", "3")
    assert verdict(page, "cherry").startswith("in the queue")


def test_a_first_question_that_is_cut_has_its_prompt_recorded(tmp_path, opened, show):  # noqa: F811
    chat = opened(tmp_path / "m.db", max_tokens=300, tokenizer=quarters).conversation("c")
    ask(chat, "Start here. " * 400)
    assert verdict(show("c"), "start").startswith("the question")


def test_a_note_is_found_though_it_is_one_sentence_of_its_message(tmp_path, opened, show):  # noqa: F811
    chat = opened(tmp_path / "m.db", max_tokens=800, tokenizer=quarters).conversation("c")
    chat.add(user(MESSAGE_WITH_FACT), assistant("Noted."))
    fill_the_window(chat)
    assert FACT in ask(chat, "What now?")
    assert FACT in ask(chat, "Was the station cold when the train was late?")

    page = show("c")
    for number in ("1", "2"):
        page.fill("#number", number)
        assert "of it is quoted under “earlier”." in verdict(page, "peanuts")
        assert "not in the part" not in page.inner_text(".why")


def test_a_note_from_another_conversation_is_found(tmp_path, opened, show):  # noqa: F811
    memory = opened(tmp_path / "m.db", recall_scope="user")
    memory.conversation("old", user="ada").add(user(MESSAGE_WITH_FACT), assistant("Noted."))
    chat = memory.conversation("c", user="ada")
    assert FACT in ask(chat, "What now?")
    assert FACT in ask(chat, "Was the station cold when the train was late?")

    page = show("c", "#prompt=1")
    assert verdict(page, "peanuts").startswith("quoted: It is quoted under “earlier”.")
    page.fill("#number", "2")
    assert verdicts(page, "peanuts") in (["quoted"], ["recalled"])


def test_a_corrected_note_is_found_and_its_message_points_to_it(tmp_path, opened, show):  # noqa: F811
    chat = opened(tmp_path / "m.db", max_tokens=800, tokenizer=quarters, recall=0).conversation("c")
    chat.add(user(FACT), assistant("Noted."))
    chat.notes.correct(chat.notes[0], "I am allergic to cashews.")
    fill_the_window(chat)
    assert "cashews" in ask(chat, "What now?")

    page = show("c")
    assert verdict(page, "cashews").startswith("quoted: It is quoted under “earlier”.")
    assert "corrected note" in page.inner_text(".result")
    assert verdict(page, "peanuts").endswith("Its note stands under “earlier”, as the app corrected it.")


def test_a_tools_result_is_found_in_the_quote_of_its_call(tmp_path, opened, show):  # noqa: F811
    chat = opened(tmp_path / "m.db", max_tokens=800, tokenizer=quarters, recall=0).conversation("c")
    chat.add(user("Book it all."), call("first", "book"), result("first", '{"booking_id": "TL-48213"}'))
    for number in range(20):
        chat.add(call(f"c{number}"), result(f"c{number}", "nothing new " * 20))
    context = chat.context()
    chat.add(assistant("Done."))
    assert any("TL-48213" in part.text for part in context.parts if part.region == "earlier")
    assert verdict(show("c"), "TL-48213").startswith("quoted: It had left the queue. The tool call with its outcome")


def test_a_summary_stands_only_for_its_own_messages(tmp_path, opened, show):  # noqa: F811
    def summarizer(prompt):
        if is_down:
            raise ConnectionError
        return "They talked."

    memory = opened(tmp_path / "m.db", max_tokens=800, tokenizer=quarters, recall=0, summarizer=summarizer)
    chat = memory.conversation("c")
    for is_down, reply in [(False, "An apple."), (True, "A banana.")]:  # noqa: B007
        for number in range(24):
            chat.add(user(f"Filler {number} {'and so on ' * 8}"))
            chat.context()
            chat.add(assistant(reply if number == 8 else f"Indeed, {'very much so ' * 8}"))
    page = show("c")
    assert verdict(page, "apple").startswith("only summarized")
    assert verdict(page, "banana").startswith("absent: It had been evicted, and no summary of it was shown.")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_the_page_of_each_storage_format_has_a_verdict_on_every_message(version, tmp_path, show):  # noqa: F811
    shutil.copy(FIXTURES / f"format-{version}.db", tmp_path / "m.db")
    found = show("c1").evaluate(EVERY_VERDICT)
    assert all(one["isRegionShown"] for one in found)
    assert {"in the queue", "only summarized", "absent"} <= {one["fate"] for one in found}


def test_the_notes_of_format_2_are_found(tmp_path, opened, show):  # noqa: F811
    opened(tmp_path / "m.db").import_(FIXTURES / "format-2-shortened.jsonl")
    found = show("c").evaluate(EVERY_VERDICT)
    assert any(one["region"] == "notes" for one in found if "I live in York." in one["text"])
