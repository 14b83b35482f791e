"""Decides what `auto` restates. Pure functions over plain data, which read a bounded number of turns.

A turn joins the open task only on evidence that it adds to it. Whatever is not recognised ends the task, so a stop, a
one-off or a change of subject needs no rule of its own to keep an old request from being made again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from unlost.consolidation import cues
from unlost.consolidation.choices import LONGEST_OFFER, chosen, may_choose
from unlost.consolidation.corrections import up_to_date
from unlost.consolidation.fragments import is_fragment, spelled_out
from unlost.consolidation.objections import may_object, objects
from unlost.consolidation.reading import Sentence, asks, is_plain, read, sentences_of

LOOK_BACK = 16
"""How many turns are read, the current one included."""

_SHORT = 10  # In words: a longer sentence needs more than a value to tie it to the task.
_DETAIL = 32  # A turn of more words tells a story, or makes a request of its own.
_FACTS = 2  # The most sentences in a turn that gives a question its facts.


@dataclass(frozen=True, slots=True)
class Said:
    """One turn of a conversation."""

    text: str
    """The user's own words."""
    answer: str = ""
    """The assistant's last text in that turn."""
    acted: bool = False
    """Whether a tool ran in that turn."""
    speaker: str = ""


@dataclass(frozen=True, slots=True)
class Point:
    """One thing that the user has asked for."""

    text: str
    speaker: str = ""
    offer: str = ""
    """The assistant's words that it accepts or chooses from."""
    option: str = ""
    """The option that it names by its place, as "The second one." does."""
    in_full: str = ""
    """The whole question, if it is a fragment of one."""


@dataclass(slots=True)
class _Task:
    kind: Literal["question", "making", "action"]
    points: list[Point] = field(default_factory=list)
    terms: set[str] = field(default_factory=set)
    values: set[str] = field(default_factory=set)
    tied: bool = False
    """Whether a later turn has shared a word with it."""
    given: bool = False
    """Whether a later turn has given it a figure."""
    adrift: bool = False
    """Whether the user has since said something with no tie to it, which may be another subject."""
    consulting: bool = False
    """Whether its last turn also asked the assistant something."""

    def take(self, point: Point, sentences: Sequence[Sentence]) -> None:
        self.points.append(point)
        for sentence in sentences:
            self.values |= sentence.values
            if not self.adrift:
                self.terms |= sentence.terms


def candidates(turns: Sequence[Said]) -> Sequence[Said]:
    """The latest turns that may be restated at all: none from before a tool ran or material was pasted."""
    kept: list[Said] = []
    for said in reversed(turns[-LOOK_BACK:]):
        if kept and not (said.text or said.answer or said.acted):
            continue  # A filler that keeps the roles alternating.
        if not is_plain(said.text) or (said.acted and kept):
            break
        kept.append(said)
    return kept[::-1]


def may_add(text: str) -> bool:
    """Whether a turn could lean on earlier ones. Most cannot, and then no other turn needs to be read."""
    if not is_plain(text):
        return False
    return not _stands_alone(sentences := _telling(text)) or may_object(sentences) or is_fragment(sentences)


def open_task(turns: Sequence[Said]) -> list[Point]:
    """The requirements of the task that the last turn adds to or objects about, then that turn. Empty if unsure."""
    if len(turns := candidates(turns)) < 2:
        return []
    if question := _in_full(turns):
        return [Point(turns[-1].text, turns[-1].speaker, in_full=question)]
    task, adds = _followed(turns)
    if not adds and may_object(sentences := _telling((last := turns[-1]).text)):
        task = _followed(turns[:-1])[0]
        if task and task.kind == "making" and not task.adrift and objects(sentences, task.terms, turns[-2].answer):
            task.take(Point(last.text, last.speaker), ())
            adds = True
    if task is None or not adds:
        return []
    texts = up_to_date([point.text for point in task.points])
    return [replace(point, text=text) for point, text in zip(task.points, texts, strict=True) if text]


def _in_full(turns: Sequence[Said]) -> str | None:
    """The question that the last turn asks, if that is a fragment of the one before, which may be one too."""
    *earlier, last = turns
    if not earlier or not is_fragment(sentences := _telling(last.text)) or _only_asks_back(earlier[-1].answer):
        return None
    return spelled_out(sentences[0].text, _in_full(earlier) or earlier[-1].text)


def _followed(turns: Sequence[Said]) -> tuple[_Task | None, bool]:
    """The task that is open after these turns, and whether the last surely adds to it."""
    run: list[tuple[Said, list[Sentence]]] = []
    for said in reversed(turns):
        run.append((said, _telling(said.text)))
        if _stands_alone(run[-1][1]):
            break
    task, adds, answer = None, False, ""
    for said, sentences in reversed(run):
        if task and task.kind == "action" and not _only_asks_back(answer):
            task = None  # An app may store no tool calls, so an answer that reports anything may report it done.
        joined = _join(task, said, sentences, answer) if task else None
        if joined is None:
            task = _opened(said, sentences)
        adds, answer = bool(joined), said.answer
    return task, adds


def _telling(text: str) -> list[Sentence]:
    return [sentence for sentence in read(text) if sentence.kind != "courtesy"]


def _stands_alone(sentences: Sequence[Sentence]) -> bool:
    """Whether a turn can be no part of any task before it."""
    kinds = {sentence.kind for sentence in sentences}
    apart = kinds == {"question"} or not kinds.isdisjoint({"making", "order", "remark"})
    return apart or _leaves(sentences) or _size(sentences) > _DETAIL


def _opened(said: Said, sentences: Sequence[Sentence]) -> _Task | None:
    """The task that a turn sets, if it sets one."""
    if any(cues.THE_ANSWER.within(sentence.words) for sentence in sentences):
        return None
    kinds = [sentence.kind for sentence in sentences]
    if "making" in kinds and "order" not in kinds:
        task, first = _Task("making"), kinds.index("making")
    elif ("order" in kinds or kinds == ["unknown"]) and _only_asks_back(said.answer):
        task, first = _Task("action"), 0
    elif kinds[-1:] == ["question"] and "order" not in kinds and _only_asks(sentences):
        task, first = _Task("question"), kinds.index("question")
    else:
        return None
    if task.kind == "action" and _leaves(sentences):
        return None
    if _leaves(sentences[:first]):  # In "Forget that one. Write a poem.", the first sentence is no part of the task.
        task.take(Point(" ".join(one.text for one in sentences[first:]), said.speaker), sentences[first:])
    else:
        task.take(Point(said.text, said.speaker), sentences)
    return task


def _only_asks(sentences: Sequence[Sentence]) -> bool:
    """A question of no known form that holds a figure may be a polite order, such as one to refund order 12."""
    question = sentences[-1]
    return _size(sentences) <= _DETAIL + _SHORT and (cues.ASKS.within(question.words) or not question.figures)


def _join(task: _Task, said: Said, sentences: Sequence[Sentence], answer: str) -> bool | None:
    """Take a turn into the task. Returns whether it surely adds to it, or None if it ends the task."""
    if may_object(sentences):
        return None
    consulted, task.consulting = task.consulting, any(sentence.kind == "question" for sentence in sentences)
    told = [sentence for sentence in sentences if sentence.kind != "question"]
    news = any(sentence.values - task.values for sentence in told) and not may_choose(told, answer)
    invited = (consulted or _asks_back(answer)) and task.kind != "question" and not task.consulting
    # A list is an offer too if a question closes it.
    offered = invited or (task.kind == "making" and not task.consulting and asks(answer[-2:]))
    if offered and not task.adrift and (choice := chosen(told, answer)):
        task.take(Point(said.text, said.speaker, *choice), read(" ".join(choice)))
        return True
    if (task.consulting and not news) or any(_refuses(task, sentence) for sentence in told):
        return None
    replies = invited and _size(told) <= _SHORT
    if replies and not news:
        # "The second one" means nothing without the offer, and a list that lacks a choice would mislead.
        if task.adrift or len(answer) > LONGEST_OFFER or not (told or consulted or task.kind == "action"):
            return None
        task.take(Point(said.text, said.speaker, " ".join(answer.split())), told)
        return True
    if not told or not (replies or all(_states(task, sentence) for sentence in told)):
        return None
    sure = _informs(task, told) if task.kind == "question" else _specifies(task, told, news=news)
    if sure is None or (task.consulting and not sure):
        return None
    task.take(Point(" ".join(one.text for one in told) if task.consulting else said.text, said.speaker), told)
    return sure and not task.consulting


def _refuses(task: _Task, sentence: Sentence) -> bool:
    """Whether a negation is neither part of a requirement, nor of a fact or a correction with a new value."""
    if not cues.DENIES.within(sentence.words) or _requires(sentence):
        return False
    return not (sentence.figures - task.values or (sentence.names - task.values and sentence.terms & task.terms))


def _requires(sentence: Sentence) -> bool:
    return sentence.kind == "amendment" or cues.REQUIRES.within(sentence.words)


def _states(task: _Task, sentence: Sentence) -> bool:
    """In any language, a sentence is taken for a statement if it gives a figure for something that the task names."""
    if sentence.kind != "unknown" or sentence.words[0] in task.values:
        return True
    return bool(sentence.figures and (sentence.terms & task.terms or (task.kind == "question" and task.tied)))


def _informs(task: _Task, told: Sequence[Sentence]) -> bool | None:
    """A question has had its answer, unless the user goes on to give figures or requirements for its subject."""
    if task.consulting or len(told) > _FACTS or any(sentence.kind == "amendment" for sentence in told):
        return None
    shares, figure = any(one.terms & task.terms for one in told), any(one.figures for one in told)
    if not task.adrift and any(cues.IT.opens(one.words) and _requires(one) for one in told):
        shares = figure = True
    task.tied, task.given = task.tied or shares, task.given or figure
    task.adrift = not task.tied
    return task.tied and task.given and (shares or figure)


def _specifies(task: _Task, told: Sequence[Sentence], *, news: bool) -> bool:
    """A request gains from a requirement or a new value. Praise and small talk have neither."""
    shares = any(one.terms & task.terms for one in told)
    brief = all(one.size <= _SHORT and (one.figures or not cues.ASIDES.within(one.words)) for one in told)
    sure = (any(map(_requires, told)) or (news and (brief or shares))) and (shares or not task.adrift)
    task.adrift = not sure and (task.adrift or not shares)
    return sure


def _size(sentences: Sequence[Sentence]) -> float:
    return sum(sentence.size for sentence in sentences)


def _leaves(sentences: Sequence[Sentence]) -> bool:
    return any(cues.LEAVES.within(sentence.words) for sentence in sentences)


def _asks_back(answer: str) -> bool:
    """Whether an answer opens with a question."""
    return any(map(asks, sentences_of(answer[: 2 * LONGEST_OFFER])[:1]))


def _only_asks_back(answer: str) -> bool:
    """Whether an answer is nothing but questions, and so reports nothing as done."""
    return 0 < len(answer) <= 2 * LONGEST_OFFER and all(map(asks, sentences_of(answer)))
