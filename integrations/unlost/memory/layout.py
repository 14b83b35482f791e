"""What a prompt is made of, and how that becomes messages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from unlost.memory import wording
from unlost.memory.state import Anchor, Block, Eviction, Item
from unlost.messages import Message
from unlost.placement.cutting import Cut
from unlost.quoting import quote
from unlost.storage.entries import day
from unlost.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY, alternating


class Recalled(NamedTuple):
    at: int
    conversation: str
    seq: int
    start: int
    stop: int
    role: str
    text: str

    @property
    def line(self) -> str:
        return f"{self.role}: {'… ' if self.start else ''}{self.text.strip()}"


class Piece(NamedTuple):
    """A stretch of the prompt. Neighbouring pieces of one role become one message."""

    region: str
    message: Message
    item: Item | None = None


@dataclass(frozen=True)
class Layout:
    system: Message | None = None
    inline_system: bool = False
    """Quote the system text in the first user turn, for a host that adds a system message of its own."""
    blocks: Mapping[str, Block] = field(default_factory=dict)
    shared: frozenset[str] = frozenset()
    """The labels of the blocks that come from the user's tape."""
    anchor: Anchor | None = None
    summary: Eviction | None = None
    summary_cut: Cut | None = None
    items: Sequence[Item] = ()
    recalled: Sequence[Recalled] = ()
    notice: bool = False
    query: str | None = None
    """The incoming question. The caller sends it, so it is not among the messages."""

    @cached_property
    def _pieces(self) -> list[Piece]:
        return _arranged(self)


def render(layout: Layout) -> list[Message]:
    return alternating([piece.message for piece in pieces(layout)])


def pieces(layout: Layout) -> Sequence[Piece]:
    """From head to tail. What changes each turn stands just before the newest user message."""
    return layout._pieces


def _arranged(layout: Layout) -> list[Piece]:
    spoken = [*lead(layout), *_section("summary", summary_text(layout.summary, layout.summary_cut))]
    first = len(spoken)
    spoken += [Piece("queue", item.message, item) for item in layout.items]
    place = next((i for i in range(len(spoken) - 1, first - 1, -1) if spoken[i].message.role == "user"), first)
    while place > first and spoken[place - 1].message.role == "user":
        place -= 1
    notice = notice_text() if layout.notice else ""
    spoken[place:place] = [*_section("recalled", recalled_text(layout.recalled)), *_section("notice", notice)]
    start = bool(spoken and spoken[0].message.role == "system")
    if len(spoken) > start:
        if spoken[start].message.role != "user":
            spoken.insert(start, Piece("filler", Message.of("user", NO_QUESTION)))
        if layout.query is not None and spoken[-1].message.role != "assistant":
            spoken.append(Piece("filler", Message.of("assistant", NO_REPLY if layout.items else ACKNOWLEDGED)))
    return spoken


def lead(layout: Layout) -> list[Piece]:
    """The pieces that never give way."""
    system = [Piece("system", layout.system)] if layout.system else []
    if layout.system and layout.inline_system:
        system = _section("system", quote("standing_instructions", layout.system.text))
    return [*system, *_section("blocks", blocks_text(layout.blocks)), *_section("handoff", anchor_text(layout.anchor))]


def blocks_text(blocks: Mapping[str, Block]) -> str:
    notes = (f"[{label}{', read-only' if block.read_only else ''}]\n{block.value}" for label, block in blocks.items())
    return quote("working_context", "\n".join((wording.BLOCKS, *notes))) if blocks else ""


def anchor_text(anchor: Anchor | None) -> str:
    if anchor is None or anchor.reset:
        return ""
    return quote(
        "handoff_state", f"{wording.HANDOFF.format(name=anchor.name, day=day(anchor.at))}\n{anchor.state or '(none)'}"
    )


def summary_text(summary: Eviction | None, cut: Cut | None = None) -> str:
    if summary is None or not summary.text:
        return ""
    first, last = day(summary.first_at), day(summary.last_at)
    heading = wording.SUMMARY.format(period=f"on {first}" if first == last else f"from {first} to {last}")
    return quote("earlier_summary", f"{heading}\n{cut.apply(summary.text) if cut else summary.text}")


def recalled_text(recalled: Sequence[Recalled]) -> str:
    lines = dated((passage.at, passage.line) for passage in sorted(recalled))
    return quote("recalled_messages", f"{wording.RECALLED}\n{lines}") if recalled else ""


def notice_text() -> str:
    return quote("memory_notice", wording.PRESSURE)


def dated(lines: Iterable[tuple[int, str]]) -> str:
    """Lines under a heading for each day."""
    days = groupby(lines, key=lambda line: day(line[0]))
    return "\n".join("\n".join((f"[{date}]", *(text for _, text in group))) for date, group in days)


def _section(region: str, text: str) -> list[Piece]:
    return [Piece(region, Message.of("user", text))] if text else []
