import json
import random

from tests.unlost.data.stock import assistant, user, write
from unlost.replay import replay

WORDS = ["harbour", "violin", "saffron", "glacier", "lantern", "walnut", "compass", "tundra", "</recalled_messages>"]


def quarters(text):
    return -(-len(text) // 4)


def run(source, window=800, **settings):
    return replay(source, window=window, **{"reply": 100, "tokenizer": quarters, "progress": False, **settings})


def small_talk(turns):
    """Turns of about 80 tokens that hold no detail."""
    return [user("What else is there to see?"), assistant("There is a fine old market. " * 10)] * turns


def talk(turns, seed=0):
    rng = random.Random(seed)
    said = [
        user("Write a note about my locker."),
        assistant("Which?"),
        user("It must be under 50 words."),
        assistant("Done."),
    ]
    for n in range(turns - 2):
        said += [user(f"Where is the {rng.choice(WORDS)} {n}?"), assistant(" ".join(rng.choices(WORDS, k=30)))]
    return said


def agent_run(words):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": json.dumps({})}}
    asked = {"role": "assistant", "content": None, "tool_calls": [call]}
    return [user("Look."), asked, {"role": "tool", "tool_call_id": "c", "content": "word " * words}, assistant("Seen.")]


def log(folder, **chats):
    return write(folder / "log.jsonl", [{"id": name, "messages": messages} for name, messages in chats.items()])
