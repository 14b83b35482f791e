"""Finds what a user may be asking in a message that also holds a long paste: the lines at its two ends."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from unlost.text.sentences import sentences

END_LENGTH = 600
"""How many characters at each end are searched for a request. A longer line belongs to the paste."""
_MAX_REQUEST_LINES = 3
_QUESTION_MARK = re.compile(r"\?(?![\w=])|[？؟]")
_EDGE_OF_JSON = re.compile(r'(?<=[}\]]) (?=\w)|(?<![,:]) (?=[{\[][{"])')
_DIGIT = re.compile(r"\d")
_OPENING_LENGTH = 3


def questions_in(text: str) -> list[str]:
    """Returns the parts that may be the request. Some may only be the paste's ends. A short text is all request."""
    if len(text) <= 2 * END_LENGTH:
        return [text]
    text = text.strip()
    start = _EDGE_OF_JSON.sub("\n", text[:END_LENGTH])
    end = _EDGE_OF_JSON.sub("\n", text[-END_LENGTH:])
    found = [*_outer_lines(start.split("\n")), *_outer_lines(end.split("\n")[::-1])]

    # A request that shares its line with the paste is known by its question mark, or else by its place.
    first, last = sentences(start), sentences(end)
    marked = [sentence for sentence in (*first, *last) if has_question_mark(sentence)]
    found += [sentence for sentence in marked if not any(sentence.strip() in line for line in found)]
    return found or [*first[:1], *last[-1:]]


def has_question_mark(text: str) -> bool:
    return bool(_QUESTION_MARK.search(text))


def _outer_lines(lines: Sequence[str]) -> Iterator[str]:
    """Yields the outermost paragraph, and the outermost lines before the paste. `lines` start at the outside."""
    paragraph = list(takewhile(str.strip, lines))
    if len(paragraph) < len(lines) - 1:  # The last line is only a part of one.
        yield from map(str.strip, paragraph)
    written = [line.strip() for line in lines[:-1] if line.strip()]
    for line, inner in pairwise([*written, lines[-1]][: _MAX_REQUEST_LINES + 1]):
        if _opening(line) == _opening(inner):  # The rows of a log or a table start alike.
            break
        yield line


def _opening(line: str) -> str:
    return _DIGIT.sub("0", line[:_OPENING_LENGTH])
