"""Vector search through Qdrant's real engine and client."""

import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.unlost.memory.chats import Embedder, assistant, prose, section, small_talk, talk, user
from unlost.search.qdrant.connection import server_url

qdrant_client = pytest.importorskip("qdrant_client")


def cars(chat):
    return [hit.text for hit in chat.search("automobile")]


def test_meaning_and_words_are_fused_for_search_recall_and_the_archive(opened, database):
    memory = opened(database, max_tokens=1200, embedder=Embedder(), qdrant=":memory:", summarizer=lambda _: "s")
    chat = memory.conversation("c", user="ada")
    chat.add(user("Blue car."), assistant("Nice."), *small_talk(40))
    chat.archive.add("Red car.")
    memory.conversation("d", user="eve").add(user("Green car."))
    assert cars(memory.conversation("d")) == ["Green car."]
    assert cars(chat) == [hit.text for hit in chat.search("automobile", scope="user")] == ["Blue car."]
    assert chat.search("automobile", roles="assistant") == []
    assert [hit.text for hit in chat.archive.search("vehicle")] == ["Red car."]
    assert "Blue car." in section(chat.context("Which vehicle?"), "recalled_messages")


def test_long_text_is_chunked_and_nothing_is_embedded_twice(opened, tmp_path):
    embedder = Embedder()
    with opened(tmp_path / "m.db", embedder=embedder) as memory:
        memory.conversation("c").add(user(prose(1000)), assistant("Blue car."))
        assert cars(memory.conversation("c")) == ["Blue car."]
    assert cars(opened(tmp_path / "m.db", embedder=embedder).conversation("c")) == ["Blue car."]
    assert embedder.seen.count("Blue car.") == 1
    assert max(map(len, embedder.seen)) <= 900
    assert (tmp_path / "m.db.qdrant").is_dir()


def test_an_outage_falls_back_to_words_with_one_warning_and_is_caught_up(opened, caplog):
    embedder = Embedder()
    chat = opened(embedder=embedder).conversation("c")
    embedder.down = True
    chat.add(user("Blue car."))
    assert (cars(chat), chat.search("blue")[0].text) == ([], "Blue car.")
    assert caplog.text.count("full-text index alone") == 1
    embedder.down = False
    assert cars(chat) == ["Blue car."]


@pytest.mark.parametrize("vectors", [lambda texts: [], lambda texts: [[float("nan")]] * len(texts)])
def test_bad_vectors_are_named(opened, caplog, vectors):
    chat = opened(embedder=vectors).conversation("c")
    chat.add(user("Blue car."))
    assert chat.search("blue")
    assert "one finite vector for each text" in caplog.text


@pytest.fixture
def finished_version_check():
    """qdrant-client asks for the server's version in a thread, whose warning would otherwise land in a later test."""
    yield
    for thread in threading.enumerate():
        if "check_compatibility" in thread.name:
            thread.join(timeout=30)


@pytest.mark.usefixtures("finished_version_check")
@pytest.mark.filterwarnings("ignore:Failed to obtain server version")
def test_a_server_that_is_down_does_not_fail_the_turn(opened, caplog):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        chat = opened(embedder=Embedder(), qdrant=f"http://127.0.0.1:{unused.getsockname()[1]}").conversation("c")
        chat.add(user("Blue car."))
        assert chat.search("blue")
    assert "Qdrant failed" in caplog.text


@pytest.mark.usefixtures("finished_version_check")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("address", "status", "said"),
    [
        ("localhost:{}", 403, "Qdrant failed (HTTP 403 Forbidden). Check QDRANT_API_KEY"),
        (" 127.0.0.1:{}\n", 503, "Qdrant failed (HTTP 503 Service Unavailable)"),
        ("http://127.0.0.1:{}", 429, "Qdrant failed (HTTP 429"),
    ],
)
def test_an_address_is_a_server_whose_status_is_shown(opened, caplog, tmp_path, monkeypatch, address, status, said):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("Retry-After", "1")
            self.end_headers()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("QDRANT_API_KEY", "")
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        chat = opened(embedder=Embedder(), qdrant=address.format(server.server_port)).conversation("c")
        chat.add(user("Blue car."))
        found = chat.search("blue")
        server.shutdown()
    assert found and said in caplog.text and not list(tmp_path.iterdir())


def test_addresses_are_told_from_folders():
    servers = ["localhost", "qdrant:6333", "q.example:443/prefix", "[::1]:6333", "127.0.0.1", "a1.cloud.qdrant.io"]
    folders = ["vectors", "chat.db.qdrant", "./localhost:6333", Path("localhost:6333"), "C:\\data", "C:1", "a/b:1"]
    assert [place for place in servers + folders if server_url(place)] == servers


@pytest.mark.parametrize("later", [Embedder(salt="other"), Embedder(size=300), None])
def test_a_changed_model_or_a_lost_index_is_noticed(opened, tmp_path, caplog, later):
    with opened(tmp_path / "m.db", embedder=Embedder()) as memory:
        memory.conversation("c").add(user("Blue car."))
        cars(memory.conversation("c"))
    if later is None:
        shutil.rmtree(tmp_path / "m.db.qdrant")
    assert cars(opened(tmp_path / "m.db", embedder=later or Embedder()).conversation("c")) == ["Blue car."]
    assert ("model has changed" in caplog.text) == bool(later)


def test_threads_and_memories_share_an_embedded_index(opened, tmp_path, caplog):
    memories = [opened(tmp_path / "m.db", embedder=Embedder()) for _ in range(2)]

    def work(worker):
        chat = memories[worker % 2].conversation(worker)
        for n in range(6):
            chat.add(user(f"car {worker}-{n}"))
            assert len(chat.search("automobile", 50)) == n + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert not caplog.text.count("full-text")


def test_a_second_process_degrades_to_words_and_says_why(opened, tmp_path):
    chat = opened(tmp_path / "m.db", embedder=Embedder()).conversation("c")
    chat.add(user("Blue car."))
    cars(chat)
    script = (
        "import sys, unlost; memory = unlost.Memory(sys.argv[1], tokenizer=len, embedder=lambda t: [[1.0]] * len(t)); "
        "print(memory.conversation('c').search('blue')[0].text)"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "m.db"], capture_output=True, text=True, check=True)
    assert done.stdout == "Blue car.\n"
    assert "Another process has the embedded Qdrant index" in done.stderr


async def test_a_given_client_serves_two_databases_and_an_async_embedder(opened):
    client, embed = qdrant_client.QdrantClient(":memory:"), Embedder()

    async def embedder(texts):
        return embed(texts)

    for colour in ("Blue", "Red"):
        async with opened(embedder=embedder, qdrant=client) as memory:
            await memory.conversation("c").aadd(user(f"{colour} car."))
            assert [hit.text for hit in await memory.conversation("c").asearch("automobile")] == [f"{colour} car."]
    assert len(client.get_collections().collections) == 2


def test_in_the_background_a_turn_embeds_only_its_question(opened):
    embedder = Embedder()
    memory = opened(max_tokens=800, embedder=embedder, background=True)
    chat = memory.conversation("c")
    chat.add(user("Blue car."), assistant("Nice."))
    talk(chat, 25)
    memory._services.background.drain()
    assert "Blue car." in embedder.seen
    assert "Blue car." in section(chat.context("Which vehicle?"), "recalled_messages")


def test_a_passage_that_the_embedder_refuses_does_not_stop_the_rest(opened, caplog):
    def picky(texts):
        if len(texts) > 4 or "Refused car." in texts:
            raise ValueError
        return Embedder()(texts)

    chat = opened(embedder=picky).conversation("c")
    chat.add(*small_talk(3), user("Refused car."), assistant("Blue car."))
    assert cars(chat) == cars(chat) == ["Blue car."]
    assert caplog.text.count("refuses one passage") == 1
