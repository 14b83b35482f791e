"""Dates as search terms, so that "what did we agree on 8 May?" finds what was said then."""

import re
from datetime import date, datetime, timedelta, timezone

from unlost.storage.entries import from_stamp
from unlost.text.relative_dates import days_meant

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS)
_DAY = r"\d{1,2}(?!\d)"
_YEAR = r"(?:19|20)\d\d(?!\d)"
_SPELLED = re.compile(
    rf"\b(?:(?P<before>{_DAY})(?:st|nd|rd|th)? (?:of )?)?(?P<month>{_MONTH})\b\.?"
    rf"(?: (?P<day>{_DAY})(?:st|nd|rd|th)?)?(?:,? ?(?:of )?(?P<year>{_YEAR}))?",
    re.IGNORECASE,
)
_NUMERIC = re.compile(rf"(?<!\d)(?P<year>{_YEAR})[-/](?P<month>{_DAY})(?:[-/](?P<day>{_DAY}))?")
_EASTERN = re.compile(
    rf"(?:(?P<year>{_YEAR}) ?[年년] ?)?(?<!\d)(?P<month>{_DAY}) ?[月월](?: ?(?P<day>{_DAY}) ?[日号일])?"
)
_DIGIT = re.compile(r"\d")
_PREPOSITION = re.compile(r"\b(?:in|of|last|during|since|early|late|mid)[ -]$", re.IGNORECASE)
_MARK = "§"  # No word's term holds it.


def local_time(stamp: int, offset: int) -> datetime:
    try:
        return from_stamp(stamp).astimezone(timezone(timedelta(seconds=offset)))
    except (OverflowError, ValueError):  # At the very ends of the calendar.
        return from_stamp(stamp)


def stamp_terms(stamp: int, offset: int) -> list[str]:
    """The terms that a passage written at this time is found by: those of its local day."""
    at = local_time(stamp, offset)
    return [_term(year, at.month, day) for year in (at.year, 0) for day in (at.day, 0)]


def mentioned_terms(query: str, today: date) -> list[str]:
    """The terms of the days and months that a query names, or that it means by words such as "yesterday"."""
    found = [_term(*day) for day in days_meant(query[:4000], today)]
    for pattern in (_SPELLED, _NUMERIC, _EASTERN) if _DIGIT.search(query, 0, 4000) else (_SPELLED,):
        for match in pattern.finditer(query, 0, 4000):
            name, year = match["month"].lower(), int(match["year"] or 0)
            day = int(match["day"] or match.groupdict().get("before") or 0)
            if not (name.isdigit() or day or year or _PREPOSITION.search(query, 0, match.start())):
                continue  # "May I", "march on"
            month = int(name) if name.isdigit() else [month[:3] for month in _MONTHS].index(name[:3]) + 1
            found.extend((_term(year, month, day), _term(year, month, 0)))
    return list(dict.fromkeys(found))[:24]


def _term(year: int, month: int, day: int) -> str:
    return f"{_MARK}{year:04}{month:02}{day:02}"
