"""Finds the messages in a record: one message, a list of them, a thread, or a store of several."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from unlost.data.files import faults_at
from unlost.data.sources import fields, messages, services
from unlost.data.sources.fields import Labeller, Labels, Record, decoded, pick
from unlost.data.sources.history import Hints, Row
from unlost.errors import MessageError

LISTS = ("messages", "chathistory", "conversations", "conversation", "history", "turns", "value", "data", "rows")
_UNNAMED_KEY = "chat_history"  # Where every ChatMemoryBuffer keeps its messages unless it is given a key.


class Labelled(NamedTuple):
    row: Row
    conversation: str | None
    user: str | None


class Unpacker:
    def __init__(self, hints: Hints) -> None:
        self.labeller = Labeller(hints)
        self.left_out = Counter[str]()
        self.unused: dict[str, None] = {}
        """The names of the columns that were not understood, in the order met."""
        self._batches = 0

    def rows(self, record: Any, place: str, outer: Labels = Labels()) -> Iterator[Labelled]:  # noqa: B008
        record = decoded(record)
        if isinstance(record, list):
            yield from self._listed(record, place, outer)
        elif not isinstance(record, dict):
            raise messages.unknown()
        elif messages.is_message(record):
            yield self._row(record, place, outer, 0)
        elif isinstance(record.get("mapping"), dict):
            yield from self._listed(services.chatgpt(record, self.left_out), place, self._labels(record, outer))
        elif (listed := _list_in(record)) is not None:
            system = [{"role": "system", "content": text}] if isinstance(text := record.get("system"), str) else []
            listed = [*(system if text else []), *services.sharegpt(listed)]
            yield from self._listed(listed, place, self._labels(record, outer))
        elif (store := _store_in(record)) is not None:
            for key, listed in store.items():
                name = None if key == _UNNAMED_KEY else fields.checked_id(key, "key", "conversation")
                yield from self._listed(listed, place, outer._replace(conversation=name))
        else:
            yield self._row(record, place, outer, 0)

    def _labels(self, record: Record, outer: Labels) -> Labels:
        own = self.labeller.labels(record)
        key = next((key for key in pick(record, ("id", "uuid")) if record[key] not in (None, "")), None)
        name = own.conversation or (key and fields.checked_id(record[key], key, "conversation"))
        return Labels(name, own.user or outer.user, outer.at if own.at is None else own.at, own.offset)

    def _listed(self, listed: Iterable[Any], place: str, outer: Labels) -> Iterator[Labelled]:
        self._batches += 1
        batch = self._batches
        for number, item in enumerate(map(decoded, listed), 1):
            with faults_at(f"item {number}"):
                if isinstance(item, dict) and not messages.is_message(item) and _is_conversation(item):
                    yield from self.rows(item, f"{place}: item {number}", outer._replace(conversation=None))
                else:
                    yield self._row(item, f"{place}: item {number}", outer, batch)

    def _row(self, record: Any, place: str, outer: Labels, batch: int) -> Labelled:
        message, id, columns = messages.message_of(record)
        inside = messages.ids_inside(message)
        own = self.labeller.labels({**columns, **inside}) if columns or inside else Labels()
        if own.conversation and not outer.conversation:
            batch = 0  # The list is a table's rows, not a conversation.
        rest = {key: value for key, value in columns.items() if key not in own.used and value not in (None, "")}
        others = {
            key: str(value)
            for key, value in fields.flattened({**rest, **inside}).items()
            if key not in own.used and not isinstance(value, dict | list | bool) and len(str(value)) <= 256
        }
        if len(self.unused) < 100:
            self.unused.update(dict.fromkeys(others))
        row = Row(messages.keeping(message, rest), place, own.at, id, fields.position(rest), batch, others, outer.at)
        row = row._replace(offset=own.offset or outer.offset)
        return Labelled(row, outer.conversation or own.conversation, outer.user or own.user)


def _is_conversation(record: Record) -> bool:
    return isinstance(record.get("mapping"), dict) or _list_in(record) is not None


def _list_in(record: Record) -> list[Any] | None:
    if "values" in record and record.keys() & {"thread_id", "config", "checkpoint"}:  # A LangGraph thread.
        return _list_in(state) if isinstance(state := record["values"], dict) and state else state or []
    return next((held for field in pick(record, LISTS) if isinstance(held := decoded(record[field]), list)), None)


def _store_in(record: Record) -> Record | None:
    """A LlamaIndex chat store, or any mapping from ids to lists."""
    holder = record.get("chat_store", record)
    store = holder.get("store", holder) if isinstance(holder, dict) else None
    if isinstance(store, dict) and all(isinstance(listed, list) for listed in store.values()):
        return store if store or store is not record else None
    if record.keys() & {"store", "chat_store", "messages"}:
        raise MessageError(
            "this record holds no list of messages. If they are in a chat store's own database, import that."
        )
    return None
