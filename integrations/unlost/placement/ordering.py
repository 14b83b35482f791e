"""Decides where each of the ranked passages stands."""

from collections.abc import Sequence
from typing import Literal, TypeVar

from unlost.placement.profile import PositionProfile, expected_correct

Order = Literal["head-and-tail", "best-first", "best-last"]
T = TypeVar("T")


def place(ranked: Sequence[T], order: Order | PositionProfile) -> list[T]:
    """Puts items that come best first into the order of the prompt."""
    by_slot = dict(zip(_best_slots(len(ranked), order), ranked, strict=True))
    return [by_slot[slot] for slot in range(len(ranked))]


def _best_slots(count: int, order: Order | PositionProfile) -> Sequence[int]:
    """Lists the slots of a prompt, from the one that the model reads best to the one that it reads worst."""
    if order == "best-first":
        return range(count)
    if order == "best-last":
        return range(count)[::-1]
    # The first slot, the last, the second, the second last, and so on towards the middle.
    slots = sorted(range(count), key=lambda slot: min(slot, count - 1 - slot))
    if isinstance(order, PositionProfile) and order.exceeds_noise:
        # Rounding keeps that order among slots that differ only by floating-point error.
        slots.sort(key=lambda slot: round(expected_correct(order, slot, count), 6), reverse=True)
    return slots
