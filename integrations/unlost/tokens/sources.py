"""Turns each kind of `tokenizer=` argument into a function that counts the tokens of a short text."""

import operator
import os
import re
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import tiktoken

from unlost.errors import ConfigurationError, needs
from unlost.text.quoting import encodable
from unlost.tokens import vocabulary

DEFAULT_ENCODING = "o200k_base"
UNKNOWN_MODEL_MARGIN = 0.25
RECENT_CLAUDE_MARGIN = 0.5
"""For the tokenizer that came with Claude Opus 4.7, which later models and Mythos Preview share."""

_OPENAI_FRAMING = 4
_TEMPLATE_FRAMING = 7  # Open models' chat templates spell out the role and add line breaks.
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(?P<major>\d)(?:[-.](?P<minor>\d\d?))?(?!\d)")  # A date is no minor.
_LONG_RUN = re.compile(r"[A-Za-z]{13,}")
_PIECE = re.compile(r" ?(?:[A-Z]?[a-z]{1,3}|[\x21-\x7e])|[\x00-\x7f]")


@dataclass(frozen=True, slots=True)
class Source:
    count: Callable[[str], int]
    name: str | None = None
    """Set if the same name means the same counts in any process."""
    framing: int = _TEMPLATE_FRAMING
    margin: float = 0.0


def resolve(tokenizer: object) -> Source:
    if tokenizer is None:
        return _by_encoding(DEFAULT_ENCODING)
    if isinstance(tokenizer, os.PathLike) or (isinstance(tokenizer, str) and tokenizer.endswith(".json")):
        return _from_file(os.fspath(tokenizer))
    if isinstance(tokenizer, str) and tokenizer.strip():
        return _by_name(tokenizer)
    if isinstance(tokenizer, tiktoken.Encoding):
        return _from_encoding(tokenizer)
    if any(cls.__module__.partition(".")[0] in ("tokenizers", "transformers") for cls in type(tokenizer).__mro__):
        return _from_hugging_face(tokenizer)
    if callable(tokenizer):
        return _from_callable(tokenizer)
    raise ConfigurationError(
        f"tokenizer is {tokenizer!r:.60}. Pass a tiktoken encoding or model name, a Hugging Face tokenizer or the "
        "path of its tokenizer.json, or a function from text to a token count."
    )


def estimate(text: str) -> int:
    """A count that errs high for prose, code and identifiers in any script. It needs no vocabulary."""
    wide_bytes = len(text.encode("utf-8", "surrogatepass")) - len(text.encode("ascii", "ignore"))
    unwordlike = sum(len(run) // 3 for run in _LONG_RUN.findall(text))
    return len(_PIECE.findall(text)) + unwordlike + (3 * wide_bytes + 3) // 4


def _by_name(name: str) -> Source:
    if name in tiktoken.list_encoding_names():
        return _by_encoding(name)
    try:
        return _by_encoding(tiktoken.encoding_name_for_model(name.removeprefix("openai/").removeprefix("openai:")))
    except KeyError:
        stand_in = _by_encoding(DEFAULT_ENCODING)
        margin = RECENT_CLAUDE_MARGIN if _is_recent_claude(name.lower()) else UNKNOWN_MODEL_MARGIN
        return Source(stand_in.count, stand_in.name, margin=margin)


def _is_recent_claude(name: str) -> bool:
    """Whether the name is of Claude 4.7 or later. Bedrock and Vertex AI put their own parts before and after it."""
    if "claude-mythos" in name:
        return True
    found = _CLAUDE_VERSION.search(name)
    if found is None:
        return False
    version = (int(found["major"]), int(found["minor"] or 0))
    return version >= (4, 7)


def _by_encoding(name: str) -> Source:
    encoding = vocabulary.load(name)
    return _from_encoding(encoding) if encoding else Source(estimate, None, _OPENAI_FRAMING)


def _from_encoding(encoding: tiktoken.Encoding) -> Source:
    return Source(lambda text: len(encoding.encode_ordinary(text)), encoding.name, _OPENAI_FRAMING)


def _from_file(path: str) -> Source:
    with needs("Reading a tokenizer.json", package="tokenizers"):
        from tokenizers import Tokenizer
    try:
        return _from_hugging_face(Tokenizer.from_file(path))
    except Exception as error:  # tokenizers raises plain Exception.
        raise ConfigurationError(f"Cannot load the tokenizer {path!r} ({error}). Pass a tokenizer.json.") from error


def _from_hugging_face(tokenizer: Any) -> Source:
    """Counts without the padding and truncation that the tokenizer may be set to, and leaves it as it is."""
    if hasattr(tokenizer, "compile"):
        tokenizer = tokenizer.compile()
    options: dict[str, Any] = {"add_special_tokens": False}
    if type(tokenizer).__name__ == "CompiledTokenizer":  # tokenizers 1.x
        options.update(padding=None, truncation=None, encode_special_tokens=True)
    elif hasattr(tokenizer, "no_padding"):  # tokenizers 0.x
        from tokenizers import Tokenizer

        older: Any = Tokenizer.from_str(tokenizer.to_str())
        older.no_padding()
        older.no_truncation()
        older.encode_special_tokens = True
        tokenizer = older
    else:  # transformers
        options.update(verbose=False)
    return Source(lambda text: _length(tokenizer.encode(encodable(text), **options)))


def _from_callable(function: Callable[[str], Any]) -> Source:
    def count(text: str) -> int:
        return _length(function(encodable(text)))

    try:
        if count("A trial.") < 0:
            raise ValueError("a negative count")
    except Exception as error:
        raise ConfigurationError(
            f"The tokenizer function failed on a trial text ({error!r}). It must take a string and return a whole "
            "number or a list of tokens."
        ) from error
    return Source(count)


def _length(tokens: Any) -> int:
    if isinstance(tokens, Mapping):
        tokens = tokens["input_ids"]
    tokens = getattr(tokens, "ids", tokens)
    return len(tokens) if isinstance(tokens, Sized) else operator.index(tokens)
