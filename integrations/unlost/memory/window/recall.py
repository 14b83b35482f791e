"""Finds the older passages that bear on the newest question. `recalled_units.py` then quotes as many as fit."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from unlost.errors import StorageError
from unlost.memory.lookup.message_search import SearchScope
from unlost.memory.notes.stored_notes import DOUBTFUL
from unlost.memory.options import Options
from unlost.memory.tape.state import State
from unlost.memory.window.recalled_code import with_latest_code
from unlost.memory.window.recalled_units import RecallResult
from unlost.prompt.parts import CountedMessage, Turn
from unlost.prompt.quotes import Quote
from unlost.prompt.trimming import STUB_TOKENS
from unlost.search.date_terms import local_time
from unlost.search.passage_search import Admit, PassageSearch, Query, ScoredPassage, has_long_answers
from unlost.search.query_plan import plan
from unlost.storage import entries
from unlost.storage.passages import Filter, Passage
from unlost.storage.tapes import Tape
from unlost.support.calls import call
from unlost.tasks.exchanges import Exchange, exchanges_before
from unlost.tasks.subjects import is_question, points_back, subject_terms, word_count
from unlost.text.terms import telling_terms

logger = logging.getLogger("unlost")

_MIN_SHARE_OF_BEST = 0.15
"""A passage that scores below this share of the best is left out, even if there is room."""
_MIN_CANDIDATES = 48
_MAX_CANDIDATES = 1000
_MAX_RERANKED = 100
_HEADING = re.compile(r"^#{1,6} (?:\w* ?\d+[.:)] )?(.*)", re.MULTILINE)
"""Captures a heading's words, after any number such as "Step 2:"."""
_MAX_NAMED_SECTIONS = 2
_SHORT_QUESTION_WORDS = 2
"""A question with no more subject words than this is also searched for together with the turns before it."""
_OWN_SUBJECT_WORDS = 3
"""A question with this many subject words opens a subject. It counts as short only if it also says "it"."""
_DEPENDENT_STEP = 2
"""If a question depends on the earlier subject, every second place goes to a match for that subject."""
_INDEPENDENT_STEP = 5
"""If a short question may stand on its own, only every fifth place does."""


def candidates(
    finder: PassageSearch,
    state: State,
    turns: Sequence[Turn],
    room: int,
    options: Options,
    derived: dict[str, Any],
    unshown: Collection[int],
) -> RecallResult:
    """Finds what is worth recalling for the last turn, best first.

    It never finds what the turns already show, nor what a reset has hidden.

    Args:
        turns: The turns that the prompt shows. The last one holds the question.
        room: The most tokens that recalled messages may take.
        derived: The conversation's cache.
        unshown: The seqs of messages that the prompt lacks, although they have not been evicted.
    """
    asked = turns[-1].user if turns else None
    if state.tape is None or room <= 0 or asked is None:
        return RecallResult()
    question = turns[-1].words
    if not question:
        return RecallResult()

    cut_results = _cut_results(turns[:-1]) if "assistant" in options.recall_roles else {}
    newest_missing = max(state.start, _shown_handoff(state), *cut_results, *unshown)
    if newest_missing <= state.reset_at and options.recall_scope != "user":
        return RecallResult()  # The prompt shows the whole conversation.

    own_tapes = {span.tape for span in state.line} | {state.tape.id}
    shown_texts = _shown_texts(turns[:-1], derived if options.select == "recent" else {}, state.start)
    now, offset = _time_of(asked, state, options)
    since = None
    if options.recall_age:
        since = now - int(options.recall_age.total_seconds() * 10**6)

    def index_through(tape: Tape) -> int:
        return min(newest_missing, tape.head) if tape.id in own_tapes else tape.head

    try:
        large_results = {*cut_results, *_evicted_large_results(finder, state, options, derived)}
        scope = SearchScope(finder.database, state, options.recall_scope, since_reset=True)
        within = scope.indexed(index_through)
        in_prompt = _InPrompt(own_tapes, cut_results, unshown, shown_texts, question.strip())
        admit = _admission(state, options, scope, in_prompt, large_results, since)

        kinds = _recalled_kinds(options)
        if large_results and "tool" not in kinds:
            kinds += ("tool",)
        today = local_time(now, offset).date()
        search = _Search(finder, within, Filter(kinds, since), admit, today, room, options)
        hits = _best_passages(search, turns, options)
        return RecallResult(scope, with_latest_code(hits, finder, within, turns, admit), _sequels(state, derived))
    except StorageError as error:
        logger.warning("Nothing is recalled this turn. %s", error)
        return RecallResult()


class _InPrompt(NamedTuple):
    """What the prompt already shows of the conversation."""

    own_tapes: set[int]
    """The conversation's tape, and the tapes that it was forked from."""
    cut_results: dict[int, str]
    """The shown text of each tool result that was cut, by its seq."""
    unshown: Collection[int]
    texts: set[str]
    """The texts of the messages before the question."""
    question: str


def _admission(
    state: State,
    options: Options,
    scope: SearchScope,
    in_prompt: _InPrompt,
    large_results: Collection[int],
    since: int | None,
) -> Admit:
    """Returns the test of whether a passage may be recalled. It runs for every candidate, so it reads only locals."""
    own_tapes, cut_results, unshown, shown_texts, question = in_prompt
    evicted_through = state.start
    shown_handoff = _shown_handoff(state)
    pinned = state.eviction.pinned if state.eviction else None
    kinds = _recalled_kinds(options)
    tools = None if "tool" in options.recall_roles else options.recall_tools

    def is_shown(seq: int, kind: str, text: str) -> bool:
        if seq in cut_results:
            return text in cut_results[seq]
        if kind == "anchor":
            return seq == shown_handoff
        return (seq > evicted_through and seq not in unshown) or seq == pinned

    def admit(passage: Passage) -> bool:
        tape, seq, kind, text = passage.tape, passage.seq, passage.kind, passage.text.strip()
        is_own = tape in own_tapes
        if is_own and is_shown(seq, kind, text):
            return False
        if since and passage.at < since:
            return False
        is_wanted = kind in kinds and (kind != "tool" or tools is None or passage.name in tools)
        if not is_wanted and not (is_own and seq in large_results):
            return False
        return text not in shown_texts and text != question and scope.admits(tape, seq)

    return admit


@dataclass
class _Search:
    """Searches the passages that may be recalled for one turn."""

    finder: PassageSearch
    within: Sequence[Tape]
    only: Filter
    admit: Admit
    today: date
    room: int
    options: Options

    def matches(self, text: str, *, enough: int = 2) -> list[ScoredPassage]:
        """Returns the matches that are not weak, best first. `enough` is as in `Query`."""
        query = Query(text, self.today, enough)
        catch_up = not self.options.background
        found = self.finder.related(query, self.within, self.only, self.admit, self._limit(), catch_up=catch_up)
        if not found:
            return []
        floor = _MIN_SHARE_OF_BEST * found[0].score
        return [match for match in found if match.score >= floor]

    def _limit(self) -> int:
        """Returns how many candidates to rank, which is somewhat more than the room can hold."""
        passages = sum(tape.passages for tape in self.within)
        words = sum(tape.words for tape in self.within)
        fitting = self.room * passages // max(1, words)  # This is an overestimate, since a word is more than a token.
        if self.options.recall:
            fitting *= 2
        at_least = _MIN_CANDIDATES
        if has_long_answers(self.within):  # The user's short messages have to be found among the answers' passages.
            at_least *= 2
        return min(_MAX_CANDIDATES, max(at_least, fitting))


def _best_passages(search: _Search, turns: Sequence[Turn], options: Options) -> list[Passage]:
    """Ranks the matches for the question. For a short question, it mixes in matches for the earlier subject."""
    question = turns[-1].words
    subject_words = word_count(subject_terms(question))
    found = search.matches(question) if subject_words or is_question(question) else []

    with_subject = _query_with_subject(turns, subject_words)
    if with_subject:
        depends_on_subject = not subject_words or (subject_words < _OWN_SUBJECT_WORDS and points_back(question))
        if depends_on_subject:
            # This query has many words that the user did not ask for, so one of them is enough for a match.
            enough = 1 if is_question(question) else 2
            _interleave(found, search.matches(with_subject, enough=enough), _DEPENDENT_STEP)
        elif found:
            places = len(found) // (_INDEPENDENT_STEP - 1) + 1
            _interleave(found, search.matches(with_subject)[:places], _INDEPENDENT_STEP)

    hits = _reranked(_without_repeats(found), with_subject or question, options)
    return _named_sections_first(hits, question)


def _query_with_subject(turns: Sequence[Turn], subject_words: float) -> str:
    """Joins a short question to the subject of the turns before it. It is empty if the question stands alone."""
    question = turns[-1].words
    if subject_words > _OWN_SUBJECT_WORDS:
        return ""
    if subject_words > _SHORT_QUESTION_WORDS and not points_back(question):
        return ""
    newest_first = (item.whole.message for turn in reversed(turns[:-1]) for item in reversed(turn.items))
    earlier = exchanges_before(None, newest_first)
    subject_start = 0
    for index, exchange in enumerate(earlier):
        if word_count(subject_terms(exchange.question)) >= _OWN_SUBJECT_WORDS:
            subject_start = index
    queries = plan(Exchange(question), earlier[subject_start:]).queries
    return queries[-1] if len(queries) > 1 else ""


def _interleave(found: list[ScoredPassage], others: Sequence[ScoredPassage], step: int) -> None:
    """Inserts the other matches into `found`, at every `step`th place."""
    for number, match in enumerate(others, 1):
        found.insert(number * step - 1, match)


def _without_repeats(found: Sequence[ScoredPassage]) -> list[Passage]:
    """Keeps one of each text, at its best rank. It keeps the latest, in case the text was corrected in between."""
    latest: dict[tuple[str, str], Passage] = {}
    for _, passage in found:
        key = passage.name, passage.text
        known = latest.setdefault(key, passage)
        if (passage.at, passage.id) > (known.at, known.id):
            latest[key] = passage
    return list(latest.values())


def _reranked(found: list[Passage], query: str, options: Options) -> list[Passage]:
    if options.scorer is None or len(found) < 2:
        return found
    best, rest = found[:_MAX_RERANKED], found[_MAX_RERANKED:]
    try:
        scores = call(options.scorer, query, [passage.text for passage in best], timeout=options.timeout)
        scored = sorted(zip(map(float, scores), best, strict=True), key=lambda pair: -pair[0])
    except Exception as error:
        logger.warning(
            "The scorer failed or gave no number for each text (%s). Recall keeps its own order.", type(error).__name__
        )
        return found
    return [passage for _, passage in scored] + rest


def _named_sections_first(hits: list[Passage], question: str) -> list[Passage]:
    """Moves a section to the front if the question has all the words of its heading. The longest heading leads."""
    sections = [hit for hit in hits if hit.text.startswith("#")]
    if not sections:
        return hits
    question_terms = set(telling_terms(question))

    def named_words(section: Passage) -> int:
        headings = map(telling_terms, _HEADING.findall(section.text))
        named = (words for words in headings if len(words) > 1 and question_terms.issuperset(words))
        return max(map(len, named), default=0)

    first = sorted(filter(named_words, sections), key=named_words, reverse=True)[:_MAX_NAMED_SECTIONS]
    return first + [hit for hit in hits if hit not in first]


def _recalled_kinds(options: Options) -> tuple[str, ...]:
    return (*options.recalled_kinds, "anchor")  # An anchor is the entry that holds a handoff's state.


def _shown_handoff(state: State) -> int:
    """Returns the seq of the handoff whose state the prompt shows, or 0 if there is none to look behind."""
    if state.anchor and state.start > state.reset_at:
        return state.anchor.seq
    return 0


def _time_of(question: CountedMessage, state: State, options: Options) -> tuple[int, int]:
    """Returns when the question was asked, and the asker's seconds east of UTC."""
    if question.seq:  # It is stored.
        return question.at, question.offset
    now = entries.now()
    if options.timezone is None and state.queue:
        return now, state.queue[-1].offset
    return now, options.offset(now, state.tape and state.tape.owner)


def _cut_results(turns: Sequence[Turn]) -> dict[int, str]:
    """Returns what the turns show of each tool result that was cut, by its seq. Masked results are left out."""
    shown = {}
    for turn in turns:
        if turn.stored:  # Nothing in it was changed.
            continue
        for item in turn.rest:
            if item.trim and item.message.role == "tool" and item.tokens > STUB_TOKENS:
                shown[item.seq] = item.message.text
    return shown


def _evicted_large_results(
    finder: PassageSearch, state: State, options: Options, derived: dict[str, Any]
) -> Collection[int]:
    """Returns the seqs of evicted tool results that no prompt held whole. A later question may need other parts."""
    if "assistant" not in options.recall_roles:
        return ()
    evicted = entries.clipped(state.line, state.reset_at, state.start)
    key = evicted, options.result_limit
    seqs: Collection[int]
    cached_key, seqs = derived.get("large results", (None, ()))
    if cached_key != key:
        seqs = finder.database.read(lambda sql: entries.larger_than(sql, evicted, "tool", options.result_limit))
        derived["large results"] = key, seqs
    return seqs


def _sequels(state: State, derived: dict[str, Any]) -> dict[int, list[Quote]]:
    """Maps the seq of each note's message to the later messages that are likely to undo that note."""
    cached: tuple[object, dict[int, list[Quote]]] = derived.get("sequels", (None, {}))
    cached_for, sequels = cached
    if cached_for is state.noted:
        return sequels
    sequels = {}
    for note in state.noted.notes:
        quotes = [sequel.quote for sequel in note.sequels if sequel.strength > DOUBTFUL]
        if quotes:
            sequels.setdefault(note.quote.seq, []).extend(quotes)
    derived["sequels"] = state.noted, sequels
    return sequels


class _ShownTexts(NamedTuple):
    """The texts of the turns in an earlier prompt, and what identifies those turns."""

    texts: set[str]
    turn_count: int
    first_seq: int
    last_message: CountedMessage
    evicted_through: int

    def is_start_of(self, turns: Sequence[Turn], evicted_through: int) -> bool:
        return (
            self.turn_count <= len(turns)
            and self.evicted_through == evicted_through
            and self.first_seq == turns[0].items[0].seq
            and self.last_message is turns[self.turn_count - 1].items[-1]
        )


def _shown_texts(turns: Sequence[Turn], derived: dict[str, Any], evicted_through: int) -> set[str]:
    """Returns the texts of these turns' messages. While turns are only added, it reads just the new ones."""
    if not turns:
        return set()
    cached: _ShownTexts | None = derived.get("shown")
    if cached and cached.is_start_of(turns, evicted_through):
        texts, new_turns = cached.texts, turns[cached.turn_count :]
    else:
        texts, new_turns = set(), turns
    for turn in new_turns:
        texts.update(item.message.text.strip() for item in turn.items)
    derived["shown"] = _ShownTexts(texts, len(turns), turns[0].items[0].seq, turns[-1].items[-1], evicted_through)
    return texts
