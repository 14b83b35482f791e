"""Builds the request that a model gets, for every framework. `build_request` takes these steps:

1. Assemble a `Prompt`, either from memory or from the app's own messages.
2. Consolidate it, and fit it to the limit.
3. Render it as messages.
4. Apply the provider's rules.
5. Convert the messages to the framework's own, and tag the last one so that a later plugin can recognise them.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from unlost.consolidation.applying import ConsolidationOptions, consolidate_prompt
from unlost.errors import BudgetError
from unlost.messages.message import Message
from unlost.prompt.fitting import NO_ROOM, FitOptions, fit
from unlost.prompt.framing import apply_frame
from unlost.prompt.parts import CountedMessage
from unlost.prompt.prompt import Change, Prompt, RoleOrder
from unlost.prompt.recounting import recounted
from unlost.prompt.rendering import Layout, layout_of, render
from unlost.prompt.turns import one_system, starts_turn
from unlost.providers.anthropic import with_opening_thinking
from unlost.providers.calibration import TokenCalibration
from unlost.providers.rules import adapt, count_as_stored
from unlost.providers.target import Target
from unlost.request.formats import MessageFormat
from unlost.request.pending import AppRequest, PendingRequest
from unlost.request.reading import RequestReader
from unlost.request.recording import record_built
from unlost.request.tags import find_tag
from unlost.tokens import TokenCounter, counter_for
from unlost.tokens.budget import Budget, largest_result
from unlost.tokens.counter import FULL_PRICE, counts_alike, tool_tokens, with_prices

T = TypeVar("T")
"""A framework's message class."""

_ADDITIONS = ("restated", "rewritten", "pinned")


@dataclass(eq=False)
class BuiltRequest(Generic[T]):
    """What `build_request` returns."""

    messages: list[T]
    """The messages to send. One that did not change is the app's own object, or a shallow copy of it."""
    pending: PendingRequest
    changed: bool
    """Whether the messages differ from those that were given."""
    is_new: bool = True
    """False if an earlier plugin's request was passed on without being built again."""


class _FittedPrompt(NamedTuple):
    prompt: Prompt
    changes: list[Change]
    consolidated: bool
    added_tokens: int
    """The tokens that were added to the assembled prompt before anything gave way."""


def build_request(
    messages: Sequence[T], format: MessageFormat[T], request: AppRequest, earlier: PendingRequest | None = None
) -> BuiltRequest[T]:
    """Returns the request to send in place of `messages`. If they fit, it is those messages and what the plugins add.

    Args:
        messages: The app's messages, in its framework's own class.
        format: Converts that class to the core's and back.
        request: What else the adapter knows of the request.
        earlier: The request that an earlier plugin built, if `messages` come from one. By default it is found by the
            tag on the messages.
    """
    reader = RequestReader(messages, format)
    earlier = earlier or find_tag(messages, format)
    if earlier:
        request = _with_earlier_memory(request, earlier, reader)
        has_same_frame = request.frame is not None and request.frame == earlier.request.frame
        if has_same_frame and earlier.serves(request):
            request.attempts.begin(earlier)
            return BuiltRequest(list(messages), earlier, changed=False, is_new=False)

    # A request with a frame is assembled afresh by memory. Any other still holds what an earlier plugin restated.
    is_restated = request.frame is None and earlier is not None and _is_restated(reader.all(), earlier)

    calibration = request.memory.calibration if request.memory else TokenCalibration()
    try:
        fitted = _assemble_and_fit(request, reader, earlier, calibration, is_restated)
    except BudgetError:
        if not _is_limit_estimated(request, calibration):
            raise
        # The estimate may be wrong, so only the app's own limits apply, and the model is left to refuse the request.
        if request.memory is None:
            request = replace(request, target=replace(request.target, window=None))
        fitted = _assemble_and_fit(request, reader, earlier, TokenCalibration(), is_restated)

    if fitted.changes or request.own_budget or request.memory:
        layout = layout_of(fitted.prompt)
        rendered = render(layout)
    else:  # No plugin had anything to do, so the request goes as it came, without repairs.
        layout = None
        rendered = reader.all()

    adapted = adapt(
        fitted.prompt,
        layout,
        rendered,
        tools=request.tools,
        target=_target_of(request),
        calibration=calibration,
        omissions=request.attempts.omissions,
        untouched=_count_untouched(request, reader, fitted.prompt, layout, rendered),
    )
    pending = PendingRequest(
        request,
        fitted.prompt,
        layout,
        adapted,
        changes=tuple(fitted.changes),
        consolidated=fitted.consolidated or is_restated,
        attempt=request.attempts.retries,
    )
    request.attempts.begin(pending)
    record_built(pending, earlier)

    converted = reader.in_format(pending.messages)
    changed = len(converted) != len(messages) or not all(map(operator.is_, converted, messages))
    if converted:
        converted[-1] = format.tagged(converted[-1], pending)
    return BuiltRequest(converted, pending, changed=changed)


def _with_earlier_memory(request: AppRequest, earlier: PendingRequest, reader: RequestReader[T]) -> AppRequest:
    """Returns the request with the memory of the earlier one, if that had any.

    If memory's messages have arrived intact, the request also gets a frame, so that memory assembles it again.
    """
    previous = earlier.request
    if previous.memory is None:
        return request
    request = request.after(previous)
    if earlier.adapted.moved_automatic_mark and request.target.automatic is None:
        # The automatic cache mark is missing only because the earlier plugin took it off.
        request = replace(request, target=previous.target)
    if previous.frame is None:
        return request
    added = reader.frame_around(earlier)
    if added is None:
        return request
    if earlier.prompt.system and added.system and added.system.parts == earlier.messages[0].parts:
        # This is the system message that memory built, so the app's own is the one that memory was given.
        added = replace(added, system=previous.frame.system)
    return replace(request, frame=previous.frame.within(added))


def _is_restated(messages: Sequence[Message], earlier: PendingRequest) -> bool:
    """Says whether the earlier request was consolidated, and the conversation has not gone on from it since."""
    if not earlier.consolidated:
        return False
    questions = [message.text for message in messages if starts_turn(message)]
    if not questions:
        return False
    restated = next(message.text for message in reversed(earlier.messages) if starts_turn(message))
    # The conversation has gone on only if the restated question now stands before another one.
    return restated in questions[-1] or restated not in questions


def _is_limit_estimated(request: AppRequest, calibration: TokenCalibration) -> bool:
    """Says whether the limit comes from what the model has declared or shown, rather than from the app."""
    if request.memory:
        return calibration.ratio > 1 or calibration.ceiling is not None
    return request.own_budget is None and request.target.window is not None


def _assemble_and_fit(
    request: AppRequest,
    reader: RequestReader[T],
    earlier: PendingRequest | None,
    calibration: TokenCalibration,
    is_restated: bool,
) -> _FittedPrompt:
    limit = _token_limit(request, calibration)
    if request.memory is None or request.frame is None:
        prompt = _prompt_of_messages(request, reader, earlier, limit, calibration)
        return _consolidate_and_fit(prompt, request, limit, is_restated=is_restated)

    prompt = request.memory.assemble(request, request.frame, limit, calibration, 0)
    fitted = _consolidate_and_fit(prompt, request, limit)
    if fitted.added_tokens > 0 and NO_ROOM in fitted.prompt.left_out.values():
        # The added text has pushed out turns that no summary covers, so memory has to make that room itself.
        prompt = request.memory.assemble(request, request.frame, limit, calibration, fitted.added_tokens)
        fitted = _consolidate_and_fit(prompt, request, limit)
    return fitted


def _token_limit(request: AppRequest, calibration: TokenCalibration) -> int | None:
    """Returns the smallest of the limits on the whole request, by unlost's count. None means that there is no limit."""
    stated: list[int | None] = []  # These are in the model's tokens.
    if request.own_budget:
        stated.append(request.own_budget.max_tokens)
    if request.memory:
        stated.append(request.memory.window_for(request))
    elif request.own_budget is None:
        stated.append(request.target.window)

    limits = [calibration.limit(size) for size in stated if size]
    limits += [after_refusal for after_refusal in (calibration.ceiling, request.attempts.limit) if after_refusal]
    return min(limits, default=None)


def _prompt_of_messages(
    request: AppRequest,
    reader: RequestReader[T],
    earlier: PendingRequest | None,
    limit: int | None,
    calibration: TokenCalibration,
) -> Prompt:
    """Returns the app's messages as a prompt, with no history from memory."""
    policies = request.consolidators
    prices = FULL_PRICE if request.attempts.overflow else calibration.prices
    counter = with_prices(_counter_of(request), prices)
    needs_counts = limit is not None or any(policy.replaces_turns for policy in policies)
    examples = max([request.examples, *(policy.examples for policy in policies)])
    frame = reader.frame_of_all(examples)

    system = None
    system_message = _with_memory_instructions(frame.system, earlier)
    if system_message:
        tokens = counter.message(system_message) if needs_counts else 0
        system = CountedMessage(seq=0, at=0, message=system_message, tokens=tokens)

    prompt = Prompt(
        counter,
        system=system,
        outside={"tools": tool_tokens(counter, request.tools), "framing": counter.prompt(())},
        limit=limit,
        role_order=RoleOrder.ALTERNATING if request.target.alternates else RoleOrder.AS_GIVEN,
    )
    if earlier and earlier.owed_passages.texts:
        prompt = replace(prompt, passages=earlier.owed_passages.recounted(counter))
    return apply_frame(prompt, frame, request.question, counting=needs_counts)


def _budget_of(request: AppRequest) -> Budget | None:
    if request.own_budget or request.memory is None:
        return request.own_budget
    return request.memory.budget


def _counter_of(request: AppRequest) -> TokenCounter:
    if budget := _budget_of(request):
        return budget.counter
    if request.consolidators:
        return request.consolidators[0].counter
    return counter_for(None)


def _with_memory_instructions(system: Message | None, earlier: PendingRequest | None) -> Message | None:
    """Puts memory's instructions back into the system message, if the app has replaced the one that held them."""
    if earlier is None or earlier.prompt.memory is None or earlier.prompt.system is None:
        return system
    earlier_text = earlier.prompt.system.message.text
    held = [instruction for instruction in earlier.prompt.memory.instructions if instruction.text in earlier_text]
    lost = [instruction for instruction in held if system is None or instruction.text not in system.text]
    return one_system([system, *lost]) if lost else system


def _consolidate_and_fit(
    prompt: Prompt, request: AppRequest, limit: int | None, *, is_restated: bool = False
) -> _FittedPrompt:
    assembled_tokens = prompt.tokens
    if request.own_budget and not counts_alike(request.own_budget.counter, prompt.counter):
        prompt = recounted(prompt, request.own_budget.counter)
    if not request.history_only:
        prompt = with_opening_thinking(prompt, request.target.model)
    added_tokens = prompt.tokens - assembled_tokens

    budget = _budget_of(request)
    max_tokens = prompt.limit or 0
    fit_options = FitOptions(
        largest_result=max(max_tokens // 2, largest_result(budget, max_tokens)),
        batch=1 if prompt.memory else max(1, max_tokens // 4),  # Memory evicts in batches by itself.
        passages_in_system=request.passages_in_system and limit is not None and not request.history_only,
    )
    # A limit that is only the model's declared window is no reason to restate more than with no limit at all.
    has_chosen_limit = budget or request.memory or request.attempts.limit
    consolidation = ConsolidationOptions(
        policies=() if request.history_only else request.consolidators,
        fit_options=fit_options,
        budget=budget,
        limit=prompt.limit if has_chosen_limit else None,
        rewrites=request.attempts.rewrites,
        only_pins=is_restated,
    )
    prompt, changes, consolidated = consolidate_prompt(prompt, consolidation)
    added_tokens += sum(change.tokens for change in changes if change.action in _ADDITIONS)

    prompt, removals = fit(prompt, fit_options)
    return _FittedPrompt(prompt, [*changes, *removals], consolidated, added_tokens)


def _target_of(request: AppRequest) -> Target:
    """Returns the model to adapt to. A mere history gets no cache marks, since only a whole request shows where."""
    if request.history_only and request.target.breakpoints:
        return replace(request.target, breakpoints=None)
    return request.target


def _count_untouched(
    request: AppRequest, reader: RequestReader[T], prompt: Prompt, layout: Layout | None, rendered: Sequence[Message]
) -> int:
    """Returns how many leading messages are as the app would have sent them without unlost."""
    if request.frame:
        return count_as_stored(prompt, layout or [])
    given = reader.all()
    for index, (original, message) in enumerate(zip(given, rendered, strict=False)):
        if message is not original:
            return index
    return min(len(given), len(rendered))
