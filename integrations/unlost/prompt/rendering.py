"""Turns a prompt into messages, in two steps.

`layout_of` decides which pieces of the prompt make up each message, and `render` joins each message's pieces. Most
messages have one piece. One has several if memory's sections stand before a user's words, or if neighbours of the same
role have to be merged.
"""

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
    """A message of the prompt, or a section that will be quoted inside one."""

    region: str
    """Where it comes from: "system", "examples", "queue" (the history), "app", "filler", or a section's region."""
    part: CountedMessage | Section
    turn: Turn | None = None


Layout = list[tuple[Piece, ...]]
"""For each message of a request, the pieces that it is made of."""

_Insertion = tuple[int, Piece]
"""A piece that goes into a turn, and how many of that turn's messages come before it."""


def layout_of(prompt: Prompt) -> Layout:
    """Returns the prompt's pieces from head to tail, grouped into messages."""
    layout: Layout = []
    for run in _runs(prompt):
        if layout and run and _should_merge(layout[-1][-1], run[0][0], prompt.role_order):
            layout[-1] += run[0]
            layout += run[1:]
        else:
            layout += run
    return layout


def render(layout: Layout) -> list[Message]:
    """Returns the messages of a layout. A message that nothing has changed is the same object in every prompt."""
    return [pieces[0].part.message if len(pieces) == 1 else _merged(pieces) for pieces in layout]


# Laying out


def _runs(prompt: Prompt) -> list[Layout]:
    """Returns the prompt from head to tail, as runs of messages. Only the ends of two runs may need merging.

    A long history is mostly one run, so `layout_of` does not have to compare each pair of its messages.
    """
    head = [Piece("system", prompt.system)] if prompt.system else []
    head += [Piece("app", placed.item) for placed in prompt.placed if placed.turns_back is None or not prompt.turns]
    if opening := prompt.opening_filler:
        head.append(Piece("filler", opening))
    for turn in prompt.examples:
        head += [Piece("examples", item, turn) for item in turn.items]

    closing = prompt.closing_filler
    tail = [Piece("filler", closing)] if closing else []
    if not prompt.shown:
        return _one_run_each([*head, *_section_pieces(prompt.sections), *tail])
    return [*_one_run_each(head), *_history_runs(prompt), *_one_run_each(tail)]


def _history_runs(prompt: Prompt) -> list[Layout]:
    """Returns the turns, with all that stands among them. Ordinary turns that follow each other form one run."""
    turns = prompt.shown
    insertions = _insertions(prompt)
    layouts = [turn.derived.get(_ordinary_layout) or _ordinary_layout(turn) for turn in turns]
    irregular = [index for index, layout in enumerate(layouts) if not layout]

    runs: list[Layout] = []
    start = 0
    for index in sorted({*insertions, *irregular}):
        runs.append(list(chain.from_iterable(layouts[start:index])))
        runs += _one_run_each(_turn_pieces(turns[index], insertions.get(index, ())))
        start = index + 1
    runs.append(list(chain.from_iterable(layouts[start:])))
    return runs


def _insertions(prompt: Prompt) -> dict[int, list[_Insertion]]:
    """Returns what stands among the turns, by the index of the turn that it goes into."""
    turns = prompt.shown
    insertions: dict[int, list[_Insertion]] = defaultdict(list)

    def insert(sections: Iterable[Section], index: int, offset: int) -> None:
        insertions[index] += [(offset, piece) for piece in _section_pieces(sections)]

    for index, placed in _placed_by_turn(prompt.placed, len(turns)):
        insertions[index].append((placed.offset, Piece("app", placed.item)))

    first, first_offset = _start_of_reading(turns)
    insert(prompt.leading, first, first_offset)

    # The same speaker's unanswered messages belong to the question, so the trailing sections go before them all.
    question = len(turns) - 1
    while question > first and not turns[question - 1].rest and turns[question - 1].speaker == turns[-1].speaker:
        question -= 1
    if weaker_passages := prompt.passages.at("middle"):
        middle = (first + question + 1) // 2
        insert(weaker_passages, middle, first_offset if middle == first else 0)
    insert(prompt.trailing, question, 0)

    for index in prompt.interrupted:
        end_of_turn = len(turns[index].items)
        insertions[index].insert(0, (end_of_turn, Piece("filler", prompt.no_reply_filler)))
    return insertions


def _ordinary_layout(turn: Turn) -> Layout:
    """Returns the layout of an answered turn whose roles alternate, or an empty list for any other turn.

    The layout is kept with the turn, because a history has thousands of them.
    """
    roles = [item.message.role for item in turn.items]
    repeats_a_role = any(role == following and role != "tool" for role, following in pairwise(roles))
    if repeats_a_role or roles[0] != "user" or roles[-1] == "user":
        return []
    layout: Layout = [(Piece("queue", item, turn),) for item in turn.items]
    turn.derived[_ordinary_layout] = layout
    return layout


def _turn_pieces(turn: Turn, insertions: Sequence[_Insertion]) -> list[Piece]:
    """Returns a turn's messages with the insertions in their places."""
    pieces: list[Piece] = []
    waiting = list(insertions)
    for offset, item in enumerate(turn.items):
        if waiting and item.message.role != "tool":  # Nothing may come between a call and its results.
            pieces += [piece for place, piece in waiting if place <= offset]
            waiting = [(place, piece) for place, piece in waiting if place > offset]
        pieces.append(Piece("queue", item, turn))
    return pieces + [piece for _, piece in waiting]


def _placed_by_turn(messages: Iterable[PlacedMessage], turn_count: int) -> Iterator[tuple[int, PlacedMessage]]:
    """Yields each placed message that stands among the turns, with the index of its turn."""
    for placed in messages:
        if placed.turns_back is None:
            continue
        if placed.turns_back < turn_count:
            yield turn_count - 1 - placed.turns_back, placed
        else:
            # Its turn has left. It moves to the oldest one: before the question if it stood there, or else after it.
            yield 0, placed._replace(offset=min(placed.offset, 1))


def _start_of_reading(turns: Sequence[Turn]) -> tuple[int, int]:
    """Returns where the model starts to read the history, as a turn's index and an offset in that turn.

    That is the very start, unless a reply holds a provider's compaction block, which hides everything before it.
    """
    start = (0, 0)
    for index, turn in enumerate(turns):
        if not turn.has_provider_blocks:
            continue
        for offset, item in enumerate(turn.items, 1):
            if _is_compaction(item.message):
                next_turn_follows = offset == len(turn.items) and index + 1 < len(turns)
                start = (index + 1, 0) if next_turn_follows else (index, offset)
    return start


def _is_compaction(message: Message) -> bool:
    return any(isinstance(part, Opaque) and part.kind == "compaction" for part in message.parts)


def _section_pieces(sections: Iterable[Section]) -> list[Piece]:
    return [Piece(section.region, section) for section in sections]


def _one_run_each(pieces: Iterable[Piece]) -> list[Layout]:
    return [[(piece,)] for piece in pieces]


# Merging


def _should_merge(first: Piece, second: Piece, order: RoleOrder) -> bool:
    """Says whether two neighbouring pieces become one message."""
    role = second.part.message.role
    if role != first.part.message.role or role in ("tool", "system"):
        return False
    if isinstance(first.part, Section) or order is RoleOrder.ALTERNATING:
        return True
    if order is RoleOrder.AS_GIVEN or isinstance(second.part, Section):
        return False
    # Messages that one call stored have the same time. The app sent those side by side itself.
    return first.region == second.region == "queue" and first.part.at != second.part.at


def _merged(pieces: Sequence[Piece]) -> Message:
    """Returns one message of several pieces.

    The head of a prompt stays the same from turn to turn, so a message that begins with a section is kept with it.
    """
    first = pieces[0].part
    cache = first.derived if isinstance(first, Section) else {}
    messages = [piece.part.message for piece in pieces]
    known: tuple[list[Message], Message] | None = cache.get(_merged)
    if known and known[0] == messages:
        return known[1]
    merged = reduce(Message.merged, _with_speakers([piece.part for piece in pieces]))
    cache[_merged] = messages, merged
    return merged


def _with_speakers(parts: Sequence[CountedMessage | Section]) -> list[Message]:
    """Returns the messages to merge. If several users wrote them, each begins with its speaker's name."""
    by_users = [part.message for part in parts if isinstance(part, CountedMessage) and part.message.role == "user"]
    speakers = {name_of(message) or "user" for message in by_users}
    if len(speakers) < 2:
        return [part.message for part in parts]
    return [part.message if isinstance(part, Section) else _labelled(part.message, speakers) for part in parts]


def _labelled(message: Message, speakers: Iterable[str]) -> Message:
    """Returns the message with "name:" at the start of its text, in place of its `name` field."""
    label = f"{name_of(message) or 'user'}:"
    message = Message.parse({key: value for key, value in message.data.items() if key != "name"})

    # A line of the message that begins like a label is indented, so that no one can speak in another's name.
    any_speaker = "|".join(map(re.escape, speakers))
    line_breaks = list(re.finditer(f"\n(?=(?:{any_speaker}):)", message.text))
    for line_break in reversed(line_breaks):
        message = message.spliced(line_break.start(), line_break.end(), "\n  ")

    if message.parts and not isinstance(message.parts[0], Text):
        return Message.of("user", label).merged(message)
    return message.spliced(0, 0, f"{label} ")
