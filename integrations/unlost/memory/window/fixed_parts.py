"""The instructions, blocks and handoff that open a prompt. They seldom change, so one value serves many prompts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unlost.memory import sections
from unlost.memory.options import Options
from unlost.memory.tape.state import Anchor, Block
from unlost.memory.window.sources import Sources
from unlost.messages.content import Opaque
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Section
from unlost.prompt.turns import one_system

_TAKE_EFFECT_IN_PLACE = {"tool_addition", "tool_removal", "additional_tools", "configuration_update"}
"""A provider's blocks that make a system message an event in the conversation, and no standing instruction."""


class Basis(NamedTuple):
    """All that an `Opening` is made from."""

    given: Message | None
    """The caller's system message."""
    given_texts: Sequence[str]
    """Of all the caller's system messages."""
    stored: Sequence[Message]
    guided: bool
    inline: bool
    blocks: Mapping[str, Block]
    shared: frozenset[str]
    anchor: Anchor | None


class Opening(NamedTuple):
    system: CountedMessage | None
    head: tuple[Section, ...]
    own: tuple[Message, ...]
    """Memory's own part of the system text."""
    sources: Sources


def opening(basis: Basis, options: Options) -> Opening:
    wording = options.wording
    configured, guide = (Message.of("system", text or "") for text in (options.system, wording.guide * basis.guided))
    stored = [message for message in basis.stored if not _is_an_event(message)]
    instructions = [message for message in (configured, *stored, guide) if message.text]
    own = tuple(one for one in instructions if not any(one.text in text for text in basis.given_texts))
    system = one_system([basis.given, *own]) if own else basis.given
    inline = system if basis.inline else None
    head = (
        sections.instructions_section(inline),
        sections.blocks_section(basis.blocks, wording),
        sections.handoff_section(basis.anchor, wording),
    )
    return Opening(
        CountedMessage.of(system, options.counter) if system and not inline else None,
        tuple(sections.counted(section, options) for section in head if section),
        own,
        Sources(inline, basis.blocks, basis.shared, basis.anchor),
    )


def _is_an_event(message: Message) -> bool:
    return any(isinstance(part, Opaque) and part.kind in _TAKE_EFFECT_IN_PLACE for part in message.parts)
