"""Keeps a framework that still has a forgotten message, as a checkpointer does, from storing it again."""

from collections.abc import Sequence

from unlost.memory.tape.echoes import Keyed
from unlost.memory.tape.state import State
from unlost.messages import Message
from unlost.storage import entries, lines
from unlost.storage.database import Sql


def as_left(sql: Sql, state: State, given: Sequence[Keyed]) -> Sequence[Keyed]:
    """The messages as forgetting has left them. They are known by id, since even a hash would give a number away."""
    if not (state.tape and state.erased and any(one.key for one in given)):
        return given
    whole, left = lines.ancestry(sql, state.tape), dict[str | None, Message | None]()
    for erasure in entries.read(sql, whole, ["erasure"]):
        if erasure.key:
            left[erasure.key] = None
        for seq in erasure.value.get("blanked", ()) if isinstance(erasure.value, dict) else ():
            if (entry := entries.at_seq(sql, whole, seq)) and entry.kind in entries.SPOKEN:
                left[entry.key] = Message.parse(entry.value)
    return [Keyed(message, one.key) for one in given if (message := left.get(one.key, one.message))]
