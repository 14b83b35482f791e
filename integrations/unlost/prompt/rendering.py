"""Turns a prompt into messages."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain, pairwise
from typing import NamedTuple

from unlost.messages.content import Opaque, Text
from unlost.messages.message import Message, name_of
from unlost.prompt.parts import CountedMessage, Section, Turn
from unlost.prompt.prompt import PlacedMessage, Prompt, RoleOrder


class Piece(NamedTuple):
    """A stretch of the prompt: a message, or a section that is quoted in one."""

    region: str
    part: CountedMessage | Section
    turn: Turn | None = None


Layout = list[tuple[Piece, ...]]
"""For each message of a request, the pieces that it is made of."""


def layout_of(prompt: Prompt) -> Layout:
    layout: Layout = []
    for run in _runs(prompt):
        if layout and run and _is_merged(layout[-1][-1], run[0][0], prompt.role_order):
            layout[-1] += run[0]
            layout += run[1:]
        else:
            layout += run
    return layout


def render(layout: Layout) -> list[Message]:
    """A message that nothing has changed is the same object in every prompt."""
    return [pieces[0].part.message if len(pieces) == 1 else _merged(pieces) for pieces in layout]


def _merged(pieces: Sequence[Piece]) -> Message:
    """The head of a prompt stays the same from turn to turn, so its first section keeps the message."""
    first = pieces[0].part
    messages = [piece.part.message for piece in pieces]
    kept = first.derived if isinstance(first, Section) else {}
    if _merged not in kept or kept[_merged][0] != messages:
        kept[_merged] = messages, reduce(Message.merged, _signed(pieces))
    merged: Message = kept[_merged][1]
    return merged


def _signed(pieces: Sequence[Piece]) -> list[Message]:
    """The messages. Several users must not become one, so each then begins with its speaker's label."""
    said = [part.message for _, part, _ in pieces if isinstance(part, CountedMessage) and part.message.role == "user"]
    speakers = {name_of(message) or "user" for message in said}
    if len(speakers) < 2:
        return [piece.part.message for piece in pieces]
    return [part.message if isinstance(part, Section) else _labelled(part.message, speakers) for _, part, _ in pieces]


def _labelled(message: Message, speakers: Iterable[str]) -> Message:
    """A line of its own that begins as a label does is indented, so that it reads as part of this message."""
    label = f"{name_of(message) or 'user'}:"
    message = Message.parse({key: value for key, value in message.data.items() if key != "name"})
    like_label = f"\n(?=(?:{'|'.join(map(re.escape, speakers))}):)"
    for line in reversed(list(re.finditer(like_label, message.text))):
        message = message.spliced(line.start(), line.end(), "\n  ")
    if message.parts and not isinstance(message.parts[0], Text):
        return Message.of("user", label).merged(message)
    return message.spliced(0, 0, f"{label} ")


def _is_merged(first: Piece, later: Piece, order: RoleOrder) -> bool:
    """Whether two neighbours become one message."""
    role = later.part.message.role
    if role != first.part.message.role or role in ("tool", "system"):
        return False
    if isinstance(first.part, Section) or order is RoleOrder.ALTERNATING:
        return True
    if order is RoleOrder.AS_GIVEN or isinstance(later.part, Section):
        return False
    return first.region == later.region == "queue" and first.part.at != later.part.at


def _runs(prompt: Prompt) -> list[Layout]:
    """The prompt from head to tail, in runs of messages that can merge only at their ends."""
    pieces = [Piece("system", prompt.system)] if prompt.system else []
    pieces += _placed(one for one in prompt.placed if one.turns_back is None or not prompt.turns)
    if opening := prompt.opening:
        pieces.append(Piece("filler", opening))
    pieces += [Piece("examples", item, turn) for turn in prompt.examples for item in turn.items]
    closing = [Piece("filler", filler)] if (filler := prompt.closing) else []
    if not prompt.shown:
        return _apart([*pieces, *_sections(prompt.sections), *closing])
    return [*_apart(pieces), *_history(prompt), *_apart(closing)]


def _history(prompt: Prompt) -> list[Layout]:
    """The turns, with all that stands among them."""
    turns = prompt.shown
    # What goes before a turn's message, by the index of the turn and the message's offset in it.
    additions: dict[int, list[tuple[int, Piece]]] = defaultdict(list)
    for index, one in _by_turn(prompt.placed, len(turns)):
        additions[index].append((one.offset, Piece("app", one.item)))
    index, offset = _start_of_reading(turns)
    additions[index] += [(offset, piece) for piece in _sections(prompt.leading)]
    # The same speaker's unanswered questions belong with the last one, and the sections go before them all.
    asking = len(turns) - 1
    while asking > index and not turns[asking - 1].rest and turns[asking - 1].speaker == turns[-1].speaker:
        asking -= 1
    if weaker := prompt.passages.at("middle"):
        middle = (index + asking + 1) // 2
        additions[middle] += [(offset if middle == index else 0, piece) for piece in _sections(weaker)]
    additions[asking] += [(0, piece) for piece in _sections(prompt.trailing)]
    for index in prompt.interrupted:
        additions[index].insert(0, (len(turns[index].items), Piece("filler", prompt.bridge)))

    own_layouts = [turn.derived.get(_own_layout) or _own_layout(turn) for turn in turns]
    unusual = sorted({*additions, *(index for index, own in enumerate(own_layouts) if not own)})
    runs: list[Layout] = []
    start = 0
    for index in unusual:
        runs.append(list(chain.from_iterable(own_layouts[start:index])))
        runs += _apart(_with_additions(turns[index], additions[index]))
        start = index + 1
    return [*runs, list(chain.from_iterable(own_layouts[start:]))]


def _own_layout(turn: Turn) -> Layout:
    """Of an answered turn whose roles alternate, and otherwise empty. It is kept, since a history has thousands."""
    roles = [item.message.role for item in turn.items]
    has_neighbours = any(role == following != "tool" for role, following in pairwise(roles))
    if has_neighbours or roles[0] != "user" or roles[-1] == "user":
        return []
    layout: Layout = [(Piece("queue", item, turn),) for item in turn.items]
    turn.derived[_own_layout] = layout
    return layout


def _apart(pieces: Iterable[Piece]) -> list[Layout]:
    return [[(piece,)] for piece in pieces]


def _by_turn(placed: Iterable[PlacedMessage], count: int) -> Iterator[tuple[int, PlacedMessage]]:
    """One whose turn has left moves to the oldest turn: before its question, or else before its first reply."""
    for one in placed:
        if one.turns_back is not None and one.turns_back < count:
            yield count - 1 - one.turns_back, one
        elif one.turns_back is not None:
            yield 0, one._replace(offset=min(one.offset, 1))


def _with_additions(turn: Turn, additions: Sequence[tuple[int, Piece]]) -> list[Piece]:
    pieces: list[Piece] = []
    waiting = list(additions)
    for offset, item in enumerate(turn.items):
        if waiting and item.message.role != "tool":  # Nothing may part a call from its results.
            pieces += [piece for place, piece in waiting if place <= offset]
            waiting = [(place, piece) for place, piece in waiting if place > offset]
        pieces.append(Piece("queue", item, turn))
    return pieces + [piece for _, piece in waiting]


def _start_of_reading(turns: Sequence[Turn]) -> tuple[int, int]:
    """The turn and the offset at which the leading sections go.

    A provider's compaction block hides all before it, and may have to stand first.
    """
    start = 0, 0
    for index, turn in [(index, turn) for index, turn in enumerate(turns) if turn.rich]:
        for offset, item in enumerate(turn.items, 1):
            if _is_compaction(item.message):
                is_over = offset == len(turn.items) and index + 1 < len(turns)
                start = (index + 1, 0) if is_over else (index, offset)
    return start


def _is_compaction(message: Message) -> bool:
    return any(isinstance(part, Opaque) and part.kind == "compaction" for part in message.parts)


def _sections(sections: Iterable[Section]) -> list[Piece]:
    return [Piece(section.region, section) for section in sections]


def _placed(placed: Iterable[PlacedMessage]) -> list[Piece]:
    return [Piece("app", one.item) for one in placed]
