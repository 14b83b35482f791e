"""Finds the conversations and messages in a record that another program wrote."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from unlost.data import frameworks
from unlost.errors import MessageError
from unlost.messages import Message
from unlost.storage import entries

_CONVERSATION_FIELDS = ("conversation_id", "conversation", "thread_id", "session_id")
_USER_FIELDS = ("user_id", "user")
_TIME_FIELDS = ("timestamp", "created_at", "at")
_CONTENT_FIELDS = ("content", "tool_calls", "function_call", "refusal")
_UNNAMED_KEY = "chat_history"  # Where every ChatMemoryBuffer keeps its messages unless it is given a key.
_MOMENT = TypeAdapter(datetime)  # Reads ISO 8601, and seconds or milliseconds since 1970.


class Group(NamedTuple):
    """Messages that belong together, with what the file says of them."""

    records: list[Any]
    whole: bool
    """A conversation in itself, as opposed to one message of a conversation that goes on in other records."""
    conversation: object = None
    user: object = None
    at: int | None = None


class Dumped(NamedTuple):
    message: Message
    id: str | None
    at: int | None


def groups(record: Any) -> Iterator[Group]:
    record = _decoded(record)
    if isinstance(record, list):
        yield Group(record, True)
    elif not isinstance(record, dict):
        raise _unknown()
    elif "role" in record or not record.keys() & {"messages", "chat_history", "store", "chat_store"}:
        yield Group([record], False, _first(record, _CONVERSATION_FIELDS), _first(record, _USER_FIELDS))
    elif isinstance(listed := _first(record, ("messages", "chat_history")), list):
        name = _first(record, (*_CONVERSATION_FIELDS, "id"))
        yield Group(listed, True, name, _first(record, _USER_FIELDS), _time(record))
    else:
        holder = record.get("chat_store", record)
        store = holder.get("store") if isinstance(holder, dict) else None
        if not isinstance(store, dict) or not all(isinstance(listed, list) for listed in store.values()):
            raise MessageError(
                "this record holds no list of messages. If they are in a chat store's own database, dump what its "
                "get_messages() returns."
            )
        for key, listed in store.items():
            yield Group(listed, True, None if key == _UNNAMED_KEY else key)


def message_of(record: Any) -> Dumped:
    record = _decoded(record)
    if not isinstance(record, dict):
        raise _unknown()
    if dumped := frameworks.langchain_fields(record):
        kind, fields = dumped
        id = fields.get("id")
        return Dumped(frameworks.from_langchain(kind, fields), id if isinstance(id, str) else None, _time(record))
    if "role" in record and record.keys() & {"blocks", "additional_kwargs"}:
        return Dumped(frameworks.from_llama_index(record), None, _time(record))
    if "role" in record and record.keys() & _CONTENT_FIELDS:
        return Dumped(Message.parse(record), None, _time(record))
    raise _unknown()


def _decoded(record: Any) -> Any:
    """Some programs save a dump as a JSON string inside JSON."""
    if not isinstance(record, str):
        return record
    try:
        return json.loads(record)
    except (ValueError, RecursionError):
        raise _unknown() from None


def _first(record: Mapping[str, Any], fields: tuple[str, ...]) -> Any:
    return next((record[field] for field in fields if record.get(field) not in (None, "")), None)


def _time(record: Mapping[str, Any]) -> int | None:
    given = _first(record, _TIME_FIELDS)
    if given is None:
        return None
    try:
        return entries.to_stamp(_MOMENT.validate_python(given))
    except ValueError:
        raise MessageError(
            f"the time in {' or '.join(field for field in _TIME_FIELDS if field in record)} cannot be read. Write it "
            "as 2024-05-08T14:30:00Z or as seconds since 1970, or rename the field."
        ) from None


def _unknown() -> MessageError:
    return MessageError(
        'this is not a message that unlost knows. Give {"role": ..., "content": ...}, {"messages": [...]}, a LangChain '
        "or LlamaIndex dump, or an unlost export with its first line."
    )
