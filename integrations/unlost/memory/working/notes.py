"""The notes as a prompt and the app see them: with the app's corrections, and with those of the user's other chats."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from typing import NamedTuple, overload

from unlost.errors import ConfigurationError
from unlost.memory.notes import stored_notes
from unlost.memory.notes.statements import SHORT_MESSAGE, Kind
from unlost.memory.notes.stored_notes import DOUBTFUL, Noted, ScannedMessage, Sequel, StoredNote
from unlost.memory.quotes.quoting import item_from, quote_of
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.prompt.quotes import Quote
from unlost.search.date_terms import local_time
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.storage.tapes import Tape
from unlost.text.languages import content_terms
from unlost.text.quoting import storable

_MOST_RETRACTIONS = 64


class ActiveNote(NamedTuple):
    """A note that nobody has removed or retired."""

    note: StoredNote
    """If the app has corrected the note, this has the correction's text and quote."""
    seq: int
    """The message that it came from."""
    is_corrected: bool


class _ChatNotes(NamedTuple):
    notes: Sequence[ActiveNote]
    retractions: Sequence[ScannedMessage]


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
        if not isinstance(text, str) or not 0 < len(text.strip()) <= SHORT_MESSAGE:
            raise ConfigurationError(f"A note is text of 1 to {SHORT_MESSAGE} characters. Shorten it, or use remove().")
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
        """Stores a correction. One with no text removes the note."""
        current = [(one.conversation, one.handle, one.start) for one in self]
        if not isinstance(note, Note) or (note.conversation, note.handle, note.start) not in current:
            raise ConfigurationError("That is not one of this conversation's notes now. Take one from `notes`.")
        body = {"text": text}
        if note.speaker and text:
            body["speaker"] = note.speaker
        entry = Entry.new("correction", body, key=f"{note.handle}:{note.start}")
        self._journal.of_conversation(note.conversation).write(lambda sql, state: [entry], create=False)

    def _listed(self) -> list[Note]:
        journal = self._journal
        state = journal.read()
        if not journal.options.notes:
            return []
        line = entries.clipped(state.line, state.reset_at)
        noted = journal.database.read(lambda sql: stored_notes.caught_up(sql, line, state.noted, state.head))
        own = _ChatNotes(_with_corrections(noted, state.corrections, line), noted.retractions)
        return [_public(active, journal.name) for active in _merged(own, _of_other_chats(journal, state))]


def active_notes(journal: Journal, state: State) -> tuple[ActiveNote, ...]:
    """Returns the notes whose messages have left the prompt, oldest first. It is the same object until they change."""
    if not journal.options.notes:
        return ()
    others = _of_other_chats(journal, state)

    def merge() -> tuple[ActiveNote, ...]:
        line = entries.clipped(state.line, state.reset_at)
        own = _ChatNotes(_with_corrections(state.noted, state.corrections, line), state.noted.retractions)
        return _merged(own, others)

    return journal.cache.reuse("notes", (state.noted, state.corrections, others), merge)


def _public(active: ActiveNote, conversation: str) -> Note:
    note, quote = active.note, active.note.quote
    return Note(
        text=note.text,
        kind=note.kind,
        at=local_time(quote.at, quote.offset),
        conversation=quote.conversation or conversation,
        handle=active.seq,
        start=note.start,
        corrected=active.is_corrected,
        speaker=quote.name,
    )


def _merged(own: _ChatNotes, others: Sequence[_ChatNotes]) -> tuple[ActiveNote, ...]:
    """Merges the notes of several conversations, oldest first. One conversation may take back a note of another."""
    if not others:
        return tuple(own.notes)
    retractions = [message for chat in (own, *others) for message in chat.retractions]
    retractions.sort(key=lambda message: message.quote.at)
    merged = []
    for chat in (*others, own):
        for active in chat.notes:
            note = active.note
            for message in retractions[-_MOST_RETRACTIONS:]:
                if message.quote.at > note.quote.at and message.quote.conversation != note.quote.conversation:
                    note = stored_notes.with_sequel(note, message)
            merged.append(active._replace(note=note))
    return tuple(sorted(merged, key=lambda active: active.note.quote.at))


def _with_corrections(noted: Noted, corrections: Mapping[str, Entry], line: Line) -> list[ActiveNote]:
    """Returns the notes that are not retired, as the app has corrected or removed them."""
    notes = {note.key: note for note in noted.notes}
    changed_seqs = {note.quote.seq for note in noted.notes if note.key in corrections}
    active = []
    for key, note in notes.items():
        if key not in corrections and note.status != "retired":
            shown = _without_changed_messages(note, changed_seqs) if changed_seqs else note
            active.append(ActiveNote(shown, note.quote.seq, is_corrected=False))

    for key, correction in corrections.items():
        seq, start = map(int, key.split(":"))
        text = correction.value["text"]
        is_on_line = any(span.after < seq <= span.through for span in line)
        if not text or not is_on_line:
            continue
        original = notes.get(key)
        kind = original.kind if original else "fact"
        sequels = original.sequels if original else ()
        quote = quote_of(item_from(correction))
        corrected = StoredNote(start, kind, text, quote, quote, content_terms(text), "judged", sequels)
        active.append(ActiveNote(corrected, seq, is_corrected=True))
    return sorted(active, key=lambda one: (one.seq, one.note.start))


def _without_changed_messages(note: StoredNote, changed_seqs: Collection[int]) -> StoredNote:
    """A quote must not show a sentence that the app has changed, so the other notes of that message stand alone."""
    quote = note.alone if note.quote.seq in changed_seqs else note.quote
    sequels = tuple(one for one in note.sequels if one.quote.seq not in changed_seqs or one.strength > DOUBTFUL)
    return replace(note, quote=quote, sequels=sequels)


def _of_other_chats(journal: Journal, state: State) -> tuple[_ChatNotes, ...]:
    """Returns the notes of the user's other conversations, if recall reaches those. Only changed ones are read."""
    if journal.options.recall_scope != "user" or state.tape is None or state.tape.owner is None:
        return ()
    user = state.tape.owner
    own_ids = {state.tape.id, *(span.tape for span in state.line)}
    users_cache = journal.of_user(user).cache.derived  # All of the user's conversations share it.
    before = users_cache.get("others", {})
    now: dict[tuple[int, int, str], _ChatNotes] = {}
    for tape in journal.database.read(lambda sql: tapes.owned_by(sql, user)):
        if tape.kind != "conversation" or tape.base_id is not None:
            continue
        version = tape.id, tape.head, tape.index_key
        if version in before:
            now[version] = before[version]
        elif tape.id not in own_ids:
            now[version] = journal.database.read(partial(_read_chat, tape))
    users_cache["others"] = now
    return tuple(chat for (tape_id, _, _), chat in now.items() if tape_id not in own_ids)


def _read_chat(tape: Tape, sql: Sql) -> _ChatNotes:
    """Reads the notes of another conversation, and marks each quote with that conversation's id."""
    line = lineage.current(sql, tape)
    reset = entries.latest(sql, line, "anchor", "reset")
    line = entries.clipped(line, reset.seq if reset else 0)
    stored_corrections = entries.latest_by_key(sql, lineage.ancestry(sql, tape), "correction")
    corrections = {str(entry.key): entry for entry in stored_corrections}
    noted = stored_notes.load(sql, line, tape.head)

    def marked(quote: Quote) -> Quote:
        return quote._replace(conversation=tape.name)

    notes = []
    for active in _with_corrections(noted, corrections, line):
        note = active.note
        sequels = tuple(Sequel(strength, marked(quote)) for strength, quote in note.sequels)
        note = replace(note, quote=marked(note.quote), alone=marked(note.alone), sequels=sequels)
        notes.append(active._replace(note=note))
    retractions = [message._replace(quote=marked(message.quote)) for message in noted.retractions]
    return _ChatNotes(notes, retractions)
