"""A conversation as plain data: what the user said in each turn, and what came of it."""

from collections.abc import Iterable
from typing import NamedTuple

from unlost.messages.message import FORGOTTEN, Message, name_of
from unlost.text.thinking import without_thinking

_MAX_EXCHANGES = 8


class Exchange(NamedTuple):
    """One turn of a conversation."""

    question: str
    """The user's own words, whether or not they ask anything."""
    answer: str = ""
    """The assistant's last text in that turn."""
    acted: bool = False
    """Whether the assistant did more than write, as it does when it calls a tool."""
    speaker: str = ""


def words_of(message: Message) -> str:
    """Returns a message's text without a model's thinking. For an erased message it is empty."""
    if message.text == FORGOTTEN:
        return ""
    return without_thinking(message.text) if message.role == "assistant" else message.text.strip()


def exchanges_before(turn: str | None, newest_first: Iterable[Message]) -> list[Exchange]:
    """Returns the last few questions with their answers, oldest first. It reads no more messages than it needs.

    Agents store a turn before they search, so `turn` is left out if it is the last question and has no final answer.
    """
    found: list[Exchange] = []
    answer, acted = "", False
    is_running = True  # Whether the newest turn still lacks its final answer.
    for message in newest_first:
        if message.role == "assistant":
            answer = answer or words_of(message)
            acted = acted or bool(message.calls)
            is_running = is_running and bool(message.calls)
        elif message.role == "user":
            question = words_of(message)
            is_current_turn = is_running and turn is not None and question == turn.strip()
            if not is_current_turn:
                found.append(Exchange(question, answer, acted, name_of(message)))
            answer, acted, is_running = "", False, False
            if len(found) == _MAX_EXCHANGES:
                break
    return found[::-1]
