"""Finds the sentences that a later one has corrected. Restating them would give the old value new weight."""

from collections.abc import Sequence

from unlost.consolidation import cues
from unlost.consolidation.cues import Words
from unlost.consolidation.reading import Sentence, read, terms_of


def up_to_date(texts: Sequence[str]) -> list[str]:
    """Each text, less the sentences that a later text replaces whole. One may be left empty."""
    sentences, current = [read(text) for text in texts], []
    for index, (text, own) in enumerate(zip(texts, sentences, strict=True)):
        later = [sentence for following in sentences[index + 1 :] for sentence in following]
        kept = [one.text for one in own if not any(_replaces(correction, one) for correction in later)]
        current.append(text if len(kept) == len(own) else " ".join(kept))
    return current


def _replaces(correction: Sentence, earlier: Sentence) -> bool:
    """Whether it gives another value for the only one that `earlier` has, and says all else that `earlier` did."""
    old, new = earlier.values, correction.values - earlier.values
    if earlier.kind != "statement" or len(old) != 1 or len(new) != 1 or cues.DENIES.within(earlier.words):
        return False
    about = earlier.terms - terms_of(tuple(old))
    if not about <= correction.terms or bool(earlier.figures) != (new <= correction.figures):
        return False
    words = correction.words
    if old <= correction.values:
        return any(
            (size := cues.REJECTS.opens(words[at:])) and old & {*words[at + size :][:1]} for at in range(len(words))
        )
    opening = tuple(word.casefold() for word in correction.written)
    size = cues.CORRECTS.opens(opening)
    if not (size and about) or terms_of(opening[size:]) != about | terms_of(tuple(new)):
        return False
    return _small(opening[size:]) - new == _small(earlier.words) - old


def _small(words: Words) -> set[str]:
    """Those that give no term and still change the sense, such as "after", "also" and "not"."""
    return {word for word in words if not terms_of((word,))} - cues.LINKS.words - cues.VERBS.words
