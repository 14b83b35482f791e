"""A chat model that consolidates and fits each request, and then hands it to the model that it wraps.

It calls the wrapped model's public methods. So a trace shows one run, of the real model with the real prompt, and that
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
from langchain_unlost.providers import is_blank, read_reply, target_of
from langchain_unlost.runnables import AnyRunnable, models_in, replace_models, schemas_among
from langchain_unlost.tracing import traced_messages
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
    """Wraps a chat model, so that every request to it is consolidated and fitted to a budget, however it is called.

    If the provider refuses a request as too long, the wrapper shortens it and tries once more. Traces show the real
    model.

    The wrapper is not an instance of the provider's class, which some middleware checks for. So in `create_agent`, use
    `ConsolidationMiddleware` instead.

    Args:
        model: A chat model, which may have tools, structured output, retries or fallbacks bound. It is not changed.
        callbacks: `ConsolidationCallback` objects. If there are several, the first whose `when` is met acts. Any other
            LangChain handler is attached to the model as usual.
        budget: An `unlost.Budget` that each whole request, with its tool schemas, is made to fit.

    Returns:
        A model that goes wherever the original does.

    ```python
    from langchain_core.language_models import ParrotFakeChatModel

    from langchain_unlost import ConsolidationCallback, with_callbacks

    parrot = ParrotFakeChatModel()  # It replies with the last message that it is sent.
    wrapped = with_callbacks(parrot, ConsolidationCallback())
    messages = [("user", "Plan a trip for me."), ("assistant", "Perhaps Spain."), ("user", "It must be in Norway.")]
    print(wrapped.invoke(messages).content)
    ```

    ```output
    Plan a trip for me. It must be in Norway.
    ```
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
    consolidations = tuple(callback for callback in callbacks if isinstance(callback, ConsolidationCallback))
    other_handlers = [callback for callback in callbacks if callback not in consolidations]

    def wrap(inner: BaseChatModel) -> BaseChatModel:
        all_consolidations, chosen_budget = consolidations, budget
        if isinstance(inner, WrappedChatModel):  # Wrapping twice gives one wrapper with the settings of both.
            all_consolidations += inner.consolidations
            chosen_budget = budget or inner.budget
            inner = inner.wrapped
        if other_handlers:
            merged = merge_configs({"callbacks": inner.callbacks}, {"callbacks": other_handlers})
            inner = inner.model_copy(update={"callbacks": merged["callbacks"]})
        wrapper = WrappedChatModel(wrapped=inner, consolidations=all_consolidations, budget=chosen_budget)
        if "profile" in BaseChatModel.model_fields:
            wrapper.profile = inner.profile
        return wrapper

    return cast(Model, replace_models(model, wrap))


def unwrapped(model: BaseChatModel) -> BaseChatModel:
    return model.wrapped if isinstance(model, WrappedChatModel) else model


class WrappedChatModel(BaseChatModel):
    """The model that `with_callbacks` returns. Attributes that it lacks, such as `model_name`, are the inner one's."""

    wrapped: BaseChatModel
    consolidations: tuple[ConsolidationCallback, ...] = ()
    budget: Budget | None = None

    def generate(
        self, messages: list[Prompt], stop: list[str] | None = None, callbacks: Callbacks = None, **kwargs: Any
    ) -> LLMResult:
        def generate_one(prompt: Prompt) -> LLMResult:
            retrying, handlers = self._watched_call(prompt, callbacks, kwargs)
            return retrying.call(lambda sent: self.wrapped.generate([sent], stop, handlers, **_take_run_id(kwargs)))

        return self._combine([generate_one(prompt) for prompt in messages])

    async def agenerate(
        self, messages: list[Prompt], stop: list[str] | None = None, callbacks: Callbacks = None, **kwargs: Any
    ) -> LLMResult:
        async def generate_one(prompt: Prompt) -> LLMResult:
            retrying, handlers = self._watched_call(prompt, callbacks, kwargs)
            return await retrying.acall(
                lambda sent: self.wrapped.agenerate([sent], stop, handlers, **_take_run_id(kwargs))
            )

        return self._combine(await asyncio.gather(*map(generate_one, messages)))

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        config = ensure_config(config)
        retrying = self._retrying_call(self._convert_input(input).to_messages(), config, kwargs)
        yield from retrying.stream(lambda sent: self.wrapped.stream(sent, _take_run_id(config), **kwargs))

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        config = ensure_config(config)
        retrying = self._retrying_call(self._convert_input(input).to_messages(), config, kwargs)

        async def send(sent: Prompt) -> AsyncIterator[AIMessageChunk]:
            return self.wrapped.astream(sent, _take_run_id(config), **kwargs)

        async with closed(await retrying.astream(send)) as chunks:
            async for chunk in chunks:
                yield chunk

    def bind_tools(self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any) -> AnyRunnable:
        if tool_choice is not None:
            kwargs["tool_choice"] = tool_choice
        return self._rewrap(self.wrapped.bind_tools(tools, **kwargs), tools)

    def with_structured_output(self, schema: Any = None, **kwargs: Any) -> AnyRunnable:
        return self._rewrap(self.wrapped.with_structured_output(schema, **kwargs), schema)

    def get_num_tokens(self, text: str) -> int:
        return self.wrapped.get_num_tokens(text)

    def get_token_ids(self, text: str) -> list[int]:
        return self.wrapped.get_token_ids(text)

    def get_num_tokens_from_messages(self, *args: Any, **kwargs: Any) -> int:
        return self.wrapped.get_num_tokens_from_messages(*args, **kwargs)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Any:
        """Settings that the wrapper lacks, such as `temperature`, go to a copy of the wrapped model."""
        changes = update or {}
        own_changes = {name: value for name, value in changes.items() if name in type(self).model_fields}
        inner_changes = {name: value for name, value in changes.items() if name not in own_changes}
        if inner_changes:
            inner = own_changes.get("wrapped", self.wrapped)
            own_changes["wrapped"] = inner.model_copy(update=inner_changes, deep=deep)
        return super().model_copy(update=own_changes, deep=deep)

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

    def _retrying_call(
        self, prompt: Prompt, config: RunnableConfig, options: Mapping[str, Any]
    ) -> RetryingCall[Prompt]:
        request = AppRequest(
            consolidators=tuple(map(policy_of, self.consolidations)),
            budget=self.budget,
            tools=schemas_among(options),
            target=target_of(self.wrapped, options),
            attempts=find_retry_state(prompt, MESSAGES),
        )

        def build() -> Prompt:
            return traced_messages(build_request(prompt, MESSAGES, request), config)

        return RetryingCall(request.attempts, build, read_reply, is_blank)

    def _watched_call(
        self, prompt: Prompt, callbacks: Callbacks, options: Mapping[str, Any]
    ) -> tuple[RetryingCall[Prompt], Callbacks]:
        """Returns the call, and callbacks that tell it whether tokens have been shown, which rules out a retry."""
        watcher = OutputWatcher()
        config = ensure_config({"callbacks": callbacks or []})
        call = self._retrying_call(prompt, config, options)
        call.is_final = lambda: watcher.has_acted
        return call, with_handlers(config, watcher)["callbacks"]

    def _rewrap(self, bound: AnyRunnable, schemas: Any) -> AnyRunnable:
        """Puts this wrapper back around the model inside the result of `bind_tools` or `with_structured_output`."""
        if models_in(bound):
            return replace_models(bound, lambda inner: self.model_copy(update={"wrapped": inner}))

        # The provider has hidden its model, in a lambda for example, so the requests are built outside it.
        def retrying(input: LanguageModelInput, config: RunnableConfig) -> RetryingCall[Prompt]:
            return self._retrying_call(self._convert_input(input).to_messages(), config, {"tools": schemas})

        def call(input: LanguageModelInput, config: RunnableConfig) -> Any:
            return retrying(input, config).call(lambda sent: bound.invoke(sent, config))

        async def acall(input: LanguageModelInput, config: RunnableConfig) -> Any:
            return await retrying(input, config).acall(lambda sent: bound.ainvoke(sent, config))

        return RunnableLambda(call, acall, name=bound.get_name())

    def _combine(self, results: Sequence[LLMResult]) -> LLMResult:
        if len(results) == 1:
            return results[0]
        return LLMResult(
            generations=[generations for result in results for generations in result.generations],
            llm_output=self.wrapped._combine_llm_outputs([result.llm_output for result in results]),
            run=[run for result in results for run in result.run or ()],
        )


def _take_run_id(options: Any) -> Any:
    """Returns a copy of the options, and removes `run_id` from the original, since no two runs may share one."""
    copy = dict(options)
    options.pop("run_id", None)
    return copy


def _as_chunk(message: BaseMessage) -> ChatGenerationChunk:
    if not isinstance(message, AIMessageChunk):  # The wrapped model does not stream.
        message = AIMessageChunk(**{key: value for key, value in vars(message).items() if key != "type"})
    return ChatGenerationChunk(message=message)
