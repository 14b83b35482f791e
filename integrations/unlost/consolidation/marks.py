"""How a second attachment recognises the first one's work. Frameworks keep nothing of a message but its text."""

import threading
from collections import OrderedDict
from collections.abc import Sequence

from unlost.budget.layout import Layout
from unlost.consolidation.policy import Consolidator
from unlost.consolidation.statements import unwrapped

_KEPT = 4096

_marks: OrderedDict[int, None] = OrderedDict()
_lock = threading.Lock()


def is_consolidated(layout: Layout, consolidators: Sequence[Consolidator]) -> bool:
    """Whether this process made the prompt, or its current turn is in a wording that is known here."""
    words = layout.turns[-1].words if layout.turns else ""
    for line in reversed([line for policy in consolidators for line in policy.pinned_lines()]):
        words = words.removesuffix(line).rstrip()
    return _mark(layout) in _marks or any(unwrapped(words.strip(), policy.wording) for policy in consolidators)


def mark_consolidated(layout: Layout) -> None:
    mark = _mark(layout)
    with _lock:
        _marks[mark] = None
        _marks.move_to_end(mark)
        if len(_marks) > _KEPT:
            _marks.popitem(last=False)


def _mark(layout: Layout) -> int:
    return hash(tuple(turn.words for turn in (*layout.examples, *layout.turns)))
