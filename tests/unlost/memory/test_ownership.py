"""A conversation belongs to the first user who is named on it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import unlost
from tests.unlost.memory.chats import assistant, user


def test_all_that_a_guest_stored_becomes_the_users(opened, database):
    memory, other = opened(database), opened(database)
    guest = other.conversation("c")
    guest.add(user("My locker is 7731."), assistant("Noted."))
    guest.archive.add("The boiler is serviced in October.", name="house")
    guest.archive.add("The guest's notes.", name="notes")
    guest.fork(id="side").add(user("And the quokka?"))
    assert guest.search("locker")
    memory.archive("ada").add("Ada's notes.", name="notes")

    memory.conversation("side", user="ada")
    elsewhere = memory.conversation("new", user="ada")
    assert memory.conversations("ada") == ["c", "side", "new"]
    assert {hit.conversation for hit in elsewhere.search("locker", scope="user")} == {"c"}
    assert guest.search("locker") and guest.archive.search("boiler")
    assert guest.archive.read("notes").text == "Ada's notes."
    memory.forget(conversation="c")
    assert memory.archive("ada").names() == ["notes"]


def test_of_users_who_come_at_once_one_gets_it(opened, database):
    memories = {name: opened(database) for name in ("ada", "bob", "eve")}
    memories["ada"].conversation("c").add(user("Hi"))

    def try_to_open(name):
        try:
            return memories[name].conversation("c", user=name).user
        except unlost.ConfigurationError:
            return None

    with ThreadPoolExecutor() as pool:
        winners = list(filter(None, pool.map(try_to_open, memories)))
    assert winners == [memories["ada"].conversation("c").user]


@pytest.mark.parametrize("adapter", ["langchain_unlost", "llama_index_unlost"])
def test_a_guests_tools_stop_working_once_the_conversation_has_a_user(opened, adapter):
    pytest.importorskip({"langchain_unlost": "langchain_core", "llama_index_unlost": "llama_index.core"}[adapter])
    memory = opened()
    tools = __import__(adapter).memory_tools(memory.conversation("c"))
    memory.conversation("c", user="ada").add(user("My locker is 7731."), assistant("Noted."))
    search = next(tool for tool in tools if getattr(tool.metadata or tool, "name", "") == "conversation_search")
    found = search.invoke({"query": "locker"}) if adapter == "langchain_unlost" else search(query="locker")
    assert "7731" not in str(found) and "belongs to a user" in str(found)
