"""What recall and the summary favour, leave out and say."""

from datetime import date, datetime, timedelta, timezone

import pytest

import unlost
from tests.unlost.memory.chats import assistant, call, prose, result, section, shown, small_talk, talk, user
from unlost.text.relative_dates import days_meant

NOW = datetime(2025, 6, 12, 9, tzinfo=timezone.utc)  # A Thursday.


@pytest.fixture
def started(opened):
    def start(*messages, at=None, **settings):
        chat = opened(**{"max_tokens": 900, "summarizer": lambda _: "They talked.", **settings}).conversation("c")
        chat.add(*messages, at=at)
        chat.add(*small_talk(30), at=NOW)
        return chat

    return start


def recalled(chat, question):
    return section(chat.context(question), "recalled_messages")


def test_the_users_words_come_before_answers_that_repeat_them(opened):
    chat = opened(max_tokens=1500, summarizer=lambda _: "They talked.").conversation("c")
    for n in range(6):
        chat.add(user(f"The boiler made noise {n}."), assistant(" ".join(f"Boiler {prose(30, i)}." for i in range(12))))
    chat.add(*small_talk(40))
    assert all(f"noise {n}" in shown(chat.context("Tell me about the boiler's history.")) for n in range(6))


def test_a_follow_up_recalls_by_the_subject_in_hand(started):
    chat = started(user("The red kayak leaked last summer."), assistant("A pity."))
    assert recalled(chat, "Which would you go for?").count("kayak") == 0
    chat.add(user("Should we rent a kayak or a canoe?"), assistant("Both float."))
    assert "leaked" in recalled(chat, "Which would you go for?")


@pytest.mark.parametrize(
    ("question", "follows"),
    [
        ("What do you recommend?", True),
        ("Which one do you think I should choose?", True),
        ("Welches würdest du nehmen?", True),
        ("¿Cuál elegirías?", True),
        ("你会选哪个？", True),
        ("What does pick do?", False),
        ("Can you recommend a dentist?", False),
    ],
)
def test_a_bare_request_for_advice_is_a_follow_up(started, question, follows):
    chat = started(user("The red kayak leaked last summer."), assistant("A pity."))
    chat.add(user("Should we rent a kayak or a canoe?"), assistant("Both float."))
    assert ("leaked" in recalled(chat, question)) == follows


def test_a_scorer_decides_what_gets_the_room_and_may_fail(started, caplog):
    said = [m for n in range(30) for m in (user(f"kayak trip {n} {prose(20, n)}"), assistant("Fine."))]
    plain = recalled(started(*said), "kayak")
    wanted = next(f"trip {n} " for n in range(8, 30) if f"trip {n} " not in plain)
    assert wanted in recalled(started(*said, scorer=lambda _, texts: [wanted in text for text in texts]), "kayak")
    assert recalled(started(*said, scorer=lambda _, texts: [1]), "kayak") == plain
    assert "scorer failed" in caplog.text


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "user policy ledger assistant"),
        ({"recall_roles": "user"}, "user"),
        ({"recall_tools": ["ledger"], "recall_roles": "user"}, "user ledger"),
        ({"recall_roles": ["tool"]}, "policy ledger"),
        ({"recall_age": timedelta(days=5)}, ""),
    ],
)
def test_recall_is_limited_by_role_tool_and_age(started, settings, expected):
    """A result is found by its own words only if its role or tool is named. A call brings its outcome in any case."""
    steps = [m for name in ("policy", "ledger") for m in (call(name, name=name), result(name, f"refund from-{name}"))]
    chat = started(
        user("refund from-user"), *steps, assistant("refund from-assistant"), at=NOW - timedelta(9), **settings
    )
    chat.archive.add("refund from-archive")
    chat.add(user("refund"), at=NOW)
    found = section(chat.context(), "recalled_messages")
    assert [line.partition("from-")[2] for line in found.splitlines() if "from-" in line] == expected.split()


@pytest.mark.parametrize(
    ("query", "days"),
    [
        ("What did I say yesterday?", [11]),
        ("the day before yesterday", [10]),
        ("Was war vorgestern?", [10]),
        ("De quoi avons-nous parlé hier ?", [11]),
        ("Was ist hier los?", []),
        ("我们昨天聊了什么", [11]),
        ("three days ago", [9]),
        ("hace 2 días", [10]),
        ("last Thursday", [5]),
        ("last week", [8, 7, 6, 5, 4, 3, 2]),
        ("на прошлой неделе", [8, 7, 6, 5, 4, 3, 2]),
        ("Book it on Monday.", []),
    ],
)
def test_relative_days(query, days):
    assert days_meant(query, NOW.date()) == [(2025, 6, day) for day in days]
    assert days_meant("last month", date(2025, 1, 31)) == [(2024, 12, 0)]


@pytest.mark.parametrize("zone", [timezone(timedelta(hours=9)), lambda user: timezone(timedelta(hours=9))])
def test_yesterday_is_the_users_yesterday(started, zone):
    chat = started(user("The gutter is loose."), assistant("Oh."), at=datetime(2025, 6, 10, 22), timezone=zone)
    chat.add(user("What did we discuss yesterday?"), at=NOW)
    assert "[2025-06-11]\nuser: The gutter is loose." in section(chat.context(), "recalled_messages")


@pytest.mark.parametrize(
    ("said", "query"),
    [
        ("Wir haben zwei Häuser an der Küste.", "Haus"),
        ("Estuvimos cantando con los vecinos.", "¿Cuándo cantamos?"),
        ("Nous avons vendu les chevaux.", "Où est le cheval ?"),
        ("Olen ostanut talon ja se on punainen.", "Mitä talossa on?"),
        ("Kitapları masaya koydum ve çıktım.", "kitap nerede"),
        ("Я купил красную машину.", "машина"),
        ("Είδα δύο γάτες.", "γάτα"),
        ("قرأت الكتاب", "كتاب"),
        ("लड़कियाँ खेल रही हैं", "लड़की"),
    ],
)
def test_inflected_words_are_found(opened, said, query):
    chat = opened().conversation("c")
    chat.add(*small_talk(2), user(said))
    assert [hit.text for hit in chat.search(query)] == [said]


@pytest.mark.parametrize("reply", ["<think>ponder</think>Tea.", "ponder\n</think>\n\nTea.", "<think>ponder"])
def test_thinking_is_no_summary(started, reply):
    summary = section(started(user("Hi"), summarizer=lambda _: reply).context("So?"), "earlier_summary")
    assert "ponder" not in summary
    assert summary.endswith("\nTea.") == reply.endswith("Tea.")


def test_memorys_words_can_be_replaced(started):
    asked = []
    wording = unlost.MemoryWording(
        summary="Resumen hasta {last}:", notes="Notas:", summarize="Resume: {summary}{messages}"
    )
    chat = started(user("Always use {words}."), wording=wording, summarizer=lambda p: asked.append(p) or "Nada.")
    prompt = shown(talk(chat, 1)[0])
    assert "<earlier_messages>\nNotas:" in prompt
    assert "<earlier_summary>\nResumen hasta 20" in prompt
    assert asked[0].startswith("Resume: ")
    assert "use {words}." in asked[0]


@pytest.mark.parametrize(
    "settings",
    [{"timezone": "Mars/Olympus"}, {"recall_age": 30}, {"recall_roles": "robot"}, {"keep_results": 0}, {"scorer": 3}],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(unlost.ConfigurationError, match=next(iter(settings))):
        unlost.Memory(**settings)
    with pytest.raises(unlost.ConfigurationError, match="handle"):
        unlost.MemoryWording(source="{seq}")
