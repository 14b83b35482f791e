"""Recognizes a framework's dump of a message by its fields, and has that framework's adapter read it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from unlost.errors import MessageError, UnlostError
from unlost.messages.message import Message
from unlost.support import entry_points

_TYPES = {
    "HumanMessage": "human",
    "AIMessage": "ai",
    "SystemMessage": "system",
    "ToolMessage": "tool",
    "FunctionMessage": "function",
    "ChatMessage": "chat",
    "HumanMessageChunk": "HumanMessageChunk",
    "AIMessageChunk": "AIMessageChunk",
    "SystemMessageChunk": "SystemMessageChunk",
    "ToolMessageChunk": "ToolMessageChunk",
    "FunctionMessageChunk": "FunctionMessageChunk",
    "ChatMessageChunk": "ChatMessageChunk",
}
"""For each LangChain class, the `type` of its dumps. No class that a dump names is ever imported."""
_TYPES_WITH_ROLE = ("chat", "ChatMessageChunk")
_ESCAPED = "__lc_escaped__"


def langchain_fields(record: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]] | None:
    """Returns the type and the fields of a LangChain message, or None if the record is not one."""
    if "lc" in record and "role" not in record:
        return _fields_from_dumpd(record)
    kind = record.get("type")
    if kind not in _TYPES.values():
        return None
    has_role = "role" in record
    needs_role = kind in _TYPES_WITH_ROLE
    if has_role and not needs_role:
        return None
    if isinstance(record.get("data"), dict):  # As `messages_to_dict` writes it.
        return str(kind), record["data"]
    if "content" in record and has_role == needs_role:  # As `model_dump` writes it.
        return str(kind), record
    return None


def _fields_from_dumpd(record: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    class_path = record.get("id")
    fields = record.get("kwargs")
    kind = _TYPES.get(str(class_path[-1])) if isinstance(class_path, list) and class_path else None
    if record.get("type") != "constructor" or kind is None or not isinstance(fields, dict):
        raise MessageError("this LangChain object is not one of its standard messages. Dump the messages alone.")
    return kind, _unescaped(fields)


def from_langchain(kind: str, fields: Mapping[str, Any]) -> Message:
    with _reading("langchain-core"):
        message: Message = entry_points.load("readers", "langchain", "A LangChain dump")(kind, fields)
    return message


def from_llama_index(record: Mapping[str, Any]) -> Message:
    with _reading("llama-index-core"):
        message: Message = entry_points.load("readers", "llama-index", "A LlamaIndex dump")(record)
    return message


@contextmanager
def _reading(package: str) -> Iterator[None]:
    """Turns a framework's error into a MessageError that names the faulty field."""
    try:
        yield
    except UnlostError:
        raise
    except Exception as error:  # Its text is not passed on, because it may quote the message.
        place = error.errors()[0]["loc"] if isinstance(error, ValidationError) else ()
        what = f"the {place[0]} of this message" if place else f"this message ({type(error).__name__})"
        raise MessageError(
            f"{package} cannot read {what}. Mend it, or upgrade {package} if a newer version wrote it."
        ) from None


def _unescaped(value: Any) -> Any:
    """`dumpd` wraps a plain dict that could be taken for one of its own objects."""
    if isinstance(value, list):
        return [_unescaped(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {_ESCAPED}:
        return value[_ESCAPED]
    return {key: _unescaped(item) for key, item in value.items()}
