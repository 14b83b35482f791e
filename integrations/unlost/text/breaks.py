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
"""Matches at white space that may break, within Chinese or Japanese, or between the values of compact JSON."""
_URL = re.compile(r"https?://[^\s\"。，、）]+")
_SENTENCE_REACH = 400
"""How many characters a cut may move to reach the end of a sentence."""
_WORD_REACH = 4000
"""How many it may move to reach the end of a word or a row. Anything longer is data, and may be cut anywhere."""


def break_before(text: str, place: int, start: int = 0) -> int:
    """Returns the last good place for a cut from `start` to `place`, or `start` if there is none."""
    if place >= len(text):
        return len(text)
    line_start, _ = _line_around(text, place)
    if _is_row(text, place):
        return max(start, line_start)
    if url := _url_at(text, place):
        place = max(start, url[0])
    nearest = max(place - _SENTENCE_REACH, (start + place + 1) // 2)
    if line_start >= nearest:
        return line_start
    ends = [end for end in _sentence_ends(text, place) if nearest <= end <= place]
    if ends:
        return ends[-1]
    words = [match.start() for match in _WORD_BREAK.finditer(text, max(start, place - _WORD_REACH), place + 1)]
    word = max((end for end in words if end <= place), default=start)
    if word < nearest and _is_in_data(text, place):
        return place
    return word


def break_after(text: str, place: int) -> int:
    """Returns the first good place for a cut from `place` on, or the text's end if there is none."""
    if place <= 0:
        return 0
    line_start, line_end = _line_around(text, place)
    if place == line_start:
        return place
    furthest = min(place + _SENTENCE_REACH, (place + len(text)) // 2)
    if _is_row(text, place) or line_end <= furthest:
        return line_end
    ends = [end for end in _sentence_ends(text, place) if place <= end <= furthest]
    if ends:
        return ends[0]
    if _is_in_data(text, place):
        return place
    word = _WORD_BREAK.search(text, place)
    if word and (url := _url_at(text, word.start())):
        word = _WORD_BREAK.search(text, url[1])
    return word.start() if word else len(text)


def stretches(text: str, size: int = PASSAGE_BYTES) -> Iterator[Span]:
    """Yields consecutive spans of at most about `size` bytes of UTF-8. It splits a word only if that is longer."""
    start = 0
    while start < len(text):
        piece = text[start : start + size]
        piece_bytes = len(piece.encode("utf-8", "surrogatepass"))
        length = max(1, len(piece) * size // max(size, piece_bytes))  # About how many characters make `size` bytes.
        stop = break_before(text, start + length, start)
        if stop <= start:
            stop = start + length
        yield start, stop
        start = stop


def _url_at(text: str, place: int) -> Span | None:
    urls = _URL.finditer(text, max(0, place - _SENTENCE_REACH), place + _SENTENCE_REACH)
    return next((url.span() for url in urls if url.start() < place < url.end()), None)


def _is_in_data(text: str, place: int) -> bool:
    """Tells whether the place is in a run that is far too long for a word or a URL."""
    earliest, latest = max(0, place - _WORD_REACH), min(len(text), place + _WORD_REACH)
    after = _WORD_BREAK.search(text, place, latest)
    before = [match.start() for match in _WORD_BREAK.finditer(text, earliest, place)]
    run_start = max(before, default=earliest)
    run_stop = after.start() if after else latest
    return run_stop - run_start >= _WORD_REACH


def _line_around(text: str, place: int) -> Span:
    """Returns the line that holds this place. Of a very long line, it returns the part that is within reach."""
    earliest = max(0, place - _WORD_REACH)
    before = text.rfind("\n", earliest, place)
    after = text.find("\n", place, place + _WORD_REACH)
    start = before + 1 if before >= 0 else earliest
    stop = after + 1 if after >= 0 else min(len(text), place + _WORD_REACH)
    return start, stop


def _is_row(text: str, place: int) -> bool:
    """Tells whether the place is in a table's row, or in a line that opens or closes a block of code."""
    start, stop = _line_around(text, place)
    line = text[start:stop].strip()
    is_marked = line.startswith(("|", "```", "~~~")) or " | " in line or "\t" in line
    return is_marked and stop - start < min(_WORD_REACH, len(text))


def _sentence_ends(text: str, place: int) -> list[int]:
    start = max(0, place - 2 * _SENTENCE_REACH)
    spans = sentence_spans(text[start : place + 2 * _SENTENCE_REACH])
    return [start + stop for _, stop in spans[:-1]]
