"""Whole apps at large windows: a chain, a chat engine, and an agent in one long tool loop."""

import gc
import random
import time
from itertools import pairwise
from statistics import median

from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, convert_to_messages, trim_messages
from langchain_core.prompts import ChatPromptTemplate
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage, ChatResponse, MockLLM
from llama_index.core.memory import ChatMemoryBuffer, Memory

import langchain_unlost as lc
import llama_index_unlost as li
import unlost
from tests.benchmarks.chats import ENCODING, Summarizer, encode, english, exchanges, prose
from tests.benchmarks.timing.cells import Stopwatch, alone
from tests.benchmarks.timing.contestants import LangChainSummarizer, counted
from tests.benchmarks.timing.reporting import field, grid, ratio

PROMPT = ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{history}"), ("human", "{input}")])
REPLY = next(exchanges(1))[1]["content"]
ALLOWANCE, TURNS, AGENT_WINDOW, RESULT_WORDS = 60, 20, 32_000, 500
TOKENS_A_MESSAGE = 36
THREAD = {"thread_id": "c"}


class _Llm(MockLLM):
    @property
    def metadata(self):
        return super().metadata.model_copy(update={"is_chat_model": True, "context_window": 10**6})

    def chat(self, messages, **kwargs):
        return ChatResponse(message=ChatMessage(REPLY, role="assistant"))


class _Caller(GenericFakeChatModel):
    def bind_tools(self, tools, **kwargs):
        return self


def _budget(window):
    return unlost.Budget(window, reply=1000, tokenizer=ENCODING)


def _memory(window, messages=()):
    memory = unlost.Memory(budget=_budget(window), summarizer=Summarizer())
    memory.conversation("c").add(*messages)
    return memory


def _history(window, share):
    return list(english(int(window * share / TOKENS_A_MESSAGE / 2) * 2))


def _plain_chain(window):
    chain, history = PROMPT | FakeListChatModel(responses=[REPLY]), convert_to_messages(_history(window, 0.75))
    return lambda question: chain.invoke({"input": question, "history": history})


def _trimming_chain(window):
    chain, history = PROMPT | FakeListChatModel(responses=[REPLY]), convert_to_messages(_history(window, 2))
    trim = trim_messages(max_tokens=window * 3 // 4, token_counter=counted, start_on="human")
    return lambda question: chain.invoke({"input": question, "history": trim.invoke(history)})


def _our_chain(window):
    chain = lc.with_memory(PROMPT | FakeListChatModel(responses=[REPLY]), _memory(window, _history(window, 2)))
    chain = chain.with_config(callbacks=[lc.ConsolidationCallback()], configurable=THREAD)
    return lambda question: chain.invoke({"input": question})


def _peer_engine(kind):
    def build(window):
        history = [ChatMessage(**message) for message in _history(window, 0.7)]
        memory = kind.from_defaults(chat_history=history, token_limit=2 * window, tokenizer_fn=encode)
        return SimpleChatEngine.from_defaults(llm=_Llm(), memory=memory).chat

    return build


def _our_engine(window):
    memory = li.TieredMemory(_memory(window, _history(window, 2)).conversation("c"))
    llm = li.with_callbacks(_Llm(), li.ConsolidationCallback(), budget=_budget(window))
    return SimpleChatEngine.from_defaults(llm=llm, memory=memory).chat


APPS = {
    "Chain, plain": _plain_chain,
    "Chain, trim_messages": _trimming_chain,
    "Chain, unlost": _our_chain,
    "Engine, ChatMemoryBuffer": _peer_engine(ChatMemoryBuffer),
    "Engine, LlamaIndex Memory": _peer_engine(Memory),
    "Engine, unlost": _our_engine,
}
AGENTS = {
    "No middleware": list,
    "SummarizationMiddleware": lambda: [
        SummarizationMiddleware(
            LangChainSummarizer(summarizer=Summarizer()),
            token_counter=counted,
            trigger=("tokens", AGENT_WINDOW),
            keep=("tokens", AGENT_WINDOW // 2),
        )
    ],
    "unlost": lambda: [lc.MemoryMiddleware(_memory(AGENT_WINDOW)), lc.ConsolidationMiddleware()],
}


def _turns(name, window, turns):
    ask, (first, *questions) = APPS[name](window), [question["content"] for question, _ in exchanges(1 + turns)]
    ask(first)
    gc.collect()
    gc.freeze()
    with Stopwatch() as watch:
        for question in questions:
            ask(question)
    return watch.cpu / turns


def _steps(name, marks):
    chance, times = random.Random(0), []
    results = [prose(chance, RESULT_WORDS) for _ in range(marks[-1] + 1)]

    def read(page: int):
        """Reads a page."""
        times.append(time.process_time())
        return results[page]

    calls = [[{"name": "read", "args": {"page": page}, "id": f"call-{page}"}] for page in range(len(results))]
    model = _Caller(messages=iter([*(AIMessage("", tool_calls=one) for one in calls), REPLY]))
    agent = create_agent(model, [read], middleware=AGENTS[name]())
    gc.freeze()
    agent.invoke({"messages": [("user", "Find the fault.")]}, {"configurable": THREAD, "recursion_limit": 10**4})
    costs = [1000 * (later - earlier) for earlier, later in pairwise(times)]
    return [median(costs[max(0, mark - 9) : mark]) for mark in marks]


def section(run):
    windows, marks = run.size([32_000, 128_000], [4000]), run.size([50, 200], [5, 10])
    yield (
        "What does a whole turn of an app cost when the window is large? The app is a LangChain chain or LlamaIndex's "
        f"`SimpleChatEngine`, and each figure is the mean of {TURNS} turns. unlost has memory and consolidation, no "
        "database file, and a history of twice the window. The other apps send three quarters of the window."
    )
    rows = {name: [alone(ALLOWANCE, _turns, name, size, run.size(TURNS, 2)) for size in windows] for name in APPS}
    yield grid("CPU ms a turn", [f"Window of {size:,}" for size in windows], rows)
    yield (
        "Does an agent's step get slower as its tool loop goes on? `create_agent` runs one loop in a window of "
        f"{AGENT_WINDOW:,} tokens, and each tool result has {RESULT_WORDS} words. Each figure is the median of the "
        "nine steps up to the one named."
    )
    results = {name: alone(ALLOWANCE, _steps, name, marks) for name in AGENTS}
    costs = {name: (field(result, 0), field(result, 1)) for name, result in results.items()}
    rows = {name: [early, late, ratio(late, early)] for name, (early, late) in costs.items()}
    yield grid("CPU ms a step", [*(f"Step {mark}" for mark in marks), "Later / earlier"], rows)
