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
from tests.benchmarks.chats import cached_tokens
from unlost.evaluation.output import table
from unlost.support.json_files import read_records
from unlost.text.markdown import blocks

WORK_BUDGET = 8000
AGENT_BUDGETS = (2500, 4000)
TURNS = 80
TURNS_BETWEEN_CHECKS = 4
ANSWERS_BACK = (1, 2, 4, 8, 16, 32)
VALUE_LENGTHS = range(5, 40)
FUNCTION = re.compile(r"\b(?:def|function) (\w{6,}) ?\(")


def size(messages):
    return sum(map(cached_tokens, messages))


def with_question(messages, question):
    if question:
        return [*messages, {"role": "user", "content": question}]
    return list(messages)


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
        if message["role"] == "system":
            self.system.append(message)
        else:
            self.messages.append(message)

    def prompt(self, question=None):
        messages = with_question(self.messages, question)
        asked = [message for message in messages if message["role"] == "user"][-1]
        for start, first in enumerate(messages):
            pinned = [] if any(message is asked for message in messages[start:]) else [asked]
            kept = [*self.system, *pinned, *messages[start:]]
            if first["role"] != "tool" and size(kept) <= self.budget:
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
        messages = with_question(self.messages, question)
        if size(messages) >= room:
            update = middleware.before_model({"messages": convert_to_messages(messages)}, None)
            if update:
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
    found = {}
    parts = blocks(answer)
    for block, following in zip(parts, [*parts[1:], None], strict=True):
        text = answer[block.body_start : block.body_stop]
        function = FUNCTION.search(text)
        if block.kind == "code" and function:
            name = function[1]
            definitions = re.findall(rf"(?:def|function) {name}\b", answer)
            if len(definitions) == 1 and name.lower() not in later:
                found.setdefault("Code", (f"Can you add error handling to {name}?", text))
        elif block.kind == "heading" and following and following.kind == "prose":
            title = text.strip("#*:0123456789. \n")
            if len(title.split()) > 2 and everything.count(title.lower()) == 1:
                paragraph = answer[following.start : following.stop]
                found.setdefault("Prose", (f"Shorten your part on {title}.", paragraph))
    return found.items()


def earlier_work(contestant, messages, outcomes):
    """Plays a chat. Once it is over the budget, asks now and then for changes to earlier answers."""
    player = contestant(WORK_BUDGET)
    for count, message in enumerate(messages, 1):
        player.add(message)
        if message["role"] == "user":
            player.prompt()
        elif count % (2 * TURNS_BETWEEN_CHECKS) == 0 and size(messages[:count]) > WORK_BUDGET:
            ask_about_earlier_answers(player, messages[:count], outcomes)


def ask_about_earlier_answers(player, history, outcomes):
    for answers_back in ANSWERS_BACK:
        index = len(history) + 1 - 2 * answers_back
        if index < 1:
            break
        for kind, (request, work) in requests_about(history, index):
            sent = "\n".join(message["content"] for message in player.prompt(request))
            outcomes[f"{kind}, {WORK_BUDGET:,}"].append(work.strip() in sent)


def strings_in(value):
    """Yields the strings anywhere in a JSON value that are as long as an id, a name or a date."""
    if isinstance(value, dict):
        yield from strings_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item)
    elif isinstance(value, str) and len(value) in VALUE_LENGTHS:
        yield value


def values_needed(message, history):
    """Returns the strings in a message's tool calls that the history gave, and its system message did not."""
    system, *earlier = history
    given = json.dumps(earlier)
    arguments = [json.loads(call["function"]["arguments"]) for call in message.get("tool_calls") or ()]
    return {text for text in strings_in(arguments) if text in given and text not in system["content"]}


def agent_values(contestant, run, budget, outcomes):
    """Plays a run. Once it is over the budget, checks that each call's values are in the prompt before that call."""
    player = contestant(budget)
    for count, message in enumerate(run):
        if message["role"] == "assistant":
            sent = json.dumps(player.prompt())
            history = run[:count]
            if size(history) > budget:
                outcomes[f"Values, {budget:,}"] += [text in sent for text in values_needed(message, history)]
        player.add(message)


def read_chats(path):
    """Returns the start of each of BEAM's chats in which the user and the assistant take turns."""
    chats = []
    for chat in json.loads(path.read_bytes())["BEAM"]:
        messages = [{"role": one["role"], "content": one["content"]} for one in chat["messages"][: 2 * TURNS]]
        if all(message["role"] == "assistant" for message in messages[1::2]):
            chats.append(messages)
    return chats


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("chats", type=Path)
    parser.add_argument("runs", type=Path)
    arguments = parser.parse_args()
    chats = read_chats(arguments.chats)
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
