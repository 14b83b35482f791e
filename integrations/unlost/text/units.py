"""Splits text into the units that are searched and quoted: sections, code, tables, paragraphs and sentences."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from unlost.text.breaks import PASSAGE_BYTES, stretches
from unlost.text.markdown import Block, blocks, code_blocks
from unlost.text.sentences import Span, sentence_spans

GAP = "[…]"

Spans = tuple[Span, ...]

_MAX_LEAD_IN_LENGTH = 300
"""A paragraph this short says what the code or the table after it is."""
_MIN_UNIT_BYTES = 60
"""A small unit with fewer bytes than this takes in what follows."""
_LINE = re.compile(r".+\s*|\s+")
_MODIFIERS = r"(?:(?:export|default|async|pub|public|private|protected|static|abstract|final) )*"
# Each alternative captures the name: after a keyword, of a JavaScript function in a variable, or of a Java method.
_DEFINITION = re.compile(
    rf"^[ \t]*{_MODIFIERS}(?:(?:def|function|func|fn|fun|sub|class|struct|interface|enum|(?i:create table)) (\w+)"
    r"|(?:const|let|var) (\w+) = (?:async )?(?:\(|function\b)"
    r"|(?:public|private|protected|static|void) [\w<>\[\], ]{0,80}?(\w+)\()",
    re.MULTILINE,
)


class Outline:
    """A text's sections and blocks."""

    def __init__(self, text: str, known_blocks: list[Block] | None = None) -> None:
        self.text = text
        self.blocks = known_blocks or blocks(text)
        self._starts = [block.start for block in self.blocks]

    def passages(self) -> Iterator[Span]:
        """Yields spans of about a paragraph for a search index. None reaches from one section into the next."""
        start = stop = 0
        for index, block in enumerate(self.blocks):
            is_full = _bytes(self.text[start : block.stop]) > PASSAGE_BYTES
            follows_heading = index > 0 and self.blocks[index - 1].kind == "heading"
            if stop > start and not follows_heading and (is_full or block.kind == "heading"):
                yield from self._split(start, stop)
                start = stop
            stop = block.stop
        yield from self._split(start, stop)

    def section(self, span: Span) -> Spans:
        """Returns all that stands under the span's heading, up to the next heading."""
        first, last = self._touched_blocks(span)
        while first > 0 and self.blocks[first].kind != "heading":
            first -= 1
        while last + 1 < len(self.blocks) and not self._opens_section(last + 1):
            last += 1
        return ((self.blocks[first].start, self.blocks[last].stop),)

    def whole_blocks(self, span: Span) -> Spans:
        """Returns the blocks that the span touches, with their heading and what introduces them."""
        first, last = self._touched_blocks(span)
        return merged([*self._introduction(first), (self.blocks[first].start, self.blocks[last].stop)])

    def least(self, span: Span) -> Spans:
        """Returns the sentences or lines that the span touches, with their table's header or their code's fences."""
        first, last = self._touched_blocks(span)
        spans = list(self.frames(span))
        for block in self.blocks[first : last + 1]:
            start, stop = max(span[0], block.start), min(span[1], block.stop)
            widened = self._widened_to_sentences if block.kind == "prose" else self._widened_to_lines
            spans.append(widened(block, start, stop))
        return merged(spans)

    def frames(self, span: Span) -> Iterator[Span]:
        """Yields the headers of the tables that the span touches, and the fences of the code."""
        first, last = self._touched_blocks(span)
        for block in self.blocks[first : last + 1]:
            yield block.start, block.body_start
            yield block.body_stop, block.stop

    def holds_code_or_table(self, span: Span) -> bool:
        first, last = self._touched_blocks(span)
        return any(block.kind in ("code", "table") for block in self.blocks[first : last + 1])

    def _split(self, start: int, stop: int) -> Iterator[Span]:
        for first, end in stretches(self.text[start:stop]):
            yield start + first, start + end

    def _touched_blocks(self, span: Span) -> tuple[int, int]:
        """Returns the indexes of the first and the last block that the span touches."""
        first = bisect_right(self._starts, span[0]) - 1
        return first, max(first, bisect_right(self._starts, span[1] - 1) - 1)

    def _opens_section(self, index: int) -> bool:
        return self.blocks[index].kind == "heading" and self.blocks[index - 1].kind != "heading"

    def _introduction(self, index: int) -> Iterator[Span]:
        """Yields the short paragraph that leads into a table or code, and the heading above the block."""
        if index == 0 or self.blocks[index].kind == "heading":
            return
        before = self.blocks[index - 1]
        is_short_paragraph = before.kind == "prose" and before.stop - before.start <= _MAX_LEAD_IN_LENGTH
        if is_short_paragraph and self.blocks[index].kind != "prose":
            yield before.start, before.stop
        headings = (block for block in reversed(self.blocks[:index]) if block.kind == "heading")
        if heading := next(headings, None):
            yield heading.start, heading.stop

    def _widened_to_sentences(self, block: Block, start: int, stop: int) -> Span:
        """Widens a span to whole sentences, unless those are far longer than a passage."""
        earliest = max(block.start, start - PASSAGE_BYTES)
        latest = min(block.stop, stop + PASSAGE_BYTES)
        inner = [earliest + end for _, end in sentence_spans(self.text[earliest:latest])[:-1]]
        ends = [end for end in (block.start, *inner, block.stop) if earliest <= end <= latest]
        before = max((end for end in ends if end <= start), default=start)
        after = min((end for end in ends if end >= stop), default=stop)
        return before, after

    def _widened_to_lines(self, block: Block, start: int, stop: int) -> Span:
        before = self.text.rfind("\n", block.start, start) + 1 or block.start
        after = self.text.find("\n", stop - 1, block.stop) + 1 or block.stop
        return (before, after) if after - before <= 4 * PASSAGE_BYTES else (start, stop)


def passages(text: str) -> Iterable[Span]:
    """Splits a text as `Outline.passages` does. A short text is one passage, and is not parsed."""
    return [(0, len(text))] if _bytes(text) <= PASSAGE_BYTES else Outline(text).passages()


def small_units(text: str, max_bytes: int) -> Iterator[Span]:
    """Yields each line, the sentences of a long line, or parts of a long sentence. Together they are the whole text."""
    start = 0
    for stop in _small_ends(text, max_bytes):
        if stop == len(text) or _bytes(text[start:stop]) >= _MIN_UNIT_BYTES:
            yield start, stop
            start = stop


def _small_ends(text: str, max_bytes: int) -> Iterator[int]:
    for line in _LINE.finditer(text):
        if _bytes(line[0]) <= max_bytes:
            yield line.end()
            continue
        for start, stop in sentence_spans(line[0]):
            yield from (line.start() + start + end for _, end in stretches(line[0][start:stop], max_bytes))


def merged(spans: Iterable[Span]) -> Spans:
    """Sorts spans, joins those that touch or overlap, and drops the empty ones."""
    joined: list[Span] = []
    for start, stop in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        elif start < stop:
            joined.append((start, stop))
    return tuple(joined)


def excerpt(text: str, spans: Sequence[Span]) -> str:
    """Returns the spans' text, with a mark for each gap. A fence that the text leaves open is closed."""
    if "\n" not in text and spans == ((0, len(text)),):  # This is a shortcut for most chat messages.
        return text.rstrip()
    pieces = []
    position = 0
    for start, stop in spans:
        if text[position:start].strip():
            pieces.append(GAP)
        pieces.append(text[start:stop].strip("\r\n").rstrip())
        position = stop
    has_lines = any("\n" in piece or piece.startswith(("#", "|")) for piece in pieces)
    separator = "\n" if has_lines else " "
    quoted = separator.join(pieces)
    code = code_blocks(quoted)
    if code and code[-1].is_open:
        quoted += f"\n{code[-1].fence}"
    return f"{quoted}{separator}{GAP}" if text[position:].strip() else quoted


def definitions(text: str) -> list[tuple[int, str]]:
    """Returns the place and the name of each function and class that a text's code defines."""
    found = []
    for block in code_blocks(text):
        for match in _DEFINITION.finditer(text, block.body_start, block.body_stop):
            name_group = match.lastindex or 0
            found.append((match.start(name_group), match[name_group]))
    return found


def outer_definitions(code: str) -> set[str]:
    """Returns the names that are defined with no indentation. An inner function may share a name by chance."""
    return {match[match.lastindex or 0] for match in _DEFINITION.finditer(code) if not match[0][0].isspace()}


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))
