"""Splits a passage into segments that can be dropped one by one, and finds what each cannot be read without.

A segment is a sentence, a heading, a row of a table or a line of code. A row needs its table's header, and a line of
code needs its fences. An item needs the line that opens its list, and every segment needs its headings. A sentence that
opens with "She" needs the one that names her. One that opens with "However" stays or goes with the one before it.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from unlost.text.markdown import code_blocks
from unlost.text.sentences import sentences

GAP = "…"

_HEADER_RULE = re.compile(r"\s*\|?\s*:?-+:?\s*(?:[|+]\s*:?-+:?\s*)+\|?\s*|\s*\|\s*:?-+:?\s*\|\s*")
"""The line of dashes under a Markdown table's header."""
_HEADING = re.compile(r"(#{1,6}) ")
_LIST_MARKER = re.compile(r"\s*(?:[-*+•]|\d{1,3}[.)])\s")
_HTML_TABLE = re.compile(r"(<table\b(?:(?!<table\b).)*?</table>\s*)", re.DOTALL | re.IGNORECASE)
_HTML_ROW_START = re.compile(r"(?=<tr\b)|(?=</tbody>\s*</table>)|(?<!</tbody>)(?=</table>)", re.IGNORECASE)
_QUOTED_VALUE = re.compile(r'"[^"]*"')
_PRONOUN = re.compile(r"(?:He|She|It|They|His|Her|Its|Their)\b|[他她它其]")
_CONSEQUENCE = re.compile(r"(?:This|These|Those|That|Such|Instead|Therefore|Thus)\b|[这该]|因此")
_EXCEPTION = re.compile(r"(?:However|But|Otherwise|Except|Unless)\b|但|然而|否则")
_MIN_TABLE_ROWS = 3
_MIN_SPACED_SEPARATORS = 3
"""A line with fewer commas or semicolons than this, and with spaces after them, is prose."""
_MAX_TITLE_LENGTH = 80


class Segment(NamedTuple):
    """One part of a passage. It names other segments by their indexes."""

    text: str
    """The text with the white space after it, so that the segments join to give the passage again."""
    needs: tuple[int, ...] = ()
    """The segments that stay if this one does, as long as there is room for them."""
    frames: tuple[int, ...] = ()
    """The header of its table or the fences of its code. They stay even if this segment then has to be cut."""
    is_frame: bool = False
    """Whether it is a heading, a header or a fence, which says nothing by itself."""


class _Block(NamedTuple):
    kind: Literal["line", "table", "html table", "code", "unclosed code"]
    lines: list[str]


def segments_of(text: str) -> list[Segment]:
    segments: list[Segment] = []
    headings: dict[int, int] = {}  # For each level, the heading that the next segment stands under.
    list_opener: tuple[int, ...] = ()
    for block in _blocks(text):
        line = block.lines[0]
        is_line = block.kind == "line"
        if is_line and segments and not line.strip():
            segments[-1] = segments[-1]._replace(text=segments[-1].text + line)
            continue

        level = _heading_level(line, is_first=not segments) if is_line and line != text else None
        if level is not None:
            headings = {outer: index for outer, index in headings.items() if outer < level}
            headings[level] = len(segments)
            segments.append(Segment(line, is_frame=True))
            list_opener = ()
            continue

        is_paragraph = is_line and not _LIST_MARKER.match(line)
        if is_paragraph and not line[0].isspace():
            list_opener = ()
        above = (*headings.values(), *list_opener)
        if is_line:
            segments += _sentence_segments(line, len(segments), above)
        else:
            segments += _framed_segments(block, len(segments), above)
        if is_paragraph and line.rstrip().endswith((":", "：")):
            list_opener = (len(segments) - 1,)
    return segments


def join_segments(segments: Sequence[Segment], chosen: Collection[int]) -> str:
    """Joins the chosen segments in their own order, and marks each gap. A gap that ends a line is followed by one."""
    parts = []
    for index, segment in enumerate(segments):
        ends_gap = index + 1 in chosen or index == len(segments) - 1
        if index in chosen:
            parts.append(segment.text)
        elif ends_gap:
            ends_line = segment.text.rstrip(" ").endswith("\n")
            parts.append(f"{GAP}\n" if ends_line else f"{GAP} ")
    return "".join(parts).lstrip("\r\n").rstrip()


def _sentence_segments(line: str, first_index: int, above: tuple[int, ...]) -> Iterator[Segment]:
    """Splits a line of prose. `above` holds the headings and the list opener that each of its sentences needs."""
    list_item = _LIST_MARKER.match(line)
    marker = list_item[0] if list_item else ""
    texts = sentences(line[len(marker) :]) or [""]
    last_without_pronoun = first_index
    for number, text in enumerate(texts):
        index = first_index + number
        is_first = number == 0
        needs = list(above)
        if not is_first and _PRONOUN.match(text):
            needs.append(last_without_pronoun)
        else:
            last_without_pronoun = index
            if not is_first and (_CONSEQUENCE.match(text) or _EXCEPTION.match(text)):
                needs.append(index - 1)
        if number + 1 < len(texts) and _EXCEPTION.match(texts[number + 1]):
            needs.append(index + 1)
        yield Segment(marker + text if is_first else text, tuple(needs))


def _framed_segments(block: _Block, first_index: int, above: tuple[int, ...]) -> Iterator[Segment]:
    """Splits a table or a block of code into its opening frame, its rows, and its closing frame if it has one."""
    lines = block.lines
    opening_lines = 2 if block.kind == "table" and _HEADER_RULE.fullmatch(lines[1]) else 1
    is_closed = block.kind in ("html table", "code")
    body = lines[opening_lines:-1] if is_closed else lines[opening_lines:]
    rows: list[str] = []
    for line in body:
        if rows and not line.strip():
            rows[-1] += line
        else:
            rows.append(line)
    if not rows:
        yield Segment("".join(lines), above)
        return

    frames = (first_index, first_index + len(rows) + 1) if is_closed else (first_index,)
    yield Segment("".join(lines[:opening_lines]), is_frame=True)
    for row in rows:
        yield Segment(row, above, frames)
    if is_closed:
        yield Segment(lines[-1], is_frame=True)


def _blocks(text: str) -> Iterator[_Block]:
    """Yields each block of code, each table and each other line."""
    position = 0
    for code in code_blocks(text):
        yield from _lines_and_tables(text[position : code.start])
        lines = text[code.start : code.body_stop].splitlines(keepends=True)
        while not lines[0].strip():  # Blank lines before the opening fence become part of it.
            lines[:2] = [lines[0] + lines[1]]
        if code.is_open:
            yield _Block("unclosed code", lines)
        else:
            yield _Block("code", [*lines, text[code.body_stop : code.stop]])
        position = code.stop
    yield from _lines_and_tables(text[position:])


def _lines_and_tables(text: str) -> Iterator[_Block]:
    """Finds tables without the Markdown parser, because passages also hold HTML, CSV and TSV."""
    lines = text.splitlines(keepends=True)
    html_stops = [index + 1 for index, line in enumerate(lines) if "</table>" in line.lower()]
    start = 0
    while start < len(lines):
        if html_stops and html_stops[-1] > start and "<table" in lines[start].lower():
            stop = html_stops[bisect_right(html_stops, start)]
            yield from _html_blocks("".join(lines[start:stop]))
        else:
            stop = _table_stop(lines, start)
            if stop - start >= _MIN_TABLE_ROWS:
                yield _Block("table", lines[start:stop])
            else:
                stop = start + 1
                yield _Block("line", [lines[start]])
        start = stop


def _html_blocks(text: str) -> Iterator[_Block]:
    for number, part in enumerate(_HTML_TABLE.split(text)):
        is_table = number % 2 == 1
        rows = _HTML_ROW_START.split(part) if is_table else []
        if len(rows) > _MIN_TABLE_ROWS:
            opening_tag, header, *rest = rows
            yield _Block("html table", [opening_tag + header, *rest])
        else:
            for line in part.splitlines(keepends=True):
                yield _Block("line", [line])


def _table_stop(lines: Sequence[str], start: int) -> int:
    """Returns where a table that begins at line `start` stops, or `start` if none begins there.

    The rows of a table all have bars, or all have as many tabs, semicolons or commas as the header.
    """
    if len(lines) - start < _MIN_TABLE_ROWS:
        return start
    stop = start
    if "|" in lines[start]:
        while stop < len(lines) and "|" in lines[stop]:
            stop += 1
        return stop

    header = _QUOTED_VALUE.sub("", lines[start])
    separator = max("\t;,", key=header.count)
    count = header.count(separator)
    is_spaced_like_prose = separator != "\t" and f"{separator} " in header and count < _MIN_SPACED_SEPARATORS
    if not count or is_spaced_like_prose or header.rstrip().endswith("."):
        return start
    while stop < len(lines) and _QUOTED_VALUE.sub("", lines[stop]).count(separator) == count:
        stop += 1
    return stop


def _heading_level(line: str, *, is_first: bool) -> int | None:
    """Returns None if the line is no heading. A short first line that is no sentence is a title, which has level 0."""
    if heading := _HEADING.match(line):
        return len(heading[1])
    is_title = is_first and len(line) <= _MAX_TITLE_LENGTH and line.rstrip()[-1:] not in ".!?:。！？："
    return 0 if is_title else None
