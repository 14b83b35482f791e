"""Turns the cells' results into Markdown."""

from tests.benchmarks.timing.cells import Unfinished
from unlost.evaluation.output import table

NOISE = 0.05
"""A peer that is ahead by a smaller share than this is not listed."""


def number(value):
    if not isinstance(value, int | float):
        return str(value)
    return f"{value:,.{0 if isinstance(value, int) or value >= 100 else 1 if value >= 10 else 2}f}"


def field(result, key):
    return result if isinstance(result, Unfinished) else result[key]


def grid(corner, columns, rows):
    """A table of {row name: values}."""
    return table([corner, *columns], [[name, *map(number, values)] for name, values in rows.items()])


def wins(what, columns, rows, ours, higher=False):
    """A line for each peer that beats the row named `ours` in some column."""

    def beats(theirs, mine):
        if isinstance(theirs, Unfinished) or isinstance(mine, Unfinished):
            return not isinstance(theirs, Unfinished)
        return theirs > mine if higher else theirs < mine * (1 - NOISE)

    for name, values in rows.items():
        won = [column for column, *pair in zip(columns, values, rows[ours], strict=True) if beats(*pair)]
        if won and not name.startswith("unlost"):
            yield f"- {name}, {what}: {'all columns' if len(won) == len(columns) > 1 else '; '.join(won)}."


def verdict(ours, lines):
    return f'**Where a peer wins** against "{ours}":\n\n' + ("\n".join(lines) or "- Nowhere in this section.")
