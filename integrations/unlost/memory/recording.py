"""Records a prompt as references to the tape. `Record` is part of the storage format."""

import hashlib
import zlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from itertools import pairwise
from typing import Any, NamedTuple

from unlost.memory.context import Facts, region_tokens
from unlost.memory.layout import Layout, Recalled
from unlost.memory.options import Options
from unlost.memory.state import Item, State
from unlost.messages import Message
from unlost.placement.cutting import Cut
from unlost.storage.entries import Entry

USUAL_SETTINGS: Mapping[str, Any] = {
    "recall": 0.25,
    "recall_scope": "conversation",
    "summarizer_tokens": None,
    "result_tokens": None,
    "keep_tool_traffic": True,
}
"""What a setting was if a record does not name it. These belong to the format, so they do not follow Memory's."""


class Record(NamedTuple):
    """The body of a `prompt` entry: a JSON object of these fields, less those that have their default."""

    max_tokens: int
    tokens: Mapping[str, int]
    """Each region's tokens, as the app's tokenizer counted them. They add up to the prompt's."""
    head: int = 0
    """The last entry that assembly saw."""
    start: int = 0
    """Messages up to here had left the queue."""
    evicted: bool = False
    system: str | None = None
    """The key of a `preamble` entry."""
    inline_system: bool = False
    blocks: Mapping[str, int] = {}
    shared: Sequence[str] = ()
    """The labels of the blocks whose seq is on the user's tape."""
    anchor: int | None = None
    summary: int | Mapping[str, Any] | None = None
    """An `eviction` entry, or the body of one that lost the race to be stored."""
    summary_cut: Sequence[Any] | None = None
    """Like every cut: [characters kept at the head, at the tail, the marker's hint]."""
    queue: Sequence[Sequence[int]] = ()
    """[first, last] ranges. Every user, assistant and tool message within them was shown."""
    cuts: Sequence[Mapping[str, Any]] = ()
    """{seq, tokens, full_tokens, and any of text, arguments, without_media and without_reasoning}."""
    stand_ins: Sequence[Mapping[str, Any]] = ()
    """{after, tokens, message} for each call that had no result."""
    left_out: Mapping[str, Sequence[int]] = {}
    """For each reason, the messages of the queue that were not shown."""
    recalled: Sequence[Sequence[Any]] = ()
    """[seq, start, stop], and for a passage of another conversation also its id and the passage's checksum."""
    unrecalled: int = 0
    notice: bool = False
    query: int | str | None = None
    """The incoming question: the message that it was then stored as, or else its text."""
    settings: Mapping[str, Any] = {}


def record(
    seen: State, layout: Layout, facts: Facts, options: Options, now: State, before: Sequence[Entry] = ()
) -> list[Entry]:
    """The entries that record a prompt built from `seen`, to be appended to `now` after `before`."""
    if seen.tape and (now.tape is None or seen.tape.id != now.tape.id):
        return []
    query = _question(layout.query, now, before)
    if seen.tape is None and isinstance(query, str):
        return []  # Nothing ties it to this tape: the one that it was for may have been forgotten since.
    preamble = _preamble(layout.system) if layout.system else None
    added = [preamble] if preamble and preamble.key != now.preamble else []
    described = describe(seen, layout, facts, options)._replace(system=preamble.key if preamble else None, query=query)
    required = described._fields[:2]
    body = {name: value for name, value in described._asdict().items() if value or value == "" or name in required}
    return [*added, Entry.new("prompt", body)]


def describe(seen: State, layout: Layout, facts: Facts, options: Options) -> Record:
    """A prompt's record, without the references to entries that are stored along with it."""
    summary, own = layout.summary, seen.tape.name if seen.tape else ""
    left_out: dict[str, list[int]] = {}
    for seq, reason in sorted(facts.left_out.items()):
        left_out.setdefault(reason, []).append(seq)
    usual = {**USUAL_SETTINGS, "max_tokens": facts.limit}
    return Record(
        facts.limit,
        region_tokens(layout, facts, options),
        head=seen.head,
        start=facts.start,
        evicted=facts.evicted,
        inline_system=layout.inline_system,
        blocks={label: block.seq for label, block in layout.blocks.items()},
        shared=sorted(layout.shared),
        anchor=layout.anchor and layout.anchor.seq,
        summary=summary and (summary.seq or {k: v for k, v in summary._asdict().items() if k != "seq"}),
        summary_cut=_packed(layout.summary_cut),
        queue=_ranges(layout.items, [facts.start, *facts.left_out, *(span.after for span in seen.line)]),
        cuts=[_cut_of(item) for item in layout.items if item.trim and item.seq],
        stand_ins=_stand_ins(layout.items),
        left_out=left_out,
        recalled=[_reference(found, own) for found in layout.recalled],
        unrecalled=facts.unrecalled,
        notice=layout.notice,
        query=layout.query,
        settings={name: value for name in usual if (value := getattr(options, name)) != usual[name]},
    )


def checksum(text: str) -> int:
    """Tells a passage from one that has taken its place since. It is too short to give a forgotten text away."""
    return zlib.crc32(text.encode()) & 0xFFFF


def _preamble(system: Message) -> Entry:
    entry = Entry.new("preamble", system.to_dict())
    return entry._replace(key=hashlib.blake2b(entry.body.encode(), digest_size=8).hexdigest())


def _question(query: str | None, now: State, before: Sequence[Entry]) -> int | str | None:
    if query is None:
        return None
    for seq, entry in enumerate(before, now.head + 1):
        if entry.kind == "user" and Message.parse(entry.value).text == query:
            return seq
    asked = now.running
    return asked.seq if asked and asked.message.text == query else query


def _ranges(items: Sequence[Item], gaps: Sequence[int]) -> list[list[int]]:
    """No range reaches from a gap, or from before it, to after it."""
    stored = [item.seq for item in items if item.seq]
    bounds = sorted({0, len(stored), *(bisect_right(stored, gap) for gap in gaps)})
    return [[stored[first], stored[end - 1]] for first, end in pairwise(bounds)]


def _packed(cut: Cut | None) -> list[Any] | None:
    return list(astuple(cut)) if cut else None


def _cut_of(item: Item) -> dict[str, Any]:
    assert item.trim is not None
    trim = item.trim
    how = {
        "text": _packed(trim.text),
        "arguments": _packed(trim.arguments),
        "without_media": trim.without_media,
        "without_reasoning": trim.without_reasoning,
    }
    sizes = {"seq": item.seq, "tokens": item.tokens, "full_tokens": trim.full_tokens}
    return {**sizes, **{name: value for name, value in how.items() if value}}


def _stand_ins(items: Sequence[Item]) -> list[dict[str, Any]]:
    found, after = [], 0
    for item in items:
        after = item.seq or after
        if not item.seq:
            found.append({"after": after, "tokens": item.tokens, "message": item.message.to_dict()})
    return found


def _reference(found: Recalled, own: str) -> list[Any]:
    elsewhere = [] if found.conversation == own else [found.conversation, checksum(found.text)]
    return [found.seq, found.start, found.stop, *elsewhere]
