"""Seeded chat, a stand-in summarizer, and the token count that every contestant is judged by."""

import json
import random
import zlib
from functools import cache
from itertools import accumulate

from unlost.tokens import vocabulary

BUDGET = 2000
FRAMING = 3
"""The tokens that a chat template puts around a message."""
ENCODING = "o200k_base"

_COMMON = (
    "the I to and a you it of that is in my for so was with have we on but be this they are at about what your "
    "just like not all can really from out when had time up how some been do one more new would there good last"
)
_HANZI = "的一是在不了有和人这中大为上个国我以要他时来用们生到作地于出就分对成会可主发年动同工也能下过"
_SHORTEST_WORD, _CONTENT_WORDS = 4, 8000


@cache
def encoding():
    if (loaded := vocabulary.load(ENCODING)) is None:
        raise SystemExit(f"The benchmarks need the {ENCODING} vocabulary. Install the bench extra, which brings it.")
    return loaded


def encode(text):
    return encoding().encode_ordinary(text)


def tokens(message):
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    texts = [message.get("content") or "", *(call["name"] + call["arguments"] for call in calls)]
    return FRAMING + sum(len(encode(text)) for text in texts)


_counted = {}


def cached_tokens(message):
    """`tokens`, for benchmarks that count the same messages in prompt after prompt."""
    key = repr(message)
    if key not in _counted:
        _counted[key] = tokens(message)
    return _counted[key]


@cache
def _lexicon():
    """Common words, then the vocabulary's whole words, with Zipf's frequencies: a text index sees real skew."""
    pieces = (encoding().decode_single_token_bytes(token) for token in range(60_000))
    whole = [p[1:].decode() for p in pieces if p[:1] == b" " and p[1:].isalpha() and p.islower()]
    words = list(dict.fromkeys([*_COMMON.split(), *[w for w in whole if len(w) >= _SHORTEST_WORD][:_CONTENT_WORDS]]))
    return words, list(accumulate(1 / (rank + 2.7) for rank in range(len(words))))


def prose(chance, words):
    lexicon, weights = _lexicon()
    chosen = chance.choices(lexicon, cum_weights=weights, k=words)
    return " ".join(" ".join(chosen[at : at + 12]).capitalize() + "." for at in range(0, words, 12))


def english(count, seed=0):
    """Yield messages of 10 to 50 words, the user's and the assistant's in turn."""
    chance = random.Random(seed)
    for number in range(count):
        yield {"role": "assistant" if number % 2 else "user", "content": prose(chance, chance.randint(10, 50))}


def chinese(count):
    chance = random.Random(0)
    for message in english(count):
        yield {**message, "content": "".join(chance.choices(_HANZI, k=chance.randint(20, 70))) + "。"}


def exchanges(count, seed=1):
    """Yield (question, reply)."""
    messages = english(2 * count, seed)
    return zip(messages, messages, strict=True)


def tool_turn(number, calls, words):
    """A question, parallel calls, results of so many words each, and an answer."""
    chance, ids = random.Random(number), [f"call-{number}-{index}" for index in range(calls)]
    functions = [{"name": "search", "arguments": json.dumps({"query": prose(chance, 40)})} for _ in ids]
    made = [{"id": id, "type": "function", "function": f} for id, f in zip(ids, functions, strict=True)]
    yield {"role": "user", "content": prose(chance, 20)}
    yield {"role": "assistant", "content": "", "tool_calls": made}
    yield from ({"role": "tool", "tool_call_id": id, "content": prose(chance, words)} for id in ids)
    yield {"role": "assistant", "content": prose(chance, 30)}


class Summarizer:
    """Answers at once with so many words, different for each prompt, and counts its calls."""

    def __init__(self, words=130):
        self.words, self.calls = words, 0

    def __call__(self, prompt):
        self.calls += 1
        return prose(random.Random(zlib.crc32(prompt.encode(errors="replace"))), self.words)
