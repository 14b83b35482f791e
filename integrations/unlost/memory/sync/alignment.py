"""Finds where a list of messages without ids begins in a stored history. In doubt, it keeps the history."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple


class Signature(NamedTuple):
    """What is compared of a message."""

    role: str
    digest: str | None


class _Match(NamedTuple):
    """A place where the list's first `length` messages stand in the history, from the index `start` on."""

    start: int
    length: int

    @property
    def end(self) -> int:
        return self.start + self.length


def start_of(history: Sequence[Signature], given: Sequence[Signature], *, replaces: bool) -> int | None:
    """The index in the history at which the list begins, or None if it only adds to the history.

    With `replaces`, a list that cannot be the history's last messages takes the place of the history.
    """
    matches = _matches(history, given)
    found = _as_window(history, given, matches) or _with_another_answer(history, given, matches) or _as_edit(matches)
    if found:
        return found.start
    matches_later = any(match.start > 0 for match in matches)
    if _spans_history(history, given) or (replaces and not matches_later):
        return 0
    return None


def already_stored(history: Sequence[Signature], given: Sequence[Signature]) -> int:
    """For a list whose start is unknown, counts its messages up to the history's last two. It is 0 without those."""
    ending = tuple(history[-2:])
    for count in range(len(given), 1, -1):
        if (given[count - 2], given[count - 1]) == ending:
            return count
    return 0


def _matches(history: Sequence[Signature], given: Sequence[Signature]) -> list[_Match]:
    matches = []
    for start in range(len(history)):
        most = min(len(given), len(history) - start)
        length = 0
        while length < most and history[start + length] == given[length]:
            length += 1
        if length:
            matches.append(_Match(start, length))
    return matches


def _as_window(history: Sequence[Signature], given: Sequence[Signature], matches: list[_Match]) -> _Match | None:
    """Reads the list as the history's last few messages. It must then reach the last turn."""
    last_turn = _last_turn(history)
    longest = max((match.length for match in matches), default=0)
    windows = []
    for match in matches:
        # A single message just before the last turn may match by chance, and must not cost an answered turn.
        may_replace_last_turn = match.length > 1 or history[-1].role == "user"
        reaches_last_turn = match.end > last_turn or (match.end == last_turn and may_replace_last_turn)
        if not reaches_last_turn:
            continue
        if match.length == longest or all(message.role == "user" for message in given[match.length :]):
            windows.append(match)
    return max(windows, key=lambda match: (match.end, match.length), default=None)


def _with_another_answer(
    history: Sequence[Signature], given: Sequence[Signature], matches: list[_Match]
) -> _Match | None:
    """Reads the list as a history with the client's own form of the last answer, such as one without tool calls."""
    last_turn = _last_turn(history)
    for match in matches:
        if match.end > last_turn and not _holds_answered_question(given[match.length :]):
            return match
    return None


def _as_edit(matches: list[_Match]) -> _Match | None:
    """Reads the list as an edit further back, at the latest best match. A single equal message is no sign of one."""
    return max(
        (match for match in matches if match.length > 1), key=lambda match: (match.length, match.start), default=None
    )


def _spans_history(history: Sequence[Signature], given: Sequence[Signature]) -> bool:
    """Whether the list has all of the history's turns, although its first turn differs."""
    asked, asking = _questions(history), _questions(given)
    has_all_questions = len(asked) > 1 and asking[: len(asked)] == asked
    return has_all_questions or already_stored(history, given) == len(history)


def _questions(messages: Sequence[Signature]) -> list[Signature]:
    return [one for one in messages if one.role == "user"]


def _last_turn(history: Sequence[Signature]) -> int:
    return max((index for index, one in enumerate(history) if one.role == "user"), default=0)


def _holds_answered_question(messages: Sequence[Signature]) -> bool:
    return any(first.role == "user" and second.role != "user" for first, second in pairwise(messages))
