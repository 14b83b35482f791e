"""Measures the text that an app puts around memory's history. A `Frame` holds that text."""

from collections.abc import Sequence

from unlost.messages.message import Message
from unlost.prompt.framing import Frame
from unlost.prompt.parts import CountedMessage
from unlost.tokens.counter import TokenCounter, cached_count


def tokens_around(frame: Frame, question: str | None, counter: TokenCounter) -> int:
    """Returns what the frame adds to the history, apart from its system message and the user's own question."""
    tokens = sum(cached_count(message, counter) for message in frame.messages)
    tokens += sum(counter.text(text) + 1 for text in frame.around if text)
    if frame.question and question is not None:
        tokens -= counter.message(Message.of("user", question))
    return max(0, tokens)


def growth_by_edits(frame: Frame, queue: Sequence[CountedMessage], counter: TokenCounter) -> int:
    """Returns how many tokens longer the app's edits make the stored messages."""
    if not frame.edits:
        return 0
    growth = 0
    for item in queue:
        edited = frame.edits.get(item.key or "")
        if edited:
            growth += cached_count(edited, counter) - cached_count(item.message, counter)
    return max(0, growth)


def system_texts(frame: Frame) -> list[str]:
    return [message.text for message in (frame.system, *frame.messages) if message and message.role == "system"]
