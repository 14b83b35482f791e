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

SHORT = 420
"""A message of up to this many characters is quoted whole, and no note is longer."""

_ENDS = 2000
"""People write before or after what they paste, so only this much of each end of a message is read."""
_MOST_TELLING = 4
_CUES: dict[Kind, Cue] = {"instruction": cues.INSTRUCTION, "preference": cues.PREFERENCE, "fact": cues.FACT}
_TAGGED_OR_QUOTED = re.compile(r"<([\w-]+)[^<>]{0,200}>.*?(?:</\1>|\Z)|^[ \t]*>[^\n]*", re.DOTALL | re.MULTILINE)
_MARKUP = re.compile(r"[<>\n:]")
_CONTEXT = re.compile(
    r"^context(?::| information is below).*?(?:^(?=(?:question|query):)|\Z)", re.DOTALL | re.MULTILINE | re.IGNORECASE
)
"""Passages, as the frameworks' own templates head them."""
_ITEM = re.compile(r"(?:[-*•]|\d+[.)]) ")
_CITED = re.compile(r"\"[^\"]*\"|“[^”]*”|«[^»]*»|「[^」]*」|`[^`]*`")
_INTRODUCTION = re.compile(r"[:：][ \t]*\r?\n\s*")
_QUESTION = re.compile(r"(?:do|did|does|should|am|is|are|was|what|why|how|where|which|who)\b[^,]*\?", re.IGNORECASE)


class Statement(NamedTuple):
    start: int
    stop: int
    kind: Kind


def statements(text: str) -> list[Statement]:
    """The sentences that may hold a standing instruction, a preference or a lasting fact."""
    found: list[Statement] = []
    is_playing = False
    for start, stop in own_sentences(text):
        sentence = _CITED.sub("_", text[start:stop])
        if cues.MAKE_BELIEVE.is_in(sentence):
            is_playing = True
            continue
        kind = next((kind for kind, cue in _CUES.items() if cue.is_in(sentence)), None)
        if kind == "instruction" and is_playing:  # It belongs to the role, and must not follow the user elsewhere.
            continue
        if kind and stop - start <= SHORT and not _QUESTION.match(sentence):
            found.append(Statement(start, stop, kind))
    return found


def own_sentences(text: str) -> list[Span]:
    """The sentences outside code, tags, quotations, and the prose that a line ending in a colon introduces."""
    found: list[Span] = []
    for first, end in _ends_of(text):
        part = text[first:end]
        position = 0
        for start, stop in (*_pasted(part), (len(part), len(part))):
            found += _trimmed_sentences(text, first + position, first + start)
            position = stop
    return found


def telling_spans(text: str, picked: Iterable[Span] = ()) -> Spans:
    """What to quote of a message so that its statements do not mislead: all of a short one.

    Of a long one, that is its first and last sentences, and each telling or `picked` sentence with its neighbours.
    """
    if len(text) <= SHORT:
        return ((0, len(text)),)
    own = [span for span in own_sentences(text) if span[1] - span[0] <= SHORT]
    telling = {*picked, *((start, stop) for start, stop, _ in statements(text)[:_MOST_TELLING])}
    telling.update([span for span in own if cues.TURNING_BACK.is_in(text[slice(*span)])][:_MOST_TELLING])
    spans = [*telling, *own[:1], *own[-1:]]
    for index, span in enumerate(own):
        if span in telling:
            spans += own[max(0, index - 1) : index + 2]
    if not own and "```" not in text[:SHORT]:
        spans.append((0, break_before(text, SHORT)))
    return _joined(text, merged(spans))


def _ends_of(text: str) -> list[Span]:
    """Neither end begins inside a block of code."""
    if len(text) <= 2 * _ENDS:
        return [(0, len(text))]
    last = break_after(text, len(text) - _ENDS)
    last = next((block.stop for block in code_blocks(text) if block.start < last < block.stop), last)
    return [(0, break_before(text, _ENDS)), (last, len(text))]


def _pasted(text: str) -> Spans:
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
        if not is_marked and not _ITEM.match(text, start):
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
