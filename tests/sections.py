"""Reads a sent user turn as a model would: the quoted sections, and the words after them."""

import re
from typing import NamedTuple, get_args

from unlost.text.quoting import Tag

_SECTION = re.compile(rf"<({'|'.join(get_args(Tag))})>\n.*?\n</\1>(?=(\n{{0,2}}))", re.DOTALL)


class Quoted(NamedTuple):
    tag: str
    text: str


def split(text):
    sections = []
    while found := _SECTION.match(text):
        sections.append(Quoted(found[1], found[0]))
        text = text[found.end() + len(found[2]) :]
    return sections, text
