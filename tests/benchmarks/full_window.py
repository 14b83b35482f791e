"""What a full prompt still holds of earlier work and of an agent's values, beside trimming and a summary.

python -m tests.benchmarks.full_window CHATS.json RUNS.json

CHATS.json is that of the bill's benchmark, and RUNS.json that of masking. No model is called: the middleware's
summarizer is a stand-in, so it gets credit only for the messages that it keeps.
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import convert_to_messages, convert_to_openai_messages

import unlost
from tests.benchmarks.chats import tokens
from unlost.evaluation.output import table
from unlost.support.json_files import read_records
from unlost.text.markdown import blocks

WORK_BUDGET, AGENT_BUDGETS = 8000, (2500, 4000)
TURNS, EVERY, ANSWERS_BACK = 80, 4, (1, 2, 4, 8, 16, 32)
FUNCTION = re.compile(r"\b(?:def|function) (\w{6,}) ?\(")

_sizes = {}


def size(messages):
    return sum(_sizes.get(key := repr(one)) or _sizes.setdefault(key, tokens(one)) for one in messages)


class Unlost:
    def __init__(self, budget):
        self.chat = unlost.Memory(max_tokens=budget).conversation("c")

    def add(self, message):
        self.chat.add(message)

    def prompt(self, question=None):
        return self.chat.context(question).messages


class Trimming:
    """The system message, the last question, and the newest messages that fit with each call and its result."""

    def __init__(self, budget):
        self.budget, self.system, self.messages = budget, [], []

    def add(self, message):
        (self.system if message["role"] == "system" else self.messages).append(message)

    def prompt(self, question=None):
        messages = self.messages + [{"role": "user", "content": question}] * bool(question)
        asked = [message for message in messages if message["role"] == "user"][-1]
        for start, first in enumerate(messages):
            pinned = [] if any(message is asked for message in messages[start:]) else [asked]
            if first["role"] != "tool" and size(kept := [*self.system, *pinned, *messages[start:]]) <= self.budget:
                return kept
        return [*self.system, asked]


class Summarization(Trimming):
    """It triggers when the budget is full, and keeps half of what the system message leaves."""

    def prompt(self, question=None):
        room = self.budget - size(self.system)
        middleware = SummarizationMiddleware(
            FakeListChatModel(responses=["They went over the work so far."]),
            trigger=("tokens", room),
            keep=("tokens", room // 2),
            token_counter=lambda messages: size(convert_to_openai_messages(list(messages))),
        )
        messages = self.messages + [{"role": "user", "content": question}] * bool(question)
        if size(messages) >= room and (
            update := middleware.before_model({"messages": convert_to_messages(messages)}, None)
        ):
            messages = convert_to_openai_messages(update["messages"][1:])
        if question is None:
            self.messages = messages
        return [*self.system, *messages]


CONTESTANTS = {"unlost": Unlost, "Plain trimming": Trimming, "SummarizationMiddleware": Summarization}


def requests_about(history, index):
    """A request for the answer's first function and one for its first section, if nothing else has their names."""
    answer = history[index]["content"]
    later = " ".join(message["content"] for message in history[index + 1 :]).lower()
    everything = " ".join(message["content"] for message in history).lower()
    found, parts = {}, blocks(answer)
    for block, following in zip(parts, [*parts[1:], None], strict=True):
        text = answer[block.body_start : block.body_stop]
        name = FUNCTION.search(text) if block.kind == "code" else None
        if name and name[1].lower() not in later and len(re.findall(rf"(?:def|function) {name[1]}\b", answer)) == 1:
            found.setdefault("Code", (f"Can you add error handling to {name[1]}?", text))
        title = text.strip("#*:0123456789. \n") if block.kind == "heading" else ""
        if len(title.split()) > 2 and everything.count(title.lower()) == 1 and following and following.kind == "prose":
            found.setdefault("Prose", (f"Shorten your part on {title}.", answer[following.start : following.stop]))
    return found.items()


def earlier_work(contestant, messages, outcomes):
    player = contestant(WORK_BUDGET)
    for count, message in enumerate(messages, 1):
        player.add(message)
        if message["role"] == "user":
            player.prompt()
        elif count % (2 * EVERY) == 0 and size(messages[:count]) > WORK_BUDGET:
            for index in (count + 1 - 2 * back for back in ANSWERS_BACK if 2 * back <= count):
                for kind, (request, work) in requests_about(messages[:count], index):
                    sent = "\n".join(one["content"] for one in player.prompt(request))
                    outcomes[f"{kind}, {WORK_BUDGET:,}"].append(work.strip() in sent)


def texts_in(value):
    if isinstance(value, dict | list):
        return [text for item in (value.values() if isinstance(value, dict) else value) for text in texts_in(item)]
    return [value] if isinstance(value, str) and 5 <= len(value) < 40 else []


def agent_values(contestant, run, budget, outcomes):
    player = contestant(budget)
    for count, message in enumerate(run):
        if message["role"] == "assistant":
            sent, given = json.dumps(player.prompt()), json.dumps(run[1:count])
            calls = (json.loads(call["function"]["arguments"]) for call in message.get("tool_calls") or ())
            needed = {text for text in texts_in(list(calls)) if text in given and text not in run[0]["content"]}
            if size(run[:count]) > budget:
                outcomes[f"Values, {budget:,}"] += [text in sent for text in needed]
        player.add(message)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("chats", type=Path)
    parser.add_argument("runs", type=Path)
    arguments = parser.parse_args()
    chats = [chat["messages"][: 2 * TURNS] for chat in json.loads(arguments.chats.read_bytes())["BEAM"]]
    chats = [[{"role": one["role"], "content": one["content"]} for one in chat] for chat in chats]
    chats = [chat for chat in chats if all(one["role"] == "assistant" for one in chat[1::2])]
    runs = [run["traj"] for _, run in read_records(arguments.runs)]
    rows = []
    for name, contestant in CONTESTANTS.items():
        outcomes = defaultdict(list)
        for chat in chats:
            earlier_work(contestant, chat, outcomes)
        for budget in AGENT_BUDGETS:
            for run in runs:
                agent_values(contestant, run, budget, outcomes)
        rows.append([name, *(f"{fmean(outcomes[column]):.0%}" for column in sorted(outcomes))])
    print(table(["", *(f"{column} ({len(outcomes[column])})" for column in sorted(outcomes))], rows))


if __name__ == "__main__":
    main()
