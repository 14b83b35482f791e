import shutil
import sys
from pathlib import Path

import pytest

from unlost import ConfigurationError, CrossEncoderScorer, MissingExtraError
from unlost.placement.cross_encoder import DEFAULT_MODEL

QUERY = "How many people live in Berlin?"
TEXTS = [
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers.",
    "Berlin is well known for its museums.",
]
MODEL_CARD_SCORES = pytest.approx([8.607138, -4.320078], abs=1e-3)


@pytest.fixture(scope="module")
def weights():
    """A folder with the default model's weights and no ONNX file."""
    for module in ("onnx", "onnxruntime", "safetensors", "tokenizers"):
        pytest.importorskip(module)
    hub = pytest.importorskip("huggingface_hub")
    try:
        files = [hub.hf_hub_download(DEFAULT_MODEL, n) for n in ("config.json", "tokenizer.json", "model.safetensors")]
    except OSError:
        pytest.skip("the model hub cannot be reached")
    return [Path(file) for file in files]


@pytest.fixture(scope="module")
def scorer(weights):
    return CrossEncoderScorer(threads=1)


def test_scores_match_the_model_card(scorer):
    assert scorer(QUERY, TEXTS) == MODEL_CARD_SCORES


def test_an_answer_beyond_the_models_window_is_found(scorer):
    filler = "The weather was mild and the gardens were in bloom. " * 50
    with_answer, without = scorer(QUERY, [filler + TEXTS[0], filler])
    assert with_answer > without + 5


def test_odd_text(scorer):
    best, *rest = scorer(QUERY, [TEXTS[0], "", "\ud800\x00 [SEP]"])
    assert best > max(rest)


def test_a_folder_with_an_onnx_export(weights, tmp_path):
    from onnx import parser

    for file in weights[:2]:
        shutil.copy(file, tmp_path)
    counts_tokens = """<ir_version: 9, opset_import: ["" : 17]>
        g (int64[b, n] input_ids, int64[b, n] attention_mask) => (int64[b, 1] logits) {
            logits = ReduceSum(attention_mask)
        }"""
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes(parser.parse_model(counts_tokens).SerializeToString())
    tokens_read = CrossEncoderScorer(tmp_path)
    assert tokens_read("a", ["b", "b c d", "[SEP]"]) == [5, 7, 7]
    assert 40 < tokens_read("long query " * 500, [""])[0] <= 64
    assert 256 < tokens_read("a", ["long text " * 2000])[0] <= 512


def test_folders_that_hold_no_usable_model(weights, tmp_path):
    with pytest.raises(ConfigurationError, match=r"config\.json"):
        CrossEncoderScorer(tmp_path)
    shutil.copy(weights[1], tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "xlm-roberta"}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ConfigurationError, match="export it to ONNX"):
        CrossEncoderScorer(tmp_path)


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(MissingExtraError, match=r'pip install "unlost\[rerank\]"'):
        CrossEncoderScorer()
