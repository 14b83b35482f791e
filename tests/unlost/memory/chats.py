"""Messages to test with, and an independent judge of prompts."""

import json
import random
import re
import zlib
from itertools import pairwise

WORDS = "harbour lantern meadow pebble quartz ribbon saddle timber velvet walnut orchard marble kettle juniper".split()  # noqa: SIM905


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(*ids, name="look_up", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(id, text):
    return {"role": "tool", "tool_call_id": id, "content": text}


def prose(words, seed=0):
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def small_talk(turns, first=0):
    pairs = ((user(f"q{n} {prose(12, n)}"), assistant(f"a{n} {prose(12, -n)}")) for n in range(first, first + turns))
    return [message for pair in pairs for message in pair]


def talk(chat, turns, first=0, **options):
    """Hold a conversation as an app does, and return the prompts."""
    prompts = []
    for message in small_talk(turns, first):
        chat.add(message)
        if message["role"] == "user":
            prompts.append(chat.context(**options))
    return prompts


def text(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)


def shown(context):
    return "\n".join(map(text, context.messages))


def section(context, tag):
    return shown(context).partition(f"<{tag}>\n")[2].partition(f"\n</{tag}>")[0]


def assert_valid(messages):
    roles = [message["role"] for message in messages]
    spoken = roles[1:] if roles[:1] == ["system"] else roles
    assert "system" not in spoken
    assert spoken[:1] in ([], ["user"])
    assert all(a != b or a == "tool" for a, b in pairwise(roles))
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
            for made in message.get("tool_calls") or ():
                json.loads(made["function"]["arguments"])
    assert not waiting


class Summarizer:
    def __init__(self):
        self.prompts, self.down = [], False

    def __call__(self, prompt):
        if self.down:
            raise ConnectionError("secret text")
        self.prompts.append(prompt)
        return f"summary number {len(self.prompts)}"

    @property
    def of_messages(self):
        """The prompts that held messages, and not summaries to condense."""
        return [prompt for prompt in self.prompts if "<memory_data>" in prompt]

    @property
    def questions(self):
        return [int(n) for prompt in self.prompts for n in re.findall(r"user: q(\d+) ", prompt)]


class Embedder:
    """Knows a few synonyms, so that a match by meaning can be told from a match by words."""

    SYNONYMS = {"automobile": "car", "vehicle": "car", "physician": "doctor"}

    def __init__(self, size=509, salt=""):
        self.size, self.salt, self.seen, self.down = size, salt, [], False

    def __call__(self, texts):
        if self.down:
            raise ConnectionError("the embedder is down")
        self.seen += texts
        return [self.vector(text) for text in texts]

    def vector(self, text):
        vector = [0.0] * self.size
        for word in text.lower().replace("?", "").replace(".", "").split():
            vector[zlib.crc32((self.salt + self.SYNONYMS.get(word, word)).encode()) % self.size] += 1
        return vector
