"""Looks for any of a list of words in a text."""

import re

FIRST = r"(?<=^ )"
"""Put this before a pattern that has to open the text."""


class Cue:
    """Patterns in lower case. Each begins at the start of a word, apart from those for scripts without spaces."""

    def __init__(self, *patterns: str, unspaced: str = r"(?!)") -> None:
        # One opening for all of them makes a search several times quicker.
        self._spaced = re.compile(rf"\W(?:{'|'.join(patterns)})(?!\w)")
        self._unspaced = re.compile(unspaced)

    def is_in(self, text: str) -> bool:
        if self._spaced.search(" " + text.lower().replace("’", "'")):
            return True
        return not text.isascii() and bool(self._unspaced.search(text))
