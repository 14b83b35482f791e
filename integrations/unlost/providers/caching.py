"""Puts cache breakpoints where the next request will begin as this one does."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from unlost.messages.message import Message
from unlost.prompt.parts import UNEDITED, CountedMessage, Turn
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import Layout
from unlost.providers.billing import LEAST_CACHED, LOOK_BACK
from unlost.providers.target import Breakpoints, Target

MOST_BREAKPOINTS = 4

_LIFETIME = 300 * 10**6  # Of an entry by default, in the tape's microseconds.


def is_slow(prompt: Prompt) -> bool:
    """Whether the last turns came too far apart for an entry to be read. A tool loop's steps do not."""
    times = [turn.user.at for turn in prompt.turns[-4:] if turn.user and turn.user.at][-3:]
    return len(times) == 3 and not prompt.turns[-1].rest and all(b - a > _LIFETIME for a, b in pairwise(times))


def ends_in_flux(prompt: Prompt) -> bool:
    """Whether the request ends with a question that no later one will repeat as it stands."""
    turn = prompt.turns[-1]
    has_neighbours = bool(prompt.trailing or prompt.passages.texts) or any(one.turns_back == 0 for one in prompt.placed)
    return not turn.rest and (has_neighbours or turn.edits is not UNEDITED)


def stable_ends(prompt: Prompt, layout: Layout, *, looks_back: bool = True) -> list[int]:
    """The positions of the messages at which a prefix is worth caching. The best is first.

    They are the request's end, for the next step or turn; the current turn's last cut result, for when the next ones
    are cut; and the last finished turn, for when the current one loses its recalled messages or tool calls.
    """
    if not prompt.turns or prompt.tokens < LEAST_CACHED:
        return []
    current, last = prompt.turns[-1], len(layout) - 1
    will_recur = not ends_in_flux(prompt) and (len(prompt.turns) > 1 or current.rest)
    ends = [last] if will_recur else []
    cuts = (position for position, item, turn in _backwards(layout) if turn is current and _is_cut_result(item))
    if any(map(_is_cut_result, current.rest)) and (cut := next(cuts, last)) != last:
        ends.append(cut)
    if prompt.passages.at("head"):  # The next turn has other passages, so only this turn's steps share its prefix.
        return ends

    finished = ((position, turn) for position, item, turn in _backwards(layout) if turn.rest and item is turn.rest[-1])
    is_far = not looks_back
    for age, (position, turn) in enumerate(pair for pair in finished if pair[1] is not current):
        if age == 0 or is_far:
            ends.append(position)
        if age == 1:
            break
        is_far = is_far or 2 * len(turn.items) >= LOOK_BACK
    return ends


def _backwards(layout: Layout) -> Iterator[tuple[int, CountedMessage, Turn]]:
    """The messages of the turns, from the last, each with its position."""
    for position in reversed(range(len(layout))):
        region, part, turn = layout[position][-1]
        if region == "queue" and isinstance(part, CountedMessage) and turn:
            yield position, part, turn


def _is_cut_result(item: CountedMessage) -> bool:
    return item.trim is not None and item.message.role == "tool"


def with_breakpoints(messages: Sequence[Message], ends: Sequence[int], target: Target) -> list[Message]:
    """The app's own stay, and ours take the places left. Of too many, as a stored history piles up, the oldest go."""
    sent, style = list(messages), target.breakpoints
    if style is None:
        return sent
    own = {position: found for position, message in enumerate(sent) if (found := style.lifetimes(message))}
    free = MOST_BREAKPOINTS - target.taken - (target.automatic is not None) - sum(map(len, own.values()))
    for position in [position for position in own if sent[position].role != "system"]:
        if free < 0:
            sent[position], free = style.unmarked(sent[position]), free + len(own.pop(position))
    covered = {*own, *([len(sent) - 1] if target.automatic is not None else [])}
    for end in ends:
        # A longer lifetime must come before a shorter one.
        lifetime = next((own[later][0] for later in own if later > end), target.automatic or target.lifetime)
        if free > 0 and (found_at := _nearest(sent, end, style, lifetime, covered)):
            sent[found_at[0]], free = found_at[1], free - 1
            covered.add(found_at[0])
    # The tools and the system message outlast an eviction.
    if ends and free > 0 and style.looks_back and sent[0].role == "system" and 0 not in own:
        lifetime = next((found[0] for found in own.values()), target.automatic or target.lifetime)
        sent[0] = style.marked(sent[0], lifetime) or sent[0]
    return sent


def _nearest(
    messages: Sequence[Message], end: int, style: Breakpoints, lifetime: str, covered: set[int]
) -> tuple[int, Message] | None:
    """The message at `end`, or else the one before it, with a breakpoint."""
    for position in (end, end - 1):
        if position < 0 or position in covered or messages[position].role == "system":
            break
        if not _goes_to_code(messages, position) and (marked := style.marked(messages[position], lifetime)):
            return position, marked
    return None


def _goes_to_code(messages: Sequence[Message], position: int) -> bool:
    """Whether it is a result for the model's own code, which may have no breakpoint."""
    result = messages[position]
    if result.role != "tool":
        return False
    calling = next((message for message in reversed(messages[:position]) if message.role != "tool"), result)
    return any(call.by_code for call in calling.calls)
