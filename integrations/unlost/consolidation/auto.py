"""Words the open task as text to put around the user's own words. Nothing else in the prompt changes."""

from collections.abc import Sequence
from typing import NamedTuple

from unlost.consolidation.task import Point
from unlost.consolidation.wording import Wording, around, phrases_for
from unlost.tokens import TokenCounter


class Restatement(NamedTuple):
    before: str
    after: str


def restatement(points: Sequence[Point], wording: Wording, cap: int, counter: TokenCounter) -> Restatement | None:
    """The text around the last of `points`, or None if it takes over `cap` tokens: a part of a task would mislead."""
    if points and points[-1].in_full:
        # After the whole question, "And in Oslo?" would read as a second one.
        text = Restatement("", f" {points[-1].in_full}")
    elif len(points) > 1:
        text = _listed(points, wording)
    else:
        return None
    return text if counter.text(text.before + text.after) <= cap else None


def _listed(points: Sequence[Point], wording: Wording) -> Restatement:
    *earlier, current = points
    phrases = phrases_for(wording, " ".join(point.text for point in points))
    several = len({point.speaker for point in points}) > 1

    def lead(point: Point) -> str:
        return f"{point.speaker}: " if several and point.speaker else ""

    head, middle, tail = around(phrases.auto)
    # Models do best with one paragraph, which reads as the request would have if it had been made whole.
    gap = "\n" if several else " "
    before = head + gap.join(lead(point) + _item(point) for point in earlier) + (gap if middle == " " else middle)
    if current.option:
        return Restatement(before + lead(current), f"{_stop(current.text)} {_item(current)}{tail}")
    return Restatement(before + lead(current) + _quoted(current.offer), tail)


def _item(point: Point) -> str:
    """Away from its list, "The second one." says nothing, so the option stands in its place."""
    text = point.option or point.text
    return _quoted(point.offer) + text + _stop(text)


def _quoted(offer: str) -> str:
    return offer and f"(“{offer}”) "


def _stop(text: str) -> str:
    return "." * text[-1].isalnum()
