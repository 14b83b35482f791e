"""Turns each kind of `tokenizer=` argument into a function that counts the tokens of a short text."""

import math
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
"""The share that is added to the default encoding's count for a model whose tokenizer is not known."""
RECENT_CLAUDE_MARGIN = 0.5
"""The margin for the tokenizer that came with Claude Opus 4.7, which later models and Mythos Preview share."""

_OPENAI_FRAMING = 4
_TEMPLATE_FRAMING = 7  # Open models' chat templates spell out the role and add line breaks.
# A date after the major version is not a minor version.
_CLAUDE_VERSION = re.compile(r"claude-(?:[a-z]+-)?(?P<major>\d)(?:[-.](?P<minor>\d\d?))?(?!\d)")
_LONG_RUN = re.compile(r"[A-Za-z]{13,}")
_PIECE = re.compile(r" ?(?:[A-Z]?[a-z]{1,3}|[\x21-\x7e])|[\x00-\x7f]")


@dataclass(frozen=True, slots=True)
class Source:
    """A tokenizer, reduced to what a TokenCounter needs of it."""

    count: Callable[[str], int]
    name: str | None = None
    """The tokenizer's name, if the same name means the same counts in any process."""
    framing: int = _TEMPLATE_FRAMING
    """The tokens that stand around each message."""
    margin: float = 0.0


def resolve(tokenizer: object) -> Source:
    """Returns the Source for a `tokenizer=` argument, or raises ConfigurationError."""
    if tokenizer is None:
        return _by_encoding(DEFAULT_ENCODING)
    if isinstance(tokenizer, os.PathLike) or (isinstance(tokenizer, str) and tokenizer.endswith(".json")):
        return _from_file(os.fspath(tokenizer))
    if isinstance(tokenizer, str) and tokenizer.strip():
        return _by_name(tokenizer)
    if isinstance(tokenizer, tiktoken.Encoding):
        return _from_encoding(tokenizer)
    if _is_hugging_face(tokenizer):
        return _from_hugging_face(tokenizer)
    if callable(tokenizer):
        return _from_callable(tokenizer)
    raise ConfigurationError(
        f"tokenizer is {tokenizer!r:.60}. Pass a tiktoken encoding or model name, a Hugging Face tokenizer or the "
        "path of its tokenizer.json, or a function from text to a token count."
    )


def estimate(text: str) -> int:
    """Estimates a count with no vocabulary. It errs high for prose, code and identifiers in any script."""
    ascii_tokens = len(_PIECE.findall(text))
    # A very long run of letters is seldom a word, so a tokenizer splits it more finely.
    long_run_tokens = sum(len(run) // 3 for run in _LONG_RUN.findall(text))
    other_bytes = len(text.encode("utf-8", "surrogatepass")) - len(text.encode("ascii", "ignore"))
    return ascii_tokens + long_run_tokens + math.ceil(0.75 * other_bytes)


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
    """Says whether the name is of Claude 4.7 or later. Bedrock and Vertex AI add a prefix or a suffix to it."""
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


def _is_hugging_face(tokenizer: object) -> bool:
    packages = {cls.__module__.partition(".")[0] for cls in type(tokenizer).__mro__}
    return "tokenizers" in packages or "transformers" in packages


def _from_hugging_face(tokenizer: Any) -> Source:
    """Counts without the padding and truncation that the tokenizer may be set to. The user's object is not changed."""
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
    """Returns the count in whatever a tokenizer returned: a number, a list, or Hugging Face's encoding."""
    if isinstance(tokens, Mapping):
        tokens = tokens["input_ids"]
    tokens = getattr(tokens, "ids", tokens)
    return len(tokens) if isinstance(tokens, Sized) else operator.index(tokens)
