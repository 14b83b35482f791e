"""What the user said in each turn, without what memory or an earlier consolidation put around it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from unlost.budget.layout import Turn
from unlost.consolidation.references import depended_on
from unlost.consolidation.wording import GAP, SHIPPED, Phrases, Wording, around, fill, phrases_for, phrases_in
from unlost.placement.cutting import plan_cut
from unlost.tokens import TokenCounter
from unlost.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY

_DISTINCTIVE = 10  # With fewer fixed characters than this, a template cannot be told from a user's own text.
_SMALLEST_CUT = 24
_SAMPLE = 200


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    answer: str = ""
    """The assistant's text that it depends on."""
    restates: bool = False
    """Whether its turn was stored with a restatement in it."""


def statements_of(turns: Sequence[Turn], current: str, wording: Wording, pins: Sequence[str]) -> list[Statement]:
    """One statement for each turn; a filler's is empty. `current` is the text of the last one."""
    earlier: list[Statement] = []
    for turn in turns[:-1]:
        text = turn.words.strip()
        for line in pins:
            text = text.removesuffix(line).rstrip()
        if parts := unwrapped(text, wording):
            # An app stored this turn as it was sent. The turns that it restates count once, if they are still here.
            previous = next((said.text[-_SAMPLE:] for said in reversed(earlier) if said.text), None)
            text = parts[1] if previous and previous in parts[0] else "".join(parts)
        earlier.append(Statement("" if text == NO_QUESTION else text, restates=bool(parts)))
    return [*earlier, Statement(current.strip())]


def with_answers(statements: Sequence[Statement], turns: Sequence[Turn], start: int) -> list[Statement]:
    """Give each statement from `start` on the assistant's text that it depends on. Earlier answers stay in view."""
    answers: list[str] = []
    linked = list(statements[:start])
    for statement, turn in zip(statements[start:], turns[start:], strict=True):
        linked.append(replace(statement, answer=depended_on(statement.text, answers)))
        if turn.words.strip() or turn.spoken:  # Otherwise the reply only acknowledges memory's sections.
            said = (message.text.strip() for message in reversed(turn.rest) if message.role == "assistant")
            answers.append(next((text for text in said if text and text not in (NO_REPLY, ACKNOWLEDGED)), ""))
    return linked


def unwrapped(text: str, wording: Wording) -> tuple[str, str] | None:
    """The earlier and the current words, if `text` is a consolidated turn in this wording or a shipped one."""
    for phrases in (*(phrases_in(wording, language) for language in SHIPPED), *SHIPPED.values()):
        for template in (phrases.recap, phrases.restart):
            head, middle, tail = around(template.strip())
            if len("".join((head + middle + tail).split())) < _DISTINCTIVE or not middle:
                continue
            if text.startswith(head) and text.endswith(tail):
                earlier, found, current = text[len(head) : len(text) - len(tail)].rpartition(middle)
                if found:
                    bullet = around(phrases.item)[0]
                    return earlier.removeprefix(bullet) + phrases.separator + bullet, current
    return None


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
    said = [statement for statement in statements if statement.text]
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
        largest = max(_level(sizes, room), room // min(len(said), 3), min(room, 2 * _SMALLEST_CUT))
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


def _level(sizes: Sequence[int], room: int) -> int:
    """The size to which the largest items must be cut for all to fit."""
    for index, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - index)
        if size > share:
            return share
        room -= size
    return max(sizes, default=0)


def _fits(items: Sequence[str], separator: str, max_tokens: int, counter: TokenCounter) -> bool:
    """Stops counting early, so that the cost does not grow with the conversation."""
    total = 0
    for item in items:
        total += counter.text(item)
        if total > 2 * max_tokens:
            return False
    return counter.text(separator.join(items)) <= max_tokens
