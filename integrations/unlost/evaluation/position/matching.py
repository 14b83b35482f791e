"""Whether a text holds an answer."""

import re
import unicodedata
from collections.abc import Sequence

_ARTICLES = {"a", "an", "the"}
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3})")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Thai, Lao, Myanmar, Khmer, Chinese, Japanese and Korean put no space after a word, so each character counts as one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u11ff\u1780-\u17ff\u3040-\u9fff\U00020000-\U0003ffff"
_INDIC = "\u0900-\u0963\u0970-\u0dff"  # The vowel signs of these scripts belong to a word, though \w omits them.
_WORD = re.compile(
    rf"""
    [{_UNSPACED}]                         # one character of a script without spaces
    | \d+ (?:\.\d+)+                      # a decimal or a version number
    | (?:[^\W_{_UNSPACED}] | [{_INDIC}])+ # a run of other letters and digits
    """,
    re.VERBOSE,
)


def mentions(text: str, answers: Sequence[str]) -> bool:
    """Whether one of the answers is in the text as whole words, ignoring case, accents, articles and punctuation."""
    text_words = _normalized(text)
    for answer in answers:
        answer_words = _normalized(answer)
        if answer_words:
            is_found = f" {answer_words} " in f" {text_words} "
        else:
            # Nothing is left of an answer such as "A" or "%", so it is looked for as it is written.
            is_found = answer.strip() in re.split(r"[\s.,]+", text)
        if is_found:
            return True
    return False


def _normalized(text: str) -> str:
    """Returns the words of a text in lower case, without accents or articles, and with one space between them."""
    text = unicodedata.normalize("NFKD", text)
    text = _ACCENTS.sub("", text).casefold()
    text = _THOUSANDS_COMMA.sub("", text)
    return " ".join(word for word in _WORD.findall(text) if word not in _ARTICLES)
