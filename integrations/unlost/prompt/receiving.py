"""Makes a typed prompt of a request's messages, with all that an earlier stage knew of those that it made."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count, groupby
from operator import is_not
from typing import Generic, TypeVar

from unlost.copying import altered
from unlost.messages import Message
from unlost.prompt.parts import Item, Section
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import Piece, pieces
from unlost.prompt.roles import NO_RESULT, one_system
from unlost.prompt.transit import Format, Reference, last_reference
from unlost.prompt.turns import recounted, turns_of, with_items, with_question
from unlost.tokens import TokenCounter
from unlost.tokens.counter import fingerprint

T = TypeVar("T")


@dataclass
class Receiver(Generic[T]):
    """Reads one request."""

    format: Format[T]
    counter: TokenCounter
    counting: bool = True
    """False where no limit applies. The app's messages then count as nothing, which saves tokenizing them."""
    _given: dict[int, T] = field(default_factory=dict)
    """The app's own object for each message read, by the message's id."""
    _intact: tuple[Sequence[Message], Sequence[T]] = (), ()
    """The messages that came back as an earlier stage made them, and so were not read, and the app's objects."""
    _read: list[Message] = field(default_factory=list)  # Keeps those ids in use.

    def receive(
        self,
        messages: Sequence[T],
        source: tuple[int, Reference] | None = None,
        *,
        question: str | None = None,
        examples: int = 0,
    ) -> Prompt:
        """`source` is where they came from, `question` the user's own words, and `examples` a number of turns."""
        index, (was, rendered, position) = source or (0, Reference(Prompt(self.counter), (), 0))
        first = int(bool(was.system))
        spoken, start = rendered[first:], index - position + first
        end = start + len(spoken)
        intact = start >= 0 and end <= len(messages) and self.format.unchanged(messages[start:end], spoken)
        after = self._items(messages[end:]) if source and intact else []
        follows = next((item.message.role for item in after if item.message.role != "system"), None)
        answered = was.incoming or not was.turns or was.turns[-1].rest
        if source and intact and (follows is None or (follows == "user" and answered)):
            self._intact = spoken, messages[start:end]
            before = self._items(messages[:start])
            turns = (*was.shown, *turns_of(_spoken(after), self.counter))
            prompt = altered(was, examples=(*turns_of(_spoken(before), self.counter), *was.examples), turns=turns)
            items = [*before, *after]
        else:
            items = self._items(messages)
            prompt = self._matched(was, rendered, _spoken(items))
        prompt = altered(prompt, system=self._system(items, was.system), incoming=False)
        # A stage with no limit did not count, and one with another tokenizer counted otherwise.
        alike = was.counter is self.counter or (fingerprint(self.counter) or 0) == fingerprint(was.counter)
        if source and self.counting and (was.limit is None or not alike):
            prompt = recounted(prompt, self.counter)
        prompt = with_question(altered(prompt, counter=self.counter), was, question)
        if was.consolidated and not prompt.consolidated and self._asks_the_same(items, was, rendered):
            prompt = altered(prompt, considered=True, consolidated=True)
        return _examples_apart(prompt, examples)

    def originals(self, rendered: Sequence[Message]) -> list[T | None]:
        """The app's own object for each of these that it has one for."""
        (spoken, theirs), first = self._intact, int(bool(rendered) and rendered[0].role == "system")
        same = next(compress(count(), map(is_not, rendered[first:], spoken)), min(len(rendered) - first, len(spoken)))
        find = {**dict(zip(map(id, spoken[same:]), theirs[same:], strict=True)), **self._given}.get
        return [*map(find, map(id, rendered[:first])), *theirs[:same], *map(find, map(id, rendered[first + same :]))]

    def _asks_the_same(self, items: Sequence[Item], was: Prompt, rendered: Sequence[Message]) -> bool:
        """Whether the last user message is the restated one, which the app has edited or put text around."""
        asked = next((item.message for item in reversed(items) if item.message.role == "user"), None)
        if asked is None or (edited := was.turns[-1].edited) is None:
            return False
        found = last_reference([self._given[id(asked)]], self.format)
        copied = found and found[1].prompt is was and all(m.role != "user" for m in rendered[found[1].position + 1 :])
        return bool(copied) or edited.message.text in asked.text

    def _items(self, messages: Iterable[T]) -> list[Item]:
        items = []
        for original in messages:
            self._read.append(message := self.format.to_core(original))
            self._given[id(message)] = original
            key = getattr(original, "id", None) or f"object {id(original)}"
            counts = self.counting and message.role != "system"
            items.append(Item(0, 0, message, self._tokens(message) if counts else 0, key))
        return items

    def _tokens(self, message: Message) -> int:
        if (tokens := message.derived.get(self.counter)) is None:
            tokens = message.derived[self.counter] = self.counter.message(message)
        return tokens

    def _system(self, items: Sequence[Item], known: Item | None) -> Item | None:
        if (message := one_system(item.message for item in items if item.message.role == "system")) is None:
            return None
        if known and known.tokens and known.message.parts == message.parts:
            return known._replace(message=message)
        return Item(0, 0, message, self.counter.message(message) if self.counting else 0)

    def _matched(self, was: Prompt, rendered: Sequence[Message], items: Sequence[Item]) -> Prompt:
        """For messages that the app has trimmed, edited or added to. What it left as it was keeps its type."""
        made_of = {position: list(group) for position, group in groupby(pieces(was), lambda piece: piece.position)}
        places: defaultdict[object, deque[int]] = defaultdict(deque)
        for position, message in enumerate(rendered):
            places[_said(message)].append(position)
        holders = [i for i, group in made_of.items() if any(isinstance(piece.part, Section) for piece in group)]
        before, kept, sections, reached, summary = list[Item](), list[Item](), list[Section](), -1, None
        for item in items:
            candidates, text = places[_said(item.message) if rendered else None], item.message.text
            while candidates and candidates[0] <= reached:
                candidates.popleft()
            held = (i for i in holders if i > reached and item.message.role == "user" and rendered[i].text in text)
            if (found := candidates.popleft() if candidates else next(held, None)) is None:
                if self.format.is_summary(self._given[id(item.message)]):
                    summary = Section("summary", "earlier_summary", "", text, origin="the app")
                else:
                    (before if rendered and reached < 0 else kept).append(item)
                continue
            reached, own = found, _stored(made_of[found])
            sections += [piece.part for piece in made_of[found] if isinstance(piece.part, Section)]
            if text != rendered[found].text:  # The app has put text around it.
                start = text.index(rendered[found].text)
                words = "\n\n".join(piece.part.message.text for piece in made_of[found] if isinstance(piece.part, Item))
                bare = item.message.spliced(start, start + len(rendered[found].text), words)
                own = [Item.of(bare, self.counter)]
            elif made_of[found][0].region == "examples":
                before, own = [*before, *own], []
            self._given[id(rendered[found])] = self._given[id(item.message)]
            kept += own
        if reached < 0 or not kept:
            before, kept = [], [*before, *kept]
        return replace(
            with_items(was, kept),
            examples=turns_of(before, self.counter),
            head=tuple(section for section in was.head if section in sections),
            summary=was.summary
            if was.summary in sections
            else summary and summary.counted(self.counter.text, self.counter.prompt(())),
            recalled=was.recalled if was.recalled in sections else None,
            tail=tuple(section for section in was.tail if section in sections),
        )


def note_sent(messages: Sequence[T], format: Format[T]) -> None:
    """Tell memory what a model got, where an app has built the request by hand or trimmed it after the last stage."""
    if (source := last_reference(messages, format)) is None or (origin := source[1].prompt.origin) is None:
        return
    was, rendered, _ = source[1]
    if origin.sent is not was or len(messages) != len(rendered):
        origin.sent = Receiver(format, was.counter).receive(messages, source)


def as_written(messages: Sequence[T], format: Format[T]) -> list[Message]:
    """A history without what was added to those of its messages that are still known to come from a prompt."""
    written: list[Message] = []
    for message in messages:
        found = last_reference([message], format)
        prompt, rendered, position = found[1] if found else (None, (), 0)
        if prompt and rendered[position].role != "system" and format.unchanged([message], [rendered[position]]):
            stored = _stored(piece for piece in pieces(prompt) if piece.position == position)
            written += [item.whole.message for item in stored if item.seq or item.message.text != NO_RESULT]
        else:
            written.append(format.to_core(message))
    return written


def _examples_apart(prompt: Prompt, declared: int) -> Prompt:
    """Set a template's examples apart: as many as were declared, and those named as such."""
    turns = prompt.turns
    taken = max(0, min(declared - len(prompt.examples), len(turns) - 1))
    while taken < len(turns) - 1 and turns[taken].items[0].message.data.get("name") == "example_user":
        taken += 1
    return altered(prompt, examples=(*prompt.examples, *turns[:taken]), turns=turns[taken:]) if taken else prompt


def _spoken(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if item.message.role != "system"]


def _stored(made_of: Iterable[Piece]) -> list[Item]:
    """The messages among the pieces, as they were before any edits."""
    return [
        turn.user if turn.user and part is turn.edited else part
        for _, _, part, turn in made_of
        if turn and isinstance(part, Item)
    ]


def _said(message: Message) -> object:
    return (
        message.role,
        message.text,
        tuple(call.id for call in message.calls),
        message.call_id,
        len(message.attachments),
    )
