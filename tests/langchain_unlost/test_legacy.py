"""RunnableWithMessageHistory and classic chains."""

from itertools import pairwise

import pytest
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables.history import RunnableWithMessageHistory

import langchain_unlost
import unlost
from langchain_unlost import ConsolidationCallback, TieredChatMessageHistory, with_callbacks
from tests.langchain_unlost.fakes import (
    PROMPT,
    REPLY,
    SHARDS,
    WAYS,
    RecordingModel,
    calling,
    chatter,
    classic,
    fare,
    fill,
    in_turn,
    restated_once,
    said,
    sync_and_async,
    text,
)

# LLMChain leaves optional placeholders empty.
CLASSIC_PROMPT = ChatPromptTemplate([MessagesPlaceholder("history"), ("human", "{input}")])
SESSION = {"configurable": {"session_id": "t"}}


class Retriever(BaseRetriever):
    def _get_relevant_documents(self, query, **kwargs):
        return [Document("Fjords are deep.")]


@pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "astream"])
@pytest.mark.parametrize("bare", [False, True])
def test_runnable_with_message_history(way, bare, memory, chat):
    fill(chat, 8)
    chat.blocks["human"] = "Allergic to peanuts."
    model, keys = RecordingModel(), {} if bare else {"input_messages_key": "input", "history_messages_key": "history"}
    chain = RunnableWithMessageHistory(
        model if bare else PROMPT | model, lambda name: TieredChatMessageHistory(memory.conversation(name)), **keys
    )
    for number in range(8, 14):
        WAYS[way](chain, chatter(number) if bare else {"input": chatter(number)}, SESSION)
    assert max(model.sizes) <= 615 and "peanuts" in model.shown and "earlier_messages" in model.shown
    assert said(chat) == [words for number in range(14) for words in (chatter(number), REPLY)]
    assert all(a.type != b.type for sent in model.sent for a, b in pairwise(sent))


async def test_a_history_used_by_hand(chat):
    history = TieredChatMessageHistory(chat)
    history.add_user_message("One")
    assert list(map(text, await history.aget_messages())) == ["One"]
    await history.aclear()
    assert history.messages == [] and said(chat) == ["One"]


@sync_and_async
def test_conversation_chain(run, chat):
    chains, model = classic("chains"), RecordingModel()
    chat.add({"role": "user", "content": "My locker code is 4711."}, {"role": "assistant", "content": "Noted."})
    fill(chat, 20)
    chain = chains.ConversationChain(llm=model, memory=langchain_unlost.TieredMemory(chat))
    run(chain, "What is my locker code?", {})
    assert "4711" in model.shown and said(chat)[42:] == ["What is my locker code?", REPLY]
    chain.memory.clear()
    assert chain.memory.load_memory_variables({}) == {"history": ""} and len(said(chat)) == 44


@sync_and_async
def test_llm_chain_consolidates_through_the_wrapper_and_the_callback_says_so(run, chat, caplog):
    chains, model, callback = classic("chains"), RecordingModel(), ConsolidationCallback("recap")
    memory = langchain_unlost.TieredMemory(chat, return_messages=True)
    for shard in SHARDS:
        run(
            chains.LLMChain(llm=with_callbacks(model, callback), prompt=CLASSIC_PROMPT, memory=memory),
            {"input": shard},
            {},
        )
    assert restated_once(model.sent[-1]) and said(chat)[::2] == SHARDS and "cannot act" not in caplog.text
    run(chains.LLMChain(llm=model, prompt=CLASSIC_PROMPT, memory=memory), {"input": "More"}, {"callbacks": [callback]})
    assert "with_callbacks" in caplog.text


def test_conversational_retrieval_chain(chat):
    chains, model = classic("chains"), RecordingModel()
    memory = langchain_unlost.TieredMemory(chat, memory_key="chat_history", return_messages=True)
    chain = chains.ConversationalRetrievalChain.from_llm(
        model, Retriever(), memory=memory, return_source_documents=True
    )
    for shard in SHARDS[:2]:
        chain.invoke({"question": shard})
    assert said(chat) == [SHARDS[0], REPLY, SHARDS[1], REPLY] and SHARDS[0] in text(model.sent[1][0])


def test_agent_executor(chat):
    agents, model = classic("agents"), RecordingModel(script=in_turn(REPLY, REPLY, calling("fare", city="Oslo")))
    prompt = ChatPromptTemplate([*PROMPT.messages, ("placeholder", "{agent_scratchpad}")])
    memory = langchain_unlost.TieredMemory(chat, return_messages=True)
    agent = agents.create_tool_calling_agent(model, [fare], prompt)
    for shard in SHARDS:
        agents.AgentExecutor(agent=agent, tools=[fare], memory=memory).invoke(
            {"input": shard}, {"callbacks": [ConsolidationCallback("recap")]}
        )
    assert restated_once(model.sent[-1][:-2]) and text(model.sent[-1][-1]) == "120 euros" and said(chat)[::2] == SHARDS


def test_bad_arguments_name_the_fix(memory, chat):
    with pytest.raises(unlost.ConfigurationError, match=r"memory.conversation"):
        TieredChatMessageHistory(memory)
    classic("chains")
    with pytest.raises(unlost.ConfigurationError, match="max_token_limit"):
        langchain_unlost.TieredMemory(chat, max_token_limit=100)
    with pytest.raises(unlost.ConfigurationError, match="input_key="):
        langchain_unlost.TieredMemory(chat).load_memory_variables({"a": "x", "b": "y"})
