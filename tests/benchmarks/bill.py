"""The input bill of a long chat under a provider's prompt cache, beside no plugin and SummarizationMiddleware.

python -m tests.benchmarks.bill CHATS.json [--budget 16000]

The file holds {"BEAM": [{"messages": [{"role": ..., "content": ...}, ...]}, ...]}, from the 100K chats of
mohammadtavakoli78/BEAM. A chat is played alone for 100 turns, and all of them end to end for 1,000.
"""

import argparse
import json
from functools import cache
from pathlib import Path

from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import SimpleChatModel
from langchain_core.messages import AIMessage, HumanMessage

import unlost
from tests.benchmarks.chats import FRAMING, encode
from unlost.evaluation.output import table
from unlost.memory.window.context import prompt_of
from unlost.prompt.rendering import layout_of
from unlost.providers.billing import Bill
from unlost.providers.caching import stable_ends

SYSTEM = "Be brief."
FREE_BREAKPOINTS = 2  # Beside those that LangChain's middleware puts on the system prompt and the tools.


@cache
def size(text):
    return FRAMING + len(encode(text))


class Account:
    """One chat's bills. The summarizer is a stand-in, whose input is charged in full."""

    def __init__(self):
        self.explicit, self.automatic = Bill(), Bill()

    def send(self, texts, breakpoints=None):
        blocks = [(text, size(text)) for text in texts]
        self.explicit.explicit(blocks, [len(blocks) - 1] if breakpoints is None else breakpoints)
        self.automatic.automatic(blocks)

    def summarize(self, prompt):
        for bill in (self.explicit, self.automatic):
            bill.plain += len(encode(prompt))
        return f"{len(prompt)}: " + "The user and the assistant went over plans. " * 30


def no_plugin(turns, account, budget):
    history = [SYSTEM]
    for question, answer in turns:
        account.send([*history, question])
        history += [question, answer]


def summarization(turns, account, budget):
    class Summarizer(SimpleChatModel):
        _llm_type = "stand-in"

        def _call(self, messages, *arguments, **options):
            return account.summarize(messages[0].text)

    middleware = SummarizationMiddleware(
        Summarizer(),
        trigger=("tokens", budget),
        keep=("tokens", budget // 2),
        token_counter=lambda messages: sum(size(message.content) for message in messages),
    )
    history = []
    for question, answer in turns:
        history.append(HumanMessage(question))
        if update := middleware.before_model({"messages": history}, None):
            history = update["messages"][1:]
        account.send([SYSTEM, *(message.content for message in history)])
        history.append(AIMessage(answer))


def ours(**options):
    def play(turns, account, budget):
        with unlost.Memory(max_tokens=budget, summarizer=account.summarize, background=False, **options) as memory:
            chat = memory.conversation("c")
            for question, answer in turns:
                chat.add({"role": "user", "content": question})
                context = chat.context(system=SYSTEM)
                texts = [message["content"] for message in context.messages]
                account.send(texts, stable_ends(prompt_of(context), layout_of(prompt_of(context)))[:FREE_BREAKPOINTS])
                chat.add({"role": "assistant", "content": answer})

    return play


CONTESTANTS = {
    "No plugin": no_plugin,
    "SummarizationMiddleware": summarization,
    "unlost": ours(),
    "unlost, `recall=0`": ours(recall=0),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("chats", type=Path)
    parser.add_argument("--budget", type=int, default=16000)
    arguments = parser.parse_args()
    chats = [[one["content"] for one in chat["messages"]] for chat in json.loads(arguments.chats.read_bytes())["BEAM"]]
    chats = [list(zip(texts[::2], texts[1::2], strict=False)) for texts in chats]
    joined = [turn for chat in chats for turn in chat]
    for played in ([chat[:100] for chat in chats if len(chat) >= 100][:5], [joined[:1000]]):
        costs, rows = {}, []
        for name, play in CONTESTANTS.items():
            accounts = [Account() for _ in played]
            for turns, account in zip(played, accounts, strict=True):
                play(turns, account, arguments.budget)
            costs[name] = [sum(getattr(one, kind).cost for one in accounts) for kind in ("explicit", "automatic")]
            pairs = zip(costs[name], costs["No plugin"], strict=True)
            rows.append([name, *(f"{cost / len(played) / 1000:,.0f}k ({cost / whole:.2f})" for cost, whole in pairs)])
        print(
            f"\n{len(played)} of {len(played[0])} turns\n",
            table(["", "Explicit", "Automatic"], rows),
            sep="\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
