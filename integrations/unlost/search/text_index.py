"""Brings the text index up to a tape's head. It is derived, so it is written in batches when it is needed."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from itertools import islice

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

WHOLE = "¦"
"""The last term of a passage that is all there is to its message."""

_BATCH = 400
_LABEL = re.compile(r"(\w{1,24})(?: \w{1,24})?(?:: |：)")
_INDEXED = (*entries.SEARCHED, "document")
# A model's searches of its memory, and their results, only repeat what is indexed already.
ECHOES = ("<memory_data>\n", "conversation_search(", "archival_memory_search(", "read_result(")


def text_of(entry: Entry) -> str:
    """The text that an entry is found by: a document's, a handoff's state, or a message's with its tool calls."""
    if entry.kind in ("document", "anchor"):
        return str(entry.value["text" if entry.kind == "document" else "state"])
    return spoken(Message.parse(entry.value))


def spoken(message: Message) -> str:
    return "\n".join(
        filter(None, [message.flattened().text, *(f"{call.name}({call.arguments})" for call in message.calls)])
    )


def speaker(message: Message) -> str:
    """Its `name`, or the label that a transcript puts before it."""
    return name_of(message) or (label[0].rstrip(":： ") if (label := _LABEL.match(message.text)) else "")


def catch_up(database: Database, tape: Tape, through: int | None = None) -> Tape:
    """Index the tape at least as far as `through` or this row's head, and return its row as it then is."""
    goal = tape.head if through is None else min(through, tape.head)
    while tape.indexed < goal:
        batch = database.read(partial(_next_batch, Span(tape.id, tape.indexed, goal)))
        indexed = batch[-1].seq if len(batch) == _BATCH else goal
        earlier = Span(tape.id, 0, tape.indexed)
        asked = batch and batch[0].kind == "tool" and database.read(partial(_last_call, earlier))
        found = _passages(
            tape, batch, asked.calls if asked else ()
        )  # The slow part, so it runs before the lock is taken.
        newer = database.write(partial(_store, tape, found, indexed))
        if newer is None:
            break
        tape = newer
    return tape


def _next_batch(span: Span, sql: Sql) -> list[Entry]:
    return list(islice(entries.read(sql, (span,), _INDEXED), _BATCH))


def _last_call(span: Span, sql: Sql) -> Message | None:
    return Message.parse(entry.value) if (entry := entries.latest(sql, (span,), "assistant")) else None


def _passages(tape: Tape, batch: list[Entry], calls: Sequence[ToolCall]) -> list[Passage]:
    """`calls` are those that the batch's first results answer."""
    found: list[Passage] = []
    for entry in batch:
        text, name, who, first, is_plain = "", "", "", 0, False
        if entry.kind in ("document", "anchor"):
            text = text_of(entry)
        elif (message := Message.parse(entry.value)).role == "tool":
            text = spoken(message)
            name = name_of(message) or next((ascii(c.name)[1:-1] for c in calls if c.id == message.call_id), "")
        else:
            text, name, who, calls = spoken(message), name_of(message), speaker(message), message.calls
            is_plain = message.is_plain and not calls
            first = thinking_end(text) if entry.kind == "assistant" else 0
        if text == FORGOTTEN or (entry.kind in ("assistant", "tool") and text.startswith(ECHOES)):
            continue
        named = terms(who)[:1]
        lead = [
            *map(speaker_term, named),
            *stamp_terms(entry.at, entry.offset),
            *(() if text.startswith(who) else named),
        ]
        defined = units.definitions(text[first:]) if entry.kind != "document" else []
        for start, stop in units.passages(text[first:]):
            piece = storable(text[first + start : first + stop])
            if piece.strip():
                number = passages.passage_id(tape.id, tape.passages + len(found) + 1)
                names = [name for at, name in defined[bisect_left(defined, (start,)) : bisect_left(defined, (stop,))]]
                marks = [definition_term(""), *map(definition_term, names)] if names else []
                marks += [WHOLE] if is_plain and len(piece) == len(text) else []
                place, words = (first + start, first + stop), " ".join([*lead, *terms(piece), *stems(piece), *marks])
                found.append(Passage(number, entry.seq, entry.at, *place, entry.kind, piece, words, entry.offset, name))
    return found


def _store(tape: Tape, found: list[Passage], indexed: int, sql: Sql) -> Tape | None:
    now = tapes.find(sql, tape.kind, tape.name, lock=True)
    if now is None or now.id != tape.id:
        return None
    if (now.indexed, now.index_key) == (tape.indexed, tape.index_key):  # Else another worker got there first.
        passages.add(sql, tape, found, indexed)
    return tapes.by_id(sql, tape.id)
