"""The context map as one HTML file. Each message and each other text is in it once, and prompts refer to them."""

import base64
import hashlib
import html
import json
from collections.abc import Hashable, Sequence
from dataclasses import replace
from importlib.resources import files
from string import Template
from typing import Any, Generic, TypeVar

from unlost.inspection.dry_run import DryRun
from unlost.inspection.past import Past
from unlost.memory import wording
from unlost.memory.context import anatomy, shown_text
from unlost.memory.display import COLOURS
from unlost.memory.layout import Layout, Recalled, pieces
from unlost.memory.recording import Record
from unlost.memory.state import Item
from unlost.messages import Message
from unlost.quoting import encodable
from unlost.storage import entries

T = TypeVar("T", bound=Hashable)

_SCRIPTS = ("model.js", "chart.js", "page.js")


class _Table(Generic[T]):
    """Numbers each distinct value."""

    def __init__(self) -> None:
        self.numbers: dict[T, int] = {}

    def __call__(self, value: T) -> int:
        return self.numbers.setdefault(value, len(self.numbers))


def page(past: Past, run: DryRun | None) -> str:
    assets = files("unlost.inspection")
    style = assets.joinpath("page.css").read_text("utf-8")
    script = "\n".join(assets.joinpath(name).read_text("utf-8") for name in _SCRIPTS)
    data = json.dumps(page_data(past, run), ensure_ascii=False, separators=(",", ":"))
    return Template(assets.joinpath("page.html").read_text("utf-8")).substitute(
        title=html.escape(past.tape.name),
        policy=f"default-src 'none'; img-src data:; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
        style=style,
        script=script,
        data=encodable(data).replace("<", "\\u003c"),  # So no text can end its script element.
    )


def page_data(past: Past, run: DryRun | None) -> dict[str, Any]:
    builder = _Builder(past)
    prompts = [
        builder.prompt(prompt.record, past.layout(prompt), prompt.seq) | {"at": past.answered_at(prompt) // 1_000_000}
        for prompt in past.prompts
    ]
    if run:
        last = builder.prompt(run.record, anatomy(run.context)[0], past.tape.head + 1)
        prompts.append(last | {"assumes": run.assumptions})
    messages = [
        [e.seq, e.kind, e.at // 1_000_000, e.tokens, shown_text(_message(past, e))]
        for e in past.of_kind(*entries.MESSAGES)
    ]
    return {
        "conversation": past.tape.name,
        "user": past.tape.owner,
        "head": past.tape.head,
        "colours": COLOURS,
        "recallHeading": wording.RECALLED,
        "jumps": list(past.jumps.items()),
        "marks": [_mark(entry) for entry in past.of_kind("eviction", "anchor")],
        "messages": messages,
        "texts": list(builder.texts.numbers),
        "passages": [builder.passage(found) for found in builder.passages.numbers],
        "prompts": prompts,
    }


class _Builder:
    def __init__(self, past: Past) -> None:
        self._past = past
        self.texts = _Table[str]()
        self.passages = _Table[Recalled]()

    def prompt(self, record: Record, layout: Layout, seq: int) -> dict[str, Any]:
        cuts = map(self._past.shortened, record.cuts)
        data = {
            "seq": seq,
            "head": record.head,
            "start": record.start,
            "limit": record.max_tokens,
            "tokens": [record.tokens.get(region, 0) for region in COLOURS],
            "parts": self._parts(layout),
            "queue": record.queue,
            "cuts": [[item.seq, item.tokens, self.texts(shown_text(item.message))] for item in cuts],
            "standIns": [[s["after"], s["tokens"], self.texts(s["message"]["content"])] for s in record.stand_ins],
            "leftOut": record.left_out,
            "recalled": [self.passages(found) for found in sorted(layout.recalled)],
            "unrecalled": record.unrecalled,
            "recallOff": record.settings.get("recall") == 0,
            "anchor": layout.anchor and [layout.anchor.after, layout.anchor.reset, layout.anchor.name],
            "question": None if layout.query is None else self._question(record, layout.query, seq),
            "evicts": record.evicted,
        }
        return {key: value for key, value in data.items() if value}

    def passage(self, found: Recalled) -> list[Any]:
        """[seq, start, stop] in one of the page's messages, or else with its text and where that is from."""
        item = self._past.items.get(found.seq)
        if item and found.conversation in self._past.names(found.seq) and found.role == item.message.role:
            return [found.seq, found.start, found.stop]
        return [found.seq, found.start, found.stop, found.conversation, found.role, found.at // 1_000_000, found.text]

    def _parts(self, layout: Layout) -> list[list[Any]]:
        """From head to tail: [region, role, text], ["recalled"], and ["queue", seq] for the queue up to that seq."""
        parts: list[list[Any]] = []
        for region, message, item in pieces(replace(layout, items=_ends(layout.items))):
            if item is None:
                parts.append([region] if region == "recalled" else [region, message.role, self.texts(message.text)])
            elif item.seq:
                if parts and parts[-1][0] == "queue":
                    parts.pop()
                parts.append(["queue", item.seq])
        return parts

    def _question(self, record: Record, query: str, seq: int) -> list[int | None]:
        """[the message that it was stored as, its text if that differs]."""
        if isinstance(record.query, int):
            return [record.query, None]
        head, marker, rest = query.partition("[… ")
        for later in range(seq - 1, record.head, -1):
            if (item := self._past.items.get(later)) and item.message.role == "user":
                text = item.message.text
                if text == query:
                    return [later, None]
                if marker and text.startswith(head[:-1]) and text.endswith(rest.partition(" …]")[2][1:]):
                    return [later, self.texts(query)]
        return [None, self.texts(query)]


def _ends(items: Sequence[Item]) -> list[Item]:
    """The first item, and the last turn with what it follows. They alone decide where the other pieces stand."""
    start = next((i for i in range(len(items) - 1, -1, -1) if items[i].message.role == "user"), 0)
    while start > 0 and (items[start].message.role == "user" or not items[start].seq):
        start -= 1
    return [*items[: min(1, start)], *items[start:]]


def _message(past: Past, entry: entries.Entry) -> Message:
    return item.message if (item := past.items.get(entry.seq)) else Message.parse(entry.value)


def _mark(entry: entries.Entry) -> list[Any]:
    value = entry.value
    if entry.kind == "eviction":
        return [entry.seq, "eviction", value["through"]]
    return [entry.seq, "reset" if value["reset"] else "handoff", value["name"]]


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
