"""Chooses where an eviction ends."""

from itertools import pairwise

from unlost.memory.allocation import TokenAllocation
from unlost.memory.eviction.outcome import Boundary
from unlost.memory.options import KEPT
from unlost.memory.window.queue import RECENT, Window
from unlost.prompt.parts import Turn, total_tokens

_LEAST_KEPT = 0.3
"""However large the head is, the turns that stay may take this share of the room that it leaves."""
_RECENT_SHARE_OF_LIMIT = 0.51
_RECENT_SHARE_OF_ROOM = 0.65
"""The recent turns stay if they take no more than these shares: of the limit, and of what the app's text leaves."""
_LEAST_RECALLED_TOKENS = 120
"""The recent turns must leave this much for recall. It holds the heading and a few short messages."""


def eviction_boundary(window: Window, room: TokenAllocation, head_now: int, newest_seq: int, limit: int) -> Boundary:
    """Returns a boundary that leaves about half of the capacity in use.

    The last three turns stay if they take about half of the `limit` or less, and fit beside the head and a little
    recalled text. The last one stays if it fits at all.

    Args:
        head_now: What the summaries and the earlier messages take before this eviction.
        newest_seq: The seq of the queue's last message.
    """
    # The eviction will add to the head, so expect that to grow halfway to its limit.
    head_tokens = max(head_now, (head_now + room.head) // 2)
    running = window.running
    running_tokens = running.tokens if running else 0
    if running and running_tokens > room.hard - head_tokens and len(running.steps) > 1:
        return _within_turn(running, int(KEPT * (room.hard - head_tokens)))

    target = max(KEPT * room.capacity - head_tokens, _LEAST_KEPT * (room.capacity - head_tokens))
    beside_head = room.soft - head_now - running_tokens - min(room.recall, _LEAST_RECALLED_TOKENS)
    for_recent = min(_RECENT_SHARE_OF_LIMIT * limit, _RECENT_SHARE_OF_ROOM * room.soft, beside_head)
    through = running.items[0].seq - 1 if running else newest_seq
    kept_tokens = 0
    for age, turn in enumerate(reversed(window.finished)):
        kept_tokens += turn.tokens
        used = running_tokens + kept_tokens
        is_last = age == 0
        if is_last and used > room.soft - head_tokens and _fits_without_early_steps(turn, room.soft - running_tokens):
            return _within_turn(turn, int(target) - running_tokens)
        is_protected = is_last or (age < RECENT and kept_tokens <= for_recent)
        if used > (room.soft if is_protected else target):
            break
        through = turn.items[0].seq - 1
    return Boundary(through)


def early_boundary(window: Window, room: TokenAllocation) -> Boundary | None:
    """Returns where the next eviction can end, before the prompt is full, so that its summary can be prepared."""
    evicted_tokens = 0
    for turn, following in pairwise(window.finished):
        evicted_tokens += turn.tokens
        frees_enough = evicted_tokens >= (1 - KEPT) * room.capacity
        reaches_recent_turns = following is window.finished[-RECENT:][0]
        if frees_enough or reaches_recent_turns:
            return Boundary(following.items[0].seq - 1)
    return None


def _fits_without_early_steps(turn: Turn, room: int) -> bool:
    steps = turn.steps
    return len(steps) > 1 and _question_tokens(turn) + total_tokens(steps[-1]) <= room


def _within_turn(turn: Turn, room: int) -> Boundary:
    """The question stays, with the last step and those before it that fit. The first step goes in any case."""
    steps = turn.steps
    first_kept = len(steps) - 1
    used = _question_tokens(turn) + total_tokens(steps[first_kept])
    while first_kept > 1:
        used += total_tokens(steps[first_kept - 1])
        if used > room:
            break
        first_kept -= 1
    return Boundary(steps[first_kept][0].seq - 1, pinned=turn.user.seq if turn.user else None)


def _question_tokens(turn: Turn) -> int:
    return turn.tokens - total_tokens(turn.rest)
