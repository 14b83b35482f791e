"""Reads what the user said in each turn, and writes those statements as a list that fits a number of tokens."""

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

_DISTINCTIVE_LENGTH = 10  # A statement with no more characters than this may recur by chance.
_MIN_CUT_TOKENS = 24  # A cut to less than this would be little but its marker.

# The user's language is judged from the start of the last few statements.
_SAMPLE_STATEMENTS = 8
_SAMPLE_CHARACTERS = 200


@dataclass(frozen=True, slots=True)
class Statement:
    """What the user said in one turn."""

    text: str
    answer: str = ""
    """The assistant's text that it replies to, if that is to be shown with it."""
    repeats: bool = False
    """Whether it holds the whole statement before it, as a turn does that an app stored with its restatement."""


def exchanges_in(turns: Sequence[Turn], pins: Sequence[str], left_out: Container[int]) -> list[Exchange]:
    """Returns each turn as plain data.

    Args:
        pins: The lines of pinned constraints, which are removed if an app has stored them with a turn.
        left_out: The `seq` of each stored message that is not in the prompt.
    """
    exchanges = []
    for turn in turns[:-1]:
        # An app may keep what was sent as its history. A turn that replaced others is then all that is left of them.
        words = (turn.edits.before + turn.words + turn.edits.after).strip()
        for line in pins:
            words = words.removesuffix(line).rstrip()
        if words == FORGOTTEN:
            words = ""
        exchanges.append(Exchange(words, _last_answer(turn), _acted(turn, left_out), turn.speaker))
    current = turns[-1]
    return [*exchanges, Exchange(current.words.strip(), speaker=current.speaker)]


def statements_of(exchanges: Sequence[Exchange]) -> list[Statement]:
    """Returns one statement for each turn."""
    texts = [exchange.question for exchange in exchanges]
    return [Statement(text, repeats=_repeats(text, previous)) for previous, text in pairwise(["", *texts])]


def is_restated(exchanges: Sequence[Exchange]) -> bool:
    """Says whether the last turn already holds one of the turns just before it."""
    return any(_repeats(exchanges[-1].question, earlier.question) for earlier in exchanges[-LOOK_BACK:-1])


def replaceable(task: Sequence[int], turns: Sequence[TurnFeatures]) -> tuple[int, ...]:
    """Returns the indexes of the task's last turns, as far back as one user turn can take their place.

    They follow each other, and only the first may be a question: without its answer, a question reads as still open.
    """
    start = task[-1]
    while start - 1 in task and not turns[start].asks:
        start -= 1
    return tuple(range(start, task[-1] + 1))


def with_answers(statements: Sequence[Statement], turns: Sequence[TurnFeatures], start: int) -> list[Statement]:
    """From `start` on, gives the last statement the latest answer, and a bare choice the answer that offered it."""
    result = list(statements[:start])
    answer = ""
    user_had_asked = False
    for index in range(start, len(turns)):
        turn = turns[index]
        is_offer = user_had_asked or is_question(answer) or "\n" in answer  # Several lines may be a list of options.
        is_shown = index == len(turns) - 1 or (is_offer and turn.is_bare)
        result.append(replace(statements[index], answer=answer if is_shown else ""))
        answer = turn.exchange.answer or answer
        user_had_asked = turn.asks
    return result


def phrases_of(statements: Sequence[Statement], wording: Wording) -> Phrases:
    """Returns the phrases in the language of the latest statements."""
    sample = " ".join(statement.text[:_SAMPLE_CHARACTERS] for statement in statements[-_SAMPLE_STATEMENTS:])
    return phrases_for(wording, sample)


def lead_in(answer: str, phrases: Phrases) -> str:
    """Returns the quote of the assistant's `answer` that stands before a reply to it, or "" if there is no answer."""
    return f"{fill(phrases.exchange, answer=answer)} " if answer else ""


def list_item(statement: Statement, phrases: Phrases) -> str:
    """Returns a whole statement as one item of a list."""
    return fill(phrases.item, text=lead_in(statement.answer, phrases) + statement.text)


def shortened(text: str, max_tokens: int, counter: TokenCounter) -> str:
    """Returns the text, cut in the middle if need be, or "" if there is too little room for that."""
    if counter.text(text) <= max_tokens:
        return text
    if max_tokens < _MIN_CUT_TOKENS:
        return ""
    return plan_cut(text, max_tokens, counter, tail_share=0.5).apply(text)


def as_list(statements: Sequence[Statement], phrases: Phrases, max_tokens: int, counter: TokenCounter) -> str:
    """Returns the statements as a list of at most `max_tokens`, or "" if none fits."""
    said = _without_repeated(statements)
    whole_items = [list_item(statement, phrases) for statement in said]
    if _fits(whole_items, phrases.separator, max_tokens, counter):
        return phrases.separator.join(whole_items)

    overhead = _item_overhead(phrases, counter)
    sizes = []
    if len(said) * overhead < max_tokens:  # Otherwise not all can stay, and counting them all would be wasted.
        sizes = [counter.text(item) + overhead for item in whole_items]
    gap = fill(phrases.item, text=GAP)
    gap_tokens = counter.text(gap + phrases.separator)

    # Items are counted one by one, so their list may come out too long. It is then made again with less room.
    allowed = max_tokens
    while allowed > 0:
        room = allowed - gap_tokens
        # An item may take a third of the room, or enough for a useful cut, even if others then have to go.
        item_cap = max(common_cap(sizes, room), room // min(len(said), 3), min(room, 2 * _MIN_CUT_TOKENS))
        kept = _items_within(said, phrases, room, item_cap, counter)
        if not kept:
            break
        items = [kept[index] for index in sorted(kept)]
        if len(kept) < len(said):
            items.insert(1 if 0 in kept else 0, gap)
        text = phrases.separator.join(items)
        excess = counter.text(text) - max_tokens
        if excess <= 0:
            return text
        allowed -= excess
    return ""


def _without_repeated(statements: Sequence[Statement]) -> list[Statement]:
    """Leaves out the empty statements, and those that the next statement holds."""
    kept = []
    for index, statement in enumerate(statements):
        is_repeated = index + 1 < len(statements) and statements[index + 1].repeats
        if statement.text and not is_repeated:
            kept.append(statement)
    return kept


def _items_within(
    statements: Sequence[Statement], phrases: Phrases, room: int, item_cap: int, counter: TokenCounter
) -> dict[int, str]:
    """Returns the list items that fit in `room`, by their statement's index, each cut to `item_cap` tokens.

    The newest statement comes first, as it overrides the others. Then comes the first one, as it usually sets the
    task, and then the rest from the newest back.
    """
    newest = len(statements) - 1
    overhead = _item_overhead(phrases, counter)
    kept: dict[int, str] = {}
    for index in dict.fromkeys([newest, 0, *range(newest - 1, 0, -1)]):
        cut = _cut_statement(statements[index], phrases, min(room, item_cap) - overhead, counter)
        if cut.text:
            kept[index] = list_item(cut, phrases)
            room -= counter.text(kept[index] + phrases.separator)
        elif index != 0:  # Stopping here keeps the list to one gap.
            break
    return kept


def _cut_statement(statement: Statement, phrases: Phrases, max_tokens: int, counter: TokenCounter) -> Statement:
    """Returns the statement within `max_tokens`. The answer that it replies to gets the room that its text leaves."""
    text = shortened(statement.text, max_tokens, counter)
    if not statement.answer:
        return Statement(text)
    spare = max_tokens - counter.text(text) - counter.text(lead_in(GAP, phrases))
    return Statement(text, shortened(statement.answer, spare, counter))


def _item_overhead(phrases: Phrases, counter: TokenCounter) -> int:
    return counter.text(fill(phrases.item, text="") + phrases.separator)


def _fits(items: Sequence[str], separator: str, max_tokens: int, counter: TokenCounter) -> bool:
    """Says whether the whole list fits. It stops counting early, so its cost does not grow with the conversation."""
    total = 0
    for item in items:
        total += counter.text(item)
        if total > 2 * max_tokens:
            return False
    return counter.text(separator.join(items)) <= max_tokens


def _last_answer(turn: Turn) -> str:
    """Returns the last text that the assistant wrote in the turn, or "" if it wrote none."""
    for item in reversed(turn.rest):
        text = words_of(item.message).strip() if item.message.role == "assistant" else ""
        if text:
            return text
    return ""


def _acted(turn: Turn, left_out: Container[int]) -> bool:
    """Says whether the assistant did more than write: it called a tool, its provider ran one, or it made an image."""
    first = turn.user.seq if turn.user else 0
    if first and turn.rest and any(seq in left_out for seq in range(first + 1, turn.rest[-1].seq)):
        return True  # Memory keeps this turn's tool traffic out of the prompt.
    for item in turn.rest:
        if item.message.calls or any(isinstance(part, Media | Opaque) for part in item.message.parts):
            return True
    return False


def _repeats(text: str, previous: str) -> bool:
    """Says whether a turn holds an earlier one whole, the way that a stored restatement does."""
    return len(previous) > _DISTINCTIVE_LENGTH and "\n" in text and previous in text
