"""Reconciles a framework's copy of a history with the tape: what is new is added, and what differs is a branch."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from unlost.memory import wording
from unlost.memory.sync.alignment import Said, already_stored, start_of
from unlost.memory.sync.returned_prompts import Keyed, identity
from unlost.memory.tape.state import REPLACES, State, digest
from unlost.messages.message import Message
from unlost.storage import entries, lineage
from unlost.storage.database import Sql
from unlost.storage.entries import SPOKEN, Entry, Line


class Extent(Enum):
    """How much of the conversation a list of messages is."""

    WHOLE = "All of the history since the last reset. Only the app can say so."
    REPLACEMENT = "A history to go on from: the whole, unless it can be the last messages of the stored one."
    HISTORY = "A history, or its last messages."
    INPUT = "A run's input: new messages, perhaps after some or all of the history."


class Outcome(NamedTuple):
    branch_to: int | None
    """The seq to go on from, if that is not the head."""
    known: int
    """How many of the given messages the tape holds already."""


def changed_instructions(state: State, given: Sequence[Message], configured: str | None) -> list[Keyed]:
    def paragraphs(texts: Iterable[str]) -> set[str]:
        return {paragraph for text in texts for paragraph in text.split("\n\n")}

    # A prompt that is handed back also holds the Memory's own system text and guide.
    new, old = (
        paragraphs(m.text for m in messages) - paragraphs(["", configured or "", wording.GUIDE])
        for messages in (given, state.instructions)
    )
    if not new or new == old:
        return []
    return [Keyed(message, None if index else REPLACES) for index, message in enumerate(given)]


def withdrawn_instructions(sql: Sql, state: State, source: str) -> list[Keyed]:
    """For a source that holds no system message: the end of those in force, if they came from it."""
    last = entries.latest(sql, state.line, "system") if state.instructions else None
    return [Keyed(Message.of("system", ""), REPLACES)] if last and last.source == source else []


def reconcile(
    sql: Sql, state: State, given: Sequence[Keyed], *, extent: Extent, branch: bool, source: str | None
) -> Outcome:
    """See `writing.sync` for the arguments."""
    if state.tape is None or not state.line:
        return Outcome(None, 0)
    if not branch:
        for count in range(len(given), 0, -1):
            if (key := given[count - 1].key) and _stored(sql, state.line, given[count - 1].message, key):
                return Outcome(None, count)
        # A run's next steps are new, even if they repeat earlier ones.
        if all(one.key and one.message.role != "user" for one in given):
            return Outcome(None, 0)
    digests = [identity(sql, state, one.message) for one in given]
    every = lineage.ancestry(sql, state.tape)
    first = None
    if given and given[0].key and extent is not Extent.WHOLE:
        first = _stored(sql, every, given[0].message, given[0].key)
    if source and branch:  # What the source has stored and no longer holds is left behind.
        stored = entries.read(sql, entries.clipped(state.line, state.reset_at, first and first.seq), SPOKEN)
        first = next((entry for entry in stored if entry.source == source), first)
    if first is None and extent is Extent.INPUT and not any(one.message.role == "assistant" for one in given):
        return _asked_again(state, digests, branch)
    floor = 0 if extent is Extent.INPUT else state.reset_at
    if first is None:
        line = entries.outline(sql, entries.clipped(state.line, floor), SPOKEN)
        history = [Said(entry.kind, entry.digest) for entry in line]
        listed = [Said(one.message.role, said) for one, said in zip(given, digests, strict=True)]
        start = 0 if extent is Extent.WHOLE else start_of(history, listed, replaces=extent is Extent.REPLACEMENT)
        if start is None:
            return Outcome(None, already_stored(history, listed))
        first = line[start] if line else None
    place, known = _walk(sql, state, every, first.seq - 1 if first else state.head, digests, floor)
    return Outcome(place if branch else None, known)


def starts_afresh(sql: Sql, state: State, given: Sequence[Keyed], source: str) -> bool:
    """Whether the source has lost all that it stored here, as a checkpointer has after `delete_thread`."""
    if any(one.key and _stored(sql, state.line, one.message, one.key) for one in given):
        return False
    stored = entries.read(sql, entries.clipped(state.line, state.reset_at), SPOKEN)
    return any(entry.source == source for entry in stored)


def _stored(sql: Sql, line: Line, message: Message, key: str) -> Entry | None:
    entry = entries.latest(sql, line, None, key)  # By key alone, so that the key's index is the one used.
    return entry if entry and entry.kind == message.role else None


def _asked_again(state: State, digests: list[str], branch: bool) -> Outcome:
    """A question that the last turn asked, and that got no answer, is a retry."""
    if (question := state.running) is None:
        return Outcome(None, 0)
    queue = state.queue
    asked = [item.seq for item in queue].index(question.seq)
    questions = [digest(item.message) for item in queue[max(0, asked + 1 - len(digests)) : asked + 1]]
    known = next((n for n in range(len(questions), 0, -1) if questions[-n:] == digests[:n]), 0)
    return Outcome(queue[asked].seq if branch and known and asked + 1 < len(queue) else None, known)


def _walk(
    sql: Sql, state: State, every: Line, origin: int, digests: Sequence[str], floor: int
) -> tuple[int | None, int]:
    """Follow the messages through the tree of messages, from the place `origin`, among those after `floor`."""
    jumps = lineage.branches(sql, every)
    before = entries.read(sql, lineage.path(every, jumps, origin), SPOKEN, newest_first=True)
    root = next((entry.seq for entry in before), 0)
    children: dict[int, list[Entry]] = {}
    last_message = {root: root}  # For each place, the last message on the path to it.
    for entry in entries.outline(sql, entries.clipped(every, root), ()):
        parent = last_message.get(jumps.get(entry.seq, entry.seq - 1), -1)
        last_message[entry.seq] = entry.seq if entry.kind in SPOKEN else parent
        if entry.kind in SPOKEN and entry.seq > floor:
            children.setdefault(parent, []).append(entry)

    def current(seq: int) -> bool:
        return any(span.after < seq <= span.through for span in state.line)

    node, known = root, 0
    for wanted in digests:
        matches = [child.seq for child in children.get(node, ()) if child.digest == wanted]
        if not matches:
            break
        node, known = max(matches, key=lambda seq: (current(seq), seq)), known + 1
    if last_message.get(state.head) == node:
        return None, known
    # Go on from just before the next message, so that an anchor or a summary between the two still holds.
    following = [child.seq for child in children.get(node, ())]
    return (max(following, key=lambda seq: (current(seq), seq)) - 1 if following else node), known
