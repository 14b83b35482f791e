import gzip
import json
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unlost import MessageError
from unlost.support.json_files import MAX_NESTING, read_records

RECORDS = [{"text": "café 你好 \u2028 \x85 😀"}, {"list": [1, {"a": "]"}]}, {}]
LINES = [json.dumps(record, ensure_ascii=False) for record in RECORDS]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


def read(folder, data):
    path = folder / "records"
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return list(read_records(path))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_ending_gives_the_same_records_and_lines(tmp_path, encoding, ending):
    data = ending.join(["", LINES[0], "  ", LINES[1], LINES[2]]).encode(encoding)
    assert read(tmp_path, data) == read(tmp_path, gzip.compress(data)) == list(zip([2, 4, 5], RECORDS, strict=True))


@given(st.lists(JSON, min_size=2, max_size=4), st.sampled_from(ENCODINGS), st.sampled_from([None, 1]))
def test_json_lines_and_arrays_round_trip(tmp_path_factory, records, encoding, indent):
    folder = tmp_path_factory.mktemp("records")
    for text in (json.dumps(records, indent=indent), "\n".join(map(json.dumps, records))):
        assert [record for _, record in read(folder, text.encode(encoding))] == records


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("\n \n", []),
        ("[ ]\n", []),
        ('\n[\n {"a":\n 1} ,\n\n 2\n]\n\n', [(3, {"a": 1}), (6, 2)]),
        ("[1, 2]\n\n[3]\n[4]", [(1, [1, 2]), (3, [3]), (4, [4])]),
        ('{\n"a": [1]\n}\n{\n}', [(1, {"a": [1]}), (4, {})]),
        ("\ufeff{}\n\ufeff{}\n\x1a", [(1, {}), (2, {})]),
    ],
)
def test_each_record_has_the_line_that_it_starts_on(tmp_path, text, expected):
    assert read(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ('{}\n\n{"a": }\n', "line 3: not valid JSON at column 7"),
        ('{}\n{"a": 1\n', "line 2: not valid JSON"),
        ('{"a": 1\n{}\n{}\n', "line 1: not valid JSON"),
        ("[\n{},\n{oops}\n]", "line 3: not valid JSON"),
        ("question,answer\n", "line 1: not valid JSON.*JSON Lines or a JSON array"),
        (b'{}\n{"a": "caf\xe9"}', "line 2: this is not UTF-8"),
        ("{}\n".encode("utf-16") + b"\x00\xd8a\x00", "not UTF-16"),
        (gzip.compress(b"{}\n" * 9, mtime=0)[:-9], "gzip data is damaged"),
        ("{}\n" + "[" * 200_000, "line 2: the record is nested more than"),
        ("{}\n" + "[" * (MAX_NESTING + 1) + "]" * (MAX_NESTING + 1), "line 2: the record is nested more than"),
        ("{}\n" + "9" * 5000, "line 2: a number has too many digits"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_fault_is_named_by_its_line(tmp_path, data, fault):
    with pytest.raises(MessageError, match=fault):
        read(tmp_path, data)


def test_many_brackets_are_not_nesting(tmp_path):
    records = ["[" * 999, {"wide": [[]] * 999}, json.loads("[" * MAX_NESTING + "]" * MAX_NESTING)]
    assert [record for _, record in read(tmp_path, "\n".join(map(json.dumps, records)))] == records


def test_json_lines_are_streamed(tmp_path):
    (tmp_path / "records").write_bytes(b"{}\n" * 2**16 + b"\xff")
    assert next(read_records(tmp_path / "records")) == (1, {})


@given(st.lists(JSON | st.floats(allow_nan=False), min_size=2, max_size=4), st.integers(1, 9))
def test_a_value_may_be_cut_anywhere_between_reads(tmp_path_factory, values, size):
    with mock.patch("unlost.support.json_files._CHUNK", size):
        for text in (json.dumps(values, indent=1), "\n".join(map(json.dumps, values))):
            assert [record for _, record in read(tmp_path_factory.mktemp("records"), text)] == values
