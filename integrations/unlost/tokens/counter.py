"""Prices text, messages and tool schemas in tokens."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from pydantic import Field

from unlost.messages.content import Media, Opaque, Part, Reasoning, Text, as_json
from unlost.messages.message import Message, parse_all
from unlost.support.settings import Settings
from unlost.tokens.attachments import contents, is_pdf, readable, sealed_tokens
from unlost.tokens.sources import Source, resolve

Tokenizer: TypeAlias = Any
"""None, a tiktoken encoding or its name, a model name, a Hugging Face tokenizer or the path of its tokenizer.json,
a function from text to a count or to tokens, or a TokenCounter."""

_STRETCH = 2000  # Byte-pair encoding is quadratic in a run with no spaces, so longer text is counted in stretches.
_CALL_FRAMING = 8
_LOW_DETAIL_IMAGE = 85
_PAGE = 1500
_DATA_BLOCKS = ("json", "text-plain", "tool_result")


class GuessPrices(NamedTuple):
    """The share of its estimate that is charged for a part whose size cannot be known."""

    files: float = 0
    others: float = 0
    """Reasoning, which may never be sent, and blocks that unlost does not know."""


FULL_PRICE = GuessPrices(1, 1)


class _Prices(Settings, title="TokenCounter"):
    margin: float | None = Field(ge=0, le=4)
    image_tokens: int = Field(ge=0)
    file_tokens: int | None = Field(ge=0)


class TokenCounter:
    """Counts tokens as every unlost budget does. Pass one as `tokenizer=` to change the margin or the prices.

    A message's framing, and the opening of the reply, cost 4 tokens with a tiktoken encoding and else 7. A tool call
    or schema costs its JSON and 8, and a text file its text. Encrypted reasoning is estimated at a token for
    4 bytes past the first 650, or at its visible text if that is more. Reasoning, files and unknown blocks are only
    estimated, so a plugin charges for them no more than the model's usage has borne out.

    Args:
        tokenizer: a tiktoken encoding or its name, a model name, a Hugging Face tokenizer or the path of its
            tokenizer.json, or a function from text to a count or to tokens. None is o200k_base, and so is
            a model name that tiktoken does not know: the Hugging Face Hub is never asked.
        margin: the share added to every count. By default 0.25 for a model name whose tokenizer is unknown, else 0.
        image_tokens: the price of an image. One at low detail costs 85.
        file_tokens: the price of a PDF's page, and of any other file but text. Without it they are estimated at 1,500.
            Only a file that is inline, or at a LlamaIndex block's `path`, is read.
    """

    def __init__(
        self,
        tokenizer: Tokenizer = None,
        *,
        margin: float | None = None,
        image_tokens: int = 800,
        file_tokens: int | None = None,
    ) -> None:
        self._prices = _Prices(margin=margin, image_tokens=image_tokens, file_tokens=file_tokens)
        self._tokenizer = tokenizer
        self._source: Source = tokenizer._source if isinstance(tokenizer, TokenCounter) else resolve(tokenizer)
        self._scale = 1 + (self._source.margin if self._prices.margin is None else self._prices.margin)
        self._guess_prices = FULL_PRICE
        self._priced: dict[GuessPrices, TokenCounter] = {FULL_PRICE: self}

    def text(self, text: str) -> int:
        """The tokens of a text."""
        count = self._source.count
        tokens = count(text) if len(text) <= _STRETCH else sum(count(part) + seam for part, seam in _stretches(text))
        return tokens if self._scale == 1 else math.ceil(tokens * self._scale)

    def message(self, message: Mapping[str, Any] | Message) -> int:
        """The tokens of one OpenAI-style message, with its framing."""
        message = Message.parse(message)
        parts = message.parts
        tokens = self._source.framing + sum(self._part(part, message) for part in parts) + max(0, len(parts) - 1)
        for call in message.calls:
            tokens += _CALL_FRAMING + self.text(call.name) + self.text(call.arguments) + self.text(call.id or "")
        for label in (message.call_id, message.data.get("name")):
            if label:
                tokens += 1 + self.text(str(label))
        return tokens

    def prompt(self, messages: Iterable[Mapping[str, Any] | Message], tools: Iterable[Mapping[str, Any]] = ()) -> int:
        """The tokens of a whole request: its messages, its tools' JSON schemas, and the opening of the reply."""
        return sum(map(self.message, parse_all(messages))) + tool_tokens(self, tools) + self._source.framing

    def __deepcopy__(self, memo: object) -> "TokenCounter":
        return self  # Immutable, and frameworks copy the objects that hold one.

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(TokenCounter, **dict(self._prices)), (self._tokenizer,)

    def _part(self, part: Part, message: Message) -> int:
        if isinstance(part, Text):
            return self.text(part.text)
        if isinstance(part, Media):
            return self._media(part, message)
        if isinstance(part, Reasoning):
            estimate = max(self.text(as_json(readable(part.value))), sealed_tokens(part.value))
            return int(self._guess_prices.others * estimate)
        return self._opaque(part, message)

    def _opaque(self, part: Opaque, message: Message) -> int:
        """What the app sends as data is read as it stands. Of a provider's own block that cannot be known."""
        nested = part.block.get("content") if isinstance(part.block, Mapping) else None
        if isinstance(nested, list) and all(isinstance(block, str | Mapping) for block in nested):
            tokens = _CALL_FRAMING + self.message({"role": message.role, "content": nested})
        elif part.kind in _DATA_BLOCKS or not isinstance(part.block, Mapping) or "type" not in part.block:
            tokens = self.text(as_json(part.block))
        else:
            tokens = int(self._guess_prices.others * self.text(as_json(part.block)))
        return tokens

    def _media(self, media: Media, message: Message) -> int:
        block = media.block
        if media.kind == "image" and message.role == "assistant":  # A generated one may be sent as no more than its id.
            return int(self._guess_prices.others * self._prices.image_tokens)
        if media.kind == "image" and not is_pdf(block):
            inner = block.get("image_url")
            detail = (inner if isinstance(inner, Mapping) else block).get("detail")
            return min(_LOW_DETAIL_IMAGE, self._prices.image_tokens) if detail == "low" else self._prices.image_tokens
        held = contents(block, message)
        if isinstance(held, str):
            return _CALL_FRAMING + self.text(held)
        if isinstance(held, list):
            return _CALL_FRAMING + self.message({"role": "user", "content": held})
        if self._prices.file_tokens is None:
            return int(self._guess_prices.files * _PAGE * (held or 1))
        return self._prices.file_tokens * (held or 1)


def counter_for(tokenizer: Tokenizer) -> TokenCounter:
    return tokenizer if isinstance(tokenizer, TokenCounter) else TokenCounter(tokenizer)


def with_prices(counter: TokenCounter, prices: GuessPrices) -> TokenCounter:
    """A counter that charges these shares. It is the same object each time, so that counts can be kept by it."""
    if prices not in counter._priced:
        priced = object.__new__(TokenCounter)
        vars(priced).update(vars(counter), _guess_prices=prices)
        counter._priced[prices] = priced
    return counter._priced[prices]


def guessed_tokens(counter: TokenCounter, message: Message, prices: GuessPrices) -> int:
    """How many more tokens the message has at these prices than at the counter's."""
    if message.is_plain:
        return 0
    return cached_count(message, with_prices(counter, prices)) - cached_count(message, counter)


def tool_tokens(counter: TokenCounter, tools: Iterable[Mapping[str, Any]]) -> int:
    """A tool with `defer_loading` is not in the prompt until the model finds it."""
    return sum(_CALL_FRAMING + counter.text(as_json(tool)) for tool in tools if not tool.get("defer_loading"))


def cached_count(message: Message, counter: TokenCounter) -> int:
    """Each step of an agent sends the same messages again, so the count is kept with the message."""
    tokens: int | None = message.derived.get(counter)
    if tokens is None:
        tokens = message.derived[counter] = counter.message(message)
    return tokens


def counts_alike(one: TokenCounter, other: TokenCounter) -> bool:
    """Whether they agree on all that can be sized."""
    return one._priced is other._priced or (fingerprint(one) or 0) == fingerprint(other)


def fingerprint(counter: TokenCounter) -> str | None:
    """Equal for counters that agree on every message, in any process. None where that cannot be known."""
    source, prices = counter._source, counter._prices
    page = _PAGE if prices.file_tokens is None else prices.file_tokens
    attachments = f"{prices.image_tokens}/{page} a page"
    return source.name and f"{source.name}/{source.framing}/{counter._scale:g}/{attachments}"


def _stretches(text: str) -> Iterator[tuple[str, int]]:
    """Pieces that end before a space where there is one, each with 1 where a token may have been split."""
    start = 0
    while len(text) - start > _STRETCH:
        space = text.rfind(" ", start + _STRETCH // 2, start + _STRETCH)
        end = space if space > 0 else start + _STRETCH
        yield text[start:end], int(space < 0 or text[end - 1].isspace())
        start = end
    yield text[start:], 0
