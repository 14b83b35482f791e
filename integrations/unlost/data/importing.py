"""Reads an export or another program's messages into a database, in one transaction."""

from itertools import chain
from pathlib import Path

from unlost.data import layout, selection
from unlost.data.adopting import Adopter
from unlost.data.files import FilePath, faults_at, path_of
from unlost.data.report import DataReport
from unlost.data.restoring import Restorer
from unlost.errors import ConfigurationError, MessageError, StorageError
from unlost.memory.options import Options
from unlost.records import read_records
from unlost.storage.database import Database, Sql


def import_file(
    database: Database, options: Options, path: FilePath, conversation: str | None, user: str | None
) -> DataReport:
    conversation, user = selection.checked(conversation, user)
    source, started = path_of(path), False
    if database.path and source.exists() and source.samefile(database.path):
        raise ConfigurationError(f"{source} is the database itself. Give an export or a file of messages.")

    def transaction(sql: Sql) -> DataReport:
        nonlocal started
        if started and not source.is_file():
            raise StorageError("The connection was lost, and a pipe cannot be read twice. Import again.")
        started = True
        return _read(sql, options, source, conversation, user)

    try:
        return database.write(transaction)
    except MessageError as error:
        raise MessageError(f"{error} Nothing was imported.") from None
    except OSError as error:
        raise MessageError(f"Cannot read {source}: {error.strerror}. Check the path.") from None


def _read(sql: Sql, options: Options, source: Path, conversation: str | None, user: str | None) -> DataReport:
    records = read_records(source)
    first = next(records, None)
    if first is None:
        raise MessageError(f"{source} is empty. Check the path.")
    reader: Restorer | Adopter
    if layout.marker(first[1]) is None:
        reader = Adopter(sql, options, source.name.removesuffix(".gz").rsplit(".", 1)[0], conversation, user)
    elif conversation is None and user is None:
        reader = Restorer(sql)
    else:
        raise ConfigurationError(
            f"{source} is an unlost export, which names its own conversations and users. Import it without them."
        )
    for number, record in chain([first], records):
        with faults_at(f"{source}, line {number}"):
            reader.take(record)
    with faults_at(f"{source}, after line {number}"):
        return reader.finish()
