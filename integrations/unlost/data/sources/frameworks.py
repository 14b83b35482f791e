"""Tells a framework's dump of a message by its look, and has the framework's adapter read it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from unlost.errors import MessageError, UnlostError
from unlost.messages.message import Message
from unlost.support import entry_points

_WHOLE = {"human": "Human", "ai": "AI", "system": "System", "tool": "Tool", "function": "Function", "chat": "Chat"}
_TYPES = {
    **{f"{name}Message": kind for kind, name in _WHOLE.items()},
    **{f"{name}MessageChunk": f"{name}MessageChunk" for name in _WHOLE.values()},
}
"""For each LangChain class, the `type` of its dumps. No class that a dump names is ever imported."""
_WITH_ROLE = ("chat", "ChatMessageChunk")
_ESCAPED = "__lc_escaped__"


def langchain_fields(record: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]] | None:
    """The type and fields of a message that `dumpd`, `messages_to_dict` or `model_dump` wrote."""
    kind = record.get("type")
    if "lc" in record and "role" not in record:
        path, fields = record.get("id"), record.get("kwargs")
        known = _TYPES.get(str(path[-1])) if isinstance(path, list) and path else None
        if kind != "constructor" or known is None or not isinstance(fields, dict):
            raise MessageError("this LangChain object is not one of its standard messages. Dump the messages alone.")
        return known, _unescaped(fields)
    if kind not in _TYPES.values() or ("role" in record and kind not in _WITH_ROLE):
        return None
    if isinstance(record.get("data"), dict):
        return str(kind), record["data"]
    return (str(kind), record) if "content" in record and ("role" in record) == (kind in _WITH_ROLE) else None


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
    try:
        yield
    except UnlostError:
        raise
    except Exception as error:  # Its text would quote the message.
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
    return value[_ESCAPED] if value.keys() == {_ESCAPED} else {key: _unescaped(item) for key, item in value.items()}
