"""Leaves room for a LlamaIndex chat engine, which reads the history first and gives its passages what is left."""

from dataclasses import replace

from unlost.memory.options import Options
from unlost.prompt.fitting import FitOptions, make_room
from unlost.prompt.prompt import Prompt
from unlost.tokens.budget import QUESTION_SHARE

_ENGINE_TOKENS = 750
"""LlamaIndex keeps 500 tokens free beside its template, and fails if it cannot."""


def engine_tokens(limit: int) -> int:
    """Returns what an engine needs of the window for its own text, before any passage."""
    return max(int(QUESTION_SHARE * limit), min(_ENGINE_TOKENS, limit // 4))


def passage_tokens(limit: int, options: Options) -> int:
    return int(limit * options.passages_share)


def with_room_for_passages(prompt: Prompt, window: int, options: Options) -> Prompt:
    """Shortens the history, since an engine splits its passages over several requests if they have too little room.

    Nothing is lost by this: the plugin that sees the whole request restores all of the history that fits.
    """
    limit = window - passage_tokens(window, options) - engine_tokens(window)
    shorter, _ = make_room(replace(prompt, limit=limit), FitOptions(window))
    return replace(shorter, limit=prompt.limit)
