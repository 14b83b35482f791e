"""Automatic recall: fills its share of the prompt with older messages that bear on the question."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, cast

from unlost.calls import call
from unlost.errors import StorageError
from unlost.memory.options import Options
from unlost.memory.tape.state import State
from unlost.memory.tools.searching import Reach
from unlost.memory.window.sections import counted, recalled_section, tokens_of
from unlost.memory.wording import MemoryWording
from unlost.prompt.parts import Recalled, Section, Turn
from unlost.search.dates import local_time
from unlost.search.finder import Finder, Found, Query
from unlost.search.following import exchanges_before, plan
from unlost.search.subjects import points_back, subject_terms, word_count
from unlost.storage import entries
from unlost.storage.passages import Filter, Passage

logger = logging.getLogger("unlost")

_WEAKEST = 0.15
"""A passage that scores below this share of the best is left out, even if there is room."""
_SHORTEST_LINE = 12
_LEAST, _MOST = 48, 1000
_MISSES = 8
_SCORED = 100
_FEW_WORDS = 3
_OWN_SUBJECT = 3
"""A question with this many words of its own opens a subject, so those before it are not looked at."""


def candidates(
    finder: Finder, state: State, turns: Sequence[Turn], room: int, options: Options, derived: dict[str, Any]
) -> list[Recalled]:
    """What is worth recalling for the last turn, best first. Never what the turns show, nor what a reset hid."""
    own, asked, hidden = state.tape, turns[-1].user if turns else None, max(state.start, state.shortened)
    if own is None or room <= 0 or asked is None or not (question := turns[-1].words):
        return []
    if hidden <= state.reset_at and options.recall_scope != "user":
        return []
    shown = _shown(turns[:-1], derived, hidden)
    start, pinned = state.start, state.eviction and state.eviction.pinned
    lineage = {span.tape for span in state.line} | {own.id}
    now, offset = (asked.at, asked.offset) if asked.seq else _now(state, options)
    since = now - int(options.recall_age.total_seconds() * 10**6) if options.recall_age else None
    only, bare = Filter(kinds := options.recalled_kinds, since), question.strip()
    tools = None if "tool" in options.recall_roles else options.recall_tools

    def admit(p: Passage) -> bool:
        _, seq, at, _, _, kind, text, _, _, name = p
        if (seq > (start if kind == "user" else hidden) or seq == pinned) and p.tape in lineage:
            return False
        if kind not in kinds or (since and at < since) or (kind == "tool" and tools is not None and name not in tools):
            return False
        return (text := text.strip()) not in shown and text != bare and reach.admits(p)

    def search(text: str) -> list[Found]:
        query, passages = Query(text, local_time(now, offset).date()), sum(tape.passages for tape in within)
        fitting = room * passages // max(1, sum(tape.words for tape in within))  # Too many, as a word is over a token.
        most = min(_MOST, max(_LEAST, 2 * fitting if options.recall else fitting))
        found = finder.related(query, within, only, admit, most, catch_up=not options.background)
        floor = _WEAKEST * found[0].score if found else 0
        return [match for match in found if match.score >= floor]

    subject, leans = _subject(turns)
    try:
        reach = Reach(finder.database, state, options.recall_scope, since_reset=True)
        within = reach.indexed(lambda tape: min(hidden, tape.head) if tape.id in lineage else tape.head)
        found = search(question)
        # A short question that may stand on its own gives the subject one place in five.
        more = search(subject)[: None if leans else len(found) // 4 + 1] if subject and (leans or found) else []
        for place, match in enumerate(more, 1):
            found.insert(place * (2 if leans else 5) - 1, match)
    except StorageError as error:
        logger.warning("Nothing is recalled this turn. %s", error)
        return []
    distinct: dict[tuple[str, str], Recalled] = {}
    names = {tape.id: tape.name for tape in within}
    for _, p in found:
        one = Recalled(p.at, names[p.tape], p.seq, p.start, p.stop, p.kind, p.text, p.name, p.offset)
        # Something said twice is shown at its later date, in case it was corrected in between.
        if (known := distinct.setdefault((p.name, p.text), one)) is not one:
            distinct[p.name, p.text] = max(one, known)
    return _reranked(list(distinct.values()), subject or question, options)


def packed(
    ranked: Sequence[Recalled],
    room: int,
    options: Options,
    section_of: Callable[[Sequence[Recalled], MemoryWording], Section] = recalled_section,
) -> Section | None:
    """The best that fit."""
    if not ranked:
        return None
    measure, chosen, days = options.measure, list[Recalled](), set[int]()
    left, misses = room - tokens_of(section_of((), options.wording), options), 0
    for passage in ranked:
        date = passage.local // entries.DAY
        tokens = measure(f"{passage.line}\n") + (0 if date in days else measure(f"[{entries.day(passage.local)}]\n"))
        if tokens <= left:
            chosen.append(passage)
            days.add(date)
            left -= tokens
        elif left < _SHORTEST_LINE or (misses := misses + 1) > _MISSES:
            break
    while chosen:
        if (section := counted(section_of(chosen, options.wording), options)).tokens <= room:
            return section
        chosen.pop()
    return None


def _shown(turns: Sequence[Turn], derived: dict[str, Any], hidden: int) -> set[str]:
    """The texts of these turns. The set is added to for as long as the turns only grow."""
    basis, last, count, known = derived.get("shown", (None, None, 0, set()))
    if not (
        0 < count <= len(turns) and basis == (hidden, turns[0].items[0].seq) and turns[count - 1].items[-1] is last
    ):
        count, known = 0, set()
    known.update(item.message.text.strip() for turn in turns[count:] for item in turn.items)
    if turns:
        derived["shown"] = (hidden, turns[0].items[0].seq), turns[-1].items[-1], len(turns), known
    return cast(set[str], known)


def _subject(turns: Sequence[Turn]) -> tuple[str, bool]:
    """A short question together with the subject in hand, and whether it surely leans on that."""
    question = turns[-1].words
    words = word_count(subject_terms(question))
    if words > _FEW_WORDS:
        return "", False
    newest_first = (item.whole.message for turn in reversed(turns[:-1]) for item in reversed(turn.items))
    earlier = exchanges_before(None, newest_first)
    opened = [index for index, one in enumerate(earlier) if word_count(subject_terms(one.question)) >= _OWN_SUBJECT]
    planned = plan(question, earlier[max(opened, default=0) :])
    if planned.question == question:
        return "", False
    return planned.queries[-1].text, not words or (words < _OWN_SUBJECT and points_back(question))


def _now(state: State, options: Options) -> tuple[int, int]:
    """The time and offset of a question that is not stored. With no time zone set, the last message's serves."""
    now = entries.now()
    if options.timezone is None and state.queue:
        return now, state.queue[-1].offset
    return now, options.offset(now, state.tape and state.tape.owner)


def _reranked(found: list[Recalled], query: str, options: Options) -> list[Recalled]:
    if options.scorer is None or len(best := found[:_SCORED]) < 2:
        return found
    try:
        scores = map(float, call(options.scorer, query, [one.text for one in best], timeout=options.timeout))
        scored = sorted(zip(scores, best, strict=True), key=lambda pair: -pair[0])
    except Exception as error:
        logger.warning(
            "The scorer failed or gave no number for each text (%s). Recall keeps its own order.", type(error).__name__
        )
        return found
    return [*(one for _, one in scored), *found[_SCORED:]]
