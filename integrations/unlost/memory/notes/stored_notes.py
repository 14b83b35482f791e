"""Keeps the list of a conversation's notes. A rule may add to it, and only a model or the app may retire from it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, get_args

from unlost.memory.notes import cues
from unlost.memory.notes.statements import Kind, Statement, statements, telling_spans
from unlost.memory.quotes.quoting import item_from, quote_of, read_items
from unlost.messages.message import FORGOTTEN
from unlost.prompt.parts import CountedMessage
from unlost.prompt.quotes import Quote
from unlost.search.text_index import spoken
from unlost.storage import entries
from unlost.storage.codec import Plain
from unlost.storage.database import Sql
from unlost.storage.entries import Line
from unlost.tasks.subjects import is_question
from unlost.text.languages import content_terms
from unlost.text.quoting import storable

MOST, _MOST_OF_ALL = 64, 512
"""The notes that are kept of one speaker, and of all together."""
KINDS: tuple[Kind, ...] = get_args(Kind)
"""From the kind that is kept longest."""

Status = Literal["found", "judged", "retired"]
"""A rule found it, the summarizer judged that it lasts, or the summarizer judged that it no longer holds."""

DOUBTFUL = 2
"""A later message that bears on a note this much keeps it from being restated."""

_MOST_SEQUELS = 4
_MOST_TURNINGS = 12
_BRIEF, _TURNING = 60, 160
_CITED = 9


class Sequel(NamedTuple):
    """A later message that might undo a note. It is shown wherever the note is."""

    strength: int
    quote: Quote


@dataclass(frozen=True)
class StoredNote:
    start: int
    kind: Kind
    text: str
    quote: Quote
    """Its message, with enough around the note not to mislead."""
    alone: Quote
    """The note's own words."""
    terms: frozenset[str]
    status: Status = "found"
    sequels: tuple[Sequel, ...] = ()

    @property
    def key(self) -> str:
        """That of the app's corrections of it."""
        return f"{self.quote.seq}:{self.start}"


class Noted(NamedTuple):
    """The notes of the messages up to `through`, oldest first."""

    through: int = 0
    notes: tuple[StoredNote, ...] = ()
    turnings: tuple["Said", ...] = ()
    """The last short messages that take something back, which may be a note of another conversation."""


class Said(NamedTuple):
    """A user's message, as it is compared with the notes before it."""

    quote: Quote
    terms: frozenset[str]
    turns_back: bool
    is_brief: bool
    is_instruction: bool
    is_question: bool
    names_language: bool

    @staticmethod
    def of(item: CountedMessage) -> "Said":
        known = item.message.derived
        if (Said, item.seq) not in known:
            quote = quote_of(item, telling_spans(spoken(item.message)))
            known[Said, item.seq] = Said(
                quote,
                content_terms(quote.text),
                turns_back=cues.TURNING_BACK.is_in(quote.text),
                is_brief=len(quote.text.encode()) <= _BRIEF,
                is_instruction=any(kind == "instruction" for _, _, kind in _statements_of(item)),
                is_question=is_question(quote.text),
                names_language=cues.LANGUAGE.is_in(quote.text),
            )
        said: Said = known[Said, item.seq]
        return said

    def bearing_on(self, note: StoredNote, *, is_next: bool = False) -> int:
        """How likely it is to undo the note: 0 if nothing suggests so."""
        if self.quote.name != note.quote.name and note.kind != "instruction":
            return 0  # Anyone can change how the assistant is to answer, but a fact is its speaker's own.
        shared = len(self.terms & note.terms)
        if self.names_language and note.kind == "instruction" and cues.LANGUAGE.is_in(note.text):
            if self.is_question:
                return 2
            return 4 if self.is_brief or self.turns_back else 3
        if self.turns_back and (shared or is_next):
            return 3 if self.is_question else 4
        if self.turns_back and note.kind == "instruction":
            return 2 if self.is_question else 3
        if shared and note.kind == "instruction" and (self.is_brief or self.is_instruction):
            return 2
        if self.is_question:
            return 0
        if shared and 2 * shared >= len(note.terms) and 3 * shared >= len(self.terms):
            return 2
        return int(is_next and self.is_brief)


def note_of(item: CountedMessage, statement: Statement, status: Status = "found") -> StoredNote:
    start, stop, kind = statement
    text = spoken(item.message)
    quote = quote_of(item, telling_spans(text, [(start, stop)]))
    words = storable(text[start:stop])
    return StoredNote(start, kind, words, quote, quote_of(item, ((start, stop),)), content_terms(words), status)


def scanned(noted: Noted, items: Iterable[CountedMessage], through: int, picked: Sequence[StoredNote] = ()) -> Noted:
    """With what the rules find in the messages after `noted.through`, and what a model has `picked` from them."""
    notes, turnings = list(noted.notes), noted.turnings
    previous = max((note.quote.seq for note in notes), default=0)
    for item in items:
        if item.message.role != "user" or item.seq <= noted.through or item.message.text == FORGOTTEN:
            continue
        said = Said.of(item)
        bears_on_any = said.turns_back or said.names_language
        for index, note in enumerate(notes):
            is_next = note.quote.seq == previous
            if is_next or bears_on_any or not said.terms.isdisjoint(note.terms):
                notes[index] = followed(note, said, is_next=is_next)
        if bears_on_any and len(said.quote.text) <= _TURNING:
            turnings = (*turnings, said)[-_MOST_TURNINGS:]
        new = {statement.start: note_of(item, statement) for statement in _statements_of(item)}
        new.update((note.start, note) for note in picked if note.quote.seq == item.seq)
        notes += [new[start] for start in sorted(new)]
        if new and len(notes) > 2 * MOST:
            notes = _bounded(notes)
        previous = item.seq
    return Noted(max(through, noted.through), tuple(_bounded(notes)), turnings)


def judged(noted: Noted, picked: Sequence[StoredNote], retired: Mapping[str, CountedMessage]) -> Noted:
    """With a model's verdicts. `retired` gives the message that takes a note back, by the note's key."""
    if not picked and not retired:
        return noted
    notes = {note.key: note for note in noted.notes}
    for note in picked:
        if (known := notes.get(note.key, note)).status != "retired":
            notes[note.key] = replace(known, kind=note.kind, status="judged")
    for key in retired.keys() & notes.keys():
        notes[key] = replace(notes[key], status="retired", sequels=(Sequel(_CITED, Said.of(retired[key]).quote),))
    in_order = sorted(notes.values(), key=lambda note: (note.quote.seq, note.start))
    return noted._replace(notes=tuple(_bounded(in_order)))


def by_priority(notes: Sequence[StoredNote]) -> list[StoredNote]:
    """Instructions first, then preferences, then facts, and of each kind the newest. Speakers take turns."""
    return [note for _, note in _in_turns(notes)]


def _in_turns(notes: Sequence[StoredNote]) -> list[tuple[int, StoredNote]]:
    """Each note with the number of its own speaker's notes that come before it, and in the order of those numbers."""
    counts = Counter[str]()
    numbered = []
    newest_first = notes[::-1]
    for note in sorted(newest_first, key=_rank):
        numbered.append((counts[note.quote.name], note))
        counts[note.quote.name] += 1
    return sorted(numbered, key=lambda pair: pair[0])


def _rank(note: StoredNote) -> tuple[bool, int]:
    """The lower it is, the longer the note is kept."""
    return note.status == "retired", KINDS.index(note.kind)


def checkpoint(noted: Noted) -> dict[str, Any]:
    """The body of a `notes` entry, so that a load need not search the messages again."""
    places = Plain()
    for note in noted.notes:
        sequels = [[sequel.quote.seq, sequel.strength] for sequel in note.sequels]
        places.append([note.quote.seq, note.start, note.start + len(note.text), note.kind, note.status, sequels])
    return {"through": noted.through, "quotes": places, "turnings": [said.quote.seq for said in noted.turnings]}


def restored(sql: Sql, line: Line, body: Mapping[str, Any]) -> Noted:
    """The notes of a checkpoint. Formats 1 and 2 gave a note no status and no sequels."""
    places: list[list[Any]] = [place if len(place) > 4 else [*place, "found", []] for place in body["quotes"]]
    wanted = {place[0] for place in places} | {seq for *_, later in places for seq, _ in later}
    items = read_items(sql, line, wanted.union(body.get("turnings", ())))
    said = {seq: item for seq, item in items.items() if item.message.role == "user" and item.message.text != FORGOTTEN}
    notes = []
    for seq, start, stop, kind, status, later in places:
        if seq in said and kind in KINDS:
            sequels = tuple(Sequel(strength, Said.of(said[one]).quote) for one, strength in later if one in said)
            notes.append(replace(note_of(said[seq], Statement(start, stop, kind), status), sequels=sequels))
    turnings = tuple(Said.of(said[seq]) for seq in body.get("turnings", ()) if seq in said)
    return Noted(body["through"], tuple(note for note in notes if note.text), turnings)


def caught_up(sql: Sql, line: Line, noted: Noted, through: int) -> Noted:
    """With the notes of the messages up to `through`."""
    unread = entries.read(sql, entries.clipped(line, noted.through, through), ["user"])
    return scanned(noted, map(item_from, unread), through)


def load(sql: Sql, line: Line, through: int) -> Noted:
    """A line's notes, from its last checkpoint on."""
    stored = entries.latest(sql, line, "notes")
    return caught_up(sql, line, restored(sql, line, stored.value) if stored else Noted(), through)


def _statements_of(item: CountedMessage) -> list[Statement]:
    known = item.message.derived
    if statements not in known:
        known[statements] = statements(spoken(item.message))
    found: list[Statement] = known[statements]
    return found


def followed(note: StoredNote, said: Said, *, is_next: bool = False) -> StoredNote:
    """With a later message among its sequels, if that is among the likeliest to undo it. Short ones are."""
    strength = said.bearing_on(note, is_next=is_next)
    if not strength or note.status == "retired":
        return note
    sequels = [Sequel(strength, said.quote), *note.sequels]
    sequels.sort(key=lambda one: (one.quote.name != note.quote.name, -one.strength, len(one.quote.text)))
    return replace(note, sequels=tuple(sequels[:_MOST_SEQUELS]))


def _bounded(notes: list[StoredNote]) -> list[StoredNote]:
    """The oldest of the least kind go first."""
    if len(notes) <= MOST:
        return notes
    kept = {id(note) for number, note in _in_turns(notes)[:_MOST_OF_ALL] if number < MOST}
    return [note for note in notes if id(note) in kept]
