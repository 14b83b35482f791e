"""Fake models for tests of the LangChain adapter."""

import asyncio
import importlib.util
import inspect
import itertools
import json
import re
from collections.abc import Callable
from typing import Any

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from langchain_unlost.convert import all_to_core, to_core
from unlost import TokenCounter

COUNTER = TokenCounter()
SHARDS = ["Plan a trip for me.", "It must be in Norway.", "My budget is 900 euros."]
REPLY = "Perhaps Spain."
PROMPT = ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{history}"), ("human", "{input}")])


class RecordingModel(BaseChatModel):
    """Records each prompt that it accepts, and streams word by word.

    `script` maps a prompt to a reply (a string or a message). A prompt above `window` tokens is rejected in
    OpenAI's words.
    """

    script: Callable[[list], Any] = lambda messages: REPLY
    window: int | None = None
    sent: list = Field(default_factory=list)
    sizes: list = Field(default_factory=list)
    rejected: list = Field(default_factory=list)

    @property
    def _llm_type(self):
        return "recording"

    def bind_tools(self, tools, **kwargs):
        return self.bind(tools=[convert_to_openai_tool(one) for one in tools])

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, kwargs))])

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        reply = self._reply(messages, kwargs)
        for word in re.findall(r"\s*\S+", reply.content) or [""]:
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        for index, call in enumerate(reply.tool_calls):
            piece = {"name": call["name"], "args": json.dumps(call["args"]), "id": call["id"], "index": index}
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece]))

    def _reply(self, messages, kwargs):
        size = COUNTER.prompt(all_to_core(messages), kwargs.get("tools", ()))
        if self.window is not None and size > self.window:
            self.rejected.append(size)
            raise RuntimeError(too_long(self.window, size))
        self.sent.append(list(messages))
        self.sizes.append(size)
        reply = self.script(messages)
        return AIMessage(reply) if isinstance(reply, str) else reply

    @property
    def shown(self):
        """All the text of the last prompt."""
        return "\n".join(map(text, self.sent[-1]))


def too_long(window, size):
    return (
        f"This model's maximum context length is {window} tokens. However, your messages resulted in {size} tokens. "
        "Please reduce the length of the messages."
    )


def in_turn(*replies):
    """A script that gives these replies in order, raises those that are exceptions, and then gives REPLY."""
    waiting = list(replies)

    def script(messages):
        reply = waiting.pop(0) if waiting else REPLY
        if isinstance(reply, BaseException):
            raise reply
        return reply

    return script


_CALLS = itertools.count()
"""Ids of one width take the same number of tokens, which random ones do not."""


def calling(name, /, **args):
    return AIMessage("", tool_calls=[{"name": name, "args": args, "id": f"call_{next(_CALLS):06}"}])


def text(message):
    return to_core(message).text


def earlier_turns():
    return [HumanMessage(SHARDS[0]), AIMessage(REPLY), HumanMessage(SHARDS[1]), AIMessage(REPLY)]


def restated_once(prompt):
    return all(text(prompt[-1]).count(shard) == 1 for shard in SHARDS)


def chatter(number):
    return f"Note {number}: " + " ".join(f"the garden has {number * 7 + i} stones" for i in range(4))


def _fare(city: str):
    return "120 euros"


fare = StructuredTool.from_function(_fare, name="fare", description="Gives the fare to a city. " * 20)


def fill(chat, turns):
    for number in range(turns):
        chat.add({"role": "user", "content": chatter(number)}, {"role": "assistant", "content": REPLY})


def thread(name="t", **configurable):
    return {"configurable": {"thread_id": name, **configurable}}


async def collected(stream):
    return [chunk async for chunk in stream]


async def _on_a_loop(runnable, given, config):
    return runnable.invoke(given, config)


WAYS = {
    "invoke": lambda runnable, given, config: runnable.invoke(given, config),
    "stream": lambda runnable, given, config: list(runnable.stream(given, config)),
    "batch": lambda runnable, given, config: runnable.batch([given], config),
    "ainvoke": lambda runnable, given, config: asyncio.run(runnable.ainvoke(given, config)),
    "astream": lambda runnable, given, config: asyncio.run(collected(runnable.astream(given, config))),
    "abatch": lambda runnable, given, config: asyncio.run(runnable.abatch([given], config)),
    "events": lambda runnable, given, config: asyncio.run(
        collected(runnable.astream_events(given, config, version="v2"))
    ),
    "notebook": lambda runnable, given, config: asyncio.run(_on_a_loop(runnable, given, config)),
}
every_way = pytest.mark.parametrize("run", WAYS.values(), ids=WAYS)
sync_and_async = pytest.mark.parametrize("run", [WAYS["invoke"], WAYS["ainvoke"]], ids=["sync", "async"])


def waiting_for_the_loop(reply):
    """A blocking function that returns only if the running loop stays free, and the list of its successes."""
    loop, passed = asyncio.get_running_loop(), []

    def blocking(*args):
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result(timeout=60)
        passed.append(True)
        return reply

    return blocking, passed


def said(chat, **options):
    """The text of each stored message."""
    return [message["content"] for message in chat.history(**options)]


def summarization(model, *, above, keep):
    """LangChain's own SummarizationMiddleware, whose arguments were renamed in langchain 1.1."""
    from langchain.agents.middleware import SummarizationMiddleware

    if "trigger" in inspect.signature(SummarizationMiddleware).parameters:
        return SummarizationMiddleware(model, trigger=("tokens", above), keep=("messages", keep))
    return SummarizationMiddleware(model, max_tokens_before_summary=above, messages_to_keep=keep)


def classic(module):
    """A module of langchain-classic, or of langchain 0.3; skips the test if there is neither."""
    old = importlib.util.find_spec("langchain_core.memory") and importlib.util.find_spec("langchain")
    return pytest.importorskip(f"{'langchain' if old else 'langchain_classic'}.{module}")
