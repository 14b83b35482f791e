"""The default strategy: it puts a task's earlier pieces before the turn that adds to it, and changes nothing else."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from unlost.consolidation.wording import Wording, fixed_parts, phrases_for
from unlost.prompt.parts import Turn
from unlost.tasks.exchanges import Exchange
from unlost.tasks.tracking import Related, Tasks
from unlost.tasks.turn_features import TurnFeatures
from unlost.tokens import TokenCounter

LOOK_BACK = 16
"""How many turns are read, including the current one."""

_MAX_OFFER_CHARACTERS = 160


class Piece(NamedTuple):
    """One thing that the user has said about the task."""

    text: str
    offer: str = ""
    """The assistant's words that it replies to, if it means nothing without them."""


def may_add(turn: TurnFeatures) -> bool:
    """Says whether a turn could be a piece of a task. Most cannot, and then no other turn needs to be read."""
    return turn.is_brief and not turn.asks


def pieces_by_rules(turns: Sequence[TurnFeatures], related: Related | None) -> list[Piece]:
    """Returns the pieces of the task that the last turn adds to, with that turn last, or none if it adds to no task."""
    tasks = Tasks(turns, related)
    request, *additions = (tasks.readings[index] for index in tasks.pieces(tasks.last))
    if not _is_worth_restating(request, additions):
        return []

    pieces = [Piece(request.text)]
    for previous, turn in pairwise([request, *additions]):
        # An app that stores what was sent has the earlier pieces in this turn already.
        if turn.text.startswith(request.text):
            pieces = [piece for piece in pieces if piece.text not in turn.text]
        offer = _offer_in(previous) if turn.is_bare else ""
        pieces.append(Piece(turn.statements, offer))
    return pieces


def candidates(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """Returns the turns that a rewriter may pick from: the last speaker's, since anything was done or pasted."""
    found: list[Exchange] = []
    for exchange in reversed(exchanges):
        if exchange.speaker != exchanges[-1].speaker and not exchange.acted:
            continue
        features = TurnFeatures(exchange)
        if features.is_done or not features.is_plain:
            break
        found.append(exchange)
    return found[::-1]


def restated(turn: Turn, pieces: Sequence[Piece], wording: Wording, cap: int, counter: TokenCounter) -> Turn:
    """Returns the current turn, which is the last of `pieces`, with the earlier pieces before its words.

    If they take more than `cap` tokens, the turn stays as it is, because a part of a task would mislead.
    """
    if len(pieces) < 2:
        return turn
    *earlier, current = pieces
    phrases = phrases_for(wording, " ".join(piece.text for piece in pieces))
    head, middle, tail = fixed_parts(phrases.auto)
    # Models do best with one paragraph, which reads as the request would have if it had been made whole.
    paragraph = " ".join(_quoted(piece.offer) + _as_sentence(piece.text) for piece in earlier)
    before = head + paragraph + middle + _quoted(current.offer)
    if counter.text(before + tail) > cap:
        return turn
    return turn.with_edits(counter, before=before, after=tail)


def _is_worth_restating(request: TurnFeatures, additions: Sequence[TurnFeatures]) -> bool:
    """Says whether the later turns give the model something new to answer the request with."""
    if not additions or not request.is_plain or additions[-1].asks:
        return False
    # Neither "Yes." nor "No, wait!" after "Shall I delete it?" is a reason to give the order once more.
    last = additions[-1]
    only_decides = not last.subject or (last.is_bare and last.denies and not request.is_repeatable)
    if only_decides and not (last.has_figure or last.has_name or request.makes):
        return False
    # "The password works now." is about the question before it, but gives nothing to answer it with.
    was_asked = any(turn.asked_back for turn in (request, *additions))
    return request.makes or was_asked or any(turn.has_figure or turn.requires for turn in additions)


def _offer_in(turn: TurnFeatures) -> str:
    """Returns the turn's whole answer if that is short, or else its closing question, or "" if it offered nothing."""
    if not (turn.asked_back or turn.consults):
        return ""
    offers = (" ".join(text.split()) for text in (turn.exchange.answer, turn.asked_back))
    return next((offer for offer in offers if len(offer) <= _MAX_OFFER_CHARACTERS), "")


def _quoted(offer: str) -> str:
    return f"(“{offer}”) " if offer else ""


def _as_sentence(text: str) -> str:
    return f"{text}." if text[-1].isalnum() else text
