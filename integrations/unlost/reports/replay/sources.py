"""The conversations to replay: any history that import reads, an unlost export or an unlost database."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from unlost.data import importing, selection
from unlost.data.files import FilePath
from unlost.data.sources import reading, tables
from unlost.data.sources.grouping import Histories
from unlost.data.sources.history import Hints, History, Row
from unlost.errors import ConfigurationError, MessageError
from unlost.messages.message import Message
from unlost.storage import entries, lineage
from unlost.storage.database import Database, Sql
from unlost.storage.migrations import open_database
from unlost.storage.tapes import Tape


class Stored:
    """The current branch of each conversation in an unlost database."""

    notes: tuple[str, ...] = ()

    def __init__(self, database: Database, hints: Hints) -> None:
        if replace(hints, conversation=None, user=None) != Hints():
            raise ConfigurationError("unlost's own data needs no options that say how to read it. Leave them out.")
        self._database = database
        chosen = database.read(lambda sql: selection.selected(sql, hints.conversation, hints.user))
        self._tapes = [tape for tape in chosen if tape.kind == "conversation"]

    def __len__(self) -> int:
        return len(self._tapes)

    def __iter__(self) -> Iterator[History]:
        return (self._database.read(partial(_history, tape)) for tape in self._tapes)


@contextmanager
def conversations(given: FilePath, hints: Hints) -> Iterator[Histories | Stored]:
    with ExitStack() as stack:
        found: Histories | Stored
        try:
            source = reading.source_of(given)
            if hints.table is None and reading.is_database(source) and tables.holds_unlost(source):
                found = Stored(stack.enter_context(closing(open_database(source, read_only=True))), hints)
            elif (opened := importing.opened(source, Hints(table=hints.table)))[0]:
                folder = stack.enter_context(TemporaryDirectory(prefix="unlost-replay-"))
                copy = stack.enter_context(closing(open_database(Path(folder, "copy.db"))))
                importing.restore(copy, source, opened[1])
                found = Stored(copy, hints)
            else:
                found = stack.enter_context(reading.histories(source, opened[1], hints))
        except OSError as error:
            raise MessageError(f"Cannot read {error.filename}: {error.strerror}. Check the path.") from None
        yield found


def _history(tape: Tape, sql: Sql) -> History:
    read = entries.read(sql, lineage.current(sql, tape), entries.MESSAGES)
    return History(
        tape.name,
        tape.owner,
        [Row(Message.parse(entry.value), tape.name, entry.at, offset=entry.offset) for entry in read],
    )
