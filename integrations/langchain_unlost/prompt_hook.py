"""Changes a chain's prompt from a callback.

A handler cannot change what `on_chat_model_start` is given. It can replace the messages of the fresh value that a
chat prompt template has just made.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import ensure_config

from langchain_unlost.convert import MESSAGES
from langchain_unlost.providers import UNKNOWN, read
from langchain_unlost.templates import TemplateRun
from langchain_unlost.tracing import reported
from unlost.calls import in_event_loop, offload
from unlost.consolidation.policy import Consolidator
from unlost.prompt.prompt import Prompt
from unlost.prompt.receiving import note_sent
from unlost.prompt.transit import last_reference
from unlost.providers.learning import Receipt
from unlost.providers.target import Target
from unlost.request import Request


class ReplyReader(BaseCallbackHandler):
    """Reads the replies to prepared requests, which a chain may parse before anything else sees them."""

    run_inline = True

    def __init__(self) -> None:
        super().__init__()
        self._receipts: dict[UUID, Receipt] = {}

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        if (found := last_reference(messages[0][-2:], MESSAGES)) and (receipt := found[1].prompt.receipt):
            self._receipts[kwargs["run_id"]] = receipt

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        if receipt := self._receipts.get(run_id):
            read(getattr(chunk, "message", None), receipt)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if receipt := self._receipts.pop(run_id, None):
            read(response, receipt)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._receipts.pop(run_id, None)


class PromptHook(ReplyReader, ABC):
    raise_error = True

    def __init__(self) -> None:
        super().__init__()
        self._running: dict[UUID, TemplateRun] = {}
        self._chains: set[UUID | None] = set()
        """The running chains in which a template has run."""

    @abstractmethod
    def _formatted(self, run: TemplateRun, value: Any) -> None:
        """Called with each value that a prompt template makes. It may block."""

    def on_chain_start(self, serialized: dict[str, Any] | None, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if kwargs.get("run_type") == "prompt":
            self._running[run_id] = TemplateRun.of(serialized, inputs)
            self._chains.update(filter(None, [kwargs.get("parent_run_id")]))

    @property
    def on_chain_end(self) -> Callable[..., Any]:
        """A coroutine function on an event loop, which a rewriter must not block, and else a plain one."""
        return self._aend if self._running and in_event_loop() else self._end

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._ended(run_id)

    def _ended(self, run_id: UUID) -> TemplateRun | None:
        self._chains.discard(run_id)
        return self._running.pop(run_id, None)

    def _end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._ended(run_id):
            self._formatted(run, outputs)

    async def _aend(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._ended(run_id):
            await offload(self._formatted, run, outputs)


class FittingHook(PromptHook):
    """The last stage for each prompt that is given memory's history, unless it has passed one that knew as much."""

    def __init__(self, prompt: Prompt, history_key: str, target: Target) -> None:
        super().__init__()
        self._prompt = prompt
        self._history_key = history_key
        self._target = target

    def _formatted(self, run: TemplateRun, value: Any) -> None:
        # A first turn's history is empty, so under another name it has no message to be known by.
        given = run.uses(self._history_key) or (not self._prompt.shown and run.has_empty_history)
        if isinstance(value, ChatPromptValue) and (given or self._has_history(value.messages)):
            last, origin = last_reference(value.messages[-1:], MESSAGES), self._prompt.origin
            if self._target.model or not (last and origin and last[1].prompt is origin.sent):
                opening = None if run.inputs.get(self._history_key) else self._prompt
                prepare_in_place(value, run, (), opening, self._target)

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        super().on_chat_model_start(serialized, messages, **kwargs)
        if self._has_history(messages[0]):
            note_sent(messages[0], MESSAGES)

    def _has_history(self, messages: Sequence[BaseMessage]) -> bool:
        """Also where a chain has passed it on under another name."""
        found = last_reference(messages, MESSAGES)
        return found is not None and found[1].prompt.origin is self._prompt.origin


def prepare_in_place(
    value: ChatPromptValue,
    run: TemplateRun,
    policies: Sequence[Consolidator],
    opening: Prompt | None = None,
    target: Target = UNKNOWN,
) -> None:
    given = value.messages
    # An earlier hook has set the examples apart, and may have changed the message that showed where they end.
    found = last_reference(given[-1:], MESSAGES)
    examples = 0 if found and found[1].prompt.receipt else run.examples(given)
    request = Request(
        given, MESSAGES, policies, None, (), run.question(given), examples, opening=opening, target=target
    )
    value.messages = reported(request.prepare(), ensure_config())
