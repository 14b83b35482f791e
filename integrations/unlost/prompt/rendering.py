"""Turns a prompt into messages."""

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from unlost.messages import Message
from unlost.prompt.parts import Item, Section, Turn
from unlost.prompt.prompt import Prompt


class Piece(NamedTuple):
    """A stretch of the prompt. Neighbouring pieces of one role become one message."""

    position: int
    """The index of that message."""
    region: str
    part: Item | Section
    turn: Turn | None = None


def render(prompt: Prompt) -> list[Message]:
    """A message that nothing has changed is the same object in every prompt."""
    messages: list[Message] = []
    role = ""
    for _, parts in _in_order(prompt):
        for added in _runs(parts) if parts else ():
            if added[0].role == role != "tool":
                messages[-1:] = [_merged(messages[-1], added[0]), *added[1:]]
            else:
                messages += added
            role = added[-1].role
    return messages


def pieces(prompt: Prompt) -> Iterator[Piece]:
    """What each message of `render` is made of."""
    position, last = -1, ""
    for region, parts in _in_order(prompt):
        for part in parts:
            turn = part if isinstance(part, Turn) else None
            for one in part.items if isinstance(part, Turn) else [part]:
                role = "user" if isinstance(one, Section) else one.message.role
                position, last = position + (role != last or role == "tool"), role
                yield Piece(position, one.region if isinstance(one, Section) else region, one, turn)


def _in_order(prompt: Prompt) -> list[tuple[str, Sequence[Item | Section | Turn]]]:
    turns = prompt.shown
    place = max(0, len(turns) - 1)  # Unanswered questions join the last one, and the sections go before them all.
    while place and not turns[place - 1].rest:
        place -= 1
    earlier, start = list[tuple[str, Sequence[Item | Section | Turn]]](), 0
    for index in prompt.interrupted:
        earlier += [("queue", turns[start : index + 1]), ("filler", [prompt.bridge])]
        start = index + 1
    return [
        ("system", [prompt.system] if prompt.system else ()),
        ("filler", [opening] if (opening := prompt.opening) else ()),
        ("examples", prompt.examples),
        ("", prompt.leading),
        *earlier,
        ("queue", turns[start:place]),
        ("", prompt.trailing),
        ("queue", turns[place:]),
        ("filler", [closing] if (closing := prompt.closing) else ()),
    ]


def _runs(parts: Sequence[Any]) -> list[Sequence[Message]]:
    """Runs of messages, which may merge only at their ends. A long queue is usually one."""
    if isinstance(parts[0], Turn):
        runs = list(map(attrgetter("messages"), parts))
        apart = all(map(attrgetter("answered"), parts[:-1]))  # Each turn but a first begins with the user.
        return [list(chain.from_iterable(runs))] if apart else runs
    return [[part.message] for part in parts]


def _merged(first: Message, later: Message) -> Message:
    """The head of a prompt stays the same object for as long as its sections do."""
    known: tuple[Message, Message] | None = first.derived.get(_merged)
    if known is None or known[0] is not later:
        known = first.derived[_merged] = later, first.merged(later)
    return known[1]
