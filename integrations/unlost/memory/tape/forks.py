"""Forks: a side conversation that starts from a point of another, and is merged back or discarded."""

import uuid

from unlost.errors import ConfigurationError
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry


def fork(journal: Journal, at: int | None, name: str | None) -> Journal:
    """Creates a fork that starts with the first `at` messages, or with all of them."""
    made_up = f"{journal.name[:200]}~{uuid.uuid4().hex[:8]}"
    fork_name = made_up if name is None else tapes.checked_name(name, "The fork's id")

    def create(sql: Sql, state: State) -> list[Entry]:
        assert state.tape is not None
        if tapes.find(sql, "conversation", fork_name):
            raise ConfigurationError(f"There is a conversation {fork_name!r} already. Give the fork another id.")
        base_seq = state.head if at is None else _seq_before_message(sql, state, at)
        tapes.lock_or_create(sql, "conversation", fork_name, state.tape.owner, state.tape, base_seq)
        return []

    journal.write(create)
    return journal.of_conversation(fork_name)


def _seq_before_message(sql: Sql, state: State, index: int) -> int:
    messages = entries.outline(sql, state.line, entries.MESSAGES)
    if not isinstance(index, int) or abs(index) > len(messages):
        raise ConfigurationError(
            f"at is {index!r:.20}. Give how many of the {len(messages)} messages the fork starts with."
        )
    return messages[index].seq - 1 if index < len(messages) else state.head


def blank(journal: Journal, name: str) -> Journal:
    """A fork that starts with nothing. It is made the first time that it is asked for."""
    fork = journal.of_conversation(tapes.checked_name(name, "The fork's id"))

    def create(sql: Sql, state: State) -> list[Entry]:
        tapes.lock_or_create(sql, "conversation", name, state.tape and state.tape.owner, state.tape, 0)
        return []

    if fork.read().tape is None:
        journal.write(create)
    return fork


def end(journal: Journal, *, merge: bool) -> None:
    """Close a fork. To merge, what it added is appended to its base in the same transaction."""

    def decide(sql: Sql, state: State) -> list[Entry]:
        tape = state.tape
        base = tapes.base_of(sql, tape) if tape else None
        if tape is None or base is None:
            raise ConfigurationError(
                f"The conversation {journal.name!r} is not a fork. Call this on what fork() returned."
            )
        if merge and not state.ended:
            said = entries.read(sql, entries.clipped(state.line, tape.base_seq), (*entries.MESSAGES, "anchor"))
            saved = entries.read(sql, lineage.own(tape), ("block", "document"))
            added = sorted([*said, *saved])
            journal.of_conversation(base.name).append(sql, lambda _, now: _renumbered(added, now.head))
        return [Entry.new("end", {"how": "merged" if merge else "discarded"})]

    def close(sql: Sql) -> State:
        tape = tapes.find(sql, "conversation", journal.name)
        base = tapes.base_of(sql, tape) if tape else None
        if base:  # It is locked before its fork. See `tapes.locked`.
            tapes.find(sql, "conversation", base.name, lock=True)
        return journal.append(sql, decide)

    journal.remember(journal.database.write(close))


def _renumbered(added: list[Entry], head: int) -> list[Entry]:
    """The entries as they will stand after `head`. An anchor names a seq, so it is renumbered."""
    moved = []
    for entry in added:
        if entry.kind == "anchor":
            after = head + sum(earlier.seq <= entry.value["after"] for earlier in added)
            entry = entry._replace(body=Entry.new("anchor", {**entry.value, "after": after}).body)
        moved.append(entry)
    return moved
