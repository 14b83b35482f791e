"""Turns the cells' results into Markdown."""

from tests.benchmarks.timing.cells import Unfinished
from unlost.evaluation.output import table


def number(value):
    if not isinstance(value, int | float):
        return str(value)
    return f"{value:,.{0 if isinstance(value, int) or value >= 100 else 1 if value >= 10 else 2}f}"


def field(result, key):
    return result if isinstance(result, Unfinished) else result[key]


def grid(corner, columns, rows):
    """A table of {row name: values}."""
    return table([corner, *columns], [[name, *map(number, values)] for name, values in rows.items()])


def worst(values):
    """The largest, or the first that is unfinished."""
    values = list(values)
    return next((value for value in values if isinstance(value, Unfinished)), None) or max(values)


def ratio(part, whole):
    return next((value for value in (part, whole) if isinstance(value, Unfinished)), None) or part / whole
