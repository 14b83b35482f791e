"""Reads an export or another program's history into a database, in one transaction."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from unlost.data import export_format
from unlost.data.export_importer import ExportImporter
from unlost.data.files import FilePath, faults_at
from unlost.data.history_importer import import_histories
from unlost.data.report import DataReport
from unlost.data.sources import reading
from unlost.data.sources.history import Hints
from unlost.data.sources.reading import Placed, Source
from unlost.errors import ConfigurationError, MessageError, StorageError
from unlost.memory.options import Options
from unlost.memory.tape.local_files import IMPORTED, marked
from unlost.storage.database import Database, Sql
from unlost.storage.entries import MESSAGES, Entry

Prepare = Callable[[Entry], Entry]
"""Returns an entry as it is to be stored."""

_LOCAL_FILES_NOTE = (
    "Some messages name files on this machine. They are stored, and sent to models without those files. To send the "
    "files of a source that you trust, forget those conversations, and import it with local_files=True or "
    "--local-files."
)


def import_file(
    database: Database, options: Options, path: FilePath, hints: Hints, local_files: bool = False
) -> DataReport:
    if local_files:
        return _import(database, options, path, hints, _allow_local_files)

    names_local_files = False

    def withhold_local_files(entry: Entry) -> Entry:
        nonlocal names_local_files
        stored = marked(entry)
        if stored is not entry:
            names_local_files = True
        return stored

    report = _import(database, options, path, hints, withhold_local_files)
    if names_local_files:
        return replace(report, notes=(*report.notes, _LOCAL_FILES_NOTE))
    return report


def _allow_local_files(entry: Entry) -> Entry:
    """Removes the mark that an earlier import left on a message, and that keeps its files from models."""
    if entry.kind in MESSAGES and entry.source == IMPORTED:
        return entry._replace(source=None)
    return entry


def _import(database: Database, options: Options, path: FilePath, hints: Hints, prepare: Prepare) -> DataReport:
    try:
        source = reading.source_of(path)
        if database.path and isinstance(source, Path) and source.samefile(database.path):
            raise ConfigurationError(f"{source} is the database itself. Give an export or a file of messages.")
        is_export, records = opened(source, hints)
        if is_export:
            return restore(database, source, records, prepare)
        with reading.histories(source, records, hints) as histories:
            report = database.write(lambda sql: import_histories(sql, options, histories, prepare))
            return replace(report, notes=histories.notes)
    except MessageError as error:
        raise MessageError(f"{error} Nothing was imported.") from None
    except OSError as error:
        raise MessageError(f"Cannot read {error.filename or 'the source'}: {error.strerror}. Check the path.") from None


def opened(source: Source, hints: Hints) -> tuple[bool, Iterator[Placed]]:
    """Returns whether the source is an unlost export, and its records."""
    records = reading.records(source, hints.table)
    first = next(records, None)
    if first is None:
        if reading.is_database(source):
            return False, records
        raise MessageError(f"{source} is empty. Check the path.")
    _, first_record = first
    is_export = export_format.marker(first_record) is not None
    if is_export and hints != Hints():
        raise ConfigurationError(
            f"{source} is an unlost export, which names its own conversations, users and times. Give no options."
        )
    return is_export, chain([first], records)


def restore(database: Database, source: Source, records: Iterator[Placed], prepare: Prepare = marked) -> DataReport:
    """Stores an unlost export, whose `records` come from `opened`."""
    is_retry = False

    def transaction(sql: Sql) -> DataReport:
        nonlocal records, is_retry
        if is_retry:  # The first attempt has used up some of the records.
            if not (isinstance(source, Path) and source.is_file()):
                raise StorageError("The connection was lost, and a pipe cannot be read twice. Import again.")
            records = reading.records(source, None)
        is_retry = True

        importer = ExportImporter(sql, prepare)
        for place, record in records:
            with faults_at(place):
                importer.take(record)
        with faults_at(f"after {place}"):
            return importer.finish()

    return database.write(transaction)
