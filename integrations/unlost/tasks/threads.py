"""Finds the earlier turns that are in a question's thread.

Turns with the assistant are grouped by the words that they share, and talk between people by who names whom. A wrong
guess must cost tokens and not information, so a question that fits several threads gets them all.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
from math import log, sqrt
from typing import NamedTuple

from unlost.tasks.exchanges import Exchange
from unlost.tasks.speakers import Speakers, phrases_in
from unlost.tasks.subjects import is_keyword, word_count
from unlost.tasks.turn_features import TurnFeatures
from unlost.text.languages import plain_terms, stems

_MIN_SIMILARITY = 0.05
"""The least cosine between the terms of a turn and those of a subject at which the turn joins the subject."""
_MIN_SHARE_OF_BEST = 0.2
"""A question gets each subject whose cosine is at least this share of the best one."""
_RECENT_TURNS = 10
"""For this many turns, a remark that names nobody may belong to any thread."""


class Post(NamedTuple):
    """What is known about one turn, for sorting it into a thread."""

    speaker: str
    phrases: frozenset[str]
    """The user's words, in the form in which names are looked for."""
    keywords: frozenset[str]
    """What the user's words are about."""
    terms: frozenset[str]
    """The keywords, the user's everyday words, which may be a subject too, and the keywords of the answer."""
    leans: bool
    """Whether the turn depends on earlier ones, like "Yes, do that"."""
    may_lean: bool
    """Whether the turn says so little that it may depend on earlier ones, like "And the rollback?"."""
    is_answered: bool

    @classmethod
    def of(cls, exchange: Exchange) -> "Post":
        reading = TurnFeatures(exchange)
        said = reading.keywords or reading.subject
        keywords = said.union(stems(reading.text)) if said else said
        return cls(
            speaker=exchange.speaker,
            phrases=phrases_in(reading.text),
            keywords=keywords,
            terms=keywords.union(reading.subject, filter(is_keyword, plain_terms(exchange.answer))),
            leans=reading.leans,
            may_lean=word_count(said) <= 1 and not reading.requests,
            is_answered=bool(exchange.answer) or exchange.acted,
        )


def thread_of(posts: Sequence[Post]) -> list[int]:
    """Returns the indexes of the earlier posts in the last one's thread, in order. A new subject has none.

    >>> turns = ["Plan the database migration.", "Suggest a wedding venue.", "Summarise the migration."]
    >>> thread_of([Post.of(Exchange(turn)) for turn in turns])
    [0]
    """
    if len(posts) < 2:
        return []
    *earlier, question = posts
    names = {post.speaker for post in posts}
    if len(names) == 1:
        return sorted(_by_subject(dict(enumerate(earlier)), question, Speakers(())))
    speakers = Speakers(names)
    answered = {index: post for index, post in enumerate(earlier) if post.is_answered}
    return sorted(_by_subject(answered, question, speakers) | _by_speaker(posts, speakers))


def _by_subject(earlier: dict[int, Post], question: Post, speakers: Speakers) -> set[int]:
    """Puts each turn with the subject that it is most like, and returns the turns of the question's subjects."""
    subjects = _Subjects([post.terms for post in earlier.values()])
    subject_of: dict[int, int] = {}
    last_subject_of: dict[str, int] = {}
    subject = None
    for index, post in earlier.items():
        terms = post.terms - speakers.terms
        similarities = subjects.similarities(terms)
        if subject is not None and (post.leans or post.may_lean):
            # A turn that depends on the one before it stays with that subject, unless another is much more like it.
            similarities[subject] = similarities.get(subject, 0) + _MIN_SIMILARITY
        alike = [(cosine, other) for other, cosine in similarities.items() if cosine >= _MIN_SIMILARITY]
        _, subject = max(alike, default=(0, index))  # A new subject goes by the index of its first turn.
        subjects.add(subject, terms)
        subject_of[index] = last_subject_of[post.speaker] = subject

    asked = question.terms - speakers.terms
    similarities = subjects.similarities(asked)
    floor = _MIN_SHARE_OF_BEST * max(similarities.values(), default=0)
    chosen: set[int | None] = {other for other, cosine in similarities.items() if cosine >= floor}
    if not chosen:  # The question may be about what nearly every turn is about.
        chosen.update(subject_of[index] for index, post in earlier.items() if asked & post.terms)
    if question.leans or not chosen:
        named = speakers.named_in(question.phrases) & last_subject_of.keys()
        chosen.update(last_subject_of[name] for name in named)
    if question.leans:
        chosen.update([subject, last_subject_of.get(question.speaker)])
    return {index for index in earlier if subject_of[index] in chosen}


def _by_speaker(posts: Sequence[Post], speakers: Speakers) -> set[int]:
    """Sorts the talk between people into threads, and returns the turns that belong with the last post.

    A turn joins the thread of the person whom it names, or else stays in its speaker's.
    """
    asked, question = len(posts) - 1, posts[-1]
    talk = {index: post for index, post in enumerate(posts[:-1]) if not post.is_answered}
    named = [speakers.named_in(post.phrases) - {post.speaker} for post in posts]
    thread_at: dict[int, int] = {}  # A thread goes by the index of its first turn.
    current: dict[str, int] = {}  # The thread that each speaker was last in.

    def joined_by(index: int) -> set[int]:
        """Returns the threads that a turn may belong to."""
        speaker = posts[index].speaker
        own = {current[speaker]} if speaker in current else set()
        theirs = {current[name] for name in named[index] if name in current}
        # Someone who helps moves between threads. Whoever opened a thread leaves it only to address another opener.
        if any(posts[thread].speaker == speaker for thread in own):
            return {thread for thread in theirs if posts[thread].speaker in named[index]} or own
        return theirs or own

    for index, post in talk.items():
        thread_at[index] = current[post.speaker] = max(joined_by(index), default=index)

    keywords = question.keywords - speakers.terms
    authors = named[asked] or current.keys()
    found = {index for index, post in talk.items() if post.speaker in authors and keywords & post.keywords}
    chosen = joined_by(asked)
    if not chosen and found:
        chosen.add(thread_at[max(found)])
    elif not chosen and (question.leans or question.may_lean) and asked - 1 in talk:
        chosen.add(thread_at[asked - 1])
    if chosen:  # A recent remark that names nobody may belong to any thread.
        found.update(index for index in talk if asked - index <= _RECENT_TURNS and not named[index])
    return found | {index for index in talk if thread_at[index] in chosen}


class _Subjects:
    """Counts how many turns of each subject use each term. A term that nearly all turns have weighs nothing.

    The weights are whole numbers, so the order in which they are summed cannot matter.
    """

    def __init__(self, turns: Sequence[frozenset[str]]) -> None:
        holders = Counter(chain.from_iterable(turns))
        weight_by_count = {count: int(10 * log(max(1, len(turns)) / count)) for count in {1, *holders.values()}}
        weights = {term: weight_by_count[count] for term, count in holders.items()}
        self._weight = defaultdict(lambda: weight_by_count[1], weights)  # A new term weighs as much as the rarest.
        self._uses: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._squared_length: Counter[int] = Counter()

    def add(self, subject: int, terms: frozenset[str]) -> None:
        growth = 0
        for term in terms:
            uses = self._uses[term]
            count = uses[subject] = uses.get(subject, 0) + 1
            growth += self._weight[term] * (2 * count - 1)  # What the square of the count has gained.
        self._squared_length[subject] += growth

    def similarities(self, terms: frozenset[str]) -> dict[int, float]:
        """Returns the cosine with each subject that uses any of the terms."""
        shared: defaultdict[int, int] = defaultdict(int)
        own_length = 0
        for term in terms:
            weight = self._weight[term]
            own_length += weight
            for subject, count in self._uses[term].items():
                shared[subject] += weight * count
        lengths = self._squared_length
        return {subject: total / sqrt(own_length * lengths[subject]) for subject, total in shared.items() if total}
