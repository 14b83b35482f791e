"""Turns dates into search terms, so that "what did we agree on 8 May?" finds what was said then."""

import re
from datetime import date, datetime, timedelta, timezone
from functools import lru_cache

from unlost.storage.entries import from_stamp
from unlost.text.relative_dates import days_meant

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS, 1)}
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS)
_DAY = r"\d{1,2}(?!\d)"
_YEAR = r"(?:19|20)\d\d(?!\d)"
_SPELLED = re.compile(
    rf"\b(?:(?P<before>{_DAY})(?:st|nd|rd|th)? (?:of )?)?(?P<month>{_MONTH})\b\.?"
    rf"(?: (?P<day>{_DAY})(?:st|nd|rd|th)?)?(?:,? ?(?:of )?(?P<year>{_YEAR}))?",
    re.IGNORECASE,
)
_NUMERIC = re.compile(rf"(?<!\d)(?P<year>{_YEAR})[-/](?P<month>{_DAY})(?:[-/](?P<day>{_DAY}))?")
_EAST_ASIAN = re.compile(
    rf"(?:(?P<year>{_YEAR}) ?[年년] ?)?(?<!\d)(?P<month>{_DAY}) ?[月월](?: ?(?P<day>{_DAY}) ?[日号일])?"
)
_DIGIT = re.compile(r"\d")
_PREPOSITION = re.compile(r"\b(?:in|of|last|during|since|early|late|mid)[ -]$", re.IGNORECASE)
_DATE_MARK = "§"
"""Opens the term of a date. No word's term has this character."""
_CHARACTERS_READ = 4000
_MAX_TERMS = 24


def local_time(stamp: int, offset: int) -> datetime:
    """Returns a stored time as it was on the clock, `offset` seconds east of UTC."""
    try:
        return from_stamp(stamp).astimezone(timezone(timedelta(seconds=offset)))
    except (OverflowError, ValueError):  # At the very ends of the calendar.
        return from_stamp(stamp)


def stamp_terms(stamp: int, offset: int) -> tuple[str, ...]:
    """Returns the terms for a passage written at this time: its local day and month, each with and without the year."""
    return _day_terms(local_time(stamp, offset).date())


@lru_cache(maxsize=64)
def _day_terms(written: date) -> tuple[str, ...]:
    return tuple(_term(year, written.month, day) for year in (written.year, 0) for day in (written.day, 0))


def mentioned_terms(query: str, today: date) -> list[str]:
    """Returns the terms of the days and months that a query names, or means by words such as "yesterday"."""
    query = query[:_CHARACTERS_READ]
    found = [_term(*day) for day in days_meant(query, today)]
    patterns = (_SPELLED, _NUMERIC, _EAST_ASIAN) if _DIGIT.search(query) else (_SPELLED,)
    for pattern in patterns:
        for match in pattern.finditer(query):
            found += _terms_of_match(match)
    return list(dict.fromkeys(found))[:_MAX_TERMS]


def _terms_of_match(match: re.Match[str]) -> list[str]:
    year = int(match["year"] or 0)
    day = int(match["day"] or match.groupdict().get("before") or 0)
    if match["month"].isdigit():
        month = int(match["month"])
    elif day or year or _PREPOSITION.search(match.string, 0, match.start()):
        month = _MONTH_NUMBERS[match["month"][:3].casefold()]
    else:
        return []  # A month's name by itself may be another word, as in "May I" and "march on".
    return [_term(year, month, day), _term(year, month, 0)]


def _term(year: int, month: int, day: int) -> str:
    """A year or a day of 0 stands for any."""
    return f"{_DATE_MARK}{year:04}{month:02}{day:02}"
