"""Tiered memory around a chain."""

import inspect
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from typing import Any

from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig
from langchain_core.runnables.utils import get_unique_config_specs

from langchain_unlost.chain_turn import Exchange, Host, Keys
from langchain_unlost.providers import target_in
from langchain_unlost.replies import joined
from langchain_unlost.runnables import AnyRunnable, bound_schemas, models_in, schemas
from langchain_unlost.threads import Chooser, Threads
from unlost import ConfigurationError, Memory
from unlost.calls import shielded
from unlost.retry import closed

_BODY = inspect.signature(lambda given, run_manager, config: None)
"""LangChain reads a body's signature twice a call, which is slow unless it is given."""
_SPECS = [
    ConfigurableFieldSpec("thread_id", str, "Thread ID", "The conversation.", None, True),
    ConfigurableFieldSpec("user_id", str | None, "User ID", "The conversation's owner.", None, True),
]


def with_memory(
    chain: AnyRunnable,
    memory: Memory,
    *,
    input_key: str = "input",
    history_key: str = "history",
    output_key: str | None = None,
    conversation: Chooser | None = None,
    whole_history: bool = False,
) -> AnyRunnable:
    """A chain that is given its history from `memory`, and whose questions and replies are stored there.

    The conversation is the `thread_id`, and its optional owner the `user_id`, of the run's config or else its context.

    Args:
        chain: a runnable that takes a dict. One that begins with a chat model is sent the whole prompt instead.
        input_key: the input's key for the question: a string, a message or a list of messages.
        history_key: the key under which the chain is given the history, for its MessagesPlaceholder. If it is also
            the `input_key`, that one placeholder is given the history and the question.
        output_key: the reply's key, if the output is a dict. By default a usual one, such as "answer" or "output".
            Structured output is stored as JSON.
        conversation: a function from the run's config and context to its conversation, or to the id of it.
        whole_history: a list of messages that a call passes is all of the conversation, so stored messages that it
            lacks leave the history. By default it may be only the last few, and older ones stay.
    """
    if not isinstance(chain, Runnable):
        raise ConfigurationError(
            f"with_memory takes a chain first, not a {type(chain).__name__}. Call it as with_memory(chain, memory)."
        )
    if input_key == "messages" and input_key in getattr(chain, "channels", ()):
        raise ConfigurationError(
            "with_memory cannot tell a graph's reply from the rest of its messages. For an agent, use "
            "MemoryMiddleware. In your own graph, put with_memory around the node's model or chain."
        )
    keys = Keys(input_key=input_key, history_key=history_key, output_key=output_key, whole_history=whole_history)
    tools = bound_schemas(chain) if models_in(chain) else None
    return _ChainWithMemory(
        chain, Host(Threads.checked(memory, conversation, "with_memory"), keys, tools, target_in(chain))
    )


class _ChainWithMemory(Runnable[Any, Any]):
    name = "with_memory"

    def __init__(self, chain: AnyRunnable, host: Host) -> None:
        self._chain = chain
        self._host = host

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        own = self._chain.config_specs
        return get_unique_config_specs([*own, *(spec for spec in _SPECS if all(spec.id != s.id for s in own))])

    def get_graph(self, config: RunnableConfig | None = None) -> Any:
        return self._chain.get_graph(config)

    @property
    def InputType(self) -> Any:
        return dict[str, Any] if self._host.tools is None else self._chain.InputType

    @property
    def OutputType(self) -> Any:
        return self._chain.OutputType

    def bind_tools(self, *args: Any, **kwargs: Any) -> AnyRunnable:
        return self._rebound("bind_tools", *args, **kwargs)

    def with_structured_output(self, *args: Any, **kwargs: Any) -> AnyRunnable:
        return self._rebound("with_structured_output", *args, **kwargs)

    def _rebound(self, method: str, *args: Any, **kwargs: Any) -> AnyRunnable:
        if not hasattr(self._chain, method):
            raise ConfigurationError(
                f"with_memory is around a chain, which has no {method}. Call {method} on the model inside the chain."
            )
        bound = getattr(self._chain, method)(*args, **kwargs)
        tools = bound_schemas(bound) or list(schemas(*args[:1]))
        return _ChainWithMemory(
            bound, replace(self._host, tools=tools, target=target_in(bound), structured=method != "bind_tools")
        )

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def body(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            turn = Exchange(self._host, given, config)
            output = turn.attempts.call(lambda request: self._chain.invoke(*request, **kwargs))
            turn.finish(output)
            return output

        vars(body)["__signature__"] = _BODY
        return self._call_with_config(body, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def body(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            turn = Exchange(self._host, given, config)
            output = await turn.attempts.acall(lambda request: self._chain.ainvoke(*request, **kwargs))
            await shielded(turn.finish, output)
            return output

        return await self._acall_with_config(body, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        return self.transform(iter([input]), config, **kwargs)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        async def once() -> AsyncIterator[Any]:
            yield input

        return self.atransform(once(), config, **kwargs)

    def transform(self, input: Iterator[Any], config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def body(given: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            turn, chunks, complete = Exchange(self._host, joined(list(given)), config), [], False
            try:
                for chunk in turn.attempts.stream(lambda request: self._chain.stream(*request, **kwargs)):
                    chunks.append(chunk)
                    yield chunk
                complete = True
            finally:
                turn.finish_stream(chunks, complete)

        return self._transform_stream_with_config(input, body, config)

    def atransform(
        self, input: AsyncIterator[Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async def send(request: tuple[Any, RunnableConfig]) -> AsyncIterator[Any]:
            return self._chain.astream(*request, **kwargs)

        async def body(given: AsyncIterator[Any], run_manager: Any, config: RunnableConfig) -> AsyncIterator[Any]:
            turn, chunks, complete = Exchange(self._host, joined([part async for part in given]), config), [], False
            try:
                async with closed(await turn.attempts.astream(send)) as stream:
                    async for chunk in stream:
                        chunks.append(chunk)
                        yield chunk
                complete = True
            finally:
                await shielded(turn.finish_stream, chunks, complete)

        return self._atransform_stream_with_config(input, body, config)
