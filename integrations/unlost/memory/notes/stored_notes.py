"""Keeps the list of a conversation's notes. A rule may add to it, and only a model or the app may retire from it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from operator import attrgetter, itemgetter
from typing import Any, Literal, NamedTuple, get_args

from unlost.memory.notes import cues
from unlost.memory.notes.statements import Kind, Statement, key_spans, statements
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

_MOST_PER_SPEAKER = 64
_MOST_IN_ALL = 512
KINDS: tuple[Kind, ...] = get_args(Kind)
"""The kinds of note, from the one that is kept longest."""

Status = Literal["found", "judged", "retired"]
"""A rule found the note, the summarizer judged that it lasts, or the summarizer judged that it no longer holds."""

# How likely a later message is to undo a note. These numbers are stored.
_UNRELATED = 0
_UNLIKELY = 1
DOUBTFUL = 2
"""From this strength on, a later message keeps the note from being restated beside the question."""
_LIKELY = 3
_VERY_LIKELY = 4
_CERTAIN = 9
"""The summarizer has named this message as the one that takes the note back."""

_MOST_SEQUELS = 4
_MOST_RETRACTIONS = 12
_BRIEF_BYTES = 60
_LONGEST_RETRACTION = 160


class Sequel(NamedTuple):
    """A later message that might undo a note. It is shown wherever the note is."""

    strength: int
    quote: Quote


@dataclass(frozen=True)
class StoredNote:
    start: int
    """The index in its message's text at which the note starts."""
    kind: Kind
    text: str
    quote: Quote
    """Its message, with enough around the note not to mislead."""
    alone: Quote
    """The note's own words."""
    terms: frozenset[str]
    status: Status = "found"
    sequels: tuple[Sequel, ...] = ()
    key: str = field(init=False, compare=False)
    """The key under which the app's corrections of this note are stored."""
    quotes: tuple[Quote, ...] = field(init=False, compare=False, repr=False)
    """What a prompt shows for the note: the messages that might undo it, and then its own."""
    rank: tuple[bool, int] = field(init=False, compare=False, repr=False)
    """A note with a lower rank is kept longer."""
    row: tuple[object, ...] = field(init=False, compare=False, repr=False)
    """The note as a checkpoint stores it."""

    def __post_init__(self) -> None:
        """Works out what each eviction needs of every note, since most notes last for many evictions."""
        stop = self.start + len(self.text)
        stored_sequels = [(sequel.quote.seq, sequel.strength) for sequel in self.sequels]
        vars(self).update(  # The class is frozen, so plain assignment would raise.
            key=f"{self.quote.seq}:{self.start}",
            quotes=(*[sequel.quote for sequel in self.sequels], self.quote),
            rank=(self.status == "retired", KINDS.index(self.kind)),
            row=(self.quote.seq, self.start, stop, self.kind, self.status, stored_sequels),
        )


class Noted(NamedTuple):
    """The notes of the messages up to `through`, oldest first."""

    through: int = 0
    notes: tuple[StoredNote, ...] = ()
    retractions: tuple["ScannedMessage", ...] = ()
    """The last short messages that take something back. They may undo a note in another of the user's conversations."""


class ScannedMessage(NamedTuple):
    """What the rules need to know about a user's message, to compare it with the notes before it."""

    quote: Quote
    terms: frozenset[str]
    takes_back: bool
    is_brief: bool
    is_instruction: bool
    is_question: bool
    names_language: bool

    @staticmethod
    def of(item: CountedMessage) -> "ScannedMessage":
        cache = item.message.derived
        key = ScannedMessage, item.seq
        if key not in cache:
            quote = quote_of(item, key_spans(spoken(item.message)))
            cache[key] = ScannedMessage(
                quote,
                content_terms(quote.text),
                takes_back=cues.TAKING_BACK.is_in(quote.text),
                is_brief=len(quote.text.encode()) <= _BRIEF_BYTES,
                is_instruction=any(statement.kind == "instruction" for statement in _statements_of(item)),
                is_question=is_question(quote.text),
                names_language=cues.LANGUAGE.is_in(quote.text),
            )
        scanned: ScannedMessage = cache[key]
        return scanned

    def bearing_on(self, note: StoredNote, *, is_next: bool = False) -> int:
        """Returns how likely this message is to undo the note. `is_next` says that it is the user's very next one."""
        is_instruction_note = note.kind == "instruction"
        # Anyone can change how the assistant is to answer, but a fact is its speaker's own.
        if self.quote.name != note.quote.name and not is_instruction_note:
            return _UNRELATED
        if self.names_language and is_instruction_note and cues.LANGUAGE.is_in(note.text):
            if self.is_question:
                return DOUBTFUL
            return _VERY_LIKELY if self.is_brief or self.takes_back else _LIKELY

        shared = len(self.terms & note.terms)
        if self.takes_back and (shared or is_next):
            return _LIKELY if self.is_question else _VERY_LIKELY
        if self.takes_back and is_instruction_note:
            return DOUBTFUL if self.is_question else _LIKELY
        if shared and is_instruction_note and (self.is_brief or self.is_instruction):
            return DOUBTFUL
        if self.is_question:
            return _UNRELATED
        is_same_subject = shared and 2 * shared >= len(note.terms) and 3 * shared >= len(self.terms)
        if is_same_subject:
            return DOUBTFUL
        return _UNLIKELY if is_next and self.is_brief else _UNRELATED


def note_of(item: CountedMessage, statement: Statement, status: Status = "found") -> StoredNote:
    start, stop, kind = statement
    text = spoken(item.message)
    quote = quote_of(item, key_spans(text, [(start, stop)]))
    words = storable(text[start:stop])
    return StoredNote(start, kind, words, quote, quote_of(item, ((start, stop),)), content_terms(words), status)


def scanned(noted: Noted, items: Iterable[CountedMessage], through: int, picked: Sequence[StoredNote] = ()) -> Noted:
    """Adds the notes and sequels in the messages after `noted.through`, and the notes that a model has `picked`."""
    notes = list(noted.notes)
    retractions = noted.retractions
    previous_seq = max((note.quote.seq for note in notes), default=0)
    for item in items:
        if item.message.role != "user" or item.seq <= noted.through or item.message.text == FORGOTTEN:
            continue
        message = ScannedMessage.of(item)
        may_undo_any_note = message.takes_back or message.names_language
        for index, note in enumerate(notes):
            is_next = note.quote.seq == previous_seq
            if is_next or may_undo_any_note or not message.terms.isdisjoint(note.terms):
                notes[index] = with_sequel(note, message, is_next=is_next)
        if may_undo_any_note and len(message.quote.text) <= _LONGEST_RETRACTION:
            retractions = (*retractions, message)[-_MOST_RETRACTIONS:]

        new = {statement.start: note_of(item, statement) for statement in _statements_of(item)}
        new.update((note.start, note) for note in picked if note.quote.seq == item.seq)
        notes += [new[start] for start in sorted(new)]
        if new and len(notes) > 2 * _MOST_PER_SPEAKER:  # Every message is compared with every note, so keep them few.
            notes = _bounded(notes)
        previous_seq = item.seq
    return Noted(max(through, noted.through), tuple(_bounded(notes)), retractions)


def judged(noted: Noted, picked: Sequence[StoredNote], retired: Mapping[str, CountedMessage]) -> Noted:
    """Applies the summarizer's verdicts. `retired` maps a note's key to the message that takes the note back."""
    if not picked and not retired:
        return noted
    notes = {note.key: note for note in noted.notes}
    for note in picked:
        known = notes.get(note.key, note)
        if known.status != "retired":
            notes[note.key] = replace(known, kind=note.kind, status="judged")
    for key in retired.keys() & notes.keys():
        notes[key] = replace(
            notes[key], status="retired", sequels=(Sequel(_CERTAIN, ScannedMessage.of(retired[key]).quote),)
        )
    in_order = sorted(notes.values(), key=lambda note: (note.quote.seq, note.start))
    return noted._replace(notes=tuple(_bounded(in_order)))


def by_priority(notes: Sequence[StoredNote]) -> list[StoredNote]:
    """Sorts the notes: instructions, then preferences, then facts, each from the newest. Speakers take turns."""
    return [note for _, note in _taking_turns(notes)]


def _taking_turns(notes: Sequence[StoredNote]) -> list[tuple[int, StoredNote]]:
    """Returns each speaker's first note, then each speaker's second, and so on, each with its number from 0."""
    numbers: dict[str, Iterator[int]] = defaultdict(count)
    newest_first = notes[::-1]
    ranked = sorted(newest_first, key=attrgetter("rank"))
    numbered = [(next(numbers[note.quote.name]), note) for note in ranked]
    return sorted(numbered, key=itemgetter(0))


def checkpoint(noted: Noted) -> dict[str, Any]:
    """Returns the body of a `notes` entry, which saves a later load from scanning the messages again."""
    places = Plain(note.row for note in noted.notes)
    return {"through": noted.through, "quotes": places, "turnings": [said.quote.seq for said in noted.retractions]}


def restored(sql: Sql, line: Line, body: Mapping[str, Any]) -> Noted:
    """Returns the notes of a checkpoint, without those whose messages have been erased since."""
    # Formats 1 and 2 gave a note no status and no sequels.
    rows: list[list[Any]] = [row if len(row) > 4 else [*row, "found", []] for row in body["quotes"]]
    retraction_seqs = body.get("turnings", ())
    wanted = set(retraction_seqs)
    for seq, *_, stored_sequels in rows:
        wanted.add(seq)
        wanted.update(later for later, _ in stored_sequels)
    items = read_items(sql, line, wanted)
    said = {seq: item for seq, item in items.items() if item.message.role == "user" and item.message.text != FORGOTTEN}

    notes = []
    for seq, start, stop, kind, status, stored_sequels in rows:
        if seq not in said or kind not in KINDS:
            continue
        note = note_of(said[seq], Statement(start, stop, kind), status)
        sequels = []
        for later, strength in stored_sequels:
            if later in said:
                sequels.append(Sequel(strength, ScannedMessage.of(said[later]).quote))
        if note.text:
            notes.append(replace(note, sequels=tuple(sequels)))
    retractions = tuple(ScannedMessage.of(said[seq]) for seq in retraction_seqs if seq in said)
    return Noted(body["through"], tuple(notes), retractions)


def caught_up(sql: Sql, line: Line, noted: Noted, through: int) -> Noted:
    """Reads and scans the messages up to `through` that `noted` does not cover yet."""
    unread = entries.read(sql, entries.clipped(line, noted.through, through), ["user"])
    return scanned(noted, map(item_from, unread), through)


def load(sql: Sql, line: Line, through: int) -> Noted:
    """Returns a line's notes, from its last checkpoint and the messages after that."""
    stored = entries.latest(sql, line, "notes")
    return caught_up(sql, line, restored(sql, line, stored.value) if stored else Noted(), through)


def _statements_of(item: CountedMessage) -> list[Statement]:
    known = item.message.derived
    if statements not in known:
        known[statements] = statements(spoken(item.message))
    found: list[Statement] = known[statements]
    return found


def with_sequel(note: StoredNote, said: ScannedMessage, *, is_next: bool = False) -> StoredNote:
    """Adds a later message to the note's sequels, if it is among the likeliest to undo the note. Shorter ones win."""
    strength = said.bearing_on(note, is_next=is_next)
    if not strength or note.status == "retired":
        return note
    sequels = [Sequel(strength, said.quote), *note.sequels]
    sequels.sort(key=lambda one: (one.quote.name != note.quote.name, -one.strength, len(one.quote.text)))
    likeliest = tuple(sequels[:_MOST_SEQUELS])
    return note if likeliest == note.sequels else replace(note, sequels=likeliest)


def _bounded(notes: list[StoredNote]) -> list[StoredNote]:
    """Drops the notes beyond the limits. The oldest of the least important kind go first."""
    if len(notes) <= _MOST_PER_SPEAKER:
        return notes
    kept = {id(note) for number, note in _taking_turns(notes)[:_MOST_IN_ALL] if number < _MOST_PER_SPEAKER}
    return [note for note in notes if id(note) in kept]
