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

_SQLITE_HEADER = b"SQLite format 3\0"
_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


def export(database: Database, path: FilePath, conversation: str | None, user: str | None) -> DataReport:
    conversation = selection.checked_conversation(conversation)
    user = selection.checked_user(user)
    target = path_of(path)

    def snapshot(sql: Sql) -> DataReport:
        file.seek(0)  # After a dropped connection this runs again.
        file.truncate()
        return _write(sql, file, conversation, user)

    try:
        _check_target(target, database)
        with _open_atomically(target.resolve()) as file:
            return database.snapshot(snapshot)
    except OSError as error:
        raise StorageError(
            f"Cannot write {target}: {error.strerror}. Check that its folder exists, is writable and has room."
        ) from None


def _write(sql: Sql, file: TextIO, conversation: str | None, user: str | None) -> DataReport:
    chosen = selection.selected(sql, conversation, user)
    if conversation is not None:
        chosen = _with_bases_and_user(sql, chosen)
    conversation_ids = selection.conversation_ids(chosen)
    names = {tape.id: tape.name for tape in chosen}
    entry_count = message_count = 0

    print(export_format.header_line(), file=file)
    for tape in chosen:
        base = None if tape.base_id is None else names[tape.base_id]
        print(export_format.tape_line(tape, base), file=file)
        # One conversation's export leaves out what the user's other conversations saved.
        is_filtered = conversation is not None and tape.kind != "conversation"
        for entry in entries.read(sql, lineage.own(tape)):
            if is_filtered and entry.source not in conversation_ids:
                continue
            print(export_format.entry_line(entry), file=file)
            entry_count += 1
            if entry.kind in entries.MESSAGES:
                message_count += 1
    print(export_format.closing_line(len(chosen), entry_count), file=file)
    return DataReport(conversation_ids, message_count)


def _with_bases_and_user(sql: Sql, family: list[Tape]) -> list[Tape]:
    """Adds the conversations that the first was forked from, and its user's tape."""
    while base := tapes.base_of(sql, family[0]):
        family = [base, *family]
    owner = family[0].owner
    user_tape = tapes.find(sql, "user", owner) if owner else None
    return [*family, user_tape] if user_tape else family


def _check_target(target: Path, database: Database) -> None:
    if target.exists() and not target.is_file():
        raise ConfigurationError(f"{target} is not a regular file. Give the path of a file to write.")
    # Closing any descriptor of a file drops this process's locks on it, so our own files are ruled out unopened.
    if _is_file_of(database, target) or _has_sqlite_header(target):
        raise ConfigurationError(f"{target} is a database's file, and an export would destroy it. Give another path.")


def _is_file_of(database: Database, target: Path) -> bool:
    if database.path is None:
        return False
    own_files = [Path(f"{database.path.resolve()}{suffix}") for suffix in _SQLITE_SUFFIXES]
    return target.resolve() in own_files or (target.exists() and target.samefile(database.path))


def _has_sqlite_header(target: Path) -> bool:
    if not target.exists():
        return False
    with target.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


@contextmanager
def _open_atomically(target: Path) -> Iterator[TextIO]:
    """Opens a temporary file that only its owner can read. It takes the target's place once it is complete."""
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
