"""Reads a time, in any spelling that has one meaning."""

import re
from contextlib import suppress
from datetime import date, datetime, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

from dateutil import parser, tz

from unlost.errors import ConfigurationError, MessageError
from unlost.storage import entries

_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE]\+?\d{1,2})?")
_COMPACT = re.compile(r"(19|20)\d{6}(\d{4}|\d{6})?")  # Such as 20250131 or 202501311800.
_ISO = re.compile(r"\d{4}-\d\d-\d\d")
_YEAR_FIRST = re.compile(r"\d{4}")
_WORD_BEFORE_YEAR = re.compile(r"[^\W\d]{3}.*\d{4}")  # The month is spelled out, so the order is plain.
# JavaScript writes "GMT+0100 (name)" and Go "+0100 CET". The names have to go: dateutil reads "GMT+0100" as POSIX does,
# with the opposite sign.
_BESIDE_OFFSET = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|(?<=[+-]\d{4}) (?:\(.*\)|[A-Z]{3,5})$")
_MICROSECONDS_IN = {
    "seconds": Decimal(10**6),
    "milliseconds": Decimal(1000),
    "microseconds": Decimal(1),
    "nanoseconds": Decimal("0.001"),
}
_PLAUSIBLE_STAMPS = range(10**14, 10**17)
"""The microseconds from 1973 to 5138. Only one unit can put a number in this range, so its size tells its unit."""


class TimeParser:
    """Reads times with the format and the zone that the user gave, if any."""

    def __init__(self, format: str | None, zone: str | None) -> None:
        self._format = format
        self._zone = tz.gettz(zone) if zone else None
        if zone and self._zone is None:
            raise ConfigurationError(f"There is no time zone {zone!r:.40}. Give a name such as Europe/Oslo.")

    def parse(self, given: Any, field: str) -> tuple[int, int | None]:
        """Returns the time in microseconds since 1970, and the user's seconds east of UTC if those are known."""
        try:
            moment = self._read(given)
            if moment.tzinfo is None:
                moment = moment.replace(tzinfo=self._zone)
            offset = self._offset_of(moment)
            return entries.to_stamp(moment), offset
        except MessageError as error:
            raise MessageError(f"the time in {field!r} {error}") from None
        except (ValueError, ArithmeticError, re.error):
            raise MessageError(
                f"the time in {field!r} cannot be read. Pass --time-format with its strptime pattern or its unit "
                f"({', '.join(_MICROSECONDS_IN)}), or --time-field with another field or 'none'."
            ) from None

    def _offset_of(self, moment: datetime) -> int | None:
        """A time in UTC says nothing of where the user was, so the given zone decides for it."""
        offset = moment.utcoffset()
        if not offset and self._zone:
            offset = moment.astimezone(self._zone).utcoffset()
        return int(offset.total_seconds()) if offset else None

    def _read(self, given: Any) -> datetime:
        while isinstance(given, dict) and len(given) == 1 and given.keys() <= {"$date", "$numberLong"}:
            [given] = given.values()  # MongoDB's exports wrap a time in these.
        if isinstance(given, datetime):
            return given
        if isinstance(given, date):
            return datetime(given.year, given.month, given.day)
        if not isinstance(given, str | int | float | Decimal):
            raise ValueError("It is neither a text nor a number.")
        text = str(given).strip()
        return _read_with_format(text, self._format) if self._format else self._read_without_format(text)

    def _read_without_format(self, text: str) -> datetime:
        if _COMPACT.fullmatch(text):
            return parser.parse(text, yearfirst=True)
        if _NUMBER.fullmatch(text):
            return _read_number(Decimal(text))
        if _ISO.match(text):
            with suppress(ValueError):  # Most times are ISO times, and this is much faster than the general parser.
                return parser.isoparse(text)
        return self._read_free_text(_BESIDE_OFFSET.sub("", text))

    def _read_free_text(self, text: str) -> datetime:
        parse = partial(parser.parse, text, tzinfos=self._zone_for)
        # What the text leaves out is taken from the default, so two defaults show whether the date is whole.
        moment: datetime = parse(default=datetime(1, 1, 1))
        if moment != parse(default=datetime(3, 3, 3)):
            raise ValueError("The date is not whole.")
        if _WORD_BEFORE_YEAR.search(text):
            return moment

        readings: set[datetime] = {parse(yearfirst=True)}
        if not _YEAR_FIRST.match(text):
            readings |= {parse(dayfirst=False), parse(dayfirst=True)}
        if len(readings) > 1:
            raise MessageError(
                f"({text:.40}) may have its day or its month first. Pass --time-format, such as '%d/%m/%Y %H:%M'."
            )
        return readings.pop()

    def _zone_for(self, abbreviation: str | None, offset: int | None) -> tzinfo | None:
        if offset is not None:
            return tz.tzoffset(None, offset)
        if abbreviation and self._zone is None:
            raise MessageError(
                f"is in {abbreviation}, which several zones are called. Pass --time-zone, such as Europe/Oslo."
            )
        return self._zone


def _read_with_format(text: str, format: str) -> datetime:
    if format in _MICROSECONDS_IN:
        return entries.from_stamp(int(Decimal(text) * _MICROSECONDS_IN[format]))
    try:
        return datetime.strptime(text, format)
    except ValueError:  # An ISO time has one meaning, whatever the format of the others.
        return parser.isoparse(text)


def _read_number(number: Decimal) -> datetime:
    for microseconds in _MICROSECONDS_IN.values():
        stamp = int(number * microseconds)
        if stamp in _PLAUSIBLE_STAMPS:
            return entries.from_stamp(stamp)
    raise ValueError("No unit gives a plausible time.")
