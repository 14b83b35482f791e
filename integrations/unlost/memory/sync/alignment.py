"""Finds where a list of messages without ids begins in a stored history. In doubt, it keeps the history."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple


class Said(NamedTuple):
    role: str
    digest: str | None


class _Run(NamedTuple):
    """The list's first `length` messages stand in the history from `start` on."""

    start: int
    length: int

    @property
    def end(self) -> int:
        return self.start + self.length


def start_of(history: Sequence[Said], given: Sequence[Said], *, replaces: bool) -> int | None:
    """The index in the history at which the list begins, or None if it only adds to the history.

    With `replaces`, a list that cannot be the history's last messages takes the place of the history.
    """
    runs = _runs(history, given)
    found = _as_window(history, given, runs) or _with_another_answer(history, given, runs) or _as_edit(runs)
    if found:
        return found.start
    matches_later = any(run.start > 0 for run in runs)
    if _spans_history(history, given) or (replaces and not matches_later):
        return 0
    return None


def already_stored(history: Sequence[Said], given: Sequence[Said]) -> int:
    """For a list with an unknown start: how many messages it has up to the history's last two, or else 0."""
    ending = tuple(history[-2:])
    return max((count for count, pair in enumerate(pairwise(given), 2) if pair == ending), default=0)


def _runs(history: Sequence[Said], given: Sequence[Said]) -> list[_Run]:
    runs = []
    for start in range(len(history)):
        length, most = 0, min(len(given), len(history) - start)
        while length < most and history[start + length] == given[length]:
            length += 1
        if length:
            runs.append(_Run(start, length))
    return runs


def _as_window(history: Sequence[Said], given: Sequence[Said], runs: list[_Run]) -> _Run | None:
    """A client's last few messages reach the last turn, and what follows them is a new question."""
    last_turn, longest = _last_turn(history), max((run.length for run in runs), default=0)
    windows = []
    for run in runs:
        # A single message just before the last turn may match by chance, and must not cost an answered turn.
        reaches = run.end > last_turn or (run.end == last_turn and (run.length > 1 or history[-1].role == "user"))
        if reaches and (run.length == longest or all(one.role == "user" for one in given[run.length :])):
            windows.append(run)
    return max(windows, key=lambda run: (run.end, run.length), default=None)


def _with_another_answer(history: Sequence[Said], given: Sequence[Said], runs: list[_Run]) -> _Run | None:
    """A client may have its own form of the last answer, such as one without the tool calls."""
    last_turn = _last_turn(history)
    for run in runs:
        if run.end > last_turn and not _holds_answered_question(given[run.length :]):
            return run
    return None


def _as_edit(runs: list[_Run]) -> _Run | None:
    """An edit further back, at the latest place that matches best. One equal message is no sign of an edit."""
    return max((run for run in runs if run.length > 1), key=lambda run: (run.length, run.start), default=None)


def _spans_history(history: Sequence[Said], given: Sequence[Said]) -> bool:
    """Whether the list has all of the history's turns, although its first turn differs."""
    asked, asking = _questions(history), _questions(given)
    has_all_questions = len(asked) > 1 and asking[: len(asked)] == asked
    return has_all_questions or already_stored(history, given) == len(history)


def _questions(messages: Sequence[Said]) -> list[Said]:
    return [one for one in messages if one.role == "user"]


def _last_turn(history: Sequence[Said]) -> int:
    return max((index for index, one in enumerate(history) if one.role == "user"), default=0)


def _holds_answered_question(messages: Sequence[Said]) -> bool:
    return any(first.role == "user" and second.role != "user" for first, second in pairwise(messages))
