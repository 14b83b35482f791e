"""A long RAG chat in each framework against a server with a small window, with unlost and without.

python -m tests.benchmarks.small_window nq-open-oracle.jsonl.gz --base-url URL --model NAME --tokenizer tokenizer.json

Requests pass through a recorder on loopback, so a rejection is counted even if a retry hides it from the app.
"""

import argparse
import re
import sys
from functools import partial
from operator import itemgetter

import openai
import requests
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_openai import ChatOpenAI
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai_like import OpenAILike

import langchain_unlost
import llama_index_unlost
import unlost
from tests.benchmarks.retrieval import BM25, natural_questions
from tests.openai_server import OpenAIServer
from unlost.evaluation.output import table

SYSTEM = "Answer the latest question briefly, from the passages."
FINISHED = "finished"
SUMMARY = re.compile(r"<(earlier_summary|earlier_messages)>.*?</\1>", re.DOTALL)
CLIENT = {"api_key": "none", "temperature": 0, "max_retries": 0, "timeout": 1800}


class Recorder(OpenAIServer):
    """Passes each request on to the real server, and keeps that server's count of the prompt."""

    def __init__(self, base_url):
        super().__init__()
        self.base_url, self.sizes = base_url, []

    def answer(self, request):
        response = requests.post(f"{self.base_url}/chat/completions", json=request, timeout=1800)
        body = response.json()
        self.requests.append(request)
        if not response.ok:
            self.rejected.append(request)
            return response.status_code, body["error"]
        self.sizes.append(body["usage"]["prompt_tokens"])
        return 200, body["choices"][0]["message"]


def langchain_app(url, search, options, memory, budget):
    prompt = ChatPromptTemplate(
        [("system", SYSTEM + "\n\n{context}"), ("placeholder", "{history}"), ("human", "{input}")]
    )
    model = ChatOpenAI(model=options.model, base_url=url, max_tokens=options.reply, **CLIENT)
    retriever = RunnableLambda(search)
    if memory:
        retriever |= langchain_unlost.HeadTailReranker(budget=budget)
        model = langchain_unlost.with_callbacks(model, langchain_unlost.ConsolidationCallback(), budget=budget)
    context = itemgetter("input") | retriever | (lambda found: "\n\n".join(one.page_content for one in found))
    chain = RunnablePassthrough.assign(context=context) | prompt | model
    if memory:
        chat = langchain_unlost.with_memory(chain, memory)
        return lambda question: chat.invoke({"input": question}, {"configurable": {"thread_id": "chat"}})
    history = []
    return lambda question: history.extend(
        [HumanMessage(question), chain.invoke({"input": question, "history": history})]
    )


def llama_index_app(url, search, options, memory, budget, told=False):
    class Retriever(BaseRetriever):
        def _retrieve(self, query):
            return [NodeWithScore(node=TextNode(text=found.page_content)) for found in search(query.query_str)]

    sizes = {"max_tokens": options.reply, **({"context_window": options.window} if told else {})}
    parts = {"llm": OpenAILike(model=options.model, api_base=url, is_chat_model=True, **sizes, **CLIENT)}
    if memory:
        callback = llama_index_unlost.ConsolidationCallback()
        parts = {
            "llm": llama_index_unlost.with_callbacks(parts["llm"], callback, budget=budget),
            "node_postprocessors": [llama_index_unlost.HeadTailPostprocessor(budget=budget)],
            "memory": llama_index_unlost.TieredMemory(memory.conversation("chat")),
        }
    return ContextChatEngine.from_defaults(Retriever(), system_prompt=SYSTEM, **parts).chat


APPS = {
    "LangChain with unlost": langchain_app,
    "LangChain": langchain_app,
    "LlamaIndex with unlost": llama_index_app,
    "LlamaIndex": llama_index_app,
    "LlamaIndex, told the window": partial(llama_index_app, told=True),
}


def script(options):
    """Each turn's question, with the passages that it retrieves.

    A topic is a question of the data set and follow-ups about words of its passage. The follow-ups retrieve by the
    topic's question, as they would after a condensing step, which also lets the server reuse its prefix.
    """
    _, questions, corpus = natural_questions(options.data)
    index, turns = BM25(corpus), {}
    for question in questions:
        passages = index.search(question.text, options.passages)
        words = dict.fromkeys(re.findall(r"[^\W\d]{6,}", question.gold.page_content))
        follow_ups = [
            f"What do the passages say about {word}, as regards {question.gold.metadata['title']}?" for word in words
        ]
        turns.update(dict.fromkeys([f"{question.text}?", *follow_ups[: options.follow_ups]], passages))
        if len(turns) >= options.turns:
            break
    return dict(list(turns.items())[: options.turns])


def run(name, turns, options):
    """One chat, until it ends, is rejected, or needs several requests for a turn. Returns a row of the table."""
    budget = unlost.Budget(options.window, reply=options.reply, tokenizer=options.tokenizer)
    with_unlost, answered, ending = "unlost" in name, 0, FINISHED
    with Recorder(options.base_url) as server, unlost.Memory(budget=budget) as memory:
        ask = APPS[name](server.url, turns.__getitem__, options, memory if with_unlost else None, budget)
        for question in turns:
            try:
                ask(question)
            except openai.BadRequestError as error:
                ending = f"turn {answered + 1}: {error.body['message']}"
                break
            answered += 1
            print(f"{name}, turn {answered}: {server.sizes[-1]} tokens", file=sys.stderr)
            if len(server.requests) > answered:
                ending = f"turn {answered} took {len(server.requests) - answered + 1} requests"
                break
            assert question in server.requests[-1]["messages"][-1]["content"], "the question was not sent whole"
        stored = [message["content"] for message in memory.conversation("chat").history()[::2]]
    assert not with_unlost or stored == list(turns)[:answered], "the history is not what was asked"
    # Each eviction writes a new summary.
    summaries = {text for sent in server.requests for text in SUMMARY.findall(sent["messages"][1]["content"])}
    counts = (answered, len(server.rejected), max(server.sizes, default=0), len(summaries))
    return [name, *map(str, counts), ending]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Natural Questions in the format of Liu et al.")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--tokenizer", required=True, help="the model's tokenizer.json, or anything that Budget takes")
    for option, default in {"window": 2048, "reply": 12, "turns": 60, "passages": 8, "follow-ups": 5}.items():
        parser.add_argument(f"--{option}", type=int, default=default, help=f"default {default}")
    options = parser.parse_args(argv)
    turns = script(options)
    rows = [run(name, turns, options) for name in APPS]
    print(table(["App", "Turns answered", "Rejected", "Largest prompt", "Evictions", "End"], rows))
    return int(any("unlost" in row[0] and row[-1] != FINISHED for row in rows))


if __name__ == "__main__":
    sys.exit(main())
