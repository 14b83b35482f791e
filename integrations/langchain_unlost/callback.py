"""Consolidation from a callback, on a chain that is otherwise unchanged.

What PromptHook does is not a documented contract of LangChain's, so each model call is checked for it.
"""

import logging
from collections import deque
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import ChatPromptValue

from langchain_unlost.prompt_hook import PromptHook, prepare_in_place
from langchain_unlost.templates import TemplateRun, user_texts
from unlost.consolidation.plugin import Consolidating

logger = logging.getLogger("unlost")

_NO_TEMPLATE = (
    "this model call did not come from a chat prompt template that ran under the callback. Pass the callback in the "
    "chain's config, or use with_callbacks(model, callback), or ConsolidationMiddleware in an agent"
)
_NO_TURNS = (
    "the history reaches the model as one string, which has no turns to restate. Use a chat model and a "
    "ChatPromptTemplate with a MessagesPlaceholder for the history"
)
_REMEMBERED = 4096


class _CheckedHook(PromptHook):
    def __init__(self) -> None:
        super().__init__()
        self._ledger = _Ledger()


class ConsolidationCallback(Consolidating, _CheckedHook):
    """Restates the user's earlier turns in the prompt of a chain. The settings are those of `unlost.consolidate`.

    Pass it in a chain's config as `{"callbacks": [callback]}`. For a model that is called with no chat prompt
    template, use `with_callbacks(model, callback)`.
    """

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        if _NO_TEMPLATE not in self._ledger.warned and not all(map(self._ledger.has, messages)):
            self._cannot_act(_NO_TEMPLATE)

    def on_llm_start(self, serialized: Any, prompts: list[str], **kwargs: Any) -> None:
        if not self._ledger.prepared:
            self._cannot_act(_NO_TURNS)

    def _formatted(self, run: TemplateRun, value: Any) -> None:
        if run.flattens_history:
            self._cannot_act(_NO_TURNS)
        if isinstance(value, ChatPromptValue):
            prepare_in_place(value, run, [self._policy])
            self._ledger.add(value.messages)

    def _cannot_act(self, reason: str) -> None:
        if reason not in self._ledger.warned:
            self._ledger.warned.add(reason)
            logger.warning("ConsolidationCallback cannot act here: %s.", reason)


class _Ledger:
    """The prompts lately prepared, and the warnings given."""

    def __init__(self) -> None:
        self.prepared: deque[tuple[int, bool]] = deque(maxlen=_REMEMBERED)
        self.warned: set[str] = set()

    def add(self, messages: Sequence[BaseMessage]) -> None:
        self.prepared.appendleft(_mark(messages))

    def has(self, messages: Sequence[BaseMessage]) -> bool:
        """A step between the template and the model may have trimmed the earlier turns."""
        question, follows = _mark(messages)
        recent = self.prepared.copy()
        return (question, follows) in recent or (question, True) in recent


def _mark(messages: Sequence[BaseMessage]) -> tuple[int, bool]:
    turns = user_texts(messages)
    return hash(tuple(turns[-1:])), len(turns) > 1
