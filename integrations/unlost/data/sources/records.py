"""Finds the messages in a record, which may be one message, a list of them, a thread, or a store of several lists."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from unlost.data.files import faults_at
from unlost.data.sources import chatgpt, fields, messages, sharegpt
from unlost.data.sources.fields import LabelReader, Labels, Record, decoded, matching_fields
from unlost.data.sources.history import Hints, Row
from unlost.errors import MessageError
from unlost.storage.tapes import MAX_NAME

LISTS = ("messages", "chathistory", "conversations", "conversation", "history", "turns", "value", "data", "rows")
"""The names of fields that hold a list of messages."""

_DEFAULT_STORE_KEY = "chat_history"
"""Every ChatMemoryBuffer keeps its messages under this key unless it is given one, so it is no conversation's id."""
_MAX_UNKNOWN_FIELDS = 100
_NO_LABELS = Labels()


class LabelledRow(NamedTuple):
    row: Row
    conversation: str | None
    user: str | None


class RecordReader:
    def __init__(self, hints: Hints) -> None:
        self.labels = LabelReader(hints)
        self.left_out = Counter[str]()
        self.unknown_fields: dict[str, None] = {}
        """The names of the columns that were not understood, in the order in which they were met."""
        self._list_count = 0

    def rows(self, record: Any, place: str, outer: Labels = _NO_LABELS) -> Iterator[LabelledRow]:
        """Yields a row for each message in a record. `outer` holds the labels of the record around it."""
        record = decoded(record)
        if isinstance(record, list):
            yield from self._rows_of_list(record, place, outer)
        elif not isinstance(record, dict):
            raise messages.not_a_message()
        elif messages.is_message(record):
            yield self._row(record, place, outer)
        elif _is_from_chatgpt(record):
            listed = chatgpt.messages_of(record, self.left_out)
            yield from self._rows_of_list(listed, place, self._labels_of_list(record, outer))
        elif (held := _list_in(record)) is not None:
            listed = [*_system_messages(record), *sharegpt.with_standard_tool_calls(held)]
            yield from self._rows_of_list(listed, place, self._labels_of_list(record, outer))
        elif (store := _store_in(record)) is not None:
            for key, listed in store.items():
                name = None if key == _DEFAULT_STORE_KEY else fields.checked_id(key, "key", "conversation")
                yield from self._rows_of_list(listed, place, outer._replace(conversation=name))
        else:  # A table's row may hold its message in one column.
            yield self._row(record, place, outer)

    def _labels_of_list(self, record: Record, outer: Labels) -> Labels:
        own = self.labels.read(record)
        return Labels(
            conversation=own.conversation or _own_id(record),
            user=own.user or outer.user,
            at=outer.at if own.at is None else own.at,
            offset=own.offset,
        )

    def _rows_of_list(self, items: Iterable[Any], place: str, outer: Labels) -> Iterator[LabelledRow]:
        self._list_count += 1
        list_number = self._list_count
        for number, item in enumerate(map(decoded, items), 1):
            item_place = f"{place}: item {number}"
            with faults_at(f"item {number}"):
                if _is_conversation(item):
                    yield from self.rows(item, item_place, outer._replace(conversation=None))
                else:
                    yield self._row(item, item_place, outer, list_number)

    def _row(self, record: Any, place: str, outer: Labels, list_number: int = 0) -> LabelledRow:
        message, message_id, columns = messages.message_of(record)
        inner_ids = messages.ids_inside(message)
        own = self.labels.read({**columns, **inner_ids}) if columns or inner_ids else _NO_LABELS
        if own.conversation and not outer.conversation:
            list_number = 0  # The list holds a table's rows, and is not one conversation.

        extra = {field: value for field, value in columns.items() if field not in own.used and value not in (None, "")}
        unknown_fields = {
            field: str(value)
            for field, value in fields.flattened({**extra, **inner_ids}).items()
            if field not in own.used and _could_be_an_id(value)
        }
        if len(self.unknown_fields) < _MAX_UNKNOWN_FIELDS:
            self.unknown_fields.update(dict.fromkeys(unknown_fields))

        row = Row(
            message=messages.with_columns(message, extra),
            place=place,
            at=own.at,
            id=message_id,
            position=fields.position(extra),
            list_number=list_number,
            unknown_fields=unknown_fields,
            list_at=outer.at,
            offset=own.offset or outer.offset,
        )
        return LabelledRow(row, outer.conversation or own.conversation, outer.user or own.user)


def _could_be_an_id(value: object) -> bool:
    return not isinstance(value, dict | list | bool) and len(str(value)) <= MAX_NAME


def _own_id(record: Record) -> str | None:
    for field in matching_fields(record, ("id", "uuid")):
        if record[field] not in (None, ""):
            return fields.checked_id(record[field], field, "conversation")
    return None


def _system_messages(record: Record) -> list[Record]:
    """Anthropic's requests and ShareGPT keep the system message beside the list."""
    text = record.get("system")
    if isinstance(text, str) and text:
        return [{"role": "system", "content": text}]
    return []


def _is_from_chatgpt(record: Record) -> bool:
    return isinstance(record.get("mapping"), dict)


def _is_conversation(item: Any) -> bool:
    if not isinstance(item, dict) or messages.is_message(item):
        return False
    return _is_from_chatgpt(item) or _list_in(item) is not None


def _list_in(record: Record) -> list[Any] | None:
    is_langgraph_thread = "values" in record and record.keys() & {"thread_id", "config", "checkpoint"}
    if is_langgraph_thread:
        state = record["values"] or []
        if isinstance(state, dict):
            return _list_in(state)
        return state if isinstance(state, list) else None
    for field in matching_fields(record, LISTS):
        value = decoded(record[field])
        if isinstance(value, list):
            return value
    return None


def _store_in(record: Record) -> Record | None:
    """Returns the lists of a LlamaIndex chat store, or of any mapping from ids to lists."""
    holder = record.get("chat_store", record)
    store = holder.get("store", holder) if isinstance(holder, dict) else None
    if record and isinstance(store, dict) and all(isinstance(listed, list) for listed in store.values()):
        return store
    if record.keys() & {"store", "chat_store", "messages"}:
        raise MessageError(
            "this record holds no list of messages. If they are in a chat store's own database, import that."
        )
    return None
