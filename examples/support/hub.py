"""Model files and tokenizers from the Hugging Face Hub."""

from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer


def fetch(model: str, file: str) -> Path:
    """Returns the path of a model's file, which is downloaded if it is not in the Hub's cache."""
    cached = try_to_load_from_cache(model, file)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hf_hub_download(model, file))
    except Exception as error:  # The Hub's client raises its HTTP library's exceptions as well as its own.
        raise SystemExit(
            f"Cannot download {file} of {model} from the Hugging Face Hub ({type(error).__name__}). "
            "Check the model's name and your connection."
        ) from error


class Vocabulary:
    """A model's tokenizer, under tokenizers 0.x or 1.x. A special token in a text is read as ordinary text."""

    def __init__(self, model: str) -> None:
        tokenizer: Any = Tokenizer.from_file(str(fetch(model, "tokenizer.json")))
        self._options: dict[str, Any] = {"add_special_tokens": False}
        if hasattr(tokenizer, "compile"):
            tokenizer = tokenizer.compile()
            self._options.update(padding=None, truncation=None, encode_special_tokens=True)
        else:
            tokenizer.no_padding()
            tokenizer.no_truncation()
            tokenizer.encode_special_tokens = True
        self._tokenizer = tokenizer
        self.ids: dict[str, int] = tokenizer.get_vocab()
        self.tokens = sorted(self.ids, key=self.ids.__getitem__)

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, **self._options).ids)

    def decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids))
