"""A scripted LLM that records what it is sent, a retriever, and ways to drive an engine or an agent."""

import itertools
import re
from typing import Any

from llama_index.core.bridge.pydantic import Field
from llama_index.core.llms import ChatMessage, ChatResponse, CompletionResponse, LLMMetadata
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import ToolSelection

from llama_index_unlost.convert import to_core
from unlost import TokenCounter

MODES = ["chat", "stream_chat", "achat", "astream_chat"]
_ids = itertools.count(1)


def calls(name, /, **arguments):
    """A reply that calls one tool."""
    call = ToolSelection(tool_id=f"call_{next(_ids)}", tool_name=name, tool_kwargs=arguments)
    return ChatMessage(role="assistant", additional_kwargs={"tool_calls": [call]})


def acts(name, arguments="{}"):
    """A ReAct reply that calls one tool."""
    return f"Thought: I need a tool.\nAction: {name}\nAction Input: {arguments}"


def answers(text):
    """A ReAct reply that ends the turn."""
    return f"Thought: I can answer.\nAnswer: {text}"


class ScriptedLLM(FunctionCallingLLM):
    """Replies from `script`, then with `default`. A reply is a text, a ChatMessage, an exception to raise, or a
    function from the messages to one of those. A request above `limit` tokens is refused as a provider would.
    """

    script: Any = Field(default_factory=list)
    default: Any = "Perhaps Spain."
    limit: int | None = None
    traits: dict = Field(default_factory=dict)
    sent: Any = Field(default_factory=list)
    """Each request's messages, as OpenAI-style dicts."""
    sizes: Any = Field(default_factory=list)
    completed: Any = Field(default_factory=list)

    @property
    def metadata(self):
        usual = {"is_chat_model": True, "is_function_calling_model": True, "context_window": 16000}
        return LLMMetadata(**{**usual, **self.traits})

    @property
    def last(self):
        """The last request as one text."""
        return "\n".join(str(message["content"]) for message in self.sent[-1])

    def reply(self, messages, tools=(), **_):
        sent = [to_core(message).to_dict() for message in messages]
        self.sent.append(sent)
        self.sizes.append(TokenCounter().prompt(sent, tools))
        if self.limit and self.sizes[-1] > self.limit:
            raise RuntimeError(
                f"This model's maximum context length is {self.limit} tokens. However, your messages resulted in "
                f"{self.sizes[-1]} tokens."
            )
        reply = self.script.pop(0) if self.script else self.default
        reply = reply(sent) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        return ChatMessage(reply, role="assistant") if isinstance(reply, str) else reply

    def chunks(self, messages, **kwargs):
        message = self.reply(messages, **kwargs)
        for word in re.findall(r"\s*\S+", message.content or "") or [""]:
            yield ChatResponse(message=message, delta=word)

    @llm_chat_callback()
    def chat(self, messages, **kwargs):
        return ChatResponse(message=self.reply(messages, **kwargs))

    @llm_chat_callback()
    async def achat(self, messages, **kwargs):
        return ChatResponse(message=self.reply(messages, **kwargs))

    @llm_chat_callback()
    def stream_chat(self, messages, **kwargs):
        return self.chunks(messages, **kwargs)

    @llm_chat_callback()
    async def astream_chat(self, messages, **kwargs):
        return _asynchronous(self.chunks(messages, **kwargs))

    def complete(self, prompt, formatted=False, **kwargs):
        self.completed.append(prompt)
        return CompletionResponse(text="A completion.", delta="A completion.")

    async def acomplete(self, prompt, formatted=False, **kwargs):
        return self.complete(prompt)

    def stream_complete(self, prompt, formatted=False, **kwargs):
        yield self.complete(prompt)

    async def astream_complete(self, prompt, formatted=False, **kwargs):
        return _asynchronous(self.stream_complete(prompt))

    def _prepare_chat_with_tools(self, tools, user_msg=None, chat_history=None, tool_required=False, **kwargs):
        schemas = [tool.metadata.to_openai_tool(skip_length_check=True) for tool in tools]
        return {"messages": [*(chat_history or ()), *([ChatMessage(user_msg)] if user_msg else ())], "tools": schemas}

    def get_tool_calls_from_response(self, response, error_on_no_tool_call=True, **kwargs):
        return response.message.additional_kwargs.get("tool_calls", [])


class ListRetriever(BaseRetriever):
    def __init__(self, texts=("Fjords are deep.", "Trains run north.")):
        super().__init__()
        self.texts = texts

    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text=text)) for text in self.texts]


async def ask(engine, mode, question, **kwargs):
    """One turn of a chat engine in one of MODES, read to its end."""
    response = getattr(engine, mode)(question, **kwargs)
    if mode.startswith("a"):
        response = await response
    if mode == "stream_chat":
        text = "".join(response.response_gen)
    elif mode == "astream_chat":
        text = "".join([token async for token in response.async_response_gen()])
    else:
        return response.response
    return text


async def _asynchronous(items):
    for item in items:
        yield item


def chatter(count):
    """Distinct user messages of about 40 tokens."""
    return [f"Remark {n}: " + " ".join(["the garden needs rain"] * 9) + "." for n in range(count)]


def said(chat, **options):
    return [message["content"] for message in chat.history(**options)]


def assert_valid(messages):
    """At most one system message; then a user turn; roles alternate; each call is followed by its result."""
    messages = messages[messages[0]["role"] == "system" :]
    roles = [message["role"] for message in messages]
    assert roles[0] == "user"
    assert "system" not in roles
    assert all(one != two or one == "tool" for one, two in itertools.pairwise(roles))
    asked = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    assert sorted(asked) == sorted(message["tool_call_id"] for message in messages if message["role"] == "tool")
