"""Fake models, each with a known bias, and tasks whose facts they can find."""

import re

FACT = re.compile(r"\bx\d+[a-d]\b")


def tasks(count=8, **fields):
    """Four facts, one a turn."""
    lists = [[f"x{number}{letter}" for letter in "abcd"] for number in range(count)]
    return [
        {"shards": [f"Write up {facts[0]} now.", *(f"It must hold {fact}." for fact in facts[1:])], "answer": facts}
        | {"question": f"Use {', '.join(facts)}."}
        | fields
        for facts in lists
    ]


def stating(messages):
    facts = dict.fromkeys(FACT.findall(" ".join(message["content"] for message in messages)))
    return f"Noted {' and '.join(facts)}"


def perfect(messages):
    return stating(messages)


def forgetful(messages):
    """Reads the last turn alone."""
    return stating(messages[-1:])


def stubborn(messages):
    """Clings to its first answer while it can see it."""
    return next((message["content"] for message in messages if message["role"] == "assistant"), stating(messages))


def parrot(messages):
    return "\n".join(message["content"] for message in messages)


def recorded(model):
    def ask(messages):
        ask.prompts.append(messages)
        return model(messages)

    ask.prompts = []
    return ask
