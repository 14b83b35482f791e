"""All three plugins under one budget."""

from operator import itemgetter

import pytest
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.tools import tool

import langchain_unlost
import unlost
from langchain_unlost import ConsolidationCallback, HeadTailReranker, with_callbacks, with_memory
from tests.langchain_unlost.fakes import RecordingModel, calling, chatter, said, text, thread
from tests.sections import split

BUDGET = unlost.Budget(1100, reply=100)
QUESTIONS = [chatter(number) for number in range(20)]
PASSAGES = [Document(f"PASSAGE{n} " + " ".join(f"fjord{n}x{i}" for i in range(14))) for n in range(12)]
TEMPLATES = {
    "system": [("system", "Use these:\n{context}"), ("placeholder", "{history}"), ("human", "{input}")],
    "user": [("system", "Be brief."), ("placeholder", "{history}"), ("human", "{context}\n\nQuestion: {input}")],
}


@pytest.fixture
def memory():
    with unlost.Memory(budget=BUDGET, summarizer=lambda prompt: "SUMMARY of stones.") as opened:
        yield opened


def retrieve():
    ranked = RunnableLambda(lambda _: PASSAGES) | HeadTailReranker(budget=BUDGET)
    return ranked | (lambda documents: "\n\n".join(document.page_content for document in documents))


def check(model, chat):
    assert max(model.sizes) <= 1000 and said(chat).count(QUESTIONS[0]) == 1
    for sent in model.sent:
        shown = "\n".join(map(text, sent))
        assert shown.count("<earlier_summary>") <= 1 and [message.type for message in sent[:2]] == ["system", "human"]
    assert any("SUMMARY" in text(message) for sent in model.sent for message in sent)


@pytest.mark.parametrize("place", TEMPLATES)
@pytest.mark.parametrize(
    ("attach", "strategy"),
    [("outside", "recap"), ("inside", "snowball"), ("model", "recap"), ("model", "restart"), ("nowhere", "recap")],
)
def test_a_rag_chain(place, attach, strategy, memory, chat):
    model, callback = RecordingModel(), ConsolidationCallback(strategy)
    chain = (
        RunnablePassthrough.assign(context=itemgetter("input") | retrieve())
        | ChatPromptTemplate(TEMPLATES[place])
        | (with_callbacks(model, callback) if attach == "model" else model)
        | StrOutputParser()
    )
    chain = with_memory(chain.with_config(callbacks=[callback]) if attach == "inside" else chain, memory)
    for number, question in enumerate(QUESTIONS):
        chain.invoke({"input": question}, {**thread(), "callbacks": [callback] * (attach == "outside")})
        words = split(text(model.sent[-1][-1]))[1]
        assert question in words and model.shown.count("PASSAGE0 ") == 1 and "SUMMARY" not in words
        assert number == 0 or (words.count("Note ") > 1) == (attach != "nowhere")
        assert not any("SUMMARY" in text(message) for message in model.sent[-1][2:])
    check(model, chat)


@pytest.mark.skipif("MemoryMiddleware" not in langchain_unlost.__all__, reason="needs langchain 1.x")
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("strategy", ["recap", "restart"])
def test_a_rag_agent(order, strategy, memory, chat):
    from langchain.agents import create_agent

    @tool
    def search(query: str):
        """Finds passages."""
        return retrieve().invoke(query)

    model = RecordingModel(script=lambda sent: "Found." if sent[-1].type == "tool" else calling("search", query="q"))
    middleware = [langchain_unlost.MemoryMiddleware(memory), langchain_unlost.ConsolidationMiddleware(strategy)]
    agent = create_agent(model, [search], system_prompt="Be brief.", middleware=middleware[::order])
    for question in QUESTIONS[:8]:
        agent.invoke({"messages": [("user", question)]}, thread())
        words = split(text(model.sent[-1][-3]))[1]
        assert question in words and "PASSAGE" not in words and "PASSAGE0 " in text(model.sent[-1][-1])
    check(model, chat)
