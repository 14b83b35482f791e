"""Finds the latest version of the code that a question names."""

import re
from collections.abc import Sequence

from unlost.prompt.parts import Turn
from unlost.search.passage_search import Admit, PassageSearch
from unlost.storage.passages import Passage
from unlost.storage.tapes import Tape
from unlost.text.markdown import code_blocks
from unlost.text.terms import COMMON_WORDS, definition_term
from unlost.text.units import outer_definitions

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{2,}")
_CHARACTERS_READ = 4000
_MAX_NAMES_LOOKED_UP = 24
_MAX_DEFINITIONS = 2


def with_latest_code(
    hits: Sequence[Passage], finder: PassageSearch, within: Sequence[Tape], turns: Sequence[Turn], admit: Admit
) -> list[Passage]:
    """Puts the latest definition of each name in the question before the hits, and drops its earlier definitions."""
    if not finder.has_code(within):
        return list(hits)
    asked = [definition_term(name) for name in _possible_names(turns[-1].words)]
    if not asked:
        return list(hits)
    defined_in_prompt = {term for turn in turns for term in _defined_in(turn)}
    holders = finder.latest_holders(asked, within, admit)
    defined = [term for term, passages in holders.items() if passages]

    latest: list[Passage] = []
    outdated: list[Passage] = []
    for term in defined[:_MAX_DEFINITIONS]:
        # A method or a nested function is a version only if the name has no outer definition, and is never outdated.
        versions = [passage for passage in holders[term] if term in _defined_terms(passage.text)]
        if term in defined_in_prompt:
            outdated += versions
        else:
            latest.append(versions[0] if versions else holders[term][0])
            outdated += versions[1:]

    # The rest of an answer is about its code, so it goes too. The rest of a user's message may be about anything.
    outdated_answers = {(passage.tape, passage.seq) for passage in outdated if passage.kind != "user"}
    outdated_answers -= {(passage.tape, passage.seq) for passage in latest}
    others = [hit for hit in hits if hit not in outdated and (hit.tape, hit.seq) not in outdated_answers]
    return list(dict.fromkeys([*latest, *others]))


def _possible_names(question: str) -> list[str]:
    """Lists the words that may name code, the likeliest first. A short, plain word may be a name only by chance."""

    def likelihood(word: str) -> tuple[bool, int]:
        looks_like_code = "_" in word or not word[1:].islower()
        return looks_like_code, len(word)

    words = dict.fromkeys(_IDENTIFIER.findall(question[:_CHARACTERS_READ]))
    uncommon = [word for word in words if word.lower() not in COMMON_WORDS]
    return sorted(uncommon, key=likelihood, reverse=True)[:_MAX_NAMES_LOOKED_UP]


def _defined_in(turn: Turn) -> set[str]:
    """Returns the terms of the names that a turn's code defines. The turn caches them for later prompts."""
    terms: set[str] | None = turn.derived.get(_defined_in)
    if terms is None:
        terms = set()
        for item in turn.items:
            text = item.message.text
            for block in code_blocks(text):
                terms |= _defined_terms(text[block.body_start : block.body_stop])
        turn.derived[_defined_in] = terms
    return terms


def _defined_terms(code: str) -> set[str]:
    return {definition_term(name) for name in outer_definitions(code)}
