"""The input bill of a long chat under a prompt cache, beside no plugin, trimming and SummarizationMiddleware.

python -m tests.benchmarks.bill CHATS.json [--budget 16000]

The file holds {"BEAM": [{"messages": [{"role": ..., "content": ...}, ...]}, ...]}, from the 100K chats of
mohammadtavakoli78/BEAM. A chat is played alone for 100 turns, and all of them end to end for 1,000.
"""

import argparse
import json
from functools import cache
from pathlib import Path
from statistics import fmean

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


def trimming(kept_share):
    """Drops the oldest turns when the history outgrows the budget, until it takes this share of the budget."""

    def play(turns, account, budget):
        history = []
        for question, answer in turns:
            history.append(question)
            room = budget - size(SYSTEM)
            if sum(map(size, history)) > room:
                while len(history) > 1 and sum(map(size, history)) > kept_share * room:
                    del history[:2]
            account.send([SYSTEM, *history])
            history.append(answer)

    return play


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
        update = middleware.before_model({"messages": history}, None)
        if update:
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
    "Plain trimming": trimming(1),
    "Trimming to half": trimming(0.5),
    "SummarizationMiddleware": summarization,
    "unlost": ours(),
    "unlost, `recall=0`": ours(recall=0),
}


def as_turns(texts):
    """Pairs each question with the answer after it."""
    return list(zip(texts[::2], texts[1::2], strict=False))


def read_chats(path):
    """Returns each of BEAM's chats as a list of (question, answer)."""
    chats = []
    for chat in json.loads(path.read_bytes())["BEAM"]:
        chats.append(as_turns([message["content"] for message in chat["messages"]]))
    return chats


def mean_costs(play, chats, budget):
    """Returns a chat's mean cost under the explicit cache, and under the automatic one."""
    explicit, automatic = [], []
    for turns in chats:
        account = Account()
        play(turns, account, budget)
        explicit.append(account.explicit.cost)
        automatic.append(account.automatic.cost)
    return fmean(explicit), fmean(automatic)


def cost_table(chats, budget):
    costs = {name: mean_costs(play, chats, budget) for name, play in CONTESTANTS.items()}
    rows = []
    for name in CONTESTANTS:
        pairs = zip(costs[name], costs["No plugin"], strict=True)
        cells = [f"{cost / 1000:,.0f}k ({cost / whole_history:.2f})" for cost, whole_history in pairs]
        rows.append([name, *cells])
    return table(["", "Explicit", "Automatic"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("chats", type=Path)
    parser.add_argument("--budget", type=int, default=16000)
    arguments = parser.parse_args()
    chats = read_chats(arguments.chats)
    hundred_turn_chats = [chat[:100] for chat in chats if len(chat) >= 100]
    all_turns = [turn for chat in chats for turn in chat]
    for played in (hundred_turn_chats[:5], [all_turns[:1000]]):
        print(f"\n{len(played)} of {len(played[0])} turns\n")
        print(cost_table(played, arguments.budget), flush=True)


if __name__ == "__main__":
    main()
