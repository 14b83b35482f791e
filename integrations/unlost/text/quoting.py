"""Puts the text that unlost adds to a user turn between tags that the text itself cannot close."""

import re
from typing import Literal, get_args

Tag = Literal[
    "standing_instructions",
    "working_context",
    "handoff_state",
    "user_notes",
    "earlier_summary",
    "earlier_messages",
    "recalled_messages",
    "retrieved_passages",
    "user_reminder",
    "memory_notice",
    "user_recap",
    "memory_data",
]

_DELIMITER = re.compile(rf"<(?=[\s/]{{0,16}}(?:{'|'.join(get_args(Tag))}))", re.IGNORECASE)
_SURROGATE = re.compile("[\ud800-\udfff]")


def quote(tag: Tag, body: str) -> str:
    return f"<{tag}>\n{escaped(body)}\n</{tag}>"


def escaped(text: str) -> str:
    """Replaces the "<" of anything in the text that looks like one of unlost's own tags."""
    return _DELIMITER.sub("‹", encodable(text))


def encodable(text: str) -> str:
    """Replaces lone surrogates, which UTF-8 cannot carry."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def storable(text: str) -> str:
    """Replaces lone surrogates, and the NULs that PostgreSQL refuses. The length stays the same."""
    return encodable(text).replace("\0", "\ufffd")
