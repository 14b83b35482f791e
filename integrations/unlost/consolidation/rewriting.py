"""Asks the user's model to merge turns, or to pick those that make up the open task."""

import logging
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from dataclasses import dataclass

from unlost.consolidation.auto import Piece
from unlost.support.calls import call
from unlost.tasks.exchanges import Exchange
from unlost.tasks.subjects import keywords_of
from unlost.tasks.turn_features import TurnFeatures
from unlost.text.quoting import encodable
from unlost.text.refusals import is_refusal
from unlost.text.sentences import sentences
from unlost.text.thinking import without_thinking

logger = logging.getLogger("unlost")

Rewriter = Callable[[str], str | Awaitable[str]]
Replies = MutableMapping[str, str | None]
"""The rewriter's reply to each prompt of one turn, or None where it failed."""

_ANSWER = 200  # Characters of each answer that the rewriter is shown.


@dataclass(frozen=True, slots=True)
class Asker:
    """Asks a rewriter once a turn, however many steps its tool loop takes, if each step has the same `replies`."""

    rewriter: Rewriter
    timeout: float
    replies: Replies

    def merged(self, prompt: str, said: Sequence[str]) -> str | None:
        """One request for all the turns that were `said`, or None after a warning."""
        return self._reply(prompt, "restart", lambda reply: _is_merged(reply, said, prompt))

    def picked(self, prompt: str, turns: Sequence[Exchange]) -> list[Piece] | None:
        """The turns that the model names, in the user's words, and then the last one; or None after a warning."""
        reply = self._reply(prompt, "the rules", lambda reply: _numbers(reply, len(turns) - 1) is not None)
        if reply is None:
            return None
        chosen = [turns[number - 1] for number in _numbers(reply, len(turns) - 1) or ()]
        return [Piece(said.question) for said in (*chosen, turns[-1])] if chosen else []

    def _reply(self, prompt: str, fallback: str, usable: Callable[[str], bool]) -> str | None:
        if prompt not in self.replies:
            self.replies[prompt] = self._ask(prompt, fallback, usable)
        return self.replies[prompt]

    def _ask(self, prompt: str, fallback: str, usable: Callable[[str], bool]) -> str | None:
        try:
            reply: object = call(self.rewriter, encodable(prompt), timeout=self.timeout)
        except Exception as error:
            fault = f"failed ({type(error).__name__})"
        else:
            if not isinstance(reply, str):
                fault = f"returned {type(reply).__name__}, not a string (summarizer_from makes a rewriter of a model)"
            elif (text := _without_label(without_thinking(reply))) and usable(text):
                return encodable(text)
            else:
                fault = "returned no request" if fallback == "restart" else "returned no list of message numbers"
        logger.warning("The rewriter %s, so this turn uses %s.", fault, fallback)
        return None


def numbered(turns: Sequence[Exchange]) -> str:
    """A conversation as the rewriter is shown it. Each message takes one line, so none can pass for another."""
    lines = []
    for number, said in enumerate(turns[:-1], 1):
        lines += [f"{number}. User: {said.question}", f"   Assistant: {' '.join(said.answer[:_ANSWER].split())}"]
    return "\n".join([*lines, f"Last message: {turns[-1].question}"])


def _without_label(reply: str) -> str:
    """Models often repeat the label that the prompt ends with."""
    return reply.removeprefix("User:").removeprefix("Numbers:").strip()


def _is_merged(reply: str, said: Sequence[str], prompt: str) -> bool:
    """Whether a reply is the user's request, rather than an answer, a refusal or a remark on the prompt.

    It has to open with a request if the user did, keep half of the user's words, and consist of those by half.
    """
    if is_refusal(reply):
        return False
    asked, merged = _opening_of(said[0]), _opening_of(reply)
    if (asked.asks or asked.requests) and not merged.could_be_request:
        return False
    given, used = frozenset().union(*map(keywords_of, said)), keywords_of(reply)
    if used & (keywords_of(prompt) - given):
        return False
    return 2 * len(given & used) >= max(len(given), len(used))


def _opening_of(text: str) -> TurnFeatures:
    first_sentence = "".join(sentences(text)[:1])
    return TurnFeatures(Exchange(first_sentence.strip()))


def _numbers(reply: str, count: int) -> list[int] | None:
    """The numbers in a reply that holds nothing else. 0 stands for none."""
    parts = reply.strip("[]().`*\"' ").replace(",", " ").replace("，", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 4 and int(part) <= count for part in parts):
        return None
    numbers = sorted({int(part) for part in parts})
    return [] if numbers[0] == 0 else numbers
