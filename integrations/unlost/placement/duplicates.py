"""Finds passages that add no word and no source to a better one. One changed word may be the fact asked for."""

import re
import unicodedata
from collections.abc import Hashable, Sequence

from unlost.placement.passages import Passage

_TYPOGRAPHY = str.maketrans("‘’“”，。！：；？", "''\"\",.!:;?") | {0xFF10 + digit: str(digit) for digit in range(10)}
# A mark that only ends a clause. After a digit, "!" is a factorial; and Chinese puts no space after a mark.
_PAUSE = re.compile(r"(?<=[\w\"')])[.,](?=\s|$)|(?<=[^\W\d])!(?=\s|$)|(?<=[\u3040-\u9fff])[.,!]")
_SHORTEST_FOLDED = 4  # Case tells "MW" from "mW", and "US" from "us".


def find_duplicates(passages: Sequence[Passage], order: Sequence[int]) -> dict[int, int]:
    """For each passage that repeats one before it in `order`, the index of that one."""
    first: dict[Hashable, int] = {}
    repeats: dict[int, int] = {}
    for index in order:
        passage = passages[index]
        if passage.text.strip() and not passage.has_image:  # Two images may share a caption.
            key = _wording(passage.render(passage.text)), passage.source
            if (original := first.setdefault(key, index)) != index:
                repeats[index] = original
    return repeats


def _wording(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TYPOGRAPHY)
    return " ".join(word if word.islower() else _folded(word) for word in _PAUSE.sub(" ", text).split())


def _folded(word: str) -> str:
    is_plain = len(word) >= _SHORTEST_FOLDED and (word.istitle() or word.isupper())
    return word.lower() if is_plain and word.isalpha() else word
