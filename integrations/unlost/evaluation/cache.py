"""An append-only file of a model's replies, from which an interrupted run resumes."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from unlost.errors import ConfigurationError
from unlost.evaluation.request import Reply, Request

_LINE_START = b'{"request": "'


def cache_key(model: str, request: Request) -> str:
    """Returns a hash of the model and the whole request, so that the file never holds a prompt."""
    as_json = json.dumps([model, asdict(request)], sort_keys=True, default=str)
    return hashlib.sha256(as_json.encode()).hexdigest()


class ReplyCache:
    """Keeps each reply as one line of JSON. Without a path, the replies are kept only in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = None if path is None else path.expanduser()
        self._replies: dict[str, Reply] = {}
        if self._path is not None and self._path.exists():
            self._load(self._path)

    def get(self, key: str) -> Reply | None:
        return self._replies.get(key)

    def check_writable(self) -> None:
        """Raises OSError if the file cannot be written. Call it before paying for a reply."""
        self._append(b"")

    def put(self, key: str, reply: Reply) -> None:
        line = json.dumps({"request": key, **asdict(reply)})
        # The newline comes first, so that a line left unfinished by a killed process cannot spoil this one.
        self._append(b"\n" + line.encode())
        self._replies[key] = reply

    def _append(self, data: bytes) -> None:
        if self._path is None:
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab") as file:
            file.write(data)

    def _load(self, path: Path) -> None:
        with path.open("rb") as file:
            for raw_line in file:
                line = raw_line.strip(b"\0\r\n ")
                if not line:
                    continue
                if not self._replies and not _may_be_a_reply(line):
                    raise ConfigurationError(f"{path} is not a cache of replies. Give the cache a file of its own.")
                try:
                    fields = json.loads(line)
                    key = fields.pop("request")
                    self._replies.setdefault(key, Reply(**fields))
                except (ValueError, TypeError, KeyError, AttributeError):
                    continue  # The line was left unfinished, so its request will be asked again.


def _may_be_a_reply(line: bytes) -> bool:
    """Whether a line starts as ours do. An unfinished line may be shorter than that start."""
    return line.startswith(_LINE_START) or _LINE_START.startswith(line)
