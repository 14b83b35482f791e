"""Finds where the user left one request for another, for every strategy but auto. Rules for English and Chinese.

Restating a finished request makes a model answer it again. The turns before a change of topic are sent as they are,
so a change that is seen in error costs their restatement, but loses nothing.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from unlost.consolidation.cues import LEAVES
from unlost.consolidation.reading import read

_SUBJECT = r"(?:topic|subject|question|task|request|matter|problem|job)"
_ANNOUNCES = re.compile(
    rf"\b(?:new|different|separate|unrelated|next|another) {_SUBJECT}\s*(?:[:.,;!—-]|$|now\b|for you\b)"
    r"|\b(?:chang(?:e|ing)|switch(?:ing)?)(?: of| the)? (?:topics?|subjects?|gears)\b(?! (?:line|to|of)\b)"
    r"|\b(?:on|to) (?:a |an )?(?:different|separate|unrelated|other|another) (?:note|topic|subject|matter)\b"
    r"|\bsomething (?:else|(?:completely |totally |entirely |quite )?(?:different|unrelated))\b"
    r"|(?:^|[.!,] )(?:unrelated|separately|off.topic|moving on)\b|\blet['’]?s (?:move on|start (?:over|afresh))\b"
    r"|\b(?:forget|ignore|disregard) (?:about )?(?:everything|all (?:of )?(?:that|this|the above))\b"
    r"|换(?:一?个|一下)(?:话题|问题|任务|主题)|(?:另一个|新的?|下一个)(?:话题|问题|任务)[：:，。]|另一件事|另外一件事"
    r"|[说聊问]点别的|题外话|重新开始",
    re.IGNORECASE,
)
_MOVES_ON = re.compile(
    r"\b(?:forget|never ?mind|scrap|drop (?:that|it)|enough|done|finished|aside|no longer need)\b"
    r"|\b(?:a different|another|a new) one\b"
    r"|(?:^|[.!] )(?:(?:ok|okay|thanks|great),? )?(?:now|next)\b|算了|不用了|先不管|别管|忘了|接下来|现在",
    re.IGNORECASE,
)
_RETURNS = re.compile(
    r"(?:^|[.!,] |\b(?:go|going|get|getting|come|coming) )back to (?:the|my|our)\b|回到(?:刚才|之前)", re.I
)
_REQUEST = re.compile(
    r"(?:^|[.!?:;,—]\s*|\n)(?:(?:now|next|please|just|(?:can|could|would) you|help me(?: to)?|let['’]?s"
    r"|i(?: need| want|['’]d like| would like)(?: you)? to),? )*"
    r"(write|draft|compose|create|generate|plan|book|reserve|schedule|order|design|build|prepare|find|recommend"
    r"|suggest|describe|announce|send|set up|give|tell|produce|list|explain|translate|summari[sz]e"
    r"|i(?: need| want|['’]d like))(?: me| us)?"
    r" (an?|another|the|some|one|two|three|four|five|\d{1,2}) "
    r"([^.!?\n]*)"
    r"|(?:^|[。！？，：\n])(?:现在|接下来|请|帮我|给我|麻烦你?)*(写|起草|生成|规划|计划|预?订|安排|设计|推荐|找)一[个份篇首封段张次家条]"
    r"([^。！？\n]*)",
    re.IGNORECASE,
)
_POINTS_BACK = re.compile(
    r"\b(?:it|them|these|those|there|also|too|again|as well|same|above|version|so far)\b|\b(?:this|that)\s*(?:[.,]|$)"
    r"|\bsummary\b|它|也|还|同样|上面|以上|这些|版本|总结",
    re.IGNORECASE,
)
_OPENING = 200  # A change is announced at the start of a turn.


class _Request(NamedTuple):
    """A sentence that asks for a thing, such as "Write a poem"."""

    verb: str
    definite: bool
    thing: str


def topic_starts(texts: Sequence[str], *, questions_apart: bool) -> list[int]:
    """For each turn, the index of the turn that opened its topic. It depends on no later turn.

    With `questions_apart`, what has had its answer is not taken in again: a question, an order or a stop
    opens a new topic, and a greeting or thanks stands alone.
    """
    starts: list[int] = []
    start, task = 0, None
    for index, text in enumerate(texts):
        opening = text[:_OPENING]
        request = _request(opening)
        sentences = read(text) if questions_apart else []
        kinds = {sentence.kind for sentence in sentences}
        stands_alone = kinds & {"question", "order"} or any(LEAVES.within(sentence.words) for sentence in sentences)
        if _RETURNS.search(opening):
            start, task = 0, None
        elif stands_alone or _ANNOUNCES.search(opening) or (request and _replaces(request, task, opening)):
            start, task = index, request
        elif not any(texts[start:index]):
            task = request
        starts.append(index if kinds == {"courtesy"} else start)
    return starts


def _request(text: str) -> _Request | None:
    found = _REQUEST.search(text)
    if found is None:
        return None
    verb, article, thing = (found[1], found[2], found[3]) if found[1] else (found[4], "", found[5])
    return _Request(verb.lower(), article.lower() == "the", thing.lower())


def _replaces(request: _Request, task: _Request | None, text: str) -> bool:
    """Whether a request takes the place of the one that opened the topic, rather than adding to it."""
    if task is None or task.thing.startswith(request.thing) or _POINTS_BACK.search(request.thing):
        return False
    if request.definite:
        # "Now write the letter" asks for the thing under discussion, unless the topic opened in just this form.
        return task.definite and request.verb == task.verb and request.thing.split()[:1] == task.thing.split()[:1]
    # "I need a ..." as often adds a detail as it opens a task.
    repeats = request.verb == task.verb and not request.verb.startswith(("i ", "i'", "i’"))
    return repeats or bool(_MOVES_ON.search(text))
