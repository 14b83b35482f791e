"""Tables, JSON files and plots of an experiment's result."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unlost.errors import ConfigurationError, needs
from unlost.evaluation.statistics import Interval


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Markdown that lines up as plain text too. The first column is set left, and the others right."""
    cells = [[str(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def write_json(path: str | os.PathLike[str], value: object) -> None:
    _prepared(path).write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def check_plotting() -> None:
    """Raise MissingExtraError now, rather than after a long run."""
    with needs("A plot", extra="evaluation"):
        import matplotlib  # noqa: F401


@contextmanager
def figure(
    path: str | os.PathLike[str], *, title: str, xlabel: str = "", ylabel: str = "", size: tuple[float, float] = (7, 4)
) -> Iterator[Any]:
    """Matplotlib axes that are saved when the block ends, in the format of the path's suffix. No display is used."""
    check_plotting()
    from matplotlib.figure import Figure

    canvas = Figure(figsize=size, layout="constrained")
    formats = canvas.canvas.get_supported_filetypes()
    if Path(path).suffix[1:].lower() not in formats:
        raise ConfigurationError(f"Cannot tell a plot's format from {os.fspath(path)!r}. End it in .png, .svg or .pdf.")
    axes = canvas.subplots()
    axes.set_title(title.replace("$", r"\$"), wrap=True)
    axes.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    yield axes
    canvas.savefig(_prepared(path), dpi=120)


def error_bars(intervals: Sequence[Interval], scale: float = 100) -> list[list[float]]:
    """Matplotlib's `yerr`."""
    return [
        [max(0.0, interval.value - interval.low) * scale for interval in intervals],
        [max(0.0, interval.high - interval.value) * scale for interval in intervals],
    ]


def _prepared(path: str | os.PathLike[str]) -> Path:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)
