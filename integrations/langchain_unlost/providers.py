"""Tells the core which model a request is for, and what its reply reports."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.base import RunnableBindingBase

from langchain_unlost.convert import FRAMEWORK, to_core
from langchain_unlost.runnables import prompted_models
from unlost.api.adapters import STAMP, Breakpoints, PendingRequest, Target
from unlost.messages.content import Opaque
from unlost.messages.message import NATIVE, Message
from unlost.providers import anthropic, bedrock, openai, windows

_NAME_FIELDS = ("base_model_id", "model_name", "model_id", "model")
_REPLY_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")
_CALL_IDS = "__openai_function_call_ids__"


def target_of(
    model: object, options: Mapping[str, Any] | None = None, tools: Sequence[Any] = (), *, movable: bool = False
) -> Target:
    """Describes the model that a request goes to: its name, its window and its provider's rules.

    Args:
        options: The keyword arguments of the model call.
        movable: Whether the caller can take `cache_control` out of the options.
    """
    options = options or {}
    while isinstance(model, RunnableBindingBase):
        options = {**model.kwargs, **options}
        model = model.bound
    if not isinstance(model, BaseChatModel):
        return UNKNOWN
    model = vars(model).get("wrapped", model)  # The model inside `with_callbacks`.
    fields = vars(model)
    provider = str(model._llm_type)
    name = _model_name(fields)

    fixed_cache_control = (fields.get("model_kwargs") or {}).get("cache_control")
    cache_control = options.get("cache_control") or fixed_cache_control
    breakpoints = _breakpoints(provider, name, fields)
    tools = tools or options.get("tools") or ()
    return Target(
        name,
        window=windows.prompt_limit(window_of(model, name, options), _reply_limit(options, fields)),
        alternates="mistral" in provider,
        breakpoints=breakpoints,
        taken=sum(map(_has_breakpoint, tools)) if breakpoints else 0,
        automatic=cache_control.get("ttl", "") if isinstance(cache_control, Mapping) else None,
        movable=movable and not fixed_cache_control and isinstance(breakpoints, anthropic.CacheControl),
        keeps_history=bool(fields.get("use_previous_response_id")),
        undercounts="num_ctx" in fields,
        stamp_of=_stamp_of,
        detached=_detached,
    )


def window_of(model: object, name: str, options: Mapping[str, Any]) -> int | None:
    """Returns the model's input limit or Ollama's `num_ctx`, or None if the model declares neither."""
    if hasattr(model, "num_ctx"):
        ollama_options = options.get("options")  # They replace all of the model's own.
        window: int | None = model.num_ctx if ollama_options is None else ollama_options.get("num_ctx")
        return window
    try:
        profile = getattr(model, "profile", None) or {}
    except ImportError:  # langchain-core 1.0 keeps profiles in a package of their own.
        return None
    return windows.input_limit(name, profile.get("max_input_tokens") or 0) or None


def target_in(chain: object, options: Mapping[str, Any] | None = None) -> Target:
    """Describes the model that a chain prompts.

    If it prompts different models, all that is known is the smallest window among those that are sent the history.
    """
    targets = [target_of(model, options) for model in prompted_models(chain)] or [UNKNOWN]
    if all(target == targets[0] for target in targets):
        return targets[0]
    sizes = [target_of(model, options).window for model in prompted_models(chain, with_history=True)]
    return replace(UNKNOWN, window=min(filter(None, sizes), default=None))


def read_reply(reply: Any, pending: PendingRequest) -> None:
    """Tells the request of the usage in its reply, which may be a model's, an agent's, or a chunk of either.

    Signed thinking and a response that the server has stored stay valid only while the messages before them are
    unchanged. Such a reply gets a stamp that records those messages.
    """
    for message in _messages_in(reply):
        usage: Mapping[str, Any] = message.usage_metadata or {}
        metadata = message.response_metadata
        has_searched = bool(metadata.get("grounding_metadata") or message.additional_kwargs.get("tool_outputs"))
        pending.report_usage(usage.get("input_tokens") or 0, includes_server_tools=has_searched)
        if isinstance(message.content, str) and not metadata.get("id"):
            continue  # Plain text holds neither a server's tool call nor anything to stamp.
        converted = to_core(message)
        if any(isinstance(part, Opaque) and _is_server_tool(part.kind) for part in converted.parts):
            pending.report_usage(0, includes_server_tools=True)
        if stamp := pending.stamp_for(converted, is_stored=_is_stored_response(metadata)):
            message.response_metadata = {STAMP: stamp, **metadata}


def is_blank(chunk: Any) -> bool:
    """Whether a stream's chunk shows nothing, as one that only names the response does."""
    if isinstance(chunk, BaseMessage):
        return not (chunk.content or chunk.additional_kwargs or getattr(chunk, "tool_call_chunks", None))
    if isinstance(chunk, Mapping):
        return all(map(is_blank, chunk.values()))
    return isinstance(chunk, str) and not chunk


def _model_name(fields: Mapping[str, Any]) -> str:
    names = (fields.get(field) for field in _NAME_FIELDS)
    return next((name for name in names if name and isinstance(name, str)), "")


def _reply_limit(options: Mapping[str, Any], fields: Mapping[str, Any]) -> Any:
    limits = (options.get(field) or fields.get(field) for field in _REPLY_FIELDS)
    return next(filter(None, limits), None)


def _breakpoints(provider: str, name: str, fields: Mapping[str, Any]) -> Breakpoints | None:
    """Returns the kind of cache breakpoint that the model takes, or None if it is not known to take any."""
    if "converse" in provider or fields.get("beta_use_converse_api"):
        return bedrock.cache_points(name)
    if "bedrock" in provider:
        return anthropic.CACHE_CONTROL if bedrock.cache_points(name) and anthropic.version(name) else None
    if "anthropic" in provider:
        return anthropic.CACHE_CONTROL if anthropic.version(name) else None
    return openai.cache_breakpoints(name) if "prompt_cache_options" in fields else None


def _has_breakpoint(tool: Any) -> bool:
    settings = tool if isinstance(tool, Mapping) else (getattr(tool, "extras", None) or {})
    return "cache_control" in settings or "cachePoint" in settings


def _messages_in(reply: Any) -> list[AIMessage]:
    if isinstance(reply, LLMResult):
        found = [getattr(one, "message", None) for generations in reply.generations for one in generations]
    elif isinstance(reply, dict):  # Structured output with include_raw=True.
        found = [reply.get("raw")]
    else:  # An agent's ModelResponse, perhaps inside an ExtendedModelResponse, or else a bare message.
        response = getattr(reply, "model_response", reply)
        found = getattr(response, "result", None) or [reply]
    if not isinstance(found, list):
        return []
    return [message for message in found if isinstance(message, AIMessage)]


def _is_server_tool(kind: str) -> bool:
    return kind.startswith(("server_tool", "mcp_")) or kind.endswith("_call")


def _stamp_of(message: Message) -> object:
    return message.native(FRAMEWORK).get("response_metadata", {}).get(STAMP)


def _is_stored_response(metadata: Mapping[str, Any]) -> bool:
    """Whether a reply's id is one under which OpenAI's Responses API stores it."""
    return str(metadata.get("id")).startswith("resp_")


def _detached(message: Message) -> Message:
    """Returns a reply without the ids by which langchain-openai would refer to the copy on OpenAI's server.

    The metadata's id names the stored response. In langchain-openai's 0.3 format, the other ids name its items.
    """
    original = message.native(FRAMEWORK)
    native = dict(original)
    metadata = original.get("response_metadata", {})
    if _is_stored_response(metadata):
        native["response_metadata"] = {key: value for key, value in metadata.items() if key != "id"}
    if "reasoning" not in message.data:
        if str(native.get("id")).startswith("msg_"):
            del native["id"]
        if _CALL_IDS in native.get("additional_kwargs", {}):
            native["additional_kwargs"] = {**original["additional_kwargs"], _CALL_IDS: {}}
    if native == original:
        return message
    return message.replace(**{NATIVE: {**message.data[NATIVE], FRAMEWORK: native}})


UNKNOWN = Target(stamp_of=_stamp_of, detached=_detached)
