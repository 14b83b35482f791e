"""Consolidation from a callback, on a chain that is otherwise unchanged.

What PromptHook does is not a documented contract of LangChain's, so each model call is checked for it.
"""

import logging
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import ensure_config

from langchain_unlost.convert import MESSAGES
from langchain_unlost.prompt_hook import PromptHook, build_in_place
from langchain_unlost.providers import UNKNOWN
from langchain_unlost.template_run import TemplateRun
from unlost.api.adapters import AppRequest, ConsolidationPlugin, find_tag, policy_of

logger = logging.getLogger("unlost")

_NO_TEMPLATE = (
    "this model call did not come from a chat prompt template that ran under the callback. Pass the callback in the "
    "chain's config, or use with_callbacks(model, callback), or ConsolidationMiddleware in an agent"
)
_NO_TURNS = (
    "the history reaches the model as one string, which has no turns to restate. Use a chat model and a "
    "ChatPromptTemplate with a MessagesPlaceholder for the history"
)


class _CheckedHook(PromptHook):
    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()
        self._acted = False


class ConsolidationCallback(ConsolidationPlugin, _CheckedHook):
    """Restates the user's earlier turns in the prompt of a chain. The settings are those of `unlost.consolidate`.

    Pass it in a chain's config as `{"callbacks": [callback]}`. For a model that is called with no chat prompt
    template, use `with_callbacks(model, callback)`. Without memory, it knows the question by its variable: `input`,
    `question`, `query` or the like, or else the only other one in that turn.
    """

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        super().on_chat_model_start(serialized, messages, **kwargs)
        # A step between the template and the model may have made the messages anew.
        if kwargs.get("parent_run_id") not in self._chains and not all(map(_was_consolidated, messages)):
            self._cannot_act(_NO_TEMPLATE)

    def on_llm_start(self, serialized: Any, prompts: list[str], **kwargs: Any) -> None:
        if not self._acted:
            self._cannot_act(_NO_TURNS)

    def _formatted(self, run: TemplateRun, value: Any) -> None:
        if run.flattens_history:
            self._cannot_act(_NO_TURNS)
        if isinstance(value, ChatPromptValue):
            build_in_place(value, run, AppRequest(consolidators=(policy_of(self),), target=UNKNOWN), ensure_config())
            self._acted = True

    def _cannot_act(self, reason: str) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            logger.warning("ConsolidationCallback cannot act here: %s.", reason)


def _was_consolidated(messages: list[BaseMessage]) -> bool:
    tag = find_tag(messages, MESSAGES)
    return tag is not None and bool(tag.request.consolidators)
