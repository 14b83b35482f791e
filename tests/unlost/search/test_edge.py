"""The embedded index on Qdrant's own engine: its files, and the processes around it."""

import random
import shutil
import struct
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

import unlost
from tests.unlost.memory.chats import Embedder, assistant, user
from unlost.search.qdrant.connection import Connection
from unlost.search.qdrant.interface import Point
from unlost.storage import passages, tapes
from unlost.storage.passages import Filter

qdrant_client = pytest.importorskip("qdrant_client")
pytest.importorskip("qdrant_edge")

ROOT = Path(__file__).parents[3]
PREAMBLE = f"""
import os, sys, unlost
sys.path.append({str(ROOT)!r})
from tests.unlost.memory.chats import Embedder, user
embedder = Embedder()
memory = unlost.Memory(sys.argv[1] or None, tokenizer=len, embedder=embedder)
chat = memory.conversation("c")
def cars():
    return sorted(hit.text for hit in chat.search("automobile", 500))
"""
needs_fork = pytest.mark.skipif(sys.platform == "win32", reason="needs fork")


def run(script, database=""):
    return subprocess.run(
        [sys.executable, "-c", PREAMBLE + script, database], capture_output=True, text=True, timeout=90
    )


def cars(chat, **only):
    return sorted(hit.text for hit in chat.search("automobile", 500, **only))


def stored_in(folder, vector):
    written = (path for path in folder.rglob("*") if path.is_file() and path.stat().st_blocks)
    return any(struct.pack(f"{len(vector)}f", *vector) in path.read_bytes() for path in written)


@pytest.fixture
def old(tmp_path):
    """A database of format 1 with its vectors in qdrant-client 1.12's local format, by Embedder(size=101)."""
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1-vectors.zip", tmp_path)
    return tmp_path / "m.db"


def test_an_index_in_the_local_format_is_carried_over_without_embedding_again(old, opened, caplog, monkeypatch):
    monkeypatch.setattr("unlost.search.qdrant.client_index._PAGE_SIZE", 3)
    embedder, folder = Embedder(size=101), str(old) + ".qdrant"
    with closing(qdrant_client.QdrantClient(path=folder)) as client:
        client.create_collection("the-apps-own", qdrant_client.models.VectorParams(size=2, distance="Dot"))
    for _ in range(2):
        with opened(old, embedder=embedder) as memory:
            assert cars(memory.conversation("a"), until=date(2025, 5, 8)) == ["Blue car."]
            assert cars(memory.conversation("a"), since=date(2025, 5, 9)) == []
            assert cars(memory.conversation("b")) == ["Green car."]
            assert [hit.text for hit in memory.archive("ada").search("vehicle")] == ["Red car."]
    assert not {"Blue car.", "Nice.", "My doctor called.", "Good.", "Red car.", "Green car."} & set(embedder.seen)
    assert "model has changed" not in caplog.text
    with closing(qdrant_client.QdrantClient(path=folder)) as client:
        assert [collection.name for collection in client.get_collections().collections] == ["the-apps-own"]


@pytest.mark.filterwarnings("ignore")
def test_an_old_index_is_left_alone_while_it_is_open_elsewhere(old, opened, caplog):
    embedder = Embedder(size=101)
    with closing(qdrant_client.QdrantClient(path=f"{old}.qdrant")), opened(old, embedder=embedder) as memory:
        assert cars(memory.conversation("b")) == [] and "Another process" in caplog.text
    assert cars(opened(old, embedder=embedder).conversation("b")) == ["Green car."]
    assert "Green car." not in embedder.seen


def test_without_the_engine_the_local_format_still_serves(old, opened, caplog, monkeypatch):
    monkeypatch.setattr("unlost.search.qdrant.connection._has_engine", lambda: False)
    embedder = Embedder(size=101)
    assert cars(opened(old, embedder=embedder).conversation("b")) == ["Green car."]
    assert "Green car." not in embedder.seen and "unlost[qdrant]" in caplog.text


def test_a_forgotten_conversations_vectors_leave_the_files(opened, tmp_path):
    vectors = {"Secret.": [0.6, 0, 0.8, 0], "Kept.": [0, 0.8, 0, 0.6]}
    memory = opened(tmp_path / "m.db", embedder=lambda texts: [vectors.get(text, [0, 0, 0, 1]) for text in texts])
    for text in vectors:
        memory.conversation(text).add(user(text))
        memory.conversation(text).search("anything")
    assert stored_in(tmp_path / "m.db.qdrant", vectors["Secret."])
    assert not memory.forget(conversation="Secret.").notes
    assert [stored_in(tmp_path / "m.db.qdrant", vector) for vector in vectors.values()] == [False, True]


def test_deleted_points_give_their_room_back_and_later_ones_are_still_overwritten(tmp_path):
    def room():
        return sum(path.stat().st_blocks for path in tmp_path.rglob("chunk_*"))

    def point(n, key, vector):
        return Point(f"{n:032x}", vector + [0.0] * 60, {"key": key})

    with closing(Connection(tmp_path)) as connection, connection.index() as index:
        index.create("c", point(0, "model", [1.0] * 4))
        index.upsert("c", [point(n, "many", [1.0] * 4) for n in range(2, 5000)], point(1, "one", [0.6, 0, 0.8, 0]))
        full = room()
        index.remove("c", ["many"], [])
        assert room() < full / 4 and stored_in(tmp_path, [0.6, 0, 0.8, 0])
        index.remove("c", [], [f"{1:032x}"])
        assert not stored_in(tmp_path, [0.6, 0, 0.8, 0])
        assert index.payloads("c", [f"{n:032x}" for n in range(3)]) == [{"key": "model"}]


def numbers_near(memory, name, query):
    tape = memory._services.database.read(lambda sql: tapes.find(sql, "conversation", name))
    return sorted(map(passages.number_of, memory._services.vectors.similar(query, [tape], Filter(), 9, catch_up=True)))


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize("while_embedding", [False, True])
def test_one_passage_is_removed_and_the_rest_are_not_embedded_again(opened, tmp_path, given, while_embedding):
    embed = Embedder()

    def embedder(texts):
        if while_embedding and "Red car." in texts:
            memory.forget(conversation="c", message=2)
        return embed(texts)

    memory = opened(
        tmp_path / "m.db", embedder=embedder, qdrant=qdrant_client.QdrantClient(":memory:") if given else None
    )
    memory.conversation("c").add(user("Blue car."), assistant("Red car."), user("Green car."))
    cars(memory.conversation("c"))
    if not while_embedding:
        assert numbers_near(memory, "c", "car") == [1, 2, 3]
        memory.forget(conversation="c", message=2)
    assert numbers_near(memory, "c", "car") == [1, 3]
    assert embed.seen.count("Blue car.") == embed.seen.count("Green car.") == 1


def test_the_engine_and_the_client_find_the_same():
    generator = random.Random(1)

    def vector():
        return [generator.gauss(0, 1) for _ in range(8)]

    def stamp():
        return 1_800_000_000_000_000 + generator.randrange(20)

    payloads = (
        {"key": generator.choice("abc"), "kind": generator.choice("xy"), "at": stamp(), "n": n} for n in range(99)
    )
    points = [Point(f"{payload['n']:032x}", vector(), payload) for payload in payloads]
    with (
        closing(Connection(None)) as embedded,
        embedded.index() as engine,
        closing(Connection(qdrant_client.QdrantClient(":memory:"))) as given,
        given.index() as client,
    ):
        for index in (engine, client):
            index.create("c", points[0])
            index.upsert("c", points[2:], points[1])
        sizes = []
        for _ in range(30):
            only = Filter(generator.choice([(), ("x",)]), *(generator.choice([None, stamp()]) for _ in range(2)))
            asked = vector(), generator.sample("abc", 2), only, 7, 0.2
            ours, theirs = ([found["n"] for found, _ in index.nearest("c", *asked)] for index in (engine, client))
            assert ours == theirs
            sizes.append(len(ours))
            gone = [generator.choice(points).id]
            for index in (engine, client):
                index.remove("c", [], gone)
        assert 7 in sizes


def test_a_killed_process_loses_no_passage_and_few_embeddings(opened, tmp_path):
    script = "for n in range(9):\n chat.add(*[user(f'car {n}-{i}') for i in range(10)]); cars()\nos._exit(3)"
    assert run(script, tmp_path / "m.db").returncode == 3
    embedder = Embedder()
    assert len(cars(opened(tmp_path / "m.db", embedder=embedder).conversation("c"))) == 90
    assert sum(text.startswith("car") for text in embedder.seen) == 20


@needs_fork
def test_after_a_fork_the_folder_goes_to_whichever_process_asks_first(opened, tmp_path):
    script = """
def child():
    if not (pid := os.fork()):
        chat.add(user("Child's car."))
        print(len(cars()), embedder.seen.count("Blue car."))
        sys.exit()
    os.waitpid(pid, 0)
chat.add(user("Blue car."))
cars()
child()
print(len(cars()), embedder.seen.count("Child's car."), flush=True)
reader, writer = os.pipe()
if not os.fork():
    os.read(reader, 1)
    print(cars(), len(chat.search("blue")))
    sys.exit()
chat.add(user("Red car."))
cars()
os.write(writer, b".")
os.wait()
print(len(cars()))
"""
    done = run(script, tmp_path / "m.db")
    assert done.stdout.splitlines() == ["2 1", "2 0", "[] 1", "3"], done.stderr
    assert done.stderr.count("Another process") == 1
    embedder = Embedder()  # The parent never closed its Memory.
    assert len(cars(opened(tmp_path / "m.db", embedder=embedder).conversation("c"))) == 3
    assert not any("car" in text for text in embedder.seen)


@needs_fork
def test_a_forked_child_has_a_temporary_index_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = """
chat.add(user("Blue car."))
cars()
if os.fork():
    os.wait()
print(cars(), embedder.seen.count("Blue car."))
"""
    done = run(script)
    assert done.stdout.splitlines() == ["['Blue car.'] 2", "['Blue car.'] 1"], done.stderr
    assert not list(tmp_path.glob("unlost-vectors-*"))


def test_closing_removes_a_temporary_index(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with unlost.Memory(embedder=Embedder()) as memory:
        memory.conversation("c").add(user("Blue car."))
        assert cars(memory.conversation("c")) and list(tmp_path.glob("unlost-vectors-*"))
    assert not list(tmp_path.glob("unlost-vectors-*"))


@pytest.mark.parametrize("file", ["segment.json", "vectors/status.dat"])
def test_a_damaged_index_does_not_fail_the_turn_and_the_advice_works(opened, tmp_path, caplog, file):
    with opened(tmp_path / "m.db", embedder=Embedder()) as memory:
        memory.conversation("c").add(user("Blue car."))
        cars(memory.conversation("c"))
    (shard,) = (tmp_path / "m.db.qdrant/shards").glob("unlost_*")
    next(shard.rglob(file)).write_bytes(b"")
    with opened(tmp_path / "m.db", embedder=Embedder()) as memory:
        assert memory.conversation("c").search("blue") and f"delete {shard}" in caplog.text
    shutil.rmtree(shard)
    assert cars(opened(tmp_path / "m.db", embedder=Embedder()).conversation("c")) == ["Blue car."]
