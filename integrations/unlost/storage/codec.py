"""Turns values into JSON and back, so that they come back equal.

A value that JSON has no type for is written as `{"$unlost": kind, "value": ...}`.

Reading never imports or unpickles anything. An object is rebuilt only if it is an enum, a dataclass or a pydantic
model whose class the program has already loaded. Otherwise its fields come back as plain data.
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
_TYPES_WITH_LENGTH = frozenset((str, bytes, list, tuple, dict))
_WRITTEN_AS_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
    "time": (time, time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "uuid": (UUID, UUID),
    "path": (PurePath, Path),
    "url": (type(AnyUrl("x:y")), AnyUrl),
    "float": (float, float),  # Only infinities and NaN are tagged.
}
"""For each kind that is written as `str(value)`, its class and the function that reads it back."""
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    **{kind: read for kind, (_, read) in _WRITTEN_AS_TEXT.items()},
    **_COLLECTIONS,
    "bytes": base64.b64decode,
    "text": lambda value: base64.b64decode(value).decode("utf-8", "surrogatepass"),
    "int": lambda value: int(value, 16),
    "timedelta": lambda value: timedelta(*value),
    "dict": dict,
}
_encode_string = json.encoder.encode_basestring
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


class Plain(list[Any]):
    """A list that its maker knows to be small, plain JSON. `dumps` writes it without checking its items."""


class Counts(dict[str, int]):
    """A dict of small numbers under unlost's own names. `dumps` writes it without checking its items."""


def dumps(value: Any) -> str:
    """Raises MessageError for a value that is too large, too deep or of a kind that could not come back."""
    if type(value) is dict and tuple(value) == ("role", "content") and all(map(_is_text, value.values())):
        # Most messages are just this, and writing them directly saves a walk over the value.
        text = f'{{"role":{_encode_string(value["role"])},"content":{_encode_string(value["content"])}}}'
    else:
        text = _encode(_Converter().to_json(value, 0))
    if len(text) > MAX_CHARACTERS:
        raise _too_large()
    return text


def loads(text: str) -> Any:
    return json.loads(text, object_hook=_decode_object) if _TAG in text else json.loads(text)


def _is_text(value: Any) -> bool:
    return type(value) is str and len(value) <= MAX_CHARACTERS and encodable(value) == value


def _too_large() -> MessageError:
    return MessageError(
        f"A message or document is larger than the limit of {MAX_CHARACTERS // 2**20} Mi characters as JSON. "
        "Split it, or keep the data elsewhere and pass its address."
    )


class _Converter:
    """Converts one value to plain JSON data. It counts as it goes, so a huge value is refused before it is copied."""

    def __init__(self) -> None:
        self._characters_left = MAX_CHARACTERS

    def to_json(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind is int:
            return value if value.bit_length() < 64 else _tagged("int", hex(value))
        if kind is Plain or kind is Counts:
            return value
        self._characters_left -= len(value) if kind in _TYPES_WITH_LENGTH else 1
        if self._characters_left < 0:
            raise _too_large()
        if kind is str:
            if encodable(value) == value:
                return value
            return _tagged_bytes("text", value.encode("utf-8", "surrogatepass"))  # It holds a lone surrogate.
        if value is None or kind is bool or (kind is float and math.isfinite(value)):
            return value
        if depth >= MAX_DEPTH:
            raise MessageError(f"A message is nested more than {MAX_DEPTH} levels deep, or holds itself. Flatten it.")
        if isinstance(value, list):
            return [self.to_json(item, depth + 1) for item in value]
        if kind is not dict and not isinstance(value, Mapping):
            return self._convert_other(value, depth + 1)
        if _TAG not in value and set(map(type, value)) <= {str}:
            all_keys = "".join(value)
            if encodable(all_keys) == all_keys:
                return {key: self.to_json(item, depth + 1) for key, item in value.items()}
        # These keys cannot be those of a JSON object, so the mapping is written as a list of pairs.
        pairs = [[self.to_json(key, depth + 1), self.to_json(item, depth + 1)] for key, item in value.items()]
        return _tagged("dict", pairs)

    def _convert_other(self, value: Any, depth: int) -> Any:
        fields = _fields_of(value)
        if fields is not None:
            name = f"{type(value).__module__}:{type(value).__qualname__}"
            return {**_tagged("object", self.to_json(fields, depth)), "class": name}
        if isinstance(value, bytes | bytearray):
            return _tagged_bytes("bytes", value)
        if isinstance(value, timedelta):
            return _tagged("timedelta", [value.days, value.seconds, value.microseconds])
        for kind, cls in _COLLECTIONS.items():
            if isinstance(value, cls):
                return _tagged(kind, [self.to_json(item, depth) for item in value])  # type: ignore[attr-defined]
        for kind, (cls, _) in _WRITTEN_AS_TEXT.items():
            if isinstance(value, cls):
                return _tagged(kind, str(value))
        if isinstance(value, str):  # A subclass, whose own `__str__` may say anything.
            return self.to_json(str.__str__(value), depth)
        if isinstance(value, int):
            return self.to_json(int(value), depth)
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            return self.to_json(value.tolist(), depth)
        raise MessageError(
            f"A message holds a {type(value).__name__}, which cannot be stored so that it comes back equal. "
            "Convert it to JSON data, a dataclass or a pydantic model."
        )


def _tagged(kind: str, value: Any) -> dict[str, Any]:
    return {_TAG: kind, "value": value}


def _tagged_bytes(kind: str, data: bytes | bytearray) -> dict[str, Any]:
    return _tagged(kind, base64.b64encode(data).decode())


def _fields_of(value: Any) -> dict[str, Any] | None:
    """Returns the fields of an enum, a pydantic model or a dataclass, and None for any other value."""
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, BaseModel):
        return {**value.__dict__, **(value.__pydantic_extra__ or {})}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _decode_object(data: dict[str, Any]) -> Any:
    kind = data.get(_TAG)
    if kind is None:
        return data
    if kind == "object":
        return _rebuild(data["class"], data["value"])
    return _DECODERS[kind](data["value"])


def _rebuild(name: str, fields: dict[str, Any]) -> Any:
    """Returns an instance of the class with this name if the class is loaded, and otherwise the bare fields."""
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
