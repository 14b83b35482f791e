"""Keeps a checkpointer or a client that still has a forgotten message from storing it again.

Of an erased message the database keeps its place, its id and a trace: 16 bits of its digest. That is enough to know
the message among its neighbours, and too little to give its text away.
"""

import hashlib
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from unlost.memory.tape.echoes import Keyed
from unlost.memory.tape.state import State, digest
from unlost.messages import Message
from unlost.storage import entries, lines, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line, Span
from unlost.storage.tapes import Tape

_TRACE_DIGITS = 4
_TO_THE_END = 2**62


class PastMessage(NamedTuple):
    """A message that the conversation has, or once had."""

    key: str | None
    trace: str | None
    erased: bool = False
    placeholder: Message | None = None
    """What stands on the tape in place of an erased one, if anything does."""


def trace_of(message_digest: str | None) -> str | None:
    return message_digest and message_digest[:_TRACE_DIGITS]


def leave_traces(sql: Sql, tape: Tape) -> None:
    """Call this before a conversation's tape is removed."""
    whole = lines.ancestry(sql, tape)
    bar(sql, tape.name, _on_tape(sql, whole, _traces(sql, whole)))


def bar(sql: Sql, conversation: str, messages: Iterable[PastMessage]) -> None:
    """Keep these messages out of the conversation with this id, whether it exists or not."""
    barred = [[message.key, message.trace] for message in messages]
    if barred:
        tape = tapes.lock_or_create(sql, "erased", _erased_name(conversation), None)
        entries.append(sql, tape.id, tape.head, [Entry.new("erasure", {"messages": barred})])


def barred_from(sql: Sql, conversation: str) -> list[PastMessage]:
    tape = tapes.find(sql, "erased", _erased_name(conversation))
    if tape is None:
        return []
    erasures = entries.read(sql, lines.ancestry(sql, tape))
    return [PastMessage(key, trace, erased=True) for erasure in erasures for key, trace in erasure.value["messages"]]


def past_of(sql: Sql, state: State) -> list[PastMessage]:
    """Every message that the conversation has had, oldest first. Empty if none of them was erased."""
    assert state.tape is not None
    barred = barred_from(sql, state.tape.name)
    if not barred and not _may_hold_erasures(state):
        return []
    whole = lines.ancestry(sql, state.tape)
    traces = _traces(sql, whole)
    if not barred and not traces:
        return []
    return [*barred, *_on_tape(sql, whole, traces)]


def as_left(past: Sequence[PastMessage], given: Sequence[Keyed], *, is_history: bool, only_adds: bool) -> list[Keyed]:
    """The given messages as forgetting has left them: an erased one is its placeholder, or is left out.

    Args:
        is_history: they are a history. Otherwise their last turn is being run now.
        only_adds: they carry a run on, so only an id can show that one of them is old.
    """
    by_key = {message.key: message for message in past if message.key}
    by_place = {} if only_adds or not past else _recognized(past, given, is_history)
    left = []
    for index, one in enumerate(given):
        known = by_key.get(one.key or "") or by_place.get(index)
        if known is None or not known.erased:
            left.append(one)
        elif known.placeholder is not None:
            left.append(Keyed(known.placeholder, one.key))
    return left


def without_forgotten_instructions(sql: Sql, state: State, given: list[Message]) -> list[Message]:
    """The system messages, less those that were forgotten by their handle."""
    if not (given and state.tape and _may_hold_erasures(state)):
        return given
    whole = lines.ancestry(sql, state.tape)
    traces = _traces(sql, whole)
    erased = {traces.get(entry.seq) for entry in entries.outline(sql, whole, ["system"])}
    return [message for message in given if trace_of(digest(message)) not in erased]


def _may_hold_erasures(state: State) -> bool:
    is_fork = state.tape is not None and state.tape.base_id is not None
    return bool(state.erased) or is_fork


def _recognized(past: Sequence[PastMessage], given: Sequence[Keyed], is_history: bool) -> dict[int, PastMessage]:
    """Line the given messages up with the past by their traces, and return the past message for each that has one."""
    past = [message for message in past if message.trace]
    traces = [trace_of(digest(one.message)) for one in given]
    settled = _start_of_running_turn(given, is_history)
    # Both lists are read backwards, so that words which were said twice are taken for their latest saying.
    newest_first = [message.trace for message in reversed(past)]
    matcher = SequenceMatcher(None, newest_first, traces[:settled][::-1], autojunk=False)
    places = {}
    for in_past, in_given, length in matcher.get_matching_blocks():
        for step in range(length):
            places[settled - 1 - in_given - step] = len(past) - 1 - in_past - step
    # An edit moves the later messages, so one with a placeholder is known in any place that nothing else explains.
    blanked = {message.trace: place for place, message in enumerate(past) if message.placeholder}
    for index, trace in enumerate(traces[:settled]):
        if trace in blanked:
            places.setdefault(index, blanked[trace])
    # A user may say again what was erased. The running turn is old only where it carries straight on from the rest.
    last = -1 if is_history and not settled else places.get(settled - 1, len(past))
    for index, place in zip(range(settled, len(given)), range(last + 1, len(past)), strict=False):
        was_unanswered = is_history and place == len(past) - 1
        if past[place].trace != traces[index] or not (past[place].placeholder or was_unanswered):
            break
        places[index] = place
    return {index: past[place] for index, place in places.items()}


def _start_of_running_turn(given: Sequence[Keyed], is_history: bool) -> int:
    questions = [index for index, one in enumerate(given) if one.message.role == "user"]
    if not questions or (is_history and questions[-1] != len(given) - 1):
        return len(given)
    return questions[-1]


def _traces(sql: Sql, whole: Line) -> dict[int, str | None]:
    """The trace of each erased message, by its seq. It is None for one that was erased before format 3."""
    traces: dict[int, str | None] = {}
    for span in entries.clipped(whole):
        # A base notes an erasure at its head, which may be past the place where the fork left it.
        for erasure in entries.read(sql, (Span(span.tape, span.after, _TO_THE_END),), ["erasure"]):
            noted = dict.fromkeys(erasure.value.get("blanked", ())) | dict(erasure.value.get("traces", ()))
            if erasure.key:
                traces.setdefault(erasure.seq, None)
            for seq, trace in noted.items():
                if seq <= span.through and not traces.get(seq):  # A placeholder that expires later has a trace too.
                    traces[seq] = trace
    return traces


def _on_tape(sql: Sql, whole: Line, traces: dict[int, str | None]) -> list[PastMessage]:
    past = []
    for entry in entries.outline(sql, whole, (*entries.SPOKEN, "erasure")):
        if entry.seq in traces:
            stored = entries.at_seq(sql, whole, entry.seq) if entry.kind != "erasure" else None
            past.append(PastMessage(entry.key, traces[entry.seq], True, stored and Message.parse(stored.value)))
        elif entry.kind != "erasure":
            past.append(PastMessage(entry.key, trace_of(entry.digest)))
    return past


def _erased_name(conversation: str) -> str:
    """An id may say whose the conversation was, so it is not kept."""
    return hashlib.sha256(conversation.encode()).hexdigest()[:32]
