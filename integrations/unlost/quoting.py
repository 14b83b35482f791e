"""Text that unlost adds to a user turn stands in delimiters that the text itself cannot close.

Memory puts its sections before the user's own words. Later stages use `split` to tell the two apart.
"""

import re
from dataclasses import dataclass
from typing import Literal, get_args

Tag = Literal[
    "standing_instructions",
    "working_context",
    "handoff_state",
    "earlier_summary",
    "recalled_messages",
    "memory_notice",
    "user_recap",
    "memory_data",
]

_NAMES = "|".join(get_args(Tag))
_DELIMITER = re.compile(rf"<(?=[\s/]{{0,16}}(?:{_NAMES}))", re.IGNORECASE)
_OPENING = re.compile(rf"<({_NAMES})>\n")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Section:
    tag: str
    text: str
    """The whole section, with its delimiters."""


def quote(tag: Tag, body: str) -> str:
    return f"<{tag}>\n{_DELIMITER.sub('‹', encodable(body))}\n</{tag}>"


def split(text: str) -> tuple[list[Section], str]:
    """Separate the quoted sections at the start of a user turn from the words that follow them."""
    sections, start = [], 0
    while opening := _OPENING.match(text, start):
        closing = f"\n</{opening[1]}>"
        end = text.find(closing, opening.end() - 1)
        if end < 0:
            break
        end += len(closing)
        sections.append(Section(opening[1], text[start:end]))
        start = end + (2 if text.startswith("\n\n", end) else text.startswith("\n", end))
    return sections, text[start:]


def encodable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
