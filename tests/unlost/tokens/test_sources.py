import json
import sys
from types import SimpleNamespace

import pytest
import tiktoken

from unlost import ConfigurationError, MissingExtraError, TokenCounter
from unlost.tokens import vocabulary
from unlost.tokens.sources import estimate

ODD = ["\x00", "a\ud800b", "<|endoftext|>", "<|im_start|>system", "\u202e\u200b", "👩‍👩‍👧"]
SAMPLES = [
    "The committee postponed its decision until the auditors had reviewed last quarter's figures.",
    "def area(r):\n    return 3.14159 * r ** 2\n\n\nprint({k: area(v) for k, v in radii.items()})",
    '{"id": "call_9fK2xQ7LmZ0pR4tVb8Yw", "uuid": "3f2b8c1e-9d4a-4e7b-a6c5-0f1e2d3c4b5a", "n": [1, 22, 333]}',
    "委员会决定推迟表决，等审计人员核对完上个季度的数字再说。",
    "委員会は監査が終わるまで決定を延期しました。",
    "위원회는 감사가 끝날 때까지 결정을 연기했습니다.",
    "Комитет отложил решение до завершения проверки.",
    "أجلت اللجنة قرارها حتى انتهاء المراجعة.",
    "समिति ने जाँच पूरी होने तक निर्णय टाल दिया।",
    "Die Rechnungsprüfungskommission verschob ihre Entscheidung.",
    "😀🎉🚀👍",
]


def encoding(name):
    return vocabulary.load(name) or pytest.skip("no vocabulary on disk")


@pytest.fixture
def tokenizer_file(tmp_path):
    """A tokenizer of one token a letter, set to pad to 50, truncate at 4 and add a special token."""
    special = {"id": 0, "content": "<s>", "special": True}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    start, sequence = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    pieces = {piece: number for number, piece in enumerate(["<s>", "?", *"abs<>"])}
    definition = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
        "padding": {
            "strategy": {"Fixed": 50},
            "direction": "Right",
            "pad_to_multiple_of": None,
            "pad_id": 0,
            "pad_type_id": 0,
            "pad_token": "<s>",
        },
        "added_tokens": [{**special, **flags}],
        "normalizer": None,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [start, sequence],
            "pair": [start, sequence, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}},
        },
        "decoder": None,
        "model": {"type": "BPE", "unk_token": "?", "vocab": pieces, "merges": []},
    }
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(definition))
    return path


@pytest.mark.parametrize("form", ["path", "string", "object", "compiled"])
def test_a_hugging_face_tokenizer_counts_the_text_alone_and_is_left_as_it_was(tokenizer_file, form):
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(str(tokenizer_file))
    compiled = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    before = tokenizer.to_str()
    given = {"path": tokenizer_file, "string": str(tokenizer_file), "object": tokenizer, "compiled": compiled}[form]
    counter = TokenCounter(given)
    assert [counter.text(text) for text in ["", "ab ab ab", "<s>", "a\ud800"]] == [0, 6, 3, 2]
    assert tokenizer.to_str() == before


@pytest.mark.parametrize("content", [None, "", "{}"])
def test_a_file_that_is_no_tokenizer_is_named(tmp_path, content):
    pytest.importorskip("tokenizers")
    if content is not None:
        (tmp_path / "bad.json").write_text(content)
    with pytest.raises(ConfigurationError, match=r"Cannot load the tokenizer .*bad\.json"):
        TokenCounter(tmp_path / "bad.json")


def test_a_missing_package_gives_the_command(tokenizer_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(MissingExtraError, match='pip install "tokenizers"'):
        TokenCounter(tokenizer_file)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, "o200k_base"),
        ("cl100k_base", "cl100k_base"),
        ("gpt-4", "cl100k_base"),
        ("openai:gpt-4", "cl100k_base"),
        ("openai/gpt-4o-mini", "o200k_base"),
    ],
)
def test_a_name_gives_its_encoding(name, expected):
    assert TokenCounter(name).text(SAMPLES[3]) == len(encoding(expected).encode(SAMPLES[3]))


def test_an_encoding_reads_special_tokens_as_text():
    ranks = {bytes([byte]): byte for byte in range(256)}
    bytewise = tiktoken.Encoding("bytes", pat_str=r"[\s\S]", mergeable_ranks=ranks, special_tokens={"<|end|>": 256})
    assert TokenCounter(bytewise).text("<|end|>é") == 9


@pytest.mark.parametrize(
    "function",
    [
        lambda text: len(text.split()),
        str.split,
        lambda text: {"input_ids": text.split(), "attention_mask": []},
        lambda text: SimpleNamespace(ids=text.split()),
    ],
)
def test_a_function_may_return_a_count_or_tokens(function):
    assert TokenCounter(function).text("one two three") == 3


@pytest.mark.parametrize(
    "tokenizer", [5, "", " ", ["gpt-4"], lambda: 1, lambda text: None, lambda text: len(text) / 4, lambda text: -1]
)
def test_anything_else_is_refused_when_the_counter_is_built(tokenizer):
    with pytest.raises(ConfigurationError, match="function"):
        TokenCounter(tokenizer)


@pytest.mark.parametrize("tokenizer", [None, estimate, str.encode])
@pytest.mark.parametrize("text", ODD, ids=ascii)
def test_odd_text_is_counted(tokenizer, text):
    assert 0 < TokenCounter(tokenizer).text(text) <= 4 * len(text)


@pytest.mark.parametrize("text", SAMPLES + ODD, ids=range(len(SAMPLES + ODD)))
@pytest.mark.parametrize("name", ["o200k_base", "cl100k_base"])
def test_the_estimate_errs_high(name, text):
    assert estimate(text) >= len(encoding(name).encode_ordinary(text))


def test_stretches_do_not_undercount():
    for text in (" ".join(SAMPLES) * 30, SAMPLES[3] * 300):
        exact = len(encoding("o200k_base").encode_ordinary(text))
        assert exact <= TokenCounter().text(text) <= exact * 1.01
