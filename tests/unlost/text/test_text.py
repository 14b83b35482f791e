"""Blocks and sentences lose no character, and no cut splits what must stay whole."""

import os
import random
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unlost
from unlost.text.breaks import stretches
from unlost.text.markdown import blocks
from unlost.text.sentences import sentences
from unlost.text.units import Outline, definitions, excerpt

PIECES = [
    "# Title",
    "```",
    "~~~~",
    "```py",
    "| a | b |",
    "| - | - |",
    "Hi. ",
    "你好。",
    "\n",
    "\r\n",
    "\r",
    "\n\n",
    "    ",
    '"',
]
TEXTS = st.lists(st.sampled_from([*PIECES, "\ud800", "\0", "\x0c", "\u2028", "\t", "- ", "word "]), max_size=40).map(
    "".join
)
WORDS = [
    "harbour",
    "https://example.com/a.b?c=1,2",
    "1,234.50",
    "ORD-1042",
    "naïve",
    "1\u202f234,5",
    "https://example.com/東京都",
    "เพื่อน",
    "end.",
    "e.g.",
]


def document(chance):
    def line(words):
        return " ".join(chance.choices(WORDS, k=words))

    def rows():
        return "\n".join(["| a | b |", "| - | - |", *(f"| {line(4)} | {line(9)} |" for _ in range(6))])

    def code():
        return "\n".join(["```python", *(f"    {line(5)}" for _ in range(chance.randint(1, 20))), "```"])

    return "\n\n".join(chance.choice([rows, code, lambda: line(70)])() for _ in range(8))


@given(TEXTS)
def test_sentences_blocks_and_passages_join_to_give_the_text(text):
    assert "".join(sentences(text)) == text
    assert "".join(text[start:stop] for start, stop in stretches(text, 16)) == text
    if found := blocks(text):
        assert "".join(text[block.start : block.stop] for block in found) == text
        assert "".join(text[start:stop] for start, stop in Outline(text).passages()) == text
    else:
        assert not text.strip()


@pytest.mark.parametrize(
    "expected",
    [
        ["I take St. John's wort. ", "Mrs. Kim pays 3.50 a day."],
        ["See https://example.com/a.b?c=d! ", "It helps."],
        ["我叫阿明。", "你好！"],
        ["This line was\nwrapped by hand.\n", "- An item\n", "- Another"],
    ],
)
def test_sentences(expected):
    assert sentences("".join(expected)) == expected


def test_a_long_paragraph_is_split_as_its_parts_are():
    assert sentences("Mrs. Kim is here. " * 2000) == ["Mrs. Kim is here. "] * 2000


def test_a_fence_is_found_at_any_indentation_and_hides_what_it_holds():
    text = "1. Run:\n\n     ````sh\n# not a heading\n```\n     ````\n## Next\n```js\nfunction open_ended() {"
    assert [(block.kind, block.is_open) for block in blocks(text)] == [
        ("prose", False),
        ("code", False),
        ("heading", False),
        ("code", True),
    ]
    assert [name for _, name in definitions(text)] == ["open_ended"]
    assert excerpt(text, [(0, len(text))]).endswith("{\n```")


@pytest.mark.parametrize("seed", range(30))
def test_a_cut_splits_no_word_url_number_row_or_fence(seed):
    chance = random.Random(seed)
    text = document(chance)
    cut = re.sub(r"\[… \d+ characters left out …\]", "", unlost.cut_middle(text, chance.randint(30, 400)))
    assert set(re.split("[ \n]", cut)) <= set(re.split("[ \n]", text))
    assert {line for line in cut.splitlines() if "|" in line} <= set(text.splitlines())
    assert len(re.findall("^```", cut, re.MULTILINE)) % 2 == 0


def test_a_text_that_ties_several_languages_has_the_same_stems_in_every_process():
    code = "from unlost.text.languages import stems; print(stems('Names: see ya, take care'))"
    environments = [{**os.environ, "PYTHONHASHSEED": seed} for seed in ("1", "11")]
    outputs = {subprocess.check_output([sys.executable, "-c", code], env=environment) for environment in environments}
    assert len(outputs) == 1
