"""Prices text, messages and tool schemas in tokens."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from pydantic import Field

from unlost.messages import Media, Message, Part, Reasoning, Text, as_json, parse_all
from unlost.settings import Settings
from unlost.tokens.sources import Source, resolve

Tokenizer: TypeAlias = Any
"""None, a tiktoken encoding or its name, a model name, a Hugging Face tokenizer or the path of its tokenizer.json,
a function from text to a count or to tokens, or a TokenCounter."""

_STRETCH = 2000  # Byte-pair encoding is quadratic in a run with no spaces, so longer text is counted in stretches.
_CALL_FRAMING = 8
_LOW_DETAIL_IMAGE = 85


class _Prices(Settings, title="TokenCounter"):
    margin: float | None = Field(ge=0, le=4)
    image_tokens: int = Field(ge=0)
    file_tokens: int = Field(ge=0)


class TokenCounter:
    """Counts tokens as every unlost budget does. Pass one as `tokenizer=` to change the margin or the prices.

    Args:
        tokenizer: a tiktoken encoding or its name, a model name, a Hugging Face tokenizer or the path of its
            tokenizer.json, or a function from text to a count or to tokens. None is o200k_base.
        margin: the share added to every count. By default 0.25 for a model name whose tokenizer is unknown, else 0.
        image_tokens: the price of an image.
        file_tokens: the price of any other attachment, unless it is plain text.
    """

    def __init__(
        self,
        tokenizer: Tokenizer = None,
        *,
        margin: float | None = None,
        image_tokens: int = 800,
        file_tokens: int = 1500,
    ) -> None:
        self._prices = _Prices(margin=margin, image_tokens=image_tokens, file_tokens=file_tokens)
        self._source: Source = tokenizer._source if isinstance(tokenizer, TokenCounter) else resolve(tokenizer)
        self._scale = 1 + (self._source.margin if self._prices.margin is None else self._prices.margin)

    def text(self, text: str) -> int:
        """The tokens of a text."""
        count = self._source.count
        tokens = count(text) if len(text) <= _STRETCH else sum(count(part) + seam for part, seam in _stretches(text))
        return tokens if self._scale == 1 else math.ceil(tokens * self._scale)

    def message(self, message: Mapping[str, Any] | Message) -> int:
        """The tokens of one OpenAI-style message, with its framing."""
        message = Message.parse(message)
        tokens = self._source.framing + sum(map(self._part, message.parts)) + max(0, len(message.parts) - 1)
        for call in message.calls:
            tokens += _CALL_FRAMING + self.text(call.name) + self.text(call.arguments) + self.text(call.id or "")
        for label in (message.call_id, message.data.get("name")):
            if label:
                tokens += 1 + self.text(str(label))
        return tokens

    def prompt(self, messages: Iterable[Mapping[str, Any] | Message], tools: Iterable[Mapping[str, Any]] = ()) -> int:
        """The tokens of a whole request: its messages, its tools' JSON schemas, and the opening of the reply."""
        schemas = sum(_CALL_FRAMING + self.text(as_json(tool)) for tool in tools)
        return sum(map(self.message, parse_all(messages))) + schemas + self._source.framing

    def __deepcopy__(self, memo: object) -> "TokenCounter":
        return self  # Immutable, and frameworks copy the objects that hold one.

    def _part(self, part: Part) -> int:
        if isinstance(part, Text):
            return self.text(part.text)
        if isinstance(part, Media):
            return self._media(part)
        if isinstance(part, Reasoning):
            return self.text(as_json(_without_signature(part.value)))
        nested = part.block.get("content") if isinstance(part.block, Mapping) else None
        if isinstance(nested, list) and all(isinstance(block, str | Mapping) for block in nested):
            return _CALL_FRAMING + self.message({"role": "user", "content": nested})
        return self.text(as_json(part.block))

    def _media(self, media: Media) -> int:
        block = media.block
        if media.kind == "image":
            inner = block.get("image_url")
            detail = (inner if isinstance(inner, Mapping) else block).get("detail")
            return min(_LOW_DETAIL_IMAGE, self._prices.image_tokens) if detail == "low" else self._prices.image_tokens
        source = block.get("source")
        if isinstance(source, Mapping) and source.get("type") == "text":
            return _CALL_FRAMING + self.text(as_json(source.get("data", "")))
        if isinstance(block.get("text"), str):
            return _CALL_FRAMING + self.text(block["text"])
        return self._prices.file_tokens


def counter_for(tokenizer: Tokenizer) -> TokenCounter:
    return tokenizer if isinstance(tokenizer, TokenCounter) else TokenCounter(tokenizer)


def fingerprint(counter: TokenCounter) -> str | None:
    """Equal for counters that agree on every message, in any process. None where that cannot be known."""
    source, prices = counter._source, counter._prices
    return (
        source.name and f"{source.name}/{source.framing}/{counter._scale:g}/{prices.image_tokens}/{prices.file_tokens}"
    )


def _stretches(text: str) -> Iterator[tuple[str, int]]:
    """Pieces that end before a space where there is one, each with 1 where a token may have been split."""
    start = 0
    while len(text) - start > _STRETCH:
        space = text.rfind(" ", start + _STRETCH // 2, start + _STRETCH)
        end = space if space > 0 else start + _STRETCH
        yield text[start:end], int(space < 0 or text[end - 1].isspace())
        start = end
    yield text[start:], 0


def _without_signature(value: Any) -> Any:
    """A signature is sent but not billed. Encrypted reasoning is billed, so it stays in the count."""
    if isinstance(value, list):
        return [_without_signature(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _without_signature(item) for key, item in value.items() if key != "signature"}
    return value
