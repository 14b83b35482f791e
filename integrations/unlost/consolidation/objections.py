"""Recognises a turn that says the answer is wrong, and nothing else. The request is then still open."""

from collections.abc import Sequence, Set

from unlost.consolidation import cues
from unlost.consolidation.cues import words_of
from unlost.consolidation.reading import LONGEST, Sentence, terms_of

_WORDS = 16
_STRAY = 1  # It may name the part that is wrong, such as "the date", in a word that nobody has used.
_OF_OBJECTING = cues.OBJECTS.every_word | cues.BESIDE_OBJECTIONS.every_word


def may_object(sentences: Sequence[Sentence]) -> bool:
    if sum(one.size for one in sentences) > _WORDS or any(one.kind == "making" for one in sentences):
        return False
    if any(cues.LEAVES.within(one.words) for one in sentences):
        return False
    return any(
        cues.OBJECTS.opens(one.words) if one.kind == "question" else cues.OBJECTS.within(one.words) for one in sentences
    )


def objects(sentences: Sequence[Sentence], asked: Set[str], answer: str) -> bool:
    """`asked` are the request's terms. Words of its own would show that it is about something else."""
    if not may_object(sentences):
        return False
    own = terms_of(tuple(word for one in sentences for word in one.words if word not in _OF_OBJECTING))
    return len(own - asked - terms_of(words_of(answer[: 4 * LONGEST].casefold()))) <= _STRAY
