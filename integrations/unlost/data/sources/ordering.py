"""Puts a conversation's messages in the order in which they were said, and gives each a time."""

from itertools import groupby, pairwise

from unlost.data.sources.history import Row


def ordered(rows: list[Row]) -> list[Row]:
    """A list keeps its order unless it runs backwards. Separate records go by their times, then their numbers."""
    if not any(row.batch for row in rows):
        return _dated(_sorted(rows))
    lists = [_forwards(list(listed)) for _, listed in groupby(rows, lambda row: row.batch)]
    if all(listed[0].started is not None for listed in lists):
        lists.sort(key=lambda listed: listed[0].started or 0)
    whole: list[Row] = []
    for listed in map(_dated, lists):
        # A log of requests, or of a thread's states, repeats all that came before.
        repeats = len(listed) > len(whole) and all(map(_same, whole, listed))
        whole += listed[len(whole) :] if repeats or (listed[0].id and all(map(_same, whole, listed))) else listed
    return _dated(whole)


def _same(first: Row, second: Row) -> bool:
    said = [(row.id, row.message.role, row.message.text, row.message.calls) for row in (first, second)]
    return said[0] == said[1]


def _forwards(rows: list[Row]) -> list[Row]:
    times = [row.at for row in rows if row.at is not None]
    backwards = len(set(times)) > 1 and all(first >= second for first, second in pairwise(times))
    return _sorted(rows) if backwards else rows


def _sorted(rows: list[Row]) -> list[Row]:
    if None not in (numbers := {row.position for row in rows}) and len(numbers) == len(rows):
        return sorted(_dated(sorted(rows, key=lambda row: row.position or 0)), key=_time)
    times = [row.at for row in rows if row.at is not None]
    if not times:
        return rows
    # Rows of one time may run either way in a file that is newest first, so the roles decide.
    ways = [rows] if times[0] < times[-1] else [rows, rows[::-1]] if times[0] == times[-1] else [rows[::-1], rows]
    if times[0] == times[-1] and len(times) < len(rows):
        return rows
    return min((sorted(_dated(way), key=_time) for way in ways), key=_oddities)


def _time(row: Row) -> int:
    return row.at or 0


def _oddities(rows: list[Row]) -> int:
    """How many messages stand where a chat would not have them."""
    usual = {"system": ("system",), "user": ("system", "assistant"), "assistant": ("user", "tool")}
    roles = ["system", *(row.message.role for row in rows)]
    return sum(before not in usual.get(role, ("assistant", "tool")) for before, role in pairwise(roles))


def _dated(rows: list[Row]) -> list[Row]:
    """A message with no time takes that of the one before it."""
    at = next((row.at for row in rows if row.at is not None), rows[0].started)
    return [row._replace(at=(at := at if row.at is None else row.at)) for row in rows]
