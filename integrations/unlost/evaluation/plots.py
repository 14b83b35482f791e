"""What the experiments' plots share. Matplotlib is imported only when one is drawn."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unlost.errors import ConfigurationError, needs
from unlost.evaluation.statistics import Interval


@contextmanager
def figure(
    path: str | os.PathLike[str], *, title: str, xlabel: str = "", ylabel: str = "", size: tuple[float, float] = (7, 4)
) -> Iterator[Any]:
    """Yields Matplotlib axes, and saves them when the block ends, in the format of the path's suffix."""
    with needs("A plot", extra="evaluation"):
        import matplotlib.figure

    file = Path(path)
    plot = matplotlib.figure.Figure(figsize=size, layout="constrained")  # Unlike pyplot, this needs no display.
    file_format = file.suffix.removeprefix(".").lower()
    if file_format not in plot.canvas.get_supported_filetypes():
        raise ConfigurationError(f"Cannot tell a plot's format from {os.fspath(path)!r}. End it in .png, .svg or .pdf.")

    axes = plot.subplots()
    axes.set_title(title.replace("$", r"\$"), wrap=True)  # Matplotlib would read text between two $ as a formula.
    axes.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    yield axes

    file.parent.mkdir(parents=True, exist_ok=True)
    plot.savefig(file, dpi=120)


def error_bars(intervals: Sequence[Interval]) -> list[list[float]]:
    """Returns Matplotlib's `yerr` for shares that are drawn as percentages."""
    below = [100 * max(0.0, interval.value - interval.low) for interval in intervals]
    above = [100 * max(0.0, interval.high - interval.value) for interval in intervals]
    return [below, above]
