"""Finds the passages that repeat a better one.

Only passages with the same words and the same source count, because one changed word may be the answer.
"""

import re
import unicodedata
from collections.abc import Hashable, Sequence

from unlost.placement.passages import Passage

_TO_ASCII = str.maketrans("‘’“”，。！：；？０１２３４５６７８９", "''\"\",.!:;?0123456789")
_CLAUSE_END = re.compile(
    r"(?<=[\w\"')])[.,](?=\s|$)"
    r"|(?<=[^\W\d])!(?=\s|$)"  # After a digit, "!" is a factorial.
    r"|(?<=[\u3040-\u9fff])[.,!]"  # Chinese and Japanese put no space after a mark.
)
_MIN_CASELESS_LENGTH = 4
"""Shorter words keep their case, because it tells "MW" from "mW", and "US" from "us"."""


def find_duplicates(passages: Sequence[Passage], order: Sequence[int]) -> dict[int, int]:
    """Maps the index of each passage that repeats an earlier one in `order` to the index of that earlier one."""
    first_with: dict[Hashable, int] = {}
    repeats: dict[int, int] = {}
    for index in order:
        passage = passages[index]
        if not passage.text.strip() or passage.has_image:  # Two images may share a caption.
            continue
        key = _normalized(passage.render(passage.text)), passage.source
        original = first_with.setdefault(key, index)
        if original != index:
            repeats[index] = original
    return repeats


def _normalized(text: str) -> str:
    """Removes the differences in spacing, clause marks and case that do not change a text's meaning."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_TO_ASCII)
    words = _CLAUSE_END.sub(" ", text).split()
    return " ".join(word if word.islower() else _lowered_if_plain(word) for word in words)


def _lowered_if_plain(word: str) -> str:
    if len(word) >= _MIN_CASELESS_LENGTH and word.isalpha() and (word.istitle() or word.isupper()):
        return word.lower()
    return word
