"""Looks for any of a list of words in a text."""

import re

FIRST = r"(?<=^ )"
"""Put this before a pattern that has to open the text."""


class Cue:
    """A set of phrases to look for.

    Args:
        patterns: Regular expressions in lower case, which match whole words.
        unspaced: A regular expression for scripts without spaces, which matches anywhere.
    """

    def __init__(self, *patterns: str, unspaced: str = r"(?!)") -> None:
        # Starting with one \W for all the patterns is several times faster than a \b before each.
        self._spaced = re.compile(rf"\W(?:{'|'.join(patterns)})(?!\w)")
        self._unspaced = re.compile(unspaced)

    def is_in(self, text: str) -> bool:
        if self._spaced.search(" " + text.lower().replace("’", "'")):
            return True
        return not text.isascii() and bool(self._unspaced.search(text))
