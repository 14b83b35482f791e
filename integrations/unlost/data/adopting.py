"""Stores another program's messages. Those that a conversation starts with already are skipped."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from unlost.data import dumps
from unlost.data.dumps import Dumped, Group
from unlost.data.files import faults_at
from unlost.data.report import DataReport
from unlost.errors import MessageError
from unlost.memory.options import Options
from unlost.memory.state import digest, message_entry
from unlost.memory.writing import stored_key
from unlost.storage import entries, lines, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape, checked_name

_BATCH = 200


@dataclass
class _Target:
    tape: Tape
    head: int
    stored: list[str | None]
    """The digests of the messages that it had before the import and that the file has not reached, last first."""


class Adopter:
    def __init__(self, sql: Sql, options: Options, stem: str, conversation: str | None, user: str | None) -> None:
        self._sql = sql
        self._options = options
        self._stem, self._conversation, self._user = stem, conversation, user
        self._now = entries.now()
        self._unnamed = 0
        self._loose: str | None = None
        self._renamed: str | None = None
        self._targets: dict[str, _Target] = {}
        self._current: _Target | None = None
        self._pending: list[Entry] = []
        self._added = self._skipped = 0

    def take(self, record: Any) -> None:
        for group in dumps.groups(record):
            name = self._name(group)
            for number, listed in enumerate(group.records, 1):
                with faults_at(f"message {number} of {name!r}") if group.whole else nullcontext():
                    dumped = dumps.message_of(listed)
                    self._add(self._target(name, group), dumped, group.at)

    def finish(self) -> DataReport:
        if not self._targets:
            raise MessageError("the file holds no messages. Check that it is the right one.")
        self._flush()
        return DataReport(tuple(self._targets), self._added, self._skipped)

    def _name(self, group: Group) -> str:
        if group.conversation is None:
            if not group.whole and self._loose:
                return self._loose
            self._unnamed += 1
            name = (self._conversation or self._stem) + (f"-{self._unnamed}" if self._unnamed > 1 else "")
            self._loose = self._loose if group.whole else name
            return checked_name(name, "the conversation's id, which is taken from the file's name,")
        name = _id(group.conversation, "conversation")
        if self._conversation is None:
            return name
        if self._renamed not in (None, name):
            raise MessageError("the file names several conversations. Import it without naming one.")
        self._renamed = name
        return self._conversation

    def _target(self, name: str, group: Group) -> _Target:
        user = self._user if group.user is None else _id(group.user, "user")
        if self._user not in (None, user):
            raise MessageError(f"this record is another user's than {self._user!r}. Import it without naming a user.")
        if (target := self._targets.get(name)) is None:
            tape = tapes.lock_or_create(self._sql, "conversation", name, user)
            if tape.base_id is not None:
                raise MessageError(f"the conversation {name!r} is a fork. Import under another id.")
            stored = entries.outline(self._sql, lines.current(self._sql, tape), entries.MESSAGES)
            target = self._targets[name] = _Target(tape, tape.head, [entry.digest for entry in reversed(stored)])
        if user not in (None, target.tape.owner):
            holder = "another user" if target.tape.owner else "no user"
            raise MessageError(f"the conversation {name!r} was started for {holder}. Import under another id.")
        return target

    def _add(self, target: _Target, dumped: Dumped, at: int | None) -> None:
        if target.stored:
            if target.stored.pop() != digest(dumped.message):
                raise MessageError(
                    f"the conversation {target.tape.name!r} is stored already, with another message in this place. "
                    "Import under another id, or forget the stored one first."
                )
            self._skipped += 1
            return
        if target is not self._current or len(self._pending) >= _BATCH:
            self._flush()
        at = next(time for time in (dumped.at, at, self._now) if time is not None)
        key = stored_key(dumped.id) if dumped.id else None
        self._pending.append(message_entry(dumped.message, at, self._options, key))
        self._current, self._added = target, self._added + 1

    def _flush(self) -> None:
        if target := self._current:
            target.head += len(entries.append(self._sql, target.tape.id, target.head, self._pending))
        self._pending = []


def _id(given: object, what: str) -> str:
    try:
        return checked_name(given, what)
    except ValueError:  # Its text would quote the field, which may hold anything.
        raise MessageError(
            f"the field that names the {what} is not an id of 1 to {tapes.MAX_NAME} characters. Mend or rename it."
        ) from None
