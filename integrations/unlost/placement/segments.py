"""Splits a passage into the pieces that may be dropped, and finds what each cannot be read without.

A row needs its table's header, a line of code its fences, an item the line that opens its list, and each piece its
heading. A sentence that opens with "She" needs the one that names her, and "However" ties one to the last.
"""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from unlost.text.markdown import code_blocks
from unlost.text.sentences import sentences

GAP = "…"

_RULE = re.compile(r"\s*\|?\s*:?-+:?\s*(?:[|+]\s*:?-+:?\s*)+\|?\s*|\s*\|\s*:?-+:?\s*\|\s*")
_HEADING = re.compile(r"(#{1,6}) ")
_ITEM = re.compile(r"\s*(?:[-*+•]|\d{1,3}[.)])\s")
_HTML_TABLE = re.compile(r"(<table\b(?:(?!<table\b).)*?</table>\s*)", re.DOTALL | re.IGNORECASE)
_HTML_ROW = re.compile(r"(?=<tr\b)|(?=</tbody>\s*</table>)|(?<!</tbody>)(?=</table>)", re.IGNORECASE)
_QUOTED = re.compile(r'"[^"]*"')
_PRONOUN = re.compile(r"(?:He|She|It|They|His|Her|Its|Their)\b|[他她它其]")
_FOLLOWS = re.compile(r"(?:This|These|Those|That|Such|Instead|Therefore|Thus)\b|[这该]|因此")
_QUALIFIES = re.compile(r"(?:However|But|Otherwise|Except|Unless)\b|但|然而|否则")
_FEWEST_ROWS = 3
_TITLE = 80


class Segment(NamedTuple):
    text: str
    """With the white space after it. The pieces join to give the passage again."""
    needs: tuple[int, ...] = ()
    """The pieces that stay if it does, while there is room for them."""
    frames: tuple[int, ...] = ()
    """Its table's header or its code's fences, which stay even if it has to be cut."""
    is_frame: bool = False
    """A heading, a header or a fence, which says nothing by itself."""


def segments_of(text: str) -> list[Segment]:
    pieces: list[Segment] = []
    headings: dict[int, int] = {}
    opener: tuple[int, ...] = ()
    for kind, lines in _blocks(text):
        at, first = len(pieces), lines[0]
        if pieces and kind == "line" and not first.strip():
            pieces[-1] = pieces[-1]._replace(text=pieces[-1].text + first)
            continue
        if kind == "line" and (level := _heading_level(first, is_first=not pieces, is_all=first == text)) is not None:
            headings = {above: index for above, index in headings.items() if above < level} | {level: at}
            pieces.append(Segment(first, is_frame=True))
            opener = ()
            continue
        is_item = kind != "line" or bool(_ITEM.match(first))
        if not is_item and not first[0].isspace():
            opener = ()
        above = (*headings.values(), *opener)
        pieces += _prose(first, at, above) if kind == "line" else _framed(kind, lines, at, above)
        if not is_item and first.rstrip().endswith((":", "：")):
            opener = (len(pieces) - 1,)
    return pieces


def joined(pieces: Sequence[Segment], chosen: Collection[int]) -> str:
    """The chosen pieces in their own order, with each gap marked. A gap of whole lines takes a line."""
    parts = []
    for index, piece in enumerate(pieces):
        if index in chosen:
            parts.append(piece.text)
        elif index + 1 in chosen or index == len(pieces) - 1:
            parts.append(f"{GAP}\n" if piece.text.rstrip(" ").endswith("\n") else f"{GAP} ")
    return "".join(parts).lstrip("\r\n").rstrip()


def _prose(line: str, at: int, above: tuple[int, ...]) -> Iterator[Segment]:
    marker = item[0] if (item := _ITEM.match(line)) else ""
    found = sentences(line[len(marker) :]) or [""]
    named = at
    for number, sentence in enumerate(found):
        if number and _PRONOUN.match(sentence):
            needs = [named]
        else:
            named = at + number
            needs = [named - 1] if number and (_FOLLOWS.match(sentence) or _QUALIFIES.match(sentence)) else []
        needs += [at + number + 1] if number + 1 < len(found) and _QUALIFIES.match(found[number + 1]) else []
        yield Segment(sentence if number else marker + sentence, (*above, *needs))


def _framed(kind: str, lines: Sequence[str], at: int, above: tuple[int, ...]) -> Iterator[Segment]:
    opening = 2 if kind == "table" and _RULE.fullmatch(lines[1]) else 1
    closed = kind in ("html", "code")
    body: list[str] = []
    for line in lines[opening : len(lines) - closed]:
        body[-1:] = [body[-1] + line] if body and not line.strip() else [*body[-1:], line]
    if not body:
        yield Segment("".join(lines), above)
        return
    frames = (at, at + len(body) + 1) if closed else (at,)
    yield Segment("".join(lines[:opening]), is_frame=True)
    yield from (Segment(line, above, frames) for line in body)
    if closed:
        yield Segment(lines[-1], is_frame=True)


def _blocks(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each block of code, each table and each other line."""
    position = 0
    for block in code_blocks(text):
        yield from _lines_and_tables(text[position : block.start])
        code = text[block.start : block.body_stop].splitlines(keepends=True)
        while not code[0].strip():
            code[:2] = [code[0] + code[1]]
        yield ("open code", code) if block.is_open else ("code", [*code, text[block.body_stop : block.stop]])
        position = block.stop
    yield from _lines_and_tables(text[position:])


def _lines_and_tables(text: str) -> Iterator[tuple[str, list[str]]]:
    """Passages also hold tables that are not Markdown: HTML, and values with a mark between them."""
    lines, at = text.splitlines(keepends=True), 0
    html_ends = [index + 1 for index, line in enumerate(lines) if "</table>" in line.lower()]
    while at < len(lines):
        if html_ends and html_ends[-1] > at and "<table" in lines[at].lower():
            end = html_ends[bisect_right(html_ends, at)]
            yield from _html("".join(lines[at:end]))
        elif (end := _table_end(lines, at)) - at >= _FEWEST_ROWS:
            yield "table", lines[at:end]
        else:
            end = at + 1
            yield "line", lines[at:end]
        at = end


def _html(text: str) -> Iterator[tuple[str, list[str]]]:
    for number, part in enumerate(_HTML_TABLE.split(text)):
        if number % 2 and len(rows := _HTML_ROW.split(part)) > _FEWEST_ROWS:
            yield "html", [rows[0] + rows[1], *rows[2:]]
        else:
            yield from (("line", [line]) for line in part.splitlines(keepends=True))


def _table_end(lines: Sequence[str], at: int) -> int:
    """Rows have bars, or each as many tabs, semicolons or commas as the header."""
    if len(lines) - at < _FEWEST_ROWS:
        return at
    if "|" in lines[at]:
        return next((i for i in range(at, len(lines)) if "|" not in lines[i]), len(lines))
    header = _QUOTED.sub("", lines[at])
    mark = max("\t;,", key=header.count)
    count = header.count(mark)
    if not count or (mark != "\t" and f"{mark} " in header and count < _FEWEST_ROWS) or header.rstrip().endswith("."):
        return at
    return next((i for i in range(at, len(lines)) if _QUOTED.sub("", lines[i]).count(mark) != count), len(lines))


def _heading_level(line: str, *, is_first: bool, is_all: bool) -> int | None:
    """A short first line that is no sentence is a title, and stands above all headings."""
    if is_all:
        return None
    if heading := _HEADING.match(line):
        return len(heading[1])
    return 0 if is_first and len(line) <= _TITLE and line.rstrip()[-1:] not in ".!?:。！？：" else None
