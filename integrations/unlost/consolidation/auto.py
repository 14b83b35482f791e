"""The default strategy: it puts a task's earlier pieces before the turn that adds to it, and changes nothing else."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from unlost.consolidation.wording import Wording, fixed_parts, phrases_for
from unlost.tasks.exchanges import Exchange
from unlost.tasks.tracking import Related, Tasks
from unlost.tasks.turn_features import TurnFeatures
from unlost.tokens import TokenCounter

LOOK_BACK = 16
"""How many turns are read, the current one included."""

_LONGEST_OFFER = 160
"""In characters."""


class Piece(NamedTuple):
    """One thing that the user has said about the task."""

    text: str
    offer: str = ""
    """The assistant's words that it replies to, if it means nothing without them."""


class Restatement(NamedTuple):
    before: str
    after: str


def may_add(turn: Exchange) -> bool:
    """Whether a turn could be a piece of a task. Most cannot, and then no other turn needs to be read."""
    reading = TurnFeatures(turn)
    return reading.is_brief and not reading.asks


def pieces_by_rules(exchanges: Sequence[Exchange], related: Related | None) -> list[Piece]:
    """The pieces of the task that the last turn adds to, with that turn last. Empty if it adds to none."""
    tasks = Tasks(exchanges, related)
    request, *added = (tasks.readings[index] for index in tasks.pieces(tasks.last))
    if not added or not request.is_plain or added[-1].asks:
        return []
    # Neither "Yes." nor "No, wait!" after "Shall I delete it?" is a reason to give the order once more.
    last = added[-1]
    only_decides = not last.subject or (last.is_bare and last.denies and not request.is_repeatable)
    if only_decides and not (last.has_figure or last.has_name or request.makes):
        return []
    # "The password works now." is about the question before it, but gives nothing to answer it with.
    was_asked = any(turn.asked_back for turn in (request, *added))
    if not (request.makes or was_asked or any(turn.has_figure or turn.requires for turn in added)):
        return []

    pieces = [Piece(request.text)]
    for before, turn in pairwise([request, *added]):
        # An app that stores what was sent has the earlier pieces in this turn already.
        if turn.text.startswith(request.text):
            pieces = [piece for piece in pieces if piece.text not in turn.text]
        pieces.append(Piece(turn.statements, _offer_in(before) if turn.is_bare else ""))
    return pieces


def candidates(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """The turns that a rewriter may pick from: the last speaker's, since anything was done or pasted."""
    found: list[Exchange] = []
    for exchange in reversed(exchanges):
        if exchange.speaker != exchanges[-1].speaker and not exchange.acted:
            continue
        reading = TurnFeatures(exchange)
        if reading.is_done or not reading.is_plain:
            break
        found.append(exchange)
    return found[::-1]


def restatement(pieces: Sequence[Piece], wording: Wording, cap: int, counter: TokenCounter) -> Restatement | None:
    """The text around the last of `pieces`, or None if it takes over `cap` tokens: a part of a task would mislead."""
    if len(pieces) < 2:
        return None
    *earlier, current = pieces
    phrases = phrases_for(wording, " ".join(piece.text for piece in pieces))
    head, middle, tail = fixed_parts(phrases.auto)
    # Models do best with one paragraph, which reads as the request would have if it had been made whole.
    paragraph = " ".join(_quoted(piece.offer) + _as_sentence(piece.text) for piece in earlier)
    before = head + paragraph + middle + _quoted(current.offer)
    return Restatement(before, tail) if counter.text(before + tail) <= cap else None


def _offer_in(turn: TurnFeatures) -> str:
    """The whole answer if that is short, or else its closing question. Empty if it offered nothing."""
    if not (turn.asked_back or turn.consults):
        return ""
    offers = (" ".join(text.split()) for text in (turn.exchange.answer, turn.asked_back))
    return next((offer for offer in offers if len(offer) <= _LONGEST_OFFER), "")


def _quoted(offer: str) -> str:
    return f"(“{offer}”) " if offer else ""


def _as_sentence(text: str) -> str:
    return f"{text}." if text[-1].isalnum() else text
