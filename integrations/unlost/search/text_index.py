"""Adds a tape's new entries to the text index.

The index is derived from the tape, so it is not written with each message. It catches up in batches before a search.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from unlost.messages.content import ToolCall
from unlost.messages.message import FORGOTTEN, Message, name_of
from unlost.search.date_terms import stamp_terms
from unlost.storage import entries, passages, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.entries import Entry, Span
from unlost.storage.passages import Passage
from unlost.storage.tapes import Tape
from unlost.text import units
from unlost.text.languages import stems
from unlost.text.quoting import storable
from unlost.text.terms import definition_term, speaker_term, terms
from unlost.text.thinking import thinking_end

WHOLE_MESSAGE = "¦"
"""The last term of a passage that is its whole message. Recall can quote such a passage without reading the tape."""

_BATCH_SIZE = 400
_SPEAKER_LABEL = re.compile(r"(\w{1,24})(?: \w{1,24})?(?:: |：)")
_INDEXED_KINDS = (*entries.SEARCHED, "document")
_MEMORY_TOOL_OPENINGS = ("<memory_data>\n", "conversation_search(", "archival_memory_search(", "read_result(")
"""A model's searches of its memory, and their results, are not indexed. They only repeat what is indexed already."""


class _Indexable(NamedTuple):
    """What is indexed of one entry."""

    text: str
    name: str = ""
    """The name of its speaker or its tool, as the message gives it."""
    speaker: str = ""
    """The speaker whom a query may name."""
    start: int = 0
    """Where the indexed part of the text starts. A model's thinking is left out."""
    is_plain: bool = False
    """Whether the text is all that the message holds."""


def text_of(entry: Entry) -> str:
    """Returns the text that an entry is found by: a document, a handoff's state, or a message with its tool calls."""
    if entry.kind == "document":
        return str(entry.value["text"])
    if entry.kind == "anchor":
        return str(entry.value["state"])
    return spoken(Message.parse(entry.value))


def spoken(message: Message) -> str:
    """Returns a message's text, and then a line for each of its tool calls."""
    calls = [f"{call.name}({call.arguments})" for call in message.calls]
    text = message.flattened().text
    return "\n".join([text, *calls] if text else calls)


def catch_up(database: Database, tape: Tape, through: int | None = None) -> Tape:
    """Indexes the tape up to the seq `through`, or up to `tape.head`, and returns the tape's row as it then is."""
    goal = tape.head if through is None else min(through, tape.head)
    while tape.indexed < goal:
        batch = database.read(partial(_next_batch, Span(tape.id, tape.indexed, goal)))
        indexed = batch[-1].seq if len(batch) == _BATCH_SIZE else goal
        calls: Sequence[ToolCall] = ()
        if batch and batch[0].kind == "tool":
            calls = database.read(partial(_last_calls, Span(tape.id, 0, tape.indexed)))
        # Making the passages is the slow part, so it is done before the write takes its lock.
        new_passages = _passages(tape, batch, calls)
        updated = database.write(partial(_store, tape, new_passages, indexed))
        if updated is None:
            break
        tape = updated
    return tape


def _next_batch(span: Span, sql: Sql) -> list[Entry]:
    return list(islice(entries.read(sql, (span,), _INDEXED_KINDS), _BATCH_SIZE))


def _last_calls(span: Span, sql: Sql) -> Sequence[ToolCall]:
    entry = entries.latest(sql, (span,), "assistant")
    return Message.parse(entry.value).calls if entry else ()


def _passages(tape: Tape, batch: list[Entry], calls: Sequence[ToolCall]) -> list[Passage]:
    """Splits a batch into passages. `calls` are the tool calls that the results at the start of the batch answer."""
    found: list[Passage] = []
    for entry in batch:
        if entry.kind in ("document", "anchor"):
            source = _Indexable(text_of(entry))
        else:
            message = Message.parse(entry.value)
            if message.role == "tool":
                source = _Indexable(spoken(message), name_of(message) or _tool_name(message, calls))
            else:
                source = _indexable_message(message, entry.kind)
                calls = message.calls
        is_memory_tool = entry.kind in ("assistant", "tool") and source.text.startswith(_MEMORY_TOOL_OPENINGS)
        if source.text == FORGOTTEN or is_memory_tool:
            continue
        for start, stop, text, joined_terms in _split(entry, source):
            id = passages.passage_id(tape.id, tape.passages + len(found) + 1)
            found.append(
                Passage(id, entry.seq, entry.at, start, stop, entry.kind, text, joined_terms, entry.offset, source.name)
            )
    return found


def _indexable_message(message: Message, kind: str) -> _Indexable:
    text = spoken(message)
    name = speaker = name_of(message)
    if not name and (label := _SPEAKER_LABEL.match(message.text)):  # A transcript puts "Ada: " before the text.
        speaker = label[0].rstrip(":： ")
    start = thinking_end(text) if kind == "assistant" else 0
    return _Indexable(text, name, speaker, start, message.is_plain and not message.calls)


def _tool_name(result: Message, calls: Sequence[ToolCall]) -> str:
    for call in calls:
        if call.id == result.call_id:
            return ascii(call.name)[1:-1]  # A model may write characters that a database cannot store.
    return ""


def _split(entry: Entry, source: _Indexable) -> Iterator[tuple[int, int, str, str]]:
    """Yields the start, the stop, the text and the terms of each of an entry's passages."""
    speaker_terms = terms(source.speaker)[:1]
    shared_terms = [*map(speaker_term, speaker_terms), *stamp_terms(entry.at, entry.offset)]
    if not source.text.startswith(source.speaker):
        shared_terms += speaker_terms
    body = source.text[source.start :]
    definitions = units.definitions(body) if entry.kind != "document" else []

    for start, stop in units.passages(body):
        text = storable(body[start:stop])
        if not text.strip():
            continue
        passage_terms = [*shared_terms, *terms(text), *stems(text)]
        defined_here = definitions[bisect_left(definitions, (start,)) : bisect_left(definitions, (stop,))]
        if defined_here:
            passage_terms.append(definition_term(""))
            passage_terms.extend(definition_term(name) for _, name in defined_here)
        if source.is_plain and len(text) == len(source.text):
            passage_terms.append(WHOLE_MESSAGE)
        yield source.start + start, source.start + stop, text, " ".join(passage_terms)


def _store(tape: Tape, new_passages: list[Passage], indexed: int, sql: Sql) -> Tape | None:
    """Stores the passages unless another worker has done so. It returns None if the tape has been forgotten."""
    current = tapes.find(sql, tape.kind, tape.name, lock=True)
    if current is None or current.id != tape.id:
        return None
    if (current.indexed, current.index_key) == (tape.indexed, tape.index_key):
        passages.add(sql, tape, new_passages, indexed)
    return tapes.by_id(sql, tape.id)
