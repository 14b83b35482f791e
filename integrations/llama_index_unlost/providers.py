"""Tells the core which model a request is for, and what its reply reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from llama_index.core.constants import DEFAULT_CONTEXT_WINDOW
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, CompletionResponse, TextBlock

from llama_index_unlost import blocks
from llama_index_unlost.convert import FRAMEWORK, from_core, to_core
from unlost.api.adapters import STAMP, Breakpoints, PendingRequest, Target
from unlost.messages.message import NATIVE, Message
from unlost.providers import anthropic, bedrock, windows

# The fields of a reply's usage. In each group, they add up to the size of the prompt.
_TOTAL_FIELDS = ("prompt_tokens", "prompt_token_count")
_ANTHROPIC_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_BEDROCK_FIELDS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")


class _CacheControl:
    """The Anthropic LLM reads a breakpoint from a message's `additional_kwargs`, or from a CachePoint block."""

    looks_back = True

    def lifetimes(self, message: Message) -> list[str]:
        native = message.native(FRAMEWORK)
        holders = [entry["fields"] for entry in native.get("layout", ()) if _is_cache_point(entry)]
        holders.append(native.get("kwargs"))
        return [one["cache_control"].get("ttl") or "" for one in holders if one and one.get("cache_control")]

    def marked(self, message: Message, lifetime: str) -> Message | None:
        # The LLM would put a tool message's mark inside the result, and sends only the text of a system message.
        if message.role in ("tool", "system") or not (message.text.strip() or message.calls):
            return None
        native = message.native(FRAMEWORK)
        mark = {"type": "ephemeral"}
        if lifetime:
            mark["ttl"] = lifetime
        return _with_native(message, {**native, "kwargs": {**native.get("kwargs", {}), "cache_control": mark}})

    def unmarked(self, message: Message) -> Message:
        native = dict(message.native(FRAMEWORK))
        native["kwargs"] = {key: value for key, value in native.get("kwargs", {}).items() if key != "cache_control"}
        if "layout" in native:
            native["layout"] = [entry for entry in native["layout"] if not _is_cache_point(entry)]
        return _with_native(message, native)


@dataclass
class _CachePoints(_CacheControl):
    """The Bedrock LLM reads only the block, which has one lifetime."""

    nova: bool

    def marked(self, message: Message, lifetime: str) -> Message | None:
        if message.role == "tool" or not (message.text.strip() or message.calls) or (self.nova and message.calls):
            return None
        made = from_core(message)
        made.blocks.append(blocks.build({"block_type": "cache", "cache_control": {"type": "default"}}))
        return to_core(made)


def target_of(llm: LLM, options: Mapping[str, Any]) -> Target:
    """Describes the model that a request goes to. `options` are the keyword arguments of the call."""
    fields = vars(llm)
    model = fields.get("model")
    name = model if isinstance(model, str) else ""
    cache_control = options.get("cache_control") or (fields.get("additional_kwargs") or {}).get("cache_control")
    # Each of these settings has the LLM use up one of the provider's cache breakpoints.
    caching_settings = [
        "prompt-caching" in str(options.get("extra_headers")),
        options.get("tool_caching"),
        fields.get("system_prompt_caching"),
        fields.get("tool_caching"),
    ]
    return Target(
        name,
        window=_prompt_limit(llm),
        alternates="mistral" in llm.class_name().lower(),
        breakpoints=_breakpoints(llm.class_name(), name, fields),
        taken=sum(map(bool, caching_settings)),
        automatic=cache_control.get("ttl", "") if isinstance(cache_control, Mapping) else None,
        undercounts=llm.class_name() == "Ollama_llm",
        stamp_of=_stamp_of,
    )


def window_of(llm: LLM) -> int:
    """Returns the LLM's input limit, or Ollama's `num_ctx`."""
    if num_ctx := (getattr(llm, "additional_kwargs", None) or {}).get("num_ctx"):
        return int(num_ctx)
    metadata = llm.metadata
    window = metadata.context_window
    if llm.class_name() == "GenAI" and getattr(llm, "context_window", None) is None:
        window -= metadata.num_output  # It adds Gemini's output limit to the input limit.
    return windows.input_limit(metadata.model_name, window)


def untracked_options(llm: LLM) -> dict[str, Any]:
    """Returns the options that keep the server from putting the LLM's earlier requests before this one."""
    return {"previous_response_id": None} if vars(llm).get("track_previous_responses") else {}


def read_reply(reply: Any, pending: PendingRequest) -> None:
    """Tells the request of the usage in its response, or in a chunk of that.

    Signed thinking stays valid only while the messages before it are unchanged, so it gets a stamp that records them.
    """
    raw = getattr(reply, "raw", None)
    # Providers report the usage in the raw response, or one level inside it.
    holders = [raw, *(_field(raw, name) for name in ("response", "message", "metadata", "data"))]
    usages = [_field(holder, name) for holder in holders if holder for name in ("usage", "usage_metadata")]
    if usages:
        pending.report_usage(max(map(_input_tokens, usages)), includes_server_tools=any(map(_has_searched, holders)))

    message = getattr(reply, "message", None)
    if isinstance(message, ChatMessage) and pending.stamp:
        # The stamp is not put in additional_kwargs, which some LLMs send. Each chunk holds the whole message so far.
        for block in message.blocks:
            information = getattr(block, "additional_information", {})
            if information.get("signature") and STAMP not in information:
                information[STAMP] = pending.stamp()


def is_blank(chunk: Any) -> bool:
    """Whether a stream's chunk shows nothing, as one that only names the response does."""
    if isinstance(chunk, ChatResponse):
        message = chunk.message
        has_other_blocks = any(not isinstance(block, TextBlock) for block in message.blocks)
        return not (chunk.delta or message.content or has_other_blocks or message.additional_kwargs.get("tool_calls"))
    if isinstance(chunk, CompletionResponse):
        return not (chunk.delta or chunk.text)
    return bool(chunk == "")


def _prompt_limit(llm: LLM) -> int | None:
    """Returns None for an LLM that was never told its window, or whose integration does not know its model."""
    try:
        window, reply = window_of(llm), llm.metadata.num_output
    except ValueError:
        return None
    return None if window == DEFAULT_CONTEXT_WINDOW else windows.prompt_limit(window, reply)


def _has_searched(holder: Any) -> bool:
    """Whether a raw response shows that the server ran a tool of its own."""
    outputs = _field(holder, "output")
    kinds = [str(_field(output, "type")) for output in outputs] if isinstance(outputs, list) else []
    ran_tool = any(kind.endswith("_call") and kind not in ("function_call", "custom_tool_call") for kind in kinds)
    return ran_tool or bool(_field(holder, "grounding_metadata") or _field(_field(holder, "usage"), "server_tool_use"))


def _breakpoints(class_name: str, name: str, fields: Mapping[str, Any]) -> Breakpoints | None:
    """Returns the kind of cache breakpoint that the LLM takes, or None if it is not known to take any."""
    if class_name == "Bedrock_Converse_LLM" and "cache" in blocks.CLASSES:
        points = bedrock.cache_points(name)
        return _CachePoints(points.nova) if points else None
    marks_messages_itself = fields.get("cache_idx") is not None
    if class_name == "Anthropic_LLM" and not marks_messages_itself and anthropic.version(name):
        return _CacheControl()
    return None


def _stamp_of(message: Message) -> object:
    return next((block.get(STAMP) for block in message.data.get("thinking_blocks") or ()), None)


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _input_tokens(usage: Any) -> int:
    groups = (_TOTAL_FIELDS, _ANTHROPIC_FIELDS, _BEDROCK_FIELDS)
    return max(sum(_count(usage, name) for name in group) for group in groups)


def _count(usage: Any, name: str) -> int:
    count = _field(usage, name)
    return count if isinstance(count, int) else 0


def _is_cache_point(entry: Mapping[str, Any]) -> bool:
    return bool(entry["kind"] == "cache")


def _with_native(message: Message, native: Mapping[str, Any]) -> Message:
    return message.replace(**{NATIVE: {**message.data.get(NATIVE, {}), FRAMEWORK: native}})
