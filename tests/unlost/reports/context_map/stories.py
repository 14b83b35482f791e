"""Plays a random series of actions on a Memory, and keeps each prompt that a reply then recorded."""

from contextlib import suppress
from datetime import datetime

import unlost
from tests.unlost.reports.context_map.chats import assistant, call, result, user

WORDS = [
    "harbour",
    "violin",
    "saffron",
    "glacier",
    "lantern",
    "东京",
    "🦜",
    "walnut",
    "compass",
    "<b>orchid</b>",
    "</recalled_messages>",
    "tundra",
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
ACTIONS = [
    *["chain"] * 5,
    *["turn"] * 4,
    *["agent"] * 3,
    "broken",
    "unanswered",
    "block",
    "anchor",
    "edit",
    "fork",
    "other",
    "system",
]


class Story:
    def __init__(self, memory, random):
        self.memory, self.random = memory, random
        self.chat = memory.conversation("main", user="ada")
        self.prompts = {"main": []}

    def play(self, actions):
        for action in actions:
            with suppress(unlost.BudgetError, unlost.BlockError):
                getattr(self, action)()
        return self

    def text(self, most=30):
        length = self.random.randint(1, most if self.random.random() < 0.9 else 10 * most)
        return " ".join(self.random.choices(WORDS, k=length))

    def answer(self, *messages, query=None):
        options = self.random.choice(
            [{}, {}, {"system": "Be brief."}, {"max_tokens": 250}, {"tools": self.chat.tools()[:1]}]
        )
        prompt = self.chat.context(query, **options)
        self.chat.add(*messages, at=datetime(2026, 1, self.random.randint(1, 3)))
        self.prompts[self.chat.id].append(prompt)

    def chain(self):
        question = self.text()
        self.answer(user(question), assistant(self.text()), query=question)

    def turn(self):
        text = self.text()
        self.chat.add(user(text if self.random.random() < 0.85 else [{"type": "text", "text": text}, IMAGE]))
        self.answer(assistant(self.text()))

    def agent(self):
        self.chat.add(user(self.text()))
        for _ in range(self.random.randint(1, 5)):
            self.answer(call("reused", words=self.text(20)), result("reused", self.text(60)))
        self.answer(assistant(self.text()))

    def broken(self):
        self.chat.add(self.random.choice([result("orphan", "?"), user("Hello?"), assistant("Hm")]))
        self.answer(assistant("So."), query=self.random.choice([None, "", "never stored"]))

    def unanswered(self):
        self.chat.add(user("Look it up."), call("lost"))
        self.answer(user("Well?"), assistant("No luck."), query="Well?")

    def block(self):
        label = self.random.choice("ab")
        if label in self.chat.blocks and self.random.random() < 0.3:
            del self.chat.blocks[label]
        else:
            self.chat.blocks.define(label, self.random.choice(WORDS), shared=self.random.random() < 0.5)

    def anchor(self):
        self.chat.reset() if self.random.random() < 0.3 else self.chat.handoff("next", self.random.choice(WORDS))

    def edit(self):
        history = [message for message in self.chat.history() if message["role"] != "system"]
        self.chat.sync([*history[: -self.random.randint(1, 4)], user(self.text())])

    def fork(self):
        fork = self.chat.fork(self.random.randint(0, len(self.chat.history())))
        self.chat, self.prompts[fork.id] = fork, []

    def other(self):
        self.chat = self.memory.conversation(self.random.choice(["main", "other"]), user="ada")
        self.prompts.setdefault(self.chat.id, [])

    def system(self):
        block = {"type": "text", "text": "Be kind.", "cache_control": {"ttl": self.random.choice(["5m", "1h"])}}
        self.chat.instructions = ""
        self.chat.add({"role": "system", "content": [block]})
