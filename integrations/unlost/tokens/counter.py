"""`TokenCounter`: counts the tokens of text, messages and tool schemas."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from pydantic import Field

from unlost.messages.content import Media, Opaque, Part, Reasoning, Text, as_json
from unlost.messages.message import Message, parse_all
from unlost.support.settings import Settings
from unlost.tokens.attachments import encrypted_tokens, file_contents, is_pdf, without_encrypted_fields
from unlost.tokens.sources import Source, resolve

Tokenizer: TypeAlias = Any
"""A `tokenizer=` argument: a TokenCounter, or any of the forms that TokenCounter takes."""

# Byte-pair encoding takes quadratic time on a run with no spaces, so a longer text is counted in chunks of this length.
_CHUNK_LENGTH = 2000
_BLOCK_FRAMING = 8  # The tokens around a tool call, a tool schema, a file or a nested block.
_LOW_DETAIL_IMAGE_TOKENS = 85
_PAGE_TOKENS = 1500
_DATA_BLOCKS = ("json", "text-plain", "tool_result")


class GuessPrices(NamedTuple):
    """How much is charged for the parts of a message whose size can only be estimated.

    Each field is a share of the estimate, from 0 (free) to 1 (the full estimate).
    """

    files: float = 0
    """The share for PDFs and other files that are not text."""
    others: float = 0
    """The share for reasoning, which the client may never send, and for blocks that unlost does not know."""


FULL_PRICE = GuessPrices(1, 1)


class _CounterSettings(Settings, title="TokenCounter"):
    margin: float | None = Field(ge=0, le=4)
    image_tokens: int = Field(ge=0)
    file_tokens: int | None = Field(ge=0)


class TokenCounter:
    """Counts tokens the way that unlost's plugins do. Pass one as `tokenizer=` to change the margin or the prices.

    | Part | Tokens |
    | --- | --- |
    | The framing of a message, and the opening of the reply | 4 with a tiktoken encoding, and otherwise 7 |
    | A tool call or a tool schema | Its JSON, plus 8 |
    | A text file | Its text, plus 8 |
    | An image | `image_tokens`, or 85 at low detail |
    | A PDF | `file_tokens` for each page |
    | Encrypted reasoning | One for every 4 bytes after the first 650, or its visible text if that is more |

    The sizes of reasoning, of files other than text, and of unknown blocks are only estimates. A counter that you call
    yourself includes them in full. A plugin charges for them only as far as the model's reported usage confirms.

    Args:
        tokenizer: A tiktoken encoding or its name, a model name, a Hugging Face tokenizer or the path of its
            `tokenizer.json`, or a function from text to a count or to a list of tokens. The default is `o200k_base`.
            A model name that tiktoken does not know also gets `o200k_base`; the Hugging Face Hub is never asked.
        margin: The share that is added to every count of text. The default is 0. For a model name that tiktoken does
            not know it is 0.25, or 0.5 for Claude 4.7 and later.
        image_tokens: The price of one image.
        file_tokens: The price of one page of a PDF, and of any other file that is not text. Without it, each is
            estimated at 1,500. A file is read only if it is inline, or at the `path` of a LlamaIndex block.

    Raises:
        ConfigurationError: The tokenizer cannot be loaded or called, or a price is out of range.

    ```python
    import unlost

    text = "How long is the refund window?"
    print(unlost.TokenCounter().text(text))
    print(unlost.TokenCounter(margin=0.5).text(text))
    print(unlost.TokenCounter(str.split).text(text))
    ```

    ```output
    7
    11
    6
    ```
    """

    def __init__(
        self,
        tokenizer: Tokenizer = None,
        *,
        margin: float | None = None,
        image_tokens: int = 800,
        file_tokens: int | None = None,
    ) -> None:
        self._settings = _CounterSettings(margin=margin, image_tokens=image_tokens, file_tokens=file_tokens)
        self._tokenizer = tokenizer
        self._source: Source = tokenizer._source if isinstance(tokenizer, TokenCounter) else resolve(tokenizer)
        margin = self._source.margin if self._settings.margin is None else self._settings.margin
        self._scale = 1 + margin
        self._guess_prices = FULL_PRICE
        self._by_prices: dict[GuessPrices, TokenCounter] = {FULL_PRICE: self}

    def text(self, text: str) -> int:
        """Returns the number of tokens in a text, including the margin.

        Args:
            text: Any text. A special token in it, such as `<|endoftext|>`, is counted as ordinary text.

        ```python
        import unlost

        print(unlost.TokenCounter().text("Parcels travel by sea."))
        ```

        ```output
        7
        ```
        """
        count = self._source.count
        if len(text) <= _CHUNK_LENGTH:
            tokens = count(text)
        else:
            tokens = sum(count(chunk) + seam for chunk, seam in _chunks(text))
        return tokens if self._scale == 1 else math.ceil(tokens * self._scale)

    def message(self, message: Mapping[str, Any] | Message) -> int:
        """Returns the number of tokens in one message, including its framing, attachments and tool calls.

        Args:
            message: An OpenAI-style message dict.

        Raises:
            MessageError: `message` is not a dict with a known role.

        ```python
        import unlost

        print(unlost.TokenCounter().message({"role": "user", "content": "Parcels travel by sea."}))
        ```

        ```output
        11
        ```
        """
        message = Message.parse(message)
        separators = max(0, len(message.parts) - 1)
        tokens = self._source.framing + separators
        for part in message.parts:
            tokens += self._part(part, message)
        for call in message.calls:
            tokens += _BLOCK_FRAMING + self.text(call.name) + self.text(call.arguments) + self.text(call.id or "")
        for label in (message.call_id, message.data.get("name")):
            if label:
                tokens += 1 + self.text(str(label))
        return tokens

    def prompt(self, messages: Iterable[Mapping[str, Any] | Message], tools: Iterable[Mapping[str, Any]] = ()) -> int:
        """Returns the number of tokens in a whole request: its messages, its tools, and the opening of the reply.

        Args:
            messages: OpenAI-style message dicts.
            tools: The JSON schemas of the request's tools. One with `defer_loading` costs nothing.

        Raises:
            MessageError: A message is not a dict with a known role.

        ```python
        import unlost

        counter = unlost.TokenCounter()
        messages = [{"role": "user", "content": "Parcels travel by sea."}]
        track = {"type": "function", "function": {"name": "track", "description": "Finds a parcel."}}
        print(counter.prompt(messages))
        print(counter.prompt(messages, tools=[track]))
        ```

        ```output
        15
        48
        ```
        """
        message_tokens = sum(map(self.message, parse_all(messages)))
        return message_tokens + tool_tokens(self, tools) + self._source.framing

    def __deepcopy__(self, memo: object) -> "TokenCounter":
        return self  # A counter is immutable, and frameworks copy the objects that hold one.

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(TokenCounter, **dict(self._settings)), (self._tokenizer,)

    def _part(self, part: Part, message: Message) -> int:
        if isinstance(part, Text):
            return self.text(part.text)
        if isinstance(part, Media):
            return self._media(part, message)
        if isinstance(part, Reasoning):
            visible = self.text(as_json(without_encrypted_fields(part.value)))
            estimate = max(visible, encrypted_tokens(part.value))
            return int(self._guess_prices.others * estimate)
        return self._opaque(part, message)

    def _opaque(self, part: Opaque, message: Message) -> int:
        """Counts a block that unlost does not know. Data counts as its JSON, and a provider's own block is a guess."""
        block = part.block
        if not isinstance(block, Mapping):
            return self.text(as_json(block))
        nested = block.get("content")
        if isinstance(nested, list) and all(isinstance(inner, str | Mapping) for inner in nested):
            return _BLOCK_FRAMING + self.message({"role": message.role, "content": nested})
        json_tokens = self.text(as_json(block))
        if part.kind in _DATA_BLOCKS or "type" not in block:
            return json_tokens
        return int(self._guess_prices.others * json_tokens)

    def _media(self, media: Media, message: Message) -> int:
        image_tokens = self._settings.image_tokens
        if media.kind == "image" and message.role == "assistant":
            # The client may send no more of a generated image than its id.
            return int(self._guess_prices.others * image_tokens)
        if media.kind != "image" or is_pdf(media.block):
            return self._file(media.block, message)
        if _is_low_detail(media.block):
            return min(_LOW_DETAIL_IMAGE_TOKENS, image_tokens)
        return image_tokens

    def _file(self, block: Mapping[str, Any], message: Message) -> int:
        contents = file_contents(block, message)
        if isinstance(contents, str):
            return _BLOCK_FRAMING + self.text(contents)
        if isinstance(contents, list):
            return _BLOCK_FRAMING + self.message({"role": "user", "content": contents})
        pages = contents or 1
        if self._settings.file_tokens is None:
            return int(self._guess_prices.files * _PAGE_TOKENS * pages)
        return self._settings.file_tokens * pages


def counter_for(tokenizer: Tokenizer) -> TokenCounter:
    """Returns the counter for a `tokenizer=` argument."""
    return tokenizer if isinstance(tokenizer, TokenCounter) else TokenCounter(tokenizer)


def with_prices(counter: TokenCounter, prices: GuessPrices) -> TokenCounter:
    """Returns the same counter with other prices. It is the same object each time, so it can be a cache key."""
    if prices not in counter._by_prices:
        priced = object.__new__(TokenCounter)
        vars(priced).update(vars(counter), _guess_prices=prices)
        counter._by_prices[prices] = priced
    return counter._by_prices[prices]


def guessed_tokens(counter: TokenCounter, message: Message, prices: GuessPrices) -> int:
    """Returns how many more tokens the message has at these prices than at the counter's own."""
    if message.is_plain:
        return 0
    return cached_count(message, with_prices(counter, prices)) - cached_count(message, counter)


def tool_tokens(counter: TokenCounter, tools: Iterable[Mapping[str, Any]]) -> int:
    """Counts tool schemas. A tool with `defer_loading` is free, as it is not in the prompt until the model finds it."""
    return sum(_BLOCK_FRAMING + counter.text(as_json(tool)) for tool in tools if not tool.get("defer_loading"))


def cached_count(message: Message, counter: TokenCounter) -> int:
    """Counts a message and keeps the count with it, because each step of an agent sends the same messages again."""
    tokens: int | None = message.derived.get(counter)
    if tokens is None:
        tokens = message.derived[counter] = counter.message(message)
    return tokens


def counts_alike(one: TokenCounter, other: TokenCounter) -> bool:
    """Says whether two counters are known to agree on everything but their GuessPrices."""
    if one._by_prices is other._by_prices:
        return True
    known = fingerprint(one)
    return bool(known) and known == fingerprint(other)


def fingerprint(counter: TokenCounter) -> str | None:
    """Returns a name that is equal, in any process, for counters that agree on every message.

    Returns None for a tokenizer that has no name, such as a function.
    """
    source, settings = counter._source, counter._settings
    if not source.name:
        return None
    page_tokens = _PAGE_TOKENS if settings.file_tokens is None else settings.file_tokens
    return f"{source.name}/{source.framing}/{counter._scale:g}/{settings.image_tokens}/{page_tokens} a page"


def _is_low_detail(image: Mapping[str, Any]) -> bool:
    inner = image.get("image_url")
    fields = inner if isinstance(inner, Mapping) else image
    return fields.get("detail") == "low"


def _chunks(text: str) -> Iterator[tuple[str, int]]:
    """Splits a long text, before a space where there is one. Yields each chunk and the tokens to add for its seam."""
    start = 0
    while len(text) - start > _CHUNK_LENGTH:
        space = text.rfind(" ", start + _CHUNK_LENGTH // 2, start + _CHUNK_LENGTH)
        end = space if space > 0 else start + _CHUNK_LENGTH
        may_split_a_token = space < 0 or text[end - 1].isspace()
        yield text[start:end], int(may_split_a_token)
        start = end
    yield text[start:], 0
