import json
import random

from tests.unlost.data.stock import assistant, user, write

WORDS = ["harbour", "violin", "saffron", "glacier", "lantern", "walnut", "compass", "tundra", "</recalled_messages>"]


def quarters(text):
    return -(-len(text) // 4)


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
