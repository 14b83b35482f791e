"""Reads an export or another program's history into a database, in one transaction."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from unlost.data import export_format
from unlost.data.export_importer import Restorer
from unlost.data.files import FilePath, faults_at
from unlost.data.history_importer import adopt
from unlost.data.report import DataReport
from unlost.data.sources import reading
from unlost.data.sources.history import Hints
from unlost.data.sources.reading import Placed, Source
from unlost.errors import ConfigurationError, MessageError, StorageError
from unlost.memory.options import Options
from unlost.memory.tape.local_files import IMPORTED, marked
from unlost.storage.database import Database, Sql
from unlost.storage.entries import MESSAGES, Entry

Admit = Callable[[Entry], Entry]
"""Gives an entry as it is to be stored."""

_LOCAL_FILES = (
    "Some messages name files on this machine. They are stored, and sent to models without those files. To send the "
    "files of a source that you trust, forget those conversations, and import it with local_files=True or "
    "--local-files."
)


def import_file(
    database: Database, options: Options, path: FilePath, hints: Hints, local_files: bool = False
) -> DataReport:
    with_files = False

    def admit(entry: Entry) -> Entry:
        nonlocal with_files
        if local_files:
            return entry._replace(source=None) if entry.kind in MESSAGES and entry.source == IMPORTED else entry
        stored = marked(entry)
        with_files = with_files or stored is not entry
        return stored

    report = _imported(database, options, path, hints, admit)
    return replace(report, notes=(*report.notes, _LOCAL_FILES)) if with_files else report


def _imported(database: Database, options: Options, path: FilePath, hints: Hints, admit: Admit) -> DataReport:
    try:
        source = reading.source_of(path)
        if database.path and isinstance(source, Path) and source.samefile(database.path):
            raise ConfigurationError(f"{source} is the database itself. Give an export or a file of messages.")
        is_export, records = opened(source, hints)
        if is_export:
            return restore(database, source, records, admit)
        with reading.histories(source, records, hints) as histories:
            report = database.write(lambda sql: adopt(sql, options, histories, admit))
            return replace(report, notes=histories.notes)
    except MessageError as error:
        raise MessageError(f"{error} Nothing was imported.") from None
    except OSError as error:
        raise MessageError(f"Cannot read {error.filename or 'the source'}: {error.strerror}. Check the path.") from None


def opened(source: Source, hints: Hints) -> tuple[bool, Iterator[Placed]]:
    """Whether it is an unlost export, and its records."""
    records = reading.records(source, hints.table)
    if (first := next(records, None)) is None:
        if reading.is_database(source):
            return False, records
        raise MessageError(f"{source} is empty. Check the path.")
    is_export = export_format.marker(first[1]) is not None
    if is_export and hints != Hints():
        raise ConfigurationError(
            f"{source} is an unlost export, which names its own conversations, users and times. Give no options."
        )
    return is_export, chain([first], records)


def restore(database: Database, source: Source, records: Iterator[Placed], admit: Admit = marked) -> DataReport:
    unread = [records]

    def transaction(sql: Sql) -> DataReport:
        if not unread and not (isinstance(source, Path) and source.is_file()):
            raise StorageError("The connection was lost, and a pipe cannot be read twice. Import again.")
        restorer = Restorer(sql, admit)
        for place, record in unread.pop() if unread else reading.records(source, None):
            with faults_at(place):
                restorer.take(record)
        with faults_at(f"after {place}"):
            return restorer.finish()

    return database.write(transaction)
