"""Recognizes erased messages in a list that a checkpointer or a client sends, and takes them out.

An erased message is known only by its id and a short trace, so it is matched by its place among its neighbours.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher

from unlost.memory.sync.forgotten import PastMessage, trace_of
from unlost.memory.sync.returned_prompts import Keyed
from unlost.memory.tape.state import digest
from unlost.messages.message import FORGOTTEN, Message

Places = dict[int, int]
"""Maps the index of a given message to the index of the same message in the conversation's past."""


def without_erased(
    past: Sequence[PastMessage], given: Sequence[Keyed], *, is_history: bool, only_adds: bool
) -> list[Keyed]:
    """Returns the given messages with each erased one replaced by its placeholder, or left out if it has none.

    Args:
        is_history: Whether they are a history. Otherwise their last turn is being run now.
        only_adds: Whether they carry on a run, so that only an id can show that one of them is old.
    """
    if not past:
        return list(given)
    traces = [trace_of(one.message.role, digest(one.message)) for one in given]
    places: Places = {}
    if not only_adds:
        running_from = _start_of_running_turn(given, is_history)
        places = _lined_up(past, traces[:running_from])
        _add_moved(places, past, traces[:running_from])
        _add_answers(places, past, given[:running_from])
        _add_replayed_turn(places, past, traces, running_from, is_history)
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
    """Aligns the two lists from their ends, so that words which were said twice match the latest time."""
    newest_first = [message.trace for message in reversed(past)]
    matcher = SequenceMatcher(None, newest_first, traces[::-1], autojunk=False)
    places = {}
    for in_past, in_given, length in matcher.get_matching_blocks():
        for step in range(length):
            places[len(traces) - 1 - in_given - step] = len(past) - 1 - in_past - step
    return places


def _add_moved(places: Places, past: Sequence[PastMessage], traces: Sequence[str | None]) -> None:
    """Matches a message that has a placeholder wherever it stands, since an edit moves the messages after it."""
    blanked = {message.trace: place for place, message in enumerate(past) if message.placeholder}
    for index, trace in enumerate(traces):
        if trace in blanked:
            places.setdefault(index, blanked[trace])


def _add_answers(places: Places, past: Sequence[PastMessage], given: Sequence[Keyed]) -> None:
    """Matches an answer through its question, since a client may keep the answer in a form of its own."""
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
    places: Places, past: Sequence[PastMessage], traces: Sequence[str | None], running_from: int, is_history: bool
) -> None:
    """Matches the running turn only if it carries straight on from the rest. A user may say again what was erased."""
    if running_from - 1 in places:
        following = places[running_from - 1] + 1
    elif is_history and running_from == 0 and (past[0].placeholder or len(past) == 1):
        following = 0
    else:
        return
    for index, place in zip(range(running_from, len(traces)), range(following, len(past)), strict=False):
        if past[place].trace != traces[index]:
            return
        places[index] = place


def _by_id(past: Sequence[PastMessage], given: Sequence[Keyed], traces: Sequence[str | None]) -> Places:
    """Matches messages by id. A client may number its messages anew, so an erased question needs the same words too."""
    by_key = {message.key: place for place, message in enumerate(past) if message.key}
    places = {}
    for index, one in enumerate(given):
        if one.key in by_key:
            known = past[by_key[one.key]]
            has_other_words = known.erased and known.trace not in (None, traces[index])
            if not (has_other_words and one.message.role == "user"):
                places[index] = by_key[one.key]
    return places
