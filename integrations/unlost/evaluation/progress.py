"""Progress on stderr: one line that is redrawn in a terminal, and a line now and then in a log."""

import sys
import time
from datetime import timedelta

_LOG_INTERVAL = 30


class Progress:
    def __init__(self, label: str, total: int, *, shown: bool) -> None:
        self._label, self._total, self._shown = label, total, shown
        self._done = self._paid = 0
        self._started = self._drawn = time.monotonic()
        self._terminal = shown and sys.stderr.isatty()

    def step(self, *, asked: bool, tokens: int | None = None) -> None:
        """Count one finished item. Those that came from the cache say nothing about the time left."""
        self._done += 1
        self._paid += asked
        now, left = time.monotonic(), self._total - self._done
        if not self._shown or (left and now - self._drawn < (0.2 if self._terminal else _LOG_INTERVAL)):
            return
        self._drawn = now
        line = f"{self._label}: {self._done}/{self._total}" + ("" if tokens is None else f", {tokens:,} tokens used")
        if left and self._paid:
            line += f", about {timedelta(seconds=round((now - self._started) / self._paid * left))} left"
        end = "" if self._terminal and left else "\n"
        print(f"\r{line:<78}" if self._terminal else line, end=end, file=sys.stderr, flush=True)
