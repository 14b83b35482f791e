"""Turns text in any script into search terms.

A term is a word's stem, a part of an identifier, or a pair of characters in a script without spaces. The only ASCII
characters in a term are letters and digits. Terms are stored in the text index, so a change here needs a reindex.
"""

import re
import threading
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, filterfalse

import snowballstemmer

_MAX_TERM_LENGTH = 48
_MAX_QUERY_TERMS = 64
_QUERY_END_LENGTH = 10_000

_HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
# Scripts written without spaces, and Korean, whose particles attach to the word: matched by pairs of characters.
_UNSPACED = f"{_HAN}\u3041-\u309f\u30a1-\u30fa\u30fc\uac00-\ud7af\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"  # Indic vowel signs are not \w.
# The three groups are a run of an unspaced script, a word or an identifier, and a currency sign or an emoji.
_TOKEN = re.compile(
    rf"([{_UNSPACED}]+)|({_LETTER}{{1,200}}(?:[-_./:@'’]{_LETTER}{{1,200}}){{0,12}}(?:\+\+|#(?!\w))?)"
    r"|([\u20a0-\u20bf\u2600-\u27bf\U0001f300-\U0001faff])"
)
_ASCII_TOKEN = re.compile(r"[A-Za-z0-9]{1,200}(?:[-_./:@'][A-Za-z0-9]{1,200}){0,12}(?:\+\+|#(?!\w))?")
_WORD_BY_ITSELF = re.compile(f"[{_HAN}\uac00-\ud7af]")
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
_JOINT = re.compile(r"[-_./:@'’]")
_CONTRACTION = re.compile(r"['’](?:s|m|d|re|ve|ll)$|n['’]t$", re.IGNORECASE)
_CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Za-z])(?=\d)|(?<=\d)(?=[A-Za-z])")
_TO_ASCII = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "+": "plus", "#": "sharp"})

_COMMON_WORDS = """
a about above after again against all also am an and any are as at be because been before being below between both but
by ca can could did do does doing down during each either else ever few for from further had has have having he her
here hers herself him himself his how i if in into is it its itself just let me might more most much must my myself
no nor not now of off oh ok okay on once only or other our ours out over own please really same shall she should so
some such than thank thanks that the their theirs them themselves then there these they this those through to too under
until up upon us very was we were what when where whether which while who whom whose why will with wo would yeah yes
yet you your yours yourself hello hey hi
的 了 是 在 和 与 吗 呢 吧 啊 我 你 他 她 它 们 这 那 有 个 么 什 哪 谁 也 都 就 好 请 不 一
什么 怎么 哪些 哪个 哪里 为什 多少 我们 你们 他们 我的 你的 是什 这个 那个 可以 你好 谢谢
です ます ました した して すか
"""
# Forms that a stemmer cannot tie to their verb. Questions use the first ("when did she go") and answers the rest.
_IRREGULAR_FORMS = """
begin began begun, break broke broken, bring brought, build built, buy bought, catch caught, choose chose chosen,
come came, draw drew drawn, drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen, feed fed,
feel felt, fight fought, find found, fly flew flown, forget forgot forgotten, get got gotten, give gave given,
go went gone, grow grew grown, hear heard, hide hid hidden, hold held, keep kept, know knew known, lead led,
lend lent, lose lost, make made, mean meant, meet met, pay paid, ride rode ridden, run ran, say said, see saw seen,
sell sold, send sent, shoot shot, sing sang sung, sit sat, sleep slept, speak spoke spoken, spend spent, stand stood,
steal stole stolen, swim swam swum, take took taken, teach taught, tell told, think thought, throw threw thrown,
understand understood, wake woke woken, wear wore worn, win won, write wrote written, child children, foot feet,
man men, mouse mice, person people, tooth teeth, wife wives, woman women
"""
_BASE_FORM = {form: group.split()[0] for group in _IRREGULAR_FORMS.split(",") for form in group.split()}

_stemmer = snowballstemmer.stemmer("english")
_stemmer_lock = threading.Lock()  # The stemmer keeps the word it is working on.


def terms(text: str) -> list[str]:
    """Returns every term of the text in order, with repeats."""
    if text.isascii():  # This gives the same terms several times faster.
        return list(chain.from_iterable(map(_word_terms, _ASCII_TOKEN.findall(text))))
    found: list[str] = []
    for run, word, symbol in _TOKEN.findall(_unaccented(text)):
        if word:
            found.extend(_word_terms(word))
        elif run:
            found.extend(_pairs(run))
        else:
            found.append(symbol)
    return found


def telling_terms(text: str, *, or_any: bool = False) -> list[str]:
    """Returns a query's distinct terms without the commonest words. `or_any` keeps those if there is nothing else."""
    if len(text) > 2 * _QUERY_END_LENGTH:
        text = f"{text[:_QUERY_END_LENGTH]} {text[-_QUERY_END_LENGTH:]}"
    found = terms(text)
    telling = list(dict.fromkeys(filterfalse(COMMON.__contains__, found)))
    if not telling and or_any:
        telling = list(dict.fromkeys(found))
    if len(telling) <= _MAX_QUERY_TERMS:
        return telling
    half = _MAX_QUERY_TERMS // 2
    return telling[:half] + telling[-half:]


def speaker_term(term: str) -> str:
    """Returns the term that opens the terms of each passage by the speaker of this name."""
    return f"¶{term}"


def definition_term(name: str) -> str:
    """Returns the term of a passage whose code defines this name. An empty name stands for any definition."""
    return "ƒ" + "".join(filter(str.isalnum, name.casefold()))[:_MAX_TERM_LENGTH]


def folded(word: str) -> str:
    """Removes case and accents."""
    return _unaccented(word).casefold().translate(_TO_ASCII)


def _unaccented(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text)))


def _pairs(run: str) -> Iterator[str]:
    for index, character in enumerate(run):
        if len(run) == 1 or _WORD_BY_ITSELF.match(character):
            yield character
        if index + 1 < len(run):
            yield run[index : index + 2]


@lru_cache(maxsize=20_000)
def _word_terms(word: str) -> tuple[str, ...]:
    """Returns a word's stem. An identifier such as `ORD-1042` or `maxRetries` gives its parts, and also their join."""
    if word.isalpha() and word.isascii() and word[1:].islower():
        return (_stem(word.lower()[:_MAX_TERM_LENGTH]),)
    word = _CONTRACTION.sub("", word) or word
    parts = [part for piece in _JOINT.split(word) for part in _CAMEL_CASE_BREAK.split(piece)]
    if len(parts) > 1:
        parts.append(_JOINT.sub("", word))
    return tuple(_stem(part.casefold().translate(_TO_ASCII)[:_MAX_TERM_LENGTH]) for part in parts if part)


def forget_words() -> None:
    """Clears the caches that hold recent words, including the stemmer's own. `forget` calls this."""
    global _stemmer
    _stemmer = snowballstemmer.stemmer("english")
    _word_terms.cache_clear()


def _stem(word: str) -> str:
    if not (word.isascii() and word.isalpha()) or len(word) > 24:
        return word
    with _stemmer_lock:
        return str(_stemmer.stemWord(_BASE_FORM.get(word, word)))


COMMON_WORDS = frozenset(_COMMON_WORDS.split())
COMMON = frozenset(map(_stem, COMMON_WORDS))
