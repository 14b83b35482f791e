"""Paths that callers give, and faults that name a place in a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from unlost.errors import ConfigurationError, MessageError

FilePath = str | os.PathLike[str]


def path_of(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise ConfigurationError(f"The path is an empty or unusable {type(path).__name__}. Give a file's path.")
    if "://" in text:  # Not quoted: it may be the database's URL, with its password.
        raise ConfigurationError("A URL stands where a file's path belongs. Give the database first, then the file.")
    return Path(os.path.expanduser(text))


@contextmanager
def faults_at(place: str) -> Iterator[None]:
    try:
        yield
    except (MessageError, ConfigurationError) as error:
        raise MessageError(f"{place}: {error}") from None
