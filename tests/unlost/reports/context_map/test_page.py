"""The page in a real browser."""

import random

import pytest

from tests.browser import SHOWN, tab, visit  # noqa: F401
from tests.unlost.reports.context_map.chats import assistant, call, quarters, result, trip, user
from tests.unlost.reports.context_map.stories import ACTIONS, Story
from unlost.cli.main import main
from unlost.memory.window.context_parts import shown_text
from unlost.messages.message import Message


@pytest.fixture
def memory(tmp_path, opened):
    return opened(tmp_path / "m.db", max_tokens=800, tokenizer=quarters)


@pytest.fixture
def show(visit, tmp_path):  # noqa: F811
    def open_page(name, fragment=""):
        assert main(["inspect", str(tmp_path / "m.db"), name, "--html", str(tmp_path / "map.html")]) == 0
        return visit(tmp_path / "map.html", fragment)

    return open_page


def verdict(page, words):
    page.fill("#search", words)
    return f"{page.inner_text('.badge')}: {page.inner_text('.why')}"


def test_the_page_shows_each_prompt_as_it_was_returned(tmp_path, opened, show):
    def squashed(messages):
        """Neighbouring parts of one role are sent as one message, so compare each character and who said it."""
        marks = ((role, text.replace("[image]", "")) for role, text in messages)
        return [(role, character) for role, text in marks for character in "".join(text.split())]

    chance = random.Random(1)
    story = Story(opened(tmp_path / "m.db", max_tokens=700, tokenizer=quarters, recall_scope="user"), chance)
    story.play(chance.choices([action for action in ACTIONS if action != "fork"], k=25))
    story.play(["unanswered", "fork", "chain", "turn"])
    for name, prompts in story.prompts.items():
        every = show(name).evaluate(
            f"""prompts.slice(0, -1).map((_, index) => {{
                select(index);
                document.querySelectorAll('.part button').forEach(button => button.click());
                return {SHOWN};
            }})"""
        )
        for returned, shown in zip(prompts, every[len(every) - len(prompts) :], strict=True):
            sent = [*returned.messages, user(returned.query or "")]
            assert squashed(shown) == squashed((m["role"], shown_text(Message.parse(m))) for m in sent)


def test_search_tells_what_became_of_a_message(memory, show):
    trip(memory)
    page = show("portugal-trip")
    page.fill("#number", "28")
    assert verdict(page, "SEVERE peanut").startswith("recalled: It had left the queue")
    page.click("text=Show in prompt 28")
    assert page.evaluate("document.activeElement.dataset.region") == "recalled"
    assert verdict(page, "leave our bags").startswith("in the queue")
    assert verdict(page, "Sintra doable").startswith(
        "absent: It had been evicted, and no summary of it was shown. Recall "
    )
    assert verdict(page, "flight home") == "absent: It was stored after this prompt was made."
    assert verdict(page, "#1").startswith("in the system text")
    page.fill("#number", "6")
    assert verdict(page, "Guesthouse 40:").startswith("cut: It was shortened")
    assert page.inner_text(".why").endswith("not in the part that was shown.")
    assert verdict(page, "Guesthouse 79:").endswith("Your words are in the part that was shown.")
    page.fill("#search", "(zebra")
    assert page.inner_text("#found") == "No message with these words."


def test_search_tells_why_a_message_was_absent(tmp_path, opened, show):
    chat = opened(tmp_path / "m.db", recall=0, keep_tool_traffic=False).conversation("c")
    chat.add(user("apple"), assistant("ok"))
    chat.reset()
    chat.add(user("banana"), assistant("ok"))
    chat.handoff("billing")
    chat.add(user("go"), call("c"), result("c", "cherry"), assistant("ok"), user("damson"), assistant("ok"))
    chat.sync([*chat.history()[2:-2], user("again"), assistant("ok")])
    chat.context("elder")
    chat.add(user("elder"), assistant("ok"))
    page = show("c")
    assert [verdict(page, word) for word in ("apple", "banana", "cherry", "damson", "elder")] == [
        "absent: It came before a reset, and recall does not reach past one.",
        "absent: It came before the handoff to “billing”. Recall was off.",
        "absent: It was left out of the queue: tool traffic of a finished turn.",
        "absent: It is on another branch: an edit or a retry had replaced it.",
        "the question: It was the incoming question, word for word.",
    ]


def test_the_keyboard_and_the_chart_choose_a_prompt(memory, show):
    _, prompts = trip(memory)
    page = show("portugal-trip")
    page.keyboard.press("Tab")
    first_eviction = next(n for n, prompt in enumerate(prompts, 1) if prompt.to_dict()["evicted"])
    for key, number in [("End", 30), ("Home", 1), ("ArrowRight", 2), ("j", 3), ("k", 2), ("e", first_eviction)]:
        page.keyboard.press(key)
        assert page.get_attribute("#chart", "aria-valuenow") == str(number)
    assert f"{prompts[first_eviction - 1].tokens} of 800 tokens" in page.inner_text("#facts")
    assert "were just evicted" in page.inner_text("#facts")
    page.keyboard.type("/jk")
    assert page.input_value("#search") == "jk"
    page.click("#chart", position={"x": 55, "y": 80})
    assert page.inner_text("#prompt-title") == "Prompt 1 of 29"


def test_markup_stays_text_and_no_recorded_prompt_is_needed(memory, show):
    nasty = "</script></title><!--<script><img src=x onerror=alert(1)> $data \u2028"
    chat = memory.conversation(nasty, user=nasty)
    chat.blocks[nasty] = nasty
    chat.handoff(nasty, nasty)
    chat.add(user(f"{nasty}\0\ud800"))
    page = show(nasty)
    assert page.inner_text("#prompt-title") == "Current prompt (a dry run)"
    assert "No prompt is recorded" in page.inner_text("#assumptions")
    assert verdict(page, "<img").startswith("in the queue")
    assert page.evaluate(SHOWN)[-1] == ["user", f"{nasty}\0\ufffd"]
    assert page.evaluate("document.querySelectorAll('img, script').length") == 2


def test_an_empty_conversation_and_a_long_one(memory, show):
    memory.conversation("empty", user="ada")
    assert "This prompt has no messages." in show("empty").inner_text("#omitted")
    memory.conversation("long").add([say(f"Note {n}.") for n in range(300) for say in (user, assistant)])
    page = show("long")
    page.fill("#search", "note")
    assert page.inner_text("#found").startswith("600 messages with") and page.locator(".result").count() == 50
    page.click("#more")
    assert page.locator(".result").count() == 250


def focus(page):
    return page.evaluate("(({id, className, dataset}) => id || `${className} ${dataset.seq}`)(document.activeElement)")


def test_a_found_question_leads_to_its_prompt_and_the_url_names_both(memory, show):
    trip(memory)
    page = show("portugal-trip")
    page.fill("#search", "sintra doable")
    page.click("text=where it was asked")
    page.wait_for_selector(".badge:has-text('in the queue'), .badge:has-text('the question')")
    assert page.evaluate(SHOWN)[-1] == ["user", "Is Sintra doable as a day trip?"]
    number, fragment = page.input_value("#number"), page.evaluate("location.hash")
    assert fragment == f"#prompt={number}&search=sintra+doable"
    page = show("portugal-trip", fragment)
    assert (page.input_value("#number"), page.input_value("#search")) == (number, "sintra doable")
    assert page.inner_text("#search-title") == f"Was it in prompt {number}?"
    page.fill("#search", "Rossio")
    assert page.locator("text=which it answered").count() == 0  # It answered this one.
    page.fill("#search", "Pinhão")
    page.click("text=which it answered")
    page.wait_for_selector(".part:last-child:has-text('drink wine')")


def test_words_match_where_they_start_and_in_any_width(tmp_path, opened, show):
    chat = opened(
        tmp_path / "m.db", max_tokens=300, recall=0, summarizer=lambda prompt: "A location. Zebras."
    ).conversation("c")
    chat.add(user("My cat is ill."), assistant("Sorry."))
    chat.add(*[say(f"Line {n} of a long talk about nothing.") for n in range(20) for say in (user, assistant)])
    chat.add(user("你好，ＡＢＣ！我的猫很好"))
    chat.context()
    chat.add(assistant("Fine."))
    page = show("c")
    assert verdict(page, "cat").endswith("Your words are not in the summary.")
    assert "they are in" not in page.inner_text("#found")
    page.fill("#search", "zebras")
    assert page.inner_text("#found") == "No message with these words. In prompt 1 they are in: summary"
    for typed, marked in [("你好，", "你好，"), ("abc!", "ＡＢＣ！"), ("猫", "猫")]:
        page.fill("#search", typed)
        assert page.locator("mark").all_inner_texts() == [marked] * 2


def test_recall_that_had_no_room_says_so(memory, show):
    chat = memory.conversation("c")
    for n in range(30):
        chat.add(user(f"The heron {n} stood {'very ' * 30}still."), assistant("Yes."))
    chat.add(
        user("Trains are late."),
        *[say(f"Filler {'and so on ' * 12}") for _ in range(6) for say in (assistant, user)],
        assistant("Buses are late too."),
        *[say(f"Filler {'and so on ' * 12}") for _ in range(12) for say in (user, assistant)],
        user("So?"),
        assistant("So."),
    )
    chat.context("Which heron stood still?")
    chat.add(user("Which heron stood still?"), assistant("All."))
    page = show("c")
    page.fill("#search", "heron very")
    assert any("Recall found it, but had no room for it." in why for why in page.locator(".why").all_inner_texts())
    assert "Recall did not find it." in verdict(page, "buses")
    assert verdict(page, "trains").startswith("quoted: It had left the queue. All of it is quoted")


def test_a_message_that_only_a_summary_stands_for_says_so(opened, tmp_path, show):
    trip(opened(tmp_path / "m.db", max_tokens=800, summarizer=lambda prompt: "They planned a trip."))
    page = show("portugal-trip")
    page.fill("#number", "28")
    assert verdict(page, "Sintra doable").startswith("only summarized: It had been evicted. Recall ")
    assert verdict(page, "doable").endswith("Your words are not in the summary.")


def test_totals_are_text_and_the_focus_is_never_lost(memory, show):
    chat = memory.conversation("long")
    chat.add([say(f"Note {n}.") for n in range(40) for say in (user, assistant)])
    context = chat.context()
    chat.add(assistant("Done."))
    page = show("long")
    totals = [int(text.split()[-1]) for text in page.locator("#regions li").all_inner_texts()]
    assert sum(totals) == context.tokens
    page.keyboard.type("/note 39")
    steps = [("Enter", "result 79"), ("Enter", "part 79"), ("Escape", "result 79"), ("j", "result 79")]
    for key, place in [*steps, ("Escape", "search"), ("Escape", "prompt")]:
        page.keyboard.press(key)
        assert focus(page) == place
    page.fill("#search", "note")
    page.press("#more", "Enter")
    assert focus(page) == "result 51"
