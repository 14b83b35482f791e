"""What the context map and the replay's page share: the frame of a page, and prompts in a compact form."""

import base64
import hashlib
import html
import json
from collections.abc import Hashable, Iterable, Iterator
from importlib.resources import files
from itertools import chain
from string import Template
from typing import Any, Generic, TypeVar

from unlost.memory.window.context import Context
from unlost.memory.window.context_parts import shown_text
from unlost.memory.window.sources import Sources
from unlost.prompt.parts import UNEDITED, CountedMessage, Section, Turn
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import layout_of
from unlost.text.quoting import encodable

T = TypeVar("T", bound=Hashable)


class Table(Generic[T]):
    """Numbers each distinct value."""

    def __init__(self) -> None:
        self.numbers: dict[T, int] = {}

    def __call__(self, value: T) -> int:
        return self.numbers.setdefault(value, len(self.numbers))


class Transcripts:
    """A conversation's prompts, with the very text that was sent. A page only displays them; see common.js.

    A part is (region, role, seq, tokens, cut, lines of delimiter and heading, *texts to join by line breaks).
    """

    def __init__(self) -> None:
        self.texts = Table[str]()
        self._parts = Table[tuple[Any, ...]]()
        self._known: dict[tuple[int, int, int], tuple[CountedMessage, int]] = {}
        self._last: list[int] = []

    def add(self, prompt: Prompt | None) -> list[int]:
        """How many parts it begins with that the last prompt did, and then its other parts."""
        last, parts = self._last, list(self._numbered(prompt)) if prompt else []
        shared = next((i for i, pair in enumerate(zip(last, parts, strict=False)) if pair[0] != pair[1]), None)
        shared = min(len(last), len(parts)) if shared is None else shared
        self._last = parts
        return [shared, *parts[shared:]]

    def message(self, item: CountedMessage, region: str = "queue") -> int:
        key = (id(item.message), item.seq, item.tokens)
        if not item.seq or key not in self._known:
            text, whole = shown_text(item.message), bool(item.seq and not item.trim)
            number = self._part(region, item.message.role, item.seq, item.tokens, bool(item.trim), text, whole=whole)
            if not item.seq:
                return number
            self._known[key] = item, number  # Holding the message keeps its id from being used again.
        return self._known[key][1]

    def data(self) -> dict[str, Any]:
        return {"texts": list(self.texts.numbers), "parts": list(self._parts.numbers)}

    def _numbered(self, prompt: Prompt) -> Iterator[int]:
        for region, part, turn in chain.from_iterable(layout_of(prompt)):
            if isinstance(part, Section):
                framed = 1 + len(part.heading.splitlines())
                yield self._part(region, "user", 0, part.tokens, False, part.text, framed)
            elif region != "queue" or turn is None:
                yield self.message(part, region)
            elif part is turn.items[0] and turn.user and (not part.seq or turn.edits != UNEDITED):
                yield from self._stretches(prompt, turn)
            else:
                yield self.message(part, "queue" if part.seq else "filler" if part.message.role == "tool" else "app")
        if prompt.incoming:
            yield from self._stretches(prompt, prompt.turns[-1])

    def _stretches(self, prompt: Prompt, turn: Turn) -> Iterator[int]:
        """A user message as the app's text, the user's words and the restated list."""
        alone = Prompt(prompt.counter, turns=(Turn(turn.user, (), turn.edits, turn.edited),))
        for part in Context(alone, Sources()).parts:
            yield self._part(part.region, "user", part.handle or 0, part.tokens, part.fate == "cut", part.text)

    def _part(
        self, region: str, role: str, seq: int, tokens: int, cut: bool, text: str, framed: int = 0, whole: bool = False
    ) -> int:
        """Text that varies from prompt to prompt is kept by the line, so that what recurs is stored once."""
        texts = map(self.texts, [text] if whole else text.split("\n"))
        return self._parts((region, role, seq, tokens, int(cut), framed, *texts))


def frame(body: str, kind: str, title: str, styles: Iterable[str], scripts: Iterable[str]) -> tuple[str, str]:
    """A page that loads nothing else, before and after its data. Files are named from the package's root."""
    style, script = ("\n".join(map(_asset, names)) for names in (styles, scripts))
    policy = f"default-src 'none'; img-src data:; style-src '{_hash(style)}'; script-src '{_hash(script)}'"
    values = {"title": encodable(html.escape(title)), "policy": policy, "style": style, "script": script}
    values |= {"kind": kind, "body": Template(_asset(body)).substitute(values)}
    before, after = (Template(half).substitute(values) for half in _asset("reports/frame.html").split("$data"))
    return before, after


def as_script(data: object) -> str:
    """JSON in which no text can end its script element."""
    return encodable(json.dumps(data, ensure_ascii=False, separators=(",", ":"))).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return files("unlost").joinpath(name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
