import logging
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


@pytest.fixture
def embedded(qdrant, tmp_path):
    """A database with three vectors in the folder beside it, and a function that opens that folder."""
    with unlost.Memory(tmp_path / "m.db", embedder=embed) as memory:
        memory.conversation("a").add(user("quokka one"), user("quokka two"))
        memory.conversation("b").add(user("wombat"))
        memory.reindex()
    return tmp_path / "m.db", lambda: closing(qdrant.QdrantClient(path=str(tmp_path / "m.db.qdrant")))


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
    path, folder = embedded
    assert not opened(path).forget(conversation="a").notes
    with folder() as client:
        assert passages_in(client) == 1
    assert "dropped" in opened(path).reindex().notes[0]
    with folder() as client:
        assert passages_in(client) == 0
    with unlost.Memory(path, embedder=embed) as app:
        app.conversation("b").search("wombat")
    with folder() as client:
        assert passages_in(client) == 1


@pytest.mark.filterwarnings("ignore")
def test_a_folder_in_use_is_purged_by_its_holder(embedded, opened, caplog):
    path, folder = embedded
    with folder() as client:
        app = opened(path, embedder=embed, qdrant=client)
        (note,) = opened(path).forget(conversation="a").notes
        assert "next searches" in note and "Another process" in note and note in caplog.text
        assert passages_in(client) == 3
        app.conversation("b").search("wombat")
        assert passages_in(client) == 1
        with pytest.raises(unlost.StorageError, match=r"Another process.*text index is rebuilt"):
            opened(path).reindex()
        assert app.conversation("b").search("wombat") and passages_in(client) == 1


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
    memory = opened(embedded[0], embedder=failing)
    with pytest.raises(unlost.StorageError, match=f"RuntimeError.*{consequence}") as raised:
        memory.reindex()
    assert memory.conversation("a").search("quokka")
    assert "quokka" not in str(raised.value) + caplog.text and raised.value.__suppress_context__
