"""Fake models that read key-value prompts with a known bias."""

import random


def reader(chance_at, seed=0):
    """Right with the chance `chance_at(depth)`, where the first line is at depth 0 and the last at 1."""

    def model(messages):
        _, *lines, question = messages[-1]["content"].split("\n\n")
        key = question.split()[-1].rstrip("?")
        index = [line.split()[0] for line in lines].index(key)
        chance = chance_at(index / (len(lines) - 1)) if len(lines) > 1 else 1
        right = random.Random(f"{seed} {key} {index}").random() < chance
        return f"It is {lines[index].split()[-1]}." if right else "I cannot find it."

    return model


u_shaped = reader(lambda depth: 0.3 + 2.4 * (depth - 0.5) ** 2)
recency = reader(lambda depth: 0.1 + 0.8 * depth)
ends_only = reader(lambda depth: depth in (0, 1))
