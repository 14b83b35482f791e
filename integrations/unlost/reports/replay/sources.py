"""Opens the conversations to replay: any history that import reads, an unlost export or an unlost database."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from unlost.data import importing, selection
from unlost.data.files import FilePath
from unlost.data.sources import reading, tables
from unlost.data.sources.history import Hints, History, Row
from unlost.errors import ConfigurationError, MessageError
from unlost.messages.message import Message
from unlost.reports.replay.app_text import AppText, app_texts
from unlost.storage import entries, lineage
from unlost.storage.database import Database, Sql
from unlost.storage.migrations import open_database
from unlost.storage.tapes import Tape


class Recording(NamedTuple):
    """One conversation to replay."""

    history: History
    app_texts: Mapping[int, AppText] = {}
    """By the position of a reply in the history, what else its request held. Only unlost's own data records this."""


class Source(NamedTuple):
    """A source's conversations, which are read one at a time."""

    recordings: Iterator[Recording]
    size: int
    notes: Sequence[str] = ()
    """What the reader had to leave out."""


@contextmanager
def open_source(path: FilePath, hints: Hints) -> Iterator[Source]:
    with ExitStack() as stack:
        try:
            source = _open(reading.source_of(path), hints, stack)
        except OSError as error:
            raise MessageError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None
        yield source


def _open(location: reading.Source, hints: Hints, stack: ExitStack) -> Source:
    if hints.table is None and reading.is_database(location) and tables.holds_unlost(location):
        database = stack.enter_context(closing(open_database(location, read_only=True)))
        return _from_database(database, hints)

    is_export, records = importing.opened(location, Hints(table=hints.table))
    if is_export:
        folder = stack.enter_context(TemporaryDirectory(prefix="unlost-replay-"))
        database = stack.enter_context(closing(open_database(Path(folder, "copy.db"))))
        importing.restore(database, location, records)
        return _from_database(database, hints)

    histories = stack.enter_context(reading.histories(location, records, hints))
    left_out = [note for note in histories.notes if note.startswith("Left out")]
    return Source(map(Recording, histories), len(histories), left_out)


def _from_database(database: Database, hints: Hints) -> Source:
    if replace(hints, conversation=None, user=None) != Hints():
        raise ConfigurationError("unlost's own data needs no options that say how to read it. Leave them out.")
    selected = database.read(lambda sql: selection.selected(sql, hints.conversation, hints.user))
    tapes = [tape for tape in selected if tape.kind == "conversation"]
    recordings = (database.read(partial(_read_recording, tape)) for tape in tapes)
    return Source(recordings, len(tapes))


def _read_recording(tape: Tape, sql: Sql) -> Recording:
    """Reads the conversation's current branch."""
    stored = list(entries.read(sql, lineage.current(sql, tape), (*entries.MESSAGES, "prompt")))
    rows = [
        Row(Message.parse(entry.value), tape.name, entry.at, offset=entry.offset)
        for entry in stored
        if entry.kind != "prompt"
    ]
    # A system message is stored only once, so it may stand on a branch that an edit has replaced.
    stored_preambles = entries.read(sql, lineage.ancestry(sql, tape), ["preamble"])
    preambles = {entry.key: Message.parse(entry.value) for entry in stored_preambles}
    return Recording(History(tape.name, tape.owner, rows), app_texts(stored, preambles))
