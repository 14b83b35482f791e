"""For an app that hands a prompt back as plain data: takes off what assembly added, where the tape bears that out.

What a message looks like is only a guess. One that the tape does not explain is the user's own, and stays as it is.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from unlost.memory.tape.state import State, digest
from unlost.messages.message import Message
from unlost.prompt.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY, NO_RESULT
from unlost.storage import entries
from unlost.storage.database import Sql

_FILLERS = {("assistant", NO_REPLY), ("user", NO_QUESTION), ("tool", NO_RESULT)}
_SECTION_END = re.compile(r"\n</\w+>(?:\n\n?|$)")
_HANDLE = re.compile(r"characters left out; \D{1,30}(\d{1,15})\D{1,20}…\]")


class Keyed(NamedTuple):
    """A message of the framework's history, with its id if it has one."""

    message: Message
    key: str | None


def as_written(sql: Sql, state: State, given: Sequence[Keyed]) -> Sequence[Keyed]:
    if not state.line or not any(map(_suspect, given)):
        return given
    digests = [entry.digest for entry in entries.outline(sql, state.line, entries.SPOKEN)]
    stored, neighbours = set(digests), set(pairwise(digests))
    kept: list[Keyed] = []
    last: str | None = None
    acknowledged = False

    def follows(message: Message) -> bool:
        found = identity(sql, state, message)
        return found in stored if last is None else (last, found) in neighbours

    for one, later in zip(given, [*(keyed.message for keyed in given[1:]), None], strict=True):
        message, skipped, acknowledged = one.message, acknowledged, False
        if skipped:
            continue
        if _suspect(one) and not follows(message):
            bare = list(_without_sections(message))
            # A filler stands next to a stored message, and sections alone stand before one or before their filler.
            if (message.role, message.text) in _FILLERS and (follows(later) if later and not kept else last in stored):
                continue
            if later and not kept and bare and not bare[-1].text and not message.attachments:
                acknowledged = (later.role, later.text) == ("assistant", ACKNOWLEDGED)
                if acknowledged or follows(later):
                    continue
            message = next(filter(follows, bare), message)
        kept.append(one._replace(message=message))
        last = identity(sql, state, message)
    return kept


def identity(sql: Sql, state: State, message: Message) -> str:
    """A message's digest, or that of the stored message which it is a cut of."""
    if " characters left out; " in message.text and (marker := _HANDLE.search(message.text)):
        entry = entries.at_seq(sql, state.line, int(marker[1]))
        if entry and entry.digest and entry.kind == message.role:
            whole, (head, _, _) = Message.parse(entry.value).flattened(), message.text.partition("[… ")
            if whole.call_id == message.call_id and whole.text.startswith(head.removesuffix("\n")):
                return entry.digest
    return digest(message)


def _suspect(one: Keyed) -> bool:
    message = one.message
    return (message.role, message.text) in _FILLERS or (message.role == "user" and message.text.startswith("<"))


def _without_sections(message: Message) -> Iterator[Message]:
    return (message.spliced(0, end.end(), "") for end in _SECTION_END.finditer(message.text))
