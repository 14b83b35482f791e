"""Tiered memory around a chain."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig
from langchain_core.runnables.utils import AddableDict, get_unique_config_specs

from langchain_unlost.chain_io import joined
from langchain_unlost.chain_turn import ChainSettings, ChainTurn, Host, Invocation
from langchain_unlost.conversation_resolver import Chooser, ConversationResolver
from langchain_unlost.providers import prompted_models, target_in
from langchain_unlost.runnables import AnyRunnable, bound_schemas, models_in, schemas, schemas_among
from langchain_unlost.source_search import SOURCES, SourceSearch
from langchain_unlost.wrapped_model import PreparedChatModel
from unlost import ConfigurationError, Memory
from unlost.api.adapters import AppRequest, RetryState, closed, policy_of
from unlost.support.calls import shielded

_SPECS = [
    ConfigurableFieldSpec("thread_id", str, "Thread ID", "The conversation.", None, True),
    ConfigurableFieldSpec("user_id", str | None, "User ID", "The conversation's owner.", None, True),
]


def with_memory(
    chain: AnyRunnable,
    memory: Memory,
    *,
    retriever: Runnable[Any, list[Document]] | None = None,
    input_key: str = "input",
    history_key: str = "history",
    output_key: str | None = None,
    conversation: Chooser | None = None,
    whole_history: bool = False,
    store: bool = True,
) -> AnyRunnable:
    """A chain that is given its history from `memory`, and whose questions and replies are stored there.

    The conversation is the `thread_id`, and its optional owner the `user_id`, of the run's config or else its context.

    Args:
        chain: a runnable that takes a dict. One that begins with a chat model is sent the whole prompt instead.
        retriever: memory searches it for each question, with the conversation in mind, and places the passages. The
            output is then a dict: `"answer"` is the chain's own output, and the first of the `"sources"` is the
            model's passage [1].
        input_key: the input's key for the question: a string, a message or a list of messages.
        history_key: the key under which the chain is given the history, for its MessagesPlaceholder. If it is also
            the `input_key`, that one placeholder is given the history and the question.
        output_key: the reply's key, if the output is a dict. By default a usual one, such as "answer" or "output".
            Structured output is stored as JSON.
        conversation: a function from the run's config and context to its conversation, or to the id of it.
        whole_history: a list of messages that a call passes is all of the conversation, so stored messages that it
            lacks leave the history. By default it may be only the last few, and older ones stay.
        store: False for a guard, grader or query writer. It is sent the conversation, and nothing of its call is
            stored, not even its system message.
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
    settings = ChainSettings(
        input_key=input_key, history_key=history_key, output_key=output_key, whole_history=whole_history, store=store
    )
    host = Host(
        ConversationResolver.checked(memory, conversation, "with_memory"),
        settings,
        takes_messages=bool(models_in(chain)),
        search=None if retriever is None else SourceSearch(retriever, "with_memory"),
    )
    return _ChainWithMemory(chain, host, bound_schemas(chain) if host.takes_messages else ())


def _known_of(chain: AnyRunnable, tools: Sequence[Mapping[str, Any]]) -> AppRequest:
    """What can be seen of a chain's requests in advance. With a wrapped model's settings, one build serves both."""
    request = AppRequest(tools=tools, target=target_in(chain))
    steps = prompted_models(chain)
    models = models_in(steps[0]) if len(steps) == 1 and isinstance(steps[0], Runnable) else []
    if models and isinstance(wrapped := models[0], PreparedChatModel):
        return replace(request, consolidators=tuple(map(policy_of, wrapped.consolidations)), budget=wrapped.budget)
    return request


class _ChainWithMemory(Runnable[Any, Any]):
    name = "with_memory"

    def __init__(self, chain: AnyRunnable, host: Host, tools: Sequence[Mapping[str, Any]]) -> None:
        self._chain = chain
        self._host = host
        self._request = _known_of(chain, tools)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        own = [*self._chain.config_specs, *(self._host.search.runnable.config_specs if self._host.search else ())]
        return get_unique_config_specs([*own, *(spec for spec in _SPECS if all(spec.id != s.id for s in own))])

    def get_graph(self, config: RunnableConfig | None = None) -> Any:
        return self._chain.get_graph(config)

    @property
    def InputType(self) -> Any:
        return self._chain.InputType if self._host.takes_messages else dict[str, Any]

    @property
    def OutputType(self) -> Any:
        return dict[str, Any] if self._host.search else self._chain.OutputType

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
            bound, replace(self._host, takes_messages=True, structured=method != "bind_tools"), tools
        )

    def _turn(self, given: Any, config: RunnableConfig, options: Mapping[str, Any]) -> ChainTurn:
        request = replace(self._request, attempts=RetryState())
        if options and self._host.takes_messages:  # A model takes its tools and settings with each call too.
            tools = schemas_among(options) or request.tools
            request = replace(request, tools=tools, target=target_in(self._chain, options))
        return ChainTurn(self._host, given, config, request)

    def _keyed(self, output: Any) -> Any:
        """With a retriever, the output or a chunk of it as a dict that the sources can join."""
        return AddableDict(answer=output) if self._host.search else output

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def body(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            turn = self._turn(given, config, kwargs)
            turn.retrieve()
            output = turn.call.call(lambda request: self._chain.invoke(*request, **kwargs))
            turn.finish(output)
            return {**self._keyed(output), SOURCES: turn.sources()} if self._host.search else output

        return self._call_with_config(body, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def body(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            turn = self._turn(given, config, kwargs)
            await turn.aretrieve()
            output = await turn.call.acall(lambda request: self._chain.ainvoke(*request, **kwargs))
            await shielded(turn.finish, output)
            return {**self._keyed(output), SOURCES: turn.sources()} if self._host.search else output

        return await self._acall_with_config(body, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        return self.transform(iter([input]), config, **kwargs)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        async def once() -> AsyncIterator[Any]:
            yield input

        return self.atransform(once(), config, **kwargs)

    def transform(self, input: Iterator[Any], config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def body(given: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            turn = self._turn(joined(list(given)), config, kwargs)
            turn.retrieve()
            chunks: list[Any] = []

            def send(invocation: Invocation) -> Iterator[Any]:
                shown = _keys_of(chunks)
                for chunk in self._chain.stream(*invocation, **kwargs):
                    yield _without(chunk, shown)

            complete = False
            try:
                for chunk in turn.call.stream(send):
                    chunks.append(chunk)
                    yield self._keyed(chunk)
                complete = True
            finally:
                turn.finish_stream(chunks, complete)
            if self._host.search:
                yield AddableDict({SOURCES: turn.sources()})

        return self._transform_stream_with_config(input, body, config)

    def atransform(
        self, input: AsyncIterator[Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async def body(given: AsyncIterator[Any], run_manager: Any, config: RunnableConfig) -> AsyncIterator[Any]:
            turn = self._turn(joined([part async for part in given]), config, kwargs)
            await turn.aretrieve()
            chunks: list[Any] = []

            async def attempt(invocation: Invocation) -> AsyncIterator[Any]:
                shown = _keys_of(chunks)
                async with closed(self._chain.astream(*invocation, **kwargs)) as source:
                    async for chunk in source:
                        yield _without(chunk, shown)

            async def send(invocation: Invocation) -> AsyncIterator[Any]:
                return attempt(invocation)

            complete = False
            try:
                async with closed(await turn.call.astream(send)) as stream:
                    async for chunk in stream:
                        chunks.append(chunk)
                        yield self._keyed(chunk)
                complete = True
            finally:
                await shielded(turn.finish_stream, chunks, complete)
            if self._host.search:
                yield AddableDict({SOURCES: turn.sources()})

        return self._atransform_stream_with_config(input, body, config)


def _keys_of(chunks: Sequence[Any]) -> set[str]:
    return {key for chunk in chunks if isinstance(chunk, Mapping) for key in chunk}


def _without(chunk: Any, shown: set[str]) -> Any:
    """A retried chain streams its input and its sources again, which the caller already has."""
    if not shown or not isinstance(chunk, Mapping):
        return chunk
    return AddableDict({key: value for key, value in chunk.items() if key not in shown})
