"""Snowball stems for text that is not English. They are added to a text's plain terms and never replace them, so a
wrong guess of the language loses no match."""

import re
import threading
import unicodedata
from collections import Counter
from functools import cache, lru_cache

import snowballstemmer
import stopwordsiso

from unlost.text.terms import COMMON_WORDS, folded, telling_terms, terms

_LATIN = {
    "basque": "eu", "catalan": "ca", "czech": "cs", "danish": "da", "dutch": "nl", "esperanto": "eo", "estonian": "et",
    "finnish": "fi", "french": "fr", "german": "de", "hungarian": "hu", "indonesian": "id", "irish": "ga",
    "italian": "it", "lithuanian": "lt", "norwegian": "no", "polish": "pl", "portuguese": "pt", "romanian": "ro",
    "serbian": "hr", "sesotho": "st", "spanish": "es", "swedish": "sv", "turkish": "tr",
}  # fmt: skip
"""Told apart by their common words, which stopwordsiso lists under these codes."""
_BY_SCRIPT = {
    "ARABIC": ("arabic", "persian"),
    "ARMENIAN": ("armenian",),
    "CYRILLIC": ("russian", "ukrainian", "serbian"),
    "DEVANAGARI": ("hindi", "nepali"),
    "GREEK": ("greek",),
    "HEBREW": ("yiddish",),
    "TAMIL": ("tamil",),
}
_OTHER_CODES = ("ar", "fa", "hy", "ru", "uk", "bg", "hi", "el", "he")
_INSTALLED = frozenset(snowballstemmer.algorithms())
_WORD = re.compile(r"(?:[^\W\d_]|[\u064b-\u065f\u0900-\u0963\u0b82-\u0bd7])+")
_ASCII_WORD = re.compile("[a-z]+")
_MARK = "¤"  # No word's plain term holds it.
_VOTERS = 48
_FEW = 16
_REMEMBERED_LENGTH = 500
_PARTICLE = 3
"""The lists of common words hold nouns such as "year" too, so only words this short are ignored in a query."""

_stemming = threading.Lock()  # A stemmer keeps the word it is working on.


def stems(text: str) -> list[str]:
    """The further terms that a passage is found by."""
    if not (languages := _guessed(text, generous=False)) and text.isascii():
        return []
    return [stem for word in _words(text) for stem in _stems(word, languages)]


def query_terms(query: str, *, or_any: bool = False) -> tuple[list[str], list[str]]:
    """A query's telling terms, and their stems in each language that it may be in."""
    plain, words, languages = _read(query, or_any)
    found = dict.fromkeys(stem for word in words if word not in COMMON_WORDS for stem in _stems(word, languages))
    return plain, list(found)[: 2 * _VOTERS]


def plain_terms(query: str) -> list[str]:
    """Its telling terms alone."""
    return _read(query, False)[0]


def is_everyday(term: str) -> bool:
    """Whether it is the term of a word that turns up in English talk of any subject."""
    return term in _everyday()


@cache
def _everyday() -> frozenset[str]:
    return frozenset(terms(" ".join(word for word in stopwordsiso.stopwords("en") if word.isalpha())))


def content_terms(text: str) -> frozenset[str]:
    """What a sentence is about, in any language."""
    return _remembered_terms(text) if len(text) <= _REMEMBERED_LENGTH else _content_terms(text)


def _content_terms(text: str) -> frozenset[str]:
    plain, words, _ = _read(text, False)
    return frozenset([*plain, *(stems(text[-2000:]) if words else ())])


def _read(query: str, or_any: bool) -> tuple[list[str], list[str], tuple[str, ...]]:
    """Its telling terms and, unless it is plainly English, its words and the languages that it may be in."""
    plain, query = telling_terms(query, or_any=or_any), query[-2000:]
    if not (languages := _guessed(query, generous=True)) and query.isascii():
        return plain, [], ()
    words, sure = _words(query), set(_guessed(query, generous=False)[:_PARTICLE] if len(languages) < 4 else ()) | {""}
    particles = {word for word in words if len(word) <= _PARTICLE and sure.intersection(_common().get(word, ()))}
    ignored = set(terms(" ".join(particles)))
    return [term for term in plain if term not in ignored] or plain, words, languages


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("İ", "i").lower())


def _guessed(text: str, *, generous: bool) -> tuple[str, ...]:
    """The languages of Latin script that have the most common words in the text, unless English has as many.

    `generous` is for queries, where a needless stem only finds nothing: they get every language that could be theirs.
    """
    words = set((_ASCII_WORD if text.isascii() else _WORD).findall(text[:1000].lower())[:_VOTERS])
    english = len(words & COMMON_WORDS)
    if english >= 5 and 4 * english >= len(words):
        return ()
    votes = Counter(language for word in words for language in _common().get(word, ()) if language)
    best = max(votes.values(), default=0)
    if english > best or (english == best and not generous and text.isascii()):
        return ()
    if len(words) <= _FEW and best < 2 and (generous or not text.isascii()):
        return tuple(_LATIN)
    return tuple(
        language for language, count in votes.most_common(4) if count >= 0.7 * best and 12 * count > len(words)
    )


@cache
def _common() -> dict[str, list[str]]:
    """The languages in which each word is common. Those of other scripts need no telling apart, and go by ""."""
    table: dict[str, list[str]] = {}
    for language, code in [*_LATIN.items(), *(("", code) for code in _OTHER_CODES)]:
        for word in stopwordsiso.stopwords(code):
            if (len(word) > 1 or word in "eouyàéè" or not language) and (language or not word.isascii()):
                table.setdefault(word, []).append(language)
    return table


@lru_cache(maxsize=20_000)
def _stems(word: str, latin: tuple[str, ...]) -> tuple[str, ...]:
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if not _PARTICLE <= len(word) <= 32 or (len(word) == _PARTICLE and word in _common()):
        return ()
    languages = _INSTALLED.intersection(latin if script == "LATIN" else _BY_SCRIPT.get(script, ()))
    with _stemming:
        found = {folded(_stemmer(language).stemWord(word)) for language in languages}
    return tuple(_MARK + stem for stem in sorted(found) if len(stem) >= 2 + (script == "LATIN") and " " not in stem)


def forget_stems() -> None:
    """Drop the words that were read lately. A stemmer keeps some too."""
    _stemmer.cache_clear()
    _stems.cache_clear()
    _remembered_terms.cache_clear()


_remembered_terms = lru_cache(maxsize=1024)(_content_terms)
_stemmer = cache(snowballstemmer.stemmer)
