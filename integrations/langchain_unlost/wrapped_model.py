"""A chat model that consolidates and fits each request, and then hands it to the model that it wraps.

It calls that model's public methods, so traces show one run, of the real model with the real prompt, and that
model's cache, rate limiter and callbacks work as before.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

from langchain_core.callbacks import BaseCallbackHandler, Callbacks
from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, LLMResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
from langchain_core.runnables.config import merge_configs

from langchain_unlost.consolidation_callback import ConsolidationCallback
from langchain_unlost.convert import MESSAGES
from langchain_unlost.output_watcher import OutputWatcher, with_handlers
from langchain_unlost.providers import is_blank, read, target_of
from langchain_unlost.runnables import AnyRunnable, models_in, replace_models, schemas_among
from langchain_unlost.tracing import reported
from unlost import Budget, ConfigurationError
from unlost.api.adapters import (
    AppRequest,
    RetryingCall,
    build_request,
    checked_budget,
    closed,
    find_retry_state,
    policy_of,
)

Model = TypeVar("Model", bound=Runnable[Any, Any])
Prompt = list[BaseMessage]


def with_callbacks(model: Model, /, *callbacks: BaseCallbackHandler, budget: Budget | None = None) -> Model:
    """A model that applies the callbacks to every request, however it is called. `model` itself is not changed.

    It passes langchain-tests' suites, and traces show the real model. It is no instance of the provider's class, which
    other middleware may check, so in an agent use ConsolidationMiddleware.

    Args:
        model: a chat model, also one with tools, structured output, retries or fallbacks bound.
        callbacks: of several ConsolidationCallbacks, the first that fires acts. Other handlers are attached as usual.
        budget: the budget that each request, with its tool schemas, is made to fit.
    """
    if not models_in(model):
        raise ConfigurationError(
            f"with_callbacks takes a chat model, not a {type(model).__name__}. Wrap the chat model itself, and build "
            "the chain on the result."
        )
    for callback in callbacks:
        if not isinstance(callback, BaseCallbackHandler):
            raise ConfigurationError(
                f"with_callbacks got a {type(callback).__name__}, which is no LangChain callback. Pass each callback "
                "as an argument of its own: with_callbacks(model, langchain_unlost.ConsolidationCallback(...))."
            )
    budget = checked_budget(budget)
    ours = tuple(callback for callback in callbacks if isinstance(callback, ConsolidationCallback))
    others = [callback for callback in callbacks if callback not in ours]

    def wrap(inner: BaseChatModel) -> BaseChatModel:
        earlier = inner.consolidations if isinstance(inner, PreparedChatModel) else ()
        chosen = budget or (inner.budget if isinstance(inner, PreparedChatModel) else None)
        inner = unwrapped(inner)
        if others:
            merged = merge_configs({"callbacks": inner.callbacks}, {"callbacks": others})
            inner = inner.model_copy(update={"callbacks": merged["callbacks"]})
        prepared = PreparedChatModel(wrapped=inner, consolidations=(*ours, *earlier), budget=chosen)
        if "profile" in BaseChatModel.model_fields:
            prepared.profile = inner.profile
        return prepared

    return cast(Model, replace_models(model, wrap))


def unwrapped(model: BaseChatModel) -> BaseChatModel:
    return model.wrapped if isinstance(model, PreparedChatModel) else model


class PreparedChatModel(BaseChatModel):
    """Made by `with_callbacks`. Attributes that it lacks, such as `model_name`, are the wrapped model's."""

    wrapped: BaseChatModel
    consolidations: tuple[ConsolidationCallback, ...] = ()
    budget: Budget | None = None

    def generate(
        self, messages: list[Prompt], stop: list[str] | None = None, callbacks: Callbacks = None, **kwargs: Any
    ) -> LLMResult:
        def one(prompt: Prompt) -> LLMResult:
            retrying, handlers = self._watched(prompt, callbacks, kwargs)
            return retrying.call(lambda sent: self.wrapped.generate([sent], stop, handlers, **_one_run(kwargs)))

        return self._combined([one(prompt) for prompt in messages])

    async def agenerate(
        self, messages: list[Prompt], stop: list[str] | None = None, callbacks: Callbacks = None, **kwargs: Any
    ) -> LLMResult:
        async def one(prompt: Prompt) -> LLMResult:
            retrying, handlers = self._watched(prompt, callbacks, kwargs)
            return await retrying.acall(lambda sent: self.wrapped.agenerate([sent], stop, handlers, **_one_run(kwargs)))

        return self._combined(await asyncio.gather(*map(one, messages)))

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        config = ensure_config(config)
        retrying = self._call(self._convert_input(input).to_messages(), config, kwargs)
        yield from retrying.stream(lambda sent: self.wrapped.stream(sent, _one_run(config), **kwargs))

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        config = ensure_config(config)
        retrying = self._call(self._convert_input(input).to_messages(), config, kwargs)

        async def send(sent: Prompt) -> AsyncIterator[AIMessageChunk]:
            return self.wrapped.astream(sent, _one_run(config), **kwargs)

        async with closed(await retrying.astream(send)) as it:
            async for chunk in it:
                yield chunk

    def bind_tools(self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any) -> AnyRunnable:
        if tool_choice is not None:
            kwargs["tool_choice"] = tool_choice
        return self._around(self.wrapped.bind_tools(tools, **kwargs), tools)

    def with_structured_output(self, schema: Any = None, **kwargs: Any) -> AnyRunnable:
        return self._around(self.wrapped.with_structured_output(schema, **kwargs), schema)

    def get_num_tokens(self, text: str) -> int:
        return self.wrapped.get_num_tokens(text)

    def get_token_ids(self, text: str) -> list[int]:
        return self.wrapped.get_token_ids(text)

    def get_num_tokens_from_messages(self, *args: Any, **kwargs: Any) -> int:
        return self.wrapped.get_num_tokens_from_messages(*args, **kwargs)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Any:
        """Settings that it lacks, such as `temperature`, go to a copy of the wrapped model."""
        own = {name: value for name, value in (update or {}).items() if name in type(self).model_fields}
        if inner := {name: value for name, value in (update or {}).items() if name not in own}:
            own["wrapped"] = own.get("wrapped", self.wrapped).model_copy(update=inner, deep=deep)
        return super().model_copy(update=own, deep=deep)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "wrapped" not in self.__dict__:
            return super().__getattr__(name)  # type: ignore[misc]
        return getattr(self.wrapped, name)

    if not TYPE_CHECKING and hasattr(BaseChatModel, "profile"):  # In langchain-core 1.0 it is a property.
        profile = property(lambda self: self.wrapped.profile)

    @property
    def _llm_type(self) -> str:
        return self.wrapped._llm_type

    @property
    def _identifying_params(self) -> Mapping[str, Any]:
        return self.wrapped._identifying_params

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return self.wrapped._get_ls_params(stop=stop, **kwargs)

    # Only `stream_events(version="v3")` comes this way. It has opened a run already, so the inner one is hidden.
    def _stream(
        self, messages: Prompt, stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        yield from map(_as_chunk, self.stream(messages, {"callbacks": []}, stop=stop, **kwargs))

    async def _astream(
        self, messages: Prompt, stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with closed(self.astream(messages, {"callbacks": []}, stop=stop, **kwargs)) as chunks:
            async for chunk in chunks:
                yield _as_chunk(chunk)

    def _generate(
        self, messages: Prompt, stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        result = self.generate([messages], stop, [], **kwargs)
        return ChatResult(generations=cast(list[ChatGeneration], result.generations[0]), llm_output=result.llm_output)

    def _call(self, prompt: Prompt, config: RunnableConfig, options: Mapping[str, Any]) -> RetryingCall[Prompt]:
        request = AppRequest(
            consolidators=tuple(map(policy_of, self.consolidations)),
            budget=self.budget,
            tools=schemas_among(options),
            target=target_of(self.wrapped, options),
            attempts=find_retry_state(prompt, MESSAGES),
        )

        def build() -> Prompt:
            return reported(build_request(prompt, MESSAGES, request), config)

        return RetryingCall(request.attempts, build, read, is_blank)

    def _watched(
        self, prompt: Prompt, callbacks: Callbacks, options: Mapping[str, Any]
    ) -> tuple[RetryingCall[Prompt], Callbacks]:
        """The call, and the callbacks by which it knows whether tokens have been shown."""
        watcher = OutputWatcher()
        config = ensure_config({"callbacks": callbacks or []})
        call = self._call(prompt, config, options)
        call.is_final = lambda: watcher.acted
        return call, with_handlers(config, watcher)["callbacks"]

    def _around(self, bound: AnyRunnable, given: Any) -> AnyRunnable:
        """Put this wrapper back around the model in what the wrapped model's own method returned."""
        if models_in(bound):
            return replace_models(bound, lambda inner: self.model_copy(update={"wrapped": inner}))

        def retrying(input: LanguageModelInput, config: RunnableConfig) -> RetryingCall[Prompt]:
            return self._call(self._convert_input(input).to_messages(), config, {"tools": given})

        def call(input: LanguageModelInput, config: RunnableConfig) -> Any:
            return retrying(input, config).call(lambda sent: bound.invoke(sent, config))

        async def acall(input: LanguageModelInput, config: RunnableConfig) -> Any:
            return await retrying(input, config).acall(lambda sent: bound.ainvoke(sent, config))

        return RunnableLambda(call, acall, name=bound.get_name())

    def _combined(self, results: Sequence[LLMResult]) -> LLMResult:
        if len(results) == 1:
            return results[0]
        return LLMResult(
            generations=[generations for result in results for generations in result.generations],
            llm_output=self.wrapped._combine_llm_outputs([result.llm_output for result in results]),
            run=[run for result in results for run in result.run or ()],
        )


def _one_run(options: Any) -> Any:
    """A copy that takes the caller's `run_id` with it, since no two runs may share one."""
    copy = dict(options)
    options.pop("run_id", None)
    return copy


def _as_chunk(message: BaseMessage) -> ChatGenerationChunk:
    if not isinstance(message, AIMessageChunk):  # The wrapped model does not stream.
        message = AIMessageChunk(**{key: value for key, value in vars(message).items() if key != "type"})
    return ChatGenerationChunk(message=message)
