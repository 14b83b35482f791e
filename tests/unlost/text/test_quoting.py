import re
from typing import get_args

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sections import Quoted, split
from unlost.text.quoting import Tag, encodable, quote

TAGS = get_args(Tag)
PIECES = ["<", "/", ">", "\n", " ", "a", "\ud800", *TAGS, *(f"\n</{tag}>" for tag in TAGS), "</EARLIER_SUMMARY>"]
bodies = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(TAGS), bodies), max_size=3), st.sampled_from(["\n", "\n\n"]), bodies)
def test_no_content_closes_its_section(quoted, joint, words):
    sections = [Quoted(tag, quote(tag, body)) for tag, body in quoted]
    text = joint.join([*(section.text for section in sections), f"Q {words}"])
    assert split(text) == (sections, f"Q {words}")
    for section in sections:
        assert len(re.findall(rf"<[\s/]*(?:{'|'.join(TAGS)})", section.text, re.IGNORECASE)) == 2


def test_other_markup_is_left_as_it_is():
    assert quote("earlier_summary", "<b>1 < 2</b>") == "<earlier_summary>\n<b>1 < 2</b>\n</earlier_summary>"


def test_only_lone_surrogates_are_replaced():
    assert encodable("é😀\x00\ud800") == "é😀\x00\ufffd"
