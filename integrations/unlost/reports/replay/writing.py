"""Writes replay.json and replay.html."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, Any

from unlost.data.files import FilePath, path_of
from unlost.data.sources import reading
from unlost.data.sources.history import History
from unlost.errors import ConfigurationError
from unlost.reports.replay.page_data import ChangedTurns, report_data
from unlost.reports.replay.result import ReplayResult
from unlost.reports.web import as_script, frame

JSON_NAME = "replay.json"
PAGE_NAME = "replay.html"

_OWNER_ONLY = 0o600


class Writer:
    """Puts each conversation in temporary files once it has been played, so that a large source needs little memory."""

    def __init__(self, folder: Path, title: str, json_spool: IO[str], page_spool: IO[str]) -> None:
        self._folder = folder
        self._title = title
        self._json_spool = json_spool
        self._page_spool = page_spool
        self._summaries: list[dict[str, Any]] = []

    def add(self, index: int, history: History, turns: int, changed: ChangedTurns) -> None:
        figures = {"conversation": history.name, "user": history.user, "turns": turns, "changed": changed.figures}
        separator = ",\n" if index else "\n"
        self._json_spool.write(separator + json.dumps(figures))
        if changed.figures:
            self._summaries.append(changed.summary(index, history.name, turns))
            self._page_spool.write(f'<script id="c{index}" type="application/gzip">{changed.packed()}</script>\n')

    def finish(self, result: ReplayResult) -> None:
        unclosed_result = json.dumps(result.to_dict(), indent=1).removesuffix("\n}")
        self._write(JSON_NAME, f'{unclosed_result},\n "details": [', self._json_spool, "\n]}\n")

        styles = ["reports/page.css", "reports/replay/page.css"]
        scripts = ["reports/common.js", "reports/replay/page.js"]
        head, tail = frame("reports/replay/page.html", "replay", self._title, styles, scripts)
        data = as_script(report_data(result, self._summaries))
        head += f'<script id="data" type="application/json">{data}</script>\n'
        self._write(PAGE_NAME, head, self._page_spool, tail)

    def _write(self, name: str, head: str, spool: IO[str], tail: str) -> None:
        spool.seek(0)
        with open(self._folder / name, "w", encoding="utf-8", opener=_open_privately) as file:
            file.write(head)
            copyfileobj(spool, file)
            file.write(tail)


@contextmanager
def open_writer(out: FilePath, source: reading.Source) -> Iterator[Writer]:
    folder = path_of(out)
    if folder.exists() and not folder.is_dir():
        raise ConfigurationError(f"{folder} is a file. Give a folder for the results.")
    for result_file in (folder / JSON_NAME, folder / PAGE_NAME):
        if isinstance(source, Path) and result_file.exists() and result_file.samefile(source):
            raise ConfigurationError(f"The results would overwrite {source}. Give another folder for them.")

    folder.mkdir(parents=True, exist_ok=True)
    title = source.name if isinstance(source, Path) else str(source.database)
    with (
        TemporaryFile("w+", encoding="utf-8", dir=folder) as json_spool,
        TemporaryFile("w+", encoding="utf-8", dir=folder) as page_spool,
    ):
        yield Writer(folder, title, json_spool, page_spool)


def _open_privately(path: str, flags: int) -> int:
    """The results hold users' words, so only their owner may read them."""
    return os.open(path, flags, _OWNER_ONLY)
