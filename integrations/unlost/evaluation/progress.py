"""The progress bar of a long run."""

import sys
from typing import NoReturn

from tqdm import tqdm

_REDRAW_SECONDS_IN_TERMINAL = 0.2
_REDRAW_SECONDS_IN_LOG = 30


def progress_bar(label: str, total: int, *, shown: bool) -> "tqdm[NoReturn]":
    """Returns a bar on stderr. If stderr is not a terminal, the bar is redrawn seldom, so that it cannot fill a log."""
    redraw_seconds = _REDRAW_SECONDS_IN_TERMINAL if sys.stderr.isatty() else _REDRAW_SECONDS_IN_LOG
    return tqdm(desc=label, total=total, disable=not shown, miniters=1, mininterval=redraw_seconds)
