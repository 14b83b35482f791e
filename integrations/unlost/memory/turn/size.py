"""Decides how many tokens a turn's prompts may have."""

from typing import NamedTuple

from unlost.memory.options import Options
from unlost.memory.services import Services
from unlost.memory.tape.journal import Journal
from unlost.memory.turn.settings import TurnSettings
from unlost.request.pending import AppRequest


class PromptSize(NamedTuple):
    options: Options
    """The Memory's options, adjusted to the model's window if the Memory has no size of its own."""
    tokens: int
    is_whole_request: bool
    """Whether `tokens` covers the app's own text too, and not only the history."""
    is_assumed: bool = False
    """Whether nobody has given a size, so that `tokens` is the default."""


def size_of(request: AppRequest, settings: TurnSettings, journal: Journal, services: Services) -> PromptSize:
    """The size that the app gave wins. Then comes the window that the model declares, and last the default."""
    options = journal.options
    is_from_agent = request.calls_tools and settings.store_steps is not None
    is_whole_request = settings.is_whole_request or is_from_agent or options.budget is not None
    if options.has_size or settings.max_tokens:
        return PromptSize(options, settings.max_tokens or options.max_tokens, is_whole_request)
    window = stated_window(request, options) or journal.cache.window
    if window:
        return PromptSize(services.options_for(window), window, is_whole_request=True)
    return PromptSize(options, options.max_tokens, is_whole_request, is_assumed=True)


def stated_window(request: AppRequest, options: Options) -> int | None:
    """Returns the smallest Budget's size. With no Budget, a Memory that has no size takes the model's window."""
    budgets = [budget.max_tokens for budget in (request.own_budget, options.budget) if budget]
    if budgets:
        return min(budgets)
    return None if options.has_size else request.target.window
