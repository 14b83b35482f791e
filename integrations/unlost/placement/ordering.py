"""Decides where each of the ranked passages stands."""

from collections.abc import Sequence
from typing import Literal, TypeVar

from unlost.placement.profile import PositionProfile, expected_correct

Order = Literal["head-and-tail", "best-first", "best-last"]
T = TypeVar("T")


def place(ranked: Sequence[T], order: Order | PositionProfile) -> list[T]:
    """Put items that come best first into the order of the prompt."""
    return [ranked[rank] for _, rank in sorted((slot, rank) for rank, slot in enumerate(_slots(len(ranked), order)))]


def _slots(count: int, order: Order | PositionProfile) -> Sequence[int]:
    """The slots of a prompt, from the best read to the worst."""
    if order == "best-first":
        return range(count)
    if order == "best-last":
        return range(count)[::-1]
    inwards = [count - 1 - rank // 2 if rank % 2 else rank // 2 for rank in range(count)]
    if isinstance(order, PositionProfile) and order.exceeds_noise:
        inwards.sort(key=lambda slot: -round(expected_correct(order, slot, count), 6))
    return inwards
