"""What the user said in each turn, and how that is listed."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from unlost.consolidation.auto import LOOK_BACK
from unlost.consolidation.wording import GAP, Phrases, Wording, fill, phrases_for
from unlost.messages.content import Media, Opaque
from unlost.messages.message import FORGOTTEN
from unlost.prompt.parts import Turn
from unlost.prompt.trimming import common_cap
from unlost.tasks.exchanges import Exchange, words_of
from unlost.tasks.subjects import is_question
from unlost.tasks.turn_features import TurnFeatures
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import plan_cut

_DISTINCTIVE = 10  # With fewer characters than this, a statement may recur by chance.
_SMALLEST_CUT = 24
_SAMPLE = 200


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    answer: str = ""
    """The assistant's text that it replies to, where that is to be shown."""
    repeats: bool = False
    """Whether it holds the whole statement before it, as a turn does that an app stored with its restatement."""


def exchanges_in(turns: Sequence[Turn], pins: Sequence[str], left_out: Container[int]) -> list[Exchange]:
    """Each turn as plain data, less the `pins` that an app may have stored with it."""
    exchanges = []
    for turn in turns[:-1]:
        # An app may keep what was sent as its history. A turn that replaced others is then all that is left of them.
        words = (turn.edits.before + turn.words + turn.edits.after).strip()
        for line in pins:
            words = words.removesuffix(line).rstrip()
        answers = (words_of(item.message).strip() for item in reversed(turn.rest) if item.message.role == "assistant")
        answer = next(filter(None, answers), "")
        exchanges.append(Exchange("" if words == FORGOTTEN else words, answer, _acted(turn, left_out), turn.speaker))
    return [*exchanges, Exchange(turns[-1].words.strip(), speaker=turns[-1].speaker)]


def _acted(turn: Turn, left_out: Container[int]) -> bool:
    """Whether the assistant did more than write: it called a tool, its provider ran one, or it made an image."""
    first = turn.user.seq if turn.user else 0
    if first and turn.rest and any(seq in left_out for seq in range(first + 1, turn.rest[-1].seq)):
        return True  # Memory keeps this turn's tool traffic out of the prompt.
    messages = [item.message for item in turn.rest]
    return any(one.calls or any(isinstance(part, Media | Opaque) for part in one.parts) for one in messages)


def statements_of(exchanges: Sequence[Exchange]) -> list[Statement]:
    """One statement for each turn."""
    texts = [exchange.question for exchange in exchanges]
    return [Statement(text, repeats=_repeats(text, previous)) for previous, text in pairwise(["", *texts])]


def is_restated(exchanges: Sequence[Exchange]) -> bool:
    """Whether the last turn already holds one of those just before it."""
    return any(_repeats(exchanges[-1].question, earlier.question) for earlier in exchanges[-LOOK_BACK:-1])


def _repeats(text: str, previous: str) -> bool:
    return len(previous) > _DISTINCTIVE and "\n" in text and previous in text


def replaceable(task: Sequence[int], turns: Sequence[TurnFeatures]) -> tuple[int, ...]:
    """The task's last turns, as far back as one user turn can take their place.

    They follow each other, and only the first may be a question: without its answer, a question reads as still open.
    """
    start = task[-1]
    while start - 1 in task and not turns[start].asks:
        start -= 1
    return tuple(range(start, task[-1] + 1))


def with_answers(statements: Sequence[Statement], turns: Sequence[TurnFeatures], start: int) -> list[Statement]:
    """From `start` on, give the last statement the latest answer, and a bare choice the answer that offered it."""
    linked, answer, was_asked = list(statements[:start]), "", False
    for index in range(start, len(turns)):
        turn = turns[index]
        is_offer = was_asked or is_question(answer) or "\n" in answer
        is_shown = index == len(turns) - 1 or (is_offer and turn.is_bare)
        linked.append(replace(statements[index], answer=answer if is_shown else ""))
        answer, was_asked = turn.exchange.answer or answer, turn.asks
    return linked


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
        text = shortened(said[index].text, room - overhead, counter)
        spare = room - overhead - counter.text(text) - counter.text(lead_in(GAP, phrases))
        answer = said[index].answer and shortened(said[index].answer, spare, counter)
        return text and fill(phrases.item, text=lead_in(answer, phrases) + text)

    whole = [fill(phrases.item, text=lead_in(one.answer, phrases) + one.text) for one in said]
    if _fits(whole, phrases.separator, max_tokens, counter):
        return phrases.separator.join(whole)
    gap = fill(phrases.item, text=GAP)
    sizes = [counter.text(text) + overhead for text in whole] if len(whole) * overhead < max_tokens else []
    allowed = max_tokens
    while allowed > 0:
        room = allowed - counter.text(gap + phrases.separator)
        largest = max(common_cap(sizes, room), room // min(len(said), 3), min(room, 2 * _SMALLEST_CUT))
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
