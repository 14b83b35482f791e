"""The notes as a prompt and the app see them: with the app's corrections, and with those of the user's other chats."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, overload

from unlost.errors import ConfigurationError
from unlost.memory.notes import stored_notes
from unlost.memory.notes.statements import SHORT, Kind
from unlost.memory.notes.stored_notes import DOUBTFUL, Noted, Said, Sequel, StoredNote
from unlost.memory.quotes.quoting import item_from, quote_of
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.search.date_terms import local_time
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.storage.tapes import Tape
from unlost.text.languages import content_terms
from unlost.text.quoting import storable

_MOST_TURNINGS = 64


class ActiveNote(NamedTuple):
    """A note that nobody has removed or retired."""

    note: StoredNote
    """If the app has corrected it, its text and its quote are the correction's."""
    seq: int
    """The message that it came from."""
    is_corrected: bool


class _Chat(NamedTuple):
    notes: Sequence[ActiveNote]
    turnings: Sequence[Said]


@dataclass(frozen=True)
class Note:
    """A standing instruction, a preference or a lasting fact, in the user's own words.

    Attributes:
        text: The user's sentence, word for word, or your app's correction of it.
        kind: `"instruction"`, `"preference"` or `"fact"`. When there is no room for all notes, that is their order.
        at: When the user said it or, if it was corrected, when your app did that.
        conversation: The id of the conversation in which the user said it.
        handle: The handle of the message that it is from. That conversation's `read` takes it.
        start: The index in that message's text at which the sentence starts.
        corrected: Whether your app has changed the text with `Notes.correct`.
        speaker: The `name` of that message, or an empty string.
    """

    text: str
    kind: Kind
    at: datetime
    conversation: str
    handle: int
    start: int
    corrected: bool
    speaker: str = ""


class Notes(Sequence[Note]):
    """The notes of a conversation, as a sequence of `Note`, oldest first. Get them from `Conversation.notes`.

    Memory finds notes in the user's messages by itself. Once a note's message has left the prompt, the note is quoted
    there in its place. With `recall_scope="user"`, the notes of the user's other conversations are included.
    """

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
        """Changes the text of a note. The message that it came from stays as it is.

        Args:
            note: One of these notes.
            text: The text that prompts show in its place, of 1 to 420 characters.

        Raises:
            ConfigurationError: The text is empty or too long, or the note is no longer among these.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "I live in Leeds. What should I see?"})
        chat.notes.correct(chat.notes[0], "I live in York.")
        print(chat.notes)
        ```

        ```output
        Notes(['I live in York.'])
        ```
        """
        if not isinstance(text, str) or not 0 < len(text.strip()) <= SHORT:
            raise ConfigurationError(f"A note is text of 1 to {SHORT} characters. Shorten it, or use remove().")
        self._write(note, storable(text.strip()))

    def remove(self, note: Note) -> None:
        """Stops showing a note. Its message can still be recalled, unless you erase that with `Memory.forget`.

        Args:
            note: One of these notes.

        Raises:
            ConfigurationError: The note is no longer among these.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "I live in Leeds. I prefer trains."})
        chat.notes.remove(chat.notes[0])
        print(chat.notes)
        ```

        ```output
        Notes(['I prefer trains.'])
        ```
        """
        self._write(note, None)

    def _write(self, note: Note, text: str | None) -> None:
        place = isinstance(note, Note) and (note.conversation, note.handle, note.start)
        if place not in [(one.conversation, one.handle, one.start) for one in self]:
            raise ConfigurationError("That is not one of this conversation's notes now. Take one from `notes`.")
        body = {"text": text, "speaker": note.speaker} if note.speaker and text else {"text": text}
        entry = Entry.new("correction", body, key=f"{note.handle}:{note.start}")
        self._journal.of_conversation(note.conversation).write(lambda *_: [entry], create=False)

    def _listed(self) -> list[Note]:
        journal, state = self._journal, self._journal.read()
        if not journal.options.notes:
            return []
        line = entries.clipped(state.line, state.reset_at)
        noted = journal.database.read(lambda sql: stored_notes.caught_up(sql, line, state.noted, state.head))
        listed = []
        own = _Chat(_active(noted, state.corrections, line), noted.turnings)
        for note, seq, is_corrected in _together(own, _of_others(journal, state)):
            at, name = local_time(note.quote.at, note.quote.offset), note.quote.conversation or journal.name
            listed.append(Note(note.text, note.kind, at, name, seq, note.start, is_corrected, note.quote.name))
        return listed


def active_notes(journal: Journal, state: State) -> tuple[ActiveNote, ...]:
    """Those whose messages have left the prompt, oldest first. It is the same object until they change."""
    if not journal.options.notes:
        return ()
    others, derived = _of_others(journal, state), journal.cache.derived
    basis = state.noted, state.corrections, others
    known: tuple[object, tuple[ActiveNote, ...]] = derived.get("notes", (None, ()))
    if known[0] != basis:
        line = entries.clipped(state.line, state.reset_at)
        own = _Chat(_active(state.noted, state.corrections, line), state.noted.turnings)
        known = basis, _together(own, others)
    derived["notes"] = basis, known[1]  # The same objects are compared much sooner than equal ones.
    return known[1]


def _together(own: _Chat, others: Sequence[_Chat]) -> tuple[ActiveNote, ...]:
    """Oldest first. What is taken back in one conversation may have been said in another."""
    if not others:
        return tuple(own.notes)
    turnings = sorted((said for chat in (own, *others) for said in chat.turnings), key=lambda said: said.quote.at)
    together = []
    for active in (one for chat in (*others, own) for one in chat.notes):
        note = active.note
        for said in turnings[-_MOST_TURNINGS:]:
            if said.quote.at > note.quote.at and said.quote.conversation != note.quote.conversation:
                note = stored_notes.followed(note, said)
        together.append(active._replace(note=note))
    return tuple(sorted(together, key=lambda one: one.note.quote.at))


def _active(noted: Noted, corrections: Mapping[str, Entry], line: Line) -> list[ActiveNote]:
    notes = {note.key: note for note in noted.notes}
    # A quote must not show the sentence that was changed, so the other notes of its message stand alone.
    changed = {note.quote.seq for note in noted.notes if note.key in corrections}
    active = []
    for key, note in notes.items():
        if key not in corrections and note.status != "retired":
            sequels = tuple(one for one in note.sequels if one.quote.seq not in changed or one.strength > DOUBTFUL)
            quote = note.alone if note.quote.seq in changed else note.quote
            shown = replace(note, quote=quote, sequels=sequels) if changed else note
            active.append(ActiveNote(shown, note.quote.seq, is_corrected=False))
    for key, correction in corrections.items():
        seq, start = map(int, key.split(":"))
        is_on_line = any(span.after < seq <= span.through for span in line)
        if (text := correction.value["text"]) and is_on_line:
            kind = notes[key].kind if key in notes else "fact"
            quote = quote_of(item_from(correction))
            sequels = notes[key].sequels if key in notes else ()
            corrected = StoredNote(start, kind, text, quote, quote, content_terms(text), "judged", sequels)
            active.append(ActiveNote(corrected, seq, is_corrected=True))
    return sorted(active, key=lambda one: (one.seq, one.note.start))


def _of_others(journal: Journal, state: State) -> tuple[_Chat, ...]:
    """The notes of the user's other conversations, if recall reaches them."""
    if journal.options.recall_scope != "user" or state.tape is None or (user := state.tape.owner) is None:
        return ()
    own, derived = {state.tape.id, *(span.tape for span in state.line)}, journal.of_user(user).cache.derived
    before, now = derived.get("others", {}), dict[tuple[int, int, str], _Chat]()
    for tape in journal.database.read(lambda sql: tapes.owned_by(sql, user)):
        key = tape.id, tape.head, tape.index_key
        if tape.kind == "conversation" and tape.base_id is None and (tape.id not in own or key in before):
            now[key] = before[key] if key in before else journal.database.read(partial(_read, tape))
    derived["others"] = now
    return tuple(chat for key, chat in now.items() if key[0] not in own)


def _read(tape: Tape, sql: Sql) -> _Chat:
    line = lineage.current(sql, tape)
    reset = entries.latest(sql, line, "anchor", "reset")
    line = entries.clipped(line, reset.seq if reset else 0)
    corrections = {str(one.key): one for one in entries.latest_by_key(sql, lineage.ancestry(sql, tape), "correction")}

    def named(note: StoredNote) -> StoredNote:
        sequels = tuple(Sequel(strength, one._replace(conversation=tape.name)) for strength, one in note.sequels)
        quote, alone = (one._replace(conversation=tape.name) for one in (note.quote, note.alone))
        return replace(note, quote=quote, alone=alone, sequels=sequels)

    noted = stored_notes.load(sql, line, tape.head)
    notes = [one._replace(note=named(one.note)) for one in _active(noted, corrections, line)]
    return _Chat(notes, [said._replace(quote=said.quote._replace(conversation=tape.name)) for said in noted.turnings])
