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
        self._patterns = patterns
        # Starting with one \W for all the patterns is several times faster than a \b before each.
        self._spaced = re.compile(rf"\W(?:{'|'.join(patterns)})(?!\w)")
        self._unspaced = re.compile(unspaced)

    @staticmethod
    def any_of(*cues: "Cue") -> "Cue":
        """Returns one cue with the phrases of them all, so that a text is read only once."""
        patterns = [pattern for cue in cues for pattern in cue._patterns]
        return Cue(*patterns, unspaced="|".join(cue._unspaced.pattern for cue in cues))

    def is_in(self, text: str) -> bool:
        if self._spaced.search(" " + text.lower().replace("’", "'")):
            return True
        return not text.isascii() and bool(self._unspaced.search(text))
