"""An append-only file of replies, from which any run resumes."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from unlost.errors import ConfigurationError
from unlost.evaluation.request import Reply, Request

_OPENING = b'{"request": "'


def key_of(model: str, request: Request) -> str:
    return hashlib.sha256(json.dumps([model, asdict(request)], sort_keys=True, default=str).encode()).hexdigest()


class ReplyCache:
    """One line a reply, keyed by a hash of the model and the whole request. With no path it is kept in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._replies: dict[str, Reply] = {}
        if path is not None and path.exists():
            self._load(path)

    def get(self, key: str) -> Reply | None:
        return self._replies.get(key)

    def check_writable(self) -> None:
        """Fail before a reply is paid for, not after."""
        self._append(b"")

    def put(self, key: str, reply: Reply) -> None:
        # The line starts with its newline, so that a line torn by any process cannot spoil the next.
        self._append(b"\n" + json.dumps({"request": key, **asdict(reply)}).encode())
        self._replies[key] = reply

    def _append(self, data: bytes) -> None:
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(data)

    def _load(self, path: Path) -> None:
        with path.open("rb") as file:
            for line in filter(None, (line.strip(b"\0\r\n ") for line in file)):
                if not self._replies and not _OPENING.startswith(line[: len(_OPENING)]):
                    raise ConfigurationError(f"{path} is not a cache of replies. Give the cache a file of its own.")
                try:
                    fields = json.loads(line)
                    self._replies.setdefault(fields.pop("request"), Reply(**fields))
                except (ValueError, TypeError, KeyError, AttributeError):
                    continue  # A torn line. Its request is asked again.
