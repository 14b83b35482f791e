"""A prompt as its system message and its turns, and edits that leave the rest of a message as it is."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Literal

from unlost.messages import Message, Opaque, Text
from unlost.quoting import Section, split
from unlost.turns import NO_QUESTION, paired

Span = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Change:
    """One thing that was done to a prompt. It holds no message text."""

    action: Literal["restated", "rewritten", "pinned", "dropped", "cut"]
    part: str
    tokens: int
    """How many tokens were added or, if dropped or cut, removed."""

    def __str__(self) -> str:
        return f"{self.action} {self.part} ({self.tokens} tokens)"


@dataclass(frozen=True)
class Turn:
    """A user message and all that follows it until the user speaks again."""

    user: Message
    rest: tuple[Message, ...] = ()

    @cached_property
    def _split(self) -> tuple[list[Section], str]:
        return split(self.user.text)

    @property
    def sections(self) -> list[Section]:
        """What memory quoted at the start of the message."""
        return self._split[0]

    @property
    def words(self) -> str:
        """The text after the sections."""
        return self._split[1]

    @property
    def start(self) -> int:
        """Where the words begin in the message's text."""
        return len(self.user.text) - len(self.words)

    @property
    def spoken(self) -> bool:
        """Whether the user said or attached anything, or this turn is a filler."""
        return self.words.strip() not in ("", NO_QUESTION) or bool(self.user.attachments)

    @property
    def messages(self) -> list[Message]:
        return [self.user, *self.rest]

    def question_span(self, question: str | None, closing: str = "") -> Span:
        """Where the bare question stands in the text. If that is unknown, it is all the words before `closing`."""
        text = self.user.text
        end = len(text)
        if closing and self.words.endswith(closing):
            end = max(self.start, len(text.removesuffix(closing).removesuffix("\n").removesuffix("\n")))
        bare = split(question)[1].strip() if question else ""
        found = _last_whole(text, bare, self.start, end) if bare else -1
        return (self.start, end) if found < 0 else (found, found + len(bare))

    def spliced(self, start: int, end: int, text: str) -> "Turn":
        return replace(self, user=spliced(self.user, start, end, text))

    def with_sections(self, sections: Iterable[Section]) -> "Turn":
        """This turn with other sections, each once."""
        unique = list(dict.fromkeys(sections))
        if unique == self.sections:
            return self
        bare = spliced(self.user, 0, self.start, "")
        return replace(self, user=bare.prefixed("\n\n".join(section.text for section in unique)))


@dataclass(frozen=True, slots=True)
class Layout:
    """A valid prompt: at most one system message, then a template's example turns, then the conversation."""

    system: Message | None
    examples: tuple[Turn, ...]
    turns: tuple[Turn, ...]

    @staticmethod
    def of(messages: Sequence[Message]) -> "Layout":
        """Lay out any messages: system messages and neighbours of one role are merged, and calls are paired."""
        systems = list({m.text or id(m): m for m in messages if m.role == "system"}.values())
        groups: list[list[Message]] = []
        for _, message in paired([message for message in messages if message.role != "system"]):
            if not groups:
                groups.append([message] if message.role == "user" else [Message.of("user", NO_QUESTION), message])
            elif (last := groups[-1][-1]).role == message.role != "tool":
                groups[-1][-1] = _merged(last, message)
            elif message.role == "user" and not _continues(message, last):
                groups.append([message])
            else:
                groups[-1].append(message)
        turns = tuple(Turn(group[0], tuple(group[1:])) for group in groups)
        return Layout(reduce(Message.merged, systems) if systems else None, (), turns)

    @property
    def messages(self) -> list[Message]:
        spoken = [message for turn in (*self.examples, *self.turns) for message in turn.messages]
        return [self.system, *spoken] if self.system else spoken

    def with_current(self, turn: Turn) -> "Layout":
        return replace(self, turns=(*self.turns[:-1], turn))


def spliced(message: Message, start: int, end: int, text: str) -> Message:
    """Put `text` in place of `message.text[start:end]`. Other blocks, and each block's own fields, stay."""
    content = message.data.get("content")
    if start == end and not text:
        return message
    if not isinstance(content, list | tuple) or not any(isinstance(part, Text) for part in message.parts):
        return message.with_text(message.text[:start] + text + message.text[end:])
    attachments = {id(block) for block in message.attachments}
    blocks: list[Any] = []
    offset = 0
    for block in content:
        if id(block) in attachments:
            blocks.append(block)
            continue
        old = block if isinstance(block, str) else block["text"]
        inserted = text if offset <= start <= offset + len(old) else ""
        new = old[: max(0, start - offset)] + inserted + old[max(0, end - offset) :]
        offset += len(old) + 1
        if new:
            blocks.append(new if isinstance(block, str) else {**block, "text": new})
    return message.replace(content=blocks or "")


def _last_whole(text: str, part: str, start: int, end: int) -> int:
    """The last place of `part`, preferably not inside a longer word: "no" is also in "do not guess"."""
    last = found = text.rfind(part, start, end)
    while found >= 0:
        edges = text[max(start, found - 1) : found] + text[found + len(part) : found + len(part) + 1]
        if not any(edge.isalnum() for edge in edges):
            return found
        found = text.rfind(part, start, found)
    return last


def _merged(first: Message, later: Message) -> Message:
    if first.role != "user":
        return first.merged(later)
    one, two = Turn(first), Turn(later)
    words = one.with_sections(()).user.merged(two.with_sections(()).user)
    return Turn(words).with_sections([*one.sections, *two.sections]).user


def _continues(message: Message, last: Message) -> bool:
    """Whether a user message is a step of a tool loop: a provider's own form of a result, or a notice from memory."""
    blocks = (part.block for part in message.parts if isinstance(part, Opaque) and isinstance(part.block, Mapping))
    if any(block.get("type") == "tool_result" or "toolResult" in block for block in blocks):
        return True
    return last.role == "tool" and not Turn(message).words.strip()
