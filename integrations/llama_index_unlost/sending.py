"""One request on its way to an LLM: prepared by the core, and sent again, smaller, if it is refused as too long."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from llama_index.core.llms import ChatMessage

from llama_index_unlost.convert import all_to_core, from_core
from llama_index_unlost.events import RequestEvent, report
from llama_index_unlost.scratchpad import reassembled
from llama_index_unlost.steps import as_sent, as_tool_steps
from unlost import Budget
from unlost.budget.overflow import is_overflow, smaller_limit
from unlost.budget.pipeline import Prepared, prepare
from unlost.calls import offload
from unlost.consolidation.policy import Consolidator

T = TypeVar("T")


@dataclass
class Request:
    """`arguments` turns the prepared messages, or None if nothing changed, into the LLM method's first arguments."""

    messages: Sequence[ChatMessage]
    arguments: Callable[[list[ChatMessage] | None], tuple[tuple[Any, ...], dict[str, Any]]]
    policies: Sequence[Consolidator]
    budget: Budget | None
    schemas: Sequence[Mapping[str, Any]] = ()
    question: str | None = None
    passages_in_system: bool = False
    calls_tools: bool = False
    _prepared: Prepared | None = field(default=None, init=False)
    _retried: bool = field(default=False, init=False)

    def send(self, method: Callable[..., T], refusal: Exception | None = None) -> T:
        args, kwargs = self._prepare(refusal)
        try:
            return method(*args, **kwargs)
        except Exception as error:
            if not self._may_retry(error):
                raise
            return self.send(method, error)

    async def asend(self, method: Callable[..., Awaitable[T]], refusal: Exception | None = None) -> T:
        args, kwargs = await offload(self._prepare, refusal)
        try:
            return await method(*args, **kwargs)
        except Exception as error:
            if not self._may_retry(error):
                raise
            return await self.asend(method, error)

    def stream(self, method: Callable[..., Generator[T, None, None]]) -> Generator[T, None, None]:
        """The request is prepared now. Most clients send it, and so meet a refusal, at the first chunk."""

        def chunks(source: Generator[T, None, None]) -> Generator[T, None, None]:
            try:
                yield next(source)
            except StopIteration:
                return
            except Exception as error:
                if not self._may_retry(error):
                    raise
                source = self.send(method, error)
            yield from source

        return chunks(self.send(method))

    async def astream(self, method: Callable[..., Awaitable[AsyncGenerator[T, None]]]) -> AsyncGenerator[T, None]:
        async def chunks(source: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
            try:
                try:
                    yield await anext(source)
                except StopAsyncIteration:
                    return
                except Exception as error:
                    if not self._may_retry(error):
                        raise
                    source = await self.asend(method, error)
                async for chunk in source:
                    yield chunk
            finally:
                if hasattr(source, "aclose"):
                    await source.aclose()

        return chunks(await self.asend(method))

    def _may_retry(self, error: Exception) -> bool:
        return not self._retried and is_overflow(error)

    def _prepare(self, refusal: Exception | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        limit = None
        if refusal is not None and self._prepared is not None:
            self._retried = True
            limit = smaller_limit(refusal, self._prepared.tokens)
        given = all_to_core(self.messages)
        current = reassembled(self.messages, given, self.schemas) if self.calls_tools else given
        self._prepared = prepared = prepare(
            as_tool_steps(current),
            self.policies,
            budget=self.budget,
            tools=self.schemas,
            question=self.question,
            limit=limit,
            passages_in_system=self.passages_in_system,
        )
        if prepared.traced:
            report(RequestEvent, prepared.to_dict)
        if current is given and not prepared.changed:
            return self.arguments(None)
        originals = {id(core): message for core, message in zip(given, self.messages, strict=True)}
        return self.arguments([originals.get(id(core)) or from_core(as_sent(core)) for core in prepared.messages])
