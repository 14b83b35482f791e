"""Puts cache breakpoints at the places up to which the next request will be the same as this one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise

from unlost.messages.message import Message
from unlost.prompt.parts import UNEDITED, CountedMessage, Turn
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import Layout
from unlost.providers.billing import LEAST_CACHED, LOOK_BACK
from unlost.providers.target import Breakpoints, Target

MOST_BREAKPOINTS = 4

_DEFAULT_LIFETIME = 300 * 10**6  # A cache entry lasts five minutes. Stored times are in microseconds.
_TIMED_TURNS = 3


def with_cache_marks(
    messages: list[Message], prompt: Prompt, layout: Layout, target: Target, may_mark: bool
) -> tuple[list[Message], bool, bool]:
    """Adds unlost's breakpoints, where they will pay off, to a request for a target that takes them.

    Returns:
        The messages, whether any has a mark of unlost's, and whether those marks replace the automatic one.
    """
    assert target.breakpoints is not None
    app_caches = target.automatic is not None
    is_wanted = app_caches
    if prompt.memory:
        is_wanted = prompt.memory.caches and (app_caches or not _turns_are_slow(prompt))
    ends = []
    if is_wanted and may_mark:
        ends = stable_ends(prompt, layout, looks_back=target.breakpoints.looks_back)

    # The automatic mark stands at the request's end, where it is paid for and never read if that end will change.
    replaces_automatic = bool(ends) and target.movable and ends_in_flux(prompt)
    if replaces_automatic:
        target = replace(target, automatic=None, lifetime=target.automatic or "")
    marked = with_breakpoints(messages, ends, target)
    has_marks = bool(ends) and any(new is not old for new, old in zip(marked, messages, strict=True))
    return marked, has_marks, replaces_automatic


def ends_in_flux(prompt: Prompt) -> bool:
    """Says whether the request ends with a question that no later request will repeat as it stands."""
    turn = prompt.turns[-1]
    if turn.rest:
        return False
    has_sections = bool(prompt.trailing or prompt.passages.texts)
    has_app_messages = any(placed.turns_back == 0 for placed in prompt.placed)
    return has_sections or has_app_messages or turn.edits is not UNEDITED


def stable_ends(prompt: Prompt, layout: Layout, *, looks_back: bool = True) -> list[int]:
    """Returns the positions of the messages up to which the request is worth caching, best first.

    Args:
        looks_back: Whether the provider also finds an entry at a place that the request no longer marks.
    """
    if not prompt.turns or prompt.tokens < LEAST_CACHED:
        return []
    current = prompt.turns[-1]
    last = len(layout) - 1
    ends = []

    # The request's end serves the next step or turn. A first question may never have one.
    is_first_question = len(prompt.turns) == 1 and not current.rest
    if not ends_in_flux(prompt) and not is_first_question:
        ends.append(last)

    # The current turn's last cut result stays the same when the results after it are cut.
    if any(map(_is_cut_result, current.rest)):
        cut_results = (at for at, item, turn in _backwards(layout) if turn is current and _is_cut_result(item))
        last_cut = next(cut_results, last)
        if last_cut != last:
            ends.append(last_cut)

    if prompt.passages.at("head"):  # The next turn has other passages, so only this turn's steps share its start.
        return ends

    # The last finished turn stays the same when the current one loses its recalled messages or its tool calls.
    finished = list(islice(_finished_turn_ends(layout, current), 2))
    if finished:
        position, turn = finished[0]
        ends.append(position)
        # The turn before it has an entry already. It is marked again if the provider would not look back that far.
        is_out_of_reach = not looks_back or 2 * len(turn.items) >= LOOK_BACK
        if is_out_of_reach:
            ends += [position for position, _ in finished[1:]]
    return ends


def with_breakpoints(messages: Sequence[Message], ends: Sequence[int], target: Target) -> list[Message]:
    """Marks the messages at `ends`, as far as the app's own breakpoints leave places free."""
    sent = list(messages)
    style = target.breakpoints
    if style is None:
        return sent
    has_automatic = target.automatic is not None
    default_lifetime = target.automatic or target.lifetime

    app_marks: dict[int, Sequence[str]] = {}  # The lifetimes of the app's breakpoints, by their message's position.
    for position, message in enumerate(sent):
        if lifetimes := style.lifetimes(message):
            app_marks[position] = lifetimes
    free = MOST_BREAKPOINTS - target.taken - int(has_automatic) - sum(map(len, app_marks.values()))

    # The app's marks pile up in a stored history. If there are too many, the oldest go.
    for position in list(app_marks):
        if free < 0 and sent[position].role != "system":
            sent[position] = style.unmarked(sent[position])
            free += len(app_marks.pop(position))

    def lifetime_at(position: int) -> str:
        """A longer lifetime must come before a shorter one, so a mark takes that of the app's next mark."""
        later = (lifetimes[0] for at, lifetimes in app_marks.items() if at > position)
        return next(later, default_lifetime)

    taken = set(app_marks)
    if has_automatic:
        taken.add(len(sent) - 1)
    for end in ends:
        found = _marked_near(sent, end, style, lifetime_at(end), taken) if free > 0 else None
        if found:
            position, marked = found
            sent[position] = marked
            taken.add(position)
            free -= 1

    # A spare mark goes on the system message, because it and the tools outlast an eviction.
    if ends and free > 0 and style.looks_back and sent[0].role == "system" and 0 not in app_marks:
        sent[0] = style.marked(sent[0], lifetime_at(0)) or sent[0]
    return sent


def _turns_are_slow(prompt: Prompt) -> bool:
    """Says whether the last turns came so far apart that a cache entry would expire before it is read."""
    if prompt.turns and prompt.turns[-1].rest:  # The steps of a tool loop follow each other quickly.
        return False
    recent = prompt.turns[-_TIMED_TURNS - 1 :]  # The current turn has no time if it is not stored yet.
    times = [turn.user.at for turn in recent if turn.user and turn.user.at][-_TIMED_TURNS:]
    return len(times) == _TIMED_TURNS and all(later - time > _DEFAULT_LIFETIME for time, later in pairwise(times))


def _backwards(layout: Layout) -> Iterator[tuple[int, CountedMessage, Turn]]:
    """Yields the messages of the history from the last one back, each with its position and its turn."""
    for position in reversed(range(len(layout))):
        region, part, turn = layout[position][-1]
        if region == "queue" and isinstance(part, CountedMessage) and turn:
            yield position, part, turn


def _finished_turn_ends(layout: Layout, current: Turn) -> Iterator[tuple[int, Turn]]:
    """Yields each answered turn before the current one, newest first, with the position of its last message."""
    for position, item, turn in _backwards(layout):
        if turn is not current and turn.rest and item is turn.rest[-1]:
            yield position, turn


def _is_cut_result(item: CountedMessage) -> bool:
    return item.trim is not None and item.message.role == "tool"


def _marked_near(
    messages: Sequence[Message], end: int, style: Breakpoints, lifetime: str, taken: set[int]
) -> tuple[int, Message] | None:
    """Marks the message at `end`, or the one before it if that cannot have a mark. Returns it with its position."""
    for position in (end, end - 1):
        if position < 0 or position in taken or messages[position].role == "system":
            break
        if _goes_to_code(messages, position):
            continue
        if marked := style.marked(messages[position], lifetime):
            return position, marked
    return None


def _goes_to_code(messages: Sequence[Message], position: int) -> bool:
    """Says whether the message is a result for the model's own code, which must not have a breakpoint."""
    result = messages[position]
    if result.role != "tool":
        return False
    calling = next((message for message in reversed(messages[:position]) if message.role != "tool"), result)
    return any(call.by_code for call in calling.calls)
