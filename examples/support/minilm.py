"""all-MiniLM-L6-v2 sentence embeddings, on ONNX Runtime."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import onnxruntime

from support.hub import Vocabulary, fetch

MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
_WINDOW = 256


def embed(texts: Sequence[str]) -> list[list[float]]:
    """Returns one unit vector for each text. The first call loads the model, and may download it (90 MB)."""
    vocabulary, session = _load()
    vectors = []
    for text in texts:
        ids = [vocabulary.ids["[CLS]"], *vocabulary.encode(text)[: _WINDOW - 2], vocabulary.ids["[SEP]"]]
        row = np.array([ids], dtype=np.int64)
        inputs = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        [token_vectors] = session.run(None, inputs)[0]
        mean = token_vectors.mean(axis=0)
        vectors.append((mean / np.linalg.norm(mean)).tolist())
    return vectors


@cache
def _load() -> tuple[Vocabulary, onnxruntime.InferenceSession]:
    settings = onnxruntime.SessionOptions()
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The chat model needs the cores next.
    graph = str(fetch(MODEL, "onnx/model.onnx"))
    return Vocabulary(MODEL), onnxruntime.InferenceSession(graph, settings, ["CPUExecutionProvider"])
