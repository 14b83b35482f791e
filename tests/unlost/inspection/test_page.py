"""The page in a real browser, which is started once."""

import os
import random
import shutil
from importlib.util import find_spec

import pytest

from tests.unlost.inspection.chats import assistant, call, quarters, result, trip, user
from tests.unlost.inspection.stories import ACTIONS, Story
from unlost.cli.main import main
from unlost.memory.context import shown_text
from unlost.messages import Message

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SHOWN = """[...document.querySelectorAll('.part')].map(part =>
    [part.dataset.role, [...part.querySelectorAll('.tag, .text')].map(node => node.textContent).join('\\n')])"""


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (chromium and find_spec("playwright")):
        reason = "needs chromium on PATH (apt-get install chromium) and the test extra"
        (pytest.fail if os.environ.get("UNLOST_REQUIRE_CHROMIUM") else pytest.skip)(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def memory(tmp_path, opened):
    return opened(tmp_path / "m.db", max_tokens=800, tokenizer=quarters)


@pytest.fixture
def show(tab, tmp_path):
    """Opens a conversation's page. No page may log an error, open a dialog or ask for anything but itself."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda message: faults.append(message.text),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(name):
        assert main(["inspect", str(tmp_path / "m.db"), name, "--html", str(tmp_path / "map.html")]) == 0
        tab.goto((tmp_path / "map.html").as_uri())
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def verdict(page, words):
    page.fill("#search", words)
    return f"{page.inner_text('.badge')}: {page.inner_text('.why')}"


def test_the_page_shows_each_prompt_as_it_was_returned(tmp_path, opened, show):
    def squashed(messages):
        """Neighbouring parts of one role are sent as one message, so compare each character and who said it."""
        marks = ((role, text.replace("[image]", "").replace("‹", "<")) for role, text in messages)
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
    page.click("text=Show in the prompt")
    assert page.evaluate("document.activeElement.dataset.region") == "recalled"
    assert verdict(page, "leave our bags").startswith("in the queue")
    assert verdict(page, "tourist trap").startswith("only summarized: It had been evicted. Recall did not pick it.")
    assert verdict(page, "is it a tourist trap?").endswith("Your words are not in the summary.")
    assert verdict(page, "flight home") == "absent: It was stored after this prompt was made."
    assert verdict(page, "#1").startswith("in the system text")
    page.fill("#number", "6")
    assert verdict(page, "Guesthouse 40:").startswith("cut: It was too large")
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
    assert (page.inner_text("#found"), page.locator(".result").count()) == ("600 messages with these words.", 50)
    page.click("#more")
    assert page.locator(".result").count() == 250
