"""Checks the paths that callers give, and adds a place in a file to errors."""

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
    if "://" in text:  # The error does not quote it, because a database's URL may hold a password.
        raise ConfigurationError("A URL stands where a file's path belongs. Give the database first, then the file.")
    return Path(os.path.expanduser(text))


@contextmanager
def faults_at(place: str) -> Iterator[None]:
    """Puts `place`, such as "chats.json, line 3", before the text of any error about the input."""
    try:
        yield
    except (MessageError, ConfigurationError) as error:
        raise MessageError(f"{place}: {error}") from None
