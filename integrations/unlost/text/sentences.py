"""Divides prose into sentences, in any script."""

import re
from collections.abc import Iterator
from itertools import pairwise

import sentencex

from unlost.text.quoting import encodable

Span = tuple[int, int]
"""The start and the stop of a slice of text."""

_CHUNK_LENGTH = 4000
"""sentencex takes quadratic time over quotation marks that are never closed, so it reads this much at once."""
_MAX_INDENT = 80
_LINE_BREAK = re.compile(r"\n(?![a-z])")
"""A line that begins in lower case goes on with the sentence before it, as in text that was wrapped."""


def sentence_spans(text: str) -> list[Span]:
    """Returns the span of each sentence with the white space after it. Together they are the whole text."""
    if not text:
        return []
    starts = [0]
    starts.extend(end for end in _candidate_ends(encodable(text)) if _starts_sentence(text, end))
    if len(starts) > 1 and not text[: starts[1]].strip():
        del starts[1]  # White space at the start belongs to the first sentence.
    return list(pairwise([*starts, len(text)]))


def sentences(text: str) -> list[str]:
    """Returns the sentences, which join to give the text again."""
    return [text[start:stop] for start, stop in sentence_spans(text)]


def _starts_sentence(text: str, place: int) -> bool:
    """Tells whether a sentence can start at a place where another may end."""
    if place >= len(text):
        return False
    if not text[place].isspace():
        splits_word = text[place - 1 : place + 1].isascii() and not text[place - 1].isspace()
        return not splits_word
    # White space starts a sentence only as the indentation of a line that is not blank.
    return text[place - 1] == "\n" and bool(text[place : place + _MAX_INDENT].partition("\n")[0].strip())


def _candidate_ends(text: str) -> Iterator[int]:
    line_ends = [match.end() for match in _LINE_BREAK.finditer(text)]
    for start, stop in pairwise([0, *line_ends, len(text)]):
        yield from _ends_in_line(text, start, stop)


def _ends_in_line(text: str, start: int, stop: int) -> Iterator[int]:
    while start < stop:
        chunk = text[start : min(stop, start + _CHUNK_LENGTH)]
        is_last_chunk = start + len(chunk) == stop
        lengths = [len(sentence) for sentence in sentencex.segment("en", chunk)]
        if not is_last_chunk and len(lengths) < 2:
            start += len(chunk)
            continue
        position = start
        for length in lengths[:-1]:  # The last sentence may go on in the next chunk.
            position += length
            yield position
        if is_last_chunk:
            yield stop
            return
        start = max(position, start + _CHUNK_LENGTH // 4)  # Always advancing this far keeps the time linear.
