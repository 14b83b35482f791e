"""Consolidation from a callback, on a chain that is otherwise unchanged.

A handler cannot change what `on_chat_model_start` is given. It can replace the messages of the fresh value that a
chat prompt template has just made. That is not a documented contract, so each model call is checked for it.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import ensure_config

from langchain_unlost.stage import Consolidating, Stage
from langchain_unlost.templates import TemplateRun, user_texts
from unlost.calls import offload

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


class ConsolidationCallback(Consolidating, BaseCallbackHandler):
    """Restates the user's earlier turns in the prompt of a chain. The settings are those of `unlost.consolidate`.

    Pass it in a chain's config as `{"callbacks": [callback]}`. For a model that is called with no chat prompt
    template, use `with_callbacks(model, callback)`.
    """

    run_inline = True
    raise_error = True

    @cached_property
    def _ledger(self) -> "_Ledger":
        return _Ledger()

    def on_chain_start(self, serialized: dict[str, Any] | None, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if kwargs.get("run_type") == "prompt":
            self._ledger.running[run_id] = TemplateRun.of(serialized, inputs)

    @property
    def on_chain_end(self) -> Callable[..., Any]:
        """A coroutine function on an event loop, which a rewriter must not block, and else a plain one."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return self._end
        return self._aend

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._ledger.running.pop(run_id, None)

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        if _NO_TEMPLATE not in self._ledger.warned and not all(map(self._ledger.has, messages)):
            self._cannot_act(_NO_TEMPLATE)

    def on_llm_start(self, serialized: Any, prompts: list[str], **kwargs: Any) -> None:
        if not self._ledger.prepared:
            self._cannot_act(_NO_TURNS)

    def _end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        run = self._ledger.running.pop(run_id, None)
        if run is None:
            return
        if run.flattens_history:
            self._cannot_act(_NO_TURNS)
        if isinstance(outputs, ChatPromptValue):
            given = outputs.messages
            question, examples = run.question(given), run.examples(given)
            outputs.messages = Stage(
                given, [self._policy], ensure_config(), question=question, examples=examples
            ).build()
            self._ledger.add(outputs.messages)

    async def _aend(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run_id in self._ledger.running:
            await offload(self._end, outputs, run_id=run_id)

    def _cannot_act(self, reason: str) -> None:
        if reason not in self._ledger.warned:
            self._ledger.warned.add(reason)
            logger.warning("ConsolidationCallback cannot act here: %s.", reason)


class _Ledger:
    """The template runs under way, the prompts lately prepared, and the warnings given."""

    def __init__(self) -> None:
        self.running: dict[UUID, TemplateRun] = {}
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
