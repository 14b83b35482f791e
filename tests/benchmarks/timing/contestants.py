"""unlost and its peers behind one interface. Each takes and returns its own framework's messages."""

import json
from collections.abc import Callable
from itertools import count, islice

from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import convert_to_messages, convert_to_openai_messages, trim_messages
from langgraph.graph.message import add_messages
from langmem.short_term import summarize_messages
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage, ChatResponse, MockLLM
from llama_index.core.memory import ChatSummaryMemoryBuffer, Memory
from llama_index.core.storage.chat_store.base_db import MessageStatus

import unlost
from llama_index_unlost import TieredMemory
from tests.benchmarks.chats import BUDGET, ENCODING, FRAMING, encode, tokens

SUMMARY_ROOM = 256
BATCH = 1000
_ids = count()


def batches(messages):
    messages = iter(messages)
    while batch := list(islice(messages, BATCH)):
        yield batch


class Contestant:
    file = None
    """Those that write a file name its kind. Contestants of one kind can open the same file."""

    async def load(self, history):
        """Reach the state of a conversation that has had these messages, by the cheapest way."""
        for batch in batches(history):
            for message in batch:
                await self.add(self.native(message))

    async def close(self):
        pass


class InLlamaIndex(Contestant):
    @staticmethod
    def native(message):
        extra = {key: value for key, value in message.items() if key not in ("role", "content")}
        return ChatMessage(role=message["role"], content=message["content"], additional_kwargs=extra)

    @staticmethod
    def plain(message):
        calls = [
            {"id": b.tool_call_id, "function": {"name": b.tool_name, "arguments": _as_json(b.tool_kwargs)}}
            for b in message.blocks
            if isinstance(b, ToolCallBlock)
        ]
        return {"role": message.role.value, "content": message.content, "tool_calls": calls} | message.additional_kwargs

    async def add(self, message):
        await self.memory.aput(message)

    async def prompt(self):
        return await self.memory.aget()

    async def history(self):
        return await self.memory.aget_all()


def _as_json(value):
    return value if isinstance(value, str) else json.dumps(value)


def _framed(text):
    return encode(text) + [0] * FRAMING


class Unlost(InLlamaIndex):
    file, recall = "unlost", None

    def __init__(self, path, summarizer):
        options = {"max_tokens": BUDGET, "tokenizer": ENCODING, "summarizer": summarizer, "recall": self.recall}
        self.core = unlost.Memory(path if self.file else None, **options)
        self.chat = self.core.conversation("chat")
        self.memory = TieredMemory(self.chat)

    async def load(self, history):
        for batch in batches(history):
            self.chat.add(*batch)
        self.chat.context(batch[-1]["content"])

    async def close(self):
        self.core.close()


class UnlostNotRecalling(Unlost):
    recall = 0


class UnlostInMemory(Unlost):
    file = None


class LlamaIndexMemory(InLlamaIndex):
    file = "llama-index"

    def __init__(self, path, summarizer):
        self.memory = Memory.from_defaults(
            session_id="chat",
            token_limit=BUDGET,
            chat_history_token_ratio=1,
            token_flush_size=BUDGET // 2,
            tokenizer_fn=_framed,
            async_database_uri=f"sqlite+aiosqlite:///{path}",
        )

    async def load(self, history):
        *older, newest = batches(map(self.native, history))
        for batch in older:
            await self.memory.sql_store.add_messages("chat", batch, status=MessageStatus.ARCHIVED)
        await self.memory.aput_messages(newest)

    async def close(self):
        await self.memory.sql_store._async_engine.dispose()


class _LlamaIndexModel(MockLLM):
    summarizer: Callable | None = None

    def chat(self, messages, **kwargs):
        summary = self.summarizer("\n".join(message.content or "" for message in messages))
        return ChatResponse(message=ChatMessage(role="assistant", content=summary))


class SummaryBuffer(InLlamaIndex):
    def __init__(self, path, summarizer):
        llm = _LlamaIndexModel()
        llm.summarizer = summarizer
        limit = BUDGET - SUMMARY_ROOM  # Its limit does not cover the summary.
        self.memory = ChatSummaryMemoryBuffer.from_defaults(llm=llm, token_limit=limit, tokenizer_fn=_framed)

    async def load(self, history):
        for batch in batches(history):
            await super().load(batch)
            await self.prompt()

    async def add(self, message):
        self.memory.put(message)

    async def prompt(self):
        return list(self.memory.get())


class LangChainSummarizer(SimpleChatModel):
    summarizer: Callable
    _llm_type = "stand-in"

    def _call(self, messages, *arguments, **options):
        return self.summarizer("\n".join(message.text for message in messages))


def counted(messages):
    """Exact, and each message is counted once: the best case for both fit and speed."""
    total = 0
    for message in messages:
        if "tokens" not in message.response_metadata:
            message.response_metadata["tokens"] = tokens(InLangChain.plain(message))
        total += message.response_metadata["tokens"]
    return total


class InLangChain(Contestant):
    def __init__(self, path, summarizer):
        self.model, self.messages = LangChainSummarizer(summarizer=summarizer), []

    @staticmethod
    def native(message):
        return convert_to_messages([{**message, "id": str(next(_ids))}])[0]

    @staticmethod
    def plain(message):
        return convert_to_openai_messages(message)

    async def add(self, message):
        self.messages.append(message)

    async def history(self):
        return self.messages


class Trimming(InLangChain):
    async def prompt(self):
        shape = {"strategy": "last", "start_on": "human", "end_on": ("human", "tool"), "include_system": True}
        return trim_messages(self.messages, max_tokens=BUDGET, token_counter=counted, **shape)


class Middleware(InLangChain):
    def __init__(self, path, summarizer):
        super().__init__(path, summarizer)
        sizes = {"trigger": ("tokens", BUDGET), "keep": ("tokens", BUDGET // 2)}
        self.middleware = SummarizationMiddleware(self.model, token_counter=counted, **sizes)

    async def load(self, history):
        for batch in batches(history):
            await super().load(batch)
            await self.prompt()

    async def prompt(self):
        if update := self.middleware.before_model({"messages": self.messages}, None):
            self.messages = add_messages(self.messages, update["messages"])
        return list(self.messages)


class Langmem(InLangChain):
    summary = None

    async def prompt(self):
        result = summarize_messages(
            self.messages,
            running_summary=self.summary,
            model=self.model,
            max_tokens=BUDGET,
            max_tokens_before_summary=BUDGET - SUMMARY_ROOM,
            max_summary_tokens=SUMMARY_ROOM,
            token_counter=counted,
        )
        self.summary = result.running_summary
        return list(result.messages)


CONTESTANTS = {
    "unlost": Unlost,
    "unlost, recall=0": UnlostNotRecalling,
    "unlost, no file": UnlostInMemory,
    "LlamaIndex Memory": LlamaIndexMemory,
    "ChatSummaryMemoryBuffer": SummaryBuffer,
    "SummarizationMiddleware": Middleware,
    "trim_messages": Trimming,
    "langmem": Langmem,
}
