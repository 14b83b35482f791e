"""Tiered memory around a chain."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig
from langchain_core.runnables.utils import AddableDict, get_unique_config_specs

from langchain_unlost.chain_io import join_chunks
from langchain_unlost.chain_turn import ChainSettings, ChainSetup, ChainTurn, Invocation
from langchain_unlost.conversation_resolver import ConversationChooser, ConversationResolver
from langchain_unlost.providers import target_in
from langchain_unlost.runnables import AnyRunnable, bound_schemas, models_in, prompted_models, schemas, schemas_among
from langchain_unlost.source_search import SOURCES, SourceSearch
from langchain_unlost.wrapped_model import WrappedChatModel
from unlost import ConfigurationError, Memory
from unlost.api.adapters import AppRequest, RetryState, closed, policy_of
from unlost.support.calls import shielded

_CONFIG_SPECS = [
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
    conversation: ConversationChooser | None = None,
    whole_history: bool = False,
    store: bool = True,
) -> AnyRunnable:
    """Wraps a chain or a chat model, so that it gets its history from `memory` and stores its turns there.

    The run's `thread_id` names the conversation, and its optional `user_id` names the owner. Both are read from the
    config's `configurable`, or else from the context of the graph that is running.

    Args:
        chain: A runnable that takes a dict, usually a `ChatPromptTemplate` piped into a model. It may also be a chat
            model, or a chain that begins with one, which is then sent the whole prompt.
        memory: The `unlost.Memory` that holds the conversations.
        retriever: A retriever that memory searches for each question, with the conversation in mind. Memory places the
            passages in the prompt. The output then becomes a dict: `"answer"` is the chain's own output, and
            `"sources"` lists the documents that were sent. The model saw the first of them as `[1]`.
        input_key: The question's key in the input. The question is a string, a message or a list of messages.
        history_key: The name of the template's `MessagesPlaceholder` for the history. If it equals `input_key`, that
            one placeholder gets both the history and the question.
        output_key: The reply's key, if the output is a dict. By default it is a usual one, such as `"answer"` or
            `"output"`. Structured output is stored as JSON.
        conversation: A function `(config, context)` that returns the run's conversation, or its id. Use it in place of
            `thread_id`.
        whole_history: Whether the messages that a call passes are always the whole conversation. If so, stored messages
            that are missing from them leave the history. By default memory assumes that a call may pass only the latest
            messages, and keeps the older ones.
        store: Whether to store the call. Pass `False` for a guard, a grader or a query writer. It is sent the
            conversation, but nothing of its call is stored, not even its system message.

    Returns:
        A runnable that works sync, async and streaming. Around a chat model, it keeps `bind_tools` and
        `with_structured_output`.

    ```python
    from langchain_core.prompts import ChatPromptTemplate

    import unlost
    from langchain_unlost import with_memory

    memory = unlost.Memory("chat.db", max_tokens=8000)
    prompt = ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{history}"), ("human", "{input}")])
    chain = with_memory(prompt | model, memory)

    config = {"configurable": {"thread_id": "c1"}}
    chain.invoke({"input": "I am Ada."}, config)
    chain.invoke({"input": "Who am I?"}, config)
    print([message["role"] for message in memory.conversation("c1").history()])
    ```

    ```output
    ['user', 'assistant', 'user', 'assistant']
    ```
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
    setup = ChainSetup(
        ConversationResolver.checked(memory, conversation, "with_memory"),
        settings,
        takes_messages=bool(models_in(chain)),
        search=None if retriever is None else SourceSearch(retriever, "with_memory"),
    )
    tools = bound_schemas(chain) if setup.takes_messages else ()
    return _ChainWithMemory(chain, setup, tools)


def _describe(chain: AnyRunnable, tools: Sequence[Mapping[str, Any]]) -> AppRequest:
    """Describes what can be seen of a chain's requests before it runs.

    If the chain's model comes from `with_callbacks`, its settings are included, so that one build serves both plugins.
    """
    request = AppRequest(tools=tools, target=target_in(chain))
    steps = prompted_models(chain)
    if len(steps) != 1 or not isinstance(steps[0], Runnable):
        return request
    model = next(iter(models_in(steps[0])), None)
    if not isinstance(model, WrappedChatModel):
        return request
    return replace(request, consolidators=tuple(map(policy_of, model.consolidations)), budget=model.budget)


class _ChainWithMemory(Runnable[Any, Any]):
    """The runnable that `with_memory` returns."""

    name = "with_memory"

    def __init__(self, chain: AnyRunnable, setup: ChainSetup, tools: Sequence[Mapping[str, Any]]) -> None:
        self._chain = chain
        self._setup = setup
        self._request = _describe(chain, tools)

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        specs = list(self._chain.config_specs)
        if self._setup.search:
            specs += self._setup.search.runnable.config_specs
        declared = {spec.id for spec in specs}
        specs += [spec for spec in _CONFIG_SPECS if spec.id not in declared]
        return get_unique_config_specs(specs)

    def get_graph(self, config: RunnableConfig | None = None) -> Any:
        return self._chain.get_graph(config)

    @property
    def InputType(self) -> Any:
        return self._chain.InputType if self._setup.takes_messages else dict[str, Any]

    @property
    def OutputType(self) -> Any:
        return dict[str, Any] if self._setup.search else self._chain.OutputType

    def bind_tools(self, *args: Any, **kwargs: Any) -> AnyRunnable:
        return self._rewrap("bind_tools", *args, **kwargs)

    def with_structured_output(self, *args: Any, **kwargs: Any) -> AnyRunnable:
        return self._rewrap("with_structured_output", *args, **kwargs)

    def _rewrap(self, method: str, *args: Any, **kwargs: Any) -> AnyRunnable:
        """Calls a method of the wrapped model, and wraps the result in memory again."""
        if not hasattr(self._chain, method):
            raise ConfigurationError(
                f"with_memory is around a chain, which has no {method}. Call {method} on the model inside the chain."
            )
        bound = getattr(self._chain, method)(*args, **kwargs)
        tools = bound_schemas(bound) or list(schemas(*args[:1]))
        setup = replace(self._setup, takes_messages=True, has_structured_output=method == "with_structured_output")
        return _ChainWithMemory(bound, setup, tools)

    def _turn(self, given: Any, config: RunnableConfig, options: Mapping[str, Any]) -> ChainTurn:
        request = replace(self._request, attempts=RetryState())
        if options and self._setup.takes_messages:  # A model takes its tools and settings with each call too.
            tools = schemas_among(options) or request.tools
            request = replace(request, tools=tools, target=target_in(self._chain, options))
        return ChainTurn(self._setup, given, config, request)

    def _as_answer(self, output: Any) -> Any:
        """With a retriever, a chunk of the output goes in a dict, to which the last chunk adds the sources."""
        return AddableDict(answer=output) if self._setup.search else output

    def _with_sources(self, output: Any, turn: ChainTurn) -> Any:
        return {"answer": output, SOURCES: turn.sources()} if self._setup.search else output

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        def body(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            turn = self._turn(given, config, kwargs)
            turn.retrieve()
            output = turn.sender().call(lambda invocation: self._chain.invoke(*invocation, **kwargs))
            turn.finish(output)
            return self._with_sources(output, turn)

        return self._call_with_config(body, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        async def body(given: Any, run_manager: Any, config: RunnableConfig) -> Any:
            turn = self._turn(given, config, kwargs)
            await turn.aretrieve()
            output = await turn.sender().acall(lambda invocation: self._chain.ainvoke(*invocation, **kwargs))
            await shielded(turn.finish, output)
            return self._with_sources(output, turn)

        return await self._acall_with_config(body, input, config)

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        return self.transform(iter([input]), config, **kwargs)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        async def only_input() -> AsyncIterator[Any]:
            yield input

        return self.atransform(only_input(), config, **kwargs)

    def transform(self, input: Iterator[Any], config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        def body(given: Iterator[Any], run_manager: Any, config: RunnableConfig) -> Iterator[Any]:
            turn = self._turn(join_chunks(list(given)), config, kwargs)
            turn.retrieve()
            chunks: list[Any] = []

            def send(invocation: Invocation) -> Iterator[Any]:
                streamed_keys = _keys_in(chunks)
                for chunk in self._chain.stream(*invocation, **kwargs):
                    yield _without_keys(chunk, streamed_keys)

            is_complete = False
            try:
                for chunk in turn.sender().stream(send):
                    chunks.append(chunk)
                    yield self._as_answer(chunk)
                is_complete = True
            finally:
                turn.finish_stream(chunks, is_complete)
            if self._setup.search:
                yield AddableDict({SOURCES: turn.sources()})

        return self._transform_stream_with_config(input, body, config)

    def atransform(
        self, input: AsyncIterator[Any], config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        async def body(given: AsyncIterator[Any], run_manager: Any, config: RunnableConfig) -> AsyncIterator[Any]:
            turn = self._turn(join_chunks([part async for part in given]), config, kwargs)
            await turn.aretrieve()
            chunks: list[Any] = []

            async def attempt(invocation: Invocation) -> AsyncIterator[Any]:
                streamed_keys = _keys_in(chunks)
                async with closed(self._chain.astream(*invocation, **kwargs)) as source:
                    async for chunk in source:
                        yield _without_keys(chunk, streamed_keys)

            async def send(invocation: Invocation) -> AsyncIterator[Any]:
                return attempt(invocation)

            is_complete = False
            try:
                async with closed(await turn.sender().astream(send)) as stream:
                    async for chunk in stream:
                        chunks.append(chunk)
                        yield self._as_answer(chunk)
                is_complete = True
            finally:
                await shielded(turn.finish_stream, chunks, is_complete)
            if self._setup.search:
                yield AddableDict({SOURCES: turn.sources()})

        return self._atransform_stream_with_config(input, body, config)


def _keys_in(chunks: Sequence[Any]) -> set[str]:
    return {key for chunk in chunks if isinstance(chunk, Mapping) for key in chunk}


def _without_keys(chunk: Any, streamed_keys: set[str]) -> Any:
    """A retried chain streams its input and its sources again, which the caller already has."""
    if not streamed_keys or not isinstance(chunk, Mapping):
        return chunk
    return AddableDict({key: value for key, value in chunk.items() if key not in streamed_keys})
