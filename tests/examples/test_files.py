import importlib
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

WESTERN = "The café’s refund is 14 €.\n\nAsk Zoë – she knows."
CHINESE = "退款在收到退货后十四天内支付。\n\n寄往挪威的包裹走海运，通常需要三个星期才能到达。"
RUSSIAN = "Возврат денег производится в течение двух недель.\n\nПосылки идут морем, обычно три недели."
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.fixture
def files():
    return importlib.import_module("support.files")


def piped(files, data):
    return list(files.read_lines(io.BufferedReader(io.BytesIO(data))))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_reads_a_file_or_a_pipe_however_it_was_saved(files, tmp_path, encoding, ending):
    data = (WESTERN + "\n").replace("\n", ending).encode(encoding)
    (tmp_path / "A.TXT").write_bytes(data)
    assert files.read_folder(tmp_path) == {"A.TXT": WESTERN}
    assert piped(files, data) == WESTERN.split("\n")


@pytest.mark.parametrize(("text", "encoding"), [(CHINESE, "gb18030"), (RUSSIAN, "cp1251"), (WESTERN, "cp1252")])
def test_a_guessed_encoding_is_reported(files, tmp_path, capsys, text, encoding):
    (path := tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert files.read_file(path) == text
    assert f"a.txt is read as {encoding}" in capsys.readouterr().err


@pytest.mark.parametrize("text", [WESTERN, RUSSIAN])
def test_zero_bytes_tell_utf_16_from_padding(files, tmp_path, text):
    for data in (text.encode("utf-16-le"), text.encode("utf-16-be"), text.replace(".", ".\0", 1).encode()):
        (path := tmp_path / "a.txt").write_bytes(data)
        assert files.read_file(path) == text


@given(st.text(st.characters(categories=["L", "N"]), min_size=1), st.sampled_from(["utf-8", "utf-16", "utf-32"]))
def test_any_unicode_line_comes_through(files, text, encoding):
    assert piped(files, text.encode(encoding)) == [unicodedata.normalize("NFC", text)]


def test_what_is_not_text_is_reported_and_left_out(files, tmp_path, capsys):
    contents = {"good.md": b"Fine.", "empty.txt": b" \n", "scan.txt": bytes(range(256)) * 4, "._good.md": b"\0\5"}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    assert files.read_folder(tmp_path) == {"good.md": "Fine."}
    complaints = capsys.readouterr().err
    assert "empty.txt is empty" in complaints and "scan.txt is not plain text" in complaints


@pytest.mark.parametrize(("name", "complaint"), [("missing", "does not exist"), (".", "holds no text")])
def test_a_folder_without_text_is_refused(files, tmp_path, name, complaint):
    with pytest.raises(SystemExit, match=complaint):
        files.read_folder(tmp_path / name)
