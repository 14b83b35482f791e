"""Picks the ids, names, dates and errors out of a long tool result. Each stays whole, and beside its own record."""

import json
import re
from typing import Any

from unlost.text.breaks import break_before

_MOST_VALUES = 40
_LONGEST = 160
_MOST_READ = 50_000
_ID_OR_DATE = re.compile(r"(?!\d\d?:\d\d)(?:(?=\S*[\d@/])\S{4,160}|\d[\d\W]{4,30}\d)")
_NAME = re.compile(r"(?=.{5})(?:[^\W\d_a-z][^\s.!?]{0,24} ?){1,4}")
_NAMING_KEY = re.compile(r"(?:id|name|title|date|number|code|key)s?$", re.IGNORECASE)
_BOOKKEEPING_KEY = re.compile(r"(?:created|updated|modified)_?at", re.IGNORECASE)
_OUTCOME_KEY = re.compile(r"error|fail|status|success|reason|message|^(?:ok|state|detail)$", re.IGNORECASE)


def values_of_prose(text: str, known: str) -> str:
    """Returns the ids and dates in a text, apart from those that are `known` already."""
    words = (word.strip("\"'`*,;:.!?") for word in text[: break_before(text, _MOST_READ)].split())
    found = dict.fromkeys(word for word in words if _ID_OR_DATE.fullmatch(word) and word not in known)
    return " ".join(list(found)[:_MOST_VALUES])


def values_of_json(text: str, known: str) -> str | None:
    """Returns the values under their keys, or None if the text is not JSON. Top values that are `known` are skipped."""
    try:
        data = json.loads(text)
        if isinstance(data, dict):
            # The outcome comes first, so that it is never what there is no room for.
            new = [(key, value) for key, value in data.items() if not (isinstance(value, str) and value in known)]
            data = dict(sorted(new, key=lambda pair: not _OUTCOME_KEY.search(pair[0])))
        return _Picker().of(data, "") if isinstance(data, dict | list) else None
    except (ValueError, RecursionError):
        return None


def _is_index(data: dict[str, Any]) -> bool:
    """Whether the dict only files records under values that those records hold, so that its keys add nothing."""
    return all(isinstance(record, dict) and key in record.values() for key, record in data.items())


def _as_pairs(fields: dict[str, str]) -> str:
    return "; ".join(f"{name}: {value}" for name, value in fields.items())


class _Picker:
    """Walks a JSON value, until it has picked as many values as a line may hold."""

    def __init__(self) -> None:
        self._left = _MOST_VALUES

    def of(self, data: Any, key: str) -> str:
        """What is worth keeping of a value that stands under this key. It is empty if nothing is."""
        if self._left <= 0:
            return ""
        if isinstance(data, dict) and _is_index(data):
            return self._items(list(data.values()), key)
        if isinstance(data, dict):
            return _as_pairs(self._fields(data))
        if isinstance(data, list):
            return self._items(data, key)
        return self._scalar(data, key)

    def _fields(self, record: dict[str, Any]) -> dict[str, str]:
        fields = {}
        for name, value in record.items():
            text = self._nested(value, name) if len(name) <= _LONGEST else ""
            if text:
                fields[name] = text
        return fields

    def _nested(self, value: Any, key: str) -> str:
        text = self.of(value, key)
        return f"({text})" if text and isinstance(value, dict | list) else text

    def _items(self, items: list[Any], key: str) -> str:
        """Records that have the same keys become rows under one header."""
        if not all(isinstance(item, dict) for item in items):
            return ", ".join(filter(None, [self._nested(item, key) for item in items]))
        records = []
        for item in items:
            if self._left <= 0:
                break
            fields = self._fields(item)
            if fields:
                records.append(fields)
        if len(records) > 1 and all(list(record) == list(records[0]) for record in records):
            header = ", ".join(records[0])
            rows = [", ".join(record.values()) for record in records]
            return " | ".join([header, *rows])
        return " | ".join(map(_as_pairs, records))

    def _scalar(self, value: Any, key: str) -> str:
        text = value if isinstance(value, str) else json.dumps(value)
        if _OUTCOME_KEY.search(key):
            is_kept = value is not None
            if len(text) > _LONGEST:
                text = f"{text[: break_before(text, _LONGEST)].strip()} […]"
        elif isinstance(value, str):
            names_something = bool(_ID_OR_DATE.fullmatch(text) or _NAME.fullmatch(text) or _NAMING_KEY.search(key))
            is_kept = names_something and len(text) <= _LONGEST and not _BOOKKEEPING_KEY.fullmatch(key)
        else:
            is_kept = type(value) is int and bool(_NAMING_KEY.search(key))
        if not is_kept:
            return ""
        self._left -= 1
        return " ".join(text.split())
