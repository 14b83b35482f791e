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

_SHOWN_ANSWER_CHARACTERS = 200
_MAX_DIGITS = 3


@dataclass(frozen=True, slots=True)
class RewriterClient:
    """Calls the user's rewriter and checks its reply. A failure is logged, and never fails the turn."""

    rewriter: Rewriter
    timeout: float
    replies: Replies
    """A cache that the steps of a tool loop share, so that the rewriter is asked only once a turn."""

    def merge(self, prompt: str, said: Sequence[str]) -> str | None:
        """Returns one request that holds all that was `said`, or None if the rewriter failed."""
        return self._ask(prompt, lambda reply: _is_merged(reply, said, prompt), wanted="request", fallback="restart")

    def pick(self, prompt: str, turns: Sequence[Exchange]) -> list[Piece] | None:
        """Returns the turns that the rewriter names and then the last turn, or None if the rewriter failed."""
        *earlier, current = turns

        def is_usable(reply: str) -> bool:
            return _numbers(reply, len(earlier)) is not None

        reply = self._ask(prompt, is_usable, wanted="list of message numbers", fallback="the rules")
        if reply is None:
            return None
        numbers = _numbers(reply, len(earlier))
        if not numbers:
            return []
        chosen = [earlier[number - 1] for number in numbers]
        return [Piece(turn.question) for turn in (*chosen, current)]

    def _ask(self, prompt: str, is_usable: Callable[[str], bool], *, wanted: str, fallback: str) -> str | None:
        """Returns the rewriter's reply, or None after a warning, which names what was `wanted` and the `fallback`."""
        if prompt in self.replies:
            return self.replies[prompt]
        text = None
        fault = ""
        try:
            reply: object = call(self.rewriter, encodable(prompt), timeout=self.timeout)
        except Exception as error:
            fault = f"failed ({type(error).__name__})"
        else:
            if not isinstance(reply, str):
                fault = f"returned {type(reply).__name__}, not a string (summarizer_from makes a rewriter of a model)"
            elif (cleaned := _without_label(without_thinking(reply))) and is_usable(cleaned):
                text = encodable(cleaned)
            else:
                fault = f"returned no {wanted}"
        if fault:
            logger.warning("The rewriter %s, so this turn uses %s.", fault, fallback)
        self.replies[prompt] = text
        return text


def numbered(turns: Sequence[Exchange]) -> str:
    """Returns a conversation as the rewriter is shown it. Each message takes one line, so none can pass for another."""
    lines = []
    for number, turn in enumerate(turns[:-1], 1):
        answer = " ".join(turn.answer[:_SHOWN_ANSWER_CHARACTERS].split())
        lines += [f"{number}. User: {turn.question}", f"   Assistant: {answer}"]
    return "\n".join([*lines, f"Last message: {turns[-1].question}"])


def _without_label(reply: str) -> str:
    """Removes the label that the prompt ends with, which models often repeat."""
    return reply.removeprefix("User:").removeprefix("Numbers:").strip()


def _is_merged(reply: str, said: Sequence[str], prompt: str) -> bool:
    """Says whether a reply is the user's request, rather than an answer, a refusal or a remark on the prompt."""
    if is_refusal(reply):
        return False
    # If the user began with a request, the reply has to begin with one too.
    first_turn = _first_sentence(said[0])
    if (first_turn.asks or first_turn.requests) and not _first_sentence(reply).could_be_request:
        return False

    user_words = frozenset().union(*map(keywords_of, said))
    reply_words = keywords_of(reply)
    instruction_words = keywords_of(prompt) - user_words
    if reply_words & instruction_words:
        return False
    # The reply has to keep half of the user's words, and half of its own words have to be the user's.
    return 2 * len(user_words & reply_words) >= max(len(user_words), len(reply_words))


def _first_sentence(text: str) -> TurnFeatures:
    first = "".join(sentences(text)[:1])
    return TurnFeatures(Exchange(first.strip()))


def _numbers(reply: str, count: int) -> list[int] | None:
    """Returns the sorted numbers, none above `count`, that a reply consists of, or None for any other reply.

    A 0 means that the rewriter picks no turn.
    """
    words = reply.strip("[]().`*\"' ").replace(",", " ").replace("，", " ").split()
    if not words or not all(word.isdecimal() and len(word) <= _MAX_DIGITS for word in words):
        return None
    numbers = sorted({int(word) for word in words})
    if numbers[-1] > count:
        return None
    return [] if numbers[0] == 0 else numbers
