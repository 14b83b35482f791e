"""Splits text into words in any script, and recognises the words that state a number, a negation or a limit."""

import re
import unicodedata

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WORD = re.compile(
    rf"(?:(?<!\w)-)?(?:(?<![\w.])\.)?\d+(?:[.,:/]\d+)*"  # A number keeps its sign and its separators.
    rf"|[^\W\d_{_UNSPACED}]+(?:'[a-z]+)?"
    r"|!=|[^\s!-\"'-*,-/:;?\[-`{-}\u200b-\u202f\u3000-\u303f]"  # One character of an unspaced script, or a symbol.
)


def _word_set(english: str, chinese: str) -> frozenset[str]:
    return frozenset([*english.split(), *chinese])


_NUMBERS = _word_set(
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion trillion "
    "dozen half once twice first second third fourth fifth sixth seventh eighth ninth tenth",
    "零一二两兩三四五六七八九十百千万萬亿億半",
)
_NEGATIONS = _word_set(
    "no not never none nor neither nothing nobody nowhere cannot without non "
    "nicht kein keine keinen nie ohne ne pas jamais sans nunca sin não sem niet geen не нет ни без !=",
    "不没沒无無非未否别別勿莫禁",
)
_LIMITS = _word_set(
    "must only except unless until within limit limits maximum minimum max min least most exceed exceeds required "
    "prohibited deadline % $ € £ ¥ < > ≤ ≥",
    "须須仅僅除限最至",
)


def words(text: str) -> list[str]:
    """Returns a text's words, numbers and symbols, without its punctuation. Each Chinese character is one word."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("’", "'"))


def is_number(word: str) -> bool:
    return word[-1].isdigit() or word in _NUMBERS


def is_negation(word: str) -> bool:
    return word in _NEGATIONS or word.endswith("n't")


def fact_density(text: str) -> float:
    """Returns the share of a text's words that state a number, a limit or an exception."""
    found = words(text.casefold())
    facts = sum(is_number(word) or is_negation(word) or word in _LIMITS for word in found)
    return facts / max(len(found), 1)
