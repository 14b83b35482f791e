import logging
import subprocess
import sys
from contextlib import closing

import pytest

import unlost
from tests.unlost.data.stock import embed, user


@pytest.fixture
def qdrant():
    return pytest.importorskip("qdrant_client")


def passages_in(client):
    collections = client.get_collections().collections
    return sum("n" in point.payload for c in collections for point in client.scroll(c.name, limit=1000)[0])


def passages_beside(database):
    (folder,) = [*database.parent.glob("m.db.qdrant/shards/unlost_*")] or [None]
    if folder is None:
        return 0
    edge = pytest.importorskip("qdrant_edge")
    with closing(edge.EdgeShard.load(str(folder))) as shard:
        return sum("n" in point.payload for point in shard.scroll(edge.ScrollRequest(limit=99, with_payload=True))[0])


@pytest.fixture
def embedded(qdrant, tmp_path):
    """A database with three vectors in the folder beside it."""
    with unlost.Memory(tmp_path / "m.db", embedder=embed) as memory:
        memory.conversation("a").add(user("quokka one"), user("quokka two"))
        memory.conversation("b").add(user("wombat"))
        memory.reindex()
    return tmp_path / "m.db"


def test_reindex_mends_a_damaged_text_index(filled):
    def found():
        hits = [filled.conversation(name).search("fact 3 grams", limit=20) for name in ("trip", "side", "other")]
        return hits, filled.archive("ada").search("wombat")

    before, database = found(), filled._services.database
    database.write(lambda sql: sql.run("UPDATE unlost_passages SET terms = 'junk', text = 'junk'"))
    database.write(lambda sql: sql.run("DELETE FROM unlost_passages WHERE seq > 1"))
    assert found() != before
    assert filled.reindex().conversations == tuple(filled.conversations())
    assert found() == before


def test_forget_and_reindex_reach_a_given_index(database, opened, qdrant):
    client = qdrant.QdrantClient(":memory:")
    memory = opened(database, embedder=embed, qdrant=client)
    memory.conversation("a", user="ada").add(user("quokka"))
    memory.conversation("a").archive.add("a quokka fact")
    memory.conversation("b").add(user("wombat"))
    assert memory.reindex() == memory.reindex() == unlost.DataReport(("a", "b"), 2)
    assert passages_in(client) == 3
    assert not opened(database, qdrant=client).forget(conversation="a").notes
    assert passages_in(client) == 1


def test_with_no_embedder_the_default_folder_is_purged_and_dropped(embedded, opened):
    assert not opened(embedded).forget(conversation="a").notes
    assert passages_beside(embedded) == 1
    assert "dropped" in opened(embedded).reindex().notes[0]
    assert passages_beside(embedded) == 0
    with unlost.Memory(embedded, embedder=embed) as app:
        app.conversation("b").search("wombat")
    assert passages_beside(embedded) == 1


def test_a_folder_in_use_is_purged_by_its_holder(embedded):
    def elsewhere(statement):
        script = f"import sys, unlost; print(unlost.Memory(sys.argv[1], tokenizer=len).{statement})"
        return subprocess.run([sys.executable, "-c", script, embedded], capture_output=True, text=True)

    with unlost.Memory(embedded, embedder=embed) as app:
        app.conversation("b").search("wombat")
        notes = elsewhere("forget(conversation='a').notes").stdout
        assert "next searches" in notes and "Another process" in notes
        app.conversation("b").search("wombat")
        refusal = elsewhere("reindex()").stderr
        assert all(part in refusal for part in ("StorageError", "Another process", "text index is rebuilt"))
        assert app.conversation("b").search("wombat")
    assert passages_beside(embedded) == 1


@pytest.mark.parametrize(
    ("fails_on", "consequence"), [("", "Nothing was changed"), ("quokka", "text index is rebuilt")]
)
def test_a_failing_embedder_raises_without_quoting_text(embedded, opened, caplog, fails_on, consequence):
    broken = []

    def failing(texts):
        if broken or fails_on in texts[0]:
            broken.append(texts)
            raise RuntimeError(f"cannot embed {texts}")
        return embed(texts)

    caplog.set_level(logging.DEBUG)
    memory = opened(embedded, embedder=failing)
    with pytest.raises(unlost.StorageError, match=f"RuntimeError.*{consequence}") as raised:
        memory.reindex()
    assert memory.conversation("a").search("quokka")
    assert "quokka" not in str(raised.value) + caplog.text and raised.value.__suppress_context__
