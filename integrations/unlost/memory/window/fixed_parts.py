"""The parts of a prompt that do not depend on the history: instructions, blocks, a handoff, tools and the question."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from unlost.memory import sections
from unlost.memory.options import Options
from unlost.memory.services import Services
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import Anchor, Block, State
from unlost.memory.tool_specs import NAMES
from unlost.memory.window.inputs import Inputs
from unlost.memory.window.reasoning import frozen_while_reasoning
from unlost.memory.window.sources import Sources
from unlost.memory.working.blocks import visible_blocks
from unlost.messages.content import Opaque
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Section, Turn, total_tokens
from unlost.prompt.prompt import MemoryInfo, Prompt
from unlost.prompt.trimming import Trimmer
from unlost.prompt.turns import one_system
from unlost.tokens.counter import tool_tokens

_TAKE_EFFECT_IN_PLACE = {"tool_addition", "tool_removal", "additional_tools", "configuration_update"}
"""A provider's blocks that make a system message an event in the conversation, and no standing instruction."""


class FixedParts(NamedTuple):
    """What every draft of one prompt has in common."""

    prompt: Prompt
    """The prompt with no turns in it."""
    tokens: int
    """The size of that prompt."""
    overhead: int
    """What the system text and the tools take of it. The rest is the blocks and the handoff."""
    sources: Sources
    incoming: tuple[Turn, ...]
    """The question, if it is not stored yet."""
    has_memory_tools: bool
    trimmer: Trimmer
    """Cuts messages, with a marker that suits the tools that the model has."""


class _OpeningInputs(NamedTuple):
    """All that an `_Opening` is made from. It seldom changes, so one opening serves many prompts."""

    app_system: Message | None
    app_system_texts: Sequence[str]
    stored_instructions: Sequence[Message]
    has_memory_tools: bool
    inline_system: bool
    blocks: Mapping[str, Block]
    shared_labels: frozenset[str]
    anchor: Anchor | None


class _Opening(NamedTuple):
    system: CountedMessage | None
    head: tuple[Section, ...]
    instructions: tuple[Message, ...]
    """Memory's own part of the system text."""
    sources: Sources


def fixed_parts(services: Services, journal: Journal, state: State, inputs: Inputs) -> FixedParts:
    options, cache = journal.options, journal.cache
    has_memory_tools = any(_tool_name(tool) in NAMES for tool in inputs.tools)
    hint = options.wording.read_more if has_memory_tools else options.wording.see_message
    trimmer = Trimmer(inputs.counter, hint)
    incoming = _incoming_turn(inputs)

    blocks, shared_labels = frozen_while_reasoning(
        cache, "blocks", state, lambda: visible_blocks(journal, state), is_new_turn=bool(incoming)
    )
    made_from = _OpeningInputs(
        app_system=inputs.system,
        app_system_texts=inputs.given_instructions,
        stored_instructions=state.instructions,
        has_memory_tools=has_memory_tools,
        inline_system=inputs.inline_system,
        blocks=blocks,
        shared_labels=shared_labels,
        anchor=state.anchor,
    )
    opening = cache.reuse("opening", made_from, lambda: _opening(made_from, options))

    memory = MemoryInfo(
        conversation=journal.name,
        user=(state.tape or journal).owner,
        turn=state.turns + len(incoming),
        hint=trimmer.hint,
        instructions=opening.instructions,
        adds_system_text=bool(options.system) or has_memory_tools,
        caches=options.cache_breakpoints,
        related=services.vectors.related if services.vectors else None,
    )
    tools = tool_tokens(options.counter, inputs.tools)
    prompt = Prompt(
        inputs.counter,
        system=opening.system,
        head=opening.head,
        outside={"tools": tools, "reserved": inputs.reserve, "framing": options.framing},
        limit=inputs.max_tokens,
        role_order=inputs.role_order,
        memory=memory,
    )
    tokens = prompt.tokens
    overhead = tokens - total_tokens(section for section in prompt.head if section.region != "system")
    return FixedParts(prompt, tokens, overhead, opening.sources, incoming, has_memory_tools, trimmer)


def _incoming_turn(inputs: Inputs) -> tuple[Turn, ...]:
    if inputs.query is None:
        return ()
    question = Message.of("user", inputs.query)
    if inputs.speaker:
        question = question.replace(name=inputs.speaker)
    return (Turn(CountedMessage.of(question, inputs.counter)),)


def _opening(given: _OpeningInputs, options: Options) -> _Opening:
    wording = options.wording
    configured = Message.of("system", options.system or "")
    stored = [message for message in given.stored_instructions if not _is_an_event(message)]
    guide = Message.of("system", wording.guide if given.has_memory_tools else "")
    instructions = []
    for message in (configured, *stored, guide):
        app_has_it = any(message.text in text for text in given.app_system_texts)
        if message.text and not app_has_it:
            instructions.append(message)

    system = one_system([given.app_system, *instructions]) if instructions else given.app_system
    inline = system if given.inline_system else None
    head = (
        sections.instructions_section(inline),
        sections.blocks_section(given.blocks, wording),
        sections.handoff_section(given.anchor, wording),
    )
    return _Opening(
        system=CountedMessage.of(system, options.counter) if system and not inline else None,
        head=tuple(sections.counted(section, options) for section in head if section),
        instructions=tuple(instructions),
        sources=Sources(inline, given.blocks, given.shared_labels, given.anchor),
    )


def _tool_name(schema: Mapping[str, Any]) -> str:
    function = schema.get("function")
    definition = function if isinstance(function, Mapping) else schema
    return str(definition.get("name"))


def _is_an_event(message: Message) -> bool:
    return any(isinstance(part, Opaque) and part.kind in _TAKE_EFFECT_IN_PLACE for part in message.parts)
