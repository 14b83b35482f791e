"""Automatic recall: fills its share of the prompt with older messages that bear on the question."""

import logging
import re
from collections.abc import Collection, Sequence
from typing import Any, cast

from unlost.errors import StorageError
from unlost.memory.lookup.message_search import SearchScope
from unlost.memory.notes.stored_notes import DOUBTFUL
from unlost.memory.options import Options
from unlost.memory.tape.state import State
from unlost.memory.window.recalled_code import with_latest_code
from unlost.memory.window.recalled_units import RecallResult
from unlost.prompt.parts import Turn
from unlost.prompt.quotes import Quote
from unlost.prompt.trimming import STUB
from unlost.search.date_terms import local_time
from unlost.search.passage_search import PassageSearch, Query, ScoredPassage, has_long_answers
from unlost.search.query_plan import plan
from unlost.storage import entries
from unlost.storage.passages import Filter, Passage
from unlost.support.calls import call
from unlost.tasks.exchanges import Exchange, exchanges_before
from unlost.tasks.subjects import is_question, points_back, subject_terms, word_count
from unlost.text.terms import telling_terms

logger = logging.getLogger("unlost")

_WEAKEST = 0.15
"""A passage that scores below this share of the best is left out, even if there is room."""
_LEAST, _MOST = 48, 1000
_SCORED = 100
_HEADING = re.compile(r"^#{1,6} (?:\w* ?\d+[.:)] )?(.*)", re.MULTILINE)
"""Its words, after any number such as "Step 2:"."""
_MOST_NAMED = 2
_FEW_WORDS = 3
_LEANING_WORDS = 2
_OWN_SUBJECT = 3
"""A question with this many words of its own opens a subject, so those before it are not looked at."""


def candidates(
    finder: PassageSearch,
    state: State,
    turns: Sequence[Turn],
    room: int,
    options: Options,
    derived: dict[str, Any],
    unshown: Collection[int],
) -> RecallResult:
    """What is worth recalling for the last turn, best first. Never what the turns show, nor what a reset hid.

    `unshown` are messages that the prompt lacks, although they have not been evicted.
    """
    own, asked, hidden = state.tape, turns[-1].user if turns else None, state.start
    if own is None or room <= 0 or asked is None or not (question := turns[-1].words):
        return RecallResult()
    cut = _cut_results(turns[:-1]) if "assistant" in options.recall_roles else {}
    phase = state.anchor.seq if state.anchor and hidden > state.reset_at else 0
    newest = max(hidden, phase, *cut, *unshown)
    if newest <= state.reset_at and options.recall_scope != "user":
        return RecallResult()
    shown = _shown(turns[:-1], derived if options.select == "recent" else {}, hidden)
    pinned = state.eviction and state.eviction.pinned
    lineage = {span.tape for span in state.line} | {own.id}
    now, offset = (asked.at, asked.offset) if asked.seq else _now(state, options)
    since = now - int(options.recall_age.total_seconds() * 10**6) if options.recall_age else None
    kinds, bare = (*options.recalled_kinds, "anchor"), question.strip()
    tools = None if "tool" in options.recall_roles else options.recall_tools

    def admit(p: Passage) -> bool:
        _, seq, at, _, _, kind, text, _, _, name = p
        is_own = p.tape in lineage
        if is_own and seq in cut:
            is_in_view = text.strip() in cut[seq]
        elif kind == "anchor":
            is_in_view = seq == phase
        else:
            is_in_view = (seq > hidden and seq not in unshown) or seq == pinned
        if (is_own and is_in_view) or (since and at < since):
            return False
        is_wanted = kind in kinds and (kind != "tool" or tools is None or name in tools)
        if not is_wanted and not (is_own and seq in documents):
            return False
        return (text := text.strip()) not in shown and text != bare and reach.admits(p)

    def search(text: str, enough: int = 2) -> list[ScoredPassage]:
        query, passages = Query(text, local_time(now, offset).date(), enough), sum(tape.passages for tape in within)
        fitting = room * passages // max(1, sum(tape.words for tape in within))  # Too many, as a word is over a token.
        # Where answers are long, the user's short messages have to be found among their many passages.
        least = 2 * _LEAST if has_long_answers(within) else _LEAST
        most = min(_MOST, max(least, 2 * fitting if options.recall else fitting))
        found = finder.related(query, within, only, admit, most, catch_up=not options.background)
        floor = _WEAKEST * found[0].score if found else 0
        return [match for match in found if match.score >= floor]

    words = word_count(subject_terms(question))
    subject, leans = _subject(turns, words)
    try:
        documents = {*cut, *_evicted_documents(finder, state, options, derived)}
        only = Filter(tuple(dict.fromkeys([*kinds, "tool"])) if documents else kinds, since)
        reach = SearchScope(finder.database, state, options.recall_scope, since_reset=True)
        within = reach.indexed(lambda tape: min(newest, tape.head) if tape.id in lineage else tape.head)
        found = search(question) if words or is_question(question) else []
        # A short question that may stand on its own gives the subject one place in five.
        enough = 1 if leans and is_question(question) else 2  # The subject has many words, and none was asked for.
        more = search(subject, enough)[: None if leans else len(found) // 4 + 1] if subject and (leans or found) else []
        for place, match in enumerate(more, 1):
            found.insert(place * (2 if leans else 5) - 1, match)
        # Something said twice is shown at its later date, in case it was corrected in between.
        distinct: dict[tuple[str, str], Passage] = {}
        for _, passage in found:
            known = distinct.setdefault((passage.name, passage.text), passage)
            if (passage.at, passage.id) > (known.at, known.id):
                distinct[passage.name, passage.text] = passage
        hits = _named_sections_first(_reranked(list(distinct.values()), subject or question, options), question)
        return RecallResult(reach, with_latest_code(hits, finder, within, turns, admit), _sequels(state, derived))
    except StorageError as error:
        logger.warning("Nothing is recalled this turn. %s", error)
        return RecallResult()


def _cut_results(turns: Sequence[Turn]) -> dict[int, str]:
    """By their seqs, what the turns show of tool results that were too large. Those that are masked stay out."""
    cut = (item for turn in turns if not turn.stored for item in turn.rest if item.trim)
    return {item.seq: item.message.text for item in cut if item.message.role == "tool" and item.tokens > STUB}


def _evicted_documents(
    finder: PassageSearch, state: State, options: Options, derived: dict[str, Any]
) -> Collection[int]:
    """Tool results that no prompt could hold whole. Later questions may ask about other parts of them."""
    if "assistant" not in options.recall_roles:
        return ()
    line = entries.clipped(state.line, state.reset_at, state.start)
    basis = line, options.result_limit
    known: tuple[object, Collection[int]] = derived.get("documents", (None, ()))
    if known[0] != basis:
        found = finder.database.read(lambda sql: entries.larger_than(sql, line, "tool", options.result_limit))
        known = derived["documents"] = basis, found
    return known[1]


def _named_sections_first(hits: list[Passage], question: str) -> list[Passage]:
    """A question that has all the words of a heading is about that section. The fullest heading comes first."""
    headings = {hit.id: _HEADING.findall(hit.text) for hit in hits if hit.text.startswith("#")}
    if not headings:
        return hits
    asked = set(telling_terms(question))

    def named_words(hit: Passage) -> int:
        titles = (telling_terms(heading) for heading in headings.get(hit.id, ()))
        return max((len(words) for words in titles if len(words) > 1 and asked.issuperset(words)), default=0)

    named = sorted(filter(named_words, hits), key=named_words, reverse=True)[:_MOST_NAMED]
    return [*named, *(hit for hit in hits if hit not in named)]


def _sequels(state: State, derived: dict[str, Any]) -> dict[int, list[Quote]]:
    """By the seq of a note's message, the later ones that are likely to undo it."""
    known: tuple[object, dict[int, list[Quote]]] = derived.get("sequels", (None, {}))
    if known[0] is not state.noted:
        known = derived["sequels"] = state.noted, dict[int, list[Quote]]()
        for note in state.noted.notes:
            if doubts := [sequel.quote for sequel in note.sequels if sequel.strength > DOUBTFUL]:
                known[1].setdefault(note.quote.seq, []).extend(doubts)
    return known[1]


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


def _subject(turns: Sequence[Turn], words: float) -> tuple[str, bool]:
    """A short question together with the subject in hand, and whether it surely leans on that."""
    question = turns[-1].words
    if words > _FEW_WORDS or (words > _LEANING_WORDS and not points_back(question)):
        return "", False
    newest_first = (item.whole.message for turn in reversed(turns[:-1]) for item in reversed(turn.items))
    earlier = exchanges_before(None, newest_first)
    opened = [index for index, one in enumerate(earlier) if word_count(subject_terms(one.question)) >= _OWN_SUBJECT]
    planned = plan(Exchange(question), earlier[max(opened, default=0) :])
    if len(planned.queries) == 1:
        return "", False
    return planned.queries[-1], not words or (words < _OWN_SUBJECT and points_back(question))


def _now(state: State, options: Options) -> tuple[int, int]:
    """The time and offset of a question that is not stored. With no time zone set, the last message's serves."""
    now = entries.now()
    if options.timezone is None and state.queue:
        return now, state.queue[-1].offset
    return now, options.offset(now, state.tape and state.tape.owner)


def _reranked(found: list[Passage], query: str, options: Options) -> list[Passage]:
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
