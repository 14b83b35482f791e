"""Stems text that is not English, with Snowball's stemmers.

The stems are added to a text's plain terms and never replace them, so a wrong guess of the language loses no match.
"""

import re
import threading
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from typing import NamedTuple

import snowballstemmer
import stopwordsiso

from unlost.text.terms import COMMON_WORDS, folded, telling_terms, terms

_LATIN_CODES = {
    "basque": "eu", "catalan": "ca", "czech": "cs", "danish": "da", "dutch": "nl", "esperanto": "eo", "estonian": "et",
    "finnish": "fi", "french": "fr", "german": "de", "hungarian": "hu", "indonesian": "id", "irish": "ga",
    "italian": "it", "lithuanian": "lt", "norwegian": "no", "polish": "pl", "portuguese": "pt", "romanian": "ro",
    "serbian": "hr", "sesotho": "st", "spanish": "es", "swedish": "sv", "turkish": "tr",
}  # fmt: skip
"""The languages of Latin script. They are told apart by their common words, listed by code in stopwordsiso."""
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
_STEM_MARK = "¤"  # It opens each stem, and no plain term has it.
_WORDS_FOR_GUESS = 48
_MAX_QUERY_STEMS = 96
_SHORT_TEXT_WORDS = 16
_MAX_CACHED_LENGTH = 500
_MAX_STEMMED_LENGTH = 32
_QUERY_CHARACTERS = 2000
_PARTICLE_LENGTH = 3
"""The lists of common words hold nouns such as "year" too, so only words this short are ignored in a query."""

_OTHER_SCRIPT = ""
"""Stands for any language that is not written in Latin script. Those need no telling apart by their words."""

_stemmer_lock = threading.Lock()  # A stemmer keeps the word it is working on.


class _Analysis(NamedTuple):
    """A query's plain terms, its words and the languages that it may be in. Plain English has only terms."""

    plain: tuple[str, ...]
    words: tuple[str, ...] = ()
    languages: tuple[str, ...] = ()


def stems(text: str) -> list[str]:
    """Returns the stems by which a passage is found, besides its plain terms. Plain English has none."""
    languages = _guess_languages(text, generous=False)
    if not languages and text.isascii():
        return []
    return [stem for word in _words(text) for stem in _stems(word, languages)]


def query_terms(query: str, *, or_any: bool = False) -> tuple[list[str], list[str]]:
    """Returns a query's plain terms, and the stems of its words in each language that it may be in."""
    plain, words, languages = _analyse(query, or_any)
    found = dict.fromkeys(stem for word in words if word not in COMMON_WORDS for stem in _stems(word, languages))
    return list(plain), list(found)[:_MAX_QUERY_STEMS]


def plain_terms(query: str) -> list[str]:
    """Returns a query's terms without the commonest words of its language, and without stems."""
    return list(_analyse(query, False).plain)


def is_everyday(term: str) -> bool:
    """Tells whether a term is that of a word which turns up in English talk of any subject."""
    return term in _everyday()


@cache
def _everyday() -> frozenset[str]:
    return frozenset(terms(" ".join(word for word in stopwordsiso.stopwords("en") if word.isalpha())))


def content_terms(text: str) -> frozenset[str]:
    """Returns the terms and stems that say what a sentence is about, in any language."""
    return _cached_content_terms(text) if len(text) <= _MAX_CACHED_LENGTH else _content_terms(text)


def _content_terms(text: str) -> frozenset[str]:
    plain, words, _ = _analyse(text, False)
    if not words:
        return frozenset(plain)
    return frozenset([*plain, *stems(text[-_QUERY_CHARACTERS:])])


def _analyse(query: str, or_any: bool) -> _Analysis:
    """A turn's question is analysed several times, so the results for short texts are cached."""
    analyse = _cached_analysis if len(query) <= _MAX_CACHED_LENGTH else _analysis
    return analyse(query, or_any)


def _analysis(query: str, or_any: bool) -> _Analysis:
    plain = tuple(telling_terms(query, or_any=or_any))
    query = query[-_QUERY_CHARACTERS:]
    languages = _guess_languages(query, generous=True)
    if not languages and query.isascii():
        return _Analysis(plain)

    # The short, common words of the query's language are dropped, if it is fairly clear which language that is.
    likely = {_OTHER_SCRIPT}
    if len(languages) < 4:
        likely.update(_guess_languages(query, generous=False)[:3])
    words = _words(query)
    common_in = _languages_by_common_word()
    particles = {
        word for word in words if len(word) <= _PARTICLE_LENGTH and likely.intersection(common_in.get(word, ()))
    }
    ignored = set(terms(" ".join(particles)))
    telling = tuple(term for term in plain if term not in ignored)
    return _Analysis(telling or plain, tuple(words), languages)


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text).replace("İ", "i").lower())


def _guess_languages(text: str, *, generous: bool) -> tuple[str, ...]:
    """Returns the languages of Latin script that have the most common words in the text, unless English has as many.

    Args:
        generous: Whether to return every language that could be the text's. This suits a query, where a needless stem
            only finds nothing.
    """
    word_pattern = _ASCII_WORD if text.isascii() else _WORD
    words = set(word_pattern.findall(text[:1000].lower())[:_WORDS_FOR_GUESS])
    english_votes = len(words & COMMON_WORDS)
    is_clearly_english = english_votes >= 5 and 4 * english_votes >= len(words)
    if is_clearly_english:
        return ()

    common_in = _languages_by_common_word()
    # The first language to get a vote wins a tie, so the words are sorted. A set's order differs between processes.
    votes = Counter(language for word in sorted(words) for language in common_in.get(word, ()))
    del votes[_OTHER_SCRIPT]
    most_votes = max(votes.values(), default=0)
    may_be_foreign = generous or not text.isascii()
    if english_votes > most_votes or (english_votes == most_votes and not may_be_foreign):
        return ()
    is_too_short_to_tell = len(words) <= _SHORT_TEXT_WORDS and most_votes < 2
    if is_too_short_to_tell and may_be_foreign:
        return tuple(_LATIN_CODES)
    # A language must come close to the winner, and have more than one word in twelve.
    return tuple(
        language for language, count in votes.most_common(4) if count >= 0.7 * most_votes and 12 * count > len(words)
    )


@cache
def _languages_by_common_word() -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for language, code in _LATIN_CODES.items():
        for word in stopwordsiso.stopwords(code):
            if len(word) > 1 or word in "eouyàéè":  # The lists also hold single letters that are not words.
                table.setdefault(word, []).append(language)
    for code in _OTHER_CODES:
        for word in stopwordsiso.stopwords(code):
            if not word.isascii():
                table.setdefault(word, []).append(_OTHER_SCRIPT)
    return table


@lru_cache(maxsize=20_000)
def _stems(word: str, latin_languages: tuple[str, ...]) -> tuple[str, ...]:
    """Stems a word in each of the given languages, or, if it is in another script, in each language of that script."""
    if not _PARTICLE_LENGTH <= len(word) <= _MAX_STEMMED_LENGTH:
        return ()
    if len(word) == _PARTICLE_LENGTH and word in _languages_by_common_word():
        return ()
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if script == "LATIN":
        languages, min_length = latin_languages, 3
    else:
        languages, min_length = _BY_SCRIPT.get(script, ()), 2
    with _stemmer_lock:
        found = {folded(_stemmer(language).stemWord(word)) for language in _INSTALLED.intersection(languages)}
    return tuple(_STEM_MARK + stem for stem in sorted(found) if len(stem) >= min_length and " " not in stem)


def forget_stems() -> None:
    """Clears the caches that hold recent words, including the stemmers' own. `forget` calls this."""
    _stemmer.cache_clear()
    _stems.cache_clear()
    _cached_analysis.cache_clear()
    _cached_content_terms.cache_clear()


_cached_analysis = lru_cache(maxsize=1024)(_analysis)
_cached_content_terms = lru_cache(maxsize=1024)(_content_terms)
_stemmer = cache(snowballstemmer.stemmer)
