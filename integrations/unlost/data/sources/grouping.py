"""Sorts a source's messages into conversations. They wait in a temporary file, so that one is in memory at a time."""

import json
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from unlost.data.files import faults_at
from unlost.data.sources.fields import normalized
from unlost.data.sources.history import NO_FIELD, Hints, History, Row
from unlost.data.sources.ordering import ordered
from unlost.data.sources.records import RecordReader
from unlost.errors import MessageError
from unlost.messages.message import Message
from unlost.storage import codec
from unlost.storage.tapes import checked_name

# These match the names of unknown fields, to guess whether a field may tell conversations or users apart.
_IDENTIFIER = re.compile(r"(id|key|ref|room|channel|ticket|case|email|phone|tenant|client|member|username)$")
_MESSAGE_ID = re.compile(r"(uu|o|message|msg|parent|parentmessage|row|event|response|completion|run|request)?id")
_ATTRIBUTE = re.compile(r"model|lang|locale|status|token|turn|step|round|rating|score|version|type|object|assistant")

_NO_LIST = 0
"""The `list_number` of a message that is a record by itself."""
_MAX_SUGGESTED_FIELDS = 3


class Histories:
    """The conversations of a source. Give `take` every record, call `check`, and then iterate as often as needed."""

    def __init__(self, source_name: str, default_id: str, hints: Hints) -> None:
        self._source_name = source_name
        self._default_id = default_id
        self._hints = hints
        self._reader = RecordReader(hints)
        self._numbers: dict[str, int] = {}
        """For each conversation's id, its number in the temporary table."""
        self._owners: dict[str, str] = {}
        self._source_ids: set[str] = set()
        self._invented_ids: dict[int, str] = {}
        """For each list that names no conversation, the id that it was given."""
        self._held = sqlite3.connect("")  # This database moves to disk once it is large, and is gone when closed.
        self._held.execute("CREATE TABLE held (conversation INTEGER, message TEXT, rest TEXT)")
        self._held.execute("CREATE INDEX by_conversation ON held (conversation)")

    def take(self, record: Any, place: str) -> None:
        with faults_at(place):
            for row, source_id, user in self._reader.rows(record, place):
                name = self._invented_id(row.list_number) if source_id is None else self._id_for(source_id)
                self._set_owner(name, user, has_source_id=source_id is not None)
                number = self._numbers.setdefault(name, len(self._numbers))
                _, *rest = row
                values = (number, codec.dumps(row.message.data), json.dumps(rest))
                self._held.execute("INSERT INTO held VALUES (?, ?, ?)", values)

    def check(self) -> None:
        """Raises MessageError for the faults that show only once every record has been read."""
        with faults_at(self._source_name):
            if not self._numbers:
                raise MessageError("it holds no messages. Check that it is the right one.")
            self._reader.labels.check_hints_matched()
            if self._hints.conversation is not None or self._hints.conversation_field == NO_FIELD:
                return
            # Several lists are plainly several conversations. A single list, or loose messages, may mix them.
            for list_number, name in self._invented_ids.items():
                if list_number == _NO_LIST or len(self._invented_ids) == 1:
                    _check_is_one_conversation(self._rows(self._numbers[name]))

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"Left out: {count:,} of {what}." for what, count in self._reader.left_out.items() if count]
        if self._source_ids and _NO_LIST in self._invented_ids and not self._hints.conversation:
            notes.append(f"Some records name no conversation. They are together in {self._invented_ids[_NO_LIST]!r}.")
        candidates = [repr(field) for field in self._reader.unknown_fields if _looks_like_an_id(field)]
        if candidates and not self._owners and self._hints.user_field is None:
            suggested = " or ".join(candidates[:_MAX_SUGGESTED_FIELDS])
            notes.append(
                f"These conversations have no user. If {suggested} names one, forget them "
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

    def _id_for(self, source_id: str) -> str:
        self._source_ids.add(source_id)
        if self._hints.conversation is None:
            return checked_name(source_id, "the conversation's id")
        if len(self._source_ids) > 1:
            raise MessageError("the source names several conversations. Import it without --conversation.")
        return self._hints.conversation

    def _invented_id(self, list_number: int) -> str:
        """Names a list that has no id after the file, with -2, -3 and so on for the further lists."""
        hints = self._hints
        if list_number not in self._invented_ids:
            name = hints.conversation or self._default_id
            if self._invented_ids:
                name += f"-{len(self._invented_ids) + 1}"
            what = "the conversation's id, which is taken from the file's name,"
            self._invented_ids[list_number] = checked_name(name, what)
        if list_number == _NO_LIST and self._source_ids and hints.conversation_field and not hints.conversation:
            raise MessageError(f"this record has no {hints.conversation_field!r}. Mend or remove it.")
        return self._invented_ids[list_number]

    def _set_owner(self, name: str, user: str | None, has_source_id: bool) -> None:
        chosen = self._hints.user
        if chosen and user not in (None, chosen):
            raise MessageError(
                f"this record is another user's than {chosen!r}. Leave out --user, or pass --user-field none."
            )
        user = user or chosen
        if not user:
            return
        owner = self._owners.setdefault(name, checked_name(user, "the user"))
        if owner == user:
            return
        if has_source_id:
            fix = (
                "If each user has their own ids, pass both fields, as in --conversation-field user_id,session_id. "
                "If the field names the speaker, pass --user-field with another field or 'none'."
            )
        else:
            fix = "Pass --conversation-field with the field that tells conversations apart, which may be the user's."
        raise MessageError(f"the conversation {name!r} would hold messages of two users. {fix}")


def _check_is_one_conversation(rows: list[Row]) -> None:
    """Refuses to make one conversation of messages that a field of unknown name divides into several."""
    roles_by_field: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for field, value in row.unknown_fields.items():
            roles_by_field[field][value].append(row.message.role)
    for field, roles_by_value in roles_by_field.items():
        if len(roles_by_value) > 1 and (_looks_like_an_id(field) or _divides(rows, field, roles_by_value)):
            raise MessageError(
                f"no field that unlost knows names the conversation, and {field!r} has {len(roles_by_value):,} values. "
                f"If it tells conversations apart, pass --conversation-field {field}. If all this is one conversation, "
                "name it with --conversation."
            )


def _divides(rows: list[Row], field: str, roles_by_value: dict[str, list[str]]) -> bool:
    """Returns whether grouping the messages by a field's values gives groups that look like conversations."""
    if _ATTRIBUTE.search(normalized(field)):
        return False
    groups = roles_by_value.values()
    if any(row.message.role == "assistant" for row in rows):
        in_dialogues = sum(len(roles) for roles in groups if "user" in roles and "assistant" in roles)
        return in_dialogues > len(rows) / 2
    # A log of questions alone has no dialogues to go by. Any field that all rows have, but a row's id, may divide it.
    is_in_every_row = sum(len(roles) for roles in groups) == len(rows)
    numbers_the_rows = _MESSAGE_ID.fullmatch(_last_name(field)) or all(value.isdigit() for value in roles_by_value)
    return is_in_every_row and not numbers_the_rows


def _looks_like_an_id(field: str) -> bool:
    """Returns whether a field's name suggests the id of a conversation or a user."""
    name = _last_name(field)
    return bool(_IDENTIFIER.search(name)) and not _MESSAGE_ID.fullmatch(name) and not _ATTRIBUTE.search(name)


def _last_name(field: str) -> str:
    return normalized(field.rpartition(".")[2])
