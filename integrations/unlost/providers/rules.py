"""Applies the providers' rules to a finished request. Each message keeps its position."""

from collections.abc import Callable, Mapping, Sequence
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
    """What the provider has just refused, and the retry therefore leaves off."""

    thinking: bool = False
    marks: bool = False
    """unlost's cache marks."""


class Adapted(NamedTuple):
    """A request after the providers' rules."""

    messages: list[Message]
    has_our_marks: bool
    """Whether unlost has added a cache mark to any message."""
    moved_automatic_mark: bool
    """Whether unlost's cache marks replace the request's automatic one, which the adapter then takes off."""
    head: bytes | None
    """The digest of the tools and the system message, if the provider caches at breakpoints."""
    stamp: Callable[[], str] | None
    """Returns the stamp for the reply to this request. It is None if the provider needs no stamps."""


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
    """Returns the rendered messages in a form that the target accepts, with cache marks if it takes them.

    Args:
        layout: What each message was made of, or None if `rendered` are the app's messages as they came.
        untouched: How many leading messages are as the app would have sent them without unlost.
    """
    prefixes = Prefixes(rendered, tools)
    messages = list(rendered)
    has_provider_blocks = any(turn.has_provider_blocks for turn in (*prompt.examples, *prompt.turns))

    # Claude refuses a thinking block whose prefix has changed. `binds` is None if the model is not known.
    binds = calibration.binds_thinking or omissions.thinking or anthropic.binds_thinking(target.model)
    may_bind = binds is not False
    last_signature = ""
    if omissions.thinking:
        messages = [anthropic.without_thinking(one) if anthropic.signature(one) else one for one in messages]
    elif has_provider_blocks and may_bind:
        needed_from = len(messages)
        if prompt.shown and not binds:  # It may be an older model, which needs the thinking of its running turn.
            needed_from -= len(prompt.shown[-1].items)
        messages, last_signature = anthropic.with_valid_thinking(messages, prefixes, target, untouched, needed_from)

    # The other rules are only for a request that unlost has made or changed.
    is_changed = untouched < len(messages)
    has_marks = moved_mark = False
    if layout is not None and (is_changed or prompt.memory is not None):
        if has_provider_blocks and is_changed:
            messages = without_dangling_citations(messages)

        if has_provider_blocks or target.keeps_history:
            altered = _altered_replies(layout)
            for position in altered:
                messages[position] = openai.unlinked(messages[position], target)
            if target.keeps_history:
                messages = openai.with_valid_continuation(messages, altered, prefixes, target, untouched)

        if target.breakpoints:
            # If the system message changes with each request, nothing after it is ever read from the cache.
            is_head_steady = calibration.head in (None, prefixes.head)
            may_mark = is_head_steady and not (omissions.marks or calibration.refuses_marks)
            messages, has_marks, moved_mark = caching.with_cache_marks(messages, prompt, layout, target, may_mark)

    def stamp() -> str:
        return f"{prefixes.before(len(rendered))}:{last_signature}"

    return Adapted(
        messages,
        has_our_marks=has_marks,
        moved_automatic_mark=moved_mark,
        head=prefixes.head if target.breakpoints else None,
        stamp=stamp if may_bind or target.keeps_history else None,
    )


def count_as_stored(prompt: Prompt, layout: Layout) -> int:
    """Returns how many leading messages of memory's prompt are the conversation's own, as they were always sent."""
    memory = prompt.memory
    if memory is None or memory.adds_system_text or prompt.leading:
        return 0
    has_lost_turns = prompt.left_out or memory.turn > len(prompt.turns)
    if has_lost_turns:
        return 0
    for position, pieces in enumerate(layout):
        region, part, turn = pieces[0]
        is_one_whole_message = len(pieces) == 1 and isinstance(part, CountedMessage) and not part.trim
        if not is_one_whole_message or region == "filler" or (turn and turn.edited):
            return position
    return len(layout)


def _altered_replies(layout: Layout) -> set[int]:
    """Returns the positions of the replies that were cut or merged, and so are no longer as the model gave them."""
    positions = set()
    for position, pieces in enumerate(layout):
        part = pieces[0].part
        if isinstance(part, CountedMessage) and part.message.role == "assistant" and (part.trim or len(pieces) > 1):
            positions.add(position)
    return positions
