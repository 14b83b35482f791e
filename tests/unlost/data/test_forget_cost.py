"""On SQLite, erasing writes in proportion to what it erases, and still leaves no text on disk."""

import random
import re
import stat
import sys
from datetime import date
from pathlib import Path

import pytest

from tests.unlost.data.stock import embed, user
from tests.unlost.data.test_forget import on_disk
from unlost.storage import secure_delete

IO = Path("/proc/self/io")


def bytes_written_by(call):
    def so_far():
        return int(re.search(r"wchar: (\d+)", IO.read_text())[1])

    start = so_far()
    call()
    return so_far() - start


def crowd(memory, users):
    """Indexed conversations of words that are all different, which makes the largest index."""
    chance = random.Random(0)
    for name in users:
        chat = memory.conversation(name, user=name)
        chat.add(*[user(" ".join(chance.randbytes(4).hex() for _ in range(60))) for _ in range(60)])
        chat.search("anything")


@pytest.mark.skipif(not IO.exists(), reason="needs Linux's count of written bytes")
def test_one_message_costs_little_and_nothing_costs_nothing(opened, tmp_path):
    memory = opened(tmp_path / "m.db", tokenizer=len)
    crowd(memory, map(str, range(30)))
    chat = memory.conversation("c", user="ada")
    chat.add({"role": "system", "content": "Be brief."}, at=date(2020, 1, 1))
    chat.add(user("My locker is quokka."))
    (hit,) = chat.search("locker")
    size = (tmp_path / "m.db").stat().st_size
    assert bytes_written_by(lambda: memory.forget(before=date(2021, 1, 1))) == 0
    memory.forget(user="0")  # This empties the log of what came before.
    assert bytes_written_by(lambda: memory.forget(conversation="c", message=hit.handle)) < size / 20
    assert b"quokka" not in on_disk(tmp_path)


def test_the_file_gives_back_the_room_of_much_that_was_erased(opened, tmp_path):
    memory = opened(tmp_path / "m.db", tokenizer=len)
    crowd(memory, map(str, range(12)))
    memory.conversation("kept").add(user("A wombat digs."))
    memory.forget(user="0")
    full = (tmp_path / "m.db").stat().st_size
    for name in range(1, 12):
        memory.forget(user=str(name))
    assert (tmp_path / "m.db").stat().st_size < full / 3
    assert memory.conversation("kept").search("wombat")


@pytest.mark.parametrize("wasted_share", [secure_delete._WASTED_SHARE, 100], ids=["compacting", "never compacting"])
def test_no_copy_stays_however_writes_and_erasures_mix(opened, tmp_path, monkeypatch, wasted_share):
    monkeypatch.setattr(secure_delete, "_WASTED_SHARE", wasted_share)
    memory, chance, erased = opened(tmp_path / "m.db", tokenizer=len), random.Random(1), set()
    for step in range(500):
        chat = memory.conversation(chance.choice("abcdef"))
        chat.add(user(f"zq{step}x " * chance.choice([1, 5, 30, 60, 700])))
        chat.search("anything")
        if chance.random() < 0.15:
            stored = chat.messages(limit=1000)
            if chance.random() < 0.2:
                memory.forget(conversation=chat.id)
            else:
                stored = [chance.choice(stored)]
                memory.forget(conversation=chat.id, message=stored[0].handle)
            erased |= {one.message["content"].split()[0].encode() for one in stored}
    memory.close()
    found = set(re.findall(rb"zq\d+x", on_disk(tmp_path)))
    assert len(erased) > 100 and len(found) > 20 and not found & erased


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_a_new_database_is_its_owners_alone_and_an_old_one_keeps_its_rights(opened, tmp_path):
    memory = opened(tmp_path / "m.db")
    memory.conversation("c").add(user("Hi"))
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["m.db", "m.db-wal", "m.db-shm"], 0o600)
    (tmp_path / "m.db").chmod(0o660)
    opened(tmp_path / "m.db")
    assert stat.S_IMODE((tmp_path / "m.db").stat().st_mode) == 0o660


def test_new_vectors_are_their_owners_alone(opened, tmp_path):
    pytest.importorskip("qdrant_edge")
    chat = opened(tmp_path / "m.db", embedder=embed).conversation("c")
    chat.add(user("A wombat digs."))
    assert chat.search("wombat")
    assert stat.S_IMODE((tmp_path / "m.db.qdrant" / "shards").stat().st_mode) == 0o700
