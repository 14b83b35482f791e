"""The instructions, blocks and handoff that open a prompt. They seldom change, so one value serves many prompts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unlost.memory.options import Options
from unlost.memory.tape.state import Anchor, Block
from unlost.memory.window import sections
from unlost.memory.window.context import Sources
from unlost.messages import Message
from unlost.prompt.parts import Item, Section
from unlost.prompt.roles import one_system
from unlost.providers.in_place import stays_in_place


class Basis(NamedTuple):
    """All that an `Opening` is made from."""

    given: Message | None
    """The caller's system message."""
    stored: Sequence[Message]
    guided: bool
    inline: bool
    blocks: Mapping[str, Block]
    shared: frozenset[str]
    anchor: Anchor | None


class Opening(NamedTuple):
    system: Item | None
    head: tuple[Section, ...]
    own: tuple[Message, ...]
    """Memory's own part of the system text."""
    sources: Sources


def opening(basis: Basis, options: Options) -> Opening:
    wording = options.wording
    configured, guide = (Message.of("system", text or "") for text in (options.system, wording.guide * basis.guided))
    stored = [message for message in basis.stored if not stays_in_place(message)]
    own = tuple(message for message in (configured, *stored, guide) if message.text)
    system = one_system([basis.given, *own])
    inline = system if basis.inline else None
    head = (
        sections.instructions_section(inline),
        sections.blocks_section(basis.blocks, wording),
        sections.handoff_section(basis.anchor, wording),
    )
    return Opening(
        Item.of(system, options.counter) if system and not inline else None,
        tuple(sections.counted(section, options) for section in head if section),
        own,
        Sources(inline, basis.blocks, basis.shared, basis.anchor),
    )
