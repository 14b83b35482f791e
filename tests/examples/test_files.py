import importlib
import io
import sys

import pytest

TEXT = "The café’s refund is 14 €.\n\nAsk Zoë – she knows."


@pytest.fixture
def files():
    return importlib.import_module("support.files")


@pytest.fixture
def piped(monkeypatch):
    pytest.importorskip("openai")

    def read(data):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return list(importlib.import_module("support.command").questions())

    return read


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_reads_utf_8_with_any_line_ending(files, piped, tmp_path, encoding, ending):
    data = (TEXT + "\n").replace("\n", ending).encode(encoding)
    (tmp_path / "A.TXT").write_bytes(data)
    assert files.read_folder(tmp_path) == {"A.TXT": TEXT}
    assert piped(data) == TEXT.split("\n\n")


@pytest.mark.parametrize("data", [TEXT.encode("utf-16"), "Plain.".encode("utf-16-le"), TEXT.encode("cp1252")])
def test_another_encoding_is_refused_and_never_misread(files, piped, tmp_path, data):
    (path := tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(SystemExit, match=r"a\.txt .* Save it as UTF-8"):
        files.read_file(path)
    with pytest.raises(SystemExit, match="not UTF-8"):
        piped(data)


def test_what_is_not_text_is_reported_and_left_out(files, tmp_path, capsys):
    contents = {"good.md": b"Fine.", "empty.txt": b" \n", "scan.txt": bytes(range(256)) * 4, "._good.md": b"\0\5"}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    assert files.read_folder(tmp_path) == {"good.md": "Fine."}
    complaints = capsys.readouterr().err
    assert "empty.txt is empty" in complaints and "scan.txt is not UTF-8 text" in complaints


@pytest.mark.parametrize(("name", "complaint"), [("missing", "does not exist"), (".", "holds no text")])
def test_a_folder_without_text_is_refused(files, tmp_path, name, complaint):
    with pytest.raises(SystemExit, match=complaint):
        files.read_folder(tmp_path / name)
