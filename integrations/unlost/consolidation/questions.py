"""Tells a question that wants an answer of its own from a detail of a task. Rules for English and Chinese; no model."""

import re
from collections.abc import Sequence
from typing import Literal

Asking = Literal["question", "follow-up", "courtesy"]
"""A follow-up is a yes-or-no question about what is under discussion: "Is it light?" may as well state a wish."""

_END = 300  # A long turn asks at its start or at its end.
_SENTENCE_END = re.compile(r"(?<=[.!?;:])\s+|(?<=[。！？；\n])")
_LEAD = re.compile(r"(?:(?:and|so|also|ok|okay|thanks|now|but|then|hi|hello|please)\b[,.!]?\s*)*", re.IGNORECASE)
_POLITELY = r"(?:can|could|would|will) (?:you|we|it)\b(?: please\b)? ?"
_OPEN = re.compile(
    r"(?:who|whose|what|which|why|how)\b[^.!]*$|(?:when|where)(?:['’]s| (?:is|are|was|were|do|does|did|will|can))\b"
    rf"|(?:{_POLITELY})?(?:tell me|show me|explain|describe|define|compare|summari[sz]e)\b"
    r"|i(?: want| need|['’]d like| would like) to know\b"
    r"|(?:请|再|那|帮我|给我)*(?:介绍|解释|讲讲|讲一下|说说|告诉我|请问)",
    re.IGNORECASE,
)
_MARKED = re.compile(r"[?？吗呢]$")
_HOLDS_A_QUESTION_WORD = re.compile(r"\b(?:who|whose|what|which|why|how|when|where)\b|什么|怎么|哪|谁|多[少久]", re.I)
_A_DETAIL = re.compile(rf"{_POLITELY}|did i (?:say|mention|tell)\b", re.IGNORECASE)
_POINTS_BACK = re.compile(r"\b(?:it|its|they|them|these|those|too|also|as well)\b|\b(?:this|that)\W*$|它|也", re.I)
_COURTESY = re.compile(
    r"(?:(?:ok|okay|great|perfect|good|many|好的|好)\W*)?"
    r"(?:(?:thanks?|thank you|cheers|hi|hello|hey|bye|goodbye|good (?:morning|afternoon|evening|night)"
    r"|谢谢你?|多谢|感谢|你好|您好|再见)(?: (?:a lot|so much|very much|there|again))?\W*){1,3}",
    re.IGNORECASE,
)
_FRAGMENT = re.compile(
    r"(?:(?:ok|okay|thanks|so|great)\b[,.!]?\s*)*"
    r"(?:(?:and )?(?:what|how) about ([^.!?\n]+)\??|and ([^.!?\n]+)\?)"
    r"|(?:(?:好的|好|谢谢)[，。！])?([^。！？\n]{1,20})呢[？?]?",
    re.IGNORECASE,
)
_HAS_A_VERB_FIRST = re.compile(r"(?:is|are|was|were|do|does|did|has|have|can|could|will|would|should|must)\b", re.I)


def asking(text: str) -> Asking | None:
    """What a turn asks, or None if it makes a statement or sets a task."""
    if len(text) <= _END and _COURTESY.fullmatch(text):
        return "courtesy"
    ends = text if len(text) <= 2 * _END else f"{text[:_END]}…\n…{text[-_END:]}"
    kinds = {_sentence(sentence.strip()) for sentence in _SENTENCE_END.split(ends)}
    return "question" if "question" in kinds else "follow-up" if "follow-up" in kinds else None


def continued(texts: Sequence[str]) -> str:
    """The question that the last turn continues, if that turn is only a fragment such as "And in Oslo?"; else ""."""
    if not _is_fragment(texts[-1]):
        return ""
    for text in reversed(texts[:-1]):
        if text and not _is_fragment(text) and (asks := asking(text)) != "courtesy":
            return text if asks else ""
    return ""


def _is_fragment(text: str) -> bool:
    found = _FRAGMENT.fullmatch(text) if len(text) <= _END else None
    if found is None:
        return False
    rest = found[1] or found[2] or found[3]
    return not _HAS_A_VERB_FIRST.match(rest) and not _HOLDS_A_QUESTION_WORD.search(rest)


def _sentence(text: str) -> Asking | None:
    text = _LEAD.sub("", text, count=1)
    if _OPEN.match(text):
        return "question"
    if not _MARKED.search(text) or _A_DETAIL.match(text):
        return None
    return "follow-up" if _POINTS_BACK.search(text) and not _HOLDS_A_QUESTION_WORD.search(text) else "question"
