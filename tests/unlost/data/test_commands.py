import io
import logging
import socket
import subprocess
import sys

import pytest

from tests.unlost.data.stock import user, write
from unlost.cli.main import main


@pytest.fixture
def unlost_(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments, typed=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        status = main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return run


def test_the_four_commands(unlost_, database, backup, tmp_path):
    status, said = unlost_("import", database, backup)
    assert status == 0 and "in 7 conversations." in said
    assert "Imported 0 messages" in unlost_("import", database, backup)[1]
    assert unlost_("export", database, "out.jsonl") == (0, said.replace("Imported", "Exported"))
    assert (tmp_path / "out.jsonl").read_bytes() == backup.read_bytes()
    assert unlost_("reindex", database) == (0, said.replace("Imported", "Indexed"))
    assert "Erased 2 messages in 2 conversations" in unlost_("forget", database, "--user", "bob", "--yes")[1]
    status, said = unlost_("export", database, "bob.jsonl", "--user", "bob")
    assert status == 1 and "Nothing is stored for the user 'bob'" in said


@pytest.mark.parametrize(("typed", "status"), [("", 1), ("\n", 1), ("no\n", 1), ("Yes\n", 0)])
def test_forget_asks_first(unlost_, opened, tmp_path, typed, status):
    unlost_("import", "m.db", write(tmp_path / "log", [user("hi")]), "--conversation", "c", "--user", "ada")
    returned, said = unlost_("forget", "m.db", "--conversation", "c", typed=typed)
    assert returned == status and "Erase 'c' (1 message in 1 conversation)" in said
    assert opened("m.db").conversations("ada") == ["c"] * status


@pytest.mark.parametrize(
    "arguments", [("export", "out"), ("forget", "--user", "u", "--yes"), ("reindex",), ("import", "absent.jsonl")]
)
def test_a_slip_creates_nothing(unlost_, database, tmp_path, arguments):
    status, said = unlost_(arguments[0], database, *arguments[1:])
    assert status == 1 and said.count("\n") == 1
    assert list(tmp_path.iterdir()) == []
    assert unlost_("export", database, "out")[0] == 1


def test_reindex_takes_an_embedder_and_forget_takes_its_folder(unlost_, tmp_path):
    pytest.importorskip("qdrant_client")
    (tmp_path / "app_of_mine.py").write_text("def embed(texts):\n    return [[1.0, len(t)] for t in texts]\n")
    unlost_("import", "m.db", write(tmp_path / "c", [user("hi")]))
    for name in ("app_of_mine", "app_of_mine:absent", "absent_app:embed"):
        status, said = unlost_("reindex", "m.db", "--embedder", name)
        assert status == 1 and "embedder" in said
    assert unlost_("reindex", "m.db", "--embedder", "app_of_mine:embed", "--qdrant", "vectors")[0] == 0
    status, said = unlost_("forget", "m.db", "--conversation", "c", "--yes", "--qdrant", "vectros")
    assert status == 1 and "no Qdrant index" in said and not (tmp_path / "vectros").exists()
    said = unlost_("forget", "m.db", "--conversation", "c", "--yes", "--qdrant", "vectors")[1]
    assert said == "Erased 1 message in 1 conversation ('c').\n"


def test_no_output_or_log_holds_the_password_or_a_message(unlost_, postgres_server, backup, caplog):
    caplog.set_level(logging.DEBUG)
    url = postgres_server.new_url().replace("unlost@", "unlost:hunter2@")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = f"postgresql://unlost:hunter2@127.0.0.1:{deaf.getsockname()[1]}/db"
        runs = [
            unlost_(command[0], place, *command[1:], typed="y\n")
            for place in (url, down)
            for command in (("import", backup), ("export", "out"), ("reindex",), ("forget", "--user", "ada"))
        ]
    runs += [unlost_("import", backup, url), unlost_("export", url, url)]
    assert [status for status, _ in runs] == [0] * 4 + [1] * 6
    assert not any(secret in repr(runs) + caplog.text for secret in ("hunter2", "quokka"))


def test_an_app_does_not_bring_back_what_another_process_forgot(opened, backup, tmp_path):
    app = opened(tmp_path / "m.db", max_tokens=400)
    app.import_(backup)
    chats = [app.conversation(name, user="ada") for name in ("trip", "work")]
    assert all("quokka" in repr(chat.context("hello").messages) for chat in chats)
    command = [sys.executable, "-m", "unlost", "forget", tmp_path / "m.db", "--conversation", "trip", "--yes"]
    subprocess.run(command, check=True, capture_output=True)
    assert not any("quokka" in repr(chat.context("hello").messages) for chat in chats)
