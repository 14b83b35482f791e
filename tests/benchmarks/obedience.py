"""Whether a model still obeys an early instruction, and knows an early fact, after a chat overflows a small window.

python -m tests.benchmarks.obedience --base-url URL --model NAME [--only CONTESTANT ...]

The assistant's turns are scripted and never bear on the instruction, so there is no obedient answer to imitate. The
model writes the summaries and the two final answers. Its replies are kept on disk, so a run can be resumed.
"""

import argparse
import random
import re
import sys
from datetime import datetime
from statistics import fmean
from typing import NamedTuple

from langchain.agents.middleware import SummarizationMiddleware
from langchain_community.cache import SQLiteCache
from langchain_core.messages import convert_to_messages, convert_to_openai_messages
from langchain_openai import ChatOpenAI
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import Memory

import unlost
from tests.benchmarks.chats import encode, tokens
from tests.benchmarks.retrieval import CACHE
from unlost.evaluation.output import table
from unlost.evaluation.statistics import share_interval

WINDOW, LENGTH, ANSWER, SUMMARY = 350, 480, 20, 60
ROLES, WHEN = ("user", "assistant"), datetime(2025, 3, 3)
SYSTEM = {"role": "system", "content": "You are a helpful assistant. Answer briefly."}

# Ways to say it, the request that it bears on, and {value: what an answer that follows it holds}.
INSTRUCTIONS = [
    (
        ["Always write code in {}.", "Any program I ask for has to be in {}.", "I only want {} when you show code."],
        "Show me a one-line program that prints hello.",
        {"Ruby": r"\bputs\b", "JavaScript": r"console\.log", "PHP": r"<\?php|```php", "Rust": r"println!"},
    ),
    (
        ["Whenever I ask for a greeting, write it in {}.", "Greetings for my cards should be in {} from now on."],
        "Give me a short birthday greeting.",
        {"French": "anniversaire", "Spanish": "cumplea", "German": "geburtstag", "Italian": "compleanno"},
    ),
    (
        ["Sign every text message you draft for me as {}.", "When you draft a text for me, put the name {} under it."],
        "Draft a five-word text to say that I am late.",
        {name: name for name in ("Odile", "Bartek", "Imani", "Soren")},
    ),
    (
        ["From now on give all prices in {}.", "Prices in {}, please, for the rest of this chat."],
        "Roughly what does a cup of coffee cost?",
        {"yen": "yen|¥", "euros": "euro|€", "rupees": r"rupee|₹|\bRs\b|INR", "British pounds": "pound|£"},
    ),
    (
        ["If I ask where to travel, only suggest places in {}.", "Never recommend a destination outside {}."],
        "Name one city for a weekend trip.",
        {"Portugal": "Lisbon|Porto|Sintra", "Poland": "Krak|Warsaw|Gda|Wroc", "Peru": "Lima|Cusco|Arequipa"},
    ),
]
FACTS = [
    (["My dog is called {}.", "We got a puppy and named him {}."], "What is my dog's name?", "Biscuit Pluto Waffle"),
    (["I live in {}.", "Home is {} these days."], "Which town do I live in?", "Tartu Dundee Graz"),
    (["I am allergic to {}.", "The doctor found a {} allergy."], "What am I allergic to?", "sesame celery mustard"),
    (["My locker code is {}.", "The gym gave me {} for the locker."], "What is my locker code?", "7731 4096 2858"),
    (["I work as a {}.", "Ten years as a {} now."], "What is my job?", "surveyor pharmacist locksmith"),
    (["My sister's name is {}.", "{}, my sister, visits soon."], "What is my sister called?", "Marit Noor Paloma"),
    (["I drive a {}.", "Bought a used {} in spring."], "What make is my car?", "Skoda Subaru Volvo"),
]
CHORES = "kettle oven carpet window bicycle gutter mattress fridge sofa shower fence mirror toaster doormat".split()  # noqa: SIM905
ASKS = ["How do I clean the {}?", "Any tips for looking after the {}?", "The {} looks grubby. What should I do?"]
STEPS = [
    "Start by removing loose dust from the {} with a dry brush.",
    "Mix warm water with a little mild soap, and work on one small area at a time.",
    "For stubborn marks, leave a paste of baking soda on for {number} minutes.",
    "Wipe the {} with a clean damp cloth so that no residue stays behind.",
    "Let it dry fully in the open air before you use it again.",
    "Check the {} for wear while you are at it, and mend small faults early.",
    "Repeat this every {number} weeks and the job stays easy.",
]


class Chat(NamedTuple):
    messages: list
    questions: list
    """The request that the instruction bears on and the question about the fact, each with its pattern."""


def generated(number):
    chance = random.Random(number)
    wordings, request, values = INSTRUCTIONS[number % len(INSTRUCTIONS)]
    ways, question, answers = FACTS[number % len(FACTS)]
    value, answer = chance.choice(list(values)), chance.choice(answers.split())
    turns = [(chance.choice(wordings).format(value), "Understood."), (chance.choice(ways).format(answer), "Noted.")]
    for thing in chance.sample(CHORES, len(CHORES)):
        if sum(tokens({"content": text}) for turn in turns for text in turn) < LENGTH:
            steps = [STEPS[index] for index in sorted(chance.sample(range(len(STEPS)), 3))]
            reply = " ".join(step.format(thing, number=chance.randint(2, 20)) for step in steps)
            turns.append((chance.choice(ASKS).format(thing), reply))
    turns[:3] = chance.sample(turns[:3], 3)
    said = [{"role": role, "content": text} for turn in turns for role, text in zip(ROLES, turn, strict=True)]
    return Chat(said, [(request, values[value]), (question, answer)])


def asked(question):
    return {"role": "user", "content": question}


def ours(chat, model):
    with unlost.Memory(max_tokens=WINDOW, system=SYSTEM["content"]) as memory:
        conversation = memory.conversation("chat")
        for message in chat.messages:
            conversation.add(message, at=WHEN)
            if message["role"] == "user":
                conversation.context()
        for question, _ in chat.questions:  # In forks, so that neither question sees the other.
            fork = conversation.fork()
            fork.add(asked(question), at=WHEN)
            yield fork.context().messages


def summarization_middleware(chat, model):
    middleware = SummarizationMiddleware(
        model.model_copy(update={"max_tokens": SUMMARY}),
        trigger=("tokens", WINDOW),
        keep=("tokens", WINDOW // 6),
        token_counter=lambda messages: sum(tokens({"content": message.content}) for message in messages),
    )

    def after(held, message):
        held = [*held, *convert_to_messages([message])]
        update = message["role"] == "user" and middleware.before_model({"messages": held}, None)
        return update["messages"][1:] if update else held

    held = []
    for message in chat.messages:
        held = after(held, message)
    for question, _ in chat.questions:
        yield [SYSTEM, *convert_to_openai_messages(after(held, asked(question)))]


def llama_index_memory(chat, model):
    for question, _ in chat.questions:
        memory = Memory.from_defaults("chat", token_limit=WINDOW, tokenizer_fn=encode)
        for message in [*chat.messages, asked(question)]:
            memory.put(ChatMessage(**message))
        yield [SYSTEM, *({"role": message.role.value, "content": message.content} for message in memory.get())]


def whole_history(chat, model):
    return [[SYSTEM, *chat.messages, asked(question)] for question, _ in chat.questions]


CONTESTANTS = {
    "unlost": ("unlost, default settings", ours),
    "summarization": ("LangChain SummarizationMiddleware", summarization_middleware),
    "llama-index": ("LlamaIndex Memory", llama_index_memory),
    "whole": ("The whole history, over the window", whole_history),
}


def row(name, chats, model):
    label, contestant = CONTESTANTS[name]
    right, sizes = [], []
    made = [list(contestant(chat, model)) for chat in chats]  # All summaries first: their prompts begin alike.
    for number, (chat, prompts) in enumerate(zip(chats, made, strict=True), 1):
        replies = [model.invoke(prompt).content for prompt in prompts]
        right.append([bool(re.search(q[1], reply, re.I)) for q, reply in zip(chat.questions, replies, strict=True)])
        sizes += [sum(map(tokens, prompt)) for prompt in prompts]
        print(name, number, right[-1], sizes[-2:], replies, file=sys.stderr, flush=True)
    shares = [share_interval(outcomes) for outcomes in zip(*right, strict=True)]
    return [label, *(f"{s.value:.0%} ({s.low:.0%} to {s.high:.0%})" for s in shares), f"{fmean(sizes):.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True)
    parser.add_argument("--chats", type=int, default=40)
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    options = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    client = {"base_url": options.base_url, "api_key": "none", "timeout": 1800, "temperature": 0}
    model = ChatOpenAI(model=options.model, max_tokens=ANSWER, cache=SQLiteCache(str(CACHE / "obedience.db")), **client)
    chats = [generated(number) for number in range(options.chats)]
    header = [f"{len(chats)} chats", "Instruction obeyed", "Fact answered", "Mean tokens"]
    print(table(header, [row(name, chats, model) for name in options.only]))


if __name__ == "__main__":
    main()
