"""The part of the working context that fills itself: what is in force, and the app's way to list and mend it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, overload

from unlost.errors import ConfigurationError
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.memory.working import quotes
from unlost.memory.working.quotes import Quote, Quotes
from unlost.memory.working.statements import LONGEST, Kind
from unlost.quoting import storable
from unlost.search.dates import local_time
from unlost.storage import entries, lines, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape


class Standing(NamedTuple):
    """A quote that is in force."""

    said: Quote
    shown: Quote
    """The same, or the text and place of the app's correction."""


@dataclass(frozen=True)
class Note:
    """A standing instruction, preference or lasting fact, in the user's own words."""

    text: str
    kind: Kind
    at: datetime
    conversation: str
    handle: int
    """The message that it is from. That conversation's `read` takes it."""
    start: int
    """Where in that message it starts."""
    corrected: bool


class Notes(Sequence[Note]):
    """A conversation's notes, oldest first. Each is shown in the prompt once its message has left it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @overload
    def __getitem__(self, index: int) -> Note: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Note]: ...
    def __getitem__(self, index: int | slice) -> Note | Sequence[Note]:
        return self._listed()[index]

    def __iter__(self) -> Iterator[Note]:
        return iter(self._listed())

    def __len__(self) -> int:
        return len(self._listed())

    def __repr__(self) -> str:
        return f"Notes({[note.text for note in self]!r})"

    def correct(self, note: Note, text: str) -> None:
        """Show this text in the note's place. The message that it came from stays as it is."""
        if not isinstance(text, str) or not 0 < len(text.strip()) <= LONGEST:
            raise ConfigurationError(f"A note is text of 1 to {LONGEST} characters. Shorten it, or use remove().")
        self._write(note, storable(text.strip()))

    def remove(self, note: Note) -> None:
        """Stop showing a note. Its message can still be recalled; `Memory.forget` erases that."""
        self._write(note, None)

    def _write(self, note: Note, text: str | None) -> None:
        place = isinstance(note, Note) and (note.conversation, note.handle, note.start)
        if place not in [(one.conversation, one.handle, one.start) for one in self]:
            raise ConfigurationError("That is not one of this conversation's notes now. Take one from `notes`.")
        entry = Entry.new("correction", {"text": text}, key=quotes.key(note.handle, note.start))
        self._journal.of_conversation(note.conversation).write(lambda *_: [entry], create=False)

    def _listed(self) -> list[Note]:
        def note(said: Quote, shown: Quote) -> Note:
            at, name = local_time(shown.at, shown.offset), said.conversation or self._journal.name
            return Note(shown.text, said.kind, at, name, said.seq, said.start, shown is not said)

        return [note(*one) for one in in_force(self._journal, self._journal.read())]


def in_force(journal: Journal, state: State) -> tuple[Standing, ...]:
    """The conversation's own and, if recall reaches them, the user's others'. The same object until they change."""
    others = _of_others(journal, state) if journal.options.notes and journal.options.recall_scope == "user" else ()
    basis, derived = (state.notes, state.corrections, others), journal.cache.derived
    known: tuple[object, tuple[Standing, ...]] = derived.get("notes", (None, ()))
    if known[0] != basis:
        corrections = {"": state.corrections, **{other.name: other.corrections for other in others}}
        said = state.notes
        if others:
            said = quotes.merged((), sorted([*(q for one in others for q in one.said), *said], key=lambda q: q.at))
        standing = (
            _corrected(quote, corrections[quote.conversation].get(quotes.key(quote.seq, quote.start))) for quote in said
        )
        known = derived["notes"] = basis, tuple(filter(None, standing))
    return known[1]


class _Other(NamedTuple):
    name: str
    said: Quotes
    corrections: Mapping[str, Entry]


def _of_others(journal: Journal, state: State) -> tuple[_Other, ...]:
    if state.tape is None or (user := state.tape.owner) is None:
        return ()
    own, derived = {state.tape.id, *(span.tape for span in state.line)}, journal.of_user(user).cache.derived
    before, now = derived.get("others", {}), dict[tuple[int, int, str], _Other]()
    for tape in journal.database.read(lambda sql: tapes.owned_by(sql, user)):
        key = tape.id, tape.head, tape.index_key
        if tape.kind == "conversation" and tape.base_id is None and (tape.id not in own or key in before):
            now[key] = before.get(key) or journal.database.read(partial(_read, tape))
    derived["others"] = now
    return tuple(other for key, other in now.items() if other.said and key[0] not in own)


def _read(tape: Tape, sql: Sql) -> _Other:
    line = lines.current(sql, tape)
    reset = entries.latest(sql, line, "anchor", "reset")
    said = quotes.load(sql, entries.clipped(line, reset.seq if reset else 0))
    corrections = entries.latest_by_key(sql, lines.ancestry(sql, tape), "correction") if said else []
    named = tuple(replace(quote, conversation=tape.name) for quote in said)
    return _Other(tape.name, named, {str(entry.key): entry for entry in corrections})


def _corrected(quote: Quote, correction: Entry | None) -> Standing | None:
    if correction is None:
        return Standing(quote, quote)
    if (text := correction.value["text"]) is None:
        return None
    place = replace(quote, seq=correction.seq, start=0, stop=len(text), at=correction.at, offset=correction.offset)
    return Standing(quote, replace(place, text=text, speaker=""))
