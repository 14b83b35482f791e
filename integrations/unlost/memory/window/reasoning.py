"""Keeps parts of a prompt unchanged while the model's reasoning depends on them."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import TypeVar

from unlost.memory.tape.journal import Cache
from unlost.memory.tape.state import State
from unlost.messages.content import Reasoning
from unlost.prompt.parts import CountedMessage

T = TypeVar("T")


def frozen_while_reasoning(cache: Cache, name: str, state: State, make: Callable[[], T], *, is_new_turn: bool) -> T:
    """Makes a value anew, unless the model has reasoned in the running turn.

    A provider refuses a model's reasoning if the prompt before it has changed. So from then on, the value stays as it
    was when the model reasoned.
    """
    question = None if is_new_turn else state.running
    if question is None:
        key = None
    else:
        key = state.tape and state.tape.id, question.seq, state.start, state.erased
        known: tuple[object, T] | None = cache.derived.get(name)
        if known and known[0] == key and _has_reasoned(state.queue, question):
            return known[1]
    value = make()
    cache.derived[name] = key, value
    return value


def _has_reasoned(queue: Sequence[CountedMessage], question: CountedMessage) -> bool:
    steps = takewhile(lambda item: item is not question, reversed(queue))
    return any(isinstance(part, Reasoning) for item in steps for part in item.message.parts)
