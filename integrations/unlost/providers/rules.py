"""Applies the providers' rules to a finished request. Each message keeps its position."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from unlost.content import Media
from unlost.messages import Message
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import render
from unlost.providers import anthropic, caching, openai
from unlost.providers.learning import Learned, Receipt
from unlost.providers.prefixes import Prefixes
from unlost.providers.target import UNKNOWN, Target


class Adapted(NamedTuple):
    messages: list[Message]
    receipt: Receipt
    moved: bool
    """Whether our breakpoints take the place of the automatic one."""


def adapted(
    prompt: Prompt,
    rendered: Sequence[Message],
    tools: Sequence[Mapping[str, Any]],
    target: Target,
    learned: Learned,
    untouched: Callable[[], int],
) -> Adapted:
    """`untouched` is how many leading messages are as the app would have sent them without unlost."""
    prefixes, messages, last = Prefixes(rendered, tools), list(rendered), ""
    binds = learned.binds or anthropic.binds_thinking(target.model)
    rich = prompt.totals.rich or any(turn.rich for turn in prompt.examples)
    if learned.refused_thinking:
        messages = [anthropic.without_thinking(one) if anthropic.signature(one) else one for one in messages]
    elif rich and binds is not False:
        # An older model needs the thinking of its running turn.
        needed = len(messages) - (len(prompt.shown[-1].messages) if prompt.shown and not binds else 0)
        messages, last = anthropic.with_valid_thinking(messages, prefixes, target, untouched(), needed)

    moved, ours = False, prompt.origin is not None or untouched() < len(messages)
    if ours and target.keeps_history:
        messages = openai.continued(messages, prompt, prefixes, target)
    elif ours and rich:
        messages = [openai.paired(message, target) for message in messages]
    if ours and (style := target.breakpoints):
        asked = target.automatic is not None
        if prompt.origin:
            asked = prompt.origin.caches and (asked or not caching.is_slow(prompt))
        # Nothing after a system message that changes with each request is ever read.
        steady = learned.head in (None, prefixes.head)
        ends = caching.stable_ends(prompt, len(messages), looks_back=style.looks_back) if asked and steady else []
        if moved := bool(ends) and target.movable and caching.ends_in_flux(prompt):
            target = replace(target, automatic=None, lifetime=target.automatic or "")
        messages = caching.with_breakpoints(messages, ends, target)

    def stamp() -> str:
        return f"{prefixes.before(len(rendered))}:{last}"

    head, stamps = prefixes.head if target.breakpoints else None, binds is not False or target.keeps_history
    tokens = _tokens(prompt, zip(rendered, messages, strict=True) if rich else ())
    receipt = Receipt(
        learned, target.model, tokens, prompt.limit, head, stamp if stamps else None, target.keeps_history
    )
    media = (isinstance(part, Media) for one in messages for part in one.parts)
    receipt.guessed = target.undercounts or (learned.ratio > 1 and any(media))
    return Adapted(messages, receipt, moved)


def for_any_model(prompt: Prompt, target: Target = UNKNOWN) -> list[Message]:
    """Memory's prompt, rendered for a caller whose model unlost never sees."""
    rendered = render(prompt)
    if not (prompt.totals.rich or prompt.examples or target.keeps_history or target.breakpoints):
        return rendered
    return adapted(prompt, rendered, (), target, Learned(), lambda: left_as_stored(prompt)).messages


def left_as_stored(prompt: Prompt) -> int:
    """How many leading messages of memory's prompt are the conversation's own, as they have always been sent."""
    origin = prompt.origin
    if origin is None or origin.instructions or prompt.leading or prompt.left_out or origin.turn > len(prompt.turns):
        return 0
    count = int(bool(prompt.system)) + sum(len(turn.messages) for turn in prompt.examples)
    for turn in prompt.turns:
        if not turn.stored or any(item.trim for item in turn.rest) or (turn is prompt.turns[-1] and prompt.trailing):
            break
        count += len(turn.messages)
    return count


def _tokens(prompt: Prompt, edits: Iterable[tuple[Message, Message]]) -> int | None:
    if prompt.limit is None:
        return None
    count = prompt.counter.message
    thinned = ((was, now) for was, now in edits if len(now.parts) < len(was.parts))
    return prompt.tokens - sum(_saving(was, now, count) for was, now in thinned)


def _saving(was: Message, now: Message, count: Any) -> int:
    if (known := was.derived.get(count)) is None:
        known = was.derived[count] = count(was) - count(now)
    return int(known)
