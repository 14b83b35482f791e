"""Changes a chain's prompt from a callback.

A handler cannot change what `on_chat_model_start` is given. It can replace the messages of the fresh value that a
chat prompt template has just made.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import ensure_config

from langchain_unlost.stage import Stage
from langchain_unlost.templates import TemplateRun
from unlost import Budget
from unlost.calls import offload
from unlost.consolidation.policy import Consolidator


class PromptHook(BaseCallbackHandler, ABC):
    run_inline = True
    raise_error = True

    def __init__(self) -> None:
        super().__init__()
        self._running: dict[UUID, TemplateRun] = {}

    @abstractmethod
    def _formatted(self, run: TemplateRun, value: Any) -> None:
        """Called with each value that a prompt template makes. It may block."""

    def on_chain_start(self, serialized: dict[str, Any] | None, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if kwargs.get("run_type") == "prompt":
            self._running[run_id] = TemplateRun.of(serialized, inputs)

    @property
    def on_chain_end(self) -> Callable[..., Any]:
        """A coroutine function on an event loop, which a rewriter must not block, and else a plain one."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return self._end
        return self._aend

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._running.pop(run_id, None)

    def _end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._running.pop(run_id, None):
            self._formatted(run, outputs)

    async def _aend(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._running.pop(run_id, None):
            await offload(self._formatted, run, outputs)


class FittingHook(PromptHook):
    """Fits each prompt that is given the history to a budget."""

    def __init__(self, budget: Budget, history_key: str) -> None:
        super().__init__()
        self._budget = budget
        self._history_key = history_key

    def _formatted(self, run: TemplateRun, value: Any) -> None:
        if isinstance(value, ChatPromptValue) and self._history_key in run.inputs:
            prepare_in_place(value, run, (), self._budget)


def prepare_in_place(
    value: ChatPromptValue, run: TemplateRun, policies: Sequence[Consolidator], budget: Budget | None = None
) -> None:
    given = value.messages
    stage = Stage(given, policies, ensure_config(), budget, question=run.question(given), examples=run.examples(given))
    value.messages = stage.build()
