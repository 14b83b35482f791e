"""An LLM that consolidates and fits each request, and hands everything else to the LLM inside it."""

import copy
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.bridge.pydantic import BaseModel, Field, PrivateAttr, SerializeAsAny
from llama_index.core.constants import DEFAULT_NUM_OUTPUTS
from llama_index.core.llms import LLM, ChatMessage, LLMMetadata, MessageRole
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.prompts import BasePromptTemplate, ChatPromptTemplate, PromptTemplate, SelectorPromptTemplate
from llama_index.core.tools import BaseTool

from llama_index_unlost.literal_messages import FinishedPrompt
from llama_index_unlost.llm_call import Arguments, LLMCall
from llama_index_unlost.message_format import MESSAGES
from llama_index_unlost.oversized_passages import PASSAGE_VARIABLES, condense_passages
from llama_index_unlost.providers import target_of, untracked_options
from llama_index_unlost.tools import schema_of
from unlost import Budget
from unlost.api.adapters import AppRequest, Consolidator, find_tag
from unlost.support.calls import offload

logger = logging.getLogger("unlost")

_SMALLEST_WINDOW = 2048  # A synthesizer keeps 500 tokens free beside its template, and fails if it cannot.
_SHARED_FIELDS = frozenset(LLM.model_fields)  # The wrapper and the LLM inside it keep the same values in these.
_SCHEMA_ARGUMENTS = ("tools", "functions", "response_format")


def wrap_llm(llm: LLM, policies: Sequence[Consolidator], budget: Budget | None) -> LLM:
    wrapper = _WrappedFunctionCallingLLM if isinstance(llm, FunctionCallingLLM) else WrappedLLM
    shared = {name: getattr(llm, name) for name in _SHARED_FIELDS}
    return wrapper(llm=llm, policies=policies, budget=budget, **shared)


class WrappedLLM(LLM):
    """The LLM that `with_callbacks` returns.

    Each method calls the inner LLM's method of the same name, so a provider's own structured output and tool calling
    are kept.
    """

    llm: SerializeAsAny[LLM]
    policies: Any = Field(default=(), exclude=True)
    budget: Any = Field(default=None, exclude=True)
    _is_given_history: bool = PrivateAttr(default=False)
    _has_warned_of_flat_history: bool = PrivateAttr(default=False)

    @classmethod
    def class_name(cls) -> str:
        return "unlost_llm"

    @property
    def metadata(self) -> LLMMetadata:
        """The inner LLM's metadata. Its window is raised if the budget allows more, or if LlamaIndex needs more."""
        metadata = self.llm.metadata
        if self.budget is None:
            return metadata
        reply_tokens = metadata.num_output if metadata.num_output >= 0 else DEFAULT_NUM_OUTPUTS
        window = max(self.budget.max_tokens + reply_tokens, _SMALLEST_WINDOW)
        if window <= metadata.context_window:
            return metadata
        return metadata.model_copy(update={"context_window": window})

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Any:
        """Settings that the wrapper lacks, such as `temperature`, go to a copy of the inner LLM."""
        changes = update or {}
        fields = type(self).model_fields
        own_changes = {name: value for name, value in changes.items() if name in fields}
        inner_changes = {name: value for name, value in changes.items() if name not in fields or name in _SHARED_FIELDS}
        inner = own_changes.get("llm", self.llm).model_copy(update=inner_changes, deep=deep)
        return super().model_copy(update={**own_changes, "llm": inner})

    def __copy__(self) -> Any:
        made = super().__copy__()
        made.llm = copy.copy(self.llm)  # Assignments to the copy reach its inner LLM, so that must not be shared.
        return made

    def __getstate__(self) -> dict[str, Any]:
        """LlamaIndex deletes what cannot be pickled from the object itself, so it is given a copy."""
        state = LLM.__getstate__(copy.copy(self))
        if lost := [name for name in ("policies", "budget") if name not in state["__dict__"]]:
            logger.warning(
                "This LLM is pickled without its %s, as a function among the settings cannot be. Define that function "
                "at the top level of a module, or wrap the LLM again with with_callbacks after loading it.",
                " and ".join(lost).replace("policies", "callbacks"),
            )
        return state

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "llm":
            return super().__getattr__(name)  # type: ignore[misc]
        return getattr(self.llm, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name.startswith("_") or name in type(self).model_fields
        if is_own:
            super().__setattr__(name, value)
        if not is_own or name in _SHARED_FIELDS:
            setattr(self.llm, name, value)

    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return self._call_for_messages(messages, kwargs).send(self.llm.chat)

    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return await self._call_for_messages(messages, kwargs).asend(self.llm.achat)

    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return self._call_for_messages(messages, kwargs).stream(self.llm.stream_chat)

    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return await self._call_for_messages(messages, kwargs).astream(self.llm.astream_chat)

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return self._call_for_text(prompt, formatted, kwargs).send(self.llm.complete)

    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return await self._call_for_text(prompt, formatted, kwargs).asend(self.llm.acomplete)

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return self._call_for_text(prompt, formatted, kwargs).stream(self.llm.stream_complete)

    async def astream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return await self._call_for_text(prompt, formatted, kwargs).astream(self.llm.astream_complete)

    def predict(self, prompt: BasePromptTemplate, **prompt_args: Any) -> Any:
        call = self._call_for_template(prompt, prompt_args)
        return call.send(call.predictor(self.llm, "predict"))

    async def apredict(self, prompt: BasePromptTemplate, **prompt_args: Any) -> Any:
        call = await offload(self._call_for_template, prompt, prompt_args)
        return await call.asend(call.predictor(self.llm, "apredict"))

    def stream(self, prompt: BasePromptTemplate, **prompt_args: Any) -> Any:
        call = self._call_for_template(prompt, prompt_args)
        return call.stream(call.predictor(self.llm, "stream"))

    async def astream(self, prompt: BasePromptTemplate, **prompt_args: Any) -> Any:
        call = await offload(self._call_for_template, prompt, prompt_args)
        return await call.astream(call.predictor(self.llm, "astream"))

    def structured_predict(self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **prompt_args: Any) -> Any:
        return self._call_for_template(prompt, prompt_args, output_cls, llm_kwargs).send(self.llm.structured_predict)

    async def astructured_predict(self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **args: Any) -> Any:
        call = await offload(self._call_for_template, prompt, args, output_cls, llm_kwargs)
        return await call.asend(self.llm.astructured_predict)

    def stream_structured_predict(self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **args: Any) -> Any:
        return self._call_for_template(prompt, args, output_cls, llm_kwargs).stream(self.llm.stream_structured_predict)

    async def astream_structured_predict(
        self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **args: Any
    ) -> Any:
        call = await offload(self._call_for_template, prompt, args, output_cls, llm_kwargs)
        return await call.astream(self.llm.astream_structured_predict)

    def _call_for_messages(self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]) -> LLMCall:
        schemas = [{name: kwargs[name]} for name in _SCHEMA_ARGUMENTS if kwargs.get(name)]
        kwargs = {**self._history_options(messages), **kwargs}
        return LLMCall(messages, self._describe(kwargs, schemas), lambda sent: ((sent or messages,), kwargs))

    def _call_for_text(self, prompt: str, formatted: bool, kwargs: dict[str, Any]) -> LLMCall:
        """A bare text has no turns to restate, so it is only fitted."""
        kwargs = {**self._history_options(()), **kwargs}

        def arguments(sent: list[ChatMessage] | None) -> Arguments:
            return (sent[0].content if sent else prompt,), {"formatted": formatted, **kwargs}

        return LLMCall([ChatMessage(prompt)], replace(self._describe(kwargs), consolidators=()), arguments)

    def _call_for_template(
        self,
        prompt: BasePromptTemplate,
        values: dict[str, Any],
        output_cls: type[BaseModel] | None = None,
        llm_kwargs: dict[str, Any] | None = None,
    ) -> LLMCall:
        """The template is formatted here, before the LLM sees it, so an LLM with no chat API is served too."""
        values = condense_passages(prompt, values, self.llm, self.budget, self.predict)
        template = prompt.select(self.llm) if isinstance(prompt, SelectorPromptTemplate) else prompt
        is_chat = isinstance(template, ChatPromptTemplate)
        variables = {**template.kwargs, **values}
        if not is_chat and isinstance(variables.get("chat_history"), str):
            self._warn_of_flat_history()
        messages = template.format_messages(llm=self.llm, **values)
        options = self._history_options(messages, is_from_chat_engine=_is_chat_engine_template(template))

        # Some models want the system prompt, and with it a context engine's passages, under another role. The core is
        # shown a system message all the same.
        system_role = self.llm.metadata.system_role
        opens_with_passages = (
            is_chat and _has_passages(variables) and len(messages) > 1 and messages[0].role == system_role
        )
        if opens_with_passages:
            messages[0] = messages[0].model_copy(update={"role": MessageRole.SYSTEM})

        def arguments(sent: list[ChatMessage] | None) -> Arguments:
            if sent and opens_with_passages:
                sent[0] = sent[0].model_copy(update={"role": system_role})
            sent_prompt = _as_template(sent, is_chat) if sent else prompt
            sent_values = {} if sent else values
            if output_cls is None:
                return (sent_prompt,), sent_values
            return (output_cls, sent_prompt), {"llm_kwargs": {**options, **(llm_kwargs or {})}, **sent_values}

        request = self._describe_template(messages, variables, output_cls, llm_kwargs or {})
        return LLMCall(messages, request, arguments, options)

    def _describe_template(
        self,
        messages: Sequence[ChatMessage],
        variables: Mapping[str, Any],
        output_cls: type[BaseModel] | None,
        llm_kwargs: Mapping[str, Any],
    ) -> AppRequest:
        # The LLM adds its own system prompt and the output's schema later, so they are counted as tools are.
        added_later: list[Mapping[str, Any]] = []
        if self.llm.system_prompt:
            added_later.append({"system": self.llm.system_prompt})
        if output_cls is not None:
            added_later.append(output_cls.model_json_schema())

        question = variables.get("query_str", variables.get("question"))
        has_passages = _has_passages(variables)
        request = replace(
            self._describe(llm_kwargs, added_later),
            question=question if isinstance(question, str) else None,
            passages_in_system=has_passages,
        )
        if has_passages and not find_tag(messages, MESSAGES):  # The synthesizer has fitted them to the model's window.
            request = replace(request, target=replace(request.target, window=None))
        return request

    def _history_options(self, messages: Sequence[ChatMessage], is_from_chat_engine: bool = False) -> dict[str, Any]:
        """Returns the options that turn off the history on the provider's server, once they are needed.

        They are needed once an engine or a memory sends this LLM the history. The server's would come on top of it.
        """
        options = untracked_options(self.llm)
        if not options:
            return {}
        self._is_given_history = self._is_given_history or is_from_chat_engine or bool(find_tag(messages, MESSAGES))
        return options if self._is_given_history else {}

    def _describe(self, kwargs: Mapping[str, Any], tools: Sequence[Mapping[str, Any]] = ()) -> AppRequest:
        target = target_of(self.llm, kwargs)
        return AppRequest(tuple(self.policies), self.budget, tools, target, passages_in_system=False)

    def _warn_of_flat_history(self) -> None:
        if self.policies and not self._has_warned_of_flat_history:
            self._has_warned_of_flat_history = True
            logger.warning(
                "This prompt holds the chat history as one string, as CondenseQuestionChatEngine's does, so there are "
                'no turns to consolidate. Use chat_mode="condense_plus_context" or "context".'
            )


class _WrappedFunctionCallingLLM(WrappedLLM, FunctionCallingLLM):
    llm: SerializeAsAny[FunctionCallingLLM]

    def chat_with_tools(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return self._call_for_tools(tools, *args, **kwargs).send(self.llm.chat_with_tools)

    async def achat_with_tools(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return await self._call_for_tools(tools, *args, **kwargs).asend(self.llm.achat_with_tools)

    def stream_chat_with_tools(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return self._call_for_tools(tools, *args, **kwargs).stream(self.llm.stream_chat_with_tools)

    async def astream_chat_with_tools(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return await self._call_for_tools(tools, *args, **kwargs).astream(self.llm.astream_chat_with_tools)

    def get_tool_calls_from_response(self, *args: Any, **kwargs: Any) -> Any:
        return self.llm.get_tool_calls_from_response(*args, **kwargs)

    def _prepare_chat_with_tools(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.llm._prepare_chat_with_tools(*args, **kwargs)

    def _call_for_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: Sequence[ChatMessage] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> LLMCall:
        messages = list(chat_history or ())
        if user_msg:
            messages.append(ChatMessage(user_msg) if isinstance(user_msg, str) else user_msg)
        schemas = [schema_of(tool) for tool in tools]
        kwargs = {**self._history_options(messages), **kwargs}

        def arguments(sent: list[ChatMessage] | None) -> Arguments:
            if args:  # Further positional arguments follow user_msg and chat_history.
                return (tools, None, list(sent or messages), *args), kwargs
            return (tools,), {"chat_history": list(sent or messages), **kwargs}

        return LLMCall(messages, replace(self._describe(kwargs, schemas), calls_tools=True), arguments)


def _has_passages(variables: Mapping[str, Any]) -> bool:
    return any(name in variables for name in PASSAGE_VARIABLES)


def _is_chat_engine_template(template: BasePromptTemplate) -> bool:
    """A chat engine sends all of its history itself, even when it has none yet. Its template ends in the bare query."""
    return isinstance(template, ChatPromptTemplate) and template.message_templates[-1].content == "{query_str}"


def _as_template(messages: list[ChatMessage], is_chat: bool) -> BasePromptTemplate:
    """Returns a template that needs no values, and formats to these messages."""
    if is_chat:
        return FinishedPrompt.from_messages(messages)
    return PromptTemplate("{text}", text=messages[0].content)
