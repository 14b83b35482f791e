"""Puts a conversation's messages in the order in which they were said, and gives each a time."""

from itertools import groupby, pairwise

from unlost.data.sources.history import Row

_USUALLY_FOLLOWS = {
    "system": ("system",),
    "user": ("system", "assistant"),
    "assistant": ("user", "tool"),
    "tool": ("assistant", "tool"),
}


def ordered(rows: list[Row]) -> list[Row]:
    """A list keeps its order unless it runs backwards. Separate records go by their times, and then their numbers."""
    if not any(row.list_number for row in rows):
        return _with_times(_sorted(rows))

    lists = [_oldest_first(list(group)) for _, group in groupby(rows, lambda row: row.list_number)]
    if all(listed[0].list_at is not None for listed in lists):
        lists.sort(key=lambda listed: listed[0].list_at or 0)
    conversation: list[Row] = []
    for listed in lists:
        conversation += _new_part(_with_times(listed), conversation)
    return _with_times(conversation)


def _new_part(listed: list[Row], earlier: list[Row]) -> list[Row]:
    """In a log of requests, or of a thread's states, each list repeats all that came before. That part is dropped.

    A list that adds nothing is taken for a repetition only if its messages have ids. Otherwise it was said again.
    """
    starts_alike = all(map(_say_the_same, earlier, listed))
    if starts_alike and (len(listed) > len(earlier) or listed[0].id):
        return listed[len(earlier) :]
    return listed


def _say_the_same(first: Row, second: Row) -> bool:
    one, other = first.message, second.message
    return (first.id, one.role, one.text, one.calls) == (second.id, other.role, other.text, other.calls)


def _oldest_first(rows: list[Row]) -> list[Row]:
    times = _known_times(rows)
    runs_backwards = len(set(times)) > 1 and all(first >= second for first, second in pairwise(times))
    return _sorted(rows) if runs_backwards else rows


def _sorted(rows: list[Row]) -> list[Row]:
    positions = {row.position for row in rows}
    if None not in positions and len(positions) == len(rows):
        return _by_time(sorted(rows, key=lambda row: row.position or 0))

    times = _known_times(rows)
    if not times:
        return rows
    if times[0] < times[-1]:
        return _by_time(rows)
    if times[0] == times[-1] and len(times) < len(rows):
        return rows

    # The file may be newest first, and rows of equal time may then run either way. The order that reads more like a
    # chat wins, and in a tie the likelier one, which is listed first.
    as_given, reversed_order = _by_time(rows), _by_time(rows[::-1])
    if times[0] == times[-1]:
        return min(as_given, reversed_order, key=_count_misplaced)
    return min(reversed_order, as_given, key=_count_misplaced)


def _known_times(rows: list[Row]) -> list[int]:
    return [row.at for row in rows if row.at is not None]


def _by_time(rows: list[Row]) -> list[Row]:
    return sorted(_with_times(rows), key=lambda row: row.at or 0)


def _count_misplaced(rows: list[Row]) -> int:
    """Counts the messages that follow a role which they do not usually follow in a chat."""
    roles = ["system", *(row.message.role for row in rows)]
    return sum(previous not in _USUALLY_FOLLOWS[role] for previous, role in pairwise(roles))


def _with_times(rows: list[Row]) -> list[Row]:
    """Gives a message with no time that of the one before it. Those at the start take the first time that is known."""
    times = _known_times(rows)
    at = times[0] if times else rows[0].list_at
    dated = []
    for row in rows:
        if row.at is not None:
            at = row.at
        dated.append(row._replace(at=at))
    return dated
