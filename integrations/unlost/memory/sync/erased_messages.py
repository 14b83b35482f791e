"""Tells which of the messages that a checkpointer or a client sends were erased, and takes those out."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from unlost.memory.sync.forgotten import PastMessage, trace_of
from unlost.memory.sync.returned_prompts import Keyed
from unlost.memory.tape.state import digest
from unlost.messages.message import FORGOTTEN, Message

Places = dict[int, int]
"""For the index of a given message, the index of the past message that it is."""


def as_left(past: Sequence[PastMessage], given: Sequence[Keyed], *, is_history: bool, only_adds: bool) -> list[Keyed]:
    """The given messages as forgetting has left them: an erased one is its placeholder, or is left out.

    Args:
        is_history: they are a history. Otherwise their last turn is being run now.
        only_adds: they carry a run on, so only an id can show that one of them is old.
    """
    if not past:
        return list(given)
    traces = [trace_of(one.message.role, digest(one.message)) for one in given]
    places: Places = {}
    if not only_adds:
        settled = _start_of_running_turn(given, is_history)
        places = _lined_up(past, traces[:settled])
        _add_moved(places, past, traces[:settled])
        _add_answers(places, past, given[:settled])
        _add_replayed_turn(places, past, traces, settled, is_history)
    replayed = set(places)
    places.update(_by_id(past, given, traces))

    left = []
    for index, one in enumerate(given):
        known = past[places[index]] if index in places else None
        is_asked_now = index == len(given) - 1 and one.message.role == "user"
        if known is None or not known.erased:
            left.append(one)
        elif known.placeholder is not None:
            left.append(Keyed(known.placeholder, one.key))
        elif is_asked_now and not is_history:  # A run needs its question.
            left.append(Keyed(Message.of("user", FORGOTTEN), one.key) if index in replayed else one)
    return left


def _start_of_running_turn(given: Sequence[Keyed], is_history: bool) -> int:
    questions = [index for index, one in enumerate(given) if one.message.role == "user"]
    if not questions or (is_history and questions[-1] != len(given) - 1):
        return len(given)
    return questions[-1]


def _lined_up(past: Sequence[PastMessage], traces: Sequence[str | None]) -> Places:
    """Both lists are read backwards, so that words which were said twice are taken for their latest saying."""
    newest_first = [message.trace for message in reversed(past)]
    matcher = SequenceMatcher(None, newest_first, traces[::-1], autojunk=False)
    places = {}
    for in_past, in_given, length in matcher.get_matching_blocks():
        for step in range(length):
            places[len(traces) - 1 - in_given - step] = len(past) - 1 - in_past - step
    return places


def _add_moved(places: Places, past: Sequence[PastMessage], traces: Sequence[str | None]) -> None:
    """An edit moves the later messages, so one with a placeholder is known in any place that nothing else explains."""
    blanked = {message.trace: place for place, message in enumerate(past) if message.placeholder}
    for index, trace in enumerate(traces):
        if trace in blanked:
            places.setdefault(index, blanked[trace])


def _add_answers(places: Places, past: Sequence[PastMessage], given: Sequence[Keyed]) -> None:
    """A client may keep an answer in a form of its own, so an erased answer is also known by its question."""
    for index, one in enumerate(given):
        question = places.get(index - 1)
        if index in places or one.message.role != "assistant" or question is None or not past[question].is_of("user"):
            continue
        answer = question
        while answer + 1 < len(past) and past[answer + 1].trace and not past[answer + 1].is_of("user"):
            answer += 1
        if past[answer].is_of("assistant"):
            places[index] = answer


def _add_replayed_turn(
    places: Places, past: Sequence[PastMessage], traces: Sequence[str | None], settled: int, is_history: bool
) -> None:
    """A user may say again what was erased. The running turn is old only if it carries straight on from the rest."""
    if settled - 1 in places:
        following = places[settled - 1] + 1
    elif is_history and settled == 0 and (past[0].placeholder or len(past) == 1):
        following = 0
    else:
        return
    for index, place in zip(range(settled, len(traces)), range(following, len(past)), strict=False):
        if past[place].trace != traces[index]:
            return
        places[index] = place


def _by_id(past: Sequence[PastMessage], given: Sequence[Keyed], traces: Sequence[str | None]) -> Places:
    """A client may number its messages anew, so an erased question's id counts only with its words."""
    by_key = {message.key: place for place, message in enumerate(past) if message.key}
    places = {}
    for index, one in enumerate(given):
        if one.key in by_key:
            known = past[by_key[one.key]]
            has_other_words = known.erased and known.trace not in (None, traces[index])
            if not (has_other_words and one.message.role == "user"):
                places[index] = by_key[one.key]
    return places
