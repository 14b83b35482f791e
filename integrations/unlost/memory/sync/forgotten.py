"""What is kept of erased messages, so that a checkpointer or a client that has them cannot store them again.

Of an erased message the database keeps its place, its id and a trace: its role and 16 bits of its digest. That is
enough to know the message among its neighbours, and too little to give its text away.
"""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import dropwhile
from typing import NamedTuple

from unlost.memory.sync.returned_prompts import Keyed
from unlost.memory.tape.state import State, digest
from unlost.messages.message import Message
from unlost.storage import entries, erasing, lineage, tapes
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

    def is_of(self, role: str) -> bool:
        return self.trace is not None and self.trace[0] == role[0]


def trace_of(role: str, message_digest: str | None) -> str | None:
    return message_digest and role[0] + message_digest[:_TRACE_DIGITS]


def remove_tapes(sql: Sql, chosen: Sequence[Tape]) -> None:
    """Remove tapes whole, and keep the traces of their messages. The caller holds their locks."""
    for tape in chosen:  # A fork's traces are read from its base too, so nothing is removed yet.
        _leave_traces(sql, tape)
    for tape in chosen:
        erasing.remove_tape(sql, tape)


def _leave_traces(sql: Sql, tape: Tape) -> None:
    whole = lineage.ancestry(sql, tape)
    traces = _traces(sql, whole)
    instructions = [
        PastMessage(None, traces.get(entry.seq) or trace_of("system", entry.digest))
        for entry in entries.outline(sql, whole, ["system"])
    ]
    bar(sql, tape.name, [*instructions, *_on_tape(sql, whole, traces)])


def turn_away(sql: Sql, tape: Tape, state: Sequence[Keyed]) -> None:
    """Bars the messages that a refused run has added to a graph's state, where the owner's next run would find them."""
    whole = lineage.ancestry(sql, tape)
    known_keys = {entry.key for entry in entries.outline(sql, whole, entries.SPOKEN) if entry.key}
    known_keys |= {message.key for message in barred_from(sql, tape.name) if message.key}

    def is_reply(one: Keyed) -> bool:
        return one.message.role in ("assistant", "tool")

    known = [index for index, one in enumerate(state) if one.key in known_keys]
    if not known:  # With no id to go by, the run's input is what follows the last reply.
        known = [index for index, one in enumerate(state) if is_reply(one)]
    unknown = state[known[-1] + 1 :] if known else state
    refused = []
    for message, key in dropwhile(is_reply, unknown):
        trace = trace_of("system", digest(message)) if message.role == "system" else None
        refused.append(PastMessage(key, trace))
    bar(sql, tape.name, refused)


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
    erasures = entries.read(sql, lineage.ancestry(sql, tape))
    return [PastMessage(key, trace, erased=True) for erasure in erasures for key, trace in erasure.value["messages"]]


def past_of(sql: Sql, conversation: str, state: State) -> list[PastMessage]:
    """Returns every message that the conversation has had, oldest first, or nothing if none of them was erased."""
    barred = barred_from(sql, conversation)
    if not barred and not _may_hold_erasures(state):
        return []
    whole = lineage.ancestry(sql, state.tape) if state.tape else ()
    traces = _traces(sql, whole)
    if not barred and not traces:
        return []
    spoken = [message for message in barred if not message.is_of("system")]
    return [*spoken, *_on_tape(sql, whole, traces)]


def kept_instructions(
    sql: Sql, conversation: str, state: State, given: Sequence[Keyed], *, checkpointed: bool
) -> list[Message]:
    """Returns the system messages among the given ones, without those that were erased."""
    system = {index: one.message for index, one in enumerate(given) if one.message.role == "system"}
    traces = {index: trace_of("system", digest(message)) for index, message in system.items()}
    gone = set()
    if system and state.tape and _may_hold_erasures(state):
        whole = lineage.ancestry(sql, state.tape)
        recorded = _traces(sql, whole)
        erased_traces = {recorded.get(entry.seq) for entry in entries.outline(sql, whole, ["system"])}
        gone |= {index for index, trace in traces.items() if trace in erased_traces}
    if system and checkpointed:
        # An app may send the same instructions again. The erased copy is the one that stands before a barred message.
        barred = barred_from(sql, conversation)
        barred_keys = {message.key for message in barred if message.key}
        barred_traces = {message.trace for message in barred}
        for index, trace in traces.items():
            following = next((one for one in given[index:] if one.message.role != "system"), None)
            if given[index].key and trace in barred_traces and following and following.key in barred_keys:
                gone.add(index)
    return [message for index, message in system.items() if index not in gone]


def _may_hold_erasures(state: State) -> bool:
    is_fork = state.tape is not None and state.tape.base_id is not None
    return bool(state.erased) or is_fork


def _traces(sql: Sql, whole: Line) -> dict[int, str | None]:
    """Returns the trace of each erased message, by its seq. It is None for one that was erased before format 3."""
    traces: dict[int, str | None] = {}
    for span in entries.clipped(whole):
        # A base notes an erasure at its head, which may be past the place where the fork left it.
        for erasure in entries.read(sql, (Span(span.tape, span.after, _TO_THE_END),), ["erasure"]):
            recorded = dict.fromkeys(erasure.value.get("blanked", ())) | dict(erasure.value.get("traces", ()))
            if erasure.key:
                traces.setdefault(erasure.seq, None)
            for seq, trace in recorded.items():
                if seq <= span.through and not traces.get(seq):  # A placeholder that expires later has a trace too.
                    traces[seq] = trace
    return traces


def _on_tape(sql: Sql, whole: Line, traces: dict[int, str | None]) -> list[PastMessage]:
    past = []
    for entry in entries.outline(sql, whole, (*entries.SPOKEN, "erasure")):
        if entry.seq in traces:
            stored = entries.at_seq(sql, whole, entry.seq) if entry.kind != "erasure" else None
            placeholder = Message.parse(stored.value) if stored else None
            past.append(PastMessage(entry.key, traces[entry.seq], erased=True, placeholder=placeholder))
        elif entry.kind != "erasure":
            past.append(PastMessage(entry.key, trace_of(entry.kind, entry.digest)))
    return past


def _erased_name(conversation: str) -> str:
    """Names the tape that holds a conversation's traces. The id is hashed, since it may say whose that was."""
    return hashlib.sha256(conversation.encode()).hexdigest()[:32]
