"""Opens a source of any kind: a file, ChatGPT's archive or a database."""

import os
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from unlost.data.files import FilePath, path_of
from unlost.data.sources import tables
from unlost.data.sources.grouping import Histories
from unlost.data.sources.history import Hints
from unlost.errors import ConfigurationError, MessageError
from unlost.storage.locations import url_of
from unlost.support.json_files import read_records

Source = Path | URL
Placed = tuple[str, Any]
"""A record's place in its source, such as "chats.json, line 3", and the record."""

_CHATGPT_MEMBER = re.compile(r"(^|/)conversations[-\d]*\.json$")


def source_of(given: FilePath) -> Source:
    """Returns a PostgreSQL URL, or the path of a file. Raises OSError if there is no such file."""
    if isinstance(given, str) and "://" in given:
        url = url_of(given)
        if url.get_backend_name() != "sqlite":
            return url
        path = path_of(url.database)
    else:
        path = path_of(given)
    os.stat(path)
    return path


def is_database(source: Source) -> bool:
    return isinstance(source, URL) or tables.is_sqlite(source)


def records(source: Source, table: str | None) -> Iterator[Placed]:
    """Yields each record of a source, with its place."""
    if isinstance(source, URL) or tables.is_sqlite(source):
        yield from tables.records(source, table)
    elif table is not None:
        raise ConfigurationError(f"{source} is not a database. Leave out --table.")
    elif source.suffix.lower() == ".zip":
        yield from _records_in_zip(source)
    else:
        for number, record in read_records(source):
            yield f"{source}, line {number}", record


@contextmanager
def histories(source: Source, placed: Iterable[Placed], hints: Hints) -> Iterator[Histories]:
    """Reads and checks all of a source's records, and then yields its conversations."""
    stem = source.name.removesuffix(".gz").rsplit(".", 1)[0] if isinstance(source, Path) else source.database
    default_id = hints.table or stem or "imported"
    with closing(Histories(tables.name_of(source), default_id, hints)) as found:
        for place, record in placed:
            found.take(record, place)
        found.check()
        yield found


def _records_in_zip(path: Path) -> Iterator[Placed]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = sorted(name for name in archive.namelist() if _CHATGPT_MEMBER.search(name))
            if not names:
                raise MessageError(f"{path} holds no conversations.json. Unpack it, and give the file of messages.")
            for name in names:
                with archive.open(name) as file:
                    for number, record in read_records(f"{path}/{name}", file):
                        yield f"{path}/{name}, line {number}", record
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise MessageError(f"Cannot unpack {path} ({error}). Download it again, or unpack it yourself.") from None
