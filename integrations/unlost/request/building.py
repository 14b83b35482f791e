"""Builds a request once, for every framework: assemble, consolidate, fit, render, and apply the provider's rules."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import is_
from typing import Generic, NamedTuple, TypeVar

from unlost.consolidation.applying import Consolidation, consolidate_prompt
from unlost.errors import BudgetError
from unlost.messages.message import Message
from unlost.prompt.fitting import NO_ROOM, FitOptions, fit, recounted
from unlost.prompt.framing import apply_frame, narrowed
from unlost.prompt.parts import CountedMessage
from unlost.prompt.prompt import Change, Prompt, RoleOrder
from unlost.prompt.rendering import Layout, layout_of, render
from unlost.prompt.turns import one_system, starts_turn
from unlost.providers.anthropic import with_opening_thinking
from unlost.providers.calibration import TokenCalibration
from unlost.providers.rules import adapt, left_as_stored
from unlost.providers.target import Target
from unlost.request.formats import MessageFormat, find_tag
from unlost.request.pending import AppRequest, PendingRequest
from unlost.request.receiving import Receiver
from unlost.tokens import TokenCounter, counter_for
from unlost.tokens.budget import largest_result
from unlost.tokens.counter import FULL_PRICE, counts_alike, tool_tokens, with_prices

T = TypeVar("T")


@dataclass(eq=False)
class BuiltRequest(Generic[T]):
    """A request in a framework's own messages. One that did not change is the app's own object, or a shallow copy."""

    messages: list[T]
    pending: PendingRequest
    changed: bool
    is_new: bool = True
    """False if an earlier plugin's request was passed on as it was."""


class _Fitted(NamedTuple):
    prompt: Prompt
    changes: list[Change]
    consolidated: bool
    growth: int
    """The tokens that were added to memory's prompt before anything gave way."""


def build_request(
    messages: Sequence[T], format: MessageFormat[T], request: AppRequest, earlier: PendingRequest | None = None
) -> BuiltRequest[T]:
    """The request to send in place of `messages`. While they fit, it is those messages and what the plugins add.

    Args:
        earlier: what an earlier plugin built, if these messages come from it. By default it is found by its tag.
    """
    receiver = Receiver(messages, format)
    earlier = earlier or find_tag(messages, format)
    if earlier:
        request = _continuing(request, earlier, receiver)
        if request.frame and request.frame == earlier.request.frame and earlier.serves(request):
            request.attempts.begin(earlier)
            return BuiltRequest(list(messages), earlier, changed=False, is_new=False)
    # Memory's prompts are rebuilt from the tape. Any other request already holds what was restated in it.
    is_restated = request.frame is None and earlier is not None and _is_restated(receiver.all(), earlier)

    calibration = request.memory.calibration if request.memory else TokenCalibration()
    try:
        fitted = _fitted(request, receiver, earlier, calibration, is_restated)
    except BudgetError:
        if not _is_limit_estimated(request, calibration):
            raise
        request = request if request.memory else replace(request, target=replace(request.target, window=None))
        fitted = _fitted(request, receiver, earlier, TokenCalibration(), is_restated)  # The model is left to refuse.

    # With nothing to do, a request goes as it came, unrepaired.
    layout = layout_of(fitted.prompt) if fitted.changes or request.own_budget or request.memory else None
    rendered = receiver.all() if layout is None else render(layout)
    untouched = _untouched(fitted.prompt, layout, rendered, None if request.frame else receiver.all())
    adapted = adapt(
        fitted.prompt,
        layout,
        rendered,
        tools=request.tools,
        target=_without_marks(request.target) if request.history_only else request.target,
        calibration=calibration,
        omissions=request.attempts.omissions,
        untouched=untouched,
    )

    consolidated = fitted.consolidated or is_restated
    attempts = request.attempts
    pending = PendingRequest(
        request, fitted.prompt, layout, adapted, tuple(fitted.changes), consolidated, attempts.retries
    )
    attempts.begin(pending)
    _record(pending, earlier)
    return _converted(pending, messages, format, receiver)


def record_sent(messages: Sequence[T], format: MessageFormat[T], earlier: PendingRequest) -> None:
    """Tell memory what a model got, where the app has made the request by hand or changed it after the last plugin."""
    memory, frame = earlier.request.memory, earlier.request.frame
    if memory is None or frame is None:
        return
    is_as_built = len(messages) == len(earlier.messages) and find_tag(messages[-1:], format) is earlier
    if is_as_built and not earlier.request.history_only:
        return
    receiver = Receiver(messages, format)
    if (added := receiver.around(earlier)) is None:
        memory.record(narrowed(earlier.prompt, receiver.all()), is_whole_request=not earlier.request.history_only)
    elif earlier.request.history_only:
        words = earlier.prompt.turns[-1].words if earlier.prompt.incoming else None
        prompt = apply_frame(earlier.prompt, added, words)
        system = CountedMessage.of(added.system, prompt.counter) if added.system else None
        memory.record(replace(prompt, system=system), is_whole_request=True)


def _continuing(request: AppRequest, earlier: PendingRequest, receiver: Receiver[T]) -> AppRequest:
    """The request with memory's part in it, if the earlier one had any."""
    before = earlier.request
    if before.memory is None:
        return request
    request = request.after(before)
    if earlier.adapted.moved_automatic_mark and request.target.automatic is None:
        request = replace(request, target=before.target)
    if before.frame is None or (added := receiver.around(earlier)) is None:
        return request
    built_system = earlier.messages[0] if earlier.prompt.system else None
    if built_system and added.system and added.system.parts == built_system.parts:
        added = replace(added, system=before.frame.system)
    return replace(request, frame=before.frame.within(added))


def _is_restated(messages: Sequence[Message], earlier: PendingRequest) -> bool:
    """Whether the earlier request was consolidated, and the conversation has not gone on from it since."""
    if not earlier.consolidated:
        return False
    asked = [message for message in messages if starts_turn(message)]
    restated = [message for message in earlier.messages if starts_turn(message)][-1]
    return bool(asked) and (restated.text in asked[-1].text or all(restated.text != one.text for one in asked))


def _is_limit_estimated(request: AppRequest, calibration: TokenCalibration) -> bool:
    """Whether the limit is lower than any that the app has set, by what the model has shown or declared."""
    if request.memory:
        return calibration.ratio > 1 or calibration.ceiling is not None
    return request.own_budget is None and request.target.window is not None


def _fitted(
    request: AppRequest,
    receiver: Receiver[T],
    earlier: PendingRequest | None,
    calibration: TokenCalibration,
    is_restated: bool,
) -> _Fitted:
    window = _window(request, calibration)
    if request.memory is None or request.frame is None:
        prompt = _plain_prompt(request, receiver, earlier, window, calibration)
        return _finished(prompt, request, window, is_restated=is_restated)

    fitted = _finished(request.memory.assemble(request, request.frame, window, calibration, 0), request, window)
    if fitted.growth > 0 and NO_ROOM in fitted.prompt.left_out.values():
        # What was added has pushed out turns that no summary stands for, so memory has to make that room itself.
        prompt = request.memory.assemble(request, request.frame, window, calibration, fitted.growth)
        fitted = _finished(prompt, request, window)
    return fitted


def _window(request: AppRequest, calibration: TokenCalibration) -> int | None:
    """The limit on the whole request, by unlost's count."""
    sizes = [request.own_budget.max_tokens if request.own_budget else None]
    if request.memory:
        sizes.append(request.memory.window_for(request))
    elif request.own_budget is None:
        sizes.append(request.target.window)
    limits = [calibration.limit(size) for size in sizes if size]
    return min(filter(None, [*limits, calibration.ceiling, request.attempts.limit]), default=None)


def _plain_prompt(
    request: AppRequest,
    receiver: Receiver[T],
    earlier: PendingRequest | None,
    window: int | None,
    calibration: TokenCalibration,
) -> Prompt:
    """The app's messages, as they are."""
    policies = request.consolidators
    counter = with_prices(_counter(request), FULL_PRICE if request.attempts.overflow else calibration.prices)
    counting = window is not None or any(policy.replaces_turns for policy in policies)
    frame = receiver.whole(max([request.examples, *(policy.examples for policy in policies)]))
    system = _with_instructions(frame.system, earlier)
    prompt = Prompt(
        counter,
        system=CountedMessage(0, 0, system, counter.message(system) if counting else 0) if system else None,
        outside={"tools": tool_tokens(counter, request.tools), "framing": counter.prompt(())},
        limit=window,
        role_order=RoleOrder.ALTERNATING if request.target.alternates else RoleOrder.AS_GIVEN,
    )
    if earlier and (owed := earlier.owed_passages).texts:
        prompt = replace(prompt, passages=owed.recounted(counter))
    return apply_frame(prompt, frame, request.question, counting=counting)


def _counter(request: AppRequest) -> TokenCounter:
    if budget := request.own_budget or (request.memory and request.memory.budget):
        return budget.counter
    return request.consolidators[0].counter if request.consolidators else counter_for(None)


def _with_instructions(system: Message | None, earlier: PendingRequest | None) -> Message | None:
    """With memory's instructions again, if the app has replaced the system message that held them."""
    if earlier is None or earlier.prompt.memory is None or earlier.prompt.system is None:
        return system
    held = [one for one in earlier.prompt.memory.instructions if one.text in earlier.prompt.system.message.text]
    lost = [one for one in held if system is None or one.text not in system.text]
    return one_system([system, *lost]) if lost else system


def _finished(prompt: Prompt, request: AppRequest, window: int | None, *, is_restated: bool = False) -> _Fitted:
    """Consolidate the prompt, and make it fit."""
    assembled = prompt.tokens
    if request.own_budget and not counts_alike(request.own_budget.counter, prompt.counter):
        prompt = recounted(prompt, request.own_budget.counter)
    if not request.history_only:
        prompt = with_opening_thinking(prompt, request.target.model)

    budget = request.own_budget or (request.memory.budget if request.memory else None)
    limit = prompt.limit or 0
    rules = FitOptions(
        largest_result=max(limit // 2, largest_result(budget, limit)),
        batch=1 if prompt.memory else max(1, limit // 4),
        passages_in_system=request.passages_in_system and window is not None and not request.history_only,
    )
    # A model's own window is no reason to restate more than without any limit.
    is_sized = budget or request.memory or request.attempts.limit
    settings = Consolidation(
        policies=() if request.history_only else request.consolidators,
        rules=rules,
        budget=budget,
        size=prompt.limit if is_sized else None,
        rewrites=request.attempts.rewrites,
        only_pins=is_restated,
    )
    growth = prompt.tokens - assembled
    prompt, changes, consolidated = consolidate_prompt(prompt, settings)
    growth += sum(change.tokens for change in changes if change.action in ("restated", "rewritten", "pinned"))
    prompt, given_up = fit(prompt, rules)
    return _Fitted(prompt, [*changes, *given_up], consolidated, growth)


def _without_marks(target: Target) -> Target:
    """Where cache marks belong is known only of a whole request."""
    return replace(target, breakpoints=None) if target.breakpoints else target


def _untouched(
    prompt: Prompt, layout: Layout | None, rendered: Sequence[Message], given: Sequence[Message] | None
) -> int:
    """How many leading messages are as the app would have sent them without unlost."""
    if given is None:
        return left_as_stored(prompt, layout or [])
    differing = (index for index, pair in enumerate(zip(given, rendered, strict=False)) if pair[0] is not pair[1])
    return next(differing, min(len(given), len(rendered)))


def _record(pending: PendingRequest, earlier: PendingRequest | None) -> None:
    request = pending.request
    if request.memory and request.frame:
        request.memory.record(pending.prompt, is_whole_request=not request.history_only)
    elif request.memory and earlier and earlier.request.frame:
        arrived = narrowed(earlier.prompt, pending.messages)
        if earlier.owed_passages.texts:
            arrived = replace(arrived, passages=pending.prompt.passages)
        request.memory.record(arrived, is_whole_request=not earlier.request.history_only)


def _converted(
    pending: PendingRequest, given: Sequence[T], format: MessageFormat[T], receiver: Receiver[T]
) -> BuiltRequest[T]:
    messages = receiver.in_format(pending.messages)
    changed = len(messages) != len(given) or not all(map(is_, messages, given))
    if messages:
        messages[-1] = format.tagged(messages[-1], pending)
    return BuiltRequest(messages, pending, changed=changed)
