"""Applies the providers' rules to a finished request. Each message keeps its position."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import Layout
from unlost.providers import anthropic, caching, openai
from unlost.providers.calibration import TokenCalibration
from unlost.providers.citations import without_dangling_citations
from unlost.providers.prefixes import Prefixes
from unlost.providers.target import Target


class Omissions(NamedTuple):
    """What the provider has just refused, and so is left off."""

    thinking: bool = False
    marks: bool = False


class Adapted(NamedTuple):
    messages: list[Message]
    has_our_marks: bool
    moved_automatic_mark: bool
    """Whether our cache breakpoints take the place of the request's automatic one, which the adapter takes off."""
    head: bytes | None
    """The digest of the tools and the system message, if the provider caches at breakpoints."""
    stamp: Callable[[], str] | None


def adapt(
    prompt: Prompt,
    layout: Layout | None,
    rendered: Sequence[Message],
    *,
    tools: Sequence[Mapping[str, Any]],
    target: Target,
    calibration: TokenCalibration,
    omissions: Omissions,
    untouched: int,
) -> Adapted:
    """
    Args:
        layout: None if `rendered` are the app's messages as they came.
        untouched: how many leading messages are as the app would have sent them without unlost.
    """
    prefixes = Prefixes(rendered, tools)
    messages, last_signature = list(rendered), ""
    binds = calibration.binds_thinking or omissions.thinking or anthropic.binds_thinking(target.model)
    is_rich = any(turn.rich for turn in (*prompt.examples, *prompt.turns))
    if omissions.thinking:
        messages = [anthropic.without_thinking(one) if anthropic.signature(one) else one for one in messages]
    elif is_rich and binds is not False:
        # An older model needs the thinking of its running turn.
        running = len(prompt.shown[-1].items) if prompt.shown and not binds else 0
        needed = len(messages) - running
        messages, last_signature = anthropic.with_valid_thinking(messages, prefixes, target, untouched, needed)

    is_ours = prompt.memory is not None or untouched < len(messages)
    has_marks = moved = False
    if layout is not None and is_ours:
        if is_rich and untouched < len(messages):
            messages = without_dangling_citations(messages)
        cut = _cut_replies(layout) if is_rich or target.keeps_history else set()
        for position in cut:
            messages[position] = openai.unlinked(messages[position], target)
        if target.keeps_history:
            messages = openai.continued(messages, cut, prefixes, target, untouched)
        if target.breakpoints:
            # Nothing after a system message that changes with each request is ever read.
            is_steady = calibration.head in (None, prefixes.head)
            may_mark = is_steady and not (omissions.marks or calibration.refuses_marks)
            messages, has_marks, moved = _with_cache_marks(messages, prompt, layout, target, may_mark)

    def stamp() -> str:
        return f"{prefixes.before(len(rendered))}:{last_signature}"

    head = prefixes.head if target.breakpoints else None
    return Adapted(messages, has_marks, moved, head, stamp if binds is not False or target.keeps_history else None)


def left_as_stored(prompt: Prompt, layout: Layout) -> int:
    """How many leading messages of memory's prompt are the conversation's own, as they have always been sent."""
    memory = prompt.memory
    if memory is None or memory.adds_system_text or prompt.leading:
        return 0
    if prompt.left_out or memory.turn > len(prompt.turns):
        return 0
    for position, pieces in enumerate(layout):
        region, part, turn = pieces[0]
        is_own = len(pieces) == 1 and isinstance(part, CountedMessage) and not part.trim and region != "filler"
        if not is_own or (turn and turn.edited):
            return position
    return len(layout)


def _cut_replies(layout: Layout) -> set[int]:
    """The positions of the replies that are no longer as the model gave them."""
    return {
        position
        for position, (first, *merged) in enumerate(layout)
        if isinstance(first.part, CountedMessage)
        and first.part.message.role == "assistant"
        and (first.part.trim or merged)
    }


def _with_cache_marks(
    messages: list[Message], prompt: Prompt, layout: Layout, target: Target, may_mark: bool
) -> tuple[list[Message], bool, bool]:
    """The messages, whether any has a mark of ours, and whether those replace the automatic one."""
    assert target.breakpoints is not None
    is_wanted = target.automatic is not None
    if prompt.memory:
        is_wanted = prompt.memory.caches and (is_wanted or not caching.is_slow(prompt))
    ends = []
    if is_wanted and may_mark:
        ends = caching.stable_ends(prompt, layout, looks_back=target.breakpoints.looks_back)
    moved = bool(ends) and target.movable and caching.ends_in_flux(prompt)
    if moved:
        target = replace(target, automatic=None, lifetime=target.automatic or "")
    marked = caching.with_breakpoints(messages, ends, target)
    has_marks = bool(ends) and any(new is not old for new, old in zip(marked, messages, strict=True))
    return marked, has_marks, moved
