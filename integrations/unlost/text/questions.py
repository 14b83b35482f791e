"""Finds what a user may be asking in a message that also holds a long paste: the lines at its two ends."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from unlost.text.sentences import sentences

END_LENGTH = 600
"""The characters at each end in which a request is looked for. A longer line is the paste's."""
_LINES = 3
_QUESTION_MARK = re.compile(r"\?(?![\w=])|[？؟]")
_EDGE_OF_JSON = re.compile(r'(?<=[}\]]) (?=\w)|(?<![,:]) (?=[{\[][{"])')
_DIGIT = re.compile(r"\d")
_OPENING = 3


def questions_in(text: str) -> list[str]:
    """Each may be the request, or only the first or last words of the paste. A short text is all request."""
    if len(text) <= 2 * END_LENGTH:
        return [text]
    text = text.strip()
    start, end = _EDGE_OF_JSON.sub("\n", text[:END_LENGTH]), _EDGE_OF_JSON.sub("\n", text[-END_LENGTH:])
    found = [*_set_apart(start.split("\n")), *_set_apart(end.split("\n")[::-1])]

    # A request that shares its line with the paste is known by its question mark, or else by its place.
    first, last = sentences(start), sentences(end)
    marked = [sentence for sentence in (*first, *last) if has_question_mark(sentence)]
    found += [sentence for sentence in marked if not any(sentence.strip() in line for line in found)]
    return found or [*first[:1], *last[-1:]]


def has_question_mark(text: str) -> bool:
    return bool(_QUESTION_MARK.search(text))


def _set_apart(lines: Sequence[str]) -> Iterator[str]:
    """The outermost paragraph, and the outermost lines up to the paste. The rows of a log or a table open alike."""
    paragraph = list(takewhile(str.strip, lines))
    if len(paragraph) < len(lines) - 1:  # The last line is only a part of one.
        yield from map(str.strip, paragraph)
    written = [line.strip() for line in lines[:-1] if line.strip()]
    for line, inner in pairwise([*written, lines[-1]][: _LINES + 1]):
        if _opening(line) == _opening(inner):
            break
        yield line


def _opening(line: str) -> str:
    return _DIGIT.sub("0", line[:_OPENING])
