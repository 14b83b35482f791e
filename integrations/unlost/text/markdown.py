"""Divides text into Markdown blocks, and says where each starts and stops."""

import re
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

Kind = Literal["heading", "code", "table", "prose"]

# Lists and quotations are read as prose, so that a fence is found however a model has indented it.
_PARSER = MarkdownIt("zero").enable(["fence", "heading", "table"]).disable(["inline", "text_join"])
_KINDS: dict[str, Kind] = {"heading_open": "heading", "fence": "code", "table_open": "table", "paragraph_open": "prose"}
_LINE_END = re.compile(r"\r\n?|\n")


class Block(NamedTuple):
    """The block is `text[start:stop]`, with the blank lines that follow it."""

    kind: Kind
    start: int
    stop: int
    body_start: int
    """Where a table's rows or the lines of code begin, after the header or the opening fence."""
    body_stop: int
    """Where a closing fence begins. Without one it is `stop`."""
    fence: str = ""
    """The marks that close a block of code."""

    @property
    def is_open(self) -> bool:
        """Whether it is code whose fence is never closed."""
        return self.kind == "code" and self.body_stop == self.stop


def blocks(text: str) -> list[Block]:
    """Returns the blocks in order. Together they are the whole text, unless that is blank."""
    line_starts = [0, *(end.end() for end in _LINE_END.finditer(text)), len(text)]
    tokens = [token for token in _PARSER.parse(text) if token.type in _KINDS]
    starts = [line_starts[_lines_of(token)[0]] for token in tokens]
    found = []
    for index, token in enumerate(tokens):
        start = starts[index] if index else 0
        stop = starts[index + 1] if index + 1 < len(tokens) else len(text)
        found.append(_block(token, start, stop, line_starts))
    return found


def code_blocks(text: str) -> list[Block]:
    if "```" not in text and "~~~" not in text:
        return []
    return [block for block in blocks(text) if block.kind == "code"]


def _block(token: Token, start: int, stop: int, line_starts: list[int]) -> Block:
    kind = _KINDS[token.type]
    first, end = _lines_of(token)
    if kind == "table":
        return Block(kind, start, stop, line_starts[first + 2], stop)
    if kind != "code":
        return Block(kind, start, stop, start, stop)
    code_lines = len(token.content.removesuffix("\n").split("\n")) if token.content else 0
    is_closed = end - first > code_lines + 1
    body_stop = line_starts[end - 1] if is_closed else stop
    return Block(kind, start, stop, line_starts[first + 1], body_stop, token.markup)


def _lines_of(token: Token) -> tuple[int, int]:
    first, end = token.map or (0, 0)
    return first, end
