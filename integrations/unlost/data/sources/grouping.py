"""Sorts a source's messages into conversations. They wait in a temporary file, so that one is in memory at a time."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from unlost.data.files import faults_at
from unlost.data.sources.fields import plain
from unlost.data.sources.history import NO_FIELD, Hints, History, Row
from unlost.data.sources.ordering import ordered
from unlost.data.sources.shapes import Unpacker
from unlost.errors import MessageError
from unlost.messages.message import Message
from unlost.storage import codec
from unlost.storage.tapes import checked_name

_NAMES_SOMEONE = re.compile(r"(id|key|ref|room|channel|ticket|case|email|phone|tenant|client|member|username)$")
_OF_ONE_MESSAGE = re.compile(r"(uu|o|message|msg|parent|parentmessage|row|event|response|completion|run|request)?id")
_OF_NO_ONE = re.compile(r"model|lang|locale|status|token|turn|step|round|rating|score|version|type|object|assistant")


class Histories:
    """Give it every record, and then iterate, as often as needed."""

    def __init__(self, source: str, stem: str, hints: Hints) -> None:
        self._source, self._stem, self._hints = source, stem, hints
        self._unpacker = Unpacker(hints)
        self._numbers: dict[str, int] = {}
        self._owners: dict[str, str] = {}
        self._unnamed: dict[int, str] = {}
        self._named: set[str] = set()
        self._held = sqlite3.connect("")  # On disk once it is large, and gone when it is closed.
        self._held.execute("CREATE TABLE held (conversation INTEGER, message TEXT, rest TEXT)")
        self._held.execute("CREATE INDEX by_conversation ON held (conversation)")

    def take(self, record: Any, place: str) -> None:
        with faults_at(place):
            for row, conversation, user in self._unpacker.rows(record, place):
                name = self._name(conversation, row.batch)
                self._own(name, user, conversation is not None)
                number = self._numbers.setdefault(name, len(self._numbers))
                values = (number, codec.dumps(row.message.data), json.dumps(row[1:]))
                self._held.execute("INSERT INTO held VALUES (?, ?, ?)", values)

    def check(self) -> None:
        with faults_at(self._source):
            if not self._numbers:
                raise MessageError("it holds no messages. Check that it is the right one.")
            self._unpacker.labeller.check()
            if self._hints.conversation is None and self._hints.conversation_field != NO_FIELD:
                for name in self._unnamed.values() if len(self._unnamed) == 1 else {self._unnamed.get(0)} - {None}:
                    _check_single(self._rows(self._numbers[str(name)]))

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"Left out: {count:,} of {what}." for what, count in self._unpacker.left_out.items() if count]
        if self._named and 0 in self._unnamed and not self._hints.conversation:
            notes.append(f"Some records name no conversation. They are together in {self._unnamed[0]!r}.")
        unused = [key for key in self._unpacker.unused if _names_someone(key)]
        if unused and not self._owners and self._hints.user_field is None:
            notes.append(
                f"These conversations have no user. If {' or '.join(map(repr, unused[:3]))} names one, forget them "
                "and import again with --user-field."
            )
        return tuple(notes)

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[History]:
        for name, number in self._numbers.items():
            yield History(name, self._owners.get(name), ordered(self._rows(number)))

    def close(self) -> None:
        self._held.close()

    def _rows(self, number: int) -> list[Row]:
        found = self._held.execute("SELECT message, rest FROM held WHERE conversation = ? ORDER BY rowid", (number,))
        return [Row(Message.parse(codec.loads(message)), *json.loads(rest)) for message, rest in found]

    def _name(self, given: str | None, batch: int) -> str:
        chosen = self._hints.conversation
        if given is None:
            if batch not in self._unnamed:
                name = (chosen or self._stem) + (f"-{len(self._unnamed) + 1}" if self._unnamed else "")
                self._unnamed[batch] = checked_name(name, "the conversation's id, which is taken from the file's name,")
            if not batch and self._named and self._hints.conversation_field and not chosen:
                raise MessageError(f"this record has no {self._hints.conversation_field!r}. Mend or remove it.")
            return self._unnamed[batch]
        self._named.add(given)
        if chosen and len(self._named) > 1:
            raise MessageError("the source names several conversations. Import it without --conversation.")
        return chosen or checked_name(given, "the conversation's id")

    def _own(self, name: str, user: str | None, named: bool) -> None:
        chosen = self._hints.user
        if chosen and user not in (None, chosen):
            raise MessageError(
                f"this record is another user's than {chosen!r}. Leave out --user, or pass --user-field none."
            )
        if (user := user or chosen) and self._owners.setdefault(name, checked_name(user, "the user")) != user:
            fix = (
                "If each user has their own ids, pass both fields, as in --conversation-field user_id,session_id. "
                "If the field names the speaker, pass --user-field with another field or 'none'."
                if named
                else "Pass --conversation-field with the field that tells conversations apart, which may be the user's."
            )
            raise MessageError(f"the conversation {name!r} would hold messages of two users. {fix}")


def _names_someone(field: str) -> bool:
    name = plain(field.rpartition(".")[2])
    return bool(_NAMES_SOMEONE.search(name)) and not (_OF_ONE_MESSAGE.fullmatch(name) or _OF_NO_ONE.search(name))


def _numbers_rows(field: str, values: Iterable[str]) -> bool:
    return bool(_OF_ONE_MESSAGE.fullmatch(plain(field.rpartition(".")[2]))) or all(map(str.isdigit, values))


def _check_single(rows: list[Row]) -> None:
    """Refuse to make one conversation of messages that a field of unknown name divides."""
    values: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for field, value in row.others.items():
            values[field][value].append(row.message.role)
    answered = any(row.message.role == "assistant" for row in rows)
    for field, roles in values.items():
        in_exchanges = sum(len(said) for said in roles.values() if {"user", "assistant"} <= set(said))
        # A log of questions alone has no exchanges to go by.
        labels_all = not answered and sum(map(len, roles.values())) == len(rows) and not _numbers_rows(field, roles)
        divides = (2 * in_exchanges > len(rows) or labels_all) and not _OF_NO_ONE.search(plain(field))
        if len(roles) > 1 and (divides or _names_someone(field)):
            raise MessageError(
                f"no field that unlost knows names the conversation, and {field!r} has {len(roles):,} values. If it "
                f"tells conversations apart, pass --conversation-field {field}. If all this is one conversation, "
                "name it with --conversation."
            )
