"""An app's messages as a typed prompt: either all of them, or the frame that they form around memory's history."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from unlost.messages.message import FORGOTTEN, Message
from unlost.prompt.parts import CountedMessage, Section, Span, Turn
from unlost.prompt.passages import NO_PASSAGES
from unlost.prompt.prompt import PlacedMessage, Prompt
from unlost.prompt.rendering import layout_of, render
from unlost.prompt.turns import is_stand_in, starts_turn, turns_of
from unlost.tokens import TokenCounter

BY_THE_APP = "changed or removed by the app"


@dataclass(frozen=True)
class Frame:
    """All that an app's request holds besides memory's history. None of it is stored as a message."""

    system: Message | None = None
    examples: tuple[Message, ...] = ()
    """What else stands before the history."""
    new: tuple[Message, ...] = ()
    """What follows the history: a question that is not stored yet, or the steps of a tool loop."""
    placed: tuple[PlacedMessage, ...] = ()
    """They are counted when the frame is applied."""
    around: tuple[str, str] = ("", "")
    """The text that the app has put before and after the current question."""
    edits: Mapping[str, Message | None] = field(default_factory=dict)
    """By a stored message's key, what the app sends in its place."""

    @staticmethod
    def of(
        opening: Sequence[Message], body: Sequence[Message], *, stored: int = 0, placed: Collection[int] = ()
    ) -> "Frame":
        """
        Args:
            opening: the messages before the history.
            body: the messages from the history on.
            stored: how many of `body` reach to the end of the history.
            placed: the indexes of those in `body` that belong to no turn. Its system messages need not be named.
        """
        count = leading_systems(opening)
        further_systems = [PlacedMessage(_uncounted(message), None) for message in opening[1:count]]
        placed = {*placed, *(index for index, message in enumerate(body) if message.role == "system")}
        return Frame(
            system=opening[0] if count else None,
            examples=tuple(opening[count:]),
            new=tuple(body[index] for index in range(stored, len(body)) if index not in placed),
            placed=(*further_systems, *_places(body, placed)),
        )

    @staticmethod
    def around_history(messages: Sequence[Message]) -> "Frame":
        """The system messages among a list of which memory supplies all the others."""
        count = leading_systems(messages)
        return Frame.of(messages[:count], messages[count:], stored=len(messages) - count)

    @property
    def question(self) -> Message | None:
        """The last user message that is not stored."""
        return next(filter(starts_turn, reversed(self.new)), None)

    @property
    def messages(self) -> list[Message]:
        """All but the system message and the edits."""
        return [*self.examples, *(one.item.message for one in self.placed), *self.new]

    def within(self, outer: "Frame") -> "Frame":
        """With what the app has added to the request that was built of this frame."""
        return Frame(
            system=outer.system,
            examples=(*outer.examples, *self.examples),
            new=(*self.new, *outer.new),
            placed=(*outer.placed, *self.placed),
            around=(outer.around[0] + self.around[0], self.around[1] + outer.around[1]),
            edits=self.edits,
        )


def leading_systems(messages: Sequence[Message]) -> int:
    """How many system messages they begin with."""
    return next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))


def apply_frame(prompt: Prompt, frame: Frame, words: str | None, *, counting: bool = True) -> Prompt:
    """The prompt with the frame's messages, apart from the system message.

    Args:
        words: the user's own, if the question may hold other text around them.
        counting: False where no limit applies. The messages then count as nothing, which saves tokenizing them.
    """
    counter = prompt.counter

    def counted(messages: Iterable[Message]) -> list[CountedMessage]:
        return [CountedMessage.of(message, counter) if counting else _uncounted(message) for message in messages]

    prompt = replace(prompt, turns=prompt.shown, incoming=False)
    if frame.edits:
        prompt = _edited(prompt, frame.edits)
    turns = _continued(prompt.turns, counted(frame.new), counter)
    if frame.question and words:
        turns = (*turns[:-1], _with_words(turns[-1], words))
    if any(frame.around):
        turns = (*turns[:-1], _surrounded(turns[-1], *frame.around, counter))
    placed = [one._replace(item=counted([one.item.message])[0]) for one in frame.placed]
    return replace(prompt, examples=turns_of(counted(frame.examples), counter), turns=turns, placed=tuple(placed))


def narrowed(prompt: Prompt, arrived: Sequence[Message]) -> Prompt:
    """What is left of a prompt in a request that the app has trimmed or edited since."""
    layout = layout_of(prompt)
    left = Counter((message.role, message.text) for message in arrived)
    gone: list[CountedMessage | Section] = []
    for pieces, message in zip(reversed(layout), reversed(render(layout)), strict=True):
        left[message.role, message.text] -= 1
        if left[message.role, message.text] < 0:
            gone += [piece.part for piece in pieces]
    lost = set(map(id, gone))

    def kept_turns(turns: Iterable[Turn]) -> tuple[Turn, ...]:
        kept = []
        for turn in turns:
            rest = tuple(item for item in turn.rest if id(item) not in lost)
            has_user = turn.user and id(turn.items[0]) not in lost
            kept.append(replace(turn, rest=rest) if has_user else Turn(None, rest))
        return tuple(turn for turn in kept if turn.items)

    lost_passages = any(id(section) in lost for section in prompt.passages.sections.values())
    return replace(
        prompt,
        passages=NO_PASSAGES if lost_passages else prompt.passages,
        system=None if id(prompt.system) in lost else prompt.system,
        examples=kept_turns(prompt.examples),
        head=tuple(section for section in prompt.head if id(section) not in lost),
        summary=None if id(prompt.summary) in lost else prompt.summary,
        earlier=None if id(prompt.earlier) in lost else prompt.earlier,
        turns=kept_turns(prompt.turns),
        recalled=None if id(prompt.recalled) in lost else prompt.recalled,
        tail=tuple(section for section in prompt.tail if id(section) not in lost),
        placed=tuple(one for one in prompt.placed if id(one.item) not in lost),
    ).with_left_out((part for part in gone if isinstance(part, CountedMessage)), BY_THE_APP)


def _uncounted(message: Message) -> CountedMessage:
    return CountedMessage(0, 0, message, 0)


def _places(body: Sequence[Message], placed: Collection[int]) -> list[PlacedMessage]:
    """Where each of the placed messages stands among the turns that the others form."""
    if not placed:
        return []
    others = [index for index in range(len(body)) if index not in placed]
    starts = [number for number, index in enumerate(others) if starts_turn(body[index])]
    places = []
    for index in sorted(placed):
        before = bisect_left(others, index)  # How many of the others come before it.
        begun = bisect_left(starts, before + 1)  # How many turns have begun by the message that follows it.
        offset = before - (starts[begun - 1] if begun else 0)
        places.append(PlacedMessage(_uncounted(body[index]), len(starts) - begun, offset))
    return places


def _continued(turns: tuple[Turn, ...], new: Sequence[CountedMessage], counter: TokenCounter) -> tuple[Turn, ...]:
    if not new:
        return turns
    if not turns and all(item.message.role == "tool" for item in new):  # The provider has stored their calls.
        return (Turn(None, tuple(new)),)
    if not turns or starts_turn(new[0].message):
        return (*turns, *turns_of(new, counter))
    last = turns[-1]
    steps = [item for item in last.rest if not is_stand_in(item)]  # Their results may be among the new ones.
    longer, *later = turns_of([*filter(None, [last.user]), *steps, *new], counter) or (last,)
    return (*turns[:-1], replace(last, rest=longer.rest), *later)


def _edited(prompt: Prompt, edits: Mapping[str, Message | None]) -> Prompt:
    items: list[CountedMessage] = []
    changed: list[CountedMessage] = []
    stored = [item for turn in prompt.turns for item in turn.items]
    for item in stored:
        # The app's copy of an erased message still has its text.
        if item.key is None or item.key not in edits or item.message.text == FORGOTTEN:
            items.append(item)
            continue
        changed.append(item)
        if message := edits[item.key]:
            items.append(CountedMessage.of(message, prompt.counter)._replace(key=item.key))
    turns = turns_of(items, prompt.counter)

    # A question that the app has only put text around is still the stored one.
    asked = prompt.turns[-1].user if prompt.turns else None
    if asked in changed and asked and turns and (user := turns[-1].user) and user.key == asked.key:
        words = asked.whole.message.text.strip()
        if words and words in user.message.text:
            changed.remove(asked)
            current = replace(turns[-1], user=user._replace(seq=asked.seq, at=asked.at))
            turns = (*turns[:-1], _with_words(current, words))
    return replace(prompt, turns=turns).with_left_out(changed, BY_THE_APP)


def _with_words(turn: Turn, words: str) -> Turn:
    """With the place of the user's own words in the question."""
    text = turn.user.message.text if turn.user else ""
    words = words.strip()
    if not words or text.strip() == words:
        return turn
    return replace(turn, edits=turn.edits._replace(question=_last_place(text, words)))


def _last_place(text: str, part: str) -> Span | None:
    """Preferably one that is not inside a longer word: "no" is also in "do not guess"."""
    last = found = text.rfind(part)
    while found >= 0:
        end = found + len(part)
        neighbours = text[max(0, found - 1) : found] + text[end : end + 1]
        if not any(neighbour.isalnum() for neighbour in neighbours):
            return found, end
        found = text.rfind(part, 0, found)
    return None if last < 0 else (last, last + len(part))


def _surrounded(turn: Turn, before: str, after: str, counter: TokenCounter) -> Turn:
    """With more of the app's text around the question."""
    if (user := turn.user) is None:
        return turn
    length = len(user.message.text)
    start, end = turn.edits.question or (0, length)
    message = user.message.spliced(length, length, after).spliced(0, 0, before)
    user = user._replace(message=message, tokens=counter.message(message), trim=None)
    return replace(turn, user=user).with_edits(counter, question=(len(before) + start, len(before) + end))
