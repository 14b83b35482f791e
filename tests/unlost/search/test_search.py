from datetime import date, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unlost
from tests.unlost.memory.chats import assistant, call, prose, result, small_talk, user
from unlost.search.pages import page_spans
from unlost.text.breaks import stretches as spans

FINDS = {
    "北京": "我下个月要去北京出差。",
    "猫": "我家的猫很胖。",
    "ラーメン": "昨日は東京でラーメンを食べました。",
    "서울": "저는 서울에서 살아요.",
    "กรุงเทพ": "ฉันอยู่ที่กรุงเทพมหานคร",
    "दिल्ली": "मैं दिल्ली में रहता हूँ।",
    "москва": "Москва далеко.",
    "cafe zurich": "Meet at the Café in Zürich.",
    "TROMSO": "We flew to Tromsø.",
    "ORD-10442": "Order ord-10442 is late.",
    "ord10443": "Order ORD-10443 is fine.",
    "retries": "Set maxRetries to four.",
    "user_id": "The user_id column is empty.",
    "ada@example.org": "Write to ada@example.org.",
    "C++": "She knows C++ well.",
    "C#": "He knows C# well.",
    "ｆｕｌｌ": "A full moon.",
    "buying": "I bought a kayak.",
    "🎉": "Party 🎉",
    "to be or not": "To be, or not to be.",
    "after": "before\0after \ud800",
}


@pytest.fixture
def chat(opened, database):
    return opened(database).conversation("c", user="ada")


def test_any_script_accent_and_identifier_is_found_as_it_was_written(chat):
    chat.add(*map(user, FINDS.values()))
    assert {query: chat.search(query, limit=1)[0].text for query in FINDS} == FINDS


def test_a_query_is_never_read_as_an_expression(chat):
    chat.add(user("a kayak"), user("a canoe"))
    for noise in ('"', "NOT", "* (", "'; --", "\\", "%", "a:* & !", "\0", "\ud800", "NEAR(", "?", "{id}", "x" * 9000):
        assert [hit.text for hit in chat.search(f"{noise} kayak {noise}")] == ["a kayak"]
    assert chat.search("") == chat.search("?!") == []


def test_a_month_is_read_in_any_letters_that_match_without_case(chat):
    chat.add(user("a kayak"), at=datetime(2024, 9, 8))
    for query in ("8 SEPTEMBER", "8 ſeptember"):
        assert [hit.text for hit in chat.search(query)] == ["a kayak"]


def test_roles_dates_and_pages(chat):
    for day in range(1, 8):
        chat.add(user(f"kayak {day}"), assistant(f"kayak reply {day}"), at=datetime(2024, 3, day, 12))
    found = chat.search("kayak", 10, roles="user", since=date(2024, 3, 2), until=date(2024, 3, 4))
    assert [(hit.text, hit.at.day) for hit in found] == [("kayak 4", 4), ("kayak 3", 3), ("kayak 2", 2)]
    noon = datetime(2024, 3, 2, 13, tzinfo=timezone(timedelta(hours=1)))
    assert [hit.text for hit in chat.search(since=noon, until=noon)] == ["kayak 2", "kayak reply 2"]
    assert len(chat.search("kayak", until="2024-03-01")) == 2
    assert chat.search("kayak", until=datetime(2024, 3, 1)) == []
    assert [hit.text for hit in chat.search(None, 2, page=2, roles=["user"])] == ["kayak 3", "kayak 4"]


def test_deep_pages_reach_every_match_once(chat):
    chat.add(*(user(f"kayak {prose(n % 9, n)} {n}") for n in range(450)))
    handles = [hit.handle for page in range(1, 7) for hit in chat.search("kayak", 90, page=page)]
    assert sorted(handles) == list(range(1, 451))


def test_a_users_conversations_and_no_others(opened, database, chat):
    memory = opened(database)
    for name, owner in (("d", "eve"), ("e", "ada"), ("f", None)):
        memory.conversation(name, user=owner).add(user(f"kayak {name}"))
    chat.add(user("kayak c"))
    assert sorted(hit.conversation for hit in chat.search("kayak", scope="user")) == ["c", "e"]
    assert [hit.conversation for hit in chat.search("kayak")] == ["c"]
    with pytest.raises(unlost.ConfigurationError, match="user="):
        memory.conversation("f").search("kayak", scope="user")


def test_tool_traffic_and_the_middle_of_long_text_are_found(chat):
    long = f"{prose(2000)} the zebra sleeps {prose(2000)} zebra"
    chat.add(*small_talk(2), call("a", city="Lisbon"), result("a", long))
    [hit] = chat.search("zebra sleeps")
    assert (hit.text, hit.role) == (long, "tool")
    assert "the zebra sleeps" in hit.excerpt
    assert len(hit.excerpt) < 1000
    assert chat.search("lisbon")[0].role == "assistant"


@pytest.mark.parametrize(
    "arguments", [{"limit": 0}, {"page": 0}, {"roles": "robot"}, {"since": "soon"}, {"scope": "all"}, {"query": 3}]
)
def test_bad_arguments_are_named(opened, arguments):
    with pytest.raises(unlost.ConfigurationError, match=next(iter(arguments))):
        opened().conversation("c").search(**arguments)


@given(st.text(st.sampled_from("ab .\n长。🎉\ud800"), max_size=400), st.integers(20, 80))
def test_chunks_and_pages_lose_nothing_and_fit(text, size):
    counter = unlost.TokenCounter()
    assert "".join(text[start:stop] for start, stop in spans(text, size)) == text
    parts = [text[start:stop] for start, stop in page_spans(text, size, counter)]
    assert "".join(parts) == text
    assert max(map(counter.text, parts)) <= size
