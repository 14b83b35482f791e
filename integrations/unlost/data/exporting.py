"""Writes tapes to a file, as they stood at one moment. The file appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from unlost.data import export_format, selection
from unlost.data.files import FilePath, path_of
from unlost.data.report import DataReport
from unlost.errors import ConfigurationError, StorageError
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.tapes import Tape

_SQLITE = b"SQLite format 3\0"


def export(database: Database, path: FilePath, conversation: str | None, user: str | None) -> DataReport:
    conversation, user = selection.checked(conversation, user)
    target = path_of(path)

    def snapshot(sql: Sql) -> DataReport:
        file.seek(0)  # After a dropped connection this runs again.
        file.truncate()
        return _write(sql, file, conversation, user)

    try:
        _check_target(target, database)
        with _replacing(target.resolve()) as file:
            return database.snapshot(snapshot)
    except OSError as error:
        raise StorageError(
            f"Cannot write {target}: {error.strerror}. Check that its folder exists, is writable and has room."
        ) from None


def _write(sql: Sql, file: TextIO, conversation: str | None, user: str | None) -> DataReport:
    chosen = selection.selected(sql, conversation, user)
    sources = None
    if conversation is not None:
        chosen = _with_what_it_needs(sql, chosen)
        sources = set(selection.names(chosen))
    names, count, messages = {tape.id: tape.name for tape in chosen}, 0, 0
    file.write(export_format.header() + "\n")
    for tape in chosen:
        file.write(export_format.tape_line(tape, None if tape.base_id is None else names[tape.base_id]) + "\n")
        for entry in entries.read(sql, lineage.own(tape)):
            if tape.kind == "conversation" or sources is None or entry.source in sources:
                file.write(export_format.entry_line(entry) + "\n")
                count, messages = count + 1, messages + (entry.kind in entries.MESSAGES)
    file.write(export_format.closing(len(chosen), count) + "\n")
    return DataReport(selection.names(chosen), messages)


def _with_what_it_needs(sql: Sql, family: list[Tape]) -> list[Tape]:
    """With the conversations that it was forked from, and its user's tape."""
    while base := tapes.base_of(sql, family[0]):
        family = [base, *family]
    shared = tapes.find(sql, "user", family[0].owner) if family[0].owner else None
    return [*family, shared] if shared else family


def _check_target(target: Path, database: Database) -> None:
    own = database.path and [Path(f"{database.path.resolve()}{end}") for end in ("", "-wal", "-shm", "-journal")]
    taken = target.resolve() in (own or ())
    if not taken and target.exists():
        if not target.is_file():
            raise ConfigurationError(f"{target} is not a regular file. Give the path of a file to write.")
        # Closing any descriptor of a file drops this process's locks on it, so our own database is never opened.
        taken = database.path is not None and target.samefile(database.path)
        if not taken:
            with target.open("rb") as file:
                taken = file.read(len(_SQLITE)) == _SQLITE
    if taken:
        raise ConfigurationError(f"{target} is a database's file, and an export would destroy it. Give another path.")


@contextmanager
def _replacing(target: Path) -> Iterator[TextIO]:
    descriptor, temporary = tempfile.mkstemp(dir=target.parent, prefix=".unlost-export-")
    try:
        with open(descriptor, "w", encoding="utf-8", newline="\n") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, target)
    except BaseException:
        os.unlink(temporary)
        raise
