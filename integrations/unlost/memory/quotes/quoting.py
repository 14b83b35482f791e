"""Makes quotes of stored messages. The tape holds a quote only as a reference, from which it can be made again."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from unlost.memory.quotes import steps
from unlost.messages.content import Media
from unlost.messages.message import FORGOTTEN, Message, name_of
from unlost.prompt.parts import CountedMessage
from unlost.prompt.quotes import Quote, dated
from unlost.search.text_index import spoken
from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.text.quoting import storable
from unlost.text.units import Spans, excerpt

Reference = int | Mapping[str, Any]
"""The seq of a whole message, or {seq, and any of spans, through, conversation and checksum}. See `Quote`."""


def quote_of(item: CountedMessage, spans: Spans | None = None) -> Quote:
    """Quotes all of a message, or only these spans of its text."""
    message = item.message
    text = spoken(message)
    whole = ((0, len(text)),)
    shown = excerpt(text, whole if spans is None else spans)
    if not message.is_plain:
        attachments = [f"[{part.kind} not shown]" for part in message.parts if isinstance(part, Media)]
        shown = "\n".join(filter(None, [shown, " ".join(attachments)]))
    is_whole = spans in (None, whole)
    name = name_of(message)
    role = "handoff" if item.is_handoff else message.role
    return Quote(item.at, "", item.seq, spans or whole, role, storable(shown), name, item.offset, is_whole)


def quote_of_step(step: Sequence[CountedMessage], *, in_full: bool = False) -> Quote:
    """Quotes a message's calls with their outcomes. `in_full` adds the message's text, and shortens no arguments."""
    calling, results = step[0], [item.message for item in step[1:]]
    text = steps.described(calling.message, results, whole_arguments=in_full)
    said = calling.message.text if in_full else ""
    spans = ((0, len(said)),) if in_full else ()
    role = "tool"
    if said.strip():
        role, text = "assistant", f"{excerpt(said, spans)}\ntool: {text}"
    return Quote(
        calling.at,
        "",
        calling.seq,
        spans,
        role,
        storable(text),
        "",
        calling.offset,
        is_whole=False,
        through=step[-1].seq,
    )


def item_from(entry: Entry) -> CountedMessage:
    """Returns an entry as a message, with no count. A handoff's state and a note's correction become user messages."""
    if entry.kind == "anchor":
        message = Message.parse({"role": "user", "content": entry.value["state"], "name": entry.value["name"]})
        return CountedMessage(entry.seq, entry.at, message, 0, offset=entry.offset, is_handoff=True)
    if entry.kind == "correction":
        message = Message.parse(
            {"role": "user", "content": entry.value["text"] or "", "name": entry.value.get("speaker")}
        )
    else:
        message = Message.parse(entry.value)
    return CountedMessage(entry.seq, entry.at, message, 0, offset=entry.offset)


def transcript_of(messages: Iterable[Entry]) -> str:
    """Writes out these messages whole, each under its day and with its speaker."""
    quotes = (quote_of(item_from(entry)) for entry in messages)
    return dated((quote.local, quote.line) for quote in quotes)


def reference_to(quote: Quote) -> Reference:
    if quote.is_whole and not quote.conversation:
        return quote.seq
    reference: dict[str, Any] = {"seq": quote.seq}
    if not quote.is_whole:
        reference["spans"] = [list(span) for span in quote.spans]
    if quote.through:
        reference["through"] = quote.through
    if quote.conversation:
        reference.update(conversation=quote.conversation, checksum=checksum(quote.text))
    return reference


def checksum(text: str) -> int:
    """Tells a quote from another that has taken its place. It is too short to give a forgotten text away."""
    return zlib.crc32(text.encode()) & 0xFFFF


def seqs_of(reference: Reference) -> range:
    """The entries that a quote is made of."""
    if isinstance(reference, int):
        return range(reference, reference + 1)
    return range(reference["seq"], reference.get("through", reference["seq"]) + 1)


def resolved(reference: Reference, items: Mapping[int, CountedMessage]) -> Quote | None:
    """Makes a quote again from its reference, or returns None if its message has been forgotten."""
    first, *others = seqs_of(reference)
    item = items.get(first)
    if item is None or item.message.text == FORGOTTEN:
        return None
    if isinstance(reference, int) or "spans" not in reference:
        return quote_of(item)
    if "through" in reference:
        results = [items[seq] for seq in others if seq in items and items[seq].message.role == "tool"]
        return quote_of_step([item, *results], in_full=bool(reference["spans"]))
    return quote_of(item, tuple((start, stop) for start, stop in reference["spans"]))


def read_items(sql: Sql, line: Line, seqs: Iterable[int]) -> dict[int, CountedMessage]:
    found = entries.at_seqs(sql, line, seqs)
    return {entry.seq: item_from(entry) for entry in found if entry.kind in entries.SPOKEN}


def loaded(sql: Sql, line: Line, references: Sequence[Reference]) -> tuple[Quote, ...]:
    items = read_items(sql, line, chain.from_iterable(map(seqs_of, references)))
    return tuple(filter(None, (resolved(reference, items) for reference in references)))
