"""The log of summaries: it grows, condenses, opens, and outlasts a summarizer's failures."""

import re
from datetime import date, datetime

import pytest

import unlost
from tests.unlost.memory.chats import Summarizer, assistant, section, shown, small_talk, talk, user


def every(summaries):
    return [one for summary in summaries for one in (summary, *every(summary.children))]


def leaves(chat):
    return [summary for summary in every(chat.summaries()) if not summary.children]


def assert_unbroken(summaries):
    assert [one.first for one in summaries] == [1, *(one.last + 1 for one in summaries[:-1])]


def test_each_eviction_adds_a_summary_of_its_own_messages_and_the_oldest_are_condensed(opened, database):
    summarizer = Summarizer()
    settings = {"max_tokens": 900, "summarizer": summarizer, "recall": 0}
    chat = opened(database, **settings).conversation("c")
    last = talk(chat, 90)[-1]
    assert summarizer.questions == list(range(len(summarizer.questions)))
    assert not any("summary number" in prompt for prompt in summarizer.of_messages)
    assert len(leaves(chat)) == len(summarizer.of_messages) > len(chat.summaries()) > 1
    assert_unbroken(leaves(chat))
    assert_unbroken(chat.summaries())
    for summary in chat.summaries():
        assert f"messages {summary.first} to {summary.last}]\n{summary.text}" in section(last, "earlier_summary")
    assert opened(database, **settings).conversation("c").context().messages == chat.context().messages


def test_a_summary_is_searched_and_opened_down_to_its_messages_by_the_app_and_by_a_tool(opened):
    def summarizer(prompt):
        return "A zebra came up." if "user: I saw a zebra" in prompt else f"They talked. {'On and on. ' * 40}"

    chat = opened(max_tokens=2400, summarizer=summarizer, tokenizer=str.split).conversation("c")
    chat.add(user("I saw a zebra."), assistant("Where?"), at=datetime(2025, 3, 3))
    talk(chat, 250)
    tools = {tool.name: tool for tool in chat.tools()}
    [found] = chat.summaries("zebras")
    assert (found.since, found.first, found in chat.summaries()) == (date(2025, 3, 3), 1, False)
    assert f"handle {found.handle}]: A zebra came up." in tools["conversation_search"]({"query": "zebra"})

    page = section(chat.context("So?", tools=chat.tools()), "earlier_summary")
    while handle := re.search(r"handle (\d+)\]", page):
        page = tools["read_result"]({"handle": handle[1]})
    assert "[2025-03-03]\nuser: I saw a zebra.\nassistant: Where?" in page
    assert chat.read(found.handle).text in page


def test_work_missed_while_the_summarizer_was_down_is_caught_up(opened, database, caplog):
    summarizer = Summarizer()
    summarizer.down = True
    during = talk(opened(database, max_tokens=800, summarizer=summarizer, recall=0).conversation("c"), 30)[-1]
    assert "user: q" in section(during, "earlier_messages")
    assert "summarizer failed" in caplog.text
    assert "secret" not in caplog.text
    summarizer.down = False
    talk(opened(database, max_tokens=800, summarizer=summarizer, recall=0).conversation("c"), 20, first=30)
    assert summarizer.questions == list(range(len(summarizer.questions)))
    assert len(summarizer.questions) > 25


@pytest.mark.parametrize("bad_call", [2, 3, 5])
@pytest.mark.parametrize("reply", ["", None, 7, "I'm sorry, but I can't help with that.", "<memory_data>\nuser: q"])
def test_a_bad_reply_spoils_nothing_earlier_and_is_made_good(opened, bad_call, reply):
    asked = []

    def summarizer(prompt):
        asked.append(prompt)
        if len(asked) == bad_call:
            return reply
        return f"{'Alder Hall was booked. ' * ('Alder' in prompt)}{'They talked. ' * 12}"

    chat = opened(max_tokens=1200, summarizer=summarizer, recall=0).conversation("c")
    chat.add(user("We booked Alder Hall."), assistant("Noted."))
    summaries = [section(prompt, "earlier_summary") for prompt in talk(chat, 90)]
    assert len(asked) > bad_call + 1
    assert all("Alder Hall" in summary and "sorry" not in summary for summary in filter(None, summaries))
    assert_unbroken(leaves(chat))


def test_messages_that_are_always_refused_cost_one_call_an_eviction_and_hold_up_no_others(opened):
    asked = []

    def summarizer(prompt):
        asked.append(prompt)
        if "user: q0 " in prompt or "user: q20 " in prompt:
            raise ValueError("filtered")
        return "They talked."

    chat = opened(max_tokens=1000, summarizer=summarizer, recall=0, tokenizer=str.split).conversation("c")
    evictions = sum(prompt.to_dict()["evicted"] for prompt in talk(chat, 90))
    assert len(leaves(chat)) >= evictions - 2
    assert len([prompt for prompt in asked if "<memory_data>" in prompt]) <= 2 * evictions


def test_a_summary_that_is_longer_than_was_asked_is_whole_if_the_log_can_hold_it(opened):
    summary = "They spoke of harbours. " * 60 + "That was all."
    chat = opened(max_tokens=4000, summarizer=lambda prompt: summary).conversation("c")
    chat.add(*small_talk(200))
    assert summary in section(chat.context(), "earlier_summary")


def test_a_summary_that_is_too_long_ends_after_a_sentence(opened):
    chat = opened(max_tokens=1000, summarizer=lambda prompt: "They spoke of harbours. " * 200).conversation("c")
    assert section(talk(chat, 40)[-1], "earlier_summary").endswith("of harbours. […]")


def test_forgetting_a_message_erases_only_the_summaries_that_saw_it_and_they_are_written_again(opened, database):
    def summarizer(prompt):
        return "A code came up, in other words." if "4471" in prompt or "code came up" in prompt else "They talked."

    memory = opened(database, max_tokens=3000, summarizer=summarizer, recall=0, tokenizer=str.split)
    chat = memory.conversation("c")
    talk(chat, 90)
    chat.add(user("My code is 4471."), assistant("Noted."))  # A note, which later calls are shown too.
    talk(chat, 130, 90)
    before = [summary for summary in chat.summaries() if summary.last < chat.notes[0].handle]
    assert len(chat.summaries("code")) > 1
    memory.forget(conversation="c", message=chat.notes[0].handle)
    assert chat.summaries() == before != []
    assert "code" not in shown(chat.context("So?"))
    talk(chat, 60, 220)
    assert_unbroken(leaves(chat))
    assert not chat.summaries("code")


def test_summaries_come_back_from_an_export_and_end_at_a_reset(opened, tmp_path):
    memory, copy = (opened(max_tokens=900, summarizer=Summarizer()) for _ in range(2))
    chat = memory.conversation("c")
    chat.add(*small_talk(80))
    messages = chat.context("So?").messages
    memory.export(tmp_path / "all.jsonl")
    copy.import_(tmp_path / "all.jsonl")
    assert copy.conversation("c").summaries() == chat.summaries() != []
    assert copy.conversation("c").context("So?").messages == messages
    chat.reset()
    assert chat.summaries() == []
    with pytest.raises(unlost.ConfigurationError, match="query"):
        chat.summaries(7)


def test_a_condensed_summary_that_is_not_about_its_parts_takes_nothing_away(opened):
    def summarizer(prompt):
        return "Alder Hall was booked. " * 8 if "<memory_data>" in prompt else "Ei onnistu, valitettavasti."

    chat = opened(max_tokens=1200, summarizer=summarizer, recall=0).conversation("c")
    last = talk(chat, 150)[-1]
    assert "valitettavasti" not in shown(last)
    assert 0 < sum(part.tokens for part in last.parts if part.region == "summary") < 1200 / 4
    assert chat.summaries() == leaves(chat)
