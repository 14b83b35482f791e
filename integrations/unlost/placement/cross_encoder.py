"""A scorer that reads the query and a passage together. It runs on ONNX Runtime, without PyTorch."""

import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from unlost.errors import ConfigurationError, MissingExtraError, needs
from unlost.placement.bert_onnx import graph_from_weights
from unlost.support.settings import Settings
from unlost.text.quoting import encodable

DEFAULT_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
_MAX_WINDOW_TOKENS = 512
_MAX_QUERY_TOKENS = 64
"""These models learn from short queries, and give every text a high score for a long one."""
_OVERLAP = 0.15
"""The share of its length by which each window of a long text overlaps its neighbours."""
_ONNX_FILES = ("onnx/model.onnx", "model.onnx")


class _Arguments(Settings, title="CrossEncoderScorer"):
    model: str = Field(min_length=1)
    threads: int | None = Field(gt=0)


class CrossEncoderScorer:
    """Scores passages for a query with a cross-encoder, a small model that reads the two texts together.

    Pass it as `scorer=` to `HeadTailReranker`, `HeadTailPostprocessor` or `Memory`. It needs the `rerank` extra, and
    runs on the CPU with ONNX Runtime. The model is loaded when you build the scorer, and is downloaded first if it is
    not in Hugging Face's cache.

    Call it with a query and a list of texts to get one score for each text. A higher score is a better match. The
    scores are logits, which run from about -11 to 11 for the default model. A text of more than 512 tokens gets the
    score of its best part. A query of more than 64 tokens is cut down to its start and its end, and scores poorly.

    Args:
        model: The name of a model on the Hugging Face Hub, or the path of a model's folder. The model must have
            `config.json`, `tokenizer.json`, and one of `onnx/model.onnx`, `model.onnx` and a BERT `model.safetensors`.
            The default model reads English.
        threads: How many threads one call may use. `None` gives one thread for each core.

    Raises:
        MissingExtraError: The `rerank` extra is not installed.
        ConfigurationError: The model cannot be downloaded or loaded, or is not a cross-encoder.

    <!-- not run: downloads a model -->
    ```python
    import unlost

    scorer = unlost.CrossEncoderScorer()
    scores = scorer("How long is the refund window?", ["The refund window is 14 days.", "Parcels travel by sea."])
    print([round(score) for score in scores])  # [10, -11]
    ```

    Build the scorer when your app starts, so that a model which cannot be loaded fails there and not in a turn:

    ```python
    from pathlib import Path

    import unlost

    Path("empty-folder").mkdir()
    try:
        scorer = unlost.CrossEncoderScorer(Path("empty-folder"))
    except (unlost.ConfigurationError, unlost.MissingExtraError):
        scorer = None  # The reranker then keeps the retriever's ranking.
    print(scorer)
    ```

    ```output
    None
    ```
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL, *, threads: int | None = None) -> None:
        if isinstance(model, os.PathLike):
            model = os.fspath(model)
        self._arguments = _Arguments(model=model, threads=threads)
        with needs("CrossEncoderScorer", extra="rerank"):
            import onnxruntime
            from tokenizers import Tokenizer
        name = self._arguments.model
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = self._arguments.threads or 0
        try:
            config = json.loads(Path(_fetch(name, "config.json")).read_bytes())
            self._encode = _pair_encoder(Tokenizer.from_file(_fetch(name, "tokenizer.json")))
            self._window = min(_MAX_WINDOW_TOKENS, int(config.get("max_position_embeddings", _MAX_WINDOW_TOKENS)))
            self._session = onnxruntime.InferenceSession(_graph(name, config), settings, ["CPUExecutionProvider"])
            self._inputs = [given.name for given in self._session.get_inputs()]
            self("A trial.", ["A trial."])  # A model of another kind fails here, and not in a turn.
        except MissingExtraError:
            raise
        except Exception as error:  # Each of these libraries raises exceptions of its own.
            raise ConfigurationError(
                f"Cannot load the cross-encoder {name!r} ({error!s:.300}). Pass a Hub name or a folder that has "
                "config.json, tokenizer.json, and onnx/model.onnx or a BERT model.safetensors."
            ) from error

    def __call__(self, query: str, texts: Sequence[str]) -> list[float]:
        """Returns one score for each text. A text that is too long for the model gets the score of its best part."""
        query = encodable(query)
        while len(query) > _MAX_QUERY_TOKENS and len(self._encode(query, "").ids) > min(
            _MAX_QUERY_TOKENS, self._window // 2
        ):
            # The question is at one end of a long query, more often the last.
            query = f"{query[: len(query) // 4]} {query[-(len(query) // 2) :]}"
        return [max(map(self._score, self._windows(query, encodable(text)))) for text in texts]

    def __repr__(self) -> str:
        return f"CrossEncoderScorer({self._arguments.model!r})"

    def __deepcopy__(self, memo: object) -> "CrossEncoderScorer":
        return self  # The frameworks copy the objects that hold a scorer, and a scorer never changes.

    def _windows(self, query: str, text: str) -> Iterator[Any]:
        """Encodes the query with the text. A text that is too long is split into overlapping windows."""
        encoding = self._encode(query, text)
        if len(encoding.ids) <= self._window or len(text) < 2:
            yield encoding
            return
        parts = math.ceil(len(encoding.ids) * (1 + _OVERLAP) / self._window)
        step = len(text) / parts
        for part in range(parts):
            start = max(0.0, (part - _OVERLAP / 2) * step)
            end = (part + 1 + _OVERLAP / 2) * step
            yield from self._windows(query, text[round(start) : round(end)])

    def _score(self, encoding: Any) -> float:
        given = {
            "input_ids": encoding.ids,
            "token_type_ids": encoding.type_ids,
            "attention_mask": encoding.attention_mask,
        }
        logits = self._session.run(None, {name: [given[name]] for name in self._inputs})[0][0]
        if logits.shape not in ((1,), (2,)):
            raise ConfigurationError("it does not give one relevance score for a pair of texts")
        if len(logits) == 1:
            return float(logits[0])
        irrelevant, relevant = logits
        return float(relevant - irrelevant)


def _fetch(model: str, file: str) -> str:
    """Returns the path of one of the model's files, and downloads the file if need be."""
    if os.path.isdir(model):
        return str(Path(model, file).resolve(strict=True))
    with needs("CrossEncoderScorer", extra="rerank"):
        from huggingface_hub import hf_hub_download
    return str(hf_hub_download(model, file))


def _graph(model: str, config: dict[str, Any]) -> str | bytes:
    """Returns the path of the model's ONNX file. If it has none, this builds a graph from its weights."""
    for file in _ONNX_FILES:
        try:
            return _fetch(model, file)
        except MissingExtraError:
            raise
        except Exception:  # A hub, a mirror and an offline cache each report a missing file differently.
            continue
    return graph_from_weights(config, _fetch(model, "model.safetensors"))


def _pair_encoder(tokenizer: Any) -> Callable[[str, str], Any]:
    """Encodes with no padding or truncation, and reads a "[SEP]" in the text as text."""
    if hasattr(tokenizer, "compile"):  # tokenizers 1.x
        compiled = tokenizer.compile()
        return lambda *pair: compiled.encode(pair, padding=None, truncation=None, encode_special_tokens=True)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True
    return lambda query, text: tokenizer.encode(query, text)
