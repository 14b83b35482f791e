"""What the user said in each turn, and how that is listed."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from unlost.consolidation.cues import VERBS
from unlost.consolidation.reading import asks, read
from unlost.consolidation.task import LOOK_BACK, Said
from unlost.consolidation.wording import GAP, Phrases, Wording, fill, phrases_for
from unlost.content import Media, Opaque
from unlost.messages import FORGOTTEN
from unlost.prompt.parts import Turn
from unlost.prompt.trimming import level
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import plan_cut

_DISTINCTIVE = 10  # With fewer characters than this, a statement may recur by chance.
_SMALLEST_CUT = 24
_SAMPLE = 200
_BARE = 6  # A reply of so few words, with no value of its own, may only choose from the answer before it.


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    answer: str = ""
    """The assistant's text that it replies to, where that is to be shown."""
    speaker: str = ""
    """Who said it, if several people speak."""
    repeats: bool = False
    """Whether it holds the whole statement before it, as a turn does that an app stored with its restatement."""

    @property
    def label(self) -> str:
        return f"{self.speaker}: " if self.speaker else ""


def said_in(turns: Sequence[Turn], pins: Sequence[str], left_out: Container[int]) -> list[Said]:
    """Each turn as plain data, less the `pins` that an app may have stored with it."""
    said = []
    for turn in turns[:-1]:
        texts = (item.message.text.strip() for item in reversed(turn.rest) if item.message.role == "assistant")
        # An app may keep what was sent as its history. A turn that replaced others is then all that is left of them.
        stored = turn.edits.before + turn.words + turn.edits.after
        words = reduce(lambda text, line: text.removesuffix(line).rstrip(), pins, stored.strip())
        answer = next(filter(None, texts), "")
        said.append(Said(_unless_erased(words), _unless_erased(answer), _acted(turn, left_out), _speaker(turn)))
    return [*said, Said(turns[-1].words.strip(), speaker=_speaker(turns[-1]))]


def _unless_erased(text: str) -> str:
    return "" if text == FORGOTTEN else text


def _acted(turn: Turn, left_out: Container[int]) -> bool:
    """Whether the assistant did more than write: it called a tool, its provider ran one, or it made an image."""
    first = turn.user.seq if turn.user else 0
    if first and turn.rest and any(seq in left_out for seq in range(first + 1, turn.rest[-1].seq)):
        return True  # Memory keeps this turn's tool traffic out of the prompt.
    messages = [item.message for item in turn.rest]
    return any(one.calls or any(isinstance(part, Media | Opaque) for part in one.parts) for one in messages)


def _speaker(turn: Turn) -> str:
    return " ".join(str(turn.user.message.data.get("name") or "").split()) if turn.user else ""


def statements_of(turns: Sequence[Said]) -> list[Statement]:
    """One statement for each turn."""
    several = len({said.speaker for said in turns if said.text}) > 1
    before = ["", *(said.text for said in turns)]
    return [
        Statement(said.text, "", said.speaker if several else "", _repeats(said.text, previous))
        for said, previous in zip(turns, before, strict=False)
    ]


def is_restated(turns: Sequence[Said]) -> bool:
    """Whether the last turn already holds one of those just before it."""
    return any(_repeats(turns[-1].text, said.text) for said in turns[-LOOK_BACK:-1])


def _repeats(text: str, previous: str) -> bool:
    return len(previous) > _DISTINCTIVE and "\n" in text and previous in text


def with_answers(statements: Sequence[Statement], turns: Sequence[Said], start: int) -> list[Statement]:
    """From `start` on, give the last statement the latest answer, and a bare choice the answer that offered it."""
    linked, answer, asked = list(statements[:start]), "", False
    for index in range(start, len(turns)):
        offered = asked or asks(answer) or "\n" in answer
        shown = index == len(turns) - 1 or (offered and _is_bare(turns[index].text))
        linked.append(replace(statements[index], answer=answer * shown))
        answer, asked = turns[index].answer or answer, asks(turns[index].text)
    return linked


def _is_bare(text: str) -> bool:
    sentences = read(text)
    stated = any(one.names or VERBS.within(one.words) for one in sentences)
    return sum(one.size for one in sentences) <= _BARE and not stated


def phrases_of(statements: Sequence[Statement], wording: Wording) -> Phrases:
    """The wording in the language of the latest statements."""
    return phrases_for(wording, " ".join(statement.text[:_SAMPLE] for statement in statements[-8:]))


def lead_in(answer: str, phrases: Phrases) -> str:
    """What stands before a reply that depends on `answer`."""
    return f"{fill(phrases.exchange, answer=answer)} " if answer else ""


def shortened(text: str, max_tokens: int, counter: TokenCounter) -> str:
    """`text`, cut in the middle if need be, or "" if there is too little room for that."""
    if counter.text(text) <= max_tokens:
        return text
    return plan_cut(text, max_tokens, counter, tail_share=0.5).apply(text) if max_tokens >= _SMALLEST_CUT else ""


def listed(statements: Sequence[Statement], phrases: Phrases, max_tokens: int, counter: TokenCounter) -> str:
    """The statements as a list of at most `max_tokens`.

    If they do not all fit, the newest stays, as it overrides the others; then the first, as it usually sets the task;
    then the rest, newest first.
    """
    repeated = [*(statement.repeats for statement in statements[1:]), False]
    said = [statement for statement, again in zip(statements, repeated, strict=False) if statement.text and not again]
    overhead = counter.text(fill(phrases.item, text="") + phrases.separator)

    def item(index: int, room: int) -> str:
        text = shortened(said[index].label + said[index].text, room - overhead, counter)
        spare = room - overhead - counter.text(text) - counter.text(lead_in(GAP, phrases))
        answer = said[index].answer and shortened(said[index].answer, spare, counter)
        return text and fill(phrases.item, text=lead_in(answer, phrases) + text)

    whole = [fill(phrases.item, text=lead_in(one.answer, phrases) + one.label + one.text) for one in said]
    if _fits(whole, phrases.separator, max_tokens, counter):
        return phrases.separator.join(whole)
    gap = fill(phrases.item, text=GAP)
    sizes = [counter.text(text) + overhead for text in whole] if len(whole) * overhead < max_tokens else []
    allowed = max_tokens
    while allowed > 0:
        room = allowed - counter.text(gap + phrases.separator)
        largest = max(level(sizes, room), room // min(len(said), 3), min(room, 2 * _SMALLEST_CUT))
        kept: dict[int, str] = {}
        for index in dict.fromkeys([len(said) - 1, 0, *range(len(said) - 2, 0, -1)]):
            if text := item(index, min(room, largest)):
                kept[index] = text
                room -= counter.text(text + phrases.separator)
            elif index:
                break
        if not kept:
            break
        items = [kept[index] for index in sorted(kept)]
        if len(kept) < len(said):
            items.insert(int(0 in kept), gap)
        excess = counter.text(phrases.separator.join(items)) - max_tokens
        if excess <= 0:
            return phrases.separator.join(items)
        allowed -= excess
    return ""


def _fits(items: Sequence[str], separator: str, max_tokens: int, counter: TokenCounter) -> bool:
    """Stops counting early, so that the cost does not grow with the conversation."""
    total = 0
    for item in items:
        total += counter.text(item)
        if total > 2 * max_tokens:
            return False
    return counter.text(separator.join(items)) <= max_tokens
