"""Brings the text index up to a tape's head. It is derived, so it is written in batches when it is needed."""

import re
from functools import partial
from itertools import islice

from unlost.messages import Message
from unlost.quoting import encodable
from unlost.search.chunks import spans
from unlost.search.dates import stamp_terms
from unlost.search.terms import speaker_term, terms
from unlost.storage import entries, passages, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.entries import Entry, Span
from unlost.storage.passages import Passage
from unlost.storage.tapes import Tape

_BATCH = 400
_LABEL = re.compile(r"(\w{1,24})(?: \w{1,24})?(?:: |：)")
_INDEXED = (*entries.SPOKEN, "document")
# A model's searches of its memory, and their results, only repeat what is indexed already.
_ECHOES = ("<memory_data>\n", "conversation_search(", "archival_memory_search(", "read_result(")


def text_of(entry: Entry) -> str:
    """The text that an entry is found by: a document's, or a message's with its tool calls."""
    return str(entry.value["text"]) if entry.kind == "document" else spoken(Message.parse(entry.value))


def spoken(message: Message) -> str:
    return "\n".join(
        filter(None, [message.flattened().text, *(f"{call.name}({call.arguments})" for call in message.calls)])
    )


def catch_up(database: Database, tape: Tape) -> Tape:
    """Index the tape at least as far as this row's head, and return its row as it then is."""
    goal = tape.head
    while tape.indexed < goal:
        batch = database.read(partial(_next_batch, tape))
        indexed = batch[-1].seq if len(batch) == _BATCH else tape.head
        found = _passages(tape, batch)  # The slow part, so it runs before the lock is taken.
        newer = database.write(partial(_store, tape, found, indexed))
        if newer is None:
            break
        tape = newer
    return tape


def _next_batch(tape: Tape, sql: Sql) -> list[Entry]:
    return list(islice(entries.read(sql, (Span(tape.id, tape.indexed, tape.head),), _INDEXED), _BATCH))


def _passages(tape: Tape, batch: list[Entry]) -> list[Passage]:
    found: list[Passage] = []
    for entry in batch:
        text, speaker = _said(entry)
        if entry.kind in ("assistant", "tool") and text.startswith(_ECHOES):
            continue
        named = terms(speaker)[:1]
        lead = [*map(speaker_term, named), *stamp_terms(entry.at), *(() if text.startswith(speaker) else named)]
        for start, stop in spans(text):
            piece = encodable(text[start:stop]).replace("\0", "\ufffd")
            if piece.strip():
                number = passages.passage_id(tape.id, tape.passages + len(found) + 1)
                words = " ".join([*lead, *terms(piece)])
                found.append(Passage(number, entry.seq, entry.at, start, stop, entry.kind, piece, words))
    return found


def _said(entry: Entry) -> tuple[str, str]:
    """An entry's text and who said it: the message's `name`, or the label that a transcript puts before it."""
    if entry.kind not in ("user", "assistant"):
        return text_of(entry), ""
    message = Message.parse(entry.value)
    label = _LABEL.match(message.text)
    return spoken(message), str(message.data.get("name") or (label[1] if label else ""))


def _store(tape: Tape, found: list[Passage], indexed: int, sql: Sql) -> Tape | None:
    now = tapes.find(sql, tape.kind, tape.name, lock=True)
    if now is None or now.id != tape.id:
        return None
    if (now.indexed, now.index_key) == (tape.indexed, tape.index_key):  # Else another worker got there first.
        passages.add(sql, tape, found, indexed)
    return tapes.by_id(sql, tape.id)
