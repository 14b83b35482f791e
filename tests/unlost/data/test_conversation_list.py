from datetime import datetime, timezone

import pytest

import unlost
from tests.unlost.data.stock import assistant, user
from unlost import ConversationInfo


def day(number):
    return datetime(2024, 5, number, tzinfo=timezone.utc)


def test_a_users_conversations_are_listed_by_their_last_message_in_pages(opened, database):
    memory = opened(database)
    memory.conversation("empty", user="ada")
    memory.conversation("a", user="ada").add(user("Plan\n a  trip. " + "x" * 200), assistant("Where?"), at=day(1))
    memory.conversation("b", user="ada").add(user("4111"), assistant("Noted."), user("Book it."), at=day(2))
    memory.conversation("bobs", user="bob").add(user("Mine."), at=day(9))
    memory.conversation("a").add(user("Oslo."), at=day(3))
    memory.archive("ada").add("Not a conversation.")
    memory.forget(conversation="b", message=1)
    assert memory.list_conversations("ada", limit=2) == [
        ConversationInfo("a", "ada", "Plan a trip. " + "x" * 87, 3, day(3)),
        ConversationInfo("b", "ada", "Book it.", 3, day(2)),
    ]
    assert memory.list_conversations("ada", limit=2, page=2) == [ConversationInfo("empty", "ada", "", 0, None)]
    assert memory.list_conversations("ada", page=10**12) == memory.list_conversations("nobody") == []
    assert [row.id for row in memory.list_conversations()] == ["bobs", "a", "b", "empty"]


def test_messages_come_in_pages_with_times_and_handles(opened, database):
    chat = opened(database).conversation("c")
    assert chat.messages() == []
    for number in range(1, 4):
        chat.add(user(f"q{number}"), assistant(f"a{number}"), at=day(number))
    chat.sync([*chat.history()[:-1], assistant("edited")])
    pages = [chat.messages(limit=4, page=page) for page in (1, 2, 3)]
    assert [one.message for page in pages for one in page] == chat.history()
    assert [(one.at, chat.read(one.handle).text) for one in pages[0][1:3]] == [(day(1), "a1"), (day(2), "q2")]
    assert chat.messages(limit=2, newest_first=True) == pages[1][::-1]
    with pytest.raises(unlost.ConfigurationError, match="page is 0"):
        chat.messages(page=0)
