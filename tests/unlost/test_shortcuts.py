"""Each quick way gives what the general one does."""

import json

from hypothesis import given
from hypothesis import strategies as st

import unlost
from unlost.memory.adapter_calls import options_of
from unlost.storage import codec
from unlost.text.terms import terms

PIECES = [
    "user: ",
    "[2025-01-02]",
    "\n",
    "\n\n",
    ".\n",
    " ",
    "/",
    "<",
    "</a>",
    "word",
    "It's",
    "maxRetries",
    "C++",
    "42",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(st.characters(codec="ascii"), max_size=3)).map("".join)


@given(TEXTS)
def test_the_terms_of_ascii_text(text):
    assert terms(text) == terms(f"{text} «")


@given(TEXTS, st.sampled_from(["", "中文。\n", "é\n"]))
def test_a_long_text_counted_by_its_lines(text, more):
    options = options_of(unlost.Memory().conversation("c"))
    text = (f"{text}{more}Some words.\n" * 100)[:1900]
    assert options.measure(text) == options.counter.text(text)


@given(st.text(st.characters()))
def test_a_plain_message_as_json(text):
    message = {"role": "user", "content": text}
    assert codec.loads(codec.dumps(message)) == message
    assert json.loads(codec.dumps(message)) == json.loads(codec.dumps([message]))[0]
