"""Finds the sentences of a user's message that should stay in view. It gives their places, and never rewords them."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from unlost.memory.notes import cues
from unlost.text.breaks import break_after, break_before
from unlost.text.cues import Cue
from unlost.text.markdown import code_blocks
from unlost.text.sentences import Span, sentence_spans
from unlost.text.units import Spans, merged

Kind = Literal["instruction", "preference", "fact"]

SHORT_MESSAGE = 420
"""A message of up to this many characters is quoted whole, and no note is longer."""

_READ_AT_EACH_END = 2000
"""People write before or after what they paste, so only this much of each end of a message is read."""
_MOST_KEY_SENTENCES = 4
_CUES: dict[Kind, Cue] = {"instruction": cues.INSTRUCTION, "preference": cues.PREFERENCE, "fact": cues.FACT}
_ANY_CUE = Cue.any_of(cues.MAKE_BELIEVE, *_CUES.values())
_TAGGED_OR_QUOTED = re.compile(r"<([\w-]+)[^<>]{0,200}>.*?(?:</\1>|\Z)|^[ \t]*>[^\n]*", re.DOTALL | re.MULTILINE)
_MARKUP = re.compile(r"[<>\n:]")
_CONTEXT = re.compile(
    r"^context(?::| information is below).*?(?:^(?=(?:question|query):)|\Z)", re.DOTALL | re.MULTILINE | re.IGNORECASE
)
"""Passages, as the frameworks' own templates head them."""
_LIST_ITEM = re.compile(r"(?:[-*•]|\d+[.)]) ")
_IN_QUOTES = re.compile(r"\"[^\"]*\"|“[^”]*”|«[^»]*»|「[^」]*」|`[^`]*`")
_INTRODUCTION = re.compile(r"[:：][ \t]*\r?\n\s*")
_QUESTION = re.compile(r"(?:do|did|does|should|am|is|are|was|what|why|how|where|which|who)\b[^,]*\?", re.IGNORECASE)


class Statement(NamedTuple):
    start: int
    stop: int
    kind: Kind


def statements(text: str) -> list[Statement]:
    """Returns the sentences that may hold a standing instruction, a preference or a lasting fact."""
    found: list[Statement] = []
    is_role_play = False
    for start, stop in own_sentences(text):
        sentence = _IN_QUOTES.sub("_", text[start:stop])
        if not _ANY_CUE.is_in(sentence):  # Most sentences have no cue, and one search tells so.
            continue
        if cues.MAKE_BELIEVE.is_in(sentence):
            is_role_play = True
            continue
        kind = next((kind for kind, cue in _CUES.items() if cue.is_in(sentence)), None)
        if kind == "instruction" and is_role_play:  # It belongs to the role, and must not follow the user elsewhere.
            continue
        if kind and stop - start <= SHORT_MESSAGE and not _QUESTION.match(sentence):
            found.append(Statement(start, stop, kind))
    return found


def own_sentences(text: str) -> list[Span]:
    """Returns the sentences that the user wrote, and did not paste.

    Code, tags, quotations, and prose after a line that ends in a colon are all taken to be pasted.
    """
    found: list[Span] = []
    for first, end in _ends_of(text):
        position = first
        for start, stop in _pasted(text[first:end]):
            found += _trimmed_sentences(text, position, first + start)
            position = first + stop
        found += _trimmed_sentences(text, position, end)
    return found


def key_spans(text: str, picked: Iterable[Span] = ()) -> Spans:
    """Returns the parts of a message to quote, so that its statements do not mislead. A short message is quoted whole.

    Of a long one they are the first and last sentences, and each key sentence with its neighbours. A key sentence is a
    statement, one that takes something back, or one that was `picked`.
    """
    if len(text) <= SHORT_MESSAGE:
        return ((0, len(text)),)
    sentences = [(start, stop) for start, stop in own_sentences(text) if stop - start <= SHORT_MESSAGE]
    stating = [(start, stop) for start, stop, _ in statements(text)]
    taking_back = [(start, stop) for start, stop in sentences if cues.TAKING_BACK.is_in(text[start:stop])]
    key = {*picked, *stating[:_MOST_KEY_SENTENCES], *taking_back[:_MOST_KEY_SENTENCES]}

    spans = [*key, *sentences[:1], *sentences[-1:]]
    for index, sentence in enumerate(sentences):
        if sentence in key:
            spans += sentences[max(0, index - 1) : index + 2]
    if not sentences and "```" not in text[:SHORT_MESSAGE]:
        spans.append((0, break_before(text, SHORT_MESSAGE)))
    return _joined(text, merged(spans))


def _ends_of(text: str) -> list[Span]:
    """Returns the start and the end of a long text, or all of a shorter one. The end does not begin inside code."""
    if len(text) <= 2 * _READ_AT_EACH_END:
        return [(0, len(text))]
    last = break_after(text, len(text) - _READ_AT_EACH_END)
    last = next((block.stop for block in code_blocks(text) if block.start < last < block.stop), last)
    return [(0, break_before(text, _READ_AT_EACH_END)), (last, len(text))]


def _pasted(text: str) -> Spans:
    """Returns the parts of a text that the user probably did not write."""
    if not _MARKUP.search(text):
        return ()
    spans = [(block.start, block.stop) for block in code_blocks(text)]
    marked = {start for start, _ in spans}
    position = 0
    for start, stop in (*spans, (len(text), len(text))):
        spans += [match.span() for match in _TAGGED_OR_QUOTED.finditer(text, position, start)]
        position = stop
    spans += [match.span() for match in _CONTEXT.finditer(text)]
    for introduction in _INTRODUCTION.finditer(text):
        start = introduction.end()
        is_marked = start in marked or any(first <= start < end for first, end in spans)
        if not is_marked and not _LIST_ITEM.match(text, start):
            # All that follows is pasted, but for a closing question.
            last_paragraph = text.rstrip().rfind("\n\n", start)
            is_asked = last_paragraph > 0 and text.rstrip().endswith(("?", "？"))
            spans.append((start, last_paragraph if is_asked else len(text)))
    return merged(spans)


def _trimmed_sentences(text: str, first: int, end: int) -> Iterable[Span]:
    for start, stop in sentence_spans(text[first:end]):
        sentence = text[first + start : first + stop]
        if sentence.strip():
            yield first + stop - len(sentence.lstrip()), first + start + len(sentence.rstrip())


def _joined(text: str, spans: Spans) -> Spans:
    """Spans with only white space between them become one."""
    joined: list[Span] = []
    for start, stop in spans:
        if joined and not text[joined[-1][1] : start].strip():
            joined[-1] = joined[-1][0], stop
        else:
            joined.append((start, stop))
    return tuple(joined)
