"""An LLM that consolidates and fits each request, and hands everything else to the LLM inside it."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.bridge.pydantic import BaseModel, Field, PrivateAttr, SerializeAsAny
from llama_index.core.llms import LLM, ChatMessage, LLMMetadata, MessageRole
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.prompts import BasePromptTemplate, ChatPromptTemplate, PromptTemplate, SelectorPromptTemplate
from llama_index.core.tools import BaseTool

from llama_index_unlost.consolidation import ConsolidationCallback, attach
from llama_index_unlost.sending import Request
from llama_index_unlost.session import accounted_for
from llama_index_unlost.templates import FinishedPrompt
from llama_index_unlost.tools import schema_of
from unlost import Budget, ConfigurationError
from unlost.budget.shares import checked_budget

logger = logging.getLogger("unlost")

_UNSPLIT_WINDOW = 10_000_000
_SHARED_FIELDS = frozenset(LLM.model_fields)
_SCHEMA_ARGUMENTS = ("tools", "functions", "response_format")

_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def with_callbacks(llm: LLM, /, *callbacks: ConsolidationCallback, budget: Budget | None = None) -> LLM:
    """Wrap an LLM so that each request is consolidated, fitted, and retried once if it is refused as too long.

    The result goes wherever an LLM does: a chat engine, an agent or `Settings.llm`.

    Args:
        llm: any LlamaIndex LLM.
        callbacks: of several, the first that fires acts. With none, requests are only fitted and retried.
        budget: the limit on each whole request, with its tool schemas. Response synthesizers then make one
            request where they would have split the passages over several.
    """
    if not isinstance(llm, LLM):
        raise ConfigurationError(
            f"with_callbacks wraps a LlamaIndex LLM, not a {type(llm).__name__}. Wrap the LLM, and give the result "
            "to the chat engine or agent as llm=."
        )
    budget = checked_budget(budget)
    if isinstance(llm, StructuredLLM):  # Synthesizers look for this class, so it stays outermost.
        return llm.model_copy(update={"llm": with_callbacks(llm.llm, *callbacks, budget=budget)})
    policies = tuple(map(attach, callbacks))
    if isinstance(llm, WrappedLLM):
        policies, budget = (*policies, *llm.policies), budget or llm.budget
        llm = llm.llm
    budget = budget or next((policy.budget for policy in policies if policy.budget), None)
    if budget:
        accounted_for.add(budget.max_tokens)
    wrapper = _WrappedFunctionCallingLLM if isinstance(llm, FunctionCallingLLM) else WrappedLLM
    shared = {name: getattr(llm, name) for name in _SHARED_FIELDS}
    return wrapper(llm=llm, policies=policies, budget=budget, **shared)


class WrappedLLM(LLM):
    """Each method calls its namesake, so that a provider's own structured output and tool calling are kept."""

    llm: SerializeAsAny[LLM]
    policies: Any = Field(default=(), exclude=True)
    budget: Any = Field(default=None, exclude=True)
    _warned: bool = PrivateAttr(default=False)

    @classmethod
    def class_name(cls) -> str:
        return "unlost_llm"

    @property
    def metadata(self) -> LLMMetadata:
        # Synthesizers split passages by this window, with their own tokenizer and padding, and so undo their order.
        metadata = self.llm.metadata
        return metadata.model_copy(update={"context_window": _UNSPLIT_WINDOW}) if self.budget else metadata

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "llm":
            return super().__getattr__(name)  # type: ignore[misc]
        return getattr(self.llm, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = name.startswith("_") or name in type(self).model_fields
        if own:
            super().__setattr__(name, value)
        if not own or name in _SHARED_FIELDS:
            setattr(self.llm, name, value)

    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return self._of_messages(messages, kwargs).send(self.llm.chat)

    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return await self._of_messages(messages, kwargs).asend(self.llm.achat)

    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return self._of_messages(messages, kwargs).stream(self.llm.stream_chat)

    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return await self._of_messages(messages, kwargs).astream(self.llm.astream_chat)

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return self._of_text(prompt, formatted, kwargs).send(self.llm.complete)

    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return await self._of_text(prompt, formatted, kwargs).asend(self.llm.acomplete)

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return self._of_text(prompt, formatted, kwargs).stream(self.llm.stream_complete)

    async def astream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return await self._of_text(prompt, formatted, kwargs).astream(self.llm.astream_complete)

    def predict(self, prompt: BasePromptTemplate, **prompt_args: Any) -> str:
        return self._of_template(prompt, prompt_args).send(self.llm.predict)

    async def apredict(self, prompt: BasePromptTemplate, **prompt_args: Any) -> str:
        return await self._of_template(prompt, prompt_args).asend(self.llm.apredict)

    def stream(self, prompt: BasePromptTemplate, **prompt_args: Any) -> Any:
        return self._of_template(prompt, prompt_args).stream(self.llm.stream)

    async def astream(self, prompt: BasePromptTemplate, **prompt_args: Any) -> Any:
        return await self._of_template(prompt, prompt_args).astream(self.llm.astream)

    def structured_predict(self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **prompt_args: Any) -> Any:
        return self._of_template(prompt, prompt_args, output_cls, llm_kwargs).send(self.llm.structured_predict)

    async def astructured_predict(self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **args: Any) -> Any:
        return await self._of_template(prompt, args, output_cls, llm_kwargs).asend(self.llm.astructured_predict)

    def stream_structured_predict(self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **args: Any) -> Any:
        return self._of_template(prompt, args, output_cls, llm_kwargs).stream(self.llm.stream_structured_predict)

    async def astream_structured_predict(
        self, output_cls: Any, prompt: Any, llm_kwargs: Any = None, **args: Any
    ) -> Any:
        request = self._of_template(prompt, args, output_cls, llm_kwargs)
        return await request.astream(self.llm.astream_structured_predict)

    def _of_messages(self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]) -> Request:
        schemas = [{name: kwargs[name]} for name in _SCHEMA_ARGUMENTS if kwargs.get(name)]
        return Request(messages, lambda sent: ((sent or messages,), kwargs), self.policies, self.budget, schemas)

    def _of_text(self, prompt: str, formatted: bool, kwargs: dict[str, Any]) -> Request:
        """A bare text has no turns to restate, so it is only fitted."""

        def arguments(sent: list[ChatMessage] | None) -> _Arguments:
            return (sent[0].content if sent else prompt,), {"formatted": formatted, **kwargs}

        return Request([ChatMessage(prompt)], arguments, (), self.budget)

    def _of_template(
        self,
        prompt: BasePromptTemplate,
        values: dict[str, Any],
        output_cls: type[BaseModel] | None = None,
        llm_kwargs: dict[str, Any] | None = None,
    ) -> Request:
        """The messages are prepared before the LLM sees the template, so one with no chat API is served too."""
        chosen = prompt.select(self.llm) if isinstance(prompt, SelectorPromptTemplate) else prompt
        is_chat = isinstance(chosen, ChatPromptTemplate)
        known = {**chosen.kwargs, **values}
        if not is_chat and isinstance(known.get("chat_history"), str):
            self._warn_of_flat_history()
        messages = chosen.format_messages(llm=self.llm, **values)
        has_passages = "context_str" in known or "context_msg" in known
        # Some models want the system prompt, and so a context engine's passages, under another role.
        system_role = self.llm.metadata.system_role
        renamed = is_chat and has_passages and len(messages) > 1 and messages[0].role == system_role
        if renamed:
            messages[0] = messages[0].model_copy(update={"role": MessageRole.SYSTEM})

        def arguments(sent: list[ChatMessage] | None) -> _Arguments:
            template, rest = prompt, values
            if sent and renamed:
                sent[0] = sent[0].model_copy(update={"role": system_role})
            if sent:
                template = (
                    FinishedPrompt.from_messages(sent) if is_chat else PromptTemplate("{text}", text=sent[0].content)
                )
                rest = {}
            if output_cls is None:
                return (template,), rest
            return (output_cls, template), {"llm_kwargs": dict(llm_kwargs or {}), **rest}

        added: list[Mapping[str, Any]] = [{"system": self.llm.system_prompt}] if self.llm.system_prompt else []
        if output_cls is not None:
            added.append(output_cls.model_json_schema())
        question = known.get("query_str", known.get("question"))
        question = question if isinstance(question, str) else None
        return Request(messages, arguments, self.policies, self.budget, added, question, has_passages)

    def _warn_of_flat_history(self) -> None:
        if self.policies and not self._warned:
            self._warned = True
            logger.warning(
                "This prompt holds the chat history as one string, as CondenseQuestionChatEngine's does, so there are "
                'no turns to consolidate. Use chat_mode="condense_plus_context" or "context".'
            )


class _WrappedFunctionCallingLLM(WrappedLLM, FunctionCallingLLM):
    llm: SerializeAsAny[FunctionCallingLLM]

    def chat_with_tools(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return self._of_tools(tools, *args, **kwargs).send(self.llm.chat_with_tools)

    async def achat_with_tools(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return await self._of_tools(tools, *args, **kwargs).asend(self.llm.achat_with_tools)

    def stream_chat_with_tools(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return self._of_tools(tools, *args, **kwargs).stream(self.llm.stream_chat_with_tools)

    async def astream_chat_with_tools(self, tools: Sequence[BaseTool], *args: Any, **kwargs: Any) -> Any:
        return await self._of_tools(tools, *args, **kwargs).astream(self.llm.astream_chat_with_tools)

    def get_tool_calls_from_response(self, *args: Any, **kwargs: Any) -> Any:
        return self.llm.get_tool_calls_from_response(*args, **kwargs)

    def _prepare_chat_with_tools(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.llm._prepare_chat_with_tools(*args, **kwargs)

    def _of_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: Sequence[ChatMessage] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Request:
        messages = list(chat_history or ())
        if user_msg:
            messages.append(ChatMessage(user_msg) if isinstance(user_msg, str) else user_msg)
        schemas = [schema_of(tool) for tool in tools]

        def arguments(sent: list[ChatMessage] | None) -> _Arguments:
            if args:
                return (tools, None, list(sent or messages), *args), kwargs
            return (tools,), {"chat_history": list(sent or messages), **kwargs}

        return Request(messages, arguments, self.policies, self.budget, schemas, calls_tools=True)
