"""Reconciles a framework's copy of a history with the tape: what is new is added, and what differs is a branch."""

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from unlost.memory import wording
from unlost.memory.sync.alignment import Signature, already_stored, start_of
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


class Reconciled(NamedTuple):
    branch_to: int | None
    """The seq to go on from, if that is not the head."""
    known: int
    """How many of the given messages the tape holds already."""


def changed_instructions(state: State, given: Sequence[Message], own_text: str) -> list[Keyed]:
    """Returns the system messages to store in place of the instructions, or none if they say the same.

    `own_text` is the Memory's own system text and guide, which a prompt that is sent back holds too.
    """

    def paragraphs(texts: Iterable[str]) -> set[str]:
        return {paragraph for text in texts for paragraph in text.split("\n\n")}

    own = paragraphs(["", own_text, wording.GUIDE])
    new = paragraphs(message.text for message in given) - own
    old = paragraphs(message.text for message in state.instructions) - own
    if not new or new == old:
        return []
    stored = [message.text for message in state.instructions]
    only_adds = [message.text for message in given[: len(stored)]] == stored
    if stored and only_adds:  # An app that keeps adding system messages must not have all of them stored each time.
        return [Keyed(message, None) for message in given[len(stored) :]]
    first, *others = given
    return [Keyed(first, REPLACES), *(Keyed(message, None) for message in others)]


def withdrawn_instructions(sql: Sql, state: State, source: str) -> list[Keyed]:
    """For a source that now holds no system message, returns a message that ends the instructions that it stored."""
    last = entries.latest(sql, state.line, "system") if state.instructions else None
    if last and last.source == source:
        return [Keyed(Message.of("system", ""), REPLACES)]
    return []


def reconcile(
    sql: Sql, state: State, given: Sequence[Keyed], *, extent: Extent, branch: bool, source: str | None
) -> Reconciled:
    """Finds how many of the messages are stored, and where they leave the tape. See `writing.sync` for arguments."""
    if state.tape is None or not state.line:
        return Reconciled(None, 0)
    if not branch:
        known = _count_stored_by_key(sql, state.line, given)
        # A run's next steps are new, even if they repeat earlier ones.
        if known or all(one.key and one.message.role != "user" for one in given):
            return Reconciled(None, known)

    digests = [identity(sql, state, one.message) for one in given]
    all_branches = lineage.ancestry(sql, state.tape)

    # Find the stored message that the list starts at: by its id, by its source, or else by what it says.
    first = None
    if given and given[0].key and extent is not Extent.WHOLE:
        first = _stored(sql, all_branches, given[0].message, given[0].key)
    if source and branch:  # What the source has stored and no longer holds is left behind.
        stored = entries.read(sql, entries.clipped(state.line, state.reset_at, first and first.seq), SPOKEN)
        first = next((entry for entry in stored if entry.source == source), first)
    if first is None and extent is Extent.INPUT and not any(one.message.role == "assistant" for one in given):
        return _asked_again(state, digests, branch)
    floor = 0 if extent is Extent.INPUT else state.reset_at
    if first is None:
        outline = entries.outline(sql, entries.clipped(state.line, floor), SPOKEN)
        history = [Signature(entry.kind, entry.digest) for entry in outline]
        listed = [Signature(one.message.role, said) for one, said in zip(given, digests, strict=True)]
        start = 0 if extent is Extent.WHOLE else start_of(history, listed, replaces=extent is Extent.REPLACEMENT)
        if start is None:
            return Reconciled(None, already_stored(history, listed))
        first = outline[start] if outline else None

    origin = first.seq - 1 if first else state.head
    branch_to, known = _follow(sql, state, all_branches, origin, digests, floor)
    return Reconciled(branch_to if branch else None, known)


def starts_afresh(sql: Sql, state: State, given: Sequence[Keyed], source: str) -> bool:
    """Whether the source has lost all that it stored here, as a checkpointer has after `delete_thread`."""
    if any(one.key and _stored(sql, state.line, one.message, one.key) for one in given):
        return False
    stored = entries.read(sql, entries.clipped(state.line, state.reset_at), SPOKEN)
    return any(entry.source == source for entry in stored)


def _stored(sql: Sql, line: Line, message: Message, key: str) -> Entry | None:
    entry = entries.latest(sql, line, None, key)  # By key alone, so that the key's index is the one used.
    return entry if entry and entry.kind == message.role else None


def _count_stored_by_key(sql: Sql, line: Line, given: Sequence[Keyed]) -> int:
    """Counts the given messages up to the last one whose id is on the line."""
    for count in range(len(given), 0, -1):
        message, key = given[count - 1]
        if key and _stored(sql, line, message, key):
            return count
    return 0


def _asked_again(state: State, digests: list[str], branch: bool) -> Reconciled:
    """Recognizes a retry: a question that the last turn asked too, and that got no answer."""
    question = state.running
    if question is None:
        return Reconciled(None, 0)
    queue = state.queue
    end = [item.seq for item in queue].index(question.seq) + 1
    stored = [digest(item.message) for item in queue[max(0, end - len(digests)) : end]]
    for known in range(len(stored), 0, -1):
        if stored[-known:] == digests[:known]:
            has_steps_to_abandon = branch and end < len(queue)
            return Reconciled(question.seq if has_steps_to_abandon else None, known)
    return Reconciled(None, 0)


def _follow(sql: Sql, state: State, all_branches: Line, origin: int, digests: Sequence[str], floor: int) -> Reconciled:
    """Follows the given messages down the tree of all branches, from the seq `origin`, for as long as they match.

    Only messages after the seq `floor` can match.
    """
    jumps = lineage.branches(sql, all_branches)
    before = entries.read(sql, lineage.path(all_branches, jumps, origin), SPOKEN, newest_first=True)
    root = next((entry.seq for entry in before), 0)
    children: dict[int, list[Entry]] = {}
    last_message = {root: root}  # For each seq, the last message on the path to it.
    for entry in entries.outline(sql, entries.clipped(all_branches, root), ()):
        previous = jumps.get(entry.seq, entry.seq - 1)
        parent = last_message.get(previous, -1)
        last_message[entry.seq] = entry.seq if entry.kind in SPOKEN else parent
        if entry.kind in SPOKEN and entry.seq > floor:
            children.setdefault(parent, []).append(entry)

    def current_then_newest(seq: int) -> tuple[bool, int]:
        is_current = any(span.after < seq <= span.through for span in state.line)
        return is_current, seq

    node = root
    known = 0
    for wanted in digests:
        matches = [child.seq for child in children.get(node, ()) if child.digest == wanted]
        if not matches:
            break
        node = max(matches, key=current_then_newest)
        known += 1
    if last_message.get(state.head) == node:
        return Reconciled(None, known)
    following = [child.seq for child in children.get(node, ())]
    if not following:
        return Reconciled(node, known)
    # Go on from just before the next message, so that an anchor or a summary between the two still holds.
    return Reconciled(max(following, key=current_then_newest) - 1, known)
