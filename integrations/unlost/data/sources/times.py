"""Reads a time, in any spelling that has one meaning."""

import re
from contextlib import suppress
from datetime import date, datetime, tzinfo
from decimal import Decimal
from typing import Any

from dateutil import parser, tz

from unlost.errors import ConfigurationError, MessageError
from unlost.storage import entries

_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE]\+?\d{1,2})?")
_COMPACT = re.compile(r"(19|20)\d{6}(\d{4}|\d{6})?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_YEAR_FIRST = re.compile(r"\d{4}")
# JavaScript writes "GMT+0100 (name)" and Go "+0100 CET". dateutil would give the first POSIX's opposite sign.
_BESIDE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|(?<=[+-]\d{4}) (?:\(.*\)|[A-Z]{3,5})$")
_UNITS = {
    "seconds": Decimal(10**6),
    "milliseconds": Decimal(1000),
    "microseconds": Decimal(1),
    "nanoseconds": Decimal("0.001"),
}
_EARLIEST, _LATEST = 10**14, 10**17
"""From 1973 on, the size of a number tells its unit. These are microseconds."""


class Clock:
    def __init__(self, format: str | None, zone: str | None) -> None:
        self._format = format
        self._zone = tz.gettz(zone) if zone else None
        if zone and self._zone is None:
            raise ConfigurationError(f"There is no time zone {zone!r:.40}. Give a name such as Europe/Oslo.")

    def stamp(self, given: Any, field: str) -> tuple[int, int | None]:
        """The time, and its offset. UTC says nothing of where the user was, so that is None."""
        try:
            moment = self._read(given)
            if isinstance(moment, int):
                moment = entries.from_stamp(moment)
            if not isinstance(moment, datetime):
                moment = datetime(moment.year, moment.month, moment.day)
            moment = moment if moment.tzinfo else moment.replace(tzinfo=self._zone)
            east = moment.utcoffset() or (self._zone and moment.astimezone(self._zone).utcoffset())
            return entries.to_stamp(moment), int(east.total_seconds()) if east else None
        except MessageError as error:
            raise MessageError(f"the time in {field!r} {error}") from None
        except (ValueError, ArithmeticError, re.error):
            raise MessageError(
                f"the time in {field!r} cannot be read. Pass --time-format with its strptime pattern or its unit "
                f"({', '.join(_UNITS)}), or --time-field with another field or 'none'."
            ) from None

    def _read(self, given: Any) -> date | int:
        while isinstance(given, dict) and len(given) == 1 and given.keys() <= {"$date", "$numberLong"}:  # MongoDB's.
            [given] = given.values()
        if isinstance(given, date):
            return given
        if not isinstance(given, str | int | float | Decimal):
            raise ValueError
        text = str(given).strip()
        if self._format in _UNITS:
            return int(Decimal(text) * _UNITS[self._format])
        if self._format:
            with suppress(ValueError):
                return datetime.strptime(text, self._format)
            return parser.isoparse(text)
        if _COMPACT.fullmatch(text):
            return parser.parse(text, yearfirst=True)
        if _NUMBER.fullmatch(text):
            for unit in _UNITS.values():
                if _EARLIEST <= (stamp := int(Decimal(text) * unit)) < _LATEST:
                    return stamp
            raise ValueError
        if _ISO.match(text):
            with suppress(ValueError):  # This is most times, and much faster.
                return parser.isoparse(text)
        return self._spelled(_BESIDE_OFFSET.sub("", text))

    def _spelled(self, text: str) -> datetime:
        orders = [(False, True)] if _YEAR_FIRST.match(text) else [(False, False), (True, False), (False, True)]
        # What the text leaves out is taken from the default, so two defaults show whether the date is whole.
        first, other = (parser.parse(text, default=datetime(n, n, n), tzinfos=self._named) for n in (1, 3))
        if first != other:
            raise ValueError
        numeric = not re.search(r"[^\W\d]{3}.*\d{4}", text)
        readings = {
            parser.parse(text, dayfirst=day, yearfirst=year, tzinfos=self._named) for day, year in orders if numeric
        }
        if len(readings) > 1:
            raise MessageError(
                f"({text:.40}) may have its day or its month first. Pass --time-format, such as '%d/%m/%Y %H:%M'."
            )
        return readings.pop() if readings else first

    def _named(self, name: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return tz.tzoffset(None, offset)
        if name and self._zone is None:
            raise MessageError(f"is in {name}, which several zones are called. Pass --time-zone, such as Europe/Oslo.")
        return self._zone
