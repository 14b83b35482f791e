"""Automatic recall: fills its share of the prompt with older messages that bear on the question."""

import logging
from collections.abc import Sequence

from unlost.errors import StorageError
from unlost.memory.layout import Recalled, recalled_text
from unlost.memory.options import Options
from unlost.memory.searching import Reach
from unlost.memory.state import State
from unlost.search.finder import Finder
from unlost.storage.entries import day
from unlost.storage.passages import Passage

logger = logging.getLogger("unlost")

_WEAKEST = 0.2
"""A passage that scores below this share of the best is left out, even if there is room."""
_TOKENS_A_CANDIDATE = 12
_MISSES = 8


def candidates(finder: Finder, state: State, question: str, room: int, options: Options) -> list[Recalled]:
    """What is worth recalling, best first. Never what the queue shows, nor what came before a reset."""
    own = state.tape
    if own is None or room <= 0 or not question or (state.start <= state.reset_at and options.recall_scope != "user"):
        return []
    shown = {item.message.text.strip() for item in state.queue} | {question.strip()}
    start, pinned = state.start, state.eviction and state.eviction.pinned
    lineage = {span.tape for span in state.line} | {own.id}

    def admit(passage: Passage) -> bool:
        in_queue = (passage.seq > start or passage.seq == pinned) and passage.tape in lineage
        return not in_queue and reach.admits(passage) and passage.text.strip() not in shown

    try:
        reach = Reach(finder.database, state, options.recall_scope, since_reset=True)
        within = reach.indexed(lambda tape: min(state.start, tape.head) if tape.id in lineage else tape.head)
        most = min(1000, max(32, room // _TOKENS_A_CANDIDATE))
        found = finder.related(question, within, admit, most, catch_up=not options.background)
    except StorageError as error:
        logger.warning("Nothing is recalled this turn. %s", error)
        return []
    strong = [match for match in found if match.score >= _WEAKEST * found[0].score]
    distinct: dict[str, Recalled] = {}
    for _, p in strong:
        recalled = Recalled(p.at, reach.tapes[p.tape].name, p.seq, p.start, p.stop, p.kind, p.text)
        # Something said twice is shown at its later date, in case it was corrected in between.
        distinct[p.text] = max(recalled, distinct.get(p.text, recalled))
    return list(distinct.values())


def packed(ranked: Sequence[Recalled], room: int, options: Options) -> tuple[list[Recalled], int]:
    """The best that fit, and the tokens of their section."""
    if not ranked:
        return [], 0
    measure, chosen, days = options.measure, list[Recalled](), set[str]()
    left = (
        room - options.framing - measure(recalled_text([Recalled(0, "", 0, 0, 0, "", "")])) + measure("[1970-01-01]\n")
    )
    misses = 0
    for passage in ranked:
        date = day(passage.at)
        tokens = measure(f"{passage.line}\n") + (0 if date in days else measure(f"[{date}]\n"))
        if tokens <= left:
            chosen.append(passage)
            days.add(date)
            left -= tokens
        elif left < _TOKENS_A_CANDIDATE or (misses := misses + 1) > _MISSES:
            break
    while chosen and (tokens := options.framing + measure(recalled_text(chosen))) > room:
        chosen.pop()
    return chosen, tokens if chosen else 0
