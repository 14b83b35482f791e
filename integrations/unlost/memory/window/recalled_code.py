"""Finds the latest version of the code that a question names."""

import re
from collections.abc import Callable, Sequence

from unlost.prompt.parts import Turn
from unlost.search.passage_search import PassageSearch
from unlost.storage.passages import Passage
from unlost.storage.tapes import Tape
from unlost.text.markdown import code_blocks
from unlost.text.terms import COMMON_WORDS, definition_term
from unlost.text.units import outer_definitions

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{2,}")
_MOST_ASKED = 24
_MOST_BROUGHT = 2


def with_latest_code(
    hits: Sequence[Passage],
    finder: PassageSearch,
    within: Sequence[Tape],
    turns: Sequence[Turn],
    admit: Callable[[Passage], bool],
) -> list[Passage]:
    """The hits, led by the last definition of each name that is asked about, and without its earlier ones."""
    if not finder.has_code(within):
        return list(hits)
    words = [word for word in dict.fromkeys(_NAME.findall(turns[-1].words[:4000])) if word.lower() not in COMMON_WORDS]
    # A plain short word is more likely to be a name by chance.
    words.sort(key=lambda word: ("_" in word or not word[1:].islower(), len(word)), reverse=True)
    asked = [definition_term(word) for word in words[:_MOST_ASKED]]
    if not asked:
        return list(hits)
    in_view = {term for turn in turns for term in _defined_in(turn)}
    defined = [(term, found) for term, found in finder.latest_holders(asked, within, admit).items() if found]

    latest: list[Passage] = []
    outdated: list[Passage] = []
    for term, found in defined[:_MOST_BROUGHT]:
        versions = [one for one in found if term in map(definition_term, outer_definitions(one.text))]
        latest += [] if term in in_view else (versions or found)[:1]
        outdated += versions if term in in_view else versions[1:]
    # The rest of an answer is about its code. The rest of a user's message may be about anything.
    answers = {(one.tape, one.seq) for one in outdated if one.kind != "user"} - {(one.tape, one.seq) for one in latest}
    others = [hit for hit in hits if hit not in outdated and (hit.tape, hit.seq) not in answers]
    return list(dict.fromkeys([*latest, *others]))


def _defined_in(turn: Turn) -> frozenset[str]:
    if _defined_in not in turn.derived:
        texts = (item.message.text for item in turn.items)
        code = (text[block.body_start : block.body_stop] for text in texts for block in code_blocks(text))
        names = (name for lines in code for name in outer_definitions(lines))
        turn.derived[_defined_in] = frozenset(map(definition_term, names))
    found: frozenset[str] = turn.derived[_defined_in]
    return found
