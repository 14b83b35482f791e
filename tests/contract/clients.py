"""The ways in which a signed-in user or a guest reaches a conversation through an adapter, behind one interface.

A client either leaves the history to the app, or keeps its own copy without ids and sends the last `window` messages.
"""

from dataclasses import dataclass

import pytest


@dataclass
class SignedIn:
    user_id: str | None


class Client:
    sends_history = True

    def __init__(self, memory, window=None, **settings):
        self.memory, self.window, self.settings = memory, window, settings
        self.kept = {}
        self.prompt = self.reply = ""
        self.build()

    def say(self, conversation, user, question, reply="Noted."):
        """Take a turn, and return the text that the model was sent."""
        kept = self.kept.setdefault((conversation, user), [])
        self.reply = reply
        self.run(conversation, user, question, kept[-self.window :] if self.window else list(kept))
        kept += [("user", question), ("assistant", reply)]
        return self.prompt

    def answer(self, texts):
        self.prompt = "\n".join(texts)
        return self.reply


class _InLangChain(Client):
    def model(self):
        pytest.importorskip("langchain_core")
        from tests.langchain_unlost.fakes import RecordingModel

        return RecordingModel(script=lambda sent: self.answer(str(message.content) for message in sent))

    def config(self, conversation, user):
        return {"configurable": {"thread_id": conversation, "user_id": user}}


class ChainWithHistory(_InLangChain):
    def build(self):
        model = self.model()
        from langchain_unlost import ConsolidationCallback, with_memory
        from tests.langchain_unlost.fakes import PROMPT

        chain = with_memory(PROMPT | model, self.memory, **self.settings)
        self.chain = chain.with_config(callbacks=[ConsolidationCallback()])

    def run(self, conversation, user, question, history):
        self.chain.invoke({"input": question, "history": history}, self.config(conversation, user))


class ModelWithMessages(_InLangChain):
    def build(self):
        model = self.model()
        from langchain_unlost import with_memory

        self.chain = with_memory(model, self.memory, **self.settings)

    def run(self, conversation, user, question, history):
        self.chain.invoke([*history, ("user", question)], self.config(conversation, user))


class StatelessAgent(_InLangChain):
    def build(self, checkpointer=None):
        pytest.importorskip("langchain.agents.middleware")
        from langchain.agents import create_agent

        from langchain_unlost import MemoryMiddleware

        middleware = [MemoryMiddleware(self.memory, **self.settings)]
        self.agent = create_agent(
            self.model(), middleware=middleware, checkpointer=checkpointer, context_schema=SignedIn
        )

    def run(self, conversation, user, question, history):
        self.agent.invoke({"messages": [*history, ("user", question)]}, self.config(conversation, user))


class CheckpointedAgent(StatelessAgent):
    """It names the user in the run's context."""

    sends_history = False

    def build(self):
        pytest.importorskip("langchain.agents.middleware")
        from langgraph.checkpoint.memory import InMemorySaver

        super().build(InMemorySaver())

    def run(self, conversation, user, question, history):
        config = {"configurable": {"thread_id": conversation}}
        self.agent.invoke({"messages": [("user", question)]}, config, context=SignedIn(user))


class MessageHistory(_InLangChain):
    sends_history = False

    def build(self):
        self.chat_model = self.model()

    def run(self, conversation, user, question, history):
        from langchain_core.messages import HumanMessage

        from langchain_unlost import TieredChatMessageHistory

        stored = TieredChatMessageHistory(self.memory.conversation(conversation, user=user))
        asked = HumanMessage(question)
        stored.add_messages([asked, self.chat_model.invoke([*stored.messages, asked])])


class EngineWithHistory(Client):
    def build(self):
        pytest.importorskip("llama_index.core")
        from tests.llama_index_unlost.fakes import ScriptedLLM

        self.llm = ScriptedLLM(default=lambda sent: self.answer(str(message["content"]) for message in sent))

    def run(self, conversation, user, question, history):
        from llama_index.core.chat_engine import SimpleChatEngine
        from llama_index.core.llms import ChatMessage

        from llama_index_unlost import TieredMemory

        memory = TieredMemory(self.memory.conversation(conversation, user=user), **self.settings)
        engine = SimpleChatEngine.from_defaults(llm=self.llm, memory=memory)
        engine.chat(question, chat_history=[ChatMessage(text, role=role) for role, text in history] or None)


CLIENTS = [ChainWithHistory, ModelWithMessages, StatelessAgent, CheckpointedAgent, MessageHistory, EngineWithHistory]
SENDING_HISTORY = [client for client in CLIENTS if client.sends_history]
