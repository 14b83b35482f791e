"""A long RAG chat in each framework against a server with a small window, with unlost and without.

python -m tests.benchmarks.small_window nq-open-oracle.jsonl.gz --base-url URL --model NAME --tokenizer tokenizer.json

unlost is added as the README adds it, with one call and default settings. Requests pass through a recorder on loopback,
so that a rejection is counted even if a retry hides it from the app.
"""

import argparse
import re
import sys
from functools import partial

import openai
import requests
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.llms.openai_like import OpenAILike

import unlost
from langchain_unlost import with_memory
from llama_index_unlost import TieredMemory, as_chat_engine
from tests.benchmarks.retrieval import BM25, natural_questions
from tests.openai_server import OpenAIServer
from unlost.evaluation.output import table

SYSTEM = "Answer the latest question briefly, from the passages."
CONVERSATION = "chat"
FINISHED = "finished"
CLIENT = {"api_key": "none", "temperature": 0, "max_retries": 0, "timeout": 1800}
LONG_WORD = re.compile(r"[^\W\d]{6,}")


class Recorder(OpenAIServer):
    """Passes each request on to the real server, and keeps that server's count of each prompt's tokens."""

    def __init__(self, base_url):
        super().__init__()
        self.base_url = base_url
        self.prompt_sizes = []

    def answer(self, request):
        response = requests.post(f"{self.base_url}/chat/completions", json=request, timeout=1800)
        body = response.json()
        self.requests.append(request)
        if not response.ok:
            self.rejected.append(request)
            return response.status_code, body["error"]
        self.prompt_sizes.append(body["usage"]["prompt_tokens"])
        # The app gets the real count too, since unlost corrects its own counts by those that a reply reports.
        self.size = lambda _: self.prompt_sizes[-1]
        return 200, body["choices"][0]["message"]


class Retriever(BaseRetriever):
    """Gives both frameworks the passages of the turn in hand, so that every app is sent the same ones."""

    def __init__(self):
        super().__init__()
        self.passages = []

    def _retrieve(self, query):
        return [NodeWithScore(node=TextNode(text=passage.page_content)) for passage in self.passages]


def langchain_model(url, options):
    return ChatOpenAI(model=options.model, base_url=url, max_tokens=options.reply, **CLIENT)


def llama_index_model(url, options, **settings):
    return OpenAILike(
        model=options.model, api_base=url, is_chat_model=True, max_tokens=options.reply, **settings, **CLIENT
    )


def langchain_with_unlost(url, retriever, options, memory):
    search = RunnableLambda(lambda query: retriever.passages)
    chat = with_memory(langchain_model(url, options), memory, retriever=search)
    return lambda question: chat.invoke(question, {"configurable": {"thread_id": CONVERSATION}})


def langchain_alone(url, retriever, options, memory):
    prompt = ChatPromptTemplate(
        [("system", SYSTEM + "\n\n{context}"), ("placeholder", "{history}"), ("human", "{input}")]
    )
    chain = prompt | langchain_model(url, options)
    history = []

    def ask(question):
        context = "\n\n".join(passage.page_content for passage in retriever.passages)
        reply = chain.invoke({"input": question, "history": history, "context": context})
        history.extend([HumanMessage(question), reply])

    return ask


def llama_index_with_unlost(url, retriever, options, memory):
    history = TieredMemory(memory.conversation(CONVERSATION))
    return as_chat_engine(retriever, history, llm=llama_index_model(url, options)).chat


def llama_index_alone(url, retriever, options, memory, is_told_the_window=False):
    settings = {"context_window": options.window} if is_told_the_window else {}
    llm = llama_index_model(url, options, **settings)
    return ContextChatEngine.from_defaults(retriever, system_prompt=SYSTEM, llm=llm).chat


APPS = {
    "LangChain with unlost": langchain_with_unlost,
    "LangChain": langchain_alone,
    "LlamaIndex with unlost": llama_index_with_unlost,
    "LlamaIndex": llama_index_alone,
    "LlamaIndex, told the window": partial(llama_index_alone, is_told_the_window=True),
}


def script(options):
    """Returns each turn's question, with the passages that it retrieves.

    A topic is a question of the data set, and follow-ups about words of its passage. The follow-ups get the passages
    of the topic's question, as they would after a condensing step.
    """
    _, questions, corpus = natural_questions(options.data)
    index = BM25(corpus)
    turns = {}
    for question in questions:
        passages = index.search(question.text, options.passages)
        turns[f"{question.text}?"] = passages
        words = list(dict.fromkeys(LONG_WORD.findall(question.gold.page_content)))
        for word in words[: options.follow_ups]:
            turns[f"What do the passages say about {word}, as regards {question.gold.metadata['title']}?"] = passages
        if len(turns) >= options.turns:
            break
    return list(turns.items())[: options.turns]


def run(name, turns, options):
    """Plays one chat until it ends, is rejected, or needs several requests for a turn. Returns a row of the table."""
    budget = unlost.Budget(options.window, reply=options.reply, tokenizer=options.tokenizer)
    retriever = Retriever()
    answered = []
    ending = FINISHED
    with Recorder(options.base_url) as server, unlost.Memory(budget=budget, system=SYSTEM) as memory:
        ask = APPS[name](server.url, retriever, options, memory)
        for number, (question, passages) in enumerate(turns, 1):
            retriever.passages = passages
            requests_before = len(server.requests)
            try:
                ask(question)
            except openai.BadRequestError:
                ending = f"rejected at turn {number}"
                break
            answered.append(question)
            print(f"{name}, turn {number}: {server.prompt_sizes[-1]} tokens", file=sys.stderr)

            request_count = len(server.requests) - requests_before
            if request_count > 1:
                ending = f"turn {number} took {request_count} requests"
                break
            assert question in server.requests[-1]["messages"][-1]["content"], "the question was not sent whole"

        if "unlost" in name:
            history = memory.conversation(CONVERSATION).history()
            stored = [message["content"] for message in history if message["role"] == "user"]
            assert stored[: len(answered)] == answered, "the history is not what was asked"
    largest_prompt = max(server.prompt_sizes, default=0)
    return [name, len(answered), len(server.rejected), f"{largest_prompt:,}", ending]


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
    print(table(["App", "Turns answered", "Requests rejected", "Largest prompt, tokens", "End"], rows))
    has_failed = any("unlost" in name and ending != FINISHED for name, *_, ending in rows)
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
