"""Writes a replay's JSON and page. Each conversation goes to a temporary file as soon as it has been played."""

import base64
import gzip
import json
import os
from contextlib import ExitStack
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, Any

from unlost.data.sources.history import History
from unlost.memory.window.context_parts import region_tokens
from unlost.memory.window.display import COLOURS
from unlost.reports.replay.playing import Call
from unlost.reports.replay.result import COST_HEADER, ReplayResult, cost_rows, count_rows, heading
from unlost.reports.replay.tally import FLAGS
from unlost.reports.web import Transcripts, as_script, frame

JSON, PAGE = "replay.json", "replay.html"


class Changed:
    """A conversation's turns that unlost changes, with both prompts of each."""

    def __init__(self) -> None:
        self.turns: list[dict[str, Any]] = []
        self._shown: list[dict[str, Any]] = []
        self._transcripts = Transcripts()
        self._history: list[int] = []

    def add(self, call: Call, turn: dict[str, Any]) -> None:
        for item in call.whole[len(self._history) :]:
            self._history.append(self._transcripts.message(item, "queue" if item.seq else "system"))
        prompt = call.sent.prompt if call.sent else None
        regions = region_tokens(prompt) if prompt else {}
        recalled = prompt.recalled.passages if prompt and prompt.recalled else ()
        self.turns.append(turn)
        self._shown.append(
            {
                **turn,
                "messages": len(call.whole),
                "fitsFrom": next(item.seq for item in call.trimmed if item.seq),
                "regions": [regions.get(region, 0) for region in COLOURS],
                "parts": self._transcripts.add(prompt),
                "recalledFrom": sorted({one.seq for one in recalled}),
            }
        )

    def packed(self) -> str:
        data = {"turns": self._shown, "history": self._history, **self._transcripts.data()}
        return base64.b64encode(gzip.compress(as_script(data).encode(), 6, mtime=0)).decode()


class Writer:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._json: IO[str] = stack.enter_context(TemporaryFile("w+", encoding="utf-8", dir=folder))  # noqa: SIM115
        self._page: IO[str] = stack.enter_context(TemporaryFile("w+", encoding="utf-8", dir=folder))  # noqa: SIM115
        self._listed: list[list[Any]] = []

    def add(self, index: int, history: History, turns: int, changed: Changed) -> None:
        about = {"conversation": history.name, "user": history.user, "turns": turns, "changed": changed.turns}
        self._json.write(f"{',' * bool(index)}\n{json.dumps(about)}")
        if changed.turns:
            self._listed.append(
                [index, history.name, turns, *(sum(bool(t[flag]) for t in changed.turns) for flag in FLAGS)]
            )
            self._page.write(f'<script id="c{index}" type="application/gzip">{changed.packed()}</script>\n')

    def finish(self, result: ReplayResult, title: str) -> None:
        self._write(JSON, f'{json.dumps(result.to_dict(), indent=1)[:-2]},\n "details": [', self._json, "\n]}\n")
        data = {
            **result.to_dict(),
            "heading": heading(result),
            "counts": count_rows(result),
            "costs": [COST_HEADER, *cost_rows(result)],
            "colours": COLOURS,
            "flags": FLAGS,
            "listed": self._listed,
        }
        styles, scripts = (
            ["reports/page.css", "reports/replay/page.css"],
            ["reports/common.js", "reports/replay/page.js"],
        )
        before, after = frame("reports/replay/page.html", "replay", title, styles, scripts)
        self._write(
            PAGE, f'{before}<script id="data" type="application/json">{as_script(data)}</script>\n', self._page, after
        )

    def _write(self, name: str, before: str, middle: IO[str], after: str) -> None:
        """Only its owner may read it, as it holds users' words."""
        middle.seek(0)
        with open(
            self._folder / name, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            file.write(before)
            copyfileobj(middle, file)
            file.write(after)
