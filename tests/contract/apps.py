"""One RAG app in each of its forms, behind one interface. Each has all three plugins, and a model that records."""

import asyncio
from operator import itemgetter

import pytest

REPLY = "Perhaps Spain, or somewhere else that is warm in the spring."


class App:
    """`retrieve` maps a question to passages. `window` is where the model refuses."""

    def __init__(self, memory, budget, strategy="recap", retrieve=lambda question: [], window=None):
        self.memory, self.budget, self.strategy, self.retrieve = memory, budget, strategy, retrieve
        self.build(window)

    def ask(self, conversation, question):
        """The last request that the question led to, as dicts."""
        self.run(conversation, question)
        return self.sent[-1]


class _InLangChain(App):
    @property
    def sent(self):
        from langchain_unlost.convert import to_core

        return [[to_core(message).to_dict() for message in prompt] for prompt in self.model.sent[-1:]]

    def passages(self, question):
        from langchain_core.documents import Document

        from langchain_unlost import HeadTailReranker

        kept = HeadTailReranker(budget=self.budget).invoke(list(map(Document, self.retrieve(question))))
        return "\n\n".join(document.page_content for document in kept)


class Chain(_InLangChain):
    def build(self, window):
        pytest.importorskip("langchain_core")
        from langchain_core.prompts import ChatPromptTemplate
        from langchain_core.runnables import RunnableLambda, RunnablePassthrough

        from langchain_unlost import ConsolidationCallback, with_memory
        from tests.langchain_unlost.fakes import RecordingModel

        self.model = RecordingModel(script=lambda sent: REPLY, window=window)
        turns = [("system", "Be brief."), ("placeholder", "{history}"), ("human", "{context}\n\nQuestion: {input}")]
        context = itemgetter("input") | RunnableLambda(self.passages)
        chain = RunnablePassthrough.assign(context=context) | ChatPromptTemplate(turns) | self.model
        self.chain = with_memory(chain, self.memory).with_config(callbacks=[ConsolidationCallback(self.strategy)])

    def run(self, conversation, question):
        self.chain.invoke({"input": question}, {"configurable": {"thread_id": conversation}})


class Agent(_InLangChain):
    def build(self, window):
        middleware = pytest.importorskip("langchain.agents.middleware")
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver

        from langchain_unlost import ConsolidationMiddleware, MemoryMiddleware
        from tests.langchain_unlost.fakes import RecordingModel

        @middleware.dynamic_prompt
        def with_passages(request):
            return f"Be brief.\n\n{self.passages(request.state['messages'][-1].text)}"

        self.model = RecordingModel(script=lambda sent: REPLY, window=window)
        ours = [MemoryMiddleware(self.memory), ConsolidationMiddleware(self.strategy)]
        self.agent = create_agent(self.model, middleware=[*ours, with_passages], checkpointer=InMemorySaver())

    def run(self, conversation, question):
        self.agent.invoke({"messages": [("user", question)]}, {"configurable": {"thread_id": conversation}})


class Engine(App):
    def build(self, window):
        pytest.importorskip("llama_index.core")
        from llama_index_unlost import ConsolidationCallback, with_callbacks
        from tests.llama_index_unlost.fakes import ScriptedLLM

        self.model = ScriptedLLM(default=REPLY, limit=window)
        self.llm = with_callbacks(self.model, ConsolidationCallback(self.strategy), budget=self.budget)

    @property
    def sent(self):
        return self.model.sent

    def engine(self, conversation, question):
        from llama_index.core.chat_engine import ContextChatEngine

        from llama_index_unlost import HeadTailPostprocessor, TieredMemory
        from tests.llama_index_unlost.fakes import ListRetriever

        return ContextChatEngine.from_defaults(
            ListRetriever(self.retrieve(question) or ["Nothing was found."]),
            llm=self.llm,
            node_postprocessors=[HeadTailPostprocessor(budget=self.budget)],
            memory=TieredMemory(self.memory.conversation(conversation)),
        )

    def run(self, conversation, question):
        self.engine(conversation, question).chat(question)


class AsyncEngine(Engine):
    def run(self, conversation, question):
        asyncio.run(self.engine(conversation, question).achat(question))


APPS = [Chain, Agent, Engine, AsyncEngine]
