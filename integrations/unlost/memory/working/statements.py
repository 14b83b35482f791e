"""Finds the sentences of a user's message that should stay in view. It gives their places, and never rewords them."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from unlost.memory.working import doubts, patterns
from unlost.memory.working.rules import Rules, words_of

Kind = Literal["instruction", "preference", "fact"]

LONGEST = 420
_ENDS = 2000
_ESSAY = 600
_QUOTED = re.compile(
    r"```.*?(?:```|\Z)|\"\"\".*?\"\"\"|<([\w-]+)[^<>]{0,200}>.*?(?:</\1>|\Z)|^[ \t]*>[^\n]*|^(?:    |\t)[^\n]*",
    re.DOTALL | re.MULTILINE,
)
_CITED = re.compile(r"\"[^\"]*\"|“[^”]*”|«[^»]*»|「[^」]*」|`[^`]*`|(?<!\w)'[^'\n]{12,}'(?!\w)")
_MARKUP = re.compile(r"[`\"<>\t“«「'](?<!\w')")
_OWN_AGAIN = re.compile(r"^(?:question|query|user)\s*:", re.IGNORECASE | re.MULTILINE)
_SENTENCE = re.compile(
    r"(?=[^\s\0])(?:[^\n\0.!?。！？।]+|[.!?](?=\S)(?!\0)|(?:(?<=\b[DM]r)|(?<=\be\.g))\.)*[.!?。！？।]?"
)
_ASKING = re.compile(r"\W*(?:do|did|does|should|am|is|are|was|what|why|how|where|which|who)\b[^,]*$", re.IGNORECASE)
_KINDS: tuple[tuple[Kind, Rules], ...] = (
    ("instruction", patterns.INSTRUCTION),
    ("preference", patterns.PREFERENCE),
    ("fact", patterns.FACT),
)


class Statement(NamedTuple):
    start: int
    stop: int
    kind: Kind


def statements(text: str) -> list[Statement]:
    own, found, others = own_words(text), list[Statement](), list[re.Match[str]]()
    for sentence in _sentences(own):
        if statement := _statement(sentence):
            found.append(statement)
        elif len(sentence[0]) > 8:
            others.append(sentence)
    alone = others[0][0] if len(others) == 1 and len(text) < LONGEST and "\0" not in own else ""
    if alone and patterns.ALONE.first_match(alone, words_of(alone)):
        found.append(Statement(*others[0].span(), "instruction"))
    if not found:
        return found
    starts = {statement.start for statement in found}
    return [_corrected(statement, own, starts) for statement in sorted(found) if _lasts(statement, own)]


def own_words(text: str) -> str:
    """The text at the same length, with whatever the user pasted or cited blanked out."""
    if len(text) > 50 * _ENDS:
        return ""
    text = text.replace("’", "'")
    if "    " in text or _MARKUP.search(text):
        text = _QUOTED.sub(lambda match: "\0" * len(match[0]), text)
        text = _CITED.sub(lambda match: "_" * len(match[0]), text)
    # What introduces pasted text ends at a colon.
    last = len(text) if "below" in text else max(text.rfind(":"), text.rfind("："))
    text = _without_pasted(text, last + 3) if last >= 0 else text
    if len(text) > _ESSAY and (first := text.find("\n\n")) >= 0:
        # People write before or after what they paste. An opening in which they do not speak is pasted too.
        first *= bool(re.search(r"\b(?:I|[Mm]y|me|you)\b|我", text[:first])) or first < _ESSAY // 4
        last = text.rstrip().rfind("\n\n")
        last = last if len(text) - last < LONGEST else len(text)
        text = text[:first] + "\0" * (max(first, last) - first) + text[max(first, last) :]
    return text


def _without_pasted(text: str, end: int) -> str:
    if (opening := doubts.PASTED.search(text, 0, end)) is None:
        return text
    resumed = [match.end() for match in _OWN_AGAIN.finditer(text, opening.end())]
    stop = resumed[-1] if resumed else len(text)
    return text[: opening.end()] + "\0" * (stop - opening.end()) + text[stop:]


def _sentences(own: str) -> Iterator[re.Match[str]]:
    yield from _SENTENCE.finditer(own, 0, _ENDS) if len(own) > 2 * _ENDS else _SENTENCE.finditer(own)


def _corrected(statement: Statement, own: str, starts: set[int]) -> Statement:
    """With the correction that follows it, unless that is a statement of its own."""
    after = doubts.CORRECTION.match(own, statement.stop)
    if not after or after.end() - statement.start > LONGEST or not starts.isdisjoint(range(*after.span())):
        return statement
    return statement._replace(stop=after.end())


def _doubted(sentence: str, match: re.Match[str], kind: Kind) -> bool:
    return bool(
        doubts.REPORTED.search(sentence, 0, match.end())
        or (kind != "instruction" and doubts.CONDITIONAL.search(sentence, 0, match.end()))
        or (sentence.endswith("?") and _ASKING.match(sentence[: match.start() + 4]))
    )


def _lasts(statement: Statement, own: str) -> bool:
    """Whether it holds beyond the make-believe, the role or the task that its message sets up."""
    text, so_far = own[statement.start : statement.stop], own[: statement.stop]
    if statement.kind != "instruction":
        return not doubts.FICTION.search(so_far) or bool(doubts.VITAL.search(text) and not doubts.FICTION.search(text))
    if doubts.FICTION.search(so_far) or doubts.PERSONA.search(so_far):
        return False
    once = doubts.ONCE.search(text) or (doubts.TASK.search(own, 0, statement.start) and not doubts.LASTING.search(text))
    return not once


def _statement(sentence: re.Match[str]) -> Statement | None:
    text = sentence[0]
    words = words_of(text)
    for kind, rules in _KINDS:
        if rules.words.isdisjoint(words) or (match := rules.first_match(text, words)) is None:
            continue
        if _doubted(text, match, kind):
            return None
        start, stop = 0, len(text)
        if stop > LONGEST:  # A run-on sentence is quoted from the clause that matters.
            start = max(0, text.rfind(", ", 0, match.start() + 2) + 2) if match.start() > LONGEST // 2 else 0
            start = start if match.start() - start <= LONGEST // 2 else match.start()
            ends = (text.rfind(gap, match.end(), start + LONGEST) for gap in (", ", " "))
            stop = stop if stop - start <= LONGEST else next((end for end in ends if end > 0), start + LONGEST)
        return Statement(sentence.start() + start, sentence.start() + stop, kind)
    return None
