"""Values to JSON and back, equal. What JSON lacks is written as `{"$unlost": kind, "value": ...}`.

Reading never imports or unpickles anything. An object is rebuilt only if it is an enum, a dataclass or a pydantic
model whose class the program has already loaded; otherwise its fields come back as plain data.
"""

import base64
import dataclasses
import json
import math
import sys
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from unlost.errors import MessageError
from unlost.text.quoting import encodable

MAX_CHARACTERS = 64 * 2**20
MAX_DEPTH = 100

_TAG = "$unlost"
_SIZED = frozenset((str, bytes, list, tuple, dict))
_SPELLED: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
    "time": (time, time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
    "path": (PurePath, Path),
    "url": (type(AnyUrl("x:y")), AnyUrl),
    "float": (float, float),
}
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_READERS: dict[str, Callable[[Any], Any]] = {
    **{kind: read for kind, (_, read) in _SPELLED.items()},
    **_COLLECTIONS,
    "bytes": base64.b64decode,
    "text": lambda value: base64.b64decode(value).decode("utf-8", "surrogatepass"),
    "int": lambda value: int(value, 16),
    "timedelta": lambda value: timedelta(*value),
    "dict": dict,
}
_string = json.encoder.encode_basestring
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Plain(list[Any]):
    """A list that its maker knows to be small, plain JSON, so that it is not walked."""


class Counts(dict[str, int]):
    """Likewise, small numbers under names of our own."""


def dumps(value: Any) -> str:
    """Raises MessageError for a value that is too large, too deep or of a kind that could not come back."""
    if type(value) is dict and tuple(value) == ("role", "content") and all(map(_is_text, value.values())):
        text = f'{{"role":{_string(value["role"])},"content":{_string(value["content"])}}}'  # As most messages are.
    else:
        text = _encode(_Writer().plain(value, 0))
    if len(text) > MAX_CHARACTERS:
        raise _too_large()
    return text


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_revived) if _TAG in text else json.loads(text)


def _is_text(value: Any) -> bool:
    return type(value) is str and len(value) <= MAX_CHARACTERS and encodable(value) == value


def _too_large() -> MessageError:
    return MessageError(
        f"A message or document is larger than the limit of {MAX_CHARACTERS // 2**20} Mi characters as JSON. "
        "Split it, or keep the data elsewhere and pass its address."
    )


class _Writer:
    def __init__(self) -> None:
        self._left = MAX_CHARACTERS  # Counted on the way, so that a huge value is refused before it is copied.

    def plain(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is int:
            return value if value.bit_length() < 64 else _tagged("int", hex(value))
        if kind is Plain or kind is Counts:
            return value
        self._left -= len(value) if kind in _SIZED else 1
        if self._left < 0:
            raise _too_large()
        if kind is str:
            return value if encodable(value) == value else _packed("text", value.encode("utf-8", "surrogatepass"))
        if value is None or kind is bool or (kind is float and math.isfinite(value)):
            return value
        if depth >= MAX_DEPTH:
            raise MessageError(f"A message is nested more than {MAX_DEPTH} levels deep, or holds itself. Flatten it.")
        if isinstance(value, list):
            return [self.plain(item, depth + 1) for item in value]
        if kind is not dict and not isinstance(value, Mapping):
            return self._special(value, depth + 1)
        if _TAG not in value and set(map(type, value)) <= {str} and encodable(keys := "".join(value)) == keys:
            return {key: self.plain(item, depth + 1) for key, item in value.items()}
        return _tagged("dict", [[self.plain(part, depth + 1) for part in pair] for pair in value.items()])

    def _special(self, value: Any, depth: int) -> Any:
        if (fields := _fields(value)) is not None:
            name = f"{type(value).__module__}:{type(value).__qualname__}"
            return {**_tagged("object", self.plain(fields, depth)), "class": name}
        if isinstance(value, bytes | bytearray):
            return _packed("bytes", value)
        if isinstance(value, timedelta):
            return _tagged("timedelta", [value.days, value.seconds, value.microseconds])
        for kind, cls in _COLLECTIONS.items():
            if isinstance(value, cls):
                return _tagged(kind, [self.plain(item, depth) for item in value])  # type: ignore[attr-defined]
        for kind, (cls, _) in _SPELLED.items():
            if isinstance(value, cls):
                return _tagged(kind, str(value))
        if isinstance(value, str | int):
            return self.plain(str.__str__(value) if isinstance(value, str) else int(value), depth)
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            return self.plain(value.tolist(), depth)
        raise MessageError(
            f"A message holds a {type(value).__name__}, which cannot be stored so that it comes back equal. "
            "Convert it to JSON data, a dataclass or a pydantic model."
        )


def _tagged(kind: str, value: Any) -> dict[str, Any]:
    return {_TAG: kind, "value": value}


def _packed(kind: str, data: bytes | bytearray) -> dict[str, Any]:
    return _tagged(kind, base64.b64encode(data).decode())


def _fields(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, BaseModel):
        return {**value.__dict__, **(value.__pydantic_extra__ or {})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _revived(data: dict[str, Any]) -> Any:
    kind = data.get(_TAG)
    if kind is None:
        return data
    return _rebuilt(data["class"], data["value"]) if kind == "object" else _READERS[kind](data["value"])


def _rebuilt(name: str, fields: dict[str, Any]) -> Any:
    module, _, path = name.partition(":")
    cls: Any = sys.modules.get(module)
    for step in path.split("."):
        cls = getattr(cls, "__dict__", {}).get(step)
    if not isinstance(cls, type):
        return fields
    try:
        if issubclass(cls, Enum):
            return cls(fields["value"])
        if issubclass(cls, BaseModel):
            return cls.model_construct(**fields)
        if dataclasses.is_dataclass(cls):
            instance = object.__new__(cls)
            for field in dataclasses.fields(cls):
                object.__setattr__(instance, field.name, fields[field.name])
            return instance
    except (KeyError, TypeError, ValueError):
        pass  # The class has changed since. Its data is still there.
    return fields
