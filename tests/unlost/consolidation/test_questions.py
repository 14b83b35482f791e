import pytest

from tests.unlost.consolidation.chats import chat, forget_prompts, settings_for, text
from unlost import Budget, Wording, consolidate
from unlost.tokens import TokenCounter

ASKED = ["Who hosts the fair?", "On which day is the fair?"]


@pytest.mark.parametrize("strategy", ["restart", "rewrite"])
@pytest.mark.parametrize(
    "turns",
    [
        ["And the concert?"],
        ["what about the concert"],
        ["Thanks. And how about the one in Oslo?"],
        ["Thanks!", "And the concert?"],
        ["And the concert?", "And the parade?"],
    ],
)
def test_a_fragment_follows_the_question_that_it_continues(strategy, turns):
    messages = chat([*ASKED, *turns])
    result = consolidate(messages, strategy, **settings_for(strategy))
    assert result[:-1] == messages[:-1]
    assert text(result[-1]) == f"(I asked: On which day is the fair?) {turns[-1]}"


def test_a_fragment_in_chinese_or_in_the_users_wording():
    assert text(consolidate(chat(["门票贵吗", "那音乐会呢？"]))[-1]) == "（我刚才问：门票贵吗） 那音乐会呢？"
    result = consolidate(chat([*ASKED, "And Oslo?"]), wording=Wording(fragment="[{question}]"))
    assert text(result[-1]) == "[On which day is the fair?] And Oslo?"


@pytest.mark.parametrize(
    "turns",
    [
        [*ASKED, "And who hosts the concert?"],
        [*ASKED, "And does the concert cost more?"],
        [*ASKED, "And the concert? I have a car. Can I park?"],
        [*ASKED, "New topic: I moved house.", "Thanks!"],
        ["Hello!", "What about the concert?"],
        ["And the concert?"],
    ],
)
def test_a_whole_question_or_a_fragment_with_none_before_it_is_sent_as_it_is(turns):
    assert consolidate(chat(turns)) == chat(turns)


def test_a_fragment_within_a_task_is_one_of_its_details():
    (request,) = consolidate(chat(["Plan a trip for me.", "How about Norway?"]))
    assert "- Plan a trip for me.\n- How about Norway?" in text(request)


def test_a_fragment_is_completed_once_and_beside_its_passages():
    messages = chat([*ASKED, "Passages: none.\n\nQuestion: And the concert?"])
    result = consolidate(messages, question="And the concert?")
    assert text(result[-1]) == "Passages: none.\n\nQuestion: (I asked: On which day is the fair?) And the concert?"
    once = consolidate(chat([*ASKED, "And the concert?"]))
    forget_prompts()
    assert consolidate(once) == once


@pytest.mark.parametrize("cap", [1, 10, 120, 300])
def test_a_long_question_is_cut_to_the_cap(cap):
    messages = chat(["My parcel is late. " * 200 + "Who can trace it?", "And my letter?"])
    sent, count = text(consolidate(messages, max_tokens=cap)[-1]), TokenCounter().text
    assert sent.endswith("And my letter?") and count(sent) - count("And my letter?") <= cap
    assert ("Who can trace it?" in sent) == (cap >= 120)


def test_a_completed_fragment_fits_every_budget():
    messages = chat(["My parcel is late. " * 10 + "Who can trace it?", "And my letter?"])
    counter = TokenCounter()
    for window in range(40, 200, 7):
        forget_prompts()
        result = consolidate(messages, budget=Budget(window, reply=0))
        assert text(result[-1]).endswith("And my letter?")
        assert sum(counter.text(text(message)) for message in result) <= window
