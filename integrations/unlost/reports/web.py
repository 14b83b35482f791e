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

from unlost.memory.window.context_parts import list_parts, shown_text
from unlost.memory.window.sources import Sources
from unlost.prompt.parts import UNEDITED, CountedMessage, Section, Turn
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import layout_of
from unlost.text.quoting import encodable

T = TypeVar("T", bound=Hashable)


class Table(Generic[T]):
    """Gives each distinct value a number, so that a page holds it once. Calling the table returns that number."""

    def __init__(self) -> None:
        self.numbers: dict[T, int] = {}

    def __call__(self, value: T) -> int:
        return self.numbers.setdefault(value, len(self.numbers))


class Differences:
    """Writes each list of parts by how it differs from the list before it."""

    def __init__(self) -> None:
        self._previous_parts: list[int] = []

    def add(self, parts: list[int]) -> list[int]:
        """Returns how many leading parts this list shares with the one added before, and then its other parts."""
        shared = 0
        for previous, part in zip(self._previous_parts, parts, strict=False):
            if previous != part:
                break
            shared += 1
        self._previous_parts = parts
        return [shared, *parts[shared:]]


class Transcripts:
    """A conversation's prompts, with the very text that was sent, in the compact form that common.js reads.

    A prompt is a list of parts, and a part is a message or a quoted section. Each distinct part and each distinct text
    is held once, and is referred to by its number. A part is written as
    (region, role, seq, tokens, whether it is cut, its lines of delimiter and heading, *the numbers of its texts).
    """

    def __init__(self) -> None:
        self.texts = Table[str]()
        self._parts = Table[tuple[Any, ...]]()
        self._stored_messages: dict[tuple[int, int, int], tuple[CountedMessage, int]] = {}
        self._prompts = Differences()

    def add(self, prompt: Prompt | None) -> list[int]:
        """Returns how many leading parts a prompt shares with the one added before, and then its other parts."""
        parts = list(self._parts_of(prompt)) if prompt else []
        return self._prompts.add(parts)

    def message(self, item: CountedMessage, region: str = "queue") -> int:
        """Returns the number of the part that shows a message."""
        if not item.seq:
            return self._message_part(item, region)
        # A stored message stands in many prompts. The cache holds on to it, so that no other object takes its id.
        key = (id(item.message), item.seq, item.tokens)
        if key not in self._stored_messages:
            self._stored_messages[key] = item, self._message_part(item, region)
        _, number = self._stored_messages[key]
        return number

    def data(self) -> dict[str, Any]:
        """Returns the texts and the parts that the numbers refer to."""
        return {"texts": list(self.texts.numbers), "parts": list(self._parts.numbers)}

    def _parts_of(self, prompt: Prompt) -> Iterator[int]:
        for region, part, turn in chain.from_iterable(layout_of(prompt)):
            if isinstance(part, Section):
                opening_lines = 1 + len(part.heading.splitlines())
                yield self._part(region, "user", 0, part.tokens, False, part.text.split("\n"), opening_lines)
            elif region != "queue" or turn is None:
                yield self.message(part, region)
            elif part is turn.items[0] and turn.user and (not part.seq or turn.edits != UNEDITED):
                yield from self._question_parts(prompt, turn)
            elif part.seq:
                yield self.message(part, "queue")
            else:
                yield self.message(part, "filler" if part.message.role == "tool" else "app")
        if prompt.incoming:
            yield from self._question_parts(prompt, prompt.turns[-1])

    def _question_parts(self, prompt: Prompt, turn: Turn) -> Iterator[int]:
        """Divides a user message into the app's text, the user's own words, and the text that consolidation added."""
        question = Turn(turn.user, (), turn.edits, turn.edited)
        for part in list_parts(Prompt(prompt.counter, turns=(question,)), Sources()):
            lines = part.text.split("\n")
            yield self._part(part.region, "user", part.handle or 0, part.tokens, part.fate == "cut", lines)

    def _message_part(self, item: CountedMessage, region: str) -> int:
        text = shown_text(item.message)
        # Text that varies from prompt to prompt is held line by line, so that the lines that recur are held once.
        is_always_the_same = item.seq and not item.trim
        texts = [text] if is_always_the_same else text.split("\n")
        return self._part(region, item.message.role, item.seq, item.tokens, bool(item.trim), texts)

    def _part(
        self, region: str, role: str, seq: int, tokens: int, is_cut: bool, texts: Iterable[str], opening_lines: int = 0
    ) -> int:
        return self._parts((region, role, seq, tokens, int(is_cut), opening_lines, *map(self.texts, texts)))


def frame(body: str, kind: str, title: str, styles: Iterable[str], scripts: Iterable[str]) -> tuple[str, str]:
    """Returns the HTML that goes before a page's data, and the HTML that goes after it.

    The page holds its styles and scripts, and its security policy forbids it to load or run anything else.

    Args:
        body: The file with the page's body. It is named from the package's root, as the styles and scripts are.
        kind: What sort of page it is, for the browser's tab.
        title: What the page is about, such as a conversation's id.
    """
    style = "\n".join(map(_read_asset, styles))
    script = "\n".join(map(_read_asset, scripts))
    style_hash, script_hash = _policy_hash(style), _policy_hash(script)
    policy = f"default-src 'none'; img-src data:; style-src '{style_hash}'; script-src '{script_hash}'"
    values = {"title": encodable(html.escape(title)), "kind": kind, "policy": policy, "style": style, "script": script}
    values["body"] = Template(_read_asset(body)).substitute(values)
    before, after = _read_asset("reports/frame.html").split("$data")
    return Template(before).substitute(values), Template(after).substitute(values)


def as_script(data: object) -> str:
    """Returns JSON that is safe inside a script element, because no text in it can close the element."""
    compact = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return encodable(compact).replace("<", "\\u003c")


def _read_asset(name: str) -> str:
    return files("unlost").joinpath(name).read_text("utf-8")


def _policy_hash(text: str) -> str:
    digest = hashlib.sha256(text.encode()).digest()
    return f"sha256-{base64.b64encode(digest).decode()}"
