"""Divides prose into sentences, in any script."""

import re
from collections.abc import Iterator
from itertools import pairwise

import sentencex

from unlost.text.quoting import encodable

Span = tuple[int, int]

_STRETCH = 4000
"""sentencex takes quadratic time over quotation marks that are never closed, so it reads this much at once."""
_LINE_BREAK = re.compile(r"\n(?![a-z])")
"""A line that begins in lower case goes on with the sentence before it, as in text that was wrapped."""


def sentence_spans(text: str) -> list[Span]:
    """The places of the sentences, each with the white space after it. Together they are the whole text."""
    starts = [0]
    for end in _ends(encodable(text)):
        splits_word = text[end - 1 : end + 1].isascii() and not text[end - 1].isspace()
        if (end < len(text) and not text[end].isspace() and not splits_word) or (
            text[end - 1] == "\n" and text[end : end + 80].partition("\n")[0].strip()
        ):
            starts.append(end)
    if len(starts) > 1 and not text[: starts[1]].strip():
        del starts[1]
    return list(pairwise([*starts, len(text)])) if text else []


def sentences(text: str) -> list[str]:
    """Pieces that join to give the text again."""
    return [text[start:stop] for start, stop in sentence_spans(text)]


def _ends(text: str) -> Iterator[int]:
    line_ends = [match.end() for match in _LINE_BREAK.finditer(text)]
    for start, stop in pairwise([0, *line_ends, len(text)]):
        while start < stop:
            stretch = text[start : min(stop, start + _STRETCH)]
            lengths = [len(sentence) for sentence in sentencex.segment("en", stretch)]
            if start + len(stretch) < stop and len(lengths) < 2:
                start += len(stretch)
                continue
            position = start
            for length in lengths[:-1]:  # The last may go on in the next stretch.
                position += length
                yield position
            if start + len(stretch) == stop:
                yield stop
                break
            start = max(position, start + _STRETCH // 4)
