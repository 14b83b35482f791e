"""Erasure reaches the copies that requests and handoffs hold, outlasts a resent history, and fails no other call."""

import re
import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest

from tests.test_stored_formats import FIXTURES, HISTORY, SETTINGS
from tests.unlost.data.stock import assistant, rows, user
from tests.unlost.data.test_forget_parts import CARD, CUT, GONE, OLD, handle_of, sound
from tests.unlost.memory.chats import small_talk
from unlost.cli.main import main


def answer(chat, question, passage):
    chat.context(question, system=f"Be brief.\n\n{passage}")
    chat.add(user(question), assistant("Here it is."))


@pytest.mark.parametrize("how", ["question", "reply", "before"])
def test_a_turns_passages_go_with_it(opened, database, tmp_path, capsys, how):
    memory = opened(database)
    chat = memory.conversation("c")
    answer(chat, "Hello.", "Welcome to the clinic.")
    answer(chat, "Show my file.", "Diagnosis ZQX-4471.")
    cut = datetime.now(timezone.utc)
    answer(chat, "When do you open?", "We open at nine.")
    handles = {"question": chat.messages()[2].handle, "reply": chat.messages()[3].handle}
    memory.forget(conversation="c", **({"before": cut} if how == "before" else {"message": handles[how]}))
    answer(chat, "And on Sunday?", "We open at nine.")
    assert "ZQX" not in rows(memory) + sound(memory, database, opened, tmp_path)
    assert ("clinic" in rows(memory)) == (how != "before")
    assert main(["inspect", database, "c", "--prompt", "1" if how == "before" else "4"]) == 0
    assert "We open at nine." in capsys.readouterr().out


def test_a_documents_passages_leave_the_requests_that_showed_them(opened):
    memory = opened()
    chat = memory.conversation("c", user="ada")
    chat.archive.add("The diagnosis is a rare quokka allergy.", name="file")
    answer(chat, "Show my file.", chat.archive.read("file").text)
    memory.forget(user="ada", document="file")
    assert "quokka" not in rows(memory)


def test_replaced_system_messages_expire_and_the_one_in_force_stays(opened, database, tmp_path):
    memory = opened(database)
    chat = memory.conversation("c")
    chat.instructions = "Diagnosis ZQX-4471."
    chat.add(user("Show my file."), assistant("Here."))
    chat.instructions = "Be brief."
    cut = datetime.now(timezone.utc)
    chat.add(user("Thanks."))
    memory.forget(before=cut)
    assert "ZQX" not in sound(memory, database, opened, tmp_path) and chat.instructions == "Be brief."


@pytest.mark.parametrize("name", ["Refund to 4111 1111 1111 1234", "refund_4111111111111234"])
@pytest.mark.parametrize("how", ["message", "before"])
def test_a_handoffs_name_goes(opened, name, how):
    memory = opened()
    chat = memory.conversation("c")
    chat.add(user(CARD), assistant("Noted."))
    chat.handoff(name)
    cut = datetime.now(timezone.utc)
    chat.add(user("Thanks."))
    memory.forget(conversation="c", **({"before": cut} if how == "before" else {"message": handle_of(chat, CARD)}))
    assert not re.search("4111 ?1111", rows(memory)) and "Thanks." in chat.context().messages[-1]["content"]
    assert how == "message" or chat.context().messages == [user("Thanks.")]


def test_a_forgotten_message_stays_out_of_every_list_that_is_resent(opened):
    memory = opened()
    chat = memory.conversation("c")
    secret = {"role": "system", "content": "The PIN is 9021."}
    said = [secret, user("Hello"), assistant("Hi."), user(CARD), assistant("Noted."), user("Bye")]
    chat.sync(said)
    memory.forget(conversation="c", message=[handle_of(chat, CARD), chat.messages()[0].handle])
    early = chat.fork(5)
    for resent in (said, said[3:], said[:4], [said[0], user("Edited"), *said[2:]]):
        chat.sync(resent)
        early.sync(resent)
    chat.reset()
    chat.sync(said)
    assert "4111 1111" not in rows(memory) and "PIN" not in rows(memory) and user(GONE) in chat.recent()


def test_a_forgotten_message_stays_out_after_an_edit_has_moved_it(opened):
    memory = opened()
    chat = memory.conversation("c")
    chat.sync([*small_talk(1), user(CARD), assistant("Noted.")])
    memory.forget(conversation="c", message=handle_of(chat, CARD))
    for later in range(4):
        chat.sync([*small_talk(3, first=10), user(CARD), assistant("Noted."), *small_talk(later, first=20)])
    assert "4111 1111" not in rows(memory) and chat.history()[6] == user(GONE)


def test_an_edit_of_a_forgotten_message_is_stored(opened):
    memory = opened()
    chat = memory.conversation("c")
    chat.sync([user("Hello"), assistant("Hi."), user(CARD), assistant("Noted.")])
    memory.forget(conversation="c", message=handle_of(chat, CARD))
    chat.sync(edited := [user("Hello"), assistant("Hi."), user("I pay cash."), assistant("Noted.")])
    assert chat.history() == edited


def test_what_was_erased_stays_so_after_a_move_to_another_database(opened, database, tmp_path):
    first, second = opened(), opened(database)
    said = {first: [user(CARD), assistant("Noted.")], second: [user("I have a quokka."), assistant("Nice.")]}
    for memory, messages in said.items():
        memory.conversation("adas-chat", user="ada").add(*messages, at=OLD)
        memory.forget(before=CUT)
    first.export(tmp_path / "all.jsonl")
    for _ in range(2):
        second.import_(tmp_path / "all.jsonl")
    assert second.conversations() == [] and not re.search("'ada'|adas-chat", rows(second))
    for messages in said.values():
        second.conversation("adas-chat").sync([*messages, user("Hello again.")])
        assert second.conversation("adas-chat").history(branches=True) == [user("Hello again.")]


def test_a_migrated_database_keeps_no_erased_word(opened, tmp_path):
    path = shutil.copy(FIXTURES / "format-2.db", tmp_path)
    memory = opened(path, **SETTINGS)
    chat = memory.conversation("c1")
    memory.forget(conversation="c1", message=chat.search("7731")[0].handle)
    assert len(chat.history()) == len(HISTORY)
    memory.close()
    assert b"locker code" not in b"".join(file.read_bytes() for file in tmp_path.iterdir())


def test_it_fails_no_call_of_a_user_who_forks_and_merges_meanwhile(opened, postgres_server, monkeypatch):
    monkeypatch.setattr("unlost.storage.database._DEADLOCK", "none")  # A retry would hide a wrong order of locks.
    memory, done = opened(postgres_server.new_url()), threading.Event()

    def chat_on():
        while not done.is_set():
            chat = memory.conversation(uuid.uuid4().hex, user="ada")
            chat.archive.add(f"A fact from {chat.id}.")
            side = chat.fork()
            side.add(user("Hello"))
            side.merge()

    with ThreadPoolExecutor() as pool:
        others = [pool.submit(chat_on) for _ in range(3)]
        try:
            for number in range(6):
                chat = memory.conversation(f"c{number}", user="ada")
                chat.add(user(CARD))
                memory.forget(conversation=chat.id, message=chat.messages()[0].handle)
        finally:
            done.set()
    assert [other.result() for other in others] == [None] * 3 and "4111 1111" not in rows(memory)
