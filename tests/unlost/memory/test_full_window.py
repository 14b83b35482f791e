"""A full prompt is whole and true: recent turns as they were, and older text quoted in whole units."""

import json
import random
import re
from datetime import datetime, timedelta

import pytest

import unlost
from tests.unlost.memory.chats import assert_valid, assistant, call, prose, result, section, shown, talk, text, user

URL = "https://example.com/a/b?page=2&size=1.5"


def code(name, version=1, lines=30):
    body = "\n".join(f"    {name}_{number} = step({number}, version={version})" for number in range(lines))
    return f"```python\ndef {name}(order):\n{body}\n```"


def table(seed):
    return "| Item | Price |\n| --- | --- |\n" + "\n".join(f"| {prose(2, seed + n)} | {n}.50 |" for n in range(8))


def answer(chance, number):
    parts = [f"Certainly. {prose(20, number)}, as {URL} says."]
    for part in range(chance.randint(1, 4)):
        body = chance.choice([code(f"job_{number}_{part}", lines=8), table(number), f"{prose(60, part)}."])
        parts += [f"### Part {number} {prose(2, part)}", body]
    return "\n\n".join(parts)


def recalled(chat, question):
    return section(chat.context(question), "recalled_messages")


@pytest.mark.parametrize("seed", range(5))
def test_recent_turns_are_word_for_word_and_no_quote_splits_a_word_a_row_or_a_fence(opened, seed):
    chance = random.Random(seed)
    budget, count = chance.choice([1500, 3000]), unlost.TokenCounter().prompt
    chat, history = opened(max_tokens=budget).conversation("c"), []
    for number in range(30):
        pasted = f"\n\n{code('pasted')}\n\nIs that right?" if number % 7 == 3 else ""
        history.append(user(f"What of the {prose(3, number)} in part {chance.randint(0, number)}?{pasted}"))
        chat.add(history[-1])
        context = chat.context()
        assert_valid(context.messages)
        assert context.tokens <= budget
        assert all(message in history for message in context.messages if message["role"] == "assistant")
        if count(history[-7:]) <= budget / 2:
            assert all(text(message) in shown(context) for message in history[-7:])
        lines = {line for message in history for line in text(message).splitlines()}
        words = set(" ".join(lines).split())
        for part in context.parts:
            if part.fate == "recalled":
                assert set(part.text.split()) <= words | {"[…]"}
                assert all(line in lines for line in part.text.splitlines() if "|" in line)
        assert all(len(re.findall("^```", text(message), re.MULTILINE)) % 2 == 0 for message in context.messages)
        history.append(assistant(answer(chance, number)))
        chat.add(history[-1])


def test_the_last_exchange_outlasts_summaries_and_earlier_words(opened):
    chat = opened(max_tokens=1000, tokenizer=str.split, summarizer=lambda prompt: prose(60)).conversation("c")
    talk(chat, 60)
    chat.add(user("Write an essay."), assistant(prose(900)))
    assert assistant(prose(900)) in chat.context("Make it shorter.").messages


def test_the_users_earlier_words_stand_in_order_under_their_days(opened):
    chat, start = opened(max_tokens=1200, recall=0).conversation("c"), datetime(2025, 3, 3)
    chat.add(user("The driving test in Harrogate is tomorrow."), assistant("Good luck!"), at=start)
    chat.add(
        {**user("Passed the driving test!"), "name": "Ines"}, assistant("Well done."), at=start + timedelta(days=1)
    )
    earlier = section(talk(chat, 80)[-1], "earlier_messages")
    assert (
        "[2025-03-03]\nuser: The driving test in Harrogate is tomorrow.\n[2025-03-04]\nuser (Ines): Passed the"
        in earlier
    )


def test_a_later_message_on_the_same_subject_outlasts_the_one_that_it_may_undo(opened):
    chat, first, later = (
        opened(max_tokens=1000, recall=0).conversation("c"),
        "We marry on 12 June, a big wedding.",
        "19 June",
    )
    chat.add(user(first), assistant("Lovely."))
    talk(chat, 30)
    chat.add(user(f"The wedding has moved to {later}."), assistant("Noted."))
    prompts = [shown(prompt) for prompt in talk(chat, 90, 30)]
    assert first in prompts[-1]
    assert all(prompt.rfind(first) < prompt.rfind(later) for prompt in prompts)


def test_a_long_message_keeps_its_opening_and_what_stands_around_its_statement(opened):
    middle = " ".join(f"The {prose(8, number)} is there." for number in range(20))
    said = (
        f"My tenant wrote to me. {middle} She was cross. Please never call before noon. Those were her words. {middle}"
    )
    chat = opened(max_tokens=900, recall=0).conversation("c")
    chat.add(user(said), assistant("I see."))
    earlier = section(talk(chat, 30)[-1], "earlier_messages")
    assert "user: My tenant wrote to me. " in earlier
    assert "[…] She was cross. Please never call before noon. Those were her words. […]" in earlier


def test_the_first_words_of_a_history_too_long_to_load_are_still_chosen_from(opened, tmp_path):
    chat = opened(tmp_path / "m.db", max_tokens=600, recall=0).conversation("c")
    chat.add(user("I am allergic to sesame."), assistant("Noted."))
    chat.add(*(message for number in range(300) for message in (user("Go on."), assistant(prose(80, number)))))
    reopened = opened(tmp_path / "m.db", max_tokens=600, recall=0).conversation("c")
    assert "user: I am allergic to sesame." in section(reopened.context("So?"), "earlier_messages")


def test_code_is_recalled_whole_and_in_its_latest_version(opened, database):
    chat = opened(database, max_tokens=3000, tokenizer=str.split).conversation("c")
    for version in (1, 2):
        chat.add(user("Write the refund job."), assistant(f"Here it is.\n\n{code('refund', version, 60)}\n\nEnjoy."))
        talk(chat, 60, 60 * version)
    found = recalled(chat, "Add logging to refund.")
    assert code("refund", 2, 60) in found
    assert "version=1" not in found
    chat.add(user("Once more."), assistant(code("refund", 3, 2)))
    assert "def refund" not in recalled(chat, "Add logging to refund.")


@pytest.mark.parametrize("later", ["# call the function refund here", "def test():\n    def refund(order): return 0"])
def test_a_comment_or_a_stub_is_no_later_version(opened, later):
    chat = opened(max_tokens=3000).conversation("c")
    chat.add(user("Write it."), assistant(code("refund")), user("And?"), assistant(f"```python\n{later}\n```"))
    talk(chat, 80)
    assert code("refund") in recalled(chat, "Add logging to refund.")


def test_a_section_and_a_table_are_recalled_whole(opened):
    body = f"{prose(150, 1)}.\n\n{prose(100, 2)}."
    costs = f"## Costs\n\n{table(0)}\n| sled | 99.00 |"
    said = f"Sure.\n\n## Packing for winter\n\n{body}\n\n{costs}\n\n## End\n\n{prose(900)}"
    chat = opened(max_tokens=3000).conversation("c")
    chat.add(user("Plan my trip."), assistant(said))
    talk(chat, 70)
    assert f"[…]\n## Packing for winter\n\n{body}" in recalled(chat, 'Put "Packing for winter" more simply.')
    assert f"{table(0)}\n| sled | 99.00 |" in recalled(chat, "How much was the sled?")


def test_rows_of_a_table_too_large_to_recall_come_under_their_header(opened):
    rows = "\n".join(f"| part{number} | {number}.50 |" for number in range(900))
    chat = opened(max_tokens=1500, tokenizer=str.split).conversation("c")
    chat.add(user("List the parts."), assistant(f"| Item | Price |\n| --- | --- |\n{rows}"))
    talk(chat, 5)
    found = recalled(chat, "What does part450 cost?")
    assert "| Item | Price |\n| --- | --- |\n[…]\n| part" in found
    assert "\n| part450 | 450.50 |\n" in found


def test_recall_marks_skipped_messages_and_an_attachment_that_is_gone(opened):
    image = {"type": "image_url", "image_url": {"url": "https://example.com/7.png"}}
    chat = opened(max_tokens=2000).conversation("c")
    chat.add(user([{"type": "text", "text": "The boiler's wiring."}, image]), assistant("I see the boiler."))
    talk(chat, 20)
    chat.add(user("The boiler is mended."), assistant("Good."))
    talk(chat, 50, 20)
    found = recalled(chat, "What about the boiler?")
    assert "user: The boiler's wiring.\n[image not shown]\nassistant: I see the boiler.\n" in found
    assert "\n[…]\n" in found.partition("I see the boiler.")[2].partition("The boiler is mended.")[0]


@pytest.mark.parametrize(
    "question", ["How do tides work?", "Thanks, that is great!", "Compose a poem about autumn leaves in Kyoto."]
)
def test_a_weak_match_recalls_nothing(opened, question):
    chat = opened(max_tokens=900).conversation("c")
    chat.add(user("Great, my leaves of absence from work are approved."), assistant("Good."))
    talk(chat, 30)
    chat.add(user("Hello."), assistant("Hello."))
    assert "absence" not in recalled(chat, question)
    assert "absence" in recalled(chat, "Was my absence approved?")


@pytest.mark.parametrize(
    ("failure", "line"),
    [
        ({"content": "Error: declined"}, "failed: Error: declined"),
        ({"content": "Declined.", "_native": {"langchain": {"status": "error"}}}, "failed: Declined."),
        ({"content": json.dumps({"log": prose(60), "status": "declined"})}, "returned […] status: declined […]"),
        (
            {"content": json.dumps({"log": prose(60), "error": {"message": "no funds"}})},
            "returned […] error: (message: no funds)",
        ),
        ({"content": f"Charging.\n{prose(60)}\nERROR: rolled back"}, "returned Charging. […] ERROR: rolled back […]"),
        ({"content": "Failed: 0, passed: 2"}, "returned Failed: 0, passed: 2"),
        ({"content": f"The card was declined. {prose(90)}"}, "returned The card was declined. "),
    ],
)
def test_a_call_is_never_shown_without_its_outcome(opened, failure, line):
    chat = opened(max_tokens=1500).conversation("c")
    chat.add(user("Book the cabin."), call("a", name="charge", cabin=7130), {**result("a", ""), **failure})
    chat.add(call("b", name="charge", cabin=9240), assistant("It is booked."))
    talk(chat, 40)
    context = chat.context("What was the charge for the cabin?")
    for tag in ("earlier_messages", "recalled_messages"):
        assert f'tool: charge({{"cabin": 7130}}) {line}' in section(context, tag)
        assert 'tool: charge({"cabin": 9240}) has no recorded result' in section(context, tag)


@pytest.mark.parametrize("as_json", [True, False])
def test_an_evicted_step_leaves_the_ids_and_dates_that_it_returned(opened, database, as_json):
    job = {"notes": prose(200), "job_id": "7c1e52aa-90b4", "due": "2025-06-12", "owner": "mia_li_36"}
    returned = json.dumps(job) if as_json else "\n".join(f"{key}: {value}" for key, value in job.items())
    chat = opened(database, max_tokens=1500, recall=0).conversation("c")
    chat.add(user("Start the export."), call("a", name="start"), result("a", returned), assistant("It has started."))
    [line] = [line for line in shown(talk(chat, 60)[-1]).splitlines() if line.startswith("tool: start({}) returned")]
    assert all(job[key] in line for key in ("job_id", "due", "owner"))
    assert len(line) < 300
    assert line in shown(opened(database, max_tokens=1500, recall=0).conversation("c").context())


def test_the_values_of_a_step_stay_whole_and_with_their_records(opened):
    flights = [
        {"flight": f"BA11{n}", "status": status, "log": prose(20)} for n, status in enumerate(["off", "off", "due"])
    ]
    values = ["1,234,567.89", "o'brien@example.com", "https://example.com/Mercury_(planet)?at=51.5,-0.1"]
    chat = opened(max_tokens=1500, recall=0).conversation("c")
    chat.add(user("Look."), call("a", "b"), result("a", json.dumps(flights)))
    chat.add(result("b", f"Found.\n{prose(50)} {', '.join(values)}."), assistant("Done."))
    earlier = section(talk(chat, 40)[-1], "earlier_messages")
    assert "flight, status | BA110, off | BA111, off | BA112, due" in earlier
    assert " ".join(values) in earlier
