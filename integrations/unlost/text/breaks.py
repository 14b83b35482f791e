"""Finds where text can be cut: between sentences or lines if that loses little, and otherwise between words."""

import re
from collections.abc import Iterator

from unlost.text.sentences import Span, sentence_spans

PASSAGE_BYTES = 900
"""About 200 tokens of English or 300 characters of Chinese, which small embedding models read whole."""

_SPACE, _NO_SPACE = r"[^\S\xa0\u2007\u202f]", r"[\S\xa0\u2007\u202f]"
_UNSPACED = r"[\u3000-\u30ff\u3400-\u9fff\uff01\uff0c\uff1b\uff1f]"
_WORD_BREAK = re.compile(
    rf"(?<={_SPACE})(?={_NO_SPACE})|(?<={_NO_SPACE})(?={_SPACE})|(?={_UNSPACED})|(?<=[\"}}\]],)|(?<=,)(?=[\"{{\[])"
)
"""At white space that may break, within Chinese or Japanese, or between the values of compact JSON."""
_URL = re.compile(r"https?://[^\s\"。，、）]+")
_NEAR = 400
"""How far a cut moves to reach the end of a sentence."""
_FAR = 4000
"""How far it moves to reach the end of a word or a row. What is longer than this is data, and is cut anywhere."""


def break_before(text: str, place: int, start: int = 0) -> int:
    """The last good place for a cut from `start` to `place`. It is `start` if there is none."""
    if place >= len(text):
        return len(text)
    line_start, _ = _line_at(text, place)
    if _is_row(text, place):
        return max(start, line_start)
    if url := _url_at(text, place):
        place = max(start, url[0])
    nearest = max(place - _NEAR, (start + place + 1) // 2)
    if line_start >= nearest:
        return line_start
    ends = [end for end in _sentence_ends(text, place) if nearest <= end <= place]
    if ends:
        return ends[-1]
    words = [match.start() for match in _WORD_BREAK.finditer(text, max(start, place - _FAR), place + 1)]
    word = max((end for end in words if end <= place), default=start)
    return place if word < nearest and _is_in_data(text, place) else word


def break_after(text: str, place: int) -> int:
    """The first good place for a cut from `place` on. It is the text's end if there is none."""
    if place <= 0:
        return 0
    line_start, line_end = _line_at(text, place)
    if place == line_start:
        return place
    furthest = min(place + _NEAR, (place + len(text)) // 2)
    if _is_row(text, place) or line_end <= furthest:
        return line_end
    if ends := [end for end in _sentence_ends(text, place) if place <= end <= furthest]:
        return ends[0]
    if _is_in_data(text, place):
        return place
    word = _WORD_BREAK.search(text, place)
    if word and (url := _url_at(text, word.start())):
        word = _WORD_BREAK.search(text, url[1])
    return word.start() if word else len(text)


def stretches(text: str, size: int = PASSAGE_BYTES) -> Iterator[Span]:
    """Consecutive stretches of at most about `size` bytes of UTF-8. Only what is longer than that is ever split."""
    start = 0
    while start < len(text):
        piece = text[start : start + size]
        length = max(1, len(piece) * size // max(size, len(piece.encode("utf-8", "surrogatepass"))))
        stop = break_before(text, start + length, start)
        if stop <= start:
            stop = start + length
        yield start, stop
        start = stop


def _url_at(text: str, place: int) -> Span | None:
    urls = _URL.finditer(text, max(0, place - _NEAR), place + _NEAR)
    return next((url.span() for url in urls if url.start() < place < url.end()), None)


def _is_in_data(text: str, place: int) -> bool:
    """Whether the place is in a run that is far too long for a word or a URL."""
    earliest, latest = max(0, place - _FAR), min(len(text), place + _FAR)
    after = _WORD_BREAK.search(text, place, latest)
    before = [match.start() for match in _WORD_BREAK.finditer(text, earliest, place)]
    return (after.start() if after else latest) - max(before, default=earliest) >= _FAR


def _line_at(text: str, place: int) -> Span:
    """The line that holds this place, or else as much of it as is ever looked at."""
    earliest = max(0, place - _FAR)
    before = text.rfind("\n", earliest, place)
    after = text.find("\n", place, place + _FAR)
    return before + 1 if before >= 0 else earliest, after + 1 if after >= 0 else min(len(text), place + _FAR)


def _is_row(text: str, place: int) -> bool:
    """Whether the place is in a table's row, or in a line that opens or closes a block of code."""
    start, stop = _line_at(text, place)
    line = text[start:stop].strip()
    is_marked = line.startswith(("|", "```", "~~~")) or " | " in line or "\t" in line
    return is_marked and stop - start < min(_FAR, len(text))


def _sentence_ends(text: str, place: int) -> list[int]:
    start = max(0, place - 2 * _NEAR)
    spans = sentence_spans(text[start : place + 2 * _NEAR])
    return [start + stop for _, stop in spans[:-1]]
